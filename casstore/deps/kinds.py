"""The kinds of dependency on the world outside the code, and how each is checked now.

A dependency is stored as a question, such as `file vocab.txt`, with the answer that its build got.
It may come from a mirror, so answering one reads regular files only, and runs nothing.
"""

import glob
import os
import stat
import sys
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import ClassVar

from ..errors import Error
from ..local.store import LocalStore
from ..model.file import File, absolute
from ..sources import memos
from ..sources.inputs import InputCheck, recalled
from ..sources.listing import Stamp, stamp
from ..sources.snapshot import Snapshot
from .arguments.text import digest
from .code.project import Project
from .known import LARGEST, SETTINGS
from .libraries import ABSENT, version_of
from .patterns import KERNEL_FOLDERS, Matches, base_of, is_bounded

BY_STAT = "by stat"
UNREADABLE = "unreadable"


class Answers:
    """Answers each question once. `store` remembers the hashes of files."""

    def __init__(
        self, project: Project, store: LocalStore | None, environ: Mapping[str, str] = os.environ
    ) -> None:
        self.project, self.store, self.environ = project, store, environ
        self.known: dict[str, str] = {}

    def __getitem__(self, question: str) -> str:
        if question not in self.known:
            try:
                self.known[question] = Dependency.of(question).answer(self)
            except (Error, OSError, ValueError):
                self.known[question] = UNREADABLE
        return self.known[question]


@dataclass(frozen=True)
class Dependency:
    """Something that a build used. This base stands for code and its values, as in `reader.py`."""

    subject: str

    kind: ClassVar[str] = ""
    may_be_absent: ClassVar[bool] = False
    """Whether people delete it, or never copy it, and still expect a hit."""

    @staticmethod
    @lru_cache(maxsize=4096)
    def of(question: str) -> "Dependency":
        kind, _, subject = question.partition(" ")
        return KINDS.get(kind, Dependency)(subject)

    @property
    def question(self) -> str:
        return f"{self.kind} {self.subject}"

    def answer(self, now: Answers) -> str:
        return UNREADABLE

    def located(self, project: Project) -> "Dependency":
        """Return it with the project's folder spelt out, as a caller in another project needs."""
        return replace(self, subject=os.path.expanduser(project.absolute(self.subject)))


class Existence(Dependency):
    """Whether a path is a file, a folder or absent."""

    kind = "exists"

    def answer(self, now: Answers) -> str:
        path = now.project.absolute(self.subject)
        path = str(absolute(os.path.expanduser(path) if path.startswith("~") else path))
        return ABSENT if (found := stamp(path)) is None else self._of(path, found, now)

    def _of(self, path: str, found: Stamp, now: Answers) -> str:
        return "folder" if stat.S_ISDIR(found.mode) else "file"


class FileTime(Existence):
    """A file's size and modification time."""

    kind = "time"

    def _of(self, path: str, found: Stamp, now: Answers) -> str:
        if not _is_plain_file(path, found):
            return super()._of(path, found, now)
        return f"{digest(f'{found.size} {found.mtime}')} {BY_STAT}"


class FileContent(FileTime):
    """A hash of a file's content."""

    kind, may_be_absent = "file", True

    def _of(self, path: str, found: Stamp, now: Answers) -> str:
        if found.size > LARGEST or not (
            (check := recalled(path, found)) or _is_plain_file(path, found)
        ):
            return super()._of(path, found, now)
        return _digest((check or InputCheck(File(path), now.store)).value.text)


_digest = lru_cache(maxsize=1024)(digest)


def _is_plain_file(path: str, found: Stamp) -> bool:
    return stat.S_ISREG(found.mode) and not os.path.realpath(path).startswith(KERNEL_FOLDERS)


class Glob(Dependency):
    """The count of the files that a pattern matches, and a hash of their names and content."""

    kind, may_be_absent = "glob", True
    matches_hidden: ClassVar[bool] = False

    def located(self, project: Project) -> Dependency:
        """The project's folder may have a name that looks like a pattern."""
        if (path := project.absolute(self.subject)) == self.subject:
            return self
        return replace(self, subject=glob.escape(project.root) + path[len(project.root) :])

    def answer(self, now: Answers) -> str:
        pattern = self.located(now.project).subject
        if not os.path.isdir(base_of(pattern) or "."):
            return ABSENT
        if not is_bounded(pattern):
            return UNREADABLE
        source = Matches(pattern, self.matches_hidden)
        names = source.versions()
        stamps = [item.stamp for item in source.listing.items]
        if sum(each.size for each in stamps) > LARGEST:
            times = [(each.size, each.mtime) for each in stamps]
            return f"{len(names)} {digest(ascii([source.names, times]))} {BY_STAT}"
        identity = f"match {os.path.abspath(pattern)} {self.matches_hidden}"
        snapshot = Snapshot(source, remembered := memos.load(now.store, identity))
        manifest = snapshot.manifest(None)
        if snapshot.memo and snapshot.memo is not remembered:
            memos.save(now.store, identity, snapshot.memo)
        return f"{len(manifest.members)} {digest(ascii([source.names, manifest.id]))}"


class Listing(Glob):
    """The same, with hidden names too."""

    kind, matches_hidden = "list", True


class Variable(Dependency):
    """A hash of an environment variable."""

    kind = "env"

    def answer(self, now: Answers) -> str:
        value = now.environ.get(self.subject)
        return ABSENT if value is None else digest(now.project.relative(value))


class ProjectFolder(Dependency):
    """A hash of the project's path, for a result that holds such paths."""

    kind = "place"

    def answer(self, now: Answers) -> str:
        return digest(now.project.root)


class Library(Dependency):
    """The public version of the library that is imported by this name, or Python's minor one."""

    kind, may_be_absent = "library", True

    def answer(self, now: Answers) -> str:
        return version_of(self.subject) if self.subject.isidentifier() else UNREADABLE


class ProcessSetting(Dependency):
    """A hash of what has been changed among a library's options."""

    kind = "setting"

    def answer(self, now: Answers) -> str:
        if not (setting := SETTINGS.get(self.subject)):
            return UNREADABLE
        try:
            changed = (module := sys.modules.get(setting.module)) and setting.changed(module)
        except (AttributeError, LookupError):  # the library has moved them
            return UNREADABLE
        return digest(ascii(changed)) if changed else "default"


KINDS = {
    each.kind: each
    for each in (
        Existence,
        FileTime,
        FileContent,
        Glob,
        Listing,
        Variable,
        ProjectFolder,
        Library,
        ProcessSetting,
    )
}
