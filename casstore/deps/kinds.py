"""Questions about the world outside the code, and their answers now.

    file PATH, time PATH    a file's content; its size and modification time
    exists PATH             whether that is a file, a folder or absent
    glob P, list P          the names and content that a pattern matches; `list` has hidden ones
    env NAME                a hash of an environment variable
    place <project>         a hash of the project's path, for a result that holds such paths
    library NAME            the public version of the library that is imported by that name

A question may come from a mirror, so answering one reads regular files only, and runs nothing.
"""

import glob
import os
import stat
from collections.abc import Mapping

from ..errors import Error
from ..local.store import LocalStore
from ..model.file import File
from ..sources import memos
from ..sources.inputs import InputCheck
from ..sources.snapshot import Snapshot
from .arguments.rules import LARGEST
from .arguments.text import digest
from .code.project import ABSENT, Project, version_of
from .patterns import KERNEL_FOLDERS, Matches, base_of, is_bounded, stamp

BY_STAT = "by stat"
UNREADABLE = "unreadable"
KINDS = ("file", "time", "exists", "glob", "list", "env", "place", "library")


class Answers:
    """Answers each question once. `store` remembers the hashes of files."""

    def __init__(
        self, project: Project, store: LocalStore | None, environ: Mapping[str, str] = os.environ
    ) -> None:
        self._project, self._store, self._environ = project, store, environ
        self._known: dict[str, str] = {}

    def __getitem__(self, question: str) -> str:
        if question not in self._known:
            try:
                self._known[question] = self._answer(*question.split(" ", 1))
            except (Error, OSError, ValueError):
                self._known[question] = UNREADABLE
        return self._known[question]

    def _answer(self, kind: str, subject: str) -> str:
        if kind == "library":
            return version_of(subject) if subject.isidentifier() else UNREADABLE
        if kind == "place":
            return digest(self._project.root)
        if kind == "env":
            value = self._environ.get(subject)
            return ABSENT if value is None else digest(self._project.relative(value))
        if kind in ("glob", "list"):
            return self._matches(pattern_in(self._project, subject), hidden=kind == "list")
        path = os.path.abspath(path_in(self._project, subject))
        if (found := stamp(path)) is None:
            return ABSENT
        if (
            kind == "exists"
            or not stat.S_ISREG(found.mode)
            or os.path.realpath(path).startswith(KERNEL_FOLDERS)
        ):
            return "folder" if stat.S_ISDIR(found.mode) else "file"
        if kind == "time" or found.size > LARGEST:
            return f"{digest(f'{found.size} {found.mtime}')} {BY_STAT}"
        return digest(InputCheck(File(path), self._store).value.text)

    def _matches(self, pattern: str, *, hidden: bool) -> str:
        """Return the count of the files that match, and a hash of all the names and content."""
        base = base_of(pattern)
        if not os.path.isdir(base or "."):
            return ABSENT
        if not is_bounded(pattern):
            return UNREADABLE
        source = Matches(pattern, hidden)
        names = source.versions()
        stamps = [item.stamp for item in source.listing.items]
        if sum(each.size for each in stamps) > LARGEST:
            times = [(each.size, each.mtime) for each in stamps]
            return f"{len(names)} {digest(ascii([source.names, times]))} {BY_STAT}"
        identity = f"match {os.path.abspath(pattern)} {hidden}"
        snapshot = Snapshot(source, remembered := memos.load(self._store, identity))
        manifest = snapshot.manifest(None)
        if snapshot.memo and snapshot.memo is not remembered:
            memos.save(self._store, identity, snapshot.memo)
        return f"{len(manifest.members)} {digest(ascii([source.names, manifest.id]))}"


def subject_of(question: str) -> str:
    return question.partition(" ")[2]


def path_in(project: Project, subject: str) -> str:
    return os.path.expanduser(project.absolute(subject))


def pattern_in(project: Project, subject: str) -> str:
    """Like `path_in`, where the project's folder may have a name that looks like a pattern."""
    path = project.absolute(subject)
    return glob.escape(project.root) + path[len(project.root) :] if path != subject else path
