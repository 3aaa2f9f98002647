"""What maintenance and transfers return. Reports are data; only the command line prints."""

from dataclasses import dataclass, field

from ..public import public


@public
@dataclass(frozen=True)
class Freed:
    """Files that went for one reason and belonged to one user."""

    why: str
    owner: str
    files: int
    size: int


@public
@dataclass(frozen=True)
class Evicted:
    name: str
    key: str
    id: str
    size: int
    why: str


@public
@dataclass(frozen=True)
class GcReport:
    dry_run: bool
    freed_bytes: int
    kept_bytes: int
    freed: list[Freed] = field(default_factory=list)
    evicted: list[Evicted] = field(default_factory=list)
    dropped_versions: int = 0
    failures: list[str] = field(default_factory=list)
    """What could not be removed, and why. It did not stop the rest."""
    condemned_bytes: int = 0
    """In a mirror: no longer needed, and waiting for the grace time to pass."""

    def __add__(self, other: "GcReport") -> "GcReport":
        totals = {name: value + getattr(other, name) for name, value in vars(self).items()}
        return GcReport(**{**totals, "dry_run": self.dry_run})


@public
@dataclass(frozen=True)
class Problem:
    kind: str
    """`object`, `ref`, `history`, `table`, `journal`, `index`, `format` or `mode`."""
    subject: str
    detail: str
    repaired: bool = False

    def __str__(self) -> str:
        return f"{self.kind} {self.subject}: {self.detail}"


@public
@dataclass(frozen=True)
class VerifyReport:
    ok: bool
    """No damage was found, or repair undid all of it. Wrong modes are not damage."""
    objects: int
    size: int
    refs: int
    problems: list[Problem] = field(default_factory=list)
    awaiting_rebuild: list[str] = field(default_factory=list)
    """Refs that an earlier repair reported. They miss until they are built again."""

    @property
    def broken_refs(self) -> list[str]:
        return [problem.subject for problem in self.problems if problem.kind == "ref"]


@public
@dataclass(frozen=True)
class Finding:
    check: str
    ok: bool
    detail: str
    fix: str = ""


@public
@dataclass(frozen=True)
class DoctorReport:
    ok: bool
    findings: list[Finding]


@public
@dataclass(frozen=True)
class NameUsage:
    name: str
    refs: int
    size: int
    """Of its current versions, with shared objects counted once."""


@public
@dataclass(frozen=True)
class Usage:
    total_bytes: int
    referenced_bytes: int
    """Needed by current versions. The rest is history, downloads and garbage."""
    free_bytes: int
    names: list[NameUsage]


@public
@dataclass(frozen=True)
class Transfer:
    """`refs` moved, and `unchanged` were there already; `objects` and `size` travelled."""

    refs: int
    unchanged: int
    objects: int
    size: int
