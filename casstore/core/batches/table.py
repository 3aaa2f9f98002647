"""A batch is an ordinary artifact with an index, and a table is that index in memory.

    index           a row for each item, as in `ROW`
    lists           JSON: the ids of the `packs`, and the texts of the `facts`, that rows refer to
    objects/ID      each pack, and each member that is too large for one

A pack holds items' small members, and their *outlines*. An outline is the manifest that the item
would have as an artifact, with `PACKED` for the hash of each member that is in the pack. Items of
one shape share it. An item's members lie one after the other, each at a multiple of `ALIGNMENT`.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ...errors import Corrupt, Miss
from ...events import log
from ...local.staging import Staging
from ...model.ids import ObjectId, object_id
from ...model.manifest import FILE, Entry, Manifest
from ...model.refs import Ref
from ..artifact import Artifact
from ..content import Parts, part_for
from ..provenance import recorder
from ..resolver import Resolver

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


class Row(NamedTuple):
    """One of those rows, as Python values."""

    key: bytes
    id: bytes
    facts: int
    pack: int
    outline: int
    outline_end: int
    data: int
    built: int


PACKED = ObjectId("0" * 64)
ALIGNMENT = 16
FULL = 32 << 20  # bytes in a pack

T = TypeVar("T")

_OBJECTS = "objects/"
_REMEMBERED = 2_000_000  # rows, of 88 bytes each


@dataclass
class Table:
    rows: Any
    packs: list[ObjectId] = field(default_factory=list)
    facts: list[str] = field(default_factory=list)
    holders: dict[ObjectId, tuple[Artifact, Entry]] = field(default_factory=dict)
    """For each object, an open artifact that has it."""
    loose: dict[ObjectId, bytes] = field(default_factory=dict)
    """The objects that exist only in memory."""
    capacities: dict[ObjectId, int] = field(default_factory=dict)
    """For each stored pack, how many items it is known to hold."""

    @classmethod
    def of(cls, batch: Artifact) -> "Table":
        """Read an untrusted batch, or raise `Corrupt`."""
        holders = {entry.id: (batch, entry) for entry in batch.manifest.members}
        table = cls(*_read_index(batch), holders)
        table.capacities = table.counts()
        return table

    @classmethod
    def joined(cls, tables: Sequence["Table"], *, newest: bool = False) -> "Table":
        """Return the rows of all. Of those with one key and facts, keep the first or the newest."""
        whole, start = cls(np.zeros(sum(len(each.rows) for each in tables), ROW)), 0
        for each in tables:
            whole.take(each, slice(start, start := start + len(each.rows)), each.rows)
        whole = whole.select(whole.rows["built"].argsort()[::-1] if newest else ...)
        return whole.select(np.unique(whole.rows[["key", "facts"]], return_index=True)[1])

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
        for id, count in other.capacities.items():
            self.capacities[id] = max(count, self.capacities.get(id, 0))

    def select(self, positions: Any) -> "Table":
        """Return these rows, spelt in one way whatever the order in which they were found."""
        rows = self.rows[positions].copy()
        packs = _renumber(rows, "pack", self.packs)
        facts = _renumber(rows, "facts", self.facts)
        return Table(rows, packs, facts, self.holders, self.loose, self.capacities)

    def counts(self) -> dict[ObjectId, int]:
        """Return how many different items the rows take from each pack."""
        rows = self.rows
        order = np.lexsort([rows["outline"], rows["data"], rows["pack"]])
        places = np.stack([rows[name][order] for name in ("pack", "data", "outline")])
        is_new = np.append(True, (places[:, 1:] != places[:, :-1]).any(axis=0))[: len(rows)]
        counts: Counter[ObjectId] = Counter()
        for number, count in enumerate(np.bincount(places[0][is_new]).tolist()):
            counts[self.packs[number]] += count
        return dict(+counts)

    def places(self) -> set[str]:
        """Return the locations of the repositories in which the rows were found."""
        ids = self.holders if self.loose else self.packs
        return {self.holders[id][0]._opened.repository.location for id in ids}


def _read_index(batch: Artifact) -> tuple[Any, list[ObjectId], list[str]]:
    try:
        with recorder.within(None):  # looking into a batch is no use of its items
            rows, lists = batch["index"], batch["lists"]
        packs, facts = lists["packs"], lists["facts"]
        is_sound = (
            (rows.dtype, rows.ndim) == (ROW, 1)
            and all((entry := object_in(batch, pack)) and entry.id == pack for pack in packs)
            and all(isinstance(text, str) for text in facts)
            and (rows["pack"] < len(packs)).all()
            and (rows["facts"] < len(facts)).all()
        )
    except (LookupError, TypeError, AttributeError):
        is_sound = False
    if not is_sound:
        raise Corrupt(f"{batch!r} is not a batch", advice="remove that ref")
    return rows, list(packs), list(facts)


def object_in(batch: Artifact, id: ObjectId) -> Entry | None:
    return batch.manifest.find(_OBJECTS + id)


class BatchIndex(NamedTuple):
    """A batch's rows in the order of their keys. It holds no lease, so a process can keep it."""

    keys: Any
    rows: Any
    packs: list[ObjectId]
    facts: list[str]

    def positions(self, key: bytes) -> range:
        return range(self.keys.searchsorted(key), self.keys.searchsorted(key, "right"))


_indexes: dict[tuple[object, ...], BatchIndex] = {}
_distrusted: set[str] = set()


def index_at(resolver: Resolver, ref: Ref) -> BatchIndex | None:
    """Return a batch's index, which is read once in a process, or None if it is damaged."""
    place = resolver.root, resolver.settings.trust, ref.id
    if (index := _indexes.get(place)) is None and (found := _opened(resolver, ref, _read_index)):
        rows = found[0][np.argsort(found[0]["key"], kind="stable")]
        if sum(len(each.rows) + 100 for each in list(_indexes.values())) > _REMEMBERED:
            _indexes.clear()
        index = _indexes[place] = BatchIndex(rows["key"].copy(), rows, *found[1:])
    return index


def table_at(resolver: Resolver, ref: Ref) -> Table | None:
    """Open a batch, unless it is damaged, so that its items must be built again."""
    return _opened(resolver, ref, Table.of)


def _opened(resolver: Resolver, ref: Ref, read: Callable[[Artifact], T]) -> T | None:
    if not isinstance(opened := resolver.find(ref.address), Miss):
        with suppress(Corrupt):
            return read(Artifact(resolver, opened, ref.address))
    elif opened.is_untrusted and (why := opened.elsewhere or opened.reason) not in _distrusted:
        _distrusted.add(why)
        log.warning("%s", why)
    return None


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
