"""Maintenance and transfers return these reports. They are data; only the command line prints."""

from dataclasses import dataclass, field

from ..public import public


class _Report:
    def _repr_html_(self) -> str:
        from .display import report_html

        return report_html(self)


@public
@dataclass(frozen=True)
class Freed:
    """This counts the files of one user that were removed for one reason."""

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
    seconds: float | None = None
    """Its build took this long, if that was recorded."""


@public
@dataclass(frozen=True)
class GcReport(_Report):
    dry_run: bool
    freed_bytes: int
    kept_bytes: int
    freed: list[Freed] = field(default_factory=list)
    evicted: list[Evicted] = field(default_factory=list)
    dropped_versions: int = 0
    failures: list[str] = field(default_factory=list)
    """These say what could not be removed, and why. The rest was removed all the same."""
    condemned_bytes: int = 0
    """In a mirror, these bytes are no longer needed, and wait for the grace time to pass."""

    def __add__(self, other: "GcReport") -> "GcReport":
        amounts = vars(self).keys() - {"dry_run"}
        totals = {name: getattr(self, name) + getattr(other, name) for name in amounts}
        return GcReport(self.dry_run, **totals)


@public
@dataclass(frozen=True)
class Problem:
    kind: str
    """The kind is `object`, `ref`, `history`, `table`, `journal`, `index`, `format` or `mode`."""
    subject: str
    detail: str
    repaired: bool = False

    def __str__(self) -> str:
        return f"{self.kind} {self.subject}: {self.detail}"


@public
@dataclass(frozen=True)
class VerifyReport(_Report):
    ok: bool
    """It is ok if there was no damage, or repair undid all of it. Wrong modes are not damage."""
    objects: int
    size: int
    refs: int
    problems: list[Problem] = field(default_factory=list)
    awaiting_rebuild: list[str] = field(default_factory=list)
    """An earlier repair reported these refs. They miss until they are built again."""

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
class DoctorReport(_Report):
    ok: bool
    findings: list[Finding]


@public
@dataclass(frozen=True)
class NameUsage:
    name: str
    refs: int
    size: int
    """This counts the bytes of the name's current versions, and shared objects only once."""
    seconds: float | None = None
    """Their builds took this long, as far as that was recorded."""


@public
@dataclass(frozen=True)
class NameStats:
    """Each item of a map counts as a hit or a build."""

    name: str
    hits: int
    builds: int
    seconds_saved: float
    """This is what the builds behind the hits had taken, less what the hits took."""
    size: int
    reason: str
    """This is the commonest reason for a build."""


@public
@dataclass(frozen=True)
class Usage(_Report):
    total_bytes: int
    referenced_bytes: int
    """Current versions need these bytes. The rest is history, downloads and garbage."""
    free_bytes: int
    names: list[NameUsage]


@public
@dataclass(frozen=True)
class Transfer(_Report):
    """This counts the `refs` moved or `unchanged`, and the `objects` copied.

    `size` is the bytes of those objects that travelled, which chunks and compression make fewer.
    """

    refs: int
    unchanged: int
    objects: int
    size: int
