"""Rewrites the journal as a copy of the table, beside running writers."""

import os
from contextlib import suppress

from ...posix import disk
from ..reftable import journal
from ..reftable.journal import Record
from ..reftable.table import RESERVE
from ..staging import Staging
from ..store import LocalStore


def is_due(store: LocalStore, live_bytes: int) -> bool:
    replay = journal.Replay(store.table.journal)
    if journal.size(store.table.journal) > live_bytes * 3 // 2 + 4096:
        return True
    with store.reading() as txn:
        version = txn.version
    replay.skim()
    return not replay.whole or replay.version < version


def compact(store: LocalStore) -> None:
    """The caller holds the gc lock.

    The copy is fuzzy, but every commit since it began is appended after it, and replaying a
    commit twice does no harm.
    """
    table = store.table
    with store.reading() as txn:
        version, offset = txn.version, journal.size(table.journal)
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
                with suppress(FileNotFoundError):  # so its blocks are freed after the lock is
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
