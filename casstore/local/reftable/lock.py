"""The lock round the ref table."""

import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from ...errors import Unsupported
from ...posix import disk
from ...posix.forks import ForkAware, LockFile
from ...posix.interrupts import guard
from ...posix.locks import Wait


class TableLock(ForkAware):
    """Shared to read the ref table, exclusive to write it. Both need read access only.

    `flock` lets a stream of readers starve a writer, so everyone first passes a turnstile:
    whoever waits for the real lock holds the turnstile, and newcomers queue behind. The holder
    also has `guard`, so neither a fork nor a signal handler can come between it and its release.
    """

    def __init__(self, folder: str) -> None:
        self._turnstile = LockFile(f"{folder}/turnstile")
        self.file = LockFile(f"{folder}/table")
        self._threads: Any = threading.RLock()  # they share the descriptors, so they take turns
        super().__init__()

    def after_fork_in_child(self) -> None:
        self._threads = threading.RLock()

    def acquire(
        self, timeout: float, *, exclusive: bool, if_busy: Callable[[], object] = bool
    ) -> None:
        """`if_busy` is called before each pause, and can end the wait by raising."""
        if guard._is_owned() or self._threads._is_owned():
            raise Unsupported(
                "casstore was called from a finaliser, in the middle of one of its transactions",
                advice="close things explicitly, rather than in __del__",
            )
        wait = None
        try:
            while (pause := self._advance(exclusive)) is not None:
                if_busy()
                wait = wait or Wait(
                    "the ref table's lock", timeout, self.file.path, self._turnstile.path
                )
                wait.pause(pause, give_way=self._retreat)
            guard.acquire()
        except BaseException:
            self._retreat()
            raise

    def _advance(self, exclusive: bool) -> float | None:
        """Take as much as is free. Return None with the lock, or else how long to pause."""
        if not (self._threads._is_owned() or self._threads.acquire(timeout=0.02)):
            if sys.is_finalizing():
                raise Unsupported(
                    "the interpreter's exit has frozen a daemon thread inside this store",
                    advice="use the store from an atexit hook, rather than in __del__",
                )
            return 0
        if not disk.try_flock(self._turnstile.fd, exclusive=True):
            return 0.002
        if not disk.try_flock(self.file.fd, exclusive=exclusive):
            return 0.0002  # only one process polls here, and all the others wait for it
        disk.unflock(self._turnstile.fd)
        return None

    def _retreat(self) -> None:
        if self._threads._is_owned():
            try:
                for file in (self.file, self._turnstile):
                    if file.is_open:
                        disk.unflock(file.fd)
            finally:
                self._threads.release()

    def release(self) -> None:
        try:
            disk.unflock(self.file.fd)
        finally:
            self._threads.release()
            guard.release()

    @contextmanager
    def held(self, timeout: float, *, exclusive: bool) -> Iterator[None]:
        """Hold the lock without a transaction, to look at the table's file or to replace it."""
        self.acquire(timeout, exclusive=exclusive)
        try:
            yield
        finally:
            self.release()
