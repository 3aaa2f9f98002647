"""The strict comparison that proves a round trip."""

import operator
import sys
from contextlib import suppress
from typing import Any

from .forms import form_for
from .instances import field_names


def same(one: Any, other: Any) -> bool:
    """Say whether two values have the same types and content, down to the sign of a zero."""
    kind = type(one)
    if one is other or kind in (str, int, bool, bytes):
        return kind is type(other) and (one is other or bool(one == other))
    if form := form_for(one):
        if form is not form_for(other) or not (form.takes_subclasses or kind is type(other)):
            return False
        if form.name == "arrow.table" and _are_plainly_equal_tables(one, other):
            return True
        return same(form.split(one), form.split(other))
    if (numpy := sys.modules.get("numpy")) and isinstance(one, numpy.ndarray):
        return isinstance(other, numpy.ndarray) and _same_items(one, other)
    if kind is not type(other):
        return False
    if kind is dict:
        return same([*one, *one.values()], [*other, *other.values()])
    if (names := field_names(kind)) is not None:
        return all(same(getattr(one, name, None), getattr(other, name, None)) for name in names)
    if kind in (list, tuple):
        return len(one) == len(other) and (
            all(map(operator.is_, one, other)) or all(map(same, one, other))
        )
    if numpy and isinstance(one, numpy.generic):
        return _same_items(numpy.asarray(one), numpy.asarray(other))
    with suppress(ValueError, TypeError):
        return repr(one) == repr(other) if kind is float else bool(one == other)
    return False


def has_payloads(array: Any) -> bool:
    """Say whether an array has NaNs that carry a code, as SAS's missing values do."""
    numpy = sys.modules["numpy"]
    if type(array) is not numpy.ndarray or array.dtype.char not in "efd":
        return False
    nans = numpy.abs(array[numpy.isnan(array)])
    return bool(nans.tobytes() != numpy.full_like(nans, numpy.nan).tobytes())


def _are_plainly_equal_tables(one: Any, other: Any) -> bool:
    """Arrow's comparison copies nothing, but it takes 0.0 and -0.0 for one number."""
    types = " ".join(map(str, one.schema.types))
    has_floats = any(name in types for name in ("float", "double", "extension"))
    return not has_floats and bool(one.equals(other, check_metadata=True))


def _same_items(one: Any, other: Any) -> bool:
    numpy = sys.modules["numpy"]
    if (one.dtype, one.shape) != (other.dtype, other.shape):
        return False
    if one.__array_interface__ == other.__array_interface__:  # they are views of one memory
        return True
    if one.dtype.kind != "f" or has_payloads(one):
        return bool(one.tobytes() == other.tobytes())
    is_number = one == one
    signs_agree = numpy.signbit(one) == numpy.signbit(other)
    return bool(numpy.where(is_number, (one == other) & signs_agree, other != other).all())
