"""A dependency is a question about the world, and `Answers` has that world as it is now."""

import os
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import ClassVar

from ...core.resolver import Resolver
from ...errors import Error, is_handlers
from ...local.store import LocalStore
from ...model.remote import ABSENT as ABSENT
from ..code.project import Project

UNREADABLE = "unreadable"


@dataclass
class Answers:
    """Answers each question once. `store` remembers the hashes of files."""

    project: Project
    store: LocalStore | None
    environ: Mapping[str, str] = field(default_factory=lambda: os.environ)
    resolver: Resolver | None = None
    ignore: Collection[str] = ()
    generators: Mapping[str, str] | None = None
    """For a map, each global random generator as it was at the start."""

    def __post_init__(self) -> None:
        self.known: dict[str, str] = {}
        self.identity = object()
        """A key for what its answers share, and later ones must find out anew."""
        self._default: Resolver | None = None

    @property
    def default_resolver(self) -> Resolver | None:
        """That of the store which the settings name."""
        if self.resolver and not self._default:
            self._default = self.resolver.default() or self.resolver
        return self._default

    def __getitem__(self, question: str) -> str:
        if question not in self.known:
            try:
                self.known[question] = Dependency.of(question).answer(self)
            except (Error, OSError, ValueError) as error:
                if is_handlers(error):
                    raise
                self.known[question] = UNREADABLE
        return self.known[question]


@dataclass(frozen=True)
class Dependency:
    """Something that a build used. This base stands for code and its values, as in `reader.py`."""

    subject: str

    kind: ClassVar[str] = ""
    may_be_absent: ClassVar[bool] = False
    """Whether people delete it, or never copy it, and may be allowed a hit all the same."""
    is_remote: ClassVar[bool] = False
    """Whether a server must be asked, which not just anyone's facts may have us do."""
    is_an_effect: ClassVar[bool] = False
    verb: ClassVar[str] = ""
    """What a result with this effect would do, with `{}` for the subject."""
    is_of_the_process: ClassVar[bool] = False
    """Whether each build finds it out for itself, and takes it from no other."""

    def __init_subclass__(cls) -> None:
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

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

    def holds(self, then: str, now: Answers) -> bool:
        return now[self.question] == then

    def located(self, project: Project) -> "Dependency":
        """Return it with any folder spelt out, as a caller in another project needs."""
        return self


KINDS: dict[str, type[Dependency]] = {}
