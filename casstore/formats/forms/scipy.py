"""scipy's sparse arrays and matrices."""

import copy
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from .form import Form

_COMPRESSED = "csr", "csc", "bsr"
_CLASSES = {
    name: getattr(sparse, name)
    for layout in (*_COMPRESSED, "coo", "dia", "lil", "dok")
    for name in (f"{layout}_array", f"{layout}_matrix")
}


def _split(matrix: Any) -> list[Any]:
    if matrix.format in (*_COMPRESSED, "lil"):
        # A `lil` takes memory for each row, so it is stored in a layout that does too.
        packed = matrix.tocsr() if matrix.format == "lil" else matrix
        arrays = [packed.data, packed.indices, packed.indptr]
    elif matrix.format == "dia":
        arrays = [matrix.data, matrix.offsets]
    else:
        listed = matrix.tocoo()
        arrays = [listed.data, *listed.coords]
    return [type(matrix).__name__, [int(size) for size in matrix.shape], arrays]


def _join(name: str, shape: list[int], arrays: list[Any]) -> Any:
    kind, layout = _CLASSES[name], name.partition("_")[0]
    arrays = [each.view() for each in arrays]
    for each in arrays:
        with suppress(ValueError):  # scipy sorts and sums in place, which a bundle's map allows
            each.flags.writeable = True
    if any(each.dtype.kind != "i" for each in arrays[1:]):
        raise ValueError("its indices are not integers")
    if layout in ("coo", "dok"):
        return kind(sparse.coo_array((arrays[0], tuple(arrays[1:])), tuple(shape)))
    if layout == "dia":
        return _diagonal(kind, shape, arrays)
    if layout == "lil":
        return kind(_compressed(sparse.csr_array, shape, arrays))
    return _compressed(kind, shape, arrays)


def _diagonal(kind: Any, shape: list[int], arrays: list[Any]) -> Any:
    matrix = kind(tuple(arrays), tuple(shape))
    farthest = max(map(abs, matrix.offsets.tolist()), default=0)
    if farthest + max(shape) > np.iinfo(matrix.offsets.dtype).max:  # compiled code adds them
        raise ValueError("a diagonal is out of range")
    return matrix


def _compressed(kind: Any, shape: list[int], arrays: list[Any]) -> Any:
    """Check every index, since compiled code trusts them."""
    _, indices, starts = arrays
    if (starts[1:] < starts[:-1]).any():  # scipy skips this if the last one is zero
        raise ValueError("its rows are out of order")
    matrix = kind(tuple(arrays), tuple(shape))
    if indices.dtype == starts.dtype == np.int64:  # the constructor may have narrowed them
        matrix.indices, matrix.indptr = indices[: len(matrix.indices)], starts
    copy.copy(matrix).check_format()  # on a copy, since it may narrow them too
    return matrix


FORMS = [
    Form("sparse", tuple(_CLASSES.values()), _split, _join, (str, list[int], list[np.ndarray]))
]
