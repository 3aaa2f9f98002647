"""Remembers which member each large array of a cached result maps.

Such an array is read-only, and its hash is known. So the next cached step need not read it, and
`multiprocessing` can send it by reference. An ordinary pickle still holds its bytes.
"""

import functools
import mmap
import os
import sys
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

from ..errors import Error
from ..formats import registry
from ..model.ids import ObjectId
from ..model.manifest import ARRAY, Entry
from . import making
from .artifact import Artifact
from .resolver import Resolver

SMALLEST = 1 << 12
"""Below this many bytes, reading or sending an array costs less than keeping track of it."""


@dataclass
class _Origin:
    resolver: Resolver
    artifact_id: ObjectId
    entry: Entry
    layout: object
    lent: Artifact | None = None
    """Once the array has been sent, this keeps gc away for as long as the array lives."""


_origins: WeakKeyDictionary[mmap.mmap, _Origin] = WeakKeyDictionary()
_in_flight: deque[Artifact] = deque(maxlen=64)
"""What was sent last stays leased, since its array may die while it waits in a queue."""


def remember(array: Any, resolver: Resolver, artifact_id: ObjectId, entry: Entry) -> None:
    if entry.kind == ARRAY and entry.size >= SMALLEST and (pages := _pages_of(array)):
        _origins[pages] = _Origin(resolver, artifact_id, entry, _layout_of(array))
        _send_by_reference()


def id_of(array: Any) -> ObjectId | None:
    """Return the hash of a whole result as a `.npy` in C order, or None for any other array."""
    origin = _origin_of(array)
    return origin.entry.id if origin and array.flags.c_contiguous else None


def _origin_of(array: Any) -> _Origin | None:
    origin = _origins.get(pages) if (pages := _pages_of(array)) else None
    return origin if origin and origin.layout == _layout_of(array) else None


def _pages_of(array: Any) -> mmap.mmap | None:
    while type(array.base) is type(array):
        array = array.base
    return array.base if type(array.base) is mmap.mmap else None


def _layout_of(array: Any) -> object:
    return (
        array.__array_interface__["data"],
        array.shape,
        array.strides,
        str(array.dtype.names),
        array.dtype,
    )


@functools.cache
def _send_by_reference() -> None:
    from multiprocessing.reduction import ForkingPickler

    kind = sys.modules["numpy"].ndarray
    otherwise = ForkingPickler._extra_reducers.get(kind, kind.__reduce__)  # type: ignore[attr-defined]
    ForkingPickler.register(kind, functools.partial(_reduce, otherwise))


def _reduce(otherwise: Callable[[Any], Any], array: Any) -> Any:
    if origin := _origin_of(array):
        try:
            resolver = origin.resolver
            origin.lent = origin.lent or Artifact(resolver, resolver.open_id(origin.artifact_id))
            os.stat(_path_of(origin.entry, origin.lent))
        except (Error, OSError):  # gc has taken the file, which only our map still shows
            return otherwise(array)
        _in_flight.append(origin.lent)
        return _received, (origin.lent, origin.entry)
    return otherwise(array)


def _received(artifact: Artifact, entry: Entry) -> Any:
    with artifact:
        array = registry.decode(entry, _path_of(entry, artifact))
        making.mark(array, artifact._origin)
        remember(array, artifact._resolver, artifact.manifest.id, entry)
        return array


def _path_of(entry: Entry, artifact: Artifact) -> str:
    """A map's artifact has the entry's object under another name."""
    return artifact.locate([next(e for e in artifact.manifest.members if e.id == entry.id)])[0]
