"""The table is a journalled, checksummed key-value map. No LMDB type or error leaves this module.

LMDB's own locking is off, because its readers need write access; `TableLock` stands in. Each
transaction starts with one `stat`, which notices a table that grew, shrank or was replaced.
The map is never much larger than the file, because schedulers limit a job's address space.
"""

import errno
import os
from binascii import crc32
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from typing import Any

import lmdb

from ...errors import REPAIR, Corrupt, StorageError, store_is_gone
from ...posix import disk
from ...posix.forks import ForkAware
from ...posix.interrupts import checkpoint, guard
from ...posix.modes import Modes
from . import journal
from .journal import Edit
from .lock import TableLock

TABLE, JOURNAL = "refs.mdb", "refs.journal"

RESERVE = 256 << 10
"""The table and the journal each keep this much room at their end, for removals on a full disk."""

_ENGINE = 0  # LMDB 0.9. The package also bundles 1.0, whose files are incompatible.
_VERSION = b"\0version"  # counts the transactions; sorts before every other key
_STEP = 128 << 10
_BATCH_ROWS, _BATCH_BYTES = 1000, 4 << 20
_DAMAGE = (lmdb.Error, ValueError, OverflowError, MemoryError)


def _seal(key: bytes, value: bytes) -> bytes:
    return crc32(value, crc32(key)).to_bytes(4, "little") + value


