"""Spans that lie together are read with one request, and each is then checked by itself."""

from collections.abc import Generator, Iterable, Iterator, Sequence
from contextlib import closing
from typing import Protocol, TypeVar

from ...model.ids import object_id
from .. import blobs
from ..backends.base import Backend
from ..object_record import LARGEST_FRAME, Span
from .cutting import Buffer

RUN = 8 << 20
"""A request brings at most about so many bytes, once unpacked."""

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
        refused: list[W] = []
        outcome, left = "", iter(run)
        try:
            with closing(_parts(backend, run, fresh=bool(rereads))) as parts:
                for part, each in zip(parts, left, strict=True):
                    if (accepted := each.accept(part)) is None:
                        refused.append(each)
                        outcome = outcome or object_id(bytes(part))
                    else:
                        yield each, accepted
        except FileNotFoundError:
            if rereads.settled("missing"):
                raise blobs.Vanished(f"{backend.location}/{name} is missing") from None
        if refused and rereads.settled(outcome):
            raise blobs.damaged(backend, name)
        run = [*refused, *left]


def _extent(run: Sequence[Wanted]) -> Span:
    first = run[0].span
    return first._replace(length=run[-1].span.end - first.offset)


def _parts(
    backend: Backend, run: Sequence[Wanted], *, fresh: bool
) -> Generator[memoryview, None, None]:
    """Yield each span's bytes as they arrive, or as many of them as the file has.

    Only a span that straddles two pieces of the reply is copied.
    """
    extent = _extent(run)
    piece, end = memoryview(b""), extent.offset  # the newest piece, and where in the file it ends
    last, part = None, piece
    with closing(backend.read(extent.file, extent.offset, extent.end, fresh=fresh)) as pieces:
        for span in (each.span for each in run):
            found = []
            while span != last:
                start = end - len(piece)
                if end > span.offset:
                    found.append(piece[max(0, span.offset - start) : span.end - start])
                if end >= span.end or (more := next(pieces, None)) is None:
                    last, part = span, found[0] if len(found) == 1 else memoryview(b"".join(found))
                else:
                    piece, end = memoryview(more), end + len(more)
            yield part
        next(pieces, None)  # a connection is used again only if its reply was read to the end
