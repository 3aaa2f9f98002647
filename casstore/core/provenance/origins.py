"""The table of where each value that came out of an artifact came from, for as long as it lives.

A later build finds its parents here. A large array of a cached result also has its member here.
While it is unchanged its hash is known, so the next cached step need not read it, and
`multiprocessing` can send it by reference.
"""

import mmap
import sys
import weakref
from dataclasses import dataclass
from functools import partial
from typing import Any

from ...formats import memory_maps
from ...model.ids import ObjectId
from ...model.manifest import Entry
from ...model.refs import Address
from ..resolver import Resolver

Origin = tuple[Address | None, str]
"""The ref through which an artifact was opened, if there was one, and its id."""

PLAIN = {str, bytes, int, float, bool, type(None)}


@dataclass
class Member:
    """The stored member that an array maps."""

    resolver: Resolver
    artifact_id: ObjectId
    entry: Entry
    layout: object = None
    lent: Any = None
    """Once the array has been sent, this open artifact keeps gc away while the array lives."""


_marks: dict[int, tuple[object, Origin, Member | None]] = {}
"""By the `id` of a value's owner: a weak reference to that, its origin, and its member."""


def mark(value: object, origin: Origin) -> None:
    if type(value) not in PLAIN:
        owner = _owner(value)
        try:
            # The callback is not Python code, so no signal handler can run in it.
            reference = weakref.ref(owner, partial(_marks.pop, id(owner)))
        except TypeError:  # a list or a dict
            return
        _marks[id(owner)] = reference, origin, None


def marked_like(source: object, copy: Any) -> Any:
    """Give a value the origin of the pages that it was copied from, and return it."""
    if marked := _marks.get(id(source)):
        mark(copy, marked[1])
    return copy


def mark_member(array: Any, member: Member) -> None:
    """Add its member to the mark of an array, if that is a map of the member's own file."""
    if type(owner := _owner(array)) is mmap.mmap and (marked := _marks.get(id(owner))):
        member.layout = _layout_of(array)
        _marks[id(owner)] = marked[0], marked[1], member


def origins_of(value: object) -> list[Origin] | None:
    """Return the artifacts that a value has come from, or None if only its parts could say."""
    if marked := _marks.get(id(_owner(value))):
        return [marked[1]]
    kind: Any = type(value)
    if str(kind.__module__).partition(".")[0] == "casstore":
        return kind._origins(value) if hasattr(kind, "_origins") else []
    return None


def member_of(array: Any) -> Member | None:
    """Return the member of a whole, unchanged result, and None for any other array."""
    member = marked[2] if (marked := _marks.get(id(owner := _owner(array)))) else None
    is_whole = member and member.layout == _layout_of(array)
    return member if is_whole and memory_maps.is_unchanged(owner) else None


def _owner(value: Any) -> Any:
    """Return what an array or tensor is a view of, and any other value as it is."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    while numpy and issubclass(type(value), numpy.ndarray) and value.base is not None:
        value = value.base
    is_view = torch and issubclass(type(value), torch.Tensor) and value._base is not None
    return value._base if is_view else value


def _layout_of(array: Any) -> object:
    address, dtype = array.__array_interface__["data"][0], array.dtype
    return address, array.shape, array.strides, str(dtype.names), dtype
