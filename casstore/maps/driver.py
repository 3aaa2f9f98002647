"""Finds which of a map's items are missing, has them built, and gathers the table of them all."""

import logging
import os
import resource
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from itertools import starmap
from typing import Any

import numpy as np
from blake3 import blake3

from ..cache.account import Account
from ..cache.build import is_checking, require_building
from ..cache.judge import Variant
from ..core import refreshes
from ..core.artifact import Artifact
from ..core.batches.table import Table
from ..core.provenance.recorder import ProvenanceRecorder
from ..core.unstored import REFUSALS, unless_vanishing, warn_once
from ..deps.dependencies import Dependencies
from ..deps.trace import trace
from ..errors import (
    Error,
    InvalidInput,
    Nondeterministic,
    SourceChanged,
    Unavailable,
    storage_errors,
)
from ..events import log
from ..local.repository import TOUCH_EVERY
from ..model.calls import CallDescription
from ..model.provenance import rebuild_seconds
from ..model.refs import Address, key_of
from ..posix.interrupts import uninterrupted
from ..progress import Bar
from .grouping import GROUPS, full_batches, spread
from .index import Index
from .results import Failure
from .tasks import Group, Report, Task, described, refresh
from .work import Attempt, Work
from .workers import Lost, WorkerPool
from .writer import id_of_item

_TIMED = 8  # batches


