"""A batch is an ordinary artifact with an index, and a table is that index in memory.

    index           a row for each item, as in `ROW`
    lists           JSON: the ids of the `packs`, and the texts of the `facts`, that rows refer to
    objects/ID      each pack, and each member that is too large for one

A pack holds items' small members, and their *outlines*. An outline is the manifest that the item
would have as an artifact, with `PACKED` for the hash of each member that is in the pack. Items of
one shape share it. An item's members lie one after the other, each at a multiple of `ALIGNMENT`.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ...errors import Corrupt
from ...local.staging import Staging
from ...model.ids import ObjectId, object_id
from ...model.manifest import FILE, Entry, Manifest
from .. import making
from ..artifact import Artifact
from ..content import Parts, part_for

ROW = np.dtype(
    [
        ("key", "S16"),  # the start of the key of the item's call
        ("id", "V32"),  # the id that its result would have as an artifact
        ("facts", "<u4"),
        ("pack", "<u4"),
        ("outline", "<u4"),  # where in the pack its outline begins
        ("outline_end", "<u4"),
        ("data", "<u4"),
        ("built", "<u4"),  # Unix time, for `max_age`
    ]
)
PACKED = ObjectId("0" * 64)
ALIGNMENT = 16

_OBJECTS = "objects/"


@dataclass
class Table:
    rows: Any
    packs: list[ObjectId] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)
    holders: dict[ObjectId, tuple[Artifact, Entry]] = field(default_factory=dict)
    """For each object, an open artifact that has it."""
    loose: dict[ObjectId, bytes] = field(default_factory=dict)
    """The objects that exist only in memory."""

    @classmethod
    def of(cls, batch: Artifact) -> "Table":
        """Read an untrusted batch, or raise `Corrupt`."""
        try:
            with making.within(None):  # looking into a batch is no use of its items
                rows, lists = batch["index"], batch["lists"]
            packs, facts = lists["packs"], lists["facts"]
            holders = {entry.id: (batch, entry) for entry in batch.manifest.members}
            is_sound = (
                (rows.dtype, rows.ndim) == (ROW, 1)
                and all(pack in holders for pack in packs)
                and all(isinstance(text, str) for text in facts)
                and (rows["pack"] < len(packs)).all()
                and (rows["facts"] < len(facts)).all()
            )
        except (LookupError, TypeError, AttributeError):
            is_sound = False
        if not is_sound:
            raise Corrupt(f"{batch!r} is not a batch", advice="remove that ref")
        return cls(rows, list(packs), list(facts), holders)

    @classmethod
    def of_artifacts(cls, results: Iterable[tuple[bytes, Artifact, str]]) -> "Table":
        """Index results that are artifacts of their own. Each comes with its key and its facts."""
        rows, pack, table = [], bytearray(), cls(None)
        for key, artifact, facts in results:
            manifest, start = artifact.manifest, len(pack)
            pack += manifest.data
            id = bytes.fromhex(manifest.id)
            rows.append((key, id, len(table.facts), 0, start, len(pack), 0, 0))
            table.facts.append(facts)
            table.holders.update({entry.id: (artifact, entry) for entry in manifest.members})
        pack += b"\n"  # so that it cannot pass for one of those manifests
        table.rows, table.packs = np.array(rows, ROW), [object_id(bytes(pack))]
        table.loose[table.packs[0]] = bytes(pack)
        return table

    def take(self, other: "Table", positions: Any, rows: Any) -> None:
        """Put some of another table's rows at these positions."""
        rows = rows.copy()
        rows["pack"] += len(self.packs)
        rows["facts"] += len(self.facts)
        self.rows[positions] = rows
        self.packs += other.packs
        self.facts += other.facts
        for id, holder in other.holders.items():
            self.holders.setdefault(id, holder)
        self.loose.update(other.loose)

    def select(self, positions: Any) -> "Table":
        """Return these rows, spelt in one way whatever the order in which they were found."""
        rows = self.rows[positions]
        packs = _renumber(rows, "pack", self.packs)
        facts = _renumber(rows, "facts", self.facts)
        return Table(rows, packs, facts, self.holders, self.loose)

    def places(self) -> set[str]:
        """Return the locations of the repositories in which the rows were found."""
        ids = self.holders if self.loose else self.packs
        return {self.holders[id][0]._opened.repository.location for id in ids}


def _renumber(rows: Any, column: str, names: list[Any]) -> list[Any]:
    used = sorted({names[number] for number in np.unique(rows[column]).tolist()})
    numbers = {name: number for number, name in enumerate(used)}
    rows[column] = np.array([numbers.get(name, 0) for name in names], np.uint32)[rows[column]]
    return used


def manifest_of(table: Table, sizes: dict[ObjectId, int], staging: Staging) -> Manifest:
    """Stage a table's index, and return its batch. `sizes` has the objects that it needs."""
    own = {"index": table.rows, "lists": {"packs": table.packs, "facts": table.facts}}
    parts = Parts([part_for(name, value, lambda _: False) for name, value in own.items()])
    objects = [Entry(_OBJECTS + id, FILE, id, size) for id, size in sizes.items()]
    return Manifest.of([*parts.manifest(staging).members, *objects])
