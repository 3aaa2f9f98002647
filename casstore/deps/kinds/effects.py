"""What a build leaves behind. The answer of each names the object that has its bytes, if any."""

import os
import re
import stat
from typing import NamedTuple

from ...model.ids import ObjectId
from ...sources.listing import Stamp
from ..code.project import ROOT
from .base import Answers, Dependency
from .files import FOLDER, Existence, check_of

LINK = "link to "
AS_IT_WAS = "as it was"

_FILE = re.compile(r"#([0-9a-f]{64}) ([0-7]{3})")


class Written(NamedTuple):
    """A file's content and permissions."""

    id: ObjectId
    mode: int

    @classmethod
    def parse(cls, answer: str) -> "Written | None":
        return (
            cls(ObjectId(found[1]), int(found[2], 8))
            if (found := _FILE.fullmatch(answer))
            else None
        )

    def __str__(self) -> str:
        return f"#{self.id} {self.mode:03o}"

    @property
    def is_private(self) -> bool:
        return not self.mode & 0o044


class Output(Existence):
    """A file, a link or a folder that the build made."""

    kind, is_an_effect, verb = "output", True, "write {}"

    @property
    def stays_in_its_place(self) -> bool:
        """Whether a path that begins in the project or the home folder also ends there."""
        return not (self.subject.startswith((ROOT, "~")) and ".." in self.subject.split("/"))

    def _of(self, path: str, found: Stamp, now: Answers) -> str:
        return str(Written(check_of(path, found, now).id, stat.S_IMODE(found.mode) & 0o777))

    def holds(self, then: str, now: Answers) -> bool:
        """Say whether it is in place. Whoever writes over a file leaves its permissions be."""
        if then.startswith(LINK):
            path = self.path(now)
            return os.path.islink(path) and os.readlink(path) == then.removeprefix(LINK)
        written, found = Written.parse(then), Written.parse(answer := now[self.question])
        if written and found:
            return found.id == written.id and not written.mode & ~found.mode & stat.S_IXUSR
        return answer == then == FOLDER


class GeneratorAfter(Dependency):
    """The state in which the build left a global random generator. A map leaves it as it was."""

    kind, is_an_effect, is_of_the_process = "leaves", True, True
    verb = "set {}"

    def holds(self, then: str, now: Answers) -> bool:
        return now.generators is not None


class Pickled(Dependency):
    """The id of a member that a hit unpickles. That can do anything, and is never done already."""

    kind, is_an_effect, is_of_the_process = "pickle", True, True
    verb = "be unpickled"

    def holds(self, then: str, now: Answers) -> bool:
        return False
