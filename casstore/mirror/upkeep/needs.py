"""Prune learns here which files a generation names, and how much of each pack is in use."""

from collections import Counter
from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from ...errors import Corrupt
from ...model.ids import ObjectId, short
from ...posix import threads
from .. import blobs, presence
from ..index import Index, btree
from ..index.generation import Generation
from ..object_record import ObjectRecord

_Frames = dict[str, NDArray[np.uint64]]
"""For each file, this has the offset and the length of each frame, joined in one number."""


@dataclass(frozen=True)
class Usage:
    files: set[str]
    records: dict[ObjectId, ObjectRecord]
    """These are the records of the objects that lie in packs."""
    frames: dict[ObjectId, _Frames]
    """These are the frames of those that have a recipe."""

    def pack_bytes(self) -> Counter[str]:
        """Return the bytes in use in each pack. A frame that objects share is counted once."""
        arrays: dict[str, list[NDArray[np.uint64]]] = {}
        for frames in self.frames.values():
            for file, numbers in frames.items():
                arrays.setdefault(file, []).append(numbers)
        live: Counter[str] = Counter()
        for file, each in arrays.items():
            live[file] = int(np.unique(np.concatenate(each)).astype(np.uint32).sum())
        for record in self.records.values():
            if record.frame:
                live[record.frame.file] += record.frame.length
        return live

    def records_in(self, packs: set[str]) -> dict[ObjectId, ObjectRecord]:
        return {
            id: record
            for id, record in self.records.items()
            if not packs.isdisjoint([record.frame.file] if record.frame else self.frames[id])
        }


class Needs:
    """This reads each recipe once, however many generations it is asked about."""

    def __init__(self, index: Index) -> None:
        self._index = index
        self._frames: dict[tuple[ObjectId, ObjectRecord], _Frames] = {}

    def usage(
        self, generation: Generation, *, without: Collection[str] = (), is_past: bool = False
    ) -> Usage:
        """Return what a generation names, apart from the objects in `without`.

        A recipe that cannot be read is an error, unless the generation `is_past`: its packs are
        then kept for readers only, and no reader can find them either.
        """
        trees, files, records = self._index.trees, set(), {}
        nodes: set[btree.Pointer] = set()
        for root in (generation.refs, generation.hooks):
            for _ in trees.items(root, seen=nodes):
                pass
        for id, value in trees.items(generation.objects, seen=nodes):
            if id in without:
                continue
            record = ObjectRecord.parse(value, id)
            if record.is_whole:
                files.add(blobs.file_name(id, record.token))
            else:
                records[ObjectId(id)] = record
            files.update([record.frame.file] if record.frame else [])
            files.update([record.recipe.name] if record.recipe else [])
        large = [each for each in records.items() if each[1].recipe]
        threads.every(lambda each: self._read(*each, is_past), set(large) - self._frames.keys())
        frames = {id: self._frames.get((id, record), {}) for id, record in large}
        return Usage(files.union(map(btree.file_of, nodes), *frames.values()), records, frames)

    def _read(self, id: ObjectId, record: ObjectRecord, is_past: bool) -> None:
        numbers: dict[str, list[int]] = {}
        try:
            for file, offset, length in presence.spans_of(self._index.backend, id, record):
                numbers.setdefault(file, []).append(offset << 32 | length % 2**32)
        except Corrupt as error:
            if is_past:
                return
            raise type(error)(
                f"prune deletes nothing, because it cannot tell what the object {short(id)} "
                f"needs: {error.reason}",
                advice="run `casstore mirror verify --repair`",
            ) from None
        self._frames[id, record] = {file: np.array(n, np.uint64) for file, n in numbers.items()}
