"""From what a trace saw of a build to its facts about the world."""

import os
import re
from collections.abc import Collection

from ...model.file import File
from ...model.secret import looks_secret
from .. import unseen
from ..arguments.describer import Values
from ..code.clock import Use
from ..dependencies import CHANGED
from ..kinds import Answers, Dependency
from ..kinds.effects import Output
from ..kinds.files import Fetched, FileContent, Fresh, Glob, Local, Many
from ..kinds.process import Library, ProcessSetting, Today, Variable, Variables, WorkingFolder
from ..known import BYSTANDERS, CLUSTERS, SETTINGS, SQL_CLOCK, has_an_open_figure
from ..libraries import ABSENT, PYTHON, is_exempt, origin_of, package_of, version_of
from ..loading import by_package, compiled_in
from ..world import activities
from ..world.facts import Spelling, World, is_partial
from ..world.habits import Habits
from ..world.tap import Mark
from .completion import Completion
from .guesses import Guesses
from .mentions import Strings
from .trace import Trace, working_folder

_INPUT = re.compile(
    r"(im)?read(_\w+|File)?|open\w*|loadtxt|load(_\w+)?|from_?file|scan_\w+|sql|r?glob|walk|(list|scan|iter)dir"
)
_OUTPUT = re.compile(
    r"(im)?write_?(text|bytes|csv|parquet|table)?|save\w*|to_(csv|parquet|pickle)|tofile"
)
_NEEDS_THE_TAP = {
    "stat", "lstat", "statx", "getsize", "getmtime", "readlink", "realpath", "islink", "access",
    "dir_fd", "fwalk", "symlink",
}  # fmt: skip
_FOREIGN = {"ctypes", "_ctypes", "sqlite3", "_sqlite3", "dbm", "shelve"}
_WARM, _WORKER = "a warm cache", "a process from before the call"


