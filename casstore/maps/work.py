"""What a map needs to know of the thing that it builds: a cached function, or a command."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from ..cache.lookup import Match
from ..config.settings import Settings
from ..core.batches.table import Table
from ..core.provenance.recorder import ProvenanceRecorder
from ..core.resolver import Resolver
from ..model.calls import Fields
from .writer import Item


class Built(NamedTuple):
    fields: Fields
    item: Item
    facts: str
    """The text of its `@traced` field, or nothing."""


class Work(Protocol):
    name: str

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

    def judge(self, family: str, facts: str) -> Match:
        """Say how well an item's facts hold now."""

    def elsewhere(self, missing: Callable[[], dict[bytes, Any]]) -> Iterable[Table]:
        """Yield what is stored of the `missing` items, given by key, outside their batches."""

    def libraries(self) -> set[str]: ...

    def why(self, item: Any) -> str: ...

    def recorder(self) -> ProvenanceRecorder:
        """Begin the provenance of a batch."""

    def builder(
        self, recorder: ProvenanceRecorder
    ) -> AbstractContextManager[Callable[[Any, bytes], Built]]:
        """Give a function that builds an item, or raises if it no longer has that key."""
