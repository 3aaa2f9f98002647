"""A task builds some groups of a map's items and commits them, wherever it runs.

Identical jobs cut their items into the same groups. Each takes the groups whose locks are free, so
they divide the work. The locks only save work: what makes them agree is the order of the commits.
"""

import time
import traceback
from collections.abc import Callable, Collection
from contextlib import ExitStack, nullcontext
from dataclasses import dataclass, field
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from ..cache.build import only_builder
from ..core.batches.listing import Bookmarks
from ..core.provenance.recorder import ProvenanceRecorder, current
from ..core.unstored import unless_vanishing
from ..deps.world.tap import muted
from ..errors import Timeout, storage_errors
from ..model.refs import Address
from ..posix.interrupts import uninterrupted
from .calling import outcomes
from .index import Index
from .work import Attempt, Built, Work
from .writer import Refused, Writer


class Group(NamedTuple):
    lock: Address
    positions: Any
    """Those of its items that were missing, by their place in the map."""
    keys: Any
    items: list[Any] | None
    """None for a worker that has the map's items already."""
    insists: bool = False
    """A worker has taken these for built, by a batch that the driver cannot see or cannot use."""
    singly: bool = False
    """A worker has died of a batch of these."""


class Task(NamedTuple):
    groups: list[Group]
    attempt: Attempt
    seen: Collection[str]
    """The batches that are known not to have its items."""
    bookmarks: Bookmarks
    """How far the listing of those has come."""
    waits: bool = False
    """Whether it waits for a group that is busy. It then has only that group."""
    is_nested: bool = False
    """A map inside a build takes no locks: their holder may be waiting for that very build."""
    seconds: float = 0.25
    """After these it begins no further group, and after four times as many no further item."""


@dataclass
class Report:
    done: int = 0
    """How many groups it has dealt with. The rest are to be offered again."""
    busy: list[int] = field(default_factory=list)
    built: list[int] = field(default_factory=list)
    failed: dict[int, tuple[str, str]] = field(default_factory=dict)
    """For each position, an error and its traceback."""
    batches: list[str] = field(default_factory=list)
    refused: list[Refused] = field(default_factory=list)


class _Job(NamedTuple):
    position: int
    item: Any
    key: bytes


@muted
def perform(
    work: Work, task: Task, items: Any, starting: Callable[[int], object], shared: Writer | None
) -> Report:
    """`starting` hears each batch's position, so that the death of a worker can be blamed on it."""
    report, began = Report(), time.monotonic()
    if is_unpickled := not work.families:
        work.key_of(next(iter(task.groups[0].items or ())))
    keys = np.sort(np.concatenate([group.keys for group in task.groups]))
    index = Index(work, keys, task.attempt)
    index.seen.update(task.seen)
    index.bookmarks.update(task.bookmarks)
    recorder, started, seconds = ProvenanceRecorder(), 0.0, 0.0

    def has_lasted(times: int) -> bool:
        limit = times * max(task.seconds, 10 * work.setup_seconds * is_unpickled)
        return time.monotonic() - began > limit and bool(report.built or report.failed)

    def run(batch: list[_Job]) -> list[Built]:
        nonlocal started, seconds
        positions, given, their_keys = zip(*batch, strict=True)
        starting(positions[0])
        started, token = time.time(), current.set(recorder)  # `running` would cost a twentieth
        try:
            return build(given, their_keys)
        finally:
            seconds = (time.time() - started) / len(batch)
            current.reset(token)

    # The batches are committed before the locks are released, so the next holder finds them.
    with (
        ExitStack() as locks,
        nullcontext(shared) if shared else Writer(work, task.attempt) as writer,
        writer.serving(report.batches, report.refused) as add,
        work.builder(recorder) as build,
    ):
        known = len(writer.committed)  # its batches from now on have only other groups' items
        for number, group in enumerate(task.groups):
            if has_lasted(1):
                break
            report.done += 1
            index.seen.update(writer.committed[known : (known := len(writer.committed))])
            if not _take(locks, work, group, index, task):
                report.busy.append(number)
                continue
            given = group.items or [items[position] for position in group.positions]
            is_due = ~index.has(np.searchsorted(keys, group.keys)) | group.insists
            jobs = list(compress(map(_Job, group.positions, given, group.keys.tolist()), is_due))
            while jobs:
                if has_lasted(4):
                    report.done -= 1  # so that the progress shows, and Ctrl-C need not wait
                    break
                size = 1 if group.singly else work.pace.batch_size or 1
                for job, outcome in outcomes(run, jobs[:size], work.pace.retries):
                    if isinstance(outcome, Exception):
                        report.failed[job.position] = described(outcome)
                    else:
                        add(outcome, job.key, started, seconds, recorder)
                        report.built.append(job.position)
                del jobs[:size]
        starting(-1)
    return report


def described(error: Exception) -> tuple[str, str]:
    return f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error))


@uninterrupted
def _take(locks: ExitStack, work: Work, group: Group, index: Index, task: Task) -> bool:
    """Lock a group, and then learn what its last holder has built."""
    try:
        if not task.is_nested:
            locks.enter_context(only_builder(work.resolver, group.lock, None if task.waits else 0))
    except Timeout:
        if task.waits:
            raise
        return False
    refresh(index, work)
    return True


def refresh(index: Index, work: Work, ours: Collection[str] = ()) -> bool:
    """Read the new batches, and say whether the store is still there to be asked."""
    with unless_vanishing(work.resolver), storage_errors(f"look up the items of {work.name}"):
        index.refresh(list(work.families), ours=ours)
        return True
    return False
