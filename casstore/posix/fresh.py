"""These functions get a file's status as its server knows it, and not as this host recalls it.

An NFS client answers `stat` from a cache for up to a minute, whereas `open` asks the server. A hash
that was remembered under such a status would be believed while `open` already gave other bytes.
"""

import errno
import os
import sys
from contextlib import suppress
from functools import cache
from stat import S_IFDIR, S_IFMT, S_IFREG

from . import filesystems, libc

_devices = filesystems.Devices()


def stat(path: str) -> os.stat_result:
    """Do as `os.stat` does, with a result that is at least as fresh as `open` would find."""
    try:
        status = os.stat(path)
        if not may_be_cached(status, path):
            return status
    except FileNotFoundError:  # that a name is missing is remembered too
        if not may_be_cached(os.stat(folder := _folder_of(path)), folder):
            raise
    refresh(_folder_of(path))  # if that has changed, the client forgets what its names led to
    refresh(path)
    return os.stat(path)


def _folder_of(path: str) -> str:
    return os.path.dirname(path) or "."


def may_be_cached(status: os.stat_result, path: str) -> bool:
    """Say cheaply whether a status may have come from the cache of a network filesystem.

    On Linux those have no block device. Nor have btrfs and overlays, where a refresh does nothing.
    """
    if sys.platform == "linux":
        return os.major(status.st_dev) == 0
    return _devices.is_network(status, path)


def refresh(path: str, folder: int | None = None) -> None:
    """Make the client ask its server about a file. Errors are left for the next `stat` to meet."""
    with suppress(OSError):
        if _has_statx():
            libc.revalidate(path, folder)
        elif S_IFMT(os.stat(path, dir_fd=folder).st_mode) in (S_IFREG, S_IFDIR):
            # This is the second choice, as closing a file drops the process's POSIX locks on it.
            os.close(os.open(path, os.O_RDONLY | os.O_NONBLOCK, dir_fd=folder))


@cache
def _has_statx() -> bool:
    try:
        return libc.revalidate("/", None)
    except OSError as error:
        return error.errno != errno.EPERM  # old container runtimes forbid the call
