"""Compaction rewrites the journal as a copy of the table, beside running writers."""

import os
from contextlib import suppress

from ...posix import disk
from ..reftable import journal
from ..reftable.journal import Record
from ..reftable.table import RESERVE
from ..staging import Staging
from ..store import LocalStore


def is_due(store: LocalStore, live_bytes: int) -> bool:
    return journal.size(store.table.journal) > live_bytes * 3 // 2 + 4096 or has_gaps(store)


def has_gaps(store: LocalStore) -> bool:
    replay = journal.Replay(store.table.journal)
    with store.reading() as txn:
        version = txn.version
    replay.skim()
    return not replay.whole or replay.version < version


def compact(store: LocalStore) -> None:
    """Replace the journal with a shorter one. The caller must hold the gc lock.

    Writers may change the table while it is copied. Every commit since the copy began is appended
    to it, and replaying a commit twice does no harm.
    """
    table = store.table
    with store.reading() as txn:
        version, offset = table.position(txn)
    with Staging(store) as staging:
        path = staging.new_path()
        fd = store.modes.create(path, store.modes.mutable)
        old = -1
        try:
            _copy_table(store, fd, version)
            if store.durable:
                disk.sync(fd)  # the bulk, before anyone has to wait for it
            with table.reading(store.lock_timeout, exclusive=True) as txn:
                for record in journal.records(table.journal, offset):
                    if version < record.version <= txn.version:
                        disk.write_all(fd, record.pack())
                disk.write_all(fd, Record(journal.COMMITTED, txn.version).pack())
                disk.reserve(fd, os.fstat(fd).st_size, RESERVE)
                if store.durable:
                    disk.sync(fd)
                with suppress(FileNotFoundError):  # frees its blocks only after the unlock
                    old = os.open(table.journal, os.O_RDONLY)
                disk.rename(path, table.journal)  # the old one serves until a commit syncs this
        finally:
            os.close(fd)
            if old >= 0:
                os.close(old)


def _copy_table(store: LocalStore, fd: int, version: int) -> None:
    count, after = 0, b""
    while True:
        with store.reading() as txn:
            batch = txn.batch(b"", after)
        if not batch:
            return disk.write_all(fd, journal.start(version, count).pack())
        disk.write_all(fd, Record(journal.BASE, version, journal.pack_edits(batch)).pack())
        count, after = count + 1, batch[-1][0]
