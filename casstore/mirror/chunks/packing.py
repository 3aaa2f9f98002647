"""Frames are written to packs of a few megabytes, which several threads fill and send at once."""

from __future__ import annotations

import io
import os
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ... import events
from ...errors import REPAIR, Corrupt
from ...model.ids import ObjectId, object_id, short
from ...posix import threads
from .. import blobs
from ..backends.base import Backend
from ..object_record import LARGEST_FRAME, RecipeFile, Span
from . import cutting, recipes
from .cutting import Buffer, Chunk, Items
from .frames import Encoder
from .ranges import RUN

_TRY_EVERY = 16  # chunks; trying every width on each would take longer than compressing it


class Source(NamedTuple):
    """A source has an object's bytes, in memory or in the local file with this path."""

    id: ObjectId
    size: int
    data: bytes | str
    items: Items | None = None

    def read(self, start: int, size: int) -> Buffer:
        if isinstance(self.data, bytes):
            return memoryview(self.data)[start : start + size]
        with open(self.data, "rb", buffering=0) as file:
            return os.pread(file.fileno(), size, start)

    def chunks(self) -> list[Chunk]:
        """Cut the object. A small one is its own only chunk, which is checked when it is packed."""
        if self.size < LARGEST_FRAME:
            return [Chunk(self.id, 0, self.size)]
        id, chunks = cutting.cut(self.read, self.size, self.items)
        if id != self.id:
            raise self.damaged()
        return chunks

    def damaged(self) -> Corrupt:
        return Corrupt(f"the object {short(self.id)} is damaged here", advice=REPAIR)


class Pack:
    """A pack is frames, one after another. Only records and recipes say where each one lies."""

    def __init__(self, token: str) -> None:
        self._name, self._data = blobs.new_pack(token), io.BytesIO()

    def add(self, *parts: Buffer) -> Span:
        start = self._data.tell()
        return Span(self._name, start, sum(map(self._data.write, parts)))

    def write(self, backend: Backend) -> None:
        backend.write(self._name, self._data.getvalue())


def write_packs(
    backend: Backend, token: str, chunks: Iterable[tuple[Source, Chunk]]
) -> dict[ObjectId, Span]:
    """Write these chunks in their order, so that neighbours can be read together."""
    loads: list[list[tuple[Source, Chunk]]] = []
    size = RUN
    for source, chunk in chunks:
        if size + chunk.size >= RUN:
            loads.append([])
            size = 0
        loads[-1].append((source, chunk))
        size += chunk.size

    def write(load: list[tuple[Source, Chunk]]) -> dict[ObjectId, Span]:
        pack, encoder, spans = Pack(token), Encoder(), {}
        tried, width = None, 0
        for at, (source, chunk) in enumerate(load):
            content = chunk.content_of(source.read(chunk.start, chunk.size))
            if content is None:
                raise source.damaged()
            if tried is not source or at % _TRY_EVERY == 0:
                width = encoder.best_width(content, source.items and source.items.width)
                tried = source if chunk.size >= cutting.SMALLEST else None
            spans[chunk.id] = pack.add(*encoder.parts(content, width))
        pack.write(backend)
        events.advance(sum(chunk.size for _, chunk in load))
        return spans

    return {id: span for spans in threads.each(write, loads) for id, span in spans.items()}


def write_recipe(
    backend: Backend,
    token: str,
    chunks: Sequence[Chunk],
    places: dict[ObjectId, Span] | None,
    bases: Iterable[recipes.Head] = (),
) -> RecipeFile:
    head, pages = recipes.pack(chunks, places, bases)
    file = RecipeFile(object_id(head), token, len(head), len(head + pages), places is not None)
    backend.write(file.name, head + pages)
    return file
