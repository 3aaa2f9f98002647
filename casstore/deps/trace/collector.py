"""From what a trace saw of a build to the questions about the world that its result depends on."""

import os
import re
from collections.abc import Iterable
from glob import escape

from ...model.credentials import Hint, hint_of, is_credential
from ...model.secret import looks_secret
from .. import unseen
from ..arguments.describer import Values
from ..kinds import Dependency
from ..known import BYSTANDERS, SETTINGS
from ..libraries import (
    ABSENT,
    PYTHON,
    distributions_of,
    is_exempt,
    normalised,
    origin_of,
    version_of,
)
from ..patterns import base_of
from .completion import Completion
from .files import Files
from .mentions import Strings
from .trace import Trace, working_folder

_INPUT = {
    "open", "read_text", "read_bytes", "load", "loadtxt", "fromfile", "read_csv", "read_parquet",
    "read_table", "listdir", "scandir", "iterdir", "glob", "rglob", "walk",
}  # fmt: skip
_FOREIGN = {"ctypes", "CDLL", "cdll", "subprocess", "system", "Popen", "check_output"}
_NATIVE = {
    "from_file", "safe_open", "load_file", "imread", "VideoCapture", "SentencePieceProcessor",
    "memory_map", "OSFile", "input_stream",
}  # fmt: skip
_WARM, _WORKER = "a warm cache", "another process"
_OF_ONE_PATH = ("file ", "exists ", "time ")
_OF_MANY = ("glob ", "list ")
_LIKE_A_FILE = re.compile(r"/|\.[a-z]{1,8}$")


