"""Facts about files. A path is relative to the working folder, `<project>` or `~`, or absolute."""

import base64
import glob
import os
import re
import shutil
import stat
import sys
import zlib
from collections.abc import Iterable
from dataclasses import replace
from functools import lru_cache
from typing import ClassVar, Self
from urllib.parse import quote, unquote_to_bytes

from ...model.file import File, absolute
from ...sources.inputs import InputCheck, recalled
from ...sources.listing import Stamp, stamp
from ..arguments.text import digest
from ..code.project import Project
from ..known import LARGEST
from ..libraries import PYTHON, version_in, version_of
from ..patterns import KERNEL_FOLDERS, Chosen, base_of, is_bounded, matches_of, names_in
from .base import ABSENT, KINDS, UNREADABLE, Answers, Dependency

BY_STAT = "by stat"
FOLDER = "folder"

_MOST_PACKED = 1 << 28  # bytes of names
_SAMPLE = 16  # names


class Local(Dependency):
    """A fact whose subject is, or begins with, a path."""

    @property
    def is_a_pattern(self) -> bool:
        return False

    def located(self, project: Project) -> Self:
        """The project's folder may have a name that looks like a pattern."""
        anchor = re.split("[/ ]", self.subject, maxsplit=1)[0]
        if (folder := project.absolute(anchor)) == anchor:
            return self
        folder = glob.escape(folder) if self.is_a_pattern else folder
        return replace(self, subject=folder + self.subject[len(anchor) :])

    def path(self, now: Answers) -> str:
        return str(absolute(now.project.absolute(self.subject)))

    def inputs(self, answer: str, project: Project) -> list[str]:
        """Return the paths or patterns, if any, without which the build could not be repeated."""
        is_read = type(self) is FileContent or (
            type(self) in (Glob, Listing) and not answer.startswith("0 ")
        )
        return [self.located(project).subject] * is_read


class Existence(Local):
    """Whether a path is a file, a folder or absent."""

    kind = "exists"

    def answer(self, now: Answers) -> str:
        path = self.path(now)
        if (found := stamp(path)) is None:
            return ABSENT
        if not stat.S_ISREG(found.mode):
            return FOLDER if stat.S_ISDIR(found.mode) else "special"
        return self._of(path, found, now)

    def _of(self, path: str, found: Stamp, now: Answers) -> str:
        return "file"


class FileSize(Existence):
    kind = "size"

    def _of(self, path: str, found: Stamp, now: Answers) -> str:
        return digest(str(found.size))


class FileTime(Existence):
    """A file's size and modification time."""

    kind = "time"

    def _of(self, path: str, found: Stamp, now: Answers) -> str:
        return f"{digest(f'{found.size} {found.mtime}')} {BY_STAT}"


class Permissions(Existence):
    kind = "mode"

    def _of(self, path: str, found: Stamp, now: Answers) -> str:
        return f"{found.mode & 0o777:03o}"


class FileContent(Existence):
    """A hash of a file's content."""

    kind, may_be_absent = "file", True

    def _of(self, path: str, found: Stamp, now: Answers) -> str:
        return _digest(check_of(path, found, now).value.text)


class Fetched(FileContent):
    """A file that the build made because it was absent, and then read, as a download is."""

    kind = "fetched"

    def holds(self, then: str, now: Answers) -> bool:
        return now[self.question] in (then, ABSENT)


class Journal(FileContent):
    """A database's write-ahead log, which comes and goes while it is empty."""

    kind, may_be_absent = "journal", False

    def answer(self, now: Answers) -> str:
        return super().answer(now) if (found := stamp(self.path(now))) and found.size else "empty"


_digest = lru_cache(maxsize=1024)(digest)


def check_of(path: str, found: Stamp, now: Answers) -> InputCheck:
    if check := recalled(path, found):
        return check
    if os.path.realpath(path).startswith(KERNEL_FOLDERS):
        raise ValueError("it is no plain file")
    return InputCheck(File(path), now.store)


class Link(FileSize):
    """Where a link leads, or else what is in its place."""

    kind = "link"

    def answer(self, now: Answers) -> str:
        if not os.path.islink(path := self.path(now)):
            return super().answer(now)
        end, folder = os.path.realpath(path), os.path.realpath(os.path.dirname(path))
        target, relative = os.readlink(path), os.path.relpath(end, folder)
        is_direct = os.path.abspath(os.path.join(folder, target)) == end
        return digest(ascii([now.project.relative(target), is_direct or relative]))


class Names(Local):
    """The count of the names that a pattern matches, and a hash of those."""

    kind = "names"
    matches_hidden: ClassVar[bool] = True

    @property
    def is_a_pattern(self) -> bool:
        return True

    def answer(self, now: Answers) -> str:
        pattern = self.located(now.project).subject
        if not os.path.isdir(base_of(pattern) or "."):
            return ABSENT
        return self._of(pattern, now) if is_bounded(pattern) else UNREADABLE

    def _of(self, pattern: str, now: Answers) -> str:
        return self.answer_for(names_in(pattern, self.matches_hidden))

    @staticmethod
    def answer_for(names: Iterable[str]) -> str:
        return f"{len(listed := sorted(names))} {digest(ascii(listed))}"


class VisibleNames(Names):
    """The same, where a wildcard matches no name that begins with a dot."""

    kind, matches_hidden = "matches", False


