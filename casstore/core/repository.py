"""What stores and mirrors have in common."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from collections.abc import Callable
    from contextlib import AbstractContextManager

    from ..model.ids import ObjectId
    from ..model.manifest import Entry, Manifest
    from ..model.refs import Address, Change, Ref


class OpenArtifact(Protocol):
    """An open artifact, kept alive as well as its repository can."""

    @property
    def manifest(self) -> Manifest: ...

    @property
    def repository(self) -> Repository: ...

    def locate(self, entries: Sequence[Entry]) -> list[str]:
        """Local paths of these members, fetched if need be. Raises `Corrupt` or `Unavailable`."""

    def close(self) -> None: ...


class Repository(Protocol):
    """Somewhere to read from."""

    @property
    def location(self) -> str: ...

    def open(self, address: Address, *, touch: bool = False) -> OpenArtifact:
        """Raises `Miss` unless the ref is there and whole. `touch` counts this as a use."""

    def open_id(self, id: ObjectId) -> OpenArtifact: ...

    def refs(self, prefix: str = "", *, exact: bool = False) -> Iterator[Ref]: ...

    def ids(self, prefix: str) -> list[ObjectId]:
        """The artifact ids that start so."""


class Shared(Repository, Protocol):
    """A mirror that we write to."""

    def commit(self, changes: Sequence[Change], locate: Callable[[ObjectId], str]) -> None:
        """Upload what is missing from the paths that `locate` gives; then all changes or none."""

    def build_lock(self, address: Address, timeout: float | None) -> AbstractContextManager[None]:
        """Wait until no other host is building this ref, or until it is there."""