def _rounded(size: int) -> int:
    return -(-size // _STEP) * _STEP


def _open(path: str, size: int, *, readonly: bool, sync: bool) -> lmdb.Environment:
    return lmdb.open(
        os.fsencode(path),  # it would refuse a name that is not UTF-8
        map_size=size - size % _STEP or _STEP,
        subdir=False,
        create=False,
        lock=False,
        readonly=readonly,
        sync=sync,
        lib_version=_ENGINE,
    )


def _used(env: lmdb.Environment) -> int:
    return (env.info()["last_pgno"] + 1) * env.stat()["psize"]


def _apply(env: lmdb.Environment, edits: Iterable[Edit], version: int) -> None:
    with env.begin(write=True) as transaction:
        for key, value in (*edits, (_VERSION, version.to_bytes(8, "little"))):
            if value is None:
                transaction.delete(key)
            else:
                transaction.put(key, _seal(key, value))


def _apply_growing(env: lmdb.Environment, edits: list[Edit], version: int) -> None:
    """Commit to a table that nobody else has open, and enlarge its map until the edits fit."""
    while True:
        try:
            return _apply(env, edits, version)
        except lmdb.MapFullError:
            env.set_mapsize(_rounded(env.info()["map_size"] * 5 // 4))


def _translated(error: BaseException, path: str) -> Exception:
    """Return the `OSError` behind an LMDB error, or else `Corrupt`."""
    code = getattr(error, "code", 0)
    if code <= 0 or code == errno.EINVAL:
        texts = {os.strerror(n): n for n in errno.errorcode if n != errno.EINVAL}
        code = texts.get(str(error).rpartition(": ")[2], 0)
    if code == errno.ENOMEM:
        advice = "raise the limit on address space with `ulimit -v`, or close some artifacts"
        return StorageError(code, f"there is no room to map the ref table {path}", advice=advice)
    if code:
        return OSError(code, os.strerror(code), path)
    return damaged(path, f"is damaged ({error})")


def damaged(path: str, how: str) -> Corrupt:
    return Corrupt(f"the ref table {path} {how}", advice=REPAIR)


def build(path: str, modes: Modes, edits: Iterable[Edit], version: int, *, sync: bool) -> None:
    """Write a new table that nobody else can see yet."""
    fd = modes.create(path, modes.mutable)
    try:
        with guard, _open(path, _STEP, readonly=False, sync=False) as env:
            remaining = iter(edits)
            _apply(env, (), version)
            while batch := list(islice(remaining, _BATCH_ROWS)):
                _apply_growing(env, batch, version)
            used = _used(env)
        disk.extend(fd, _rounded(used + RESERVE + _STEP))
        if sync:
            disk.sync(fd)
    except lmdb.Error as error:
        raise _translated(error, path) from None
    finally:
        os.close(fd)


class Txn:
    """A txn is the table under its lock. Edits show in `get` at once, and commit together."""

    __slots__ = ("_lock", "_path", "_transaction", "afterwards", "edits")

    def __init__(self, transaction: Any, path: str, lock: TableLock) -> None:
        self._transaction, self._path, self._lock = transaction, path, lock
        self.edits: dict[bytes, bytes | None] = {}
        self.afterwards: list[Callable[[], object]] = []
        """These are called once the edits are committed, and before the lock is released."""

    def __enter__(self) -> "Txn":
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self._transaction.abort()
        finally:
            self._lock.release()

    @property
    def version(self) -> int:
        value = self.get(_VERSION)
        if value is None:
            raise damaged(self._path, "has lost its version")
        return int.from_bytes(value, "little")

    def get(self, key: bytes) -> bytes | None:
        if key in self.edits:
            return self.edits[key]
        try:
            sealed = self._transaction.get(key)
        except _DAMAGE as error:
            raise _translated(error, self._path) from None
        return None if sealed is None else self._checked(key, sealed)

    def scan(self, prefix: bytes, after: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """Yield the committed rows whose keys start with `prefix` and follow `after`, in order."""
        last = max(after, _VERSION)
        try:
            cursor = self._transaction.cursor()
            for key, sealed in cursor if cursor.set_range(max(prefix, last)) else ():
                value = self._checked(key, sealed)
                if key == last:
                    continue
                if key < last:
                    raise damaged(self._path, "is out of order")
                if not key.startswith(prefix):
                    return
                last = key
                yield key, value
        except _DAMAGE as error:
            raise _translated(error, self._path) from None

    def batch(self, prefix: bytes, after: bytes) -> list[tuple[bytes, bytes]]:
        """Return as many rows as can be read without keeping a writer waiting."""
        rows, size = [], 0
        for key, value in self.scan(prefix, after):
            rows.append((key, value))
            size += len(value)
            if len(rows) >= _BATCH_ROWS or size >= _BATCH_BYTES:
                break
        return rows

    def _checked(self, key: bytes, sealed: bytes) -> bytes:
        value = sealed[4:]
        if len(sealed) < 4 or crc32(value, crc32(key)) != int.from_bytes(sealed[:4], "little"):
            raise damaged(self._path, "has a row with a wrong checksum")
        return value


class Table(ForkAware):
    """A process has one `Table` for each store, because LMDB lets it open a file only once."""

    def __init__(self, root: str) -> None:
        self.path = f"{root}/{TABLE}"
        self.journal = f"{root}/{JOURNAL}"
        self.lock = TableLock(f"{root}/locks")
        self._env: lmdb.Environment | None = None
        self._inode = self._size = 0  # of the file when `_env` was opened
        self._syncs: bool | None = None  # None while it is open for reading only
        super().__init__()

    def close(self) -> None:
        with guard:
            env, self._env = self._env, None
            if env is not None:
                env.close()

    after_fork_in_child = close

    def reading(
        self, timeout: float, *, exclusive: bool = False, if_busy: Callable[[], object] = bool
    ) -> Txn:
        """Take the lock, for a `with` block. Keep it short, and run no caller's code in it."""
        self.lock.acquire(timeout, exclusive=exclusive, if_busy=if_busy)
        try:
            return Txn(self._begin(), self.path, self.lock)
        except BaseException:
            self.lock.release()
            raise

    def _begin(self) -> Any:
        try:
            return self._environment().begin()
        except lmdb.Error as error:
            self.close()
            raise _translated(error, self.path) from None

    @contextmanager
    def writing(
        self,
        timeout: float,
        modes: Modes,
        *,
        durable: bool,
        freeing: bool = False,
        if_busy: Callable[[], object] = bool,
    ) -> Iterator[Txn]:
        """Give a `Txn` under the exclusive lock, and commit its edits on the way out.

        Only a `freeing` transaction may use up the reserve.
        """
        with self.reading(timeout, exclusive=True, if_busy=if_busy) as txn:
            yield txn
            if txn.edits:
                version = txn.version
                txn._transaction.abort()
                self._commit(list(txn.edits.items()), version + 1, modes, durable, freeing)
                for call in txn.afterwards:
                    call()

    def position(self, txn: Txn) -> journal.Position:
        return journal.Position(txn.version, journal.size(self.journal))

    def rows(self, timeout: float, prefix: bytes = b"") -> Iterator[tuple[bytes, bytes]]:
        """Scan in many short transactions. Rows that change meanwhile may or may not show."""
        after = b""
        while True:
            with self.reading(timeout) as txn:
                batch = txn.batch(prefix, after)
            if not batch:
                return
            checkpoint()
            yield from batch
            after, _ = batch[-1]

    def _environment(self, syncs: bool | None = None) -> lmdb.Environment:
        try:
            status = os.stat(self.path)
        except FileNotFoundError:
            self._check_lock()
            raise damaged(self.path, "is missing") from None
        changed = status.st_ino != self._inode or status.st_size != self._size
        if self._env is None or changed or syncs not in (None, self._syncs):
            self.close()
            self._check_lock()
            # LMDB maps the file and trusts its length: a page past the end is SIGBUS.
            if status.st_size < 2 * os.sysconf("SC_PAGE_SIZE"):
                raise damaged(self.path, "is truncated")
            env = _open(self.path, status.st_size, readonly=syncs is None, sync=bool(syncs))
            if _used(env) > status.st_size:
                env.close()
                raise damaged(self.path, "is truncated")
            self._env, self._syncs = env, syncs
            self._inode, self._size = status.st_ino, status.st_size
        return self._env

    def _check_lock(self) -> None:
        """Raise if the lock's file was deleted or replaced, since it then excludes nobody."""
        with suppress(FileNotFoundError):
            if os.path.samestat(os.fstat(self.lock.file.fd), os.stat(self.lock.file.path)):
                return
        raise store_is_gone(os.path.dirname(self.path))

    def _commit(
        self, edits: list[Edit], version: int, modes: Modes, durable: bool, freeing: bool
    ) -> None:
        record = journal.Record(journal.CHANGE, version, journal.pack_edits(edits)).pack()
        self._check_lock()
        fd = self._open_journal(modes, durable)
        try:
            end = os.fstat(fd).st_size
            if journal.last_committed(fd, end) >= version:
                raise damaged(self.path, "is older than its journal")
            if not freeing:
                disk.reserve(fd, end, _rounded(end + len(record) + RESERVE) - end)
                self._make_room(len(edits), len(record), durable)
            try:
                disk.write_all(fd, record)
                if durable:
                    disk.sync(fd, data_only=True)
                self._store(edits, version, durable)
            except (OSError, lmdb.Error):
                with suppress(OSError):  # so that a repair won't apply what we report as failed
                    os.write(fd, journal.Record(journal.CHANGE, version).pack())
                raise
            with suppress(OSError):
                os.write(fd, journal.Record(journal.COMMITTED, version).pack())
        except lmdb.Error as error:
            self.close()  # a failed commit can leave the handle unusable
            raise _translated(error, self.path) from None
        finally:
            os.close(fd)

    def _open_journal(self, modes: Modes, durable: bool) -> int:
        try:
            return os.open(self.journal, os.O_RDWR | os.O_APPEND)
        except FileNotFoundError:
            # The new journal has no START record, so it counts as damaged until gc rewrites it.
            staging = f"{os.path.dirname(self.path)}/staging"
            modes.place(self.journal, b"", modes.mutable, sync=durable, via=staging)
            return os.open(self.journal, os.O_RDWR | os.O_APPEND)

    def _make_room(self, rows: int, size: int, durable: bool) -> None:
        used = _used(self._environment(durable))
        needed = used + min(used, rows * (16 << 10)) + 2 * size + RESERVE
        if needed > self._size:
            self._grow(needed + min(used // 8, 64 << 20))

    def _store(self, edits: list[Edit], version: int, durable: bool) -> None:
        while True:
            try:
                return _apply(self._environment(durable), edits, version)
            except lmdb.MapFullError:
                self._grow(self._size + self._size // 8)

    def _grow(self, size: int) -> None:
        """Extend the file. The map is exactly as large, so LMDB never lacks a block."""
        fd = os.open(self.path, os.O_RDWR)
        try:
            disk.extend(fd, _rounded(size))
        finally:
            os.close(fd)
