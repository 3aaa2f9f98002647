"""`artifact.lazy` gives an array whose rows are read only when they are indexed."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ..errors import Corrupt, InvalidInput
from ..formats.arrays import Layout
from ..model.manifest import ARRAY, Entry
from ..public import public
from .parts import Parts

_NEAR = 16 << 10  # rows so close have no whole chunk between them, and are read as one range
_BATCH = 16 << 20  # bounds the memory for the rows between those that are wanted


@public
class LazyArray:
    """Indexing works as numpy's does, and returns a new array, or a tensor for a tensor member.

    Whole rows are read: items along the first axis, or along the last in Fortran order. It pickles
    by reference.
    """

    def __init__(self, parts: Parts, entry: Entry, reduced: tuple[Any, ...]) -> None:
        if entry.kind not in (ARRAY, "tensor"):
            raise InvalidInput(
                f"the member {entry.name!r} is a {entry.kind}, not an array",
                advice=f"use stream({entry.name!r})",
            )
        try:
            layout = Layout.of(entry.attributes)
        except (KeyError, TypeError, ValueError):
            layout = None
        if not layout or layout.size != entry.size:
            raise Corrupt(f"the shape of {entry.name!r} does not fit its size")
        self._parts, self._entry, self._layout, self._reduced = parts, entry, layout, reduced
        self.shape = layout.shape
        self.dtype: Any = self._converted(np.empty(0, layout.dtype)).dtype

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def nbytes(self) -> int:
        return self.size * self._layout.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("len() of unsized object")
        return self.shape[0]

    def __repr__(self) -> str:
        return f"<LazyArray {self._entry.name!r}, {self.dtype}{list(self.shape)}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return self._reduced

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> NDArray[Any]:
        return np.asarray(self[...], dtype)

    def __iter__(self) -> Iterator[Any]:
        step = max(1, (1 << 16) * len(self) // max(1, self.nbytes))
        return (row for start in range(0, len(self), step) for row in self[start : start + step])

    def __getitem__(self, key: Any) -> Any:
        shape, dtype, _, order, _ = self._layout
        if not shape or not self.nbytes or _names_fields(key):
            whole = self._rows(range(1), self.nbytes).view(np.uint8).reshape(-1)
            return self._converted(np.ndarray(shape, dtype, whole, order=order)[key])
        axis = 0 if order == "C" else self.ndim - 1
        rows, key = _on_axis(key, shape, axis)
        block = self._rows(rows, self.nbytes // shape[axis])
        smaller = (*shape[:axis], len(rows), *shape[axis + 1 :])
        return self._converted(np.ndarray(smaller, dtype, block, order=order)[key])

    def _rows(self, rows: range | NDArray[np.intp], width: int) -> NDArray[np.uint8]:
        """Return the bytes of these rows, which must be in ascending order."""
        offset = self._layout.offset
        if not len(rows) or not width:
            return np.empty((len(rows), width), np.uint8)
        if rows[-1] - rows[0] == len(rows) - 1:
            span = range(offset + int(rows[0]) * width, offset + (int(rows[-1]) + 1) * width)
            return np.frombuffer(self._parts.read([span]), np.uint8).reshape(-1, width)
        block, done = np.empty((len(rows), width), np.uint8), 0
        while done < len(rows):
            some = np.asarray(rows[done : done + _BATCH // 64])
            # Each row moves up by the gaps before it that are skipped.
            gaps = np.diff(some, prepend=some[0] - 1) - 1
            skipped = np.where(gaps * width > _NEAR, gaps, 0)
            places = some - some[0] - np.cumsum(skipped)
            count = max(1, int(np.searchsorted(places, _BATCH // width)))
            firsts = np.append(0, np.flatnonzero(skipped[:count]))
            lasts = np.append(firsts[1:], count) - 1
            spans = [
                range(offset + first * width, offset + (last + 1) * width)
                for first, last in zip(some[firsts].tolist(), some[lasts].tolist(), strict=True)
            ]
            read = np.frombuffer(self._parts.read(spans), np.uint8).reshape(-1, width)
            block[done : done + count] = read[places[:count]]
            done += count
        return block

    def _converted(self, value: Any) -> Any:
        if self._entry.kind == ARRAY:
            return value
        from ..formats.tensors import as_tensor

        try:
            return as_tensor(np.array(value), self._entry.attributes)
        except (KeyError, TypeError, ValueError) as error:
            raise Corrupt(f"cannot read {self._entry.name!r}: {error}") from None


def _names_fields(key: Any) -> bool:
    return isinstance(key, str) or (isinstance(key, list) and any(isinstance(k, str) for k in key))


def _on_axis(
    key: Any, shape: tuple[int, ...], axis: int
) -> tuple[range | NDArray[np.intp], tuple[Any, ...]]:
    """Return the rows that an index needs on one axis, and the same index into only those rows."""
    parts = [_as_index(part) for part in (key if isinstance(key, tuple) else (key,))]
    axes = [_axes_of(part) for part in parts]
    first, length = 0, shape[axis]
    for at, (part, count) in enumerate(zip(parts, axes, strict=True)):
        count = max(0, len(shape) - sum(axes)) if part is Ellipsis else count
        if first <= axis < first + count and part is not Ellipsis:
            rows, inner = _narrowed(part, length, shape[first : first + count], axis - first)
            return rows, (*parts[:at], inner, *parts[at + 1 :])
        first += count
    return range(length), tuple(parts)


def _as_index(part: Any) -> Any:
    if part is None or part is Ellipsis or isinstance(part, slice | int):
        return part
    array = np.asarray(part)
    if not array.size and isinstance(part, list | tuple | range):
        return array.astype(np.intp)
    if array.dtype.kind not in "biu":
        raise IndexError(
            "only integers, slices, ellipsis, None and integer or boolean arrays are valid"
        )
    return operator.index(array) if not array.ndim and array.dtype.kind != "b" else array


def _axes_of(part: Any) -> int:
    if part is None or part is Ellipsis or isinstance(part, bool):
        return 0
    return part.ndim if isinstance(part, np.ndarray) and part.dtype.kind == "b" else 1


def _narrowed(
    part: Any, length: int, lengths: tuple[int, ...], within: int
) -> tuple[range | NDArray[np.intp], Any]:
    """Return the rows that one part of an index selects, and its equal among only those rows.

    A mask covers axes of these `lengths`, of which the rows are number `within`.
    """
    if isinstance(part, slice):
        rows = range(length)[part]
        return (rows, slice(None)) if rows.step > 0 else (rows[::-1], slice(None, None, -1))
    if isinstance(part, np.ndarray) and part.dtype.kind == "b":
        if part.shape != lengths:
            raise IndexError(f"a mask of shape {part.shape} does not match axes of {lengths}")
        chosen = np.flatnonzero(part.any(tuple(n for n in range(part.ndim) if n != within)))
        return chosen, part.take(chosen, within)
    for index in [part] if isinstance(part, int) else [part.min(), part.max()] if part.size else []:
        if not -length <= int(index) < length:
            raise IndexError(f"index {index} is out of bounds for an axis with size {length}")
    if isinstance(part, int):
        return range(part % length, part % length + 1), 0
    unique, inverse = np.unique(part.astype(np.intp) % length, return_inverse=True)
    return unique, inverse.reshape(part.shape)
