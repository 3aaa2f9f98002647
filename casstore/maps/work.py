"""What a map needs to know of the thing that it builds: a cached function, or a command."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from ..cache.explain import Explanation
from ..cache.judge import Judge
from ..config.settings import Settings
from ..core.batches.table import Table
from ..core.content import Content
from ..core.provenance.recorder import ProvenanceRecorder
from ..core.resolver import Resolver
from ..formats.registry import Ready
from ..model.calls import Fields
from .calling import Pace


class Item(NamedTuple):
    """A result that is ready to be stored: a manifest's head and members, or any content."""

    head: bytes = b""
    members: Mapping[str, Ready] = {}
    content: Content | None = None


class Built(NamedTuple):
    fields: Fields
    item: Item
    facts: str
    """The text of its `@traced` field."""
    is_barred: bool
    """Whether something unseen keeps it from being reused."""
    is_kept: bool = True


Build = Callable[[Sequence[Any], Sequence[bytes]], list[Built]]
"""Builds a batch of items, or raises, also if they no longer have these keys."""


class Attempt(NamedTuple):
    """One run of a map. Items that may not be reused still serve it until it has finished."""

    of: str
    """A hash of its items' keys."""
    began: float
    refreshing: float | None
    """If its items are to be built again: since when."""


class Work(Protocol):
    name: str
    is_async: bool

    @property
    def pace(self) -> Pace: ...

    @property
    def setup_seconds(self) -> float:
        """What a worker that has just been sent this spends on it, besides building."""

    @property
    def max_age(self) -> float | None: ...

    @property
    def families(self) -> Mapping[str, Fields]:
        """The batches' name for each state of the code that the items lead to. Most have one."""

    @property
    def resolver(self) -> Resolver: ...

    @property
    def settings(self) -> Settings: ...

    def key_of(self, item: Any) -> bytes:
        """Return the start of the key that the item has as a single call."""

    def judge_of(self, family: str) -> Judge: ...

    def restore(self, table: Table) -> None:
        """Put back the files that these items have written."""

    def elsewhere(self, missing: Callable[[], dict[bytes, Any]]) -> Iterable[Table]:
        """Yield what is stored of the `missing` items, given by key, outside their batches."""

    def refreshed(self, table: Table, items: Callable[[], dict[bytes, Any]]) -> None:
        """Put these refreshed rows in the place of what is stored outside the batches."""

    def sample(self, items: Sequence[Any]) -> str:
        """Return a hash of the first item, which no edit of the code changes."""

    def libraries(self) -> set[str]: ...

    def why(self, item: Any) -> Explanation: ...

    def recorder(self) -> ProvenanceRecorder:
        """Begin the provenance of a batch."""

    def builder(self, recorder: ProvenanceRecorder) -> AbstractContextManager[Build]: ...
