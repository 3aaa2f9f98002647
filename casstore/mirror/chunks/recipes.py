"""A recipe lists an object's chunks, and says where each one is. Recipes are untrusted.

It comes in pages, so that a small read of a huge object needs little of it. A page ends where its
chunks' ids say, so an edit changes only the pages that it touches, and a new version *borrows* the
others: it points to them in the files of earlier recipes. All is little-endian:

    head    "casstore recipe 1\\n", the object's size, where its differences start and their width,
            its 32 least sample hashes, the number of pages, and the number of other files
            for each page: where its chunks end, their number, the hash of its list, the length
                    and hash of its places, its file, and its offset there; file 0 is the rest
                    of this one, after the head
            for each other file: its id, its token's two parts, and its length
    page    list:   each chunk's id, then each size, then each base if there are differences
            places: in a packed recipe only, a frame of each chunk's pack, offset and length, and
                    then the packs' names

The list is hashed apart from the places, because repacking changes only the places. The index has
the hash of the head, so every chunk can be checked without the rest of its object.
"""

from __future__ import annotations

import struct
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from ...model.ids import ObjectId, object_id
from .. import blobs
from ..object_record import Span, is_size
from . import frames
from .cutting import LARGEST, SMALLEST, Buffer, Chunk

_MAGIC = b"casstore recipe 1\n"
_SAMPLES, _SAMPLE_DIGITS = 32, 16
_START = struct.Struct(f"<{len(_MAGIC)}sQQB{_SAMPLES * _SAMPLE_DIGITS // 2}sII")
_ROW = struct.Struct("<QH32sI32sIQ")
_FILE = struct.Struct("<32sQ8sQ")
_PLACE = struct.Struct("<III")
_FEWEST, _MOST = 32, 4096  # chunks in a page; each takes about 42 bytes
_MAX_PLACES = _MOST * (_PLACE.size + 80)
MAX_HEAD = 16 << 20  # enough for 8 TiB


def sample_hashes(chunks: Iterable[Chunk]) -> list[str]:
    """Return the starts of the chunks' ids, in order.

    Objects that share many chunks are likely to share their least sample hashes. So an index of
    those few finds similar objects, at a small part of the cost of an index of all chunks.
    """
    return sorted({chunk.id[:_SAMPLE_DIGITS] for chunk in chunks})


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


def pack(
    chunks: Sequence[Chunk],
    places: Mapping[ObjectId, Span] | None,
    bases: Iterable[Head] = (),
) -> tuple[bytes, bytes]:
    """Return a recipe's head, and those of its pages that none of the `bases` has.

    Without `places`, the object is a whole file.
    """
    coded = next((chunk for chunk in chunks if chunk.width), Chunk(ObjectId(""), 0, 0))
    offered = {page.hashes: (page.span, head.files) for head in bases for page in head.pages}
    files: dict[Span, int] = {}
    rows, pages = [], bytearray()
    for page in _pages(chunks):
        numbers = [chunk.size for chunk in page] + [chunk.base for chunk in page if coded.width]
        listed = bytes.fromhex("".join(chunk.id for chunk in page))
        listed += struct.pack(_numbers(len(page), coded.width), *numbers)
        placed = b"" if places is None else _pack_places([places[chunk.id] for chunk in page])
        # Readers refuse pages that overlap, so each is borrowed at most once.
        if loan := offered.pop(_hash(listed) + _hash(placed), None):
            span, whole_files = loan
            where = files.setdefault(whole_files[span.file], len(files) + 1), span.offset
        else:
            where = 0, len(pages)
            pages += listed + placed
        rows.append((page[-1].end, len(page), _hash(listed), len(placed), _hash(placed), *where))
    samples = bytes.fromhex("".join(sample_hashes(chunks)[:_SAMPLES]))
    head = _START.pack(
        _MAGIC, chunks[-1].end, coded.start, coded.width, samples, len(rows), len(files)
    )
    head += b"".join([*(_ROW.pack(*row) for row in rows), *map(_pack_file, files)])
    return head, bytes(pages)


