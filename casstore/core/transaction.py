"""A transaction moves several refs together, or none of them."""

from collections.abc import Mapping
from typing import Any, Self

from ..errors import InvalidInput, storage_errors
from ..posix.interrupts import uninterrupted_methods
from .artifact import Artifact
from .batches.items import items_at
from .content import content_of
from .describe import freeze
from .provenance.recorder import ProvenanceRecorder
from .publisher import Publisher
from .resolver import Resolver


@uninterrupted_methods
class Transaction:
    """A transaction commits when its `with` block ends without an error. It locks only then."""

    def __init__(self, resolver: Resolver) -> None:
        self._resolver = resolver
        self._publisher = Publisher(resolver)
        self._open = False

    def __enter__(self) -> Self:
        self._open = True
        return self

    def __exit__(self, error: type[BaseException] | None, *_: object) -> None:
        self._open = False
        with self._publisher:
            if error is None:
                self._publisher.commit()
        self._publisher = Publisher(self._resolver)

    def publish(
        self,
        name: str,
        members: Mapping[str, Any],
        description: object = None,
        *,
        meta: object = None,
        overwrite: bool = False,
        expect: str | Artifact | None = None,
    ) -> str:
        """Add a `Store.publish`. Copy the members now, and return the id that they will have."""
        self._require_open()
        frozen = freeze(description, self._resolver.memos())
        address = frozen.new_address(name)
        content = content_of(members, meta, self._resolver.writes_to)
        self._publisher.recorder = ProvenanceRecorder.of_members("transaction", members)
        return self._publisher.add(address, frozen, content, overwrite=overwrite, expect=expect).id

    def remove(self, name: str, description: object = None) -> None:
        self._require_open()
        with storage_errors(f"remove {name}"):
            home, frozen = self._resolver.alone(), freeze(description, self._resolver.memos())
            addresses = frozen.addresses(name)
            found = [each for each in addresses if home.home.ref(each) or any(items_at(home, each))]
            for each in found or addresses[:1]:
                self._publisher.remove(each)

    def _require_open(self) -> None:
        if not self._open:
            raise InvalidInput("use a transaction only inside `with store.transaction() as t:`")
