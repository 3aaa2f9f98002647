"""All that a build has read and done outside its code, spelt so that a teammate can check it."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable
from dataclasses import replace
from functools import cached_property
from glob import escape
from itertools import takewhile
from typing import NamedTuple, TypeGuard

from ...model.file import File
from ...sources.inputs import stands_for
from .. import unseen
from ..code.project import ROOT, Project
from ..dependencies import CHANGED
from ..kinds import ABSENT, UNREADABLE, Answers, Dependency
from ..kinds.effects import LINK
from ..kinds.files import Executable, FileContent, Local, Many
from ..kinds.missing import Missing
from ..kinds.process import Ignored, Library, ProcessSetting, Unset, Variable, WorkingFolder
from ..kinds.refs import OfAStore
from ..libraries import distributions_of, normalised
from . import activities
from .absences import Absences
from .activity import Activity
from .files import Files
from .habits import Habits
from .programs import Programs

_FEW = 200  # facts of a kind; more are packed into one
_WORD = re.compile(r"""[^\s'"`=,;:()<>|&]+""")


class Spelling(NamedTuple):
    """The strings of a build's code, which say how it finds its paths."""

    literals: Collection[str]
    values: Collection[tuple[str, str | None]] = ()
    """Those in its arguments and globals, each with the name that it goes by."""


class World:
    """The facts of one activity so far. `covered` has the paths and URLs of the call's `File`s."""

    def __init__(
        self,
        activity: Activity,
        project: Project,
        ignore: Collection[str],
        covered: Collection[str | File],
        habits: Habits,
        spelling: Callable[[], Spelling],
    ) -> None:
        activities.drain()
        self._activity, self._project, self._ignore = activity, project, ignore
        self._spelling, self._absences = spelling, Absences(lambda: spelling().values)
        self.programs = programs = Programs(activity)
        if activity.has_own_programs:
            touches = [each for each in list(activity.touches.values()) if each.by_a_program]
            is_read = (it for it in touches if not it.zone and (it.read or it.name.endswith(".py")))
            programs.read_scripts([each.name for each in is_read])
        habits = habits.with_scripts(programs.texts)._replace(leads_to=self._leads_to)
        urls = [each for each in covered if isinstance(each, File) and each.url]
        partly = [each for each in covered if is_partial(each)]
        paths = [str(each) for each in covered if each not in urls and each not in partly]
        paths += self._ignored("file")
        not_outputs = [*self._ignored("file"), *self._ignored("output")]
        self.files = files = Files(activity, habits, _both_ways(paths), _both_ways(not_outputs))
        self.inputs = files.inputs
        """Each has its answer, unless that is the one which it would get now."""
        for is_in_the_key in map(stands_for, partly):
            for each in list(self.inputs):
                if type(each) is FileContent and is_in_the_key(each.subject):
                    del self.inputs[each]
        for each in (*programs.inputs, *programs.variables()):
            if not (isinstance(each, Local) and files.is_its_own(each.subject)):
                self.inputs.setdefault(each, None)
        self.expected: dict[Dependency, str] = {}
        """The answers that earlier builds have had, and that must still hold."""
        self.sources: dict[str, str] = {}
        """For the question about each input, its subject as the build spelt it."""
        self.stand_ins: set[str] = set()
        """The questions that are stored in the place of those with a credential."""
        self.asked = activity.variables | programs.asked
        """The variables that libraries and programs have asked for."""
        self.remote, said = activity.traffic.facts(urls, has_native_code=habits.has_native_code)
        self.unseen = files.unseen | programs.unseen | said
        if activity.has_lost:
            self.unseen.add(unseen.native("it did more than could be recorded"))

    def _ignored(self, kind: str) -> set[str]:
        named = (each.partition(":")[2] for each in self._ignore if each.startswith(f"{kind}:"))
        return set(map(self._project.absolute, named))

    # Spelling

    @cached_property
    def _literals(self) -> set[str]:
        return _words((*self._spelling().literals, *self.programs.scripts))

    @cached_property
    def _given(self) -> set[str]:
        return self._literals | _words(text for text, _ in self._spelling().values)

    @cached_property
    def _strings(self) -> set[str]:
        return self._given | _words(self._activity.commands)

    @cached_property
    def _paths(self) -> tuple[str, ...]:
        paths = (os.path.expanduser(each) for each in self._strings if each.startswith(("/", "~/")))
        return tuple(_start_of(each) for each in paths if each.count("/") > 2)

    def _leads_to(self, path: str) -> bool:
        name = os.path.basename(path.rstrip("/"))
        is_a_file = "." in name.strip(".") and any(each.endswith(name) for each in self._strings)
        return path in self._strings or path.startswith(self._paths) or is_a_file

    @cached_property
    def _anchors(self) -> list[tuple[str, str, tuple[str, ...]]]:
        """Each has the paths in it that the code spells out, which are the same for everyone."""
        root, home = self._project.root, os.path.expanduser("~")
        return [
            (anchor, each, tuple(_start_of(it) for it in texts if f"{it}/".startswith(f"{each}/")))
            for anchor, folder, texts in ((ROOT, root, self._literals), ("~", home, self._given))
            for each in dict.fromkeys([folder, os.path.realpath(folder)])
            if each != "/"
        ]

    def portable(self, it: Dependency) -> Dependency:
        if not isinstance(it, Local) or not it.subject.startswith("/"):
            return it
        path = it.subject.rsplit(" ", 2)[0] if type(it) is Many else it.subject
        for anchor, folder, spelt in self._anchors:
            folder = escape(folder) if it.is_a_pattern else folder
            if f"{path}/".startswith(f"{folder}/"):
                has_spelt = type(it) is Many and any(each.startswith(path) for each in spelt)
                is_spelt = has_spelt or path.startswith(spelt)
                return it if is_spelt else replace(it, subject=anchor + it.subject[len(folder) :])
        return it

    # Answers

    def answers(self, now: Answers) -> dict[str, str]:
        """Return the facts, and add to `unseen` for those that cannot be told."""
        self._add_variables(now)
        self._add_refs(now)
        inputs = {k: each for k, each in self.inputs.items() if not self._is_ignored(k)}
        for each in self.expected.keys() & inputs.keys():
            then = self.expected[each]
            inputs[each] = then if self.portable(each).holds(then, now) else CHANGED
        self._conceal(inputs)
        is_placed = any(
            isinstance(each, Local) and each.subject.startswith("/") and each.kind != "program"
            for each in (*inputs, *self.files.outputs)
        )
        if self._activity.uses_cwd and is_placed:  # such a path may have been made from it
            inputs[WorkingFolder("folder")] = None
        inputs.update(
            (Ignored(each), None) for each in now.ignore if not each.startswith(unseen.PREFIX)
        )
        found = self.remote | self._stored(inputs, now)
        for each in self.files.outputs:
            question = self.portable(each).question
            is_a_link = self.files.is_a_new_link(each.subject)
            found[question] = LINK + os.readlink(each.subject) if is_a_link else now[question]
        if moved := self.files.moved():
            names = [*moved][:3]
            found |= {self.portable(FileContent(each)).question: CHANGED for each in names}
        for question, answer in list(found.items()):
            if answer == ABSENT and self._seeks_a_credential(Dependency.of(question)):
                del found[question]
                self.unseen.add(unseen.hidden("it seeks a program that is named like a credential"))
            elif not (question + answer).isprintable():
                del found[question]
                self.unseen.add(unseen.hidden(f"{question!a:.200} has no printable name"))
            elif answer in (UNREADABLE, "unknown"):
                self.unseen.add(_unanswered(Dependency.of(question), answer))
        return dict(sorted(found.items()))

    def _stored(self, inputs: dict[Dependency, str | None], now: Answers) -> dict[str, str]:
        """Make them portable, and only then pack them. Two spellings may so become one."""
        answers: dict[Dependency, str | None] = {}
        spelt: dict[Dependency, str] = {}
        for each, answer in inputs.items():
            if answers.get(it := self.portable(each)) is None or answer == CHANGED:
                answers[it], spelt[it] = answer, each.subject
        packed = _packed(answers, now)
        self.sources = {each.question: spelt.get(each, each.subject) for each in packed}
        return {each.question: answers.get(each) or now[each.question] for each in packed}

    def _conceal(self, inputs: dict[Dependency, str | None]) -> None:
        """Replace each fact about an absent path that may be a credential."""
        for each, answer in list(inputs.items()):
            is_empty = answer in (None, ABSENT) or str(answer).startswith("0 ")
            if is_empty and (stand_in := self._absences.stand_in_for(each)):
                del inputs[each]
                inputs.setdefault(stand_in, ABSENT if type(stand_in) is Missing else None)
                self.stand_ins.add(self.portable(stand_in).question)

    def _seeks_a_credential(self, it: Dependency) -> bool:
        """A search of `PATH` has no one folder whose names could stand in."""
        return type(it) is Executable and self._absences.may_be_a_credential(it.subject)

    def _add_refs(self, now: Answers) -> None:
        """A child may have other settings, and so another default store."""
        asked = list(self._activity.refs.items())
        default = asked and now.default_resolver
        for (root, is_default, question), answer in asked:
            is_own = now.resolver is not None and root == now.resolver.root
            is_default &= bool(default and root == default.root)
            if it := OfAStore.asked(question, is_own=is_own, is_default=is_default):
                self.inputs.setdefault(it, answer)
            else:
                self.unseen.add(unseen.REFS)

    def _add_variables(self, now: Answers) -> None:
        asked = {
            each for each in self.asked if each.isidentifier() and Variable(each) not in self.inputs
        }
        asked -= self._ignored("env")
        self.inputs.update(dict.fromkeys(map(Variable, asked.intersection(now.environ))))
        if unset := sorted(
            each for each in asked if each not in now.environ and not _is_ours(each)
        ):
            self.inputs[Unset(" ".join(unset))] = None

    def _is_ignored(self, it: Dependency) -> bool:
        if type(it) is Variable:
            return _is_ours(it.subject) or f"env:{it.subject}" in self._ignore
        if not isinstance(it, Library | ProcessSetting):
            return f"file:{it.subject}" in self._ignore
        ignored, package = set(map(normalised, self._ignored("library"))), it.subject.split()[0]
        return bool(ignored and ignored & {normalised(package), *distributions_of(package)})


def is_partial(covered: str | File) -> TypeGuard[File]:
    """Such a folder is watched as any other is, since the build may use what it leaves out."""
    return isinstance(covered, File) and bool(covered.exclude)


def _is_ours(variable: str) -> bool:
    return variable.startswith("CASSTORE_")


def _words(texts: Iterable[str]) -> set[str]:
    return {
        word
        for text in texts
        if "/" in text or "." in text
        for word in (text, *_WORD.findall(text))
    }


def _start_of(path: str) -> str:
    """Return what comes before the first wildcard or placeholder."""
    return re.split(r"[*?{$%[]", path)[0]


def _both_ways(paths: Iterable[str]) -> set[str]:
    """Return these paths as a `Touch` would be keyed, and with all links followed."""
    whole = [os.path.abspath(os.path.expanduser(each)) for each in paths]
    keys = (
        os.path.join(os.path.realpath(os.path.dirname(it)), os.path.basename(it)) for it in whole
    )
    return {*keys, *map(os.path.realpath, whole)}


def _packed(inputs: dict[Dependency, str | None], now: Answers) -> list[Dependency]:
    """A description with a line for each of a million files could be neither stored nor read.

    A packed fact gets the answer that it has now. So one that the build saw otherwise stays apart.
    """
    if len(inputs) <= _FEW:
        return list(inputs)
    groups: defaultdict[tuple[str, str], list[Dependency]] = defaultdict(list)
    found = []
    for each, answer in inputs.items():
        if each.kind in Many.PACKABLE and (answer is None or answer == now[each.question]):
            groups[each.kind, _top_of(each.subject)].append(each)
        else:
            found.append(each)
    for (kind, top), members in groups.items():
        if len(members) <= _FEW:
            found += members
            continue
        names = [each.subject for each in members]
        folder = _folder_of_both(min(names), max(names))
        start = len(folder) + 1 if folder else 0
        found.append(Many.packing(kind, folder or top, (each[start:] for each in names)))
    return found


def _top_of(path: str) -> str:
    """Paths are packed together only if they would move together."""
    first, *rest = path.split("/", 3)
    if not first:
        return "/".join([first, *rest[:2]])
    return first if first in (ROOT, "~") else "."


def _folder_of_both(first: str, second: str) -> str:
    pairs = zip(first.split("/")[:-1], second.split("/")[:-1], strict=False)
    return "/".join(ours for ours, _ in takewhile(lambda each: each[0] == each[1], pairs))


def _unanswered(it: Dependency, answer: str) -> str:
    if isinstance(it, Library | ProcessSetting):
        return unseen.allowed_by(f"library:{it.subject.split()[0]}", f"{it.subject} is {answer}")
    return unseen.hidden(f"{it.subject:.200} is {answer}")
