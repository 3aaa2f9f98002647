"""Spans that lie together are read with one request, and each is then checked by itself."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from typing import Protocol, TypeVar

from ...model.ids import object_id
from .. import blobs
from ..backends.base import Backend
from ..places import LARGEST_FRAME, Span
from .cutting import Buffer

RUN = 8 << 20
"""A request brings at most about so many bytes, once unpacked. Each thread holds one reply."""

_GAP = 32 << 10  # so many needless bytes take less time than another request


class Wanted(Protocol):
    @property
    def span(self) -> Span: ...

    @property
    def size(self) -> int:
        """So many bytes come out of the span."""

    def accept(self, data: Buffer) -> Buffer | None:
        """Return what the span's bytes stand for, or None if they are wrong."""


W = TypeVar("W", bound=Wanted)


def runs(wanted: Iterable[W]) -> list[list[W]]:
    """Group spans into runs, each of which is worth one request."""
    found: list[list[W]] = []
    last, size = Span("", 0, 0), 0
    for each in sorted(wanted, key=lambda each: each.span):
        span = each.span
        gap = span.offset - last.end
        if span.file == last.file and gap < 0 and span != last:
            raise blobs.malformed(f"file, {span.file}, whose ranges overlap")
        if span.file != last.file or gap > _GAP or size + each.size > RUN:
            found.append([])
            size = gap = 0
        found[-1].append(each)
        last, size = span, size + max(0, gap) + each.size
    return found


def read(backend: Backend, run: Sequence[W]) -> Iterator[tuple[W, Buffer]]:
    """Yield each span with what it accepts. Those that were damaged on the way are asked again."""
    name = run[0].span.file
    rereads = blobs.RereadPolicy(backend, cheap=_extent(run).length < LARGEST_FRAME)
    while run:
        extent = _extent(run)
        try:
            data = _read(backend, extent, fresh=bool(rereads))
        except FileNotFoundError:
            if rereads.settled("missing"):
                raise blobs.Vanished(f"{backend.location}/{name} is missing") from None
            continue
        refused: list[tuple[W, memoryview]] = []
        for each in run:
            part = data[each.span.offset - extent.offset :][: each.span.length]
            if (accepted := each.accept(part)) is None:
                refused.append((each, part))
            else:
                yield each, accepted
        if refused and rereads.settled(object_id(bytes(refused[0][1]))):
            raise blobs.damaged(backend, name)
        run = [each for each, _ in refused]


def _extent(run: Sequence[Wanted]) -> Span:
    first = run[0].span
    return first._replace(length=run[-1].span.end - first.offset)


def _read(backend: Backend, span: Span, *, fresh: bool) -> memoryview:
    buffer, size = memoryview(bytearray(span.length)), 0
    with closing(backend.read(span.file, span.offset, span.end, fresh=fresh)) as pieces:
        for piece in pieces:
            if size + len(piece) > span.length:  # a server that sends more is not waited for
                break
            buffer[size : size + len(piece)] = piece
            size += len(piece)
    return buffer[:size]
