"""The numpy values that a `.npy` file cannot hold."""

from typing import Any

import numpy as np

from .. import dtypes
from .form import Form

_FILL = np.generic | np.ndarray | str | bytes | int | float | None


def _objects(shape: tuple[int, ...], items: list[Any]) -> Any:
    return np.fromiter(items, object, len(items)).reshape(shape)


def _split_strings(array: Any) -> list[Any]:
    missing = [array.dtype.na_object] if hasattr(array.dtype, "na_object") else []
    return [array.shape, array.ravel().tolist(), array.dtype.coerce, *missing]


def _strings(shape: tuple[int, ...], items: list[Any], coerce: bool, *missing: Any) -> Any:
    options = {"na_object": missing[0]} if missing else {}
    return _objects(shape, items).astype(np.dtypes.StringDType(coerce=coerce, **options))


def _split_masked(array: Any) -> list[Any]:
    mask = None if array.mask is np.ma.nomask else array.mask
    # The default, 999999, does not fit a small integer, so it cannot be given back as it is.
    fill = array.fill_value
    is_default = array.dtype.names is None and fill == np.ma.default_fill_value(array.dtype)
    return [array.data, mask, None if is_default else fill, array.hardmask]


def _masked(data: Any, mask: Any, fill: Any, is_hard: bool) -> Any:
    mask = np.ma.nomask if mask is None else mask
    return np.ma.MaskedArray(data, mask, fill_value=fill, hard_mask=is_hard)


def _view(name: str, kind: type) -> Form:
    return Form(
        name,
        (kind,),
        lambda array: [np.asarray(array)],
        lambda array: array.view(kind),
        (np.ndarray,),
    )


FORMS = [
    Form(
        "objects",
        (np.ndarray,),
        lambda array: [array.shape, array.ravel().tolist()],
        _objects,
        (tuple[int, ...], list),
        lambda array: array.dtype.kind == "O",
    ),
    Form(
        "strings",
        (np.ndarray,),
        _split_strings,
        _strings,
        (tuple[int, ...], list, bool, object),
        lambda array: array.dtype.kind == "T",
    ),
    Form(
        "masked",
        (np.ma.MaskedArray,),
        _split_masked,
        _masked,
        (np.ndarray, np.ndarray | None, _FILL, bool),
    ),
    _view("matrix", np.matrix),
    _view("records", np.recarray),
    Form(
        "dtype",
        (np.dtype,),
        lambda dtype: ["O" if dtype.kind == "O" else dtypes.spell(dtype)],
        lambda text: np.dtype(object) if text == "O" else dtypes.parse(text),
        (str,),
        takes_subclasses=True,
    ),
]
