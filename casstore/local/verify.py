"""Verifying a store rehashes every object and follows every ref, beside running writers and gc."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import suppress

from .. import events
from ..errors import Corrupt, Unsupported
from ..formats import registry
from ..formats.codecs import FRAME
from ..model.formatfile import FORMAT_FILE, STORE, format_line
from ..model.ids import ObjectId, object_id, short
from ..model.manifest import Manifest
from ..model.reports import Problem, VerifyReport
from ..posix import disk
from ..posix.interrupts import checkpoint
from . import layout, repair
from .cache import Cache
from .gc import compaction
from .hashing import LARGE, hash_file
from .reftable import audit, rows
from .reftable.table import JOURNAL, TABLE
from .store import GC_LOCK, LocalStore


def verify(store: LocalStore, *, mend: bool) -> VerifyReport:
    if not mend:
        return _Verification(store, mend).run()
    store.require_writable("repair")
    store.restore_folders()
    with store.locks.hold(GC_LOCK, "collecting garbage or repairing") as alone:
        if not alone:  # it could replace the journal under the call that it interrupted
            raise Unsupported(
                "a signal handler cannot repair a store while gc or repair is under way in it",
                advice="repair it afterwards",
            )
        return _Verification(store, mend).run()


def fixed_modes(store: LocalStore) -> Iterator[tuple[str, int]]:
    """Yield the path of everything but the objects, with the mode that it should have."""
    for name in (*layout.FOLDERS, *layout.ON_DEMAND, repair.QUARANTINE):
        yield f"{store.root}/{name}", store.modes.folder
    for name in (FORMAT_FILE, TABLE, JOURNAL, *(f"locks/{lock}" for lock in layout.LOCKS)):
        yield f"{store.root}/{name}", store.modes.mutable
    for name in ("log", "size"):
        yield f"{store.root}/{layout.USES}/{name}", store.modes.mutable


def _hash_with_retry(path: str) -> tuple[ObjectId, int]:
    """Hash a file, and try twice, because one failed read does not prove damage."""
    try:
        return hash_file(path)
    except OSError:
        return hash_file(path)


class _Verification:
    def __init__(self, store: LocalStore, mend: bool) -> None:
        self._store, self._mend = store, mend
        self._problems: list[Problem] = []
        self._damaged: set[ObjectId] = set()
        self._awaiting: list[str] = []
        self._objects = self._size = self._refs = 0

    def run(self) -> VerifyReport:
        self._check_format_file()
        for path, mode in fixed_modes(self._store):
            if os.path.exists(path):
                self._check_mode(path, os.stat(path), mode)
        events.begin("verifying")
        objects = self._store.objects
        for id in objects.reading_ahead(objects.ids(), str):
            if not self._is_small_and_sound(id):
                self._check_object(id)
        cached = Cache(self._store).objects
        for id in cached.ids():
            self._check_cached(id, cached.path(id))
        if self._check_table():
            self._check_journal()
            self._check_refs()
        ok = all(problem.repaired or problem.kind == "mode" for problem in self._problems)
        return VerifyReport(
            ok, self._objects, self._size, self._refs, self._problems, self._awaiting
        )

    def _check_format_file(self) -> None:
        store, modes = self._store, self._store.modes
        if wrong := layout.format_problem(store.root):
            if self._mend:
                path, via = f"{store.root}/{FORMAT_FILE}", f"{store.root}/staging"
                modes.place(path, format_line(STORE), modes.mutable, via=via, sync=store.durable)
            self._problems.append(Problem("format", FORMAT_FILE, wrong, self._mend))

    def _check_mode(self, path: str, status: os.stat_result, mode: int) -> None:
        if wrong := self._store.modes.problem(status, mode):
            mended = self._mend and repair.mend_mode(self._store, path, mode)
            self._problems.append(
                Problem("mode", os.path.relpath(path, self._store.root), wrong, mended)
            )

    def _is_small_and_sound(self, id: ObjectId) -> bool:
        """Pass an ordinary object in four system calls, and leave any doubt to `_check_object`."""
        checkpoint()
        try:
            with disk.closing(self._store.objects.open(id)) as fd:
                status = os.fstat(fd)
                if (size := status.st_size) >= LARGE or not stat.S_ISREG(status.st_mode):
                    return False
                found = object_id(os.read(fd, size + 1))
        except OSError:
            return False
        if found != id or self._store.modes.problem(status, self._store.modes.immutable):
            return False
        self._objects, self._size = self._objects + 1, self._size + size
        events.advance(size)
        return True

    def _check_object(self, id: ObjectId) -> None:
        store, path = self._store, self._store.objects.path(id)
        try:
            status = os.lstat(path)
            if not stat.S_ISREG(status.st_mode):
                raise OSError(errno.EISDIR, "not a regular file")
            if self._mend and not status.st_mode & stat.S_IRUSR:
                repair.mend_mode(store, path, store.modes.immutable)
            found, size = _hash_with_retry(path)
        except FileNotFoundError:  # collected meanwhile
            return
        except OSError as error:
            if error.errno not in (errno.EIO, errno.EISDIR, errno.EBADMSG):
                self._problems.append(Problem("object", id, f"cannot be read: {error.strerror}"))
                return
            detail = f"cannot be read: {error.strerror}"
        else:
            self._objects, self._size = self._objects + 1, self._size + size
            if found == id:
                return self._check_mode(path, status, store.modes.immutable)
            detail = f"its {size:,} bytes hash to {short(found)}"
        self._damaged.add(id)
        moved = self._mend and repair.quarantine(store, id)
        detail += "; quarantined" if moved else ""
        self._problems.append(Problem("object", id, detail, moved))

    def _check_cached(self, id: ObjectId, path: str) -> None:
        """A damaged member of the cache is simply removed, since it can be fetched again."""
        try:
            found, size = _hash_with_retry(path)
        except FileNotFoundError:  # evicted meanwhile
            return
        except OSError as error:
            detail = f"its copy in the cache cannot be read: {error.strerror}"
        else:
            self._objects, self._size = self._objects + 1, self._size + size
            if found == id:
                return
            detail = f"its {size:,} bytes in the cache hash to {short(found)}"
        if self._mend:
            with suppress(OSError):
                os.unlink(path)
        removed = self._mend and not os.path.lexists(path)
        self._problems.append(Problem("object", id, detail + "; removed" * removed, removed))

    def _check_table(self) -> bool:
        store = self._store
        try:
            audit.check_table(store.table, store.lock_timeout, locked=self._mend)
            for _ in store.table.rows(store.lock_timeout):
                pass
        except Corrupt as error:
            if not self._mend:
                self._problems.append(Problem("table", TABLE, str(error)))
                return False
            lost = repair.rebuild_table(store)
            detail = f"{error.reason}; rebuilt from the journal"
            if lost is not None:
                detail += (
                    f", which is damaged too: refs may be missing or out of date, and {lost} "
                    f"artifacts without a name are under {repair.LOST}"
                )
            self._problems.append(Problem("table", TABLE, detail, repaired=lost is None))
        return True

    def _check_journal(self) -> None:
        if compaction.has_gaps(self._store):
            if self._mend:
                compaction.compact(self._store)
            detail = "has lost records, so it could not bring every name back"
            self._problems.append(Problem("journal", JOURNAL, detail, self._mend))

    def _check_refs(self) -> None:
        whole: set[ObjectId] = set()
        unchecked = (row for row in self._versions() if rows.id_of(row) not in whole)
        for row in self._store.objects.reading_ahead(unchecked, rows.id_of):
            (key, value), id = row, rows.id_of(row)
            try:
                damage = None if id in whole else self._damage(id)
            except OSError as error:  # no proof of damage, so nothing to repair
                detail = f"cannot be checked: {error.strerror}"
                self._problems.append(Problem("ref", str(rows.unpack(value)), detail))
                continue
            if not damage:
                whole.add(id)
            elif self._still_there(key, value):
                self._broken(key, value, damage)

    def _versions(self) -> Iterator[tuple[bytes, bytes]]:
        """Yield the rows of the refs, which this counts, and then those of overwritten versions."""
        table, timeout = self._store.table, self._store.lock_timeout
        for row in table.rows(timeout, rows.REF):
            self._refs += 1
            yield row
        yield from table.rows(timeout, rows.HISTORY)

    def _damage(self, id: ObjectId) -> str | None:
        objects = self._store.objects
        try:
            manifest = objects.manifest(id)
            for entry in manifest.members if self._damaged else ():
                if entry.id in self._damaged:
                    return f"the member {entry.name!r} did not match its hash, {short(entry.id)}"
            objects.check(manifest)
        except Corrupt as error:
            return str(error)
        return self._unreadable_frame(manifest)

    def _unreadable_frame(self, manifest: Manifest) -> str | None:
        """Find a frame whose bytes are right, and which pandas cannot read. It counts as lost."""
        for entry in manifest.members:
            path = self._store.objects.path(entry.id)
            if entry.kind == FRAME and (why := registry.why_unreadable(entry, path)):
                if self._mend:
                    repair.quarantine(self._store, entry.id)
                return f"the frame {entry.name!r} cannot be read ({why})"
        return None

    def _still_there(self, key: bytes, value: bytes) -> bool:
        """Say whether a row is unchanged. If it is not, gc may rightly have taken its objects."""
        with self._store.reading() as txn:
            return txn.get(key) == value

    def _broken(self, key: bytes, value: bytes, damage: str) -> None:
        ref = rows.unpack(value)
        if key.startswith(rows.REF) and ref.damage:
            self._awaiting.append(str(ref))
            return
        if self._mend:
            repair.retire(self._store, key, value, damage)
        if key.startswith(rows.REF):
            self._problems.append(Problem("ref", str(ref), f"{damage}; build or publish it again"))
        else:
            detail = f"in the earlier version {short(ref.id)}, {damage}"
            detail += "; dropped" if self._mend else ""
            self._problems.append(Problem("history", str(ref), detail, self._mend))
