"""scipy's sparse arrays and matrices."""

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
    if matrix.format in _COMPRESSED:
        arrays = [matrix.data, matrix.indices, matrix.indptr]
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
    if layout not in (*_COMPRESSED, "dia"):
        return kind(sparse.coo_array((arrays[0], tuple(arrays[1:])), tuple(shape)))
    matrix = kind(tuple(arrays), tuple(shape))
    if layout != "dia":
        matrix.check_format()  # compiled code trusts the indices
        if matrix.indices.dtype != arrays[1].dtype == np.int64:
            matrix.indices, matrix.indptr = arrays[1:]  # the constructor has narrowed them
    return matrix


FORMS = [Form("sparse", tuple(_CLASSES.values()), _split, _join)]
