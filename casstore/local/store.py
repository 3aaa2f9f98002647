"""A store's refs and objects together: open an artifact, commit changes, move a ref."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from ..errors import SPELLING, Conflict, Corrupt, Error, Miss, ReadOnly
from ..model.ids import ObjectId, short
from ..model.refs import Address, Change, Ref
from ..model.units import format_time
from ..posix import disk
from ..posix.forks import guard
from ..posix.locks import NamedLocks
from ..posix.modes import Modes
from . import layout
from .leases import Lease, LeaseProbe, Leases
from .reftable import rows
from .reftable.table import Table, Txn

if TYPE_CHECKING:
    from ..model.manifest import Entry, Manifest
    from .objects import Objects
    from .staging import Staging

TOUCH_EVERY = 3600.0
"""Last use is recorded at most this often, so that hits almost never write."""

GC_LOCK = "gc"


class _Handles:
    """What all `LocalStore`s on one root share within a process."""

    def __init__(self, root: str) -> None:
        self.root = root
        self.table = Table(root)
        self.leases = Leases(f"{root}/locks/leases")
        self.synced_folders: list[int] = []  # their change times when we last synced them


_handles: weakref.WeakValueDictionary[tuple[int, int], _Handles] = weakref.WeakValueDictionary()


def _handles_for(root: str) -> _Handles:
    status = os.stat(f"{root}/locks/leases")  # held open by the handles, so never reused
    with guard:
        known = _handles.get((status.st_dev, status.st_ino))
        if known and known.root != root and not os.path.exists(known.table.lock.file.path):
            known.table.close()  # the store was moved
            known = None
        if known is None:
            known = _handles[status.st_dev, status.st_ino] = _Handles(root)
        return known


class LeasedArtifact:
    """An open artifact in a store."""

    __slots__ = ("_lease", "manifest", "repository")

    def __init__(self, store: LocalStore, manifest: Manifest, lease: Lease) -> None:
        self.repository, self.manifest, self._lease = store, manifest, lease

    def locate(self, entries: Sequence[Entry]) -> list[str]:
        path = self.repository.objects.path
        return [path(entry.id) for entry in entries]

    def close(self) -> None:
        self._lease.release()


class LocalStore:
    """An existing store. Methods raise bare `OSError`s; callers say what they were doing."""

    def __init__(
        self,
        root: str,
        *,
        readonly: bool = False,
        durable: bool = True,
        rehash: bool = False,
        lock_timeout: float = 60.0,
        clock: Callable[[], float] = lambda: time.time(),
    ) -> None:
        self.root = self.location = root
        self.readonly, self.durable, self.rehash = readonly, durable, rehash
        self.lock_timeout, self.clock = lock_timeout, clock
        self.modes = Modes(os.stat(root))
        self.locks = NamedLocks(f"{root}/locks/work", lock_timeout)
        if (
            not all(os.path.exists(f"{root}/locks/{name}") for name in layout.LOCKS)
            and self.writable
        ):
            self.restore_folders()
        self._handles = _handles_for(root)
        self.table, self.leases = self._handles.table, self._handles.leases
        self._objects: Objects | None = None

    @property
    def objects(self) -> Objects:
        if self._objects is None:  # listing refs needs none of the manifest code
            from .objects import Objects

            self._objects = Objects(self.root)
        return self._objects

    @property
    def writable(self) -> bool:
        return not self.readonly and os.access(self.root, os.W_OK, effective_ids=True)

    def require_writable(self, action: str) -> None:
        if self.readonly:
            raise ReadOnly(f"cannot {action}: {self.root} was opened with {SPELLING['readonly']}")
        if not self.writable:
            raise ReadOnly(
                f"cannot {action}: you may only read {self.root}",
                advice="use a store of your own, with this one as a mirror",
            )

    def restore_folders(self) -> None:
        """Put back empty folders and lock files, which copy tools and tidy people leave out."""
        for name in layout.FOLDERS:
            self.modes.ensure_folder(f"{self.root}/{name}", via=self.root)
        for name in layout.LOCKS:
            if not os.path.exists(path := f"{self.root}/locks/{name}"):
                via = f"{self.root}/staging"
                self.modes.place(path, b"", self.modes.mutable, via=via, if_absent=True)

    def reading(self) -> AbstractContextManager[Txn]:
        return self.table.reading(self.lock_timeout)

    @contextmanager
    def writing(self, *, freeing: bool = False) -> Iterator[Txn]:
        with self.table.writing(
            self.lock_timeout, self.modes, durable=self.durable, freeing=freeing
        ) as txn:
            yield txn
            if txn.edits:
                self._sync_layout()

    def _sync_layout(self) -> None:
        """Make the names of the marker, the table, the journal and the shards durable.

        That falls to whoever commits next, since whoever put them there may have been killed.
        """
        if not self.durable:
            return
        folders = [path for path in (self.root, f"{self.root}/objects") if os.path.isdir(path)]
        changed = [os.stat(folder).st_ctime_ns for folder in folders]
        if changed != self._handles.synced_folders:
            for folder in folders:
                disk.sync_path(folder)
            self._handles.synced_folders = changed

    def staging(self) -> Staging:
        from .staging import Staging

        return Staging(self)

    def probe(self) -> LeaseProbe:
        return LeaseProbe(self.leases.path)

    def let_gc_notice(self) -> None:
        """Call this between taking a lease or claim and trusting that its object exists.

        gc looks for them and deletes under the exclusive lock. Once we have passed that lock,
        each of its batches is either over or will see ours.
        """
        with self.reading():
            pass

    def announce(self, id: ObjectId) -> None:
        """Tell a running gc of a leased manifest that arrived after it listed the objects."""
        if self.locks.holder(GC_LOCK):
            with self.writing() as txn:
                txn.edits[rows.NOTICE] = bytes.fromhex(id)

    # Reading

    def open(self, address: Address, *, touch: bool = False) -> LeasedArtifact:
        with self.table.reading(self.lock_timeout) as txn:
            row = txn.get(rows.REF + rows.slot(address.name, address.key))
            if row is None:
                raise self._absent(txn, address)
            id, used, was_damaged = rows.glance(row)
            lease = self.leases.on_artifact(id)  # while the ref still keeps it
        try:
            opened = self._checked(id, lease)
        except Corrupt as error:
            ref = rows.unpack(row, address.text)
            raise Miss(f"{address} is damaged: {ref.damage or error}", ref) from None
        if touch and (was_damaged or self.clock() - used >= TOUCH_EVERY) and self.writable:
            self._touch(rows.unpack(row, address.text))
        return opened

    def open_id(self, id: ObjectId) -> LeasedArtifact:
        lease = self.leases.on_artifact(id)
        self.let_gc_notice()
        try:
            if self.objects.manifest_if_any(id) is None:
                raise Miss(f"there is no artifact {short(id)}")
            return self._checked(id, lease)
        except (Corrupt, Miss) as error:
            lease.release()
            raise Miss(f"cannot open {short(id)} in {self.root}: {error.reason}") from None

    def lease(self, manifest: Manifest) -> LeasedArtifact:
        """Lease an artifact that the caller is keeping alive in some other way."""
        return LeasedArtifact(self, manifest, self.leases.on_artifact(manifest.id))

    def _checked(self, id: ObjectId, lease: Lease) -> LeasedArtifact:
        try:
            manifest = self.objects.manifest(id)
            self.objects.check(manifest)
        except BaseException:
            lease.release()
            raise
        return LeasedArtifact(self, manifest, lease)

    def _absent(self, txn: Txn, address: Address) -> Miss:
        if gone := txn.get(rows.GONE + rows.slot(address.name, address.key)):
            when, why = rows.unpack_gone(gone)
            return Miss(f"{address} was {why} on {format_time(when)}", gone=True)
        return Miss(f"there is no ref {address}")

    def _touch(self, ref: Ref) -> None:
        """A hit never fails or waits long for this."""
        with (
            suppress(Error, OSError),
            self.table.writing(0.05, self.modes, durable=self.durable) as txn,
        ):
            found = rows.current(txn, ref.address)
            if found and found == ref:
                rows.update(txn, replace(found, used=self.clock(), damage=None))

    def ref(self, address: Address) -> Ref | None:
        with self.reading() as txn:
            return rows.current(txn, address)

    def refs(self, prefix: str = "", *, exact: bool = False) -> Iterator[Ref]:
        """By name, in short transactions. With `exact`, the refs of just that name."""
        start, after = rows.REF + rows.name_prefix(prefix + "\0" * exact), b""
        while True:
            batch, size = [], 0
            with self.reading() as txn:
                for after, value in txn.batch(start, after):  # noqa: B020
                    batch.append(rows.unpack(value, rows.text(txn, after[1:])))
                    if (size := size + len(batch[-1].text)) > 4 << 20:
                        break
            if not batch:
                return
            for ref in batch:
                if ref.name == prefix or (not exact and ref.name.startswith(prefix)):
                    yield ref

    def ids(self, prefix: str) -> list[ObjectId]:
        return [id for id in self.objects.ids(prefix) if self.objects.manifest_if_any(id)]

    def history(self, address: Address) -> list[Ref]:
        """The current version, then the overwritten ones, newest first."""
        with self.reading() as txn:
            ref = self._existing(txn, address)
            older = rows.history(txn, rows.slot(address.name, address.key))
        return [ref, *(rows.unpack(value, address.text) for _, value in reversed(older))]

    def _existing(self, txn: Txn, address: Address) -> Ref:
        if ref := rows.current(txn, address):
            return ref
        raise self._absent(txn, address)

    # Writing

    def commit(self, changes: Sequence[Change], staging: Staging | None) -> None:
        """Apply all changes or none. Their objects are in `staging`, or leased by the caller."""
        needed = {id: None for c in changes if c.manifest for id in c.manifest.objects()}
        if staging is None:
            with self.reading() as txn:
                moves = [change.moves(rows.current(txn, change.address)) for change in changes]
            if self.durable and self.writable:
                # A killed writer may have healed one of these refs, and not synced its object.
                for shard in sorted({id[0] for id in needed}):
                    disk.sync_path(f"{self.objects.folder}/{shard}")
            if not any(moves):
                return
            self.require_writable(f"change {changes[0].address}")
        else:
            staging.install(needed)
        freeing = not any(change.manifest for change in changes)
        with self.writing(freeing=freeing) as txn:
            now = self.clock()
            for change in changes:
                self._apply(txn, change, now)

    def _apply(self, txn: Txn, change: Change, now: float) -> None:
        (name, key, text), manifest = change.address, change.manifest
        old = rows.current(txn, change.address)
        if not change.moves(old):
            return
        if manifest is None:
            rows.remove(txn, rows.slot(name, key), now, f"removed by uid {os.geteuid()}")
        else:
            pinned = old is not None and old.pinned
            new = Ref(name, key, manifest.id, manifest.size, now, now, pinned, None, text)
            rows.move(txn, new, old, keep_old=not (old and old.is_version(change.broken)))

    def set_pinned(self, address: Address, pinned: bool) -> None:
        with self.reading() as txn:
            if self._existing(txn, address).pinned == pinned:
                return
        self.require_writable(f"{'pin' if pinned else 'unpin'} {address}")
        with self.writing(freeing=True) as txn:  # unpinning is a step towards free space
            rows.update(txn, replace(self._existing(txn, address), pinned=pinned))

    def rollback(self, address: Address) -> LeasedArtifact:
        """Make the version before the current one current, as a new entry in the history."""
        self.require_writable(f"roll back {address}")
        current, *older = self.history(address)
        if not older:
            raise Miss(f"{address} has no earlier version; gc keeps them for keep_history")
        opened = self.open_id(older[0].id)
        with self.writing() as txn:
            found = self._existing(txn, address)
            if not found.is_version(current):
                raise Conflict(
                    f"{address} moved during the rollback", found.id, advice="look again and retry"
                )
            now = self.clock()
            restored = replace(older[0], created=now, used=now, pinned=found.pinned, damage=None)
            rows.move(txn, restored, found, keep_old=True)
        return opened
