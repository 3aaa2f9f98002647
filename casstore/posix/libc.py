"""Python does not wrap these few system calls. Those that only Linux has report their absence."""

import ctypes
import errno
import mmap
import os
import sys
from ctypes import c_char_p, c_int, c_int64, c_size_t, c_uint, c_void_p
from typing import Any

_libc = ctypes.CDLL(None, use_errno=True)
_UNSUPPORTED = (errno.ENOSYS, errno.EOPNOTSUPP, errno.EINVAL)
_AT_FDCWD, _AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS = -100, 0x2000, 0x7FF
_MAP_FIXED = 0x10
_MAP_FAILED = c_void_p(-1).value


def _linux(name: str, *arguments: type) -> Any:
    function = getattr(_libc, name, None) if sys.platform == "linux" else None
    if function is not None:
        function.argtypes = arguments
    return function


_syncfs = _linux("syncfs", c_int)
_sync_file_range = _linux("sync_file_range", c_int, c_int64, c_int64, c_uint)
_fallocate = _linux("fallocate", c_int, c_int, c_int64, c_int64)
_statx = _linux("statx", c_int, c_char_p, c_int, c_uint, c_void_p)
_mmap = _libc.mmap
_mmap.argtypes = (c_void_p, c_size_t, c_int, c_int, c_int, c_int64)
_mmap.restype = c_void_p

_Buffer = c_void_p * 16  # room for a Py_buffer, which starts with the address
_get_buffer = ctypes.PYFUNCTYPE(c_int, ctypes.py_object, c_void_p, c_int)(
    ("PyObject_GetBuffer", ctypes.pythonapi)
)
_release_buffer = ctypes.PYFUNCTYPE(None, c_void_p)(("PyBuffer_Release", ctypes.pythonapi))


def _call(function: Any, *arguments: object) -> bool:
    """Return whether the system offers the call; raise if it does and the call failed."""
    if function is None:
        return False
    while function(*arguments):
        code = ctypes.get_errno()
        if code in _UNSUPPORTED:
            return False
        if code != errno.EINTR:
            raise OSError(code, os.strerror(code))
    return True


def syncfs(fd: int) -> bool:
    return _call(_syncfs, fd)


def start_writeback(fd: int, offset: int, length: int) -> bool:
    return _call(_sync_file_range, fd, offset, length, 2)  # SYNC_FILE_RANGE_WRITE


def allocate(fd: int, offset: int, length: int, *, keep_size: bool) -> bool:
    return _call(_fallocate, fd, int(keep_size), offset, length)  # FALLOC_FL_KEEP_SIZE is 1


def revalidate(path: str, folder: int | None) -> bool:
    """Make a network filesystem fetch a file's status from its server."""
    start = _AT_FDCWD if folder is None else folder
    status = ctypes.create_string_buffer(256)  # room for a struct statx, which nobody reads
    return _call(_statx, start, os.fsencode(path), _AT_STATX_FORCE_SYNC, _STATX_BASIC_STATS, status)


def address_of(pages: mmap.mmap) -> int:
    """Return a map's address. This uses the C API, because ctypes needs a writable buffer."""
    view = _Buffer()
    try:
        _get_buffer(pages, view, 0)
        return view[0] or 0
    finally:
        _release_buffer(view)


def map_over(address: int, length: int, protection: int, flags: int, fd: int) -> None:
    """Replace the pages at `address` with the start of a file."""
    if _mmap(address, length, protection, flags | _MAP_FIXED, fd, 0) == _MAP_FAILED:
        code = ctypes.get_errno()
        raise OSError(code, os.strerror(code))