def _pages(chunks: Sequence[Chunk]) -> Iterator[Sequence[Chunk]]:
    """Split chunks into pages. A larger object gets longer pages, to keep its head short."""
    fewest = _FEWEST
    while len(chunks) >= 8 * fewest**2 and 8 * fewest < _MOST:
        fewest *= 4
    first = 0
    for stop, chunk in enumerate(chunks, 1):
        is_boundary = stop - first >= fewest and int(chunk.id[-4:], 16) % fewest == 0
        if is_boundary or stop - first == 8 * fewest or stop == len(chunks):
            yield chunks[first:stop]
            first = stop


def _pack_file(file: Span) -> bytes:
    generation, _, digits = file.file.rpartition(".")[2].partition("-")
    id = bytes.fromhex(blobs.id_in(file.file))
    return _FILE.pack(id, int(generation), bytes.fromhex(digits), file.length)


def _parse_file(id: bytes, generation: int, digits: bytes, length: int) -> Span:
    return Span(blobs.file_name(id.hex(), f"{generation}-{digits.hex()}"), 0, length)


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

    @property
    def key(self) -> str:
        """This names the page's bytes, wherever they lie."""
        return object_id(self.hashes)

    def without_places(self) -> Page:
        """Return the page that a plain mirror would have for the same chunks."""
        span = self.span._replace(length=self.list_length)
        return self._replace(span=span, hashes=self.hashes[:32] + _hash(b""))

    def accept(self, data: Buffer) -> Buffer | None:
        found = _hash(data[: self.list_length]) + _hash(data[self.list_length :])
        return data if found == self.hashes else None


@dataclass(frozen=True)
class Head:
    length: int
    size: int
    coded_from: int
    width: int
    samples: list[str]
    pages: list[Page]
    files: dict[str, Span]
    """This has the whole of the recipe's own file, and of each that it borrows pages from."""

    @classmethod
    def parse(cls, data: Buffer, file: Span) -> Head:
        """Read the head that `data` starts with. `file` is the whole of the recipe's file."""
        try:
            magic, size, coded_from, width, samples, count, others = _START.unpack_from(data)
            middle = _START.size + count * _ROW.size
            length = middle + others * _FILE.size
            rows = [_ROW.unpack_from(data, at) for at in range(_START.size, middle, _ROW.size)]
            files = [file]
            for at in range(middle, length, _FILE.size):
                files.append(_parse_file(*_FILE.unpack_from(data, at)))
        except struct.error:
            raise blobs.malformed("recipe") from None
        pages, start, own_end = [], 0, length
        for end, chunks, listed, places_length, placed, number, offset in rows:
            # Only a header and a last chunk are short, so an object's size limits its recipe's.
            if (
                not (_FEWEST if end < size else 1) <= chunks <= _MOST
                or not max(1, (chunks - 3) * (SMALLEST - width)) <= end - start <= chunks * LARGEST
                or places_length > _MAX_PLACES
                or number > others
            ):
                raise blobs.malformed("recipe")
            list_length = 32 * chunks + struct.calcsize(_numbers(chunks, width))
            offset += 0 if number else length
            span = Span(files[number].file, offset, list_length + places_length)
            if span.end > files[number].length:
                raise blobs.malformed("recipe")
            pages.append(Page(start, end, chunks, span, list_length, listed + placed))
            start, own_end = end, own_end if number else span.end
        spans = sorted(page.span for page in pages)
        if (
            (magic, start, own_end) != (_MAGIC, size, file.length)
            or not pages
            or width not in (0, 4, 8)
            or not all(is_size(each.length) and blobs.token_in(each.file) for each in files[1:])
            or any(a.file == b.file and a.end > b.offset for a, b in pairwise(spans))
        ):
            raise blobs.malformed("recipe")
        named = [
            sample for sample in samples.hex(" ", _SAMPLE_DIGITS // 2).split() if sample.strip("0")
        ]
        return cls(length, size, coded_from, width, named, pages, {f.file: f for f in files})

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