class DependencyCollector:
    """Begins before a build and ends after it. `call` has described the call's arguments.

    `given` has those that are strings, each with its name.
    """

    def __init__(
        self, trace: Trace, call: Values, covered: Collection[str | File], given: Strings
    ) -> None:
        self._trace, self._call, self._given, self._covered = trace, call, given, covered
        self._project, self._mentions = trace.project, trace.code.mentions
        self._guesses = Guesses(trace.activity, self._mentions, call.strings, self._project.root)
        self.items: Strings = set()
        """The strings among a map's items that are being built now, each with its name."""
        self.unseen: set[str] = set()
        self.unplaced: set[str] = set()
        """The questions of which no stack has shown which function caused them."""
        self.sources: dict[str, str] = {}
        """For each question, its subject as the build spelt it."""

    @property
    def names_files(self) -> bool:
        return self._guesses.are_named_by(self._call.strings)

    def would_name_files(self, call: Values) -> bool:
        return self._guesses.are_named_by(call.strings)

    def libraries(self) -> set[str]:
        return {
            name
            for name in list(self._mentions.packages)
            if name.isidentifier()
            and not (is_exempt(name) or name in BYSTANDERS or self._project.owns_module(name))
            and origin_of(name)
        }

    def facts(self, code: Completion, now: Answers, *, is_predicted: bool) -> dict[str, str]:
        trace, mentions, libraries = self._trace, self._mentions, self.libraries()
        has_native_code = bool(libraries - {"numpy"} or _FOREIGN & mentions.packages)
        habits = Habits(
            makes_sure_of_folders=mentions.makes_sure_of_a_folder,
            has_native_code=has_native_code or self._has_own_binaries(),
            is_alone=trace.is_alone,
        ).with_names(mentions.attributes)
        activities.drain()
        world = World(
            trace.activity, self._project, trace.code.ignore, self._covered, habits, self._spelling
        )
        blind = _WORKER if self._has_unseen_workers() else _WARM if code.has_warm_cache else None
        may_hide = is_predicted or blind or has_native_code or code.makers.questions
        self._guess(world, blind, in_code=bool(may_hide or mentions.unwatched.names))
        self._add_given(world, code)
        self._add_process(world, code, libraries)
        self._note_unseen(world, blind, now)
        if code.has_crowded_cache and not self._may_name_many_files():
            self.unseen.add(unseen.hidden(f"its helpers have read many files in {_WARM}"))
        if not trace.activity.is_tapped and not is_predicted:
            self._note_what_needs_the_tap(libraries)
        if code.has_warm_cache:
            arguments = {text for text, _ in self._call.strings}
            doubtful = (each for each in self._guesses.doubtful() if each.subject not in arguments)
            world.expected |= dict.fromkeys(doubtful, CHANGED)
        found = world.answers(now)
        if trace.code.memoized or trace.code.properties:
            self._guesses.remember_what_caches_hold()
        drawn, said = trace.draws.facts(has_workers=trace.has_workers)
        self.unseen |= world.unseen | said | self._guesses.unseen | trace.unseen | trace.code.unseen
        self._note_sources(world, found)
        return found | drawn

    def _spelling(self) -> Spelling:
        mentions = self._mentions
        values = self._given | self.items | self._call.strings | mentions.strings
        return Spelling(mentions.literals, values)

    def _has_own_binaries(self) -> bool:
        ours = {package_of(self._project.module), *self._mentions.packages}
        return bool(_compiled_among(set(filter(self._project.owns_module, ours))))

    def _has_unseen_workers(self) -> bool:
        """Those that the build has started itself are watched. Others may be anywhere."""
        trace = self._trace
        if not trace.has_workers:
            return False
        families = list(trace.activity.families.values())
        is_started = trace.has_forked or any(each.programs for each in families)
        is_remote = any(CLUSTERS.match(each) for each in self.libraries() - {"multiprocess"})
        return not (is_started and trace.activity.is_tapped) or is_remote

    def _guess(self, world: World, blind: str | None, *, in_code: bool) -> None:
        guesses = self._guesses
        guesses.make(
            world.files, in_code=in_code, in_folders=bool(blind), may_write=blind == _WORKER
        )
        for each in guesses.found:
            world.inputs.setdefault(each, None)

    def _add_given(self, world: World, code: Completion) -> None:
        """Add what inner calls have read, and what earlier builds did to fill a value."""
        inherited: dict[Dependency, str | None] = {}
        for question, answer in code.world.items():
            if unseen.is_network(question):
                self.unseen.add(question)
            else:
                inherited[Dependency.of(question)] = answer
        scripts = dict.fromkeys(map(FileContent, self._mentions.scripts))
        for each, then in (inherited | scripts | self._trace.questions).items():
            if isinstance(each, Local) and then and each in self._trace.questions:
                world.files.add_inner(each, then)
            is_rewritten = isinstance(each, Local) and world.files.is_its_own(each.subject)
            if is_rewritten and type(each) not in (Fetched, Fresh):
                continue
            if each in inherited and not each.is_remote:  # or else the value is of another time
                world.inputs[each], world.expected[each] = None, inherited[each] or ""
            elif not (then and isinstance(each, Local)):
                world.inputs.setdefault(each, then)

    def _add_process(self, world: World, code: Completion, libraries: set[str]) -> None:
        trace, mentions = self._trace, self._mentions
        absent = {name for name in code.absent_modules() if version_of(name) == ABSENT}
        is_unheard = trace.has_workers or code.has_warm_cache
        named = {
            it for it in list(mentions.variables) if is_unheard or not looks_secret(it.lower())
        }
        found: list[Dependency] = [
            *map(Library, (PYTHON, *libraries, *absent)),
            *map(ProcessSetting, self._settings()),
            *map(Variable, trace.variables | named),
        ]
        found += [Today("date")] * (Use.DATE in mentions.clock)
        found += [WorkingFolder("folder")] * bool(
            {"getcwd", "getcwdb", "cwd"} & mentions.attributes
            and (trace.activity.uses_cwd or not trace.activity.is_tapped)
        )
        if trace.listed_environment is Mark.LIBRARY and not trace.activity.families:
            found.append(Variables(Variables.EVERY))
        for each in found:
            world.inputs.setdefault(each, None)

    def _settings(self) -> list[str]:
        mentions = self._mentions
        return [
            name
            for name, setting in SETTINGS.items()
            if (
                mentions.attributes.intersection(setting.names)
                if setting.names
                else setting.module in mentions.packages or setting.module in mentions.modules
            )
        ]

    def _note_unseen(self, world: World, blind: str | None, now: Answers) -> None:
        trace, mentions, said = self._trace, self._mentions, self.unseen
        if working_folder() != trace.cwd:
            said.add(unseen.FOLDER)
        if Use.CLOCK in mentions.clock or any(map(SQL_CLOCK.search, list(mentions.literals))):
            said.add(unseen.CLOCK)
        is_drawn = "matplotlib.pyplot" in mentions.modules and has_an_open_figure()
        if is_drawn and not (world.files.outputs or trace.returns_a_figure):
            said.add(unseen.changes("it leaves a figure for pyplot to show"))
        if trace.listed_environment is Mark.PROJECT and not trace.activity.commands:
            said.add(unseen.ENVIRONMENT)
        for name in trace.set_variables:
            if os.environ.get(name) != now.environ.get(name) or name not in trace.variables:
                said.update(
                    [unseen.changes(f"it sets the variable {name}")]
                    * (name in os.environ or name in now.environ)
                )
        for name, then in trace.settings.items():
            if Answers(self._project, None)[question := ProcessSetting(name).question] != then:
                said.add(unseen.changes(f"it changes the {name}"))
            now.known[question] = then
        if (blind or trace.has_workers) and mentions.unwatched.computed_variables:
            said.add(
                unseen.hidden(f"its helpers may read the environment in {blind or 'a worker'}")
            )
        # Files that strings or a `File` name are presumably those that are read.
        is_named = self._guesses.found or not all(map(is_partial, self._covered))
        if blind and not is_named and any(map(_INPUT.fullmatch, mentions.unwatched.names)):
            said.add(unseen.hidden(f"its helpers may read files in {blind}"))
        if blind == _WORKER and any(map(_OUTPUT.fullmatch, mentions.unwatched.names - {"write"})):
            said.update(
                [unseen.changes(f"its helpers may write files in {blind}")]
                * (not world.files.outputs)
            )

    def _may_name_many_files(self) -> bool:
        """A file that the code names is not all, where many have been read."""
        has_folder = any(type(each) is Glob for each in self._guesses.found)
        return has_folder or self.names_files or not all(map(is_partial, self._covered))

    def _note_what_needs_the_tap(self, libraries: set[str]) -> None:
        mentions = self._mentions
        found = _compiled_among(libraries - {"numpy"}) or _FOREIGN & mentions.packages
        found = found or _NEEDS_THE_TAP & mentions.attributes
        if found or self._has_own_binaries() or self._trace.has_workers:
            what = min(found, default="a compiled module or a worker")
            self.unseen.add(unseen.native(f"it uses {what}, which cannot be watched here"))

    def _note_sources(self, world: World, found: dict[str, str]) -> None:
        self.sources = world.sources
        native = world.files.native | {each.subject for each in self._guesses.found}
        native -= {text for text, _ in self._call.strings}
        for question in found:
            it = Dependency.of(question)
            is_of_a_program = bool(self._trace.activity.families) and not isinstance(it, Library)
            is_asked = it.kind == "unset" or (type(it) is Variable and it.subject in world.asked)
            if (
                world.sources.get(question) in native
                or type(it) is Many
                or question in world.stand_ins
                or is_asked
                or is_of_a_program
            ):
                self.unplaced.update([question] * (type(it) is not Output))


def _compiled_among(packages: set[str]) -> set[str]:
    """Return the packages that have loaded a compiled module, or have one beside them."""
    return {
        name
        for package in by_package()
        for name in (package, package.strip("_").partition("_")[0])
        if name in packages and compiled_in(package)
    }
