"""A recipe lists an object's chunks, and says where each one is. Recipes are untrusted.

It comes in pages, so that a small read of a huge object needs little of it. All is little-endian:

    head    "casstore recipe 1\\n", the object's size, where its differences start and their width,
            its 32 least hooks, and for each page: where its chunks end, their number, the hash
            of its list, and the length and hash of its places
    page    list:   each chunk's id, then each size, then each base if there are differences
            places: in a packed recipe only, a frame of each chunk's pack, offset and length, and
                    then the packs' names

The list is hashed apart from the places, because repacking changes only the places. The index has
the hash of the head, so every chunk can be checked without the rest of its object.
"""

from __future__ import annotations

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate
from typing import NamedTuple

from ...model.ids import ObjectId, object_id
from .. import blobs
from ..places import Span
from . import frames
from .cutting import LARGEST, SMALLEST, Buffer, Chunk

_MAGIC = b"casstore recipe 1\n"
_HOOKS, _HOOK_DIGITS = 32, 16
_START = struct.Struct(f"<{len(_MAGIC)}sQQB{_HOOKS * _HOOK_DIGITS // 2}sI")
_ROW = struct.Struct("<QI32sI32s")
_PLACE = struct.Struct("<III")
_PAGE = 1024  # chunks, which make a page of 40 KiB for 75 MiB of the object
_MAX_PLACES = _PAGE * (_PLACE.size + 80)
MAX_HEAD = 16 << 20  # enough for 15 TiB


def hooks_of(chunks: Iterable[Chunk]) -> list[str]:
    """Return the starts of the chunks' ids, in order.

    Objects that share many chunks are likely to share their least hooks. So an index of those few
    finds similar objects, at a small part of the cost of an index of all chunks.
    """
    return sorted({chunk.id[:_HOOK_DIGITS] for chunk in chunks})


class Piece(NamedTuple):
    """A piece is a chunk with its place: a frame in a pack, or a range of the object's own file."""

    chunk: Chunk
    span: Span
    is_framed: bool

    @property
    def size(self) -> int:
        return self.chunk.size

    def accept(self, data: Buffer) -> Buffer | None:
        """Return the chunk's content, or None if these are not the span's bytes."""
        if not self.is_framed:
            return self.chunk.content_of(data)
        content = frames.decode(data, self.size)
        return content if content is not None and self.chunk.has(content) else None


def pack(chunks: Sequence[Chunk], places: Mapping[ObjectId, Span] | None) -> tuple[bytes, bytes]:
    """Return a recipe's head, and its pages. Without `places`, the object is a whole file."""
    coded = next((chunk for chunk in chunks if chunk.width), Chunk(ObjectId(""), 0, 0))
    rows, pages = [], []
    for first in range(0, len(chunks), _PAGE):
        page = chunks[first : first + _PAGE]
        numbers = [chunk.size for chunk in page] + [chunk.base for chunk in page if coded.width]
        listed = bytes.fromhex("".join(chunk.id for chunk in page))
        listed += struct.pack(_numbers(len(page), coded.width), *numbers)
        placed = b"" if places is None else _pack_places([places[chunk.id] for chunk in page])
        rows.append(_ROW.pack(page[-1].end, len(page), _hash(listed), len(placed), _hash(placed)))
        pages += [listed, placed]
    hooks = bytes.fromhex("".join(hooks_of(chunks)[:_HOOKS]))
    start = _START.pack(_MAGIC, chunks[-1].end, coded.start, coded.width, hooks, len(rows))
    return start + b"".join(rows), b"".join(pages)


def _numbers(count: int, width: int) -> str:
    return f"<{count}I{count if width else 0}Q"


def _hash(data: Buffer) -> bytes:
    return bytes.fromhex(object_id(bytes(data)))


def _pack_places(spans: list[Span]) -> bytes:
    packs = {file: at for at, file in enumerate(dict.fromkeys(span.file for span in spans))}
    rows = b"".join(_PLACE.pack(packs[file], offset, length) for file, offset, length in spans)
    return frames.encode(rows + "\n".join(packs).encode(), _PLACE.size)


class Page(NamedTuple):
    """This is a page as the head describes it. It has the chunks from `start` to `end`."""

    start: int
    end: int
    chunks: int
    span: Span
    list_length: int
    hashes: bytes

    @property
    def size(self) -> int:
        return self.span.length

    def accept(self, data: Buffer) -> Buffer | None:
        found = _hash(data[: self.list_length]) + _hash(data[self.list_length :])
        return data if found == self.hashes else None


