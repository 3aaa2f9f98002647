"""The second half of gc carries out a plan, in batches too short for a writer to mind."""

import os
import time
from collections import deque
from contextlib import ExitStack, suppress
from itertools import islice

from ... import events
from ...errors import NO_ROOM
from ...model.ids import ObjectId
from ...model.policy import Policy
from ...model.provenance import rebuild_seconds
from ...model.records import RefKind, pins_of
from ...model.reports import Evicted, GcReport
from ...posix.interrupts import checkpoint, interruptibly
from ..reftable import audit, journal, rows
from ..reftable.table import Txn
from ..store import GC_LOCK, LocalStore
from . import compaction, leftovers
from .leftovers import Tally
from .marking import Marks
from .plan import Doomed, Plan, Planner

_BATCH_SECONDS = 0.01
_BATCH_ROWS = 128
_BATCH_OPEN_FILES, _SPARE_FILES = 64, 4
_ORPHANS = "objects that nothing needs"


def collect(
    store: LocalStore, policy: Policy, *, dry_run: bool, timeout: float | None = None
) -> GcReport:
    """`timeout` is for the wait while another gc or a repair runs."""
    collection = _Collection(store, Tally(dry_run=dry_run), policy)
    if dry_run:
        audit.check_table(store.table, store.lock_timeout)
        collection.run(Planner(store, policy).plan())
        return collection.report()
    store.require_writable("collect garbage")
    with store.locks.hold(GC_LOCK, "collecting garbage or repairing", timeout) as alone:
        audit.check_table(store.table, store.lock_timeout)
        _close_journal(store)
        while True:
            freed, plan = collection.tally.size, Planner(store, policy).plan()
            # On a full disk, each round's deletions make room for the next one's evictions.
            if collection.run(plan) or collection.tally.size == freed:
                break
        with suppress(OSError):  # it needs room, and can wait for the next gc
            # A gc that a signal handler interrupted to run this one is still reading the journal.
            if alone and compaction.is_due(store, plan.row_bytes):
                compaction.compact(store)
    return collection.report()


def _close_journal(store: LocalStore) -> None:
    """Void a dead writer's last record, so that no repair revives what we are about to delete."""
    with suppress(OSError), store.writing(freeing=True) as txn:
        if journal.ends_uncommitted(store.table.journal, txn.version):
            txn.edits[rows.NOTICE] = None


