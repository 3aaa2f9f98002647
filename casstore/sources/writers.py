"""These checks make sure that a file with an unchanged stamp has unchanged content.

Two things break that: a write within the same clock tick as the last one, and a writer that
has the file open (it may be half-way, or write through a map without touching the times).
"""

import os
import stat
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import cache
from glob import glob

from ..posix import disk, filesystems
from ..posix.interrupts import interruptibly
from .walk import Item

_TICK = 11_000_000  # nanoseconds; the kernel stamps files from a clock of 100 Hz or faster
_COARSE_TICK = 2_010_000_000  # where timestamps are whole seconds, or, on FAT, even ones


def outwait_tick(items: Iterable[Item], root: str) -> None:
    """Return once any further write to these files would change their ctime."""
    ctimes = [item.stamp.ctime for item in items]
    tick = _TICK if any(ctime % 10**9 for ctime in ctimes) else _COARSE_TICK
    remaining = max(ctimes) + tick - time.time_ns()
    if remaining < tick and filesystems.is_network(filesystems.type_of(root)):
        remaining = tick  # the server's clock is not ours, so only elapsed time counts
    if remaining > 0:
        interruptibly(time.sleep, min(remaining, tick) / 1e9)


class Writers:
    """This knows who has a file open for writing, during one pass over a source."""

    def __init__(self) -> None:
        self._open_in = cache(_open_for_writing)
        self._is_network: dict[int, bool] = {}

    def any(self, fd: int, path: str) -> bool:
        """Say whether anyone has the file open for writing.

        The kernel answers only for files that we own, and a network filesystem's refusal of a lease
        proves nothing. In those cases, search the processes in /proc.
        """
        known = disk.has_writer(fd)
        if known and self._is_on_network(fd, path):
            known = None
        return _identity(os.fstat(fd)) in self._open_in("[0-9]*") if known is None else known

    def this_process(self, fd: int) -> bool:
        return _identity(os.fstat(fd)) in self._open_in("self")

    def _is_on_network(self, fd: int, path: str) -> bool:
        if (device := os.fstat(fd).st_dev) not in self._is_network:
            self._is_network[device] = filesystems.is_network(filesystems.type_of(path))
        return self._is_network[device]


def _identity(status: os.stat_result) -> tuple[int, int]:
    return status.st_dev, status.st_ino


def _open_for_writing(processes: str) -> set[tuple[int, int]]:
    found = set()
    for process in glob(f"/proc/{processes}"):
        with suppress(OSError), os.scandir(f"{process}/fd") as descriptors:
            for link in descriptors:
                with suppress(OSError):  # the link's own mode tells how the file was opened
                    if link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        found.add(_identity(link.stat()))
    return found
