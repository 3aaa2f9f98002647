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
from .listing import Item, Stamp

Identity = tuple[int, int]
"""A file's device and inode."""

_SECOND = 10**9
_TICK = 11_000_000  # nanoseconds; the kernel stamps files from a clock of 100 Hz or faster
COARSE_TICK = 2_010_000_000  # where timestamps are whole seconds, or, on FAT, even ones
_LONGEST_TICK = 2 * 86_400 * _SECOND  # a date alone, in any time zone


def outwait_tick(items: Iterable[Item], root: str) -> None:
    """Return once any further write to these files would change their ctime, if it `is_telling`."""
    ctimes = [item.stamp.ctime for item in items]
    coarse = [ctime for ctime in ctimes if not ctime % _SECOND]
    tick = COARSE_TICK if coarse else _TICK
    remaining = max(max(ctimes) + _TICK, max(coarse, default=0) + tick) - time.time_ns()
    if remaining < tick and filesystems.is_on_network(root):
        remaining = tick  # the server's clock is not ours, so only elapsed time counts
    if remaining > 0:
        interruptibly(time.sleep, min(remaining, tick) / 1e9)


def is_telling(stamp: Stamp) -> bool:
    """Say whether a write would change this stamp. A whole minute may hide a long tick."""
    return bool(stamp.ctime % (60 * _SECOND)) or 0 < stamp.ctime < time.time_ns() - _LONGEST_TICK


class Writers:
    """This knows who has a file open for writing, during one pass over a source."""

    def __init__(self) -> None:
        self._open_in = cache(_open_for_writing)
        self._devices = filesystems.Devices()

    def any(self, fd: int, path: str) -> bool | None:
        """Say whether anyone has the file open for writing, or None if nothing here can tell.

        The kernel answers only for files that we own, and a network filesystem's refusal of a lease
        proves nothing. In those cases, and on macOS, search the processes.
        """
        known = disk.has_writer(fd)
        if known and self._devices.is_network(os.fstat(fd), path):
            known = None
        if known is None and (files := self._open_in(None)) is not None:
            return _identity(os.fstat(fd)) in files
        return known

    def this_process(self, fd: int) -> bool:
        return _identity(os.fstat(fd)) in (self._open_in(os.getpid()) or ())


def _identity(status: os.stat_result) -> Identity:
    return status.st_dev, status.st_ino


def _open_for_writing(pid: int | None) -> set[Identity] | None:
    """Return the files that one process or any has open for writing, or None if that is unknown."""
    if not (processes := glob("/proc/self" if pid else "/proc/[0-9]*")):
        return _listed_by_lsof(pid)
    found = set()
    for process in processes:
        with suppress(OSError), os.scandir(f"{process}/fd") as descriptors:
            for link in descriptors:
                with suppress(OSError):  # the link's own mode tells how the file was opened
                    if link.stat(follow_symlinks=False).st_mode & stat.S_IWUSR:
                        found.add(_identity(link.stat()))
    return found


def _listed_by_lsof(pid: int | None) -> set[Identity] | None:
    """Ask lsof, which macOS has in place of /proc. It prints a line for each field of a file."""
    import shutil
    import subprocess

    lsof = shutil.which("lsof") or "/usr/sbin/lsof"
    words = [lsof, "-lnPw", "-F", "faDi", *(["-p", str(pid)] if pid else [])]
    try:
        listing = subprocess.run(words, stdin=subprocess.DEVNULL, capture_output=True).stdout
    except OSError:
        return None
    files = [{line[:1]: line[1:] for line in each.split()[1:]} for each in listing.split(b"\nf")]
    if not (files := [file for file in files if b"D" in file and b"i" in file]):
        return None  # it would at least have listed this process's own
    return {(int(f[b"D"], 16), int(f[b"i"])) for f in files if f.get(b"a") in (b"w", b"u")}
