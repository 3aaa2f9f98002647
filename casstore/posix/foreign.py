"""Reads a file that other code in this process may have locked.

Closing any descriptor of a file drops all the POSIX locks that the process has on it. SQLite would
then think that it has a database which others are free to change. So a descriptor of a locked file
stays open, and serves later reads, until the file has no lock.
"""

import os
from contextlib import suppress

from . import disk

_kept: dict[int, os.stat_result] = {}


def open(path: str, inode: int) -> int:
    """Return a descriptor to read a file by, at given offsets. `inode` is the one expected."""
    for fd, status in list(_kept.items()):
        is_it = status.st_ino == inode and os.path.samestat(status, os.stat(path))
        if (is_it or not _is_locked(fd)) and _kept.pop(fd, None) is not None:
            if is_it:
                return fd
            os.close(fd)
    return os.open(path, os.O_RDONLY | os.O_NONBLOCK)  # it may be a FIFO by now


def close(fd: int) -> None:
    if _is_locked(fd):
        _kept[fd] = os.fstat(fd)
    else:
        os.close(fd)


def _is_locked(fd: int) -> bool:
    with suppress(OSError):  # the filesystem has no locks
        return disk.locked_range(fd, 0, 0) is not None
    return False
