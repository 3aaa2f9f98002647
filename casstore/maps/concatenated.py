"""Many results' arrays as one."""

import operator
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ..core.batches.reader import Reader
from ..core.provenance.origins import Origin
from ..errors import InvalidInput
from ..formats import results as trees
from ..formats.arrays import Layout
from ..model.manifest import ARRAY, Entry
from ..public import public

_MAPS = 256


def field_of(result: Any, field: str | int | None) -> Any:
    if isinstance(field, str) and not isinstance(result, dict):
        return getattr(result, field)
    return result if field is None else result[field]


@public
class Concatenated:
    """A map's arrays, joined along their first axis. Indexing reads only the rows asked for.

    A slice within one result is a read-only view of it.
    `starts` has each result's first row, and the end.
    """

    def __init__(self, results: Sequence[Any], reader: Reader, field: str | int | None) -> None:
        self._results, self._reader, self._field = results, reader, field
        layouts = [self._layout(reader, row) for row in reader.table.rows.tolist()]
        kinds = {(each.dtype, each.shape[1:]) for each in layouts}
        if len(kinds) > 1:  # an empty array's dtype is often only a default
            kinds = {(each.dtype, each.shape[1:]) for each in layouts if each.shape[0]} or kinds
        if len(kinds) != 1:
            found = " and ".join(sorted(f"{dtype} {shape}" for dtype, shape in kinds)[:3])
            raise InvalidInput(
                f"the results cannot be concatenated: {found or 'there are none'}",
                advice="give all one dtype, and one shape after the first axis",
            )
        [(self.dtype, inner)] = kinds
        self.starts = np.cumsum([0, *(each.shape[0] for each in layouts)])
        self.shape: tuple[int, ...] = (int(self.starts[-1]), *inner)
        self.ndim = len(self.shape)
        self._part = lru_cache(maxsize=min(_MAPS, reader.maps_to_keep))(self._read)

    def _layout(self, reader: Reader, row: tuple[Any, ...]) -> Layout:
        outline = reader.outline(row)
        try:
            entry = trees.join(outline.tree, outline.manifest.entries.__getitem__, None)
            entry = entry if self._field is None else entry[self._field]
        except Exception:
            entry = None
        if not isinstance(entry, Entry) or entry.kind != ARRAY or not entry.attributes["shape"]:
            what = "a result" if self._field is None else f"the field {self._field!r} of a result"
            raise InvalidInput(
                f"{what} is not an array with rows", advice="name the field of each that is one"
            )
        return Layout.of(entry.attributes)

    def _read(self, number: int) -> Any:
        value = field_of(self._results[number], self._field)
        value.flags.writeable = False  # later slices are views of it too
        return value

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        first, *rest = index if isinstance(index, tuple) and index else (index,)
        if first is ... or first is None:
            raise IndexError("the first index must choose rows")
        if isinstance(first, slice) and first.step in (None, 1):
            rows = self._between(*first.indices(len(self))[:2])
        elif isinstance(first, slice):
            rows = self._at(np.arange(*first.indices(len(self))))
        elif np.ndim(first) == 0:
            return self._at(np.array([operator.index(first)]))[(0, *rest)]
        else:
            wanted = self._positions(np.asarray(first))
            rows = self._at(wanted.ravel())
            return rows[(np.arange(wanted.size).reshape(wanted.shape), *rest)]
        return rows[(slice(None), *rest)]

    def _positions(self, index: Any) -> Any:
        if index.dtype == bool and index.shape == (len(self),):
            return index.nonzero()[0]
        if index.size and index.dtype.kind not in "iu":
            raise IndexError("an array of indices must hold integers, or a boolean for each row")
        return index.astype(np.int64)

    def _between(self, start: int, stop: int) -> Any:
        pieces, number = [], int(self.starts.searchsorted(start, "right")) - 1
        while start < stop:
            offset, end = int(self.starts[number]), min(stop, int(self.starts[number + 1]))
            if end > start:
                pieces.append(self._part(number)[start - offset : end - offset])
            start, number = end, number + 1
        if len(pieces) == 1:
            return pieces[0]
        return np.concatenate(pieces) if pieces else np.empty((0, *self.shape[1:]), self.dtype)

    def _at(self, positions: Any) -> Any:
        if ((positions < -len(self)) | (positions >= len(self))).any():
            raise IndexError(f"an index is out of bounds for {len(self):,} rows")
        positions = np.where(positions < 0, positions + len(self), positions)
        numbers = self.starts.searchsorted(positions, "right") - 1
        rows = np.empty((len(positions), *self.shape[1:]), self.dtype)
        order = numbers.argsort(kind="stable")  # so that each result is read once, for all its rows
        for here in np.split(order, np.diff(numbers[order]).nonzero()[0] + 1) if len(order) else ():
            number = int(numbers[here[0]])
            rows[here] = self._part(number)[positions[here] - self.starts[number]]
        return rows

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self[:], dtype)

    def __repr__(self) -> str:
        return f"<Concatenated {self.dtype} {self.shape}, of {len(self._results):,} results>"

    def _origins(self) -> list[Origin]:
        return list({holder._origin for holder, _ in self._reader.table.holders.values()})

    def __casstore_describe__(self) -> object:
        return ["concatenated", self._results, self._field]

    def __reduce__(self) -> tuple[Any, ...]:
        return operator.methodcaller("concatenated", self._field), (self._results,)