def _most_locks(workers: int) -> int:
    """Return how many groups one task may lock. Each is a descriptor, and threads share those."""
    limit, _ = resource.getrlimit(resource.RLIMIT_NOFILE)
    return max(1, min(128, limit // 8 // workers)) if limit > 0 else 128


class Driver:
    def __init__(self, work: Work, items: Sequence[Any]) -> None:
        self._work, self._items, began = work, items, time.monotonic()
        refused: dict[int, tuple[str, str]] = {}

        def keyed(position: int, item: Any) -> bytes:
            try:
                return work.key_of(item)
            except (InvalidInput, SourceChanged) as error:  # such as for a file that is missing
                refused[position] = described(error)
                return os.urandom(16)

        keys = np.fromiter(starmap(keyed, enumerate(items)), "S16", len(items))
        if refused and not work.families:  # the fault is then the function's, or another argument's
            work.key_of(items[0])
        # Equal items are built once, as the first of them.
        unique, self._first, self._slots = np.unique(keys, return_index=True, return_inverse=True)
        of = blake3(unique.tobytes()).hexdigest(8)
        self.index = Index(work, unique, Attempt(of, time.time(), refreshes.asked_since(work.name)))
        code = next((CallDescription(each).code for each in work.families.values()), "")
        self._account = Account(work.resolver, work.name, began, code, work.max_age)
        self.is_stored = True
        """False once the store, or `keep`, has refused some items, which are then in memory."""
        self.has_unkept = False
        self._losses = Counter[int]()
        """How many workers each item has been the end of."""
        self._is_built = np.zeros(len(unique), bool)
        self._errors = {self._slots[position]: error for position, error in refused.items()}

    def run(self, worker_pool: Callable[[], WorkerPool]) -> None:
        work = self._work
        self._look()
        self._count_hits()
        if is_checking(work.settings):
            self._check()
        if len(missing := self._missing()):
            require_building(work.resolver, work.settings, lambda: self._why(missing))
            if log.isEnabledFor(logging.INFO):
                log.info("building: %s", self._why(missing))
            share = f"{len(missing):,} of {len(self._first):,} items: "
            uninterrupted(self._account.building)(
                lambda: work.why(self._items[int(missing[0])]), share
            )
            bar = Bar(work.name, len(self._first), start=len(self._first) - len(missing))
            uninterrupted(work.restore)(self.table())  # an item may read what an earlier one wrote
            with self._sparing_batches(), closing(bar), closing(worker_pool()) as workers:
                self._build(workers, bar)
            if since := self.index.attempt.refreshing:
                self._finish_refresh(since)
        if self.is_stored:
            uninterrupted(work.restore)(self.table())

    @uninterrupted
    def count_builds(self, whole: Artifact | None) -> None:
        self._account.built((whole is not None and whole.key) or "", self.built)

    @property
    def built(self) -> int:
        return int(self._is_built.sum())

    @property
    def failed(self) -> int:
        return len(self._errors)

    def has_barred(self, table: Table) -> bool:
        """Say whether any of these items may not be reused."""
        found = [Variant(traced) for each in table.facts if (traced := Dependencies.of(each))]
        judges = map(self._work.judge_of, self._work.families)
        return any(judge.barred(each) for judge in judges for each in found)

    def table(self) -> Table:
        """Return the rows of the items that did not fail."""
        return self.index.table.select(self._slots[self.index.has(self._slots)])

    def failures(self) -> list[Failure]:
        positions = (~self.index.has(self._slots)).nonzero()[0].tolist()
        return [Failure(at, self._items[at], *self._errors[self._slots[at]]) for at in positions]

    # Looking

    @uninterrupted
    def _look(self) -> None:
        """Look at home first, so that a map that is all there needs no mirror."""
        work, index = self._work, self.index

        def missing() -> dict[bytes, Any]:
            return self._by_key(self._missing())

        with unless_vanishing(work.resolver), storage_errors(f"look up the items of {work.name}"):
            index.refresh(list(work.families), mirrors=False)
            if work.resolver.mirrors and not index.has().all():
                index.refresh(list(work.families))
            for table in () if index.has().all() else work.elsewhere(missing):
                index.add(table)
            for ref in index.used:
                if time.time() - ref.used > TOUCH_EVERY:
                    work.resolver.alone().find(ref.address, touch=True)
                elif store := work.resolver.memos():
                    store.note_use(ref.name, ref.key)

    @uninterrupted
    def _count_hits(self) -> None:
        """An item has saved what those in the same batches took on average."""
        seconds = rows = 0.0
        with suppress(Error):
            for _, table in (self.index.read[ref.key] for ref in self.index.used[:_TIMED]):
                batch, _ = next(iter(table.holders.values()))
                if (found := batch._version()) and (it := rebuild_seconds(found[0].attestation)):
                    seconds, rows = seconds + it, rows + len(table.rows)
        if hits := int(self.index.has().sum()):
            self._account.hit(hits, hits * seconds / rows if rows else None)

    def _by_key(self, positions: Any) -> dict[bytes, Any]:
        keys = self.index.keys[self._slots[positions]].tolist()
        return {key: self._items[at] for key, at in zip(keys, positions.tolist(), strict=True)}

    def _missing(self) -> Any:
        is_missing = ~self.index.has()
        is_missing[list(self._errors)] = False
        return np.sort(self._first[is_missing])

    def _why(self, missing: Any) -> str:
        count, first = f"{len(missing):,} of {len(self._first):,}", int(missing[0])
        reason = uninterrupted(self._work.why)(self._items[first]).reason
        return f"{count} items miss; item {first}: {reason}"

    def _check(self) -> None:
        recorder = ProvenanceRecorder()
        with self._work.builder(recorder) as build, recorder.running():
            for slot in self.index.has().nonzero()[0].tolist():
                row, position = self.index.table.rows[slot], int(self._first[slot])
                [built] = build([self._items[position]], [row["key"]])
                if id_of_item(built.item) != bytes(row["id"]).hex():
                    raise Nondeterministic(
                        f"a rebuild of item {position} of {self._work.name} differs",
                        advice="seed the function, or add what it depends on to depends=[...]",
                    )

    # Building

    @contextmanager
    def _sparing_batches(self) -> Iterator[None]:
        """Keep gc from a batch between a worker's commit and our opening it."""
        store, lease = self._work.resolver.memos(), None
        with suppress(OSError):  # the store is being deleted
            lease = store and store.leases.on_artifact(self.index.attempt.of)
        try:
            yield
        finally:
            if lease:
                lease.release()

    def _build(self, worker_pool: WorkerPool, bar: Bar) -> None:
        pending, busy, suspects = (
            deque(self._groups(worker_pool.size)),
            deque[Group](),
            deque[Group](),
        )
        running, length, nested = 0, 1, bool(trace.listeners())
        self._show(bar)
        while pending or busy or suspects or running:
            while running < worker_pool.size and (queue := pending or suspects or busy):
                count = min(length, -(-len(queue) // worker_pool.size)) if queue is pending else 1
                groups = [self._still_missing(queue.popleft(), worker_pool) for _ in range(count)]
                if groups := [group for group in groups if group.positions]:
                    # It waits for a busy group only once there is nothing else to do.
                    seen, bookmarks = frozenset(self.index.seen), dict(self.index.bookmarks)
                    how = queue is not pending, nested, worker_pool.seconds
                    worker_pool.submit(Task(groups, self.index.attempt, seen, bookmarks, *how))
                    running += 1
            if not running:
                break
            task, outcome = worker_pool.finished()
            running -= 1
            self._refresh(task, outcome if isinstance(outcome, Report) else Report())
            if isinstance(outcome, Lost):  # what its worker has committed was not reported
                slots = self._slots[[at for group in task.groups for at in group.positions]]
                self._is_built[slots] |= self.index.has(slots)
            if isinstance(outcome, Report):
                for number, group in enumerate(task.groups[: outcome.done]):
                    if number in outcome.busy:
                        busy.append(group)
                    elif self._still_missing(group, worker_pool).positions:
                        suspects.append(group._replace(insists=True))
                pending.extendleft(reversed(task.groups[outcome.done :]))
                length = min(_most_locks(worker_pool.size), max(1, 16 * outcome.done))
            elif outcome.position is None:
                suspects += self._halves(task, outcome, worker_pool)
            else:
                alone, others = self._blamed(task, outcome)
                suspects += alone
                pending.extendleft(reversed(others))
            self._show(bar)

    def _groups(self, workers: int) -> list[Group]:
        """Cut the items into runs, and name the lock of each."""
        every = np.sort(self._first)
        is_missing = np.zeros(len(self._items), bool)
        is_missing[self._missing()] = True
        if size := self._work.pace.batch_size:
            runs = full_batches(every, is_missing[every], size)
        else:
            runs = np.array_split(every, min(GROUPS, len(every)))
        if workers > 1:
            runs = spread(runs, is_missing, workers, size or 1)
        groups = []
        for run in runs:
            first = self.index.keys[self._slots[run[0]]].hex()
            lock = Address(self._work.name, key_of(f"{len(run)} items from {first}"))
            groups.append(Group(lock, run, None, None))
        return groups

    def _still_missing(self, group: Group, worker_pool: WorkerPool) -> Group:
        positions = np.asarray(group.positions, np.int64)
        slots = self._slots[positions]
        wanted = ~self.index.has(slots)
        if self._errors:
            wanted &= [slot not in self._errors for slot in slots.tolist()]
        missing = positions[wanted].tolist()
        items = None if worker_pool.has_the_items else [self._items[at] for at in missing]
        return group._replace(positions=missing, keys=self.index.keys[slots[wanted]], items=items)

    def _halves(self, task: Task, lost: Lost, worker_pool: WorkerPool) -> list[Group]:
        """Split a task whose worker died, until the item that is to blame is alone, and fails."""
        left = [self._still_missing(group, worker_pool) for group in task.groups]
        if len(task.groups) > 1:
            return left
        [group], [tried] = left, task.groups
        if len(tried.positions) == 1 and group.positions:
            self._count_loss(group.positions[0], lost)
            return left
        middle = len(group.positions) // 2
        return [
            group._replace(positions=each)
            for each in (group.positions[:middle], group.positions[middle:])
        ]

    def _blamed(self, task: Task, lost: Lost) -> tuple[list[Group], list[Group]]:
        """Return the batch that a worker died of, to be tried singly, and the rest of its task."""
        [at] = (n for n, group in enumerate(task.groups) if lost.position in group.positions)
        group, size = task.groups[at], self._work.pace.batch_size or 1
        start = group.positions.index(lost.position)
        if group.singly or len(batch := group.positions[start : start + size]) == 1:
            self._count_loss(group.positions[start], lost)
            return [], task.groups
        rest = group._replace(positions=group.positions[:start] + group.positions[start + size :])
        others = [rest if each is group else each for each in task.groups]
        return [group._replace(positions=batch, singly=True)], others

    def _count_loss(self, position: int, lost: Lost) -> None:
        self._losses[position] += 1
        if self._losses[position] > self._work.pace.retries:
            self._errors[self._slots[position]] = lost.why, ""

    @uninterrupted
    def _finish_refresh(self, since: float) -> None:
        with (
            suppress(*() if self.is_stored else REFUSALS),
            storage_errors(f"refresh {self._work.name}"),
        ):
            built = self.index.table.select(self._is_built)
            self._work.refreshed(built, lambda: self._by_key(self._first))
            refreshes.note(self._work.resolver, self._work.name, since)

    @uninterrupted
    def _refresh(self, task: Task, report: Report) -> None:
        may_have_lost = not refresh(self.index, self._work, report.batches)
        for error, table in report.refused:
            if error:
                warn_once(self._work.resolver.root, error)
            self.has_unkept |= not error
            self.is_stored, may_have_lost = False, may_have_lost or table is None
            if table:
                self.index.add(table)
        is_found = self.index.has(built := self._slots[report.built])
        # What has vanished with a deleted store is built once more.
        if not is_found.all() and (not may_have_lost or task.groups[0].insists):
            raise Unavailable(
                f"a worker has built items of {self._work.name} that cannot be found from here",
                advice="give the store a push_to or a shared root that every host reaches",
            )
        self._is_built[built[is_found]] = True
        self._errors.update({self._slots[at]: error for at, error in report.failed.items()})

    def _show(self, bar: Bar) -> None:
        if not trace.is_open():  # or else this map is a part of a build, perhaps in a worker
            found, built, failed = int(self.index.has().sum()), self.built, len(self._errors)
            text = f"{found - built:,} reused, {built:,} built, {failed:,} failed"
            bar.update(found + failed, lambda: text)
