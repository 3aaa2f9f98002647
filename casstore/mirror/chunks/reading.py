"""This is the one way to read an object's chunks, from packs or from the object's own file."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate
from typing import NamedTuple, Protocol

from ...errors import Corrupt
from ...model.ids import ObjectId, object_id, short
from ...posix import threads
from ...posix.interrupts import checkpoint
from .. import blobs
from ..backends.base import Backend
from ..object_record import ObjectRecord, Span
from . import ranges, recipes
from .cutting import LARGEST, Buffer, Chunk
from .recipes import Head, Listing, Page, Piece

_READ_AT_ONCE = 16 << 10  # a recipe this short comes in one request, with its head
_LISTINGS = 32
_SLAB = 1 << 30  # the pieces of so many bytes take 9 MiB


class Keeper(Protocol):
    """A keeper has bytes that need not be fetched. What it gives is checked, so it may be wrong."""

    keeps: bool
    """Whether it takes more. If not, what was fetched need not be held on to for it."""

    def get(self, key: str, /) -> Buffer | None: ...

    def keep(self, fetched: Mapping[str, Buffer]) -> None: ...


class _HeadSpan(NamedTuple):
    span: Span
    size: int
    id: str

    def accept(self, data: Buffer) -> Buffer | None:
        return data if object_id(bytes(data[: self.size])) == self.id else None


class Recipe:
    """This is the recipe of one object in a mirror. Its pages are read as they are needed."""

    def __init__(
        self, backend: Backend, id: str, record: ObjectRecord, keeper: Keeper | None = None
    ) -> None:
        file = record.recipe
        assert file
        if file.head_length > recipes.MAX_HEAD:
            raise blobs.malformed("recipe")
        self._backend, self._keeper = backend, keeper
        self._whole = None if file.packed else blobs.file_name(id, record.token)
        self._listings: dict[Page, Listing] = {}
        span = Span(file.name, 0, file.length if file.length <= _READ_AT_ONCE else file.head_length)
        (self._start,) = self._read({_HeadSpan(span, file.head_length, file.id): file.id}).values()
        self.head = Head.parse(self._start[: file.head_length], Span(file.name, 0, file.length))
        if self.head.size != record.size:
            raise blobs.malformed("recipe")

    def _read(self, keys: Mapping[ranges.W, str]) -> dict[ranges.W, Buffer]:
        """Read spans of the recipe's files, each of which the keeper may have under its key."""
        found = {}
        for each, key in keys.items():
            kept = self._keeper.get(key) if self._keeper else None
            if kept is not None and each.accept(kept) is not None:
                found[each] = kept
        for run in ranges.runs(keys.keys() - found.keys()):
            fetched = dict(ranges.read(self._backend, run))
            if self._keeper:
                self._keeper.keep({keys[each]: data for each, data in fetched.items()})
            found.update(fetched)
        return found

    def pieces(self, wanted: Sequence[range]) -> list[Piece]:
        """Return the pieces that hold any of these ranges, which must be in order, each once."""
        pages = [(each, page) for each in wanted if each for page in self.head.pages_for(each)]
        listings = self._load({page for _, page in pages})
        found = (piece for each, page in pages for piece in listings[page].pieces(each))
        return list(dict.fromkeys(found))

    def slabs(self, size: int = _SLAB) -> Iterator[list[Piece]]:
        """Yield all the pieces in order, in lists that hold about `size` bytes of the object."""
        start = 0
        while start < self.head.size:
            yield (pieces := self.pieces([range(start, start + size)]))
            start = pieces[-1].chunk.end

    def __iter__(self) -> Iterator[Piece]:
        return (piece for slab in self.slabs() for piece in slab)

    def _load(self, pages: set[Page]) -> dict[Page, Listing]:
        known = self._listings  # another thread may put a new one in its place
        if unknown := pages - known.keys():
            early = {p: p.accept(self._start[p.span.offset : p.span.end]) for p in unknown}
            data = {page: found for page, found in early.items() if found is not None}
            data |= self._read({page: page.key for page in unknown - data.keys()})
            kept = known if len(known) < _LISTINGS else {p: known[p] for p in pages - unknown}
            read = {p: Listing(self.head, p, data[p], self._whole) for p in unknown}
            known = self._listings = kept | read
        return known


