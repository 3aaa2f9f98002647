"""The lock round the ref table."""

import threading

from ...posix import disk
from ...posix.forks import ForkAware, LockFile, is_held, let_go
from ...posix.locks import Wait


class TableLock(ForkAware):
    """Shared to read the ref table, exclusive to write it. Both need read access only.

    `flock` lets a stream of readers starve a writer, so everyone first passes a turnstile:
    whoever waits for the real lock holds the turnstile, and newcomers queue behind.
    """

    def __init__(self, folder: str) -> None:
        self._turnstile = LockFile(f"{folder}/turnstile")
        self.file = LockFile(f"{folder}/table")
        self._threads = threading.RLock()  # they share the descriptors, so they take turns
        super().__init__()

    def after_fork_in_child(self) -> None:
        self._threads = threading.RLock()

    def acquire(self, timeout: float, *, exclusive: bool) -> None:
        """It never nests. A thread that has it already lost its release to a KeyboardInterrupt."""
        wait = None
        try:
            while not self._threads.acquire(timeout=min(timeout, 0.05)):
                (wait := wait or self._wait(timeout)).pause(0)
            turnstile, lock = self._turnstile.fd, self.file.fd
            while not disk.try_flock(turnstile, exclusive=True):
                (wait := wait or self._wait(timeout)).pause()
            while not disk.try_flock(lock, exclusive=exclusive):
                (wait := wait or self._wait(timeout)).pause(2e-4)
            disk.unflock(turnstile)
        except BaseException:
            if is_held(self._threads) and self._turnstile.is_open:
                disk.unflock(self._turnstile.fd)
            self.release()
            raise

    def release(self) -> None:
        """Does nothing unless this thread has the lock."""
        if is_held(self._threads):
            try:
                if self.file.is_open:
                    disk.unflock(self.file.fd)
            finally:
                let_go(self._threads)

    def _wait(self, timeout: float) -> Wait:
        return Wait("the ref table's lock", timeout, self.file.path, self._turnstile.path)
