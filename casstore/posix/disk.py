"""Every sync, rename and lock is made here, so durability can be audited from the callers.

A sync that fails is never tried again: the kernel may have dropped the dirty pages, and would
then report success for data that it no longer has.
"""

import errno
import fcntl
import os
import stat
import struct
import sys
from collections.abc import Callable, Collection, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import TypeAlias

from . import libc

AnyPath: TypeAlias = str | bytes

_LINUX = sys.platform == "linux"
_NOT_OFFERED = (errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOTTY, errno.EINVAL)

MANY_FILES = 64
"""From this many files on, one `syncfs` replaces an `fsync` each. It is several times faster for
small files, but also waits for other people's data, so small batches do without it."""


@contextmanager
def closing(fd: int) -> Iterator[int]:
    try:
        yield fd
    finally:
        os.close(fd)


def opened(path: AnyPath, flags: int = 0, dir_fd: int | None = None) -> AbstractContextManager[int]:
    """Open a file or a folder for reading, and give its descriptor."""
    return closing(os.open(path, os.O_RDONLY | flags, dir_fd=dir_fd))


def write_all(fd: int, data: bytes | bytearray | memoryview) -> None:
    done = os.write(fd, data)
    while done < len(data):
        written = os.write(fd, memoryview(data)[done:])
        if not written:
            raise OSError(errno.EIO, "the disk accepts no more data")
        done += written


def write_at(fd: int, data: bytes | bytearray | memoryview, offset: int) -> None:
    view = memoryview(data)
    while view:
        if not (written := os.pwrite(fd, view, offset)):
            raise OSError(errno.EIO, "the disk accepts no more data")
        view, offset = view[written:], offset + written


def sync(fd: int, *, data_only: bool = False) -> None:
    if sys.platform == "darwin":  # its fsync stops at the drive's cache
        try:
            fcntl.fcntl(fd, fcntl.F_FULLFSYNC)
        except OSError as error:
            if error.errno not in _NOT_OFFERED:
                raise
            os.fsync(fd)  # nothing was tried, so this is no second try
    elif data_only:
        os.fdatasync(fd)
    else:
        os.fsync(fd)


def sync_path(path: AnyPath, *, dir_fd: int | None = None) -> None:
    """Sync a file's content, or the entries of a folder."""
    with opened(path, dir_fd=dir_fd) as fd:
        sync(fd)


def sync_paths(paths: Collection[AnyPath], folder: int) -> None:
    """Sync files and folders on the filesystem of `folder`.

    `folder` must have been opened before they were written: `syncfs` reports the errors since.
    """
    if len(paths) >= MANY_FILES and _syncfs_reports_errors() and libc.syncfs(folder):
        return
    if sys.platform != "darwin":
        for path in paths:
            sync_path(path, dir_fd=folder)
    elif paths:  # there `fsync` hands a file to the drive, and one `sync` empties the drive's cache
        for path in paths:
            with opened(path, dir_fd=folder) as fd:
                os.fsync(fd)
        sync(folder)


def _syncfs_reports_errors() -> bool:
    version = os.uname().release.replace("-", ".").split(".")[:2]
    return _LINUX and all(map(str.isdigit, version)) and tuple(map(int, version)) >= (5, 8)


def start_writeback(fd: int, offset: int = 0, length: int = 0) -> None:
    """Let the disk work while we do. This promises nothing; `sync` must follow."""
    libc.start_writeback(fd, offset, length)


def start_reading(fd: int, length: int) -> None:
    """Have the start of a file brought into the page cache, without waiting for it."""
    if sys.platform == "linux":
        os.posix_fadvise(fd, 0, length, os.POSIX_FADV_WILLNEED)


def extend(fd: int, size: int) -> None:
    """Grow a file with real blocks, so that filling it in later cannot run out of space."""
    start = os.fstat(fd).st_size
    if size > start and not libc.allocate(fd, start, size - start, keep_size=False):
        os.lseek(fd, start, os.SEEK_SET)
        for offset in range(start, size, 1 << 20):
            write_all(fd, bytes(min(1 << 20, size - offset)))


def reserve(fd: int, offset: int, length: int) -> None:
    """Set blocks aside past the end of a file, where the filesystem can."""
    libc.allocate(fd, offset, length, keep_size=True)


def clone(source: int, target: int) -> bool:
    """Share the source's blocks copy-on-write, and return whether the filesystem could."""
    if _LINUX:
        try:
            fcntl.ioctl(target, 0x40049409, source)  # FICLONE
        except OSError:
            return False
    return _LINUX


