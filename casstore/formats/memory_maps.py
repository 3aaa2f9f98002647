"""These memory maps hold no file descriptor.

Python's `mmap` keeps a descriptor for each map before 3.13, so a few thousand open arrays
would exhaust the limit. We let it map anonymous pages, which need none, and have libc put the
file in their place. The result is an ordinary `mmap` object that unmaps itself when it dies.
"""

import io
import mmap
import os
import sys
from contextlib import suppress

from ..errors import REPAIR, Corrupt
from ..posix import libc

_WRITABLE = mmap.PROT_READ | mmap.PROT_WRITE
# Without NORESERVE, the kernel refuses a private writable map that is larger than memory.
_PRIVATE = mmap.MAP_PRIVATE | (0x4000 if sys.platform == "linux" else 0x40)
_AT_ONCE = 1 << 17  # pages
_OF_THE_FILE = (0b000, 0b001, 0b101)  # a page's top bits: it is present, swapped, a file's


def read_only(path: str, size: int) -> mmap.mmap:
    """No kind that is mapped can be empty, so an empty file fails as one of the wrong size."""
    pages = mmap.mmap(-1, size or 1, mmap.MAP_PRIVATE, mmap.PROT_READ)
    return _cover(pages, path, "r", mmap.PROT_READ, mmap.MAP_SHARED)


def copy_on_write(path: str, size: int) -> mmap.mmap:
    """Return a map that can be written to without changing the file."""
    pages = mmap.mmap(-1, size or 1, _PRIVATE, _WRITABLE)
    return _cover(pages, path, "r", _WRITABLE, _PRIVATE)


def in_memory(size: int) -> memoryview:
    """Return zeroes that are aligned as a map is."""
    return memoryview(mmap.mmap(-1, size or 1, mmap.MAP_PRIVATE))[:size]


def is_unchanged(pages: mmap.mmap) -> bool:
    """Say whether a copy-on-write map is still all its file's. Say no if nothing can tell."""
    import numpy as np

    first, count = libc.address_of(pages) // mmap.PAGESIZE, -(-len(pages) // mmap.PAGESIZE)
    with suppress(OSError), io.FileIO("/proc/self/pagemap") as file:
        for start in range(0, count, _AT_ONCE):
            size = 8 * min(_AT_ONCE, count - start)
            data = os.pread(file.fileno(), size, 8 * (first + start))
            flags = np.frombuffer(data, np.uint64) >> np.uint64(61)
            if len(data) != size or not np.isin(flags, _OF_THE_FILE).all():
                return False
        return True
    return False


def writable(path: str, size: int) -> mmap.mmap:
    pages = mmap.mmap(-1, size, _PRIVATE, _WRITABLE)
    return _cover(pages, path, "r+", _WRITABLE, mmap.MAP_SHARED)


def detach(pages: mmap.mmap, path: str) -> None:
    """Make a writable map copy-on-write, in place. Arrays over it stay valid."""
    if sys.platform != "linux":  # where the map and the file share one cache
        pages.flush()
    _cover(pages, path, "r", _WRITABLE, _PRIVATE)


def _cover(pages: mmap.mmap, path: str, mode: str, protection: int, flags: int) -> mmap.mmap:
    """Put a file in the place of `pages`.

    To keep it quick, reading a member is not `uninterrupted`. So this uses a file object, since
    Ctrl-C could leak a bare descriptor.
    """
    with io.FileIO(path, mode) as file:
        if file.seek(0, os.SEEK_END) != len(pages):  # a page past the end would be SIGBUS
            raise Corrupt(f"{path} has the wrong size", advice=REPAIR)
        libc.map_over(libc.address_of(pages), len(pages), protection, flags, file.fileno())
    return pages
