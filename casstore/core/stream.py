"""`artifact.stream` gives a member of a remote artifact as a file, which fetches what is read."""

import errno
import io
import operator
import os

from ..model.manifest import Entry
from .parts import Parts

_PEEK = 8 << 10


class Stream(io.BufferedIOBase):
    """This file is read-only and seekable. Like any file, it has one position for all threads."""

    mode = "rb"

    def __init__(self, parts: Parts, entry: Entry) -> None:
        self._parts: Parts | None = parts
        self._size, self._position = entry.size, 0
        self._peeked = 0, b""  # with its offset
        self._name = entry.name

    def __repr__(self) -> str:
        return f"<casstore stream {self._name!r}>"

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._parts, self._peeked = None, (0, b"")
        super().close()

    def _open_parts(self) -> Parts:
        if self._parts is None:
            raise ValueError("I/O operation on closed file")
        return self._parts

    def seek(self, offset: int, whence: int = os.SEEK_SET, /) -> int:
        self._open_parts()
        origins = {os.SEEK_SET: 0, os.SEEK_CUR: self._position, os.SEEK_END: self._size}
        if whence not in origins:
            raise ValueError(f"whence value {whence} unsupported")
        if (position := origins[whence] + operator.index(offset)) < 0:
            raise OSError(errno.EINVAL, os.strerror(errno.EINVAL))
        self._position = position
        return position

    def _at_position(self, size: int) -> bytes:
        parts, start = self._open_parts(), self._position
        offset, peeked = self._peeked
        have = peeked[start - offset :][:size] if start >= offset else b""
        wanted = range(start + len(have), min(start + size, self._size))
        return have + parts.read([wanted]) if wanted else have

    def read(self, size: int | None = -1, /) -> bytes:
        data = self._at_position(self._size if size is None or size < 0 else size)
        self._position += len(data)
        return data

    def read1(self, size: int = -1, /) -> bytes:
        return self.read(_PEEK if size < 0 else size)

    def peek(self, size: int = 0, /) -> bytes:
        """Return some bytes without moving on. `readline` needs this to be fast."""
        offset, peeked = self._peeked
        if not offset <= self._position < offset + len(peeked):
            offset, peeked = self._peeked = self._position, self._at_position(_PEEK)
        return peeked[self._position - offset :]
