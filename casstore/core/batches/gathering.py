"""Makes one batch of some rows of others. It has the bytes of those rows, and few besides."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ...local.staging import Staging
from ...model.calls import CallDescription, fields_of
from ...model.ids import ObjectId
from ...model.manifest import Manifest
from ...model.refs import Change, Ref
from .reader import Reader
from .table import ALIGNMENT, FULL, PACKED, ROW, Table, manifest_of

_SLACK = 0.1  # of a pack's items; so dropping a few does not copy all the others
_SMALL, _MERGED = 1 << 20, 2 << 20  # bytes in a pack, and in all that are merged at one time
_MANY_SMALL = 4


def gathered(table: Table, staging: Staging, *, exact: bool = False) -> Manifest:
    """Stage the index and the new packs of a table's batch. Its other objects stay where they are.

    With `exact`, no byte of another item is left in it.
    """
    reader, rows = Reader(table), table.rows.copy()
    counts = table.counts()
    kept = _kept_packs(table, counts, 0 if exact else _SLACK)
    sizes = {id: table.holders[id][1].size for id in kept} | _members(reader, counts)
    packs = list(table.packs)
    is_moving = ~np.array([id in kept for id in packs], bool)[rows["pack"]]
    for positions, moved, data in _repacked(reader, is_moving.nonzero()[0]):
        sizes[id := staging.add_bytes(data)] = len(data)
        moved["pack"] = len(packs)
        rows[positions] = moved
        packs.append(id)
    return manifest_of(Table(rows, packs, table.facts).select(...), sizes, staging)


def batch_of(table: Table, source: Ref, staging: Staging, **more: Any) -> Change:
    """Stage a batch of just these rows of another, and return the change that publishes it."""
    manifest = gathered(table, staging, exact=True)
    stage_lacking(manifest, table, staging)
    staging.add_bytes(manifest.data)
    call = CallDescription(fields_of(source.text))
    more.setdefault("refreshed", call.refreshed)
    described = call.shared.as_batch(manifest.id, recorded=False, **more)
    return Change(described.address(source.name), manifest)


def stage_lacking(manifest: Manifest, table: Table, staging: Staging) -> None:
    """Copy to the staging's own store what it lacks of a gathered batch."""
    reader, sizes = Reader(table), dict(manifest.sizes())
    for id in staging.lacking(sizes):
        with open(reader.locate(id), "rb") as file:
            staging.add_file(file.fileno(), sizes[id])


def _kept_packs(table: Table, counts: dict[ObjectId, int], slack: float) -> set[ObjectId]:
    """Return the packs that are used as they are. Each costs every look-up a `stat`."""
    stored = {id: table.holders[id][1].size for id in counts if id not in table.loose}
    kept = {id for id in stored if counts[id] >= (1 - slack) * table.capacities[id]}
    small = sorted((stored[id], id) for id in kept if stored[id] < _SMALL)
    merged = (np.cumsum([size for size, _ in small]) <= _MERGED).sum()
    return kept - {id for _, id in small[:merged]} if merged >= _MANY_SMALL else kept


def _members(reader: Reader, counts: dict[ObjectId, int]) -> dict[ObjectId, int]:
    """Return the rows' large members. Where all of a batch is taken, no pack is fetched for it."""
    sizes: dict[ObjectId, int] = {}
    table, is_done = reader.table, dict.fromkeys(counts, False)
    for batch in {table.holders[id][0] for id in counts if id not in table.loose}:
        objects = {e.id: e.size for e in batch.manifest.members if e.name.endswith(e.id)}
        packs = objects.keys() & table.capacities.keys()
        if len(packs) == len(objects) or all(
            counts.get(id) == table.capacities[id] for id in packs
        ):
            sizes |= {id: size for id, size in objects.items() if id not in packs}
            is_done.update(dict.fromkeys(packs, True))
    is_open = ~np.array([is_done.get(id, True) for id in table.packs], bool)[table.rows["pack"]]
    for row in table.rows[is_open].tolist():
        members = reader.outline(row).manifest.members
        sizes |= {entry.id: entry.size for entry in members if entry.id != PACKED}
    return sizes


def _repacked(reader: Reader, positions: Any) -> Iterator[tuple[list[int], Any, bytes]]:
    """Copy these rows' items to new packs. Yield each pack, with its rows and their positions."""
    pack, done, rows = bytearray(), [], []
    places: dict[tuple[int, int, int], tuple[int, int, int]] = {}
    outlines: dict[bytes, int] = {}
    for position, row in zip(
        positions.tolist(), reader.table.rows[positions].tolist(), strict=True
    ):
        key, id, facts, number, start, end, data, built = row
        if (number, start, data) not in places:  # equal items of a map are one item
            pages = reader.pack(number)
            pack += bytes(-len(pack) % ALIGNMENT)
            new_data, outline = len(pack), bytes(pages[start:end])
            pack += pages[data : data + reader.outline(row).size]
            if (new_start := outlines.setdefault(outline, len(pack))) == len(pack):
                pack += outline
            places[number, start, data] = new_start, new_start + len(outline), new_data
        done.append(position)
        rows.append((key, id, facts, 0, *places[number, start, data], built))
        if len(pack) >= FULL or position == positions[-1]:
            yield done, np.array(rows, ROW), bytes(pack + b"\n")  # so that it is no manifest
            pack, done, rows, places, outlines = bytearray(), [], [], {}, {}
