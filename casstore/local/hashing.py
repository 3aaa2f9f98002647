"""Every stream is hashed here, with BLAKE3, in bounded memory and on every core."""

import errno
import mmap
import os
import sys
from collections.abc import Callable, Generator
from contextlib import closing
from functools import cache

from blake3 import blake3

from .. import events
from ..formats.codecs import Emit
from ..model.ids import ObjectId
from ..posix import disk
from ..posix.interrupts import checkpoint

Stream = Callable[[Emit], object]
"""A stream passes some bytes, piece by piece, to the function that it is given."""

LARGE = 1 << 20
"""Below this many bytes, starting threads costs more than they save."""

_WINDOW = 32 << 20
_BUFFER = 4 << 20
_MADV_POPULATE_READ = 22


@cache
def _cores() -> int:
    usable = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
    return min(usable or 1, 16)  # more threads would only wait for memory


class Digest:
    """A digest has the hash and size of the bytes so far. It starts threads once they are many."""

    def __init__(self) -> None:
        self.size = 0
        self._start = bytearray()
        self._hasher: blake3 | None = None

    @property
    def id(self) -> ObjectId:
        return ObjectId((self._hasher or blake3(self._start)).hexdigest())

    def update(self, data: bytes | memoryview) -> None:
        self.size += len(data)
        if self.size < LARGE:
            self._start += data
        else:
            # `blake3.AUTO` has a global pool, which outlives the call and hangs a forked child.
            self._hasher = self._hasher or blake3(self._start, max_threads=_cores())
            self._hasher.update(data)


def hash_stream(stream: Stream) -> tuple[ObjectId, int]:
    """Return the hash and the size of a stream, and report the progress."""
    digest = Digest()

    def update(data: bytes | memoryview) -> None:
        for start in range(0, len(data), _WINDOW):
            with memoryview(data)[start : start + _WINDOW] as window:
                checkpoint()
                digest.update(window)
                events.advance(len(window))

    stream(update)
    return digest.id, digest.size


def stream_of(pieces: Generator[bytes | memoryview, None, None]) -> Stream:
    def stream(emit: Emit) -> None:
        with closing(pieces):
            for piece in pieces:
                emit(piece)

    return stream


def hash_file(path: str) -> tuple[ObjectId, int]:
    """Return the hash and the size of an object, or of a staged file."""
    with disk.opened(path, os.O_NONBLOCK) as fd:
        return hash_stream(stream_of(map_pieces(fd, 0, os.fstat(fd).st_size)))


def read_pieces(fd: int, start: int, end: int) -> Generator[memoryview, None, None]:
    """Read a range of a file, or as much of it as is there. Each piece is valid until the next."""
    buffer = memoryview(bytearray(min(_BUFFER, end - start)))
    while start < end and (count := os.preadv(fd, [buffer[: end - start]], start)):
        yield buffer[:count]
        start += count


def map_pieces(fd: int, start: int, end: int) -> Generator[memoryview, None, None]:
    """Yield a range of a file without copying it. Nobody may truncate the file meanwhile.

    `start` must be a multiple of the page size.
    """
    for offset in range(start, end, _WINDOW):
        length = min(_WINDOW, end - offset)
        if length >= LARGE and (window := _mapped(fd, offset, length)):
            with window, memoryview(window) as piece:
                yield piece
        else:
            yield from read_pieces(fd, offset, offset + length)


def _mapped(fd: int, offset: int, length: int) -> mmap.mmap | None:
    """Map a range of a file, or return None. A plain read then works, or says why not."""
    if sys.platform != "linux":
        return None
    try:
        window = mmap.mmap(fd, length, prot=mmap.PROT_READ, offset=offset)
        window.madvise(_MADV_POPULATE_READ)  # a bad sector is an error here, and SIGBUS later
    except ValueError:
        return None
    except OSError as error:
        if error.errno not in (errno.EINVAL, errno.EFAULT, errno.ENODEV):
            raise
        return None
    return window
