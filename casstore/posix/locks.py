"""Waiting for an `flock`, and the named locks that save duplicate work.

Waits poll rather than block, so that they can name the holder and time out.
"""

from __future__ import annotations

import errno
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from weakref import WeakSet

from blake3 import blake3

from ..errors import SPELLING, Timeout
from ..events import log
from . import disk, interrupts
from .backoff import Backoff
from .forks import LockFile
from .processes import flock_holders, identify, is_stopped

_held: ContextVar[tuple[tuple[int, str, int], ...]] = ContextVar("casstore_locks", default=())
"""The named locks of the calls that this one is nested in: the file's inode, the name, the pid."""

_COMPLAIN_AFTER = 2.0  # seconds; a healthy transaction takes milliseconds

waits: WeakSet[Wait] = WeakSet()
"""The waits in this process that have found their lock taken, and are not over."""


class Wait:
    """One wait for an `flock` on one of `paths`: it names the holder, and then times out."""

    def __init__(self, what: str, timeout: float, *paths: str) -> None:
        self._what, self._timeout, self._paths = what, timeout, paths
        self._backoff = Backoff(0.00005, 0.01)
        self._complained = timeout < 0.1  # a caller who waits so briefly is merely trying

    def pause(self, usual: float = 0.002, give_way: Callable[[], object] = bool) -> None:
        """Sleep until the next attempt, for up to `usual` seconds unless the wait is long.

        `give_way` must release what the caller has got so far. It is called before a signal
        handler or a log handler runs, since either may want the same locks.
        """
        waits.add(self)
        waited = self._backoff.waited
        if not self._complained and waited >= min(_COMPLAIN_AFTER, self._timeout / 2):
            self._complained = True
            give_way()
            log.warning("waiting for %s, held by %s", self._what, flock_holders(*self._paths))
        if waited >= self._timeout:
            raise Timeout(
                errno.ETIMEDOUT,
                f"gave up after {self._timeout:g} s on {self._what}, "
                f"held by {flock_holders(*self._paths)}",
                advice=f"resume or end that process, or raise {SPELLING['lock_timeout']}",
            )
        # A long wait means a crowd, whose polling would take the holder's processor.
        time.sleep(self._backoff.next(usual if waited < 0.02 else 5 * usual))
        if interrupts.are_pending():
            give_way()
            interrupts.checkpoint()


class NamedLocks:
    """Exclusive locks by name, which end with their holder and leave nothing to clean up.

    A name hashes to a slot of bytes in one empty file. The holder locks the slot's first
    `pid` bytes, so the length of the lock tells waiters who has it.
    """

    _SLOT = 1 << 23  # Linux pids stay below 2**22
    _REMIND_EVERY = 300.0

    def __init__(self, path: str, patience: float) -> None:
        self._path = path
        self._patience = patience

    def _slot(self, name: str) -> int:
        return (int.from_bytes(blake3(name.encode()).digest(5)) >> 1) * self._SLOT

    def holder(self, name: str) -> int | None:
        file = LockFile(self._path)
        try:
            held = disk.locked_range(file.fd, self._slot(name), 1)
        except FileNotFoundError:
            return None
        finally:
            file.close()
        return len(held) if held else None

    @contextmanager
    def attempt(self, name: str) -> Iterator[bool]:
        """Take the lock if it is free, and say whether it was."""
        with self._opened(name) as take:
            yield take()

    @contextmanager
    def hold(self, name: str, activity: str, timeout: float | None = None) -> Iterator[bool]:
        """Take the lock, waiting for as long as its holder is running, or until `timeout`.

        Give False at once if the holder is a call that this one interrupted or is part of,
        because that cannot go on before this one has ended.
        """
        inode = os.stat(self._path).st_ino
        with self._opened(name) as take:
            if not take():
                if (inode, name, self.holder(name)) in _held.get():
                    yield False
                    return
                self._wait(take, name, activity, timeout)
            token = _held.set((*_held.get(), (inode, name, os.getpid())))
            try:
                yield True
            finally:
                _held.reset(token)

    @contextmanager
    def _opened(self, name: str) -> Iterator[Callable[[], bool]]:
        file, slot = LockFile(self._path, os.O_RDWR), self._slot(name)
        try:
            yield lambda: disk.try_lock_range(file.fd, slot, os.getpid(), exclusive=True)
        finally:
            if file.is_open:  # not in a child that was forked inside the block
                # Closing is not enough while a subprocess is between its fork and its exec.
                with suppress(OSError):
                    disk.unlock_range(file.fd, slot, self._SLOT)
                file.close()

    def _wait(
        self, take: Callable[[], bool], name: str, activity: str, timeout: float | None
    ) -> None:
        # Hundreds of threads that each poll often would leave the holder no processor.
        backoff, told = Backoff(0.001, max(0.05, threading.active_count() / 500)), (0, False)
        told_at = running_at = 0.0
        while not take():
            now = backoff.waited
            if pid := self.holder(name):
                stopped = is_stopped(pid)
                running_at = running_at if stopped else now
                if (pid, stopped) != told or now - told_at > self._REMIND_EVERY:
                    told, told_at = (pid, stopped), now
                    if timeout != 0:
                        tell = log.info if pid == os.getpid() else log.warning
                        tell("waiting for %s, which is %s", identify(pid), activity)
                if (timeout is not None and now >= timeout) or now - running_at > self._patience:
                    raise Timeout(
                        errno.ETIMEDOUT,
                        f"gave up after {now:.1f} s on {identify(pid)}, which is {activity}",
                        advice="wait longer, or end that process to take over",
                    )
            backoff.pause()