Deliver = Callable[[Chunk, Buffer], object]


def gather(
    backend: Backend,
    pieces: Iterable[Piece],
    deliver: Deliver,
    keeper: Keeper | None = None,
    *,
    parallel: bool = True,
) -> int:
    """Deliver the checked bytes of each piece, in any order, and return how many travelled.

    Equal chunks travel once, and those that `keeper` has do not travel.
    """
    equal: dict[ObjectId, list[Piece]] = {}
    for piece in pieces:
        equal.setdefault(piece.chunk.id, []).append(piece)

    def spread(id: ObjectId, content: Buffer) -> None:
        for chunk, _, _ in equal[id]:
            if chunk.size != len(content):
                raise blobs.malformed("recipe")
            deliver(chunk, chunk.bytes_of(content))

    def fetch(run: list[Piece]) -> None:
        fetched: dict[str, Buffer] = {}
        for piece, content in ranges.read(backend, run):
            spread(piece.chunk.id, content)
            if keeper and keeper.keeps:
                fetched[piece.chunk.id] = content
        if keeper:
            keeper.keep(fetched)

    lacking = []
    for id, (piece, *_) in equal.items():
        checkpoint()
        if keeper and (content := keeper.get(id)) is not None and piece.chunk.has(content):
            spread(id, content)
        else:
            lacking.append(piece)
    runs = sorted(ranges.runs(lacking), key=lambda run: run[0].chunk.start)
    for _ in (threads.each if parallel else map)(fetch, runs):
        pass
    return sum(piece.span.length for piece in lacking)


def read_ranges(
    backend: Backend,
    recipe: Recipe,
    wanted: Sequence[range],
    keeper: Keeper | None = None,
    *,
    parallel: bool = True,
) -> bytearray:
    """Return these ranges of an object, joined. They must be in order, and must not overlap."""
    starts = list(accumulate(map(len, wanted), initial=0))
    joined = bytearray(starts[-1])

    def deliver(chunk: Chunk, data: Buffer) -> None:
        at = bisect_right(wanted, chunk.start, key=lambda each: each.stop)
        while at < len(wanted) and (each := wanted[at]).start < chunk.end:
            start, end = max(each.start, chunk.start), min(each.stop, chunk.end)
            offset = starts[at] + start - each.start
            part = memoryview(data)[start - chunk.start : end - chunk.start]
            memoryview(joined)[offset : offset + len(part)] = part
            at += 1

    gather(backend, recipe.pieces(wanted), deliver, keeper, parallel=parallel)
    return joined


def only_piece(id: str, record: ObjectRecord) -> Piece:
    """Return the piece that is the whole of a small object in a pack."""
    assert record.frame
    return Piece(Chunk(ObjectId(id), 0, record.size), record.frame, True)


def read_in_order(
    backend: Backend, id: str, record: ObjectRecord
) -> Generator[bytes | memoryview, None, None]:
    """Yield an object that has a frame or a recipe. Only its chunks are checked, not its id."""
    if record.frame:
        for _, content in ranges.read(backend, [only_piece(id, record)]):
            yield memoryview(content)
        return
    recipe = Recipe(backend, id, record)
    for slab in recipe.slabs(ranges.RUN - LARGEST):
        wanted = range(slab[0].chunk.start, slab[-1].chunk.end)
        yield memoryview(read_ranges(backend, recipe, [wanted], parallel=False))


def read_packed(backend: Backend, id: str, record: ObjectRecord) -> bytes:
    data = b"".join(read_in_order(backend, id, record))
    if object_id(data) != id:
        raise wrong_recipe(backend, id)
    return data


def wrong_recipe(backend: Backend, id: str) -> Corrupt:
    return Corrupt(
        f"the chunks of {short(id)} in {backend.location} make another object",
        advice="run `casstore mirror verify`",
    )
