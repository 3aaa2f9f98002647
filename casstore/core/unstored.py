"""A build's result is the caller's even if the store refuses it. It then stays in memory."""

import io
import os
import tempfile
from collections.abc import Callable, Mapping, Sequence
from typing import IO, Any, BinaryIO

from ..errors import Corrupt, Error, ReadOnly, StorageError
from ..events import log
from ..formats import registry
from ..model.ids import ObjectId
from ..model.manifest import Entry, Manifest
from ..model.refs import Address
from .artifact import Artifact
from .repository import Readable
from .resolver import Resolver

REFUSALS = (StorageError, ReadOnly, Corrupt)
"""These errors of a write are the fault of the store or the mirror, and not of the result."""

_told: set[tuple[str, object]] = set()


def warn_once(root: str, refusal: Error, outcome: str = "results are not cached") -> None:
    """Say what is wrong with a store, once in a process for each kind of trouble."""
    if (trouble := (root, getattr(refusal, "errno", None) or type(refusal))) not in _told:
        _told.add(trouble)
        log.warning("%s: %s", outcome, refusal)


class InMemory:
    """An open artifact whose objects are bytes. Each goes into a temporary file on demand."""

    path_of: Callable[[ObjectId], str] | None = None
    remote = None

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

    def __reduce__(self) -> tuple[Any, ...]:
        reopen, settings = self._resolver.reopen
        return reopen, (*settings, self.id, self._address, (self.manifest, self._objects))
