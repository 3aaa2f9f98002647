"""An object is cut where its content says, so an edit changes only the chunks that it touches.

Dropping a record from an index of offsets changes every later offset, but only one of the
differences between neighbours. So a rising array of integers is cut by its differences. A chunk's
*content* is those differences, or else just its bytes, and its id is the hash of its content.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

import numpy as np
from blake3 import blake3
from pyfastcdc import FastCDC

from ...errors import Error
from ...formats.arrays import Layout
from ...local.hashing import Digest
from ...model.ids import ObjectId
from ...model.manifest import Entry
from ...posix.interrupts import checkpoint

Buffer = bytes | bytearray | memoryview
Read = Callable[[int, int], Buffer]
"""A `Read` returns as many of an object's bytes as it is asked for, from an offset."""

# Chunks come to about 50 KiB, and a small edit to a token file changes 70 to 90 KiB of them. Larger
# ones would send more for each edit; smaller ones would compress worse and lengthen the recipe.
SMALLEST, _AIM, LARGEST = 16 << 10, 44 << 10, 256 << 10
_WINDOW = 4 << 20


class Items(NamedTuple):
    """This says that an object is an array whose items, of `width` bytes, begin at `start`."""

    start: int
    width: int
    are_integers: bool

    @classmethod
    def of(cls, entry: Entry) -> Items | None:
        with suppress(Error, KeyError, TypeError, ValueError):
            layout = Layout.of(entry.attributes)
            if layout.size == entry.size and layout.offset <= LARGEST and layout.dtype.itemsize:
                are_integers = layout.dtype.kind in "iumM" and layout.dtype.str[0] == "<"
                return cls(layout.offset, layout.dtype.itemsize, are_integers)
        return None


class Chunk(NamedTuple):
    id: ObjectId
    start: int
    size: int
    width: int = 0
    """If this is not 0, the content is the differences between integers of so many bytes."""
    base: int = 0
    """This is the integer before the chunk's first, from which the first difference is taken."""

    @property
    def end(self) -> int:
        return self.start + self.size

    def has(self, content: Buffer) -> bool:
        return len(content) == self.size and blake3(content).hexdigest() == self.id

    def content_of(self, data: Buffer) -> Buffer | None:
        """Return the content of an object's bytes at this place, or None if they are not these."""
        if len(data) != self.size:
            return None
        content = _differences(data, self.width, self.base)
        return content if self.has(content) else None

    def bytes_of(self, content: Buffer) -> Buffer:
        if not self.width:
            return content
        items = np.cumsum(np.frombuffer(content, kind := f"<u{self.width}"), dtype=kind)
        items += items.dtype.type(self.base)
        return items.view(np.uint8).data


def _differences(data: Buffer, width: int, base: int) -> Buffer:
    """Unsigned integers wrap around, so this can be undone whatever the values are."""
    if not width:
        return data
    items = np.frombuffer(data, f"<u{width}")
    return np.diff(items, prepend=items.dtype.type(base)).view(np.uint8).data


def cut(read: Read, size: int, items: Items | None) -> tuple[ObjectId, list[Chunk]]:
    """Return the hash of an object, and its chunks. An array's header is cut off first."""
    items = items or _guess_index(read, size)
    digest, start = Digest(), items.start if items else 0
    width = items.width if items and _is_rising(read, items) else 0
    chunks = [*_chunks(read, 0, start, 0, digest), *_chunks(read, start, size, width, digest)]
    return digest.id, chunks


def _guess_index(read: Read, size: int) -> Items | None:
    """Recognise a file of offsets that has no dtype. They are taken to end where the file does.

    Nearly every step must rise, as a wrong guess would hide what an insertion has only moved.
    """
    for width in (4, 8):
        data = read(size % width, SMALLEST)
        sample = np.frombuffer(data, f"<i{width}", len(data) // width)
        if np.count_nonzero(sample[1:] > sample[:-1]) > 0.9 * len(sample):
            return Items(size % width, width, True)
    return None


def _is_rising(read: Read, items: Items) -> bool:
    """Judge by the first items alone, so that every version of an array is judged alike."""
    if not items.are_integers or items.width not in (4, 8):
        return False
    data = read(items.start, LARGEST)
    sample = np.frombuffer(data, f"<i{items.width}", len(data) // items.width)
    steps = np.diff(sample)
    return bool(np.count_nonzero(steps < 0) * 50 < np.count_nonzero(steps > 0))


def _chunks(read: Read, start: int, end: int, width: int, digest: Digest) -> Iterator[Chunk]:
    cutter, base = FastCDC(_AIM, min_size=SMALLEST, max_size=LARGEST, normalized_chunking=1), 0
    while start < end:
        checkpoint()
        window = memoryview(read(start, wanted := min(_WINDOW, end - start)))
        if len(window) < wanted:  # the file is cut short, which its hash will show
            return
        content, at = memoryview(_differences(window, width, base)), 0
        # A chunk that might reach past the window is left for the next window.
        while len(window) - at >= (1 if start + len(window) == end else LARGEST):
            size = next(cutter.cut_buf(content[at : at + LARGEST])).length
            size -= size % (width or 1)
            id = ObjectId(blake3(content[at : at + size]).hexdigest())
            yield Chunk(id, start + at, size, width, base)
            at += size
            base = int.from_bytes(window[at - width : at], "little")
        digest.update(window[:at])
        start += at
