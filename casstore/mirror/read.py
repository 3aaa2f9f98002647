"""An open artifact in a mirror: mapped in place from a folder, or fetched as it is used."""

from __future__ import annotations

import os
import stat
from collections.abc import Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ..errors import Corrupt
from ..local.layout import DOWNLOADS
from ..local.objects import size_problem
from ..model.ids import ObjectId, object_id
from ..model.manifest import Entry, Manifest
from . import blobs
from .blobs import Vanished
from .index.generation import Generation
from .index.records import ObjectRecord

if TYPE_CHECKING:
    from ..local.store import LocalStore
    from .index import Index
    from .repository import MirrorRepository


def records_of(
    index: Index, head: Generation, entries: Sequence[Entry]
) -> dict[ObjectId, ObjectRecord]:
    found = {}
    for entry in sorted(entries, key=lambda entry: entry.id):  # each node of the index once
        found[entry.id] = index.existing(head, entry.id)
        if found[entry.id].size != entry.size:
            raise Corrupt(f"the index and the manifest disagree on the size of {entry.name!r}")
    return found


class MappedArtifact:
    """A mirror has no leases. Prune's grace time keeps the paths; a map outlasts even that."""

    def __init__(self, repository: MirrorRepository, manifest: Manifest, head: Generation) -> None:
        self.repository, self.manifest = repository, manifest
        self._paths = self._checked(head, manifest.members)

    def _checked(self, head: Generation, entries: Sequence[Entry]) -> dict[ObjectId, str]:
        index = self.repository.index
        records = records_of(index, head, entries)
        paths = {
            id: f"{index.backend.folder}/{blobs.file_name(id, r.token)}"
            for id, r in records.items()
        }
        for entry in entries:
            if not _is_whole(paths[entry.id], entry.size):
                with suppress(FileNotFoundError):  # a network filesystem may know better by now
                    name = blobs.file_name(entry.id, records[entry.id].token)
                    next(index.backend.read(name, entry.size, fresh=True), None)
                if problem := size_problem(paths[entry.id], entry.size):
                    raise Vanished(f"the member {entry.name!r} {problem}")
                if os.path.islink(paths[entry.id]):  # it could lead to the reader's own secrets
                    raise Corrupt(f"the member {entry.name!r} is a link, not a file")
        return paths

    def locate(self, entries: Sequence[Entry]) -> list[str]:
        if moved := [
            entry for entry in entries if not _is_whole(self._paths[entry.id], entry.size)
        ]:
            self._paths |= self.repository.index.consistently(
                lambda head: self._checked(head, moved)
            )
        return [self._paths[entry.id] for entry in entries]

    def close(self) -> None:
        return None


def _is_whole(path: str, size: int) -> bool:
    try:
        status = os.lstat(path)
    except OSError:
        return False
    return stat.S_ISREG(status.st_mode) and status.st_size == size


class FetchedArtifact:
    """Members are fetched into a local store, where a lease keeps them while this is open."""

    def __init__(
        self, repository: MirrorRepository, manifest: Manifest, head: Generation, store: LocalStore
    ) -> None:
        self.repository, self.manifest, self._head, self._store = repository, manifest, head, store
        self._local = store.lease(manifest)
        store.let_gc_notice()
        if store.objects.manifest_if_any(manifest.id) is None:
            with store.staging() as staging:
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

        store, index = self._store, self.repository.index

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
        return self._local.locate(entries)

    def close(self) -> None:
        self._local.close()
