"""`LocalStore` holds the parts of a store together, and opens transactions on its ref table."""

from __future__ import annotations

import os
import time
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import TYPE_CHECKING

from ..errors import ReadOnly, opened_readonly
from ..model.ids import ObjectId
from ..posix import disk
from ..posix.interrupts import guard
from ..posix.locks import NamedLocks
from ..posix.modes import Modes
from . import layout, uses
from .leases import LeaseProbe, Leases
from .reftable import rows
from .reftable.table import Table, Txn

if TYPE_CHECKING:
    from .objects import Objects

GC_LOCK = "gc"


class _Handles:
    """All the `LocalStore`s on one root share these handles within a process."""

    def __init__(self, root: str, identity: os.stat_result) -> None:
        self.root, self.identity = root, identity
        self.table = Table(root)
        self.leases = Leases(f"{root}/locks/leases")
        self.synced_folders: list[int] = []  # the ctimes of the folders at our last sync


_handles: weakref.WeakValueDictionary[tuple[int, int], _Handles] = weakref.WeakValueDictionary()


def _handles_for(root: str) -> _Handles:
    status = os.stat(f"{root}/locks/leases")  # held open by the handles, so never reused
    with guard:
        known = _handles.get((status.st_dev, status.st_ino))
        if known and known.root != root and not os.path.exists(known.table.lock.file.path):
            known.table.close()  # the store was moved
            known = None
        if known is None:
            known = _handles[status.st_dev, status.st_ino] = _Handles(root, status)
        return known


class LocalStore:
    """This is an existing store. Its methods raise bare `OSError`s, which callers explain."""

    def __init__(
        self,
        root: str,
        *,
        readonly: bool = False,
        durable: bool = True,
        rehash: bool = False,
        lock_timeout: float = 60.0,
        cache_size: int | None = None,
        clock: Callable[[], float] = lambda: time.time(),
    ) -> None:
        self.root = root
        self.readonly, self.durable, self.rehash = readonly, durable, rehash
        self.lock_timeout, self.clock = lock_timeout, clock
        self.cache_size = cache_size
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
        self.uses = uses.log_of(root)
        self.grew: Callable[[int], object] = bool
        """This hears of the bytes that a commit or a download has added."""

    @property
    def objects(self) -> Objects:
        if self._objects is None:  # listing refs needs none of the manifest code
            from .objects import Objects

            self._objects = Objects(self.root, may_seal=not self.readonly)
        return self._objects

    @property
    def writable(self) -> bool:
        return not self.readonly and os.access(self.root, os.W_OK, effective_ids=True)

    def was_deleted(self) -> bool:
        """Say whether the root is gone, or holds another store than the one that was opened."""
        try:
            return not os.path.samestat(os.stat(self.leases.path), self._handles.identity)
        except OSError as error:
            return isinstance(error, FileNotFoundError | NotADirectoryError)

    def require_writable(self, action: str) -> None:
        if self.readonly:
            raise opened_readonly(action, self.root)
        if not self.writable:
            layout.require_present(self.root)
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

    def note(self, folder: str, name: str, data: bytes) -> None:
        """Put a whole file, unsynced, in one of the folders that are made when first needed."""
        via = f"{self.root}/staging"
        self.modes.ensure_folder(f"{self.root}/{folder}", via=via)
        self.modes.place(f"{self.root}/{folder}/{name}", data, self.modes.immutable, via=via)

    def note_use(self, name: str, key: str) -> None:
        if not self.readonly:
            self.uses.note((uses.USED, name, key[: uses.DIGITS], self.clock()))

    def reading(self) -> Txn:
        return self.table.reading(self.lock_timeout)

    @contextmanager
    def writing(
        self, *, freeing: bool = False, if_busy: Callable[[], object] = bool
    ) -> Iterator[Txn]:
        with self.table.writing(
            self.lock_timeout, self.modes, durable=self.durable, freeing=freeing, if_busy=if_busy
        ) as txn:
            yield txn
            if txn.edits:
                self._sync_layout()

    def _sync_layout(self) -> None:
        """Make the names of the format file, the table, the journal and the shards durable.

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

    def probe(self) -> LeaseProbe:
        return LeaseProbe(self.leases.path)

    def let_gc_notice(self) -> None:
        """Call this between taking a lease or claim and trusting that its object exists.

        gc looks for them and deletes under the exclusive lock. Once we have passed that lock,
        each of its steps is either over or will see ours. So will any gc that has yet to begin.
        """
        with suppress(OSError):  # asking is only a shortcut, and must not fail a finished publish
            if not self.locks.holder(GC_LOCK):
                return
        with self.reading():
            pass

    def announce(self, id: ObjectId) -> None:
        """Tell a running gc of a leased manifest that arrived after it listed the objects."""
        if self.locks.holder(GC_LOCK):
            with self.writing() as txn:
                txn.edits[rows.NOTICE] = bytes.fromhex(id)