class DependencyCollector:
    """Begins before a build and ends after it. `call` has described the call's arguments.

    `given` has those that are strings, each with its name.
    """

    def __init__(self, trace: Trace, call: Values, covered: Iterable[str], given: Strings) -> None:
        self._trace, self._call, self._given = trace, call, given
        self._project, self._mentions = trace.project, trace.code.mentions
        covered = [*covered, *self._ignored("file")]
        self._files = Files(self._project, self._mentions, call.strings, covered)
        trace.code.on_strings = self._files.note_names
        self.unseen: set[str] = set()

    @property
    def names_files(self) -> bool:
        return self._files.are_named_by(self._call.strings)

    def would_name_files(self, call: Values) -> bool:
        return self._files.are_named_by(call.strings)

    @property
    def guessed(self) -> set[str]:
        """The files that are known only from a string in the code, or in a value that it names."""
        return self._files.guessed_files - {text for text, _ in self._call.strings}

    def libraries(self) -> set[str]:
        return {
            name
            for name in list(self._mentions.packages)
            if name.isidentifier()
            and not (is_exempt(name) or name in BYSTANDERS or self._project.owns_module(name))
            and origin_of(name)
        }

    def questions(self, code: Completion, *, is_predicted: bool) -> tuple[set[str], set[str]]:
        """Return the questions for `Answers`, and those of them whose files changed meanwhile."""
        trace, mentions, files, libraries = (
            self._trace,
            self._mentions,
            self._files,
            self.libraries(),
        )
        blind = _WORKER if trace.has_workers else _WARM if code.has_warm_cache else None
        has_native_code = bool(libraries - {"numpy"} or _FOREIGN & mentions.names)
        may_hide = bool(
            is_predicted
            or blind
            or has_native_code
            or mentions.unwatched.names
            or code.makers.questions
        )
        about_files = files.questions(trace, guess=may_hide, whole_folders=bool(blind))
        about_files |= {f"file {path}" for path in mentions.scripts}
        if private := self._credentials_in(about_files):
            about_files -= private
            self.unseen.add(unseen.hidden("it tests whether a credential names a file"))
        absent = {name for name in code.absent_modules() if version_of(name) == ABSENT}
        named = {
            name for name in list(mentions.variables) if blind or not looks_secret(name.lower())
        }
        questions = {
            *(f"library {name}" for name in (PYTHON, *libraries, *absent)),
            *(f"setting {name}" for name in self._settings()),
            *(f"env {name}" for name in trace.variables | named),
            *map(self.portable, about_files | trace.questions | code.world.keys()),
        }
        if code.has_warm_cache:
            files.doubt_what_caches_hold()
        if trace.code.memoized or trace.code.properties:
            files.remember_what_caches_hold(trace)
        self._note_unseen(blind, has_native_code)
        for question in [each for each in questions if not each.isprintable()]:
            questions.remove(question)
            self.unseen.add(unseen.hidden(f"{question!a} has no printable name"))
        moved = {self.portable(f"file {path}") for path in files.moved}
        return {each for each in questions if not self._is_ignored(each)}, moved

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

    def _note_unseen(self, blind: str | None, has_native_code: bool) -> None:
        trace, mentions, files = self._trace, self._mentions, self._files
        self.unseen |= trace.unseen | files.unseen | trace.code.unseen
        if working_folder() != trace.cwd and (trace.read or files.named):
            self.unseen.add(unseen.FOLDER)
        if not mentions.seeds:
            is_seen = trace.sees_draws and not trace.has_workers
            named = mentions.generators & {"torch"} if is_seen else mentions.generators
            self.unseen.update(map(unseen.drawing, {*trace.drew_from(), *named}))
        if trace.listed_environment:
            self.unseen.add(unseen.ENVIRONMENT)
        if blind and mentions.unwatched.computed_variables:
            self.unseen.add(unseen.hidden(f"its helpers may read the environment in {blind}"))
        if not (files.guessed or files.covered):  # else those are presumably what is read
            if blind and _INPUT & mentions.unwatched.names:
                self.unseen.add(unseen.hidden(f"its helpers may read files in {blind}"))
            for name in _NATIVE & mentions.names if has_native_code else ():
                self.unseen.add(unseen.hidden(f"{name} may open a file that no string names"))

    def _credentials_in(self, questions: set[str]) -> set[str]:
        """Return the questions about a path that leads nowhere, and so may be a key itself."""
        paths = {
            each: Dependency.of(each).subject for each in questions if each.startswith(_OF_ONE_PATH)
        }
        paths |= {
            each: base_of(Dependency.of(each).subject)
            for each in questions
            if each.startswith(_OF_MANY)
        }
        if not (absent := {k: path for k, path in paths.items() if not os.path.lexists(path)}):
            return set()
        hints: dict[str, Hint] = {}
        for text, name in self._given | self._call.strings | self._mentions.strings:
            if not _LIKE_A_FILE.search(text):  # as `credentials="keys/prod.json"` is
                hints[text] = max(hint_of(name or ""), hints.get(text, Hint.HASH))
        return {
            question
            for question, path in absent.items()  # a `Path` has lost one of a URL's slashes
            if is_credential(path.replace(":/", "://"), hints.get(path, Hint.HASH))
        }

    def portable(self, question: str) -> str:
        """Make a path relative to the project, unless the code spells it out in full."""
        (kind, _, subject), root = question.partition(" "), self._project.root
        if subject in self._mentions.literals:
            return question
        if kind in ("glob", "list") and subject.startswith(escape(root)):
            subject = root + subject[len(escape(root)) :]
        return f"{kind} {self._project.relative(subject)}"

    def _ignored(self, kind: str) -> set[str]:
        return {
            each.partition(":")[2]
            for each in self._trace.code.ignore
            if each.startswith(f"{kind}:")
        }

    def _is_ignored(self, question: str) -> bool:
        kind, _, subject = question.partition(" ")
        if kind not in ("library", "setting"):
            return subject in self._ignored(kind)
        ignored, package = set(map(normalised, self._ignored("library"))), subject.partition(" ")[0]
        return bool(ignored and ignored & {normalised(package), *distributions_of(package)})