class _Collection:
    def __init__(self, store: LocalStore, tally: Tally, policy: Policy) -> None:
        self._store, self.tally, self._policy = store, tally, policy
        self._evicted: list[Evicted] = []
        self._dropped = self._kept = 0
        self._stuck: str | None = None

    def report(self) -> GcReport:
        tally = self.tally
        failures = list(dict.fromkeys([*tally.failures, *filter(None, [self._stuck])]))
        rows_gone = self._evicted, self._dropped
        return GcReport(tally.dry_run, tally.size, self._kept, tally.freed(), *rows_gone, failures)

    def run(self, plan: Plan) -> bool:
        """Carry out a plan, and return whether the disk had room to delete every doomed row."""
        store, marks = self._store, plan.marks
        leftovers.clear_staging(store, self.tally)
        leftovers.clear_downloads(store, self.tally)
        self._stuck = None
        self._delete_rows(plan)
        if plan.has_records:
            marks.records()
        self._kept = marks.size
        events.begin("deleting", unit="objects")
        if self.tally.dry_run:
            for id in marks.unused():
                self.tally.remove(store.objects.path(id), _ORPHANS)
        else:
            self._sweep(marks)
        leftovers.clear_views(store, marks, self.tally)
        self._kept += leftovers.clear_cache(store, self._policy, self._kept, self.tally)
        leftovers.clear_memos(store, self.tally)
        return self._stuck is None

    def _delete_rows(self, plan: Plan) -> None:
        done, size = 0, _BATCH_ROWS
        while batch := plan.doomed[done : done + size]:
            costs = self._costs(batch)
            try:
                gone = batch if self.tally.dry_run else self._delete_batch(batch, plan.marks)
            except OSError as error:
                if error.errno not in NO_ROOM:
                    raise
                if size > 1:
                    size //= 4 if size > 4 else size
                    continue
                self._stuck = "the disk is too full to evict more refs; free a little room"
                for row in plan.doomed[done:]:
                    _spare(row, plan.marks)
                return
            checkpoint()
            done += len(batch)
            for key, value, why in gone:
                self._dropped += key.startswith(rows.HISTORY)
                if why:
                    ref = rows.unpack(value)
                    self._evicted.append(
                        Evicted(ref.name, ref.key, ref.id, ref.size, why, costs[key])
                    )

    def _costs(self, batch: list[Doomed]) -> dict[bytes, float | None]:
        """Return how long each ref that is to be evicted took to build."""
        with self._store.reading() as txn:
            found = {r.key: rows.attestation(txn, rows.unpack(r.value)) for r in batch if r.why}
        return {key: rebuild_seconds(attestation) for key, attestation in found.items()}

    def _delete_batch(self, batch: list[Doomed], marks: Marks) -> list[Doomed]:
        """Delete rows and return them. Spare a ref used, pinned or changed since the plan."""
        gone, spared = [], []
        with self._store.writing(freeing=True) as txn:
            for row in batch:
                current = txn.get(row.key)
                if row.key.startswith(rows.ATTESTATION):
                    if current is not None and not rows.attests(txn, row.key):
                        txn.edits[row.key] = None
                elif current is None and row.key.startswith(rows.HISTORY):
                    gone.append(row)  # it was removed together with its ref
                elif (
                    current is None
                    and RefKind.of(rows.unpack(row.value).name if row.why else "") is RefKind.BATCH
                ):
                    continue  # it was evicted together with its map
                elif current != row.value or (row.why and _is_held(txn, row, marks)):
                    spared.append(row)
                    if row.why:
                        spared += [Doomed(*old) for old in rows.history(txn, rows.slot_of(row.key))]
                elif row.why:
                    why = f"{rows.EVICTED} ({row.why}) as uid {os.geteuid()}"
                    rows.evict(txn, rows.slot_of(row.key), self._store.clock(), why)
                    gone.append(row)
                else:
                    txn.edits[row.key] = None
                    gone.append(row)
        for row in spared:
            _spare(row, marks)
        return gone

    def _sweep(self, marks: Marks) -> None:
        remaining = marks.unused()
        while batch := deque(islice(remaining, _BATCH_OPEN_FILES)):
            # Finding a file and freeing its blocks both wait for the disk. If it is open from
            # before the lock until after it, neither keeps a writer waiting.
            with ExitStack() as opened:
                self._open(batch, opened)
                while batch:
                    self._delete_some(batch, marks)
                    interruptibly(time.sleep, 0.002)  # lets in a writer that is polling

    def _open(self, batch: deque[ObjectId], opened: ExitStack) -> None:
        """Open as many of these objects as leaves the marking its few descriptors."""
        with ExitStack() as spare, suppress(OSError):
            for _ in range(_SPARE_FILES):
                spare.callback(os.close, os.open(os.devnull, os.O_RDONLY))
            for id in batch:
                with suppress(OSError):
                    opened.callback(os.close, self._store.objects.open(id))

    def _delete_some(self, batch: deque[ObjectId], marks: Marks) -> None:
        """Take objects off the batch for a moment, and delete those that are still unused."""
        store = self._store
        with store.reading() as txn:
            position = store.table.position(txn)
        marks.catch_up(position)  # do most of the marking before the exclusive lock is taken
        with store.table.reading(store.lock_timeout, exclusive=True) as txn:
            marks.catch_up(store.table.position(txn))
            deadline = time.monotonic() + _BATCH_SECONDS
            while batch:
                if not marks.is_used(id := batch.popleft()):
                    self._delete_object(id)
                if time.monotonic() > deadline:
                    break

    def _delete_object(self, id: ObjectId) -> None:
        path = self._store.objects.path(id)
        try:
            status = os.lstat(path)
        except FileNotFoundError:
            return
        try:
            os.unlink(path)
        except OSError as error:
            self.tally.fail(path, status.st_uid, error.strerror)
        else:
            self.tally.count(_ORPHANS, status.st_uid, status.st_size)


def _is_held(txn: Txn, row: Doomed, marks: Marks) -> bool:
    ref = rows.unpack(row.value)
    return marks.probe.artifact(ref.id) or bool(rows.pins(txn, pins_of(ref.name, ref.key)))


def _spare(row: Doomed, marks: Marks) -> None:
    if id := rows.artifact_in(row.key, row.value):
        marks.artifact_if_whole(id)