class Glob(VisibleNames):
    """The names that a pattern matches, and the files' content, any of which may have been read."""

    kind, may_be_absent = "glob", True

    def _of(self, pattern: str, now: Answers) -> str:
        paths, start = matches_of(pattern, self.matches_hidden), len(base := base_of(pattern))
        source = Chosen(base, [path[start:].lstrip("/") for path in paths], f"match {pattern}")
        source.versions()
        stamps = [item.stamp for item in source.listing.items]
        if sum(each.size for each in stamps) > LARGEST:
            times = [(each.size, each.mtime) for each in stamps]
            return f"{len(stamps)} {digest(ascii([source.names, times]))} {BY_STAT}"
        return f"{len(stamps)} {digest(ascii([source.names, source.hash(now.store)]))}"


class Listing(Glob):
    """The same, with hidden names too."""

    kind, matches_hidden = "list", True


class Fresh(Listing):
    """A folder that the build made because it was absent, or cleared first, as it was left."""

    kind, may_be_absent = "fresh", False

    def holds(self, then: str, now: Answers) -> bool:
        return now[self.question] in (then, ABSENT)


class Remainder(Local):
    """The content of a `File` with `exclude`: `FOLDER/ QUOTED-PATTERNS`."""

    kind = "remainder"

    @classmethod
    def of_file(cls, file: File) -> "Remainder":
        patterns = ",".join(quote(os.fsencode(each), safe="*/") for each in file.exclude)
        return cls(f"{file}/ {patterns}")

    @property
    def folder(self) -> str:
        return self.subject.rpartition("/ ")[0] or "/"

    def answer(self, now: Answers) -> str:
        if not os.path.isdir(folder := Local(self.folder).path(now)):
            return ABSENT
        if not is_bounded(f"{glob.escape(folder)}/**"):
            return UNREADABLE
        patterns = map(os.fsdecode, map(unquote_to_bytes, self.subject.split(" ")[-1].split(",")))
        check = InputCheck(File(folder, exclude=patterns), now.store)
        return f"{check.count} {digest(check.value.text)}"


class Many(Local):
    """Many facts of one kind about the files under one folder: `FOLDER KIND PACKED-NAMES`."""

    kind = "many"
    PACKABLE = frozenset({"file", "exists", "size", "time", "link", "names", "missing"})

    @classmethod
    def packing(cls, kind: str, folder: str, names: Iterable[str]) -> "Many":
        packed = zlib.compress(os.fsencode("\0".join(sorted(names))), 1)
        return cls(f"{folder} {kind} {base64.b64encode(packed).decode()}")

    def _packs(self, kind: type[Dependency]) -> bool:
        return self.subject.rsplit(" ", 2)[1:2] == [kind.kind]

    @property
    def may_be_absent(self) -> bool:  # type: ignore[override]
        return self._packs(FileContent)

    @property
    def is_a_pattern(self) -> bool:
        return self._packs(Names)

    def unpacked(self) -> tuple[str, str, list[str]]:
        """Return the folder, the kind and the names, or raise `ValueError`."""
        folder, kind, packed = self.subject.rsplit(" ", 2)
        try:
            data = zlib.decompressobj().decompress(base64.b64decode(packed), _MOST_PACKED)
        except zlib.error:
            raise ValueError("its names are damaged") from None
        return folder, kind, os.fsdecode(data).split("\0")

    def members(self) -> list[Dependency]:
        folder, kind, names = self.unpacked()
        if kind not in self.PACKABLE:
            raise ValueError("no such facts are packed")
        return [KINDS[kind](f"{folder}/{name}") for name in names]

    def inputs(self, answer: str, project: Project) -> list[str]:
        """A few stand for all."""
        folder, kind, names = self.unpacked()
        some = names[:: len(names) // _SAMPLE + 1] if kind == FileContent.kind else ()
        return [os.path.join(project.absolute(folder), each) for each in some]

    def answer(self, now: Answers) -> str:
        if self._packs(FileContent):
            folder, _, names = self.unpacked()
            source = Chosen(now.project.absolute(folder), names, digest(self.subject))
            content = source.hash(now.store)
            return f"{source.count} {digest(content)}" if source.count else ABSENT
        answers = [each.answer(now) for each in self.members()]
        return f"{len(answers)} {digest(' '.join(answers))}"


class Executable(FileContent):
    """A program, by its path or as a search of `PATH` finds it. This very Python is its version."""

    kind, may_be_absent = "program", False

    def path(self, now: Answers) -> str:
        if "/" in self.subject:
            return super().path(now)
        return shutil.which(self.subject, path=now.environ.get("PATH")) or ""

    def _of(self, path: str, found: Stamp, now: Answers) -> str:
        if is_this_python(path):
            return f"{PYTHON} {version_of(PYTHON)}"
        # Each environment has the same interpreter, and packages of its own.
        place = now.project.relative(path) * os.path.basename(path).startswith(PYTHON)
        return digest(place + super()._of(path, found, now))


def is_this_python(path: str) -> bool:
    folder, ours = os.path.dirname(os.path.abspath(path)), sys.executable
    return folder == os.path.dirname(ours) and os.path.realpath(path) == os.path.realpath(ours)


class Package(Local):
    """The version of a package in another Python's folder."""

    kind = "package"

    def answer(self, now: Answers) -> str:
        return version_in(*os.path.split(self.path(now)))
