"""Keeps a store within its `max_size` as it grows, with nobody running gc.

A *gauge* says how large the store was when last measured, plus what writers have added since. The
writer that takes it over the limit starts a thread, which measures again and evicts down to nine
tenths. So each eviction, whose work grows with the store, is paid for by a tenth of the store.
"""

from __future__ import annotations

import os
import shlex
import stat
import struct
import threading
import time
from collections.abc import Callable
from contextlib import closing, suppress
from contextvars import Context
from typing import NamedTuple

from ...errors import Error, Timeout, is_handlers
from ...events import log
from ...model.policy import KEEP_HISTORY, Policy
from ...model.units import format_size
from ...posix import disk, threads
from ...posix.backoff import Backoff
from ...posix.forks import LockFile
from ...posix.locks import Wait
from ...posix.processes import is_stopped
from ..cache import on_disk
from ..layout import CACHE, USES
from ..store import GC_LOCK, LocalStore

_LOW = 0.9  # of the limit
_STEP = 0.04  # of the limit; by so much writers may outrun an eviction before they wait for it
_PATIENCE = 3.0  # seconds; no commit waits longer than that
_STALE = 3600.0  # seconds; a writer that has no limit adds nothing to the gauge
_REST = 60.0  # seconds
_LOCK = "keep the size"
_FORMAT = struct.Struct("<qqd")

_told: set[str] = set()


class _Gauge(NamedTuple):
    size: int = 0
    floor: int = 0
    """What the last eviction had to leave. Another is of no use until the store has grown."""
    measured: float = 0.0


class Keeper:
    """`quietly` wraps the thread's work, which is no part of any build."""

    def __init__(
        self,
        store: LocalStore,
        limit: int,
        has_mirrors: bool,
        quietly: Callable[[Callable[[], None]], Callable[[], None]],
    ) -> None:
        self._store, self._limit, self._keep = store, limit, quietly(self._keep_size)
        self._policy = Policy(
            KEEP_HISTORY, int(_LOW * limit), is_automatic=True, has_mirrors=has_mirrors
        )
        self._path = f"{store.root}/{USES}/size"
        self._thread: threading.Thread | None = None
        self._resting = 0.0
        """After an eviction has failed, no other is begun until then."""

    def grew(self, size: int) -> None:
        """The bytes are stored already, so nothing here may fail the call."""
        try:
            gauge = self._gauge(lambda old: old._replace(size=old.size + size))
            backoff = Backoff(0.002, 0.02)
            while self._is_due(gauge) and self._is_evicting():
                is_outrun = gauge.size > max(self._limit, gauge.floor) + _STEP * self._limit
                if not is_outrun or backoff.waited > _PATIENCE:
                    break
                backoff.pause()
                gauge = self._gauge()
        except (Error, OSError) as error:
            if is_handlers(error):
                raise
            self._complain(error)

    def _is_due(self, gauge: _Gauge) -> bool:
        is_over = gauge.size > max(self._limit, gauge.floor + _STEP * self._limit)
        return is_over or not 0 <= time.time() - gauge.measured < _STALE

    def _is_evicting(self) -> bool:
        """Start an eviction unless one is under way, and say whether it is worth waiting for."""
        locks = self._store.locks
        if holder := locks.holder(_LOCK) or locks.holder(GC_LOCK):
            return not is_stopped(holder)
        if not (self._thread and self._thread.is_alive()) and time.monotonic() >= self._resting:
            self._thread = Context().run(threads.start, "evict", self._keep)
        return bool(self._thread and self._thread.is_alive())

    def _keep_size(self) -> None:
        try:
            while self._is_due(self._gauge()):  # asked without the lock, so no growth goes unseen
                with self._store.locks.attempt(_LOCK) as is_ours:
                    if not is_ours:
                        return
                    self._measure_and_evict()
        except Timeout:  # gc or a repair is under way, and the next writer will look again
            pass
        except (Error, OSError) as error:
            self._complain(error)

    def _measure_and_evict(self) -> None:
        """What is added meanwhile may count twice, which only brings the next measure sooner."""
        from .collect import collect

        before, floor, store = self._gauge().size, 0, self._store
        content, size = _bytes_in(f"{store.root}/objects", f"{store.root}/{CACHE}")
        size += _bytes_in(store.table.path, store.table.journal, f"{store.root}/{USES}")[1]
        if size > self._limit:
            self._gauge(lambda old: old._replace(size=size + old.size - before))
            before, policy = size, self._policy._replace(overhead=size - content)
            report = collect(store, policy, dry_run=False, timeout=0)
            log.info("evicted %d results, for max_size", len(report.evicted))
            size = floor = min(report.kept_bytes, max(0, size - report.freed_bytes))
        self._gauge(lambda old: _Gauge(size + max(0, old.size - before), floor, time.time()))

    def _gauge(self, change: Callable[[_Gauge], _Gauge] | None = None) -> _Gauge:
        store = self._store
        if not os.path.exists(self._path):
            store.modes.ensure_folder(folder := f"{store.root}/{USES}", via=f"{store.root}/staging")
            store.modes.place(self._path, b"", store.modes.mutable, via=folder, if_absent=True)
        with closing(LockFile(self._path, os.O_RDWR | os.O_NOFOLLOW)) as file:
            wait = Wait(f"the size of {store.root}", _PATIENCE, self._path)
            while not disk.try_flock(file.fd, exclusive=True):
                wait.pause()
            try:
                data = os.pread(file.fd, _FORMAT.size, 0)
                gauge = _Gauge(*_FORMAT.unpack(data)) if len(data) == _FORMAT.size else _Gauge()
                if not 0 <= gauge.floor <= gauge.size < 2**62:
                    gauge = _Gauge()
                if change:
                    os.pwrite(file.fd, _FORMAT.pack(*(gauge := change(gauge))), 0)
                return gauge
            finally:
                disk.unflock(file.fd)

    def _complain(self, error: Exception) -> None:
        self._resting = time.monotonic() + _REST
        if self._store.root not in _told and not self._store.was_deleted():
            _told.add(self._store.root)
            log.warning("%s may grow beyond its max_size: %s", self._store.root, error)


def _bytes_in(*places: str) -> tuple[int, int]:
    """Return the size of the files in these places, and the room that they take on a disk."""
    content = room = 0
    pending = list(places)
    while pending:
        with suppress(OSError):
            status = os.lstat(path := pending.pop())
            room += on_disk(status.st_size)
            if stat.S_ISDIR(status.st_mode):
                pending += (f"{path}/{name}" for name in os.listdir(path))
            else:
                content += status.st_size
    return content, room


def warn_if_nearly_full(root: str, grown: int) -> None:
    """Without a limit nothing is evicted, so say once what would make room."""
    with suppress(OSError):
        status = os.statvfs(root)
        free, whole = status.f_bavail * status.f_frsize, status.f_blocks * status.f_frsize
        if free < min(whole / 10, 5 << 30) and root not in _told:
            _told.add(root)
            log.warning(
                "the cache's disk has only %s left; run `casstore --store %s gc --older-code`, "
                "or set max_size",
                format_size(free),
                shlex.quote(root),
            )
