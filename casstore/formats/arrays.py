"""Arrays are stored as `.npy` files. We write the header, so a new numpy changes no id."""

from __future__ import annotations

import math
import operator
from collections.abc import Iterator
from typing import Any, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ..errors import InvalidInput
from ..model.manifest import ARRAY
from . import dtypes, memory_maps
from .codecs import Emit, Encoded, Pages

MAGIC = b"\x93NUMPY"
_ALIGNMENT = 64
_PIECE = 8 << 20  # bounds the copy that a strided or padded array needs


def header(dtype: np.dtype[Any], shape: tuple[int, ...], fortran: bool = False) -> bytes:
    text = f"{{'descr': {dtypes.descr(dtype)!a}, 'fortran_order': {fortran}, 'shape': {shape}, }}"
    version, width = (1, 2) if len(text) < 2**16 - 2 * _ALIGNMENT else (2, 4)
    text += " " * (-(len(MAGIC) + 2 + width + len(text) + 1) % _ALIGNMENT) + "\n"
    return MAGIC + bytes([version, 0]) + len(text).to_bytes(width, "little") + text.encode()


def attributes_of(
    dtype: np.dtype[Any], shape: tuple[int, ...], fortran: bool, offset: int
) -> dict[str, Any]:
    found = {"dtype": dtypes.spell(dtype), "shape": list(shape), "offset": offset}
    return {**found, "fortran": True} if fortran else found


class Layout(NamedTuple):
    """A layout says where the array lies in a `.npy` file, so a hit need not read the header."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    offset: int
    order: Literal["C", "F"]
    size: int

    @classmethod
    def of(cls, attributes: dict[str, Any]) -> Layout:
        dtype, offset = dtypes.parse(attributes["dtype"]), attributes["offset"]
        shape = tuple(map(operator.index, attributes["shape"]))
        if offset < 0 or min(shape, default=0) < 0 or len(shape) > 64:
            raise ValueError("its shape is impossible")
        size = offset + math.prod(shape) * dtype.itemsize
        return cls(shape, dtype, offset, "F" if attributes.get("fortran") else "C", size)

    def over(self, pages: Pages) -> NDArray[Any]:
        if self.size != len(pages):
            raise ValueError("its shape does not fit its size")
        return np.ndarray(self.shape, self.dtype, pages, self.offset, None, self.order)


def over(pages: Pages, attributes: dict[str, Any]) -> NDArray[Any]:
    return Layout.of(attributes).over(pages)


def write_items(array: NDArray[Any], emit: Emit) -> None:
    """Emit the items in C order, with padding zeroed so that equal arrays give equal bytes."""
    if not array.nbytes:
        return
    mask = dtypes.padding_mask(array.dtype)
    whole = mask is None and array.flags.c_contiguous
    for piece in [array] if whole else _pieces(array):
        raw = np.ascontiguousarray(piece).reshape(-1).view(np.uint8)
        emit((raw if mask is None else (raw.reshape(-1, len(mask)) & mask).reshape(-1)).data)


def zero_padding(array: NDArray[Any]) -> None:
    """Zero the padding of a contiguous array in place, so that equal arrays give equal bytes."""
    if array.nbytes and (mask := dtypes.padding_mask(array.dtype)) is not None:
        items = array.reshape(-1).view(np.uint8).reshape(-1, len(mask))
        items &= mask


def _pieces(array: NDArray[Any]) -> Iterator[NDArray[Any]]:
    if array.nbytes <= _PIECE or array.size == 1:
        yield array
    elif len(array) == 1:
        yield from _pieces(array[0])
    else:
        rows = max(1, _PIECE // (array.nbytes // len(array)))
        for start in range(0, len(array), rows):
            yield from _pieces(array[start : start + rows])


def plain(array: NDArray[Any]) -> NDArray[Any]:
    """Return a plain `ndarray`, or refuse a subclass that holds more than its items."""
    if isinstance(array, np.ma.MaskedArray):
        raise InvalidInput(
            "a masked array would lose its mask", advice="pass .data and .mask separately"
        )
    if type(array) not in (np.ndarray, np.memmap, np.matrix, np.recarray):
        raise InvalidInput(
            f"a {type(array).__name__} would lose what it adds to an array",
            advice="pass np.asarray() of it",
        )
    return np.asarray(array)


class ArrayCodec:
    kind = ARRAY

    def accepts(self, value: object) -> bool:
        return isinstance(value, np.ndarray)

    def encode(self, value: NDArray[Any]) -> Encoded:
        array = value if type(value) is np.ndarray else plain(value)
        fortran = array.flags.f_contiguous and not array.flags.c_contiguous
        head = header(array.dtype, array.shape, fortran)

        def write(emit: Emit) -> None:
            emit(head)
            write_items(array.T if fortran else array, emit)

        return Encoded(write, attributes_of(array.dtype, array.shape, fortran, len(head)))

    def decode(self, path: str, size: int, attributes: dict[str, Any]) -> NDArray[Any]:
        return over(memory_maps.read_only(path, size), attributes)

    def over(self, pages: Pages, attributes: dict[str, Any]) -> NDArray[Any]:
        array = over(pages, attributes)
        array.flags.writeable = False
        return array
