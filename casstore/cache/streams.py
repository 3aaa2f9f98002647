"""A cached generator's items go to staging as they are yielded, and are published at the end.

Its build takes no lock. It advances only as fast as its consumer, who may be waiting for the
very process that such a lock would hold up.
"""

from collections.abc import Callable, Generator, Iterable
from contextlib import AbstractContextManager
from typing import Any

from ..core.content import part_for
from ..core.returned import Returned
from ..core.unstored import REFUSALS
from ..deps.kinds.effects import Pickled
from ..errors import Error, InvalidInput, storage_errors
from ..formats import bundles
from ..formats.registry import Ready
from ..formats.results import Split
from ..formats.tree import Classes
from ..local.staging import Staging
from ..model.manifest import Entry
from ..posix.interrupts import uninterrupted_methods

_BYTES, _ITEMS = 8 << 20, 10_000  # in one member
_RETURNED = "returned"


@uninterrupted_methods
class Batches:
    """Stores items in bundles of bounded size, or without `staging` only hashes them.

    It does that too once the store has given a `refusal`, so that the generator can go on.
    """

    def __init__(
        self, classes: Classes, staging: Callable[[], Staging] | None, folder: str, may_pickle: bool
    ) -> None:
        self.must_store, self._may_pickle = True, may_pickle
        self.named: set[Any] = set()
        """The classes and functions that its pickles name."""
        self.facts: dict[str, str] = {}
        self.refusal: Error | None = None
        self._classes, self._staging, self._folder = classes, staging, folder
        self._entries: list[Entry] = []
        self.mentions_folder = False
        self._begin()

    def _begin(self) -> None:
        self._bundle = bundles.Bundle(self._classes, "an item", copy=True)
        self._nodes: list[Any] = []
        self._size = 0

    def add(self, item: Any) -> None:
        """Copy an item now, because its generator or its consumer may go on to change it."""
        self._nodes.append(node := self._node(item))
        self._size += len(bundles.dumps(node))
        if self._size + self._bundle.size >= _BYTES or len(self._nodes) >= _ITEMS:
            self._flush(f"items/{len(self._entries):09}", ["list", self._nodes])

    def finish(self, returned: Any) -> None:
        if self._nodes:
            self._flush(f"items/{len(self._entries):09}", ["list", self._nodes])
        self._flush(_RETURNED, self._node(returned))

    def entries(self, staging: Staging | None) -> list[Entry]:
        return self._entries

    def _node(self, item: Any) -> Any:
        try:
            return (self._bundle.node_or_pickle if self._may_pickle else self._bundle.node)(item)
        except InvalidInput as error:
            if self.must_store:
                raise InvalidInput(error.reason, advice=error.advice).carrying(item) from None
            self.refusal, self._staging = error, None
            return None

    def _flush(self, name: str, root: Any) -> None:
        pickled = self._bundle.pickled
        split = Split({}, root, [root, self._bundle.texts], pickled)
        self.mentions_folder |= split.mentions(self._folder)
        part = part_for(name, Ready(bundles.KIND, self._bundle.encoded(root)), lambda _: False)
        try:
            with storage_errors("store a generator's items"):
                self._entries += part.entries(self._staging() if self._staging else None)
            if pickled:
                self.facts[Pickled(name).question] = f"#{self._entries[-1].id}"
                self.named.update(split.named)
        except REFUSALS as error:
            self.refusal, self._staging = error, None
        self._begin()


def batched(
    items: Iterable[Any], batches: Batches, running: Callable[[], AbstractContextManager[None]]
) -> Generator[Any, None, Any]:
    """Yield each item once it is in `batches`. The generator's own code runs inside `running`."""
    iterator = iter(items)
    try:
        while True:
            try:
                with running():
                    item = next(iterator)
            except StopIteration as end:
                batches.finish(end.value)
                return end.value
            batches.add(item)
            _refuse_sent((yield item))
    finally:
        getattr(iterator, "close", bool)()


def _refuse_sent(value: object) -> None:
    if value is not None:
        raise InvalidInput("a cached generator cannot be sent a value", advice="pass an argument")


def replayed(result: Returned) -> Generator[Any, None, Any]:
    """Yield the stored items. Until the end, the open artifact keeps gc away from them."""
    with result.artifact as artifact:
        for member in artifact:
            if member.startswith("items/"):
                for item in result.member(member):
                    _refuse_sent((yield item))
        return result.member(_RETURNED)