@dataclass(frozen=True)
class Head:
    length: int
    size: int
    coded_from: int
    width: int
    hooks: list[str]
    pages: list[Page]

    @classmethod
    def parse(cls, data: Buffer, file: str) -> Head:
        """Read the head that `data` starts with. `file` is the name of the recipe's file."""
        try:
            magic, size, coded_from, width, hooks, count = _START.unpack_from(data)
            length = _START.size + count * _ROW.size
            rows = [_ROW.unpack_from(data, at) for at in range(_START.size, length, _ROW.size)]
        except struct.error:
            raise blobs.malformed("recipe") from None
        pages, start, offset = [], 0, length
        for end, chunks, listed, places_length, placed in rows:
            list_length = 32 * chunks + struct.calcsize(_numbers(min(chunks, _PAGE), width))
            # Only a header and a last chunk are short, so an object's size limits its recipe's.
            if (
                not (chunks == _PAGE or (0 < chunks < _PAGE and end == size))
                or not max(1, (chunks - 3) * (SMALLEST - width)) <= end - start <= chunks * LARGEST
                or places_length > _MAX_PLACES
            ):
                raise blobs.malformed("recipe")
            span = Span(file, offset, list_length + places_length)
            pages.append(Page(start, end, chunks, span, list_length, listed + placed))
            start, offset = end, span.end
        if magic != _MAGIC or start != size or not pages or width not in (0, 4, 8):
            raise blobs.malformed("recipe")
        named = hooks.hex(" ", _HOOK_DIGITS // 2).split()
        return cls(length, size, coded_from, width, [h for h in named if h.strip("0")], pages)

    def pages_for(self, wanted: range) -> list[Page]:
        first = bisect_right(self.pages, wanted.start, key=lambda page: page.end)
        return self.pages[first : bisect_left(self.pages, wanted.stop, key=lambda p: p.start)]


class Listing:
    """A listing is a page that has been read. `whole` names the object's file, if it has one."""

    def __init__(self, head: Head, page: Page, data: Buffer, whole: str | None) -> None:
        self._head, self._whole, count = head, whole, page.chunks
        self._ids = bytes(data[: 32 * count]).hex()
        numbers = struct.unpack_from(_numbers(count, head.width), data, 32 * count)
        sizes, self._bases = numbers[:count], numbers[count:]
        self._starts = list(accumulate(sizes, initial=page.start))
        if self._starts[-1] != page.end or not 0 < min(sizes) <= max(sizes) <= LARGEST:
            raise blobs.malformed("recipe")
        self._spans = [] if whole else _parse_places(data[page.list_length :], sizes)

    def pieces(self, wanted: range) -> list[Piece]:
        """Return the pieces that hold any of these bytes of the object."""
        starts = self._starts
        first = max(0, bisect_right(starts, wanted.start) - 1)
        stop = min(bisect_left(starts, wanted.stop), len(starts) - 1)
        return [self._piece(at) for at in range(first, stop)]

    def _piece(self, at: int) -> Piece:
        start, end = self._starts[at : at + 2]
        chunk = Chunk(ObjectId(self._ids[64 * at : 64 * at + 64]), start, end - start)
        if (width := self._head.width) and start >= self._head.coded_from:
            chunk = chunk._replace(width=width, base=self._bases[at])
            if chunk.size % width or chunk.base >> 8 * width:
                raise blobs.malformed("recipe")
        if self._whole:
            return Piece(chunk, Span(self._whole, start, chunk.size), False)
        return Piece(chunk, self._spans[at], True)


def _parse_places(frame: Buffer, sizes: Sequence[int]) -> list[Span]:
    data, length = bytes(frames.decode(frame, _MAX_PLACES) or b""), len(sizes) * _PLACE.size
    packs = data[length:].decode("latin-1").split("\n")
    if all(map(blobs.is_pack, packs)):
        rows = zip(_PLACE.iter_unpack(data[:length]), sizes, strict=True)
        spans = [
            Span(packs[pack], offset, length)
            for (pack, offset, length), size in rows
            if pack < len(packs) and 0 < length <= size + 1
        ]
        if len(spans) == len(sizes):
            return spans
    raise blobs.malformed("recipe")
