"""A build's result is the caller's even if the store refuses it. It then stays in memory."""

import errno
import io
import os
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import IO, Any, BinaryIO

from ..errors import Corrupt, Error, ReadOnly, StorageError, is_handlers
from ..events import log
from ..formats import registry
from ..model.ids import ObjectId
from ..model.manifest import Entry, Manifest
from ..model.refs import Address
from .artifact import Artifact
from .parts import Parts
from .repository import OpenArtifact, Readable
from .resolver import Resolver

REFUSALS = (StorageError, ReadOnly, Corrupt)
"""These errors of a write are the fault of the store or the mirror, and not of the result."""

_lent: list[OpenArtifact] = []
_told: set[tuple[str, object]] = set()


def warn_once(root: str, refusal: Error, outcome: str = "results are not cached") -> None:
    """Say what is wrong with a store, once in a process for each kind of trouble."""
    code = getattr(refusal, "errno", None)
    is_gone = isinstance(refusal, Corrupt) or code in (errno.ESTALE, errno.ENOENT, errno.ENOTDIR)
    if (trouble := (root, "gone" if is_gone else code)) not in _told:
        _told.add(trouble)
        # A write that races with a deletion meets whichever part of the store has gone first.
        cause = ", so the store or a part of it was deleted" * (code == errno.ENOENT)
        log.warning("%s: %s%s", outcome, refusal, cause)


def is_vanishing(resolver: Resolver) -> bool:
    """Say whether the store is gone, or has lost its ref table, as it does on the way there."""
    store = None if resolver.shared else resolver.memos()
    return store is not None and (store.was_deleted() or not os.path.exists(store.table.path))


@contextmanager
def unless_vanishing(resolver: Resolver) -> Iterator[None]:
    """Leave a block whose reads fail because the store is being deleted. They found nothing."""
    try:
        yield
    except (StorageError, Corrupt) as error:
        if is_handlers(error) or not is_vanishing(resolver):
            raise


class InMemory:
    """An open artifact whose objects are bytes. Each goes into a temporary file on demand."""

    path_of: Callable[[ObjectId], str] | None = None
    remote, provenance = None, b""

    def __init__(
        self, manifest: Manifest, objects: Mapping[ObjectId, bytes], repository: Readable
    ) -> None:
        self.manifest, self.objects, self.repository = manifest, objects, repository
        self._files: dict[ObjectId, IO[bytes]] = {}

    def locate(self, entries: Sequence[Entry]) -> list[str]:
        return [self._path(entry.id) for entry in entries]

    def _path(self, id: ObjectId) -> str:
        if id not in self._files:
            file = tempfile.NamedTemporaryFile(prefix="casstore-")  # noqa: SIM115
            file.write(self.objects[id])
            file.flush()
            self._files[id] = file
        return os.fsdecode(self._files[id].name)

    def is_whole(self) -> bool:
        return True

    def close(self) -> None:
        while self._files:
            self._files.popitem()[1].close()


class UnstoredArtifact(Artifact):
    """An artifact that has no ref and no files. It needs no disk, and pickles with its bytes."""

    def __init__(
        self,
        resolver: Resolver,
        address: Address,
        manifest: Manifest,
        objects: Mapping[ObjectId, bytes],
    ) -> None:
        super().__init__(resolver, InMemory(manifest, objects, resolver.home), address)
        self._objects = objects

    def __getitem__(self, member: str) -> Any:
        entry = self._entry(member)
        return registry.decode_bytes(entry, memoryview(self._objects[entry.id]), None)

    def open(self, member: str) -> BinaryIO:
        return io.BytesIO(self._objects[self._entry(member).id])

    def path(self, member: str) -> Path:
        _lent.append(self._opened)
        return super().path(member)

    def close(self) -> None:
        """There is no lease to end, and a path stays valid for as long as the process lives."""

    def _parts(self, entry: Entry) -> Parts:
        return Parts(self._resolver, self._opened, entry, partial(super().open, entry.name))

    def __reduce__(self) -> tuple[Any, ...]:
        reopen, settings = self._resolver.reopen
        return reopen, (*settings, self.id, self._address, (self.manifest, self._objects))
