"""Reads the items that a table lists."""

from collections.abc import Collection
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np

from ...errors import Corrupt, storage_errors
from ...formats import memory_maps, registry, results
from ...formats.arrays import Layout
from ...formats.tree import Classes
from ...model.ids import ObjectId, object_id
from ...model.manifest import ARRAY, Entry, Manifest
from .. import by_reference
from ..artifact import Artifact
from ..provenance import origins
from ..unstored import InMemory
from .table import ALIGNMENT, PACKED, BatchIndex, Row, Table, object_in

_MAPS = 1024


class Outline(NamedTuple):
    manifest: Manifest
    tree: Any
    offsets: dict[str, int]
    """Where each packed member lies, from the start of the item's data."""
    size: int
    """The bytes of all its packed members."""
    array: Layout | None
    """If the whole result is one packed array, its layout. That reads five times as fast."""


@lru_cache(maxsize=4096)
def _parsed(data: bytes) -> Outline:
    manifest, offsets, offset = Manifest.parse(data, object_id(data)), {}, 0
    for entry in manifest.members:
        if entry.id == PACKED:
            offsets[entry.name] = offset
            offset += entry.size + -entry.size % ALIGNMENT
    tree, only = manifest.result, manifest.entries.get("result")
    is_array = tree == ["member", "result"] and only and (only.kind, only.id) == (ARRAY, PACKED)
    try:
        layout = Layout.of(only.attributes) if only and is_array else None
    except (ValueError, TypeError, LookupError) as error:
        raise Corrupt(f"an item's array cannot be read ({error})") from None
    return Outline(manifest, tree, offsets, offset, layout)


class Reader:
    """A pack is fetched and mapped when the first of its items is read.

    `pickles` has the ids of the objects that may be unpickled.
    """

    def __init__(self, table: Table, pickles: Collection[str] = ()) -> None:
        self.table, self.pickles = table, pickles
        self._packs: dict[int, Any] = {}
        self._maps = 0

    @property
    def maps_to_keep(self) -> int:
        """A map that is kept keeps its file from eviction, so a bounded cache allows only one."""
        if not self._maps:
            remotes = (holder._opened.remote for holder, _ in self.table.holders.values())
            self._maps = 1 if any(each and each.is_bounded for each in remotes) else _MAPS
        return self._maps

    def pack(self, number: int) -> Any:
        if (pages := self._packs.get(number)) is None:
            if (pages := self.table.loose.get(id := self.table.packs[number])) is None:
                holder, entry = self._holder(id)
                with storage_errors("read a batch"):
                    pages = holder._read(
                        entry, lambda _, path: memory_maps.read_only(path, entry.size)
                    )
            if len(self._packs) >= self.maps_to_keep:
                self._packs.clear()
            self._packs[number] = pages
        return pages

    def outline(self, row: tuple[Any, ...]) -> Outline:
        at = Row._make(row)
        return _parsed(self.pack(at.pack)[at.outline : at.outline_end])

    def value(self, row: tuple[Any, ...], classes: Classes | None) -> Any:
        _, _, _, pack, start, end, data, _ = row
        pages = self.pack(pack)
        outline = _parsed(pages[start:end])
        if (layout := outline.array) and data + layout.size <= len(pages):
            offset = data + layout.offset
            array = np.ndarray(layout.shape, layout.dtype, pages, offset, None, layout.order)
            return origins.marked_like(pages, array.copy(layout.order))
        return results.join(outline.tree, partial(self._member, row, classes), classes)

    def packed(self, row: tuple[Any, ...], entry: Entry) -> memoryview:
        at = Row._make(row)
        start = at.data + self.outline(row).offsets[entry.name]
        return memoryview(self.pack(at.pack))[start : start + entry.size]

    def _member(self, row: tuple[Any, ...], classes: Classes | None, name: str) -> Any:
        entry = self.outline(row).manifest.entries[name]
        if entry.id == PACKED:
            value = registry.decode_bytes(entry, self.packed(row, entry), classes, self.pickles)
            return origins.marked_like(self.pack(Row._make(row).pack), value)
        if entry.id in self.table.loose:
            data = memoryview(self.table.loose[entry.id])
            return registry.decode_bytes(entry, data, classes, self.pickles)
        holder, held = self._holder(entry.id)
        decode: Any = holder._unpickle if entry.id in self.pickles else registry.decode
        with storage_errors(f"read {name!r}"):
            value = holder._read(held, lambda _, path: decode(entry, path, classes))
        by_reference.remember(value, holder._resolver, holder.manifest.id, entry)
        return value

    def locate(self, id: ObjectId) -> str:
        holder, entry = self._holder(id)
        return holder.locate([entry])[0]

    def _holder(self, id: ObjectId) -> tuple[Artifact, Entry]:
        if id not in self.table.holders:
            raise Corrupt("a batch lacks an object of one of its items", advice="remove that ref")
        return self.table.holders[id]


class OpenItem(InMemory):
    """One item as an open artifact. Its packed members are in memory, and the rest in its batch."""

    share = 1.0
    """Its part of the work that its batch's provenance tells of."""

    def __init__(self, table: Table, row: tuple[Any, ...]) -> None:
        self._reader = reader = Reader(table)
        outline, packed, entries = reader.outline(row).manifest, {}, []
        for entry in outline.entries.values():
            if entry.id == PACKED:
                data = bytes(reader.packed(row, entry))
                entry = entry._replace(id=object_id(data))
                packed[entry.id] = data
            entries.append(entry)
        repository = next(iter(table.holders.values()))[0]._opened.repository
        super().__init__(Manifest.of(entries, outline.head), packed, repository)

    @classmethod
    def of(cls, batch: Artifact, index: BatchIndex, position: int) -> "OpenItem":
        """Open one row, and look at no other. Raise `Corrupt` if it has lost an object."""
        row = Row._make(index.rows.item(position))
        table = Table(index.rows[position : position + 1], index.packs)

        def hold(ids: list[ObjectId]) -> None:
            entries = [entry for id in ids if (entry := object_in(batch, id))]
            table.holders.update({entry.id: (batch, entry) for entry in entries})

        hold([index.packs[row.pack]])
        item = cls(table, row)
        item.provenance, item.share = batch._opened.provenance, 1 / len(index.rows)
        hold([entry.id for entry in item.manifest.members if entry.id not in item.objects])
        return item

    def _path(self, id: ObjectId) -> str:
        return super()._path(id) if id in self.objects else self._reader.locate(id)
