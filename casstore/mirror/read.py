"""An artifact in a mirror is mapped in place from a folder, or else fetched as it is used."""

import os
import stat
from collections.abc import Sequence
from contextlib import suppress

from ..core.repository import Readable
from ..errors import Corrupt, Unavailable
from ..local.layout import DOWNLOADS
from ..local.objects import size_problem
from ..local.staging import Staging
from ..local.store import LocalStore
from ..model.ids import ObjectId, object_id, short
from ..model.manifest import Entry, Manifest
from ..posix import threads
from . import blobs
from .blobs import Vanished
from .index import Index
from .index.generation import Generation
from .index.records import ObjectRecord


def records_of(
    index: Index, head: Generation, entries: Sequence[Entry]
) -> dict[ObjectId, ObjectRecord]:
    found = {}
    for entry in sorted(entries, key=lambda entry: entry.id):  # so that each node is read once
        found[entry.id] = index.existing(head, entry.id)
        if found[entry.id].size != entry.size:
            raise Corrupt(f"the index and the manifest disagree on the size of {entry.name!r}")
    return found


def has_members(index: Index, id: ObjectId) -> bool:
    """Say whether the mirror has this manifest, and a file of the right size for each member."""

    def require(item: tuple[ObjectId, ObjectRecord]) -> None:
        id, (token, size, _) = item
        if not blobs.has_size(index.backend, blobs.file_name(id, token), size):
            raise Vanished(f"the object {short(id)} is missing, or has another size")

    def require_all(head: Generation) -> None:
        threads.every(require, records_of(index, head, index.manifest(head, id).members).items())

    try:
        index.consistently(require_all)
    except Corrupt:
        return False
    return True


class MappedArtifact:
    """This open artifact is read in place, from a folder mirror.

    A mirror has no leases. Prune's grace time keeps the paths valid, and a map outlasts even that.
    """

    path_of = None

    def __init__(
        self, repository: Readable, index: Index, head: Generation, manifest: Manifest
    ) -> None:
        self.repository, self._index, self.manifest = repository, index, manifest
        self._paths = self._checked(head, manifest.members)

    def _checked(self, head: Generation, entries: Sequence[Entry]) -> dict[ObjectId, str]:
        index = self._index
        records = records_of(index, head, entries)
        paths = {
            id: f"{index.backend.folder}/{blobs.file_name(id, r.token)}"
            for id, r in records.items()
        }
        for entry in entries:
            if not _has_size(paths[entry.id], entry.size):
                with suppress(FileNotFoundError):  # a network filesystem may know better by now
                    name = blobs.file_name(entry.id, records[entry.id].token)
                    next(index.backend.read(name, entry.size, fresh=True), None)
                if problem := size_problem(paths[entry.id], entry.size):
                    raise Vanished(f"the member {entry.name!r} {problem}")
                if os.path.islink(paths[entry.id]):  # a link could lead to the reader's secrets
                    raise Corrupt(f"the member {entry.name!r} is a link, not a file")
        return paths

    def locate(self, entries: Sequence[Entry]) -> list[str]:
        if moved := [e for e in entries if not _has_size(self._paths[e.id], e.size)]:
            self._paths |= self._index.consistently(lambda head: self._checked(head, moved))
        return [self._paths[entry.id] for entry in entries]

    def is_whole(self) -> bool:
        return True

    def close(self) -> None:
        return None


def _has_size(path: str, size: int) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_size == size


class FetchedArtifact:
    """Members are fetched into a local store, where a lease keeps them while this is open."""

    path_of = None

    def __init__(
        self,
        repository: Readable,
        index: Index,
        head: Generation,
        manifest: Manifest,
        store: LocalStore,
    ) -> None:
        self.repository, self._index, self.manifest = repository, index, manifest
        self._head, self._store = head, store
        self._lease = store.leases.on_artifact(manifest.id)
        store.let_gc_notice()
        if store.objects.manifest_if_any(manifest.id) is None:
            with Staging(store) as staging:
                staging.install([staging.add_bytes(manifest.data)])
                store.announce(manifest.id)
        # A member that failed once must make the ref a miss from then on, or nothing would heal.
        note = object_id(os.fsencode(f"{repository.location} {manifest.id}"))
        self._failed = f"{store.root}/{DOWNLOADS}/{note}.failed"
        if os.path.exists(self._failed):
            self.locate(manifest.members)
            with suppress(FileNotFoundError):
                os.unlink(self._failed)

    def locate(self, entries: Sequence[Entry]) -> list[str]:
        from .fetch import downloads_folder, fetch

        store, index = self._store, self._index

        def download(head: Generation) -> None:
            self._head = head
            fetch(index.backend, store, records_of(index, head, absent), self.manifest.id)

        if absent := [e for e in entries if not store.objects.can_reuse(e.id, e.size)]:
            try:
                index.consistently(download, self._head)
            except Corrupt:
                with suppress(OSError):
                    downloads_folder(store)
                    store.modes.write(self._failed, b"", store.modes.immutable, sync=False)
                raise
        return [store.objects.path(entry.id) for entry in entries]

    def is_whole(self) -> bool:
        with suppress(Unavailable):
            return has_members(self._index, self.manifest.id)
        return False

    def close(self) -> None:
        self._lease.release()
