"""Marking finds out which objects are in use, and keeps up while writers carry on."""

import os
from array import array
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from contextlib import suppress

from ...errors import REPAIR, Corrupt
from ...model.ids import ObjectId
from ...model.manifest import Manifest
from ...model.records import RefKind
from ..reftable import journal, rows
from ..staging import CLAIMS, token_of
from ..store import LocalStore

_UNUSED, _USED, _EXPANDED = range(3)  # an expanded manifest has its members marked too


class _SortedIds:
    """This is a sorted list of ids in 40 bytes each, a third of what strings take."""

    def __init__(self, ids: Iterable[ObjectId]) -> None:
        self._starts, self._hashes = array("Q"), bytearray()  # the first 8 bytes, and all 32
        for id in ids:
            self._starts.append(int(id[:16], 16))
            self._hashes += bytes.fromhex(id)

    def __len__(self) -> int:
        return len(self._starts)

    def __getitem__(self, at: int) -> ObjectId:
        return ObjectId(self._hashes[32 * at : 32 * at + 32].hex())

    def find(self, prefix: str, start: int = 0) -> int | None:
        """Return the first place from `start` on whose id has this prefix, or is this id."""
        at = bisect_left(self._starts, int(prefix[:16].ljust(16, "0"), 16), start)
        while at < len(self._starts):
            if (id := self[at]) >= prefix:
                return at if id.startswith(prefix) else None
            at += 1
        return None


class Marks:
    """This has a mark for each object that existed at the start. Later ones are never deleted."""

    def __init__(self, store: LocalStore) -> None:
        self._store = store
        self.probe = store.probe()
        with store.reading() as txn:  # `catch_up` needs a position from before the listing
            self._position = store.table.position(txn)
        self._ids = _SortedIds(store.objects.ids())
        self._marks = bytearray(len(self._ids))
        self._claims_read: dict[str, int] = {}
        self._leases_seen: set[str] = set()
        self.size = 0
        """This counts the bytes of the artifacts marked so far, and shared objects only once."""

    def is_used(self, id: str) -> bool:
        at = self._ids.find(id)
        return at is not None and self._marks[at] != _UNUSED

    def unused(self) -> Iterator[ObjectId]:
        """Yield the id of each unmarked object. One that is marked meanwhile is skipped."""
        at = -1
        while (at := self._marks.find(_UNUSED, at + 1)) >= 0:
            yield self._ids[at]

    def cost(self, manifest: Manifest) -> int:
        """Return the bytes that marking this artifact would add to `size`."""
        return sum(size for id, size in manifest.objects().items() if not self.is_used(id))

    def artifact(self, id: ObjectId, manifest: Manifest | None = None) -> None:
        """Mark a manifest and its members. Raises `Corrupt` if they cannot be known."""
        at = self._ids.find(id)
        if at is not None and self._marks[at] == _EXPANDED:
            return
        try:
            for each, size in (manifest or self._store.objects.manifest(id)).objects().items():
                self.size += size if self._mark(each) else 0
        finally:
            self._mark(id)
        if at is not None:
            self._marks[at] = _EXPANDED

    def artifact_if_whole(self, id: ObjectId) -> None:
        with suppress(Corrupt):
            self.artifact(id)

    def _mark(self, id: str) -> bool:
        at = self._ids.find(id)
        if at is None or self._marks[at] != _UNUSED:
            return False
        self._marks[at] = _USED
        return True

    def catch_up(self, position: journal.Position) -> None:
        """Mark all that was committed, leased or claimed since marking began.

        A manifest that is too new for the listing cannot be found from its lease, but then its
        commit is in the journal. Under the exclusive lock, the result is complete.
        """
        self._commits(position)
        self.leases()
        self.claims()

    def _commits(self, position: journal.Position) -> None:
        path = self._store.table.journal
        try:
            for key, value in journal.edits_between(path, self._position, position):
                if id := rows.artifact_in(key, value):
                    self.artifact_if_whole(id)
        except journal.Gap:
            raise Corrupt(
                "the journal lacks a commit that was made while gc ran, so gc has stopped",
                advice=REPAIR,
            ) from None
        self._position = position

    def records(self) -> None:
        for _, value in self._store.table.rows(self._store.lock_timeout, rows.REF):
            if b"/." in value and RefKind.of((ref := rows.unpack(value)).name) is RefKind.RECORD:
                self.artifact_if_whole(ref.id)

    def leases(self) -> None:
        for prefix in self.probe.artifacts() - self._leases_seen:
            self._leases_seen.add(prefix)
            at = self._ids.find(prefix)
            while at is not None:
                id = self._ids[at]  # a writer's claim may be on an object of any kind
                if manifest := self._store.objects.manifest_if_any(id):
                    self.artifact(id, manifest)
                self._mark(id)
                at = self._ids.find(prefix, at + 1)

    def claims(self) -> None:
        folder = f"{self._store.root}/staging"
        for name in os.listdir(folder) if os.path.isdir(folder) else ():
            if name.endswith(CLAIMS) and (token := token_of(name)) and self.probe.staging(token):
                with suppress(FileNotFoundError):  # its writer has committed, or given up
                    self._read_claims(f"{folder}/{name}")

    def _read_claims(self, path: str) -> None:
        done = self._claims_read.get(path, 0)
        if os.stat(path).st_size > done:  # an empty one may not have its mode yet
            with open(path, "rb") as file:
                file.seek(done)
                while len(claim := file.read(32)) == 32:
                    self._mark(claim.hex())
                    done += 32
            self._claims_read[path] = done
