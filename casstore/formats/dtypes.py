"""This module says which dtypes can be stored, how each is spelt, and which bytes are padding."""

import ast
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.lib.format import descr_to_dtype
from numpy.typing import NDArray

from ..errors import InvalidInput

_X87_BYTES = 10  # an x86 long double; the rest of its 16 bytes is whatever was in memory


def descr(dtype: np.dtype[Any]) -> Any:
    """Return the dtype as a `.npy` header holds it: a string, or a list of fields."""
    if dtype.metadata:
        raise InvalidInput(
            f"the dtype {dtype} has metadata that .npy would drop", advice="remove it"
        )
    if dtype.names is None:
        if dtype.hasobject:
            raise InvalidInput(
                f"the dtype {dtype} holds Python objects, which only pickle could store",
                advice="convert it with astype(), or use a list or an Arrow table",
            )
        if dtype.isbuiltin == 2 or np.dtype(dtype.str) != dtype:
            raise InvalidInput(
                f"the dtype {dtype} has no .npy form",
                advice=f"store its bits with .view('u{dtype.itemsize}'), or use a torch tensor",
            )
        return dtype.str
    assert dtype.fields is not None
    fields: list[tuple[Any, ...]] = []
    end = 0
    for name in dtype.names:
        field, offset, *title = dtype.fields[name]
        if offset < end or not all(isinstance(each, str) for each in title):
            raise InvalidInput(
                f"the field {name!r} overlaps another, is out of order or has an odd title",
                advice="use numpy.lib.recfunctions.repack_fields",
            )
        if offset > end:
            fields.append(("", f"|V{offset - end}"))
        shape = [field.shape] if field.shape else []
        fields.append(((*title, name) if title else name, descr(field.base), *shape))
        end = offset + field.itemsize
    if end < dtype.itemsize:
        fields.append(("", f"|V{dtype.itemsize - end}"))
    return fields


def spell(dtype: np.dtype[Any]) -> str:
    # ascii(), because which characters repr() escapes depends on Python's Unicode version.
    described = descr(dtype)
    return described if isinstance(described, str) else ascii(described)


@lru_cache(maxsize=128)
def parse(text: str) -> np.dtype[Any]:
    """Return the dtype that `spell` gave this untrusted text for, or raise `ValueError`."""
    try:
        described: Any = ast.literal_eval(text) if text[0] == "[" else text
        dtype: np.dtype[Any] = descr_to_dtype(described)
    except (SyntaxError, TypeError, LookupError, MemoryError, RecursionError) as error:
        raise ValueError(f"unreadable dtype: {error}") from None
    if dtype.hasobject or dtype.shape:  # mapped pointers would let data act as code
        raise ValueError(f"forbidden dtype {dtype}")
    return dtype


def padding_mask(dtype: np.dtype[Any]) -> NDArray[np.uint8] | None:
    """Return 0xFF for each byte of an item and 0 for its padding, or None if it has none."""
    if dtype.names is None and dtype.char not in "gG":
        return None
    mask = _significant(dtype)
    return None if mask.all() else mask


def _significant(dtype: np.dtype[Any]) -> NDArray[np.uint8]:
    if dtype.shape:
        return np.tile(_significant(dtype.base), int(np.prod(dtype.shape)))
    mask = np.zeros(dtype.itemsize, np.uint8)
    if dtype.fields is not None:
        for field, offset, *_ in dtype.fields.values():
            mask[offset : offset + field.itemsize] = _significant(field)
    elif dtype.char in "gG" and np.finfo(np.longdouble).nmant == 63:
        numbers = mask.reshape(-1, np.dtype(np.longdouble).itemsize)
        (numbers if dtype.isnative else numbers[:, ::-1])[:, :_X87_BYTES] = 0xFF
    else:
        mask[:] = 0xFF
    return mask