def rename(source: AnyPath, target: AnyPath) -> None:
    """Rename a file atomically. The new name is durable only once its folder is synced."""
    os.rename(source, target)


def link_if_absent(source: str, target: str) -> bool:
    """Give a file a second name unless that is taken. Unlike a lock, this is atomic on NFS too."""
    try:
        os.link(source, target)
    except FileExistsError:
        return False
    return True


def try_flock(fd: int, *, exclusive: bool) -> bool:
    """Take an `flock` if it is free, and say whether it was. Either kind needs read access only."""
    try:
        fcntl.flock(fd, (fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH) | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def unflock(fd: int) -> None:
    fcntl.flock(fd, fcntl.LOCK_UN)


# Byte locks that belong to an open file (OFD locks). Unlike POSIX's own, they don't vanish
# when the process closes some other descriptor of the file, and threads can contend for them.
if sys.platform == "linux":
    _SET, _GET = fcntl.F_OFD_SETLK, fcntl.F_OFD_GETLK
    _flock = struct.Struct("hhqqi4x")
    _FIELDS = (0, 2, 3)  # of the type, the start and the length

    def _request(kind: int, start: int, length: int) -> bytes:
        return _flock.pack(kind, os.SEEK_SET, start, length, 0)
else:
    _SET, _GET = 90, 92
    _flock = struct.Struct("qqihh")
    _FIELDS = (3, 0, 1)

    def _request(kind: int, start: int, length: int) -> bytes:
        return _flock.pack(start, length, 0, kind, os.SEEK_SET)


def try_lock_range(fd: int, start: int, length: int, *, exclusive: bool) -> bool:
    try:
        fcntl.fcntl(
            fd, _SET, _request(fcntl.F_WRLCK if exclusive else fcntl.F_RDLCK, start, length)
        )
    except BlockingIOError:
        return False
    return True


def unlock_range(fd: int, start: int, length: int) -> None:
    fcntl.fcntl(fd, _SET, _request(fcntl.F_UNLCK, start, length))


def locked_range(fd: int, start: int, length: int) -> range | None:
    """Return the range of any one lock that another open file holds within these bytes."""
    reply = _flock.unpack(fcntl.fcntl(fd, _GET, _request(fcntl.F_WRLCK, start, length)))
    kind, first, count = (reply[field] for field in _FIELDS)
    return None if kind == fcntl.F_UNLCK else range(first, first + count if count else 2**63)


def has_writer(fd: int) -> bool | None:
    """Say whether anyone on this host has the file open or mapped for writing; None if unknown.

    The kernel grants a read lease only on a file without writers, and only to its owner. NFS 4
    and SMB also refuse one that their server has not delegated, so there True may be false.
    """
    if not hasattr(fcntl, "F_SETLEASE"):
        return None
    try:
        # Should a writer arrive before we let go, the kernel signals us. Its default, SIGIO,
        # kills; SIGURG is ignored.
        fcntl.fcntl(fd, fcntl.F_SETSIG, 23)
        fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_RDLCK)
    except OSError as error:
        return True if error.errno == errno.EAGAIN else None
    fcntl.fcntl(fd, fcntl.F_SETLEASE, fcntl.F_UNLCK)
    return False


def remove_all(path: str, removed: Callable[[int], object] = lambda _: None) -> None:
    """Remove as much as possible, passing on each file's size; then raise the first error."""
    errors: list[OSError] = []
    folders: list[str] = []
    pending = [path]
    while pending:
        current = pending.pop()
        try:
            status = os.lstat(current)
            if not stat.S_ISDIR(status.st_mode):
                os.unlink(current)
                removed(status.st_size)
                continue
            folders.append(current)
            if status.st_uid == os.geteuid() and ~status.st_mode & 0o700:
                os.chmod(current, status.st_mode | 0o700)
            if os.access(current, os.R_OK):  # an unreadable folder may still be empty
                pending += [f"{current}/{name}" for name in os.listdir(current)]
        except FileNotFoundError:
            pass
        except OSError as error:
            errors.append(error)
    for folder in reversed(folders):
        try:
            os.rmdir(folder)
        except FileNotFoundError:
            pass
        except OSError as error:
            errors.append(error)
    if errors:
        raise errors[0]


def total_size(path: str) -> int:
    """Return the bytes in a file, or in all the files under a folder."""
    total = 0
    for folder, _, files in os.walk(path) if os.path.isdir(path) else [("", [], [path])]:
        for name in files:
            with suppress(OSError):
                total += os.lstat(os.path.join(folder, name)).st_size
    return total
