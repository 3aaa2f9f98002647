"""A mirror, or someone's live store, as one of the places that a `Store` looks in."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TYPE_CHECKING

from ..config.locations import is_url
from ..config.settings import Settings
from ..errors import Corrupt, Error, Miss, Unavailable
from ..local import layout
from ..local.store import LocalStore
from ..model.ids import ObjectId, short
from ..model.marker import STORE
from ..model.refs import Address, Change, Ref
from ..posix import filesystems
from .index import Index
from .index.generation import Generation
from .index.records import ObjectRecord, RefRecord
from .read import FetchedArtifact, MappedArtifact

if TYPE_CHECKING:
    from ..core.repository import OpenArtifact, Repository


class MirrorRepository:
    def __init__(
        self,
        location: str,
        workspace: Callable[[], LocalStore],
        settings: Settings,
        *,
        may_be_new: bool = False,
    ) -> None:
        self.location = location
        self.index = Index(location, may_be_new=may_be_new)
        self._workspace, self._settings = workspace, settings

    def open(self, address: Address, *, touch: bool = False) -> OpenArtifact:
        found: RefRecord | None = None

        def attempt(head: Generation) -> OpenArtifact:
            nonlocal found
            found = None  # so that a damaged index is not taken for a damaged ref
            if (found := self.index.ref(head, address)) is None:
                raise Miss(f"there is no ref {address}")
            return self._open(head, found.id, found)

        try:
            return self.index.consistently(attempt)
        except Corrupt as error:
            if found is None:
                raise
            raise Miss(
                f"{address} is damaged: {error.reason}", found.ref(address), advice=error.advice
            ) from None

    def open_id(self, id: ObjectId) -> OpenArtifact:
        def attempt(head: Generation) -> OpenArtifact:
            record = self.index.object(head, id)
            if not record or not record.is_manifest:
                raise Miss(f"there is no artifact {short(id)}")
            return self._open(head, id, None)

        try:
            return self.index.consistently(attempt)
        except Corrupt as error:
            raise Miss(
                f"cannot open {short(id)}: {error.reason}", gone=True, advice=error.advice
            ) from None

    def _open(self, head: Generation, id: ObjectId, ref: RefRecord | None) -> OpenArtifact:
        if self.index.backend.folder:
            return MappedArtifact(self, self.index.manifest(head, id, ref), head)
        store = self._workspace()
        manifest = store.objects.manifest_if_any(id) or self.index.manifest(head, id, ref)
        return FetchedArtifact(self, manifest, head, store)

    def refs(self, prefix: str = "", *, exact: bool = False) -> Iterator[Ref]:
        return self.index.refs(prefix + "\0" * exact)

    def ids(self, prefix: str) -> list[ObjectId]:
        def listed(head: Generation) -> list[ObjectId]:
            items = self.index.trees.items(head.objects, prefix)
            return [
                ObjectId(id) for id, value in items if ObjectRecord.parse(value, id).is_manifest
            ]

        return self.index.consistently(listed)

    def commit(self, changes: Sequence[Change], locate: Callable[[ObjectId], str]) -> None:
        from . import write

        write.commit(self.index, changes, locate)

    def build_lock(self, address: Address, timeout: float | None) -> AbstractContextManager[None]:
        from . import build_lock

        def is_built() -> bool:
            with suppress(Miss):
                self.open(address).close()
                return True
            return False

        self.index.create()
        return build_lock.held(
            self.index.backend, address, is_built, self._settings.claim_timeout, timeout
        )


class _Folder:
    """A mirror or a live store. Which, is found out on use: it may not be mounted yet."""

    def __init__(self, mirror: MirrorRepository, lock_timeout: float) -> None:
        self.location = mirror.location
        self._mirror, self._lock_timeout = mirror, lock_timeout
        self._found: Repository | None = None

    @contextmanager
    def _repository(self) -> Iterator[Repository]:
        try:
            self._found = self._found or self._recognise()
            yield self._found or self._mirror
        except OSError as error:
            self._found = None
            reason = error if isinstance(error, Error) else error.strerror
            raise Unavailable(f"cannot read the mirror {self.location}: {reason}") from None

    def _recognise(self) -> Repository | None:
        kind = layout.kind_of(self.location)
        if kind != STORE:
            return self._mirror if kind else None
        if filesystems.is_network(filesystem := filesystems.type_of(self.location)):
            raise Unavailable(
                f"{self.location} is another host's store, on {filesystem}, where its ref table "
                "cannot be read safely",
                advice="push it to a mirror",
            )
        return LocalStore(self.location, readonly=True, lock_timeout=self._lock_timeout)

    def open(self, address: Address, *, touch: bool = False) -> OpenArtifact:
        with self._repository() as repository:
            return repository.open(address)

    def open_id(self, id: ObjectId) -> OpenArtifact:
        with self._repository() as repository:
            return repository.open_id(id)

    def refs(self, prefix: str = "", *, exact: bool = False) -> Iterator[Ref]:
        with self._repository() as repository:
            yield from repository.refs(prefix, exact=exact)

    def ids(self, prefix: str) -> list[ObjectId]:
        with self._repository() as repository:
            return repository.ids(prefix)


def open_repository(
    location: str, workspace: Callable[[], LocalStore], settings: Settings
) -> Repository:
    mirror = MirrorRepository(location, workspace, settings)
    return mirror if is_url(location) else _Folder(mirror, settings.lock_timeout)
