"""`multiprocessing` sends a large array of a cached result by reference, and not as its bytes.

An ordinary pickle still holds the bytes.
"""

import functools
import os
import sys
from collections import deque
from collections.abc import Callable
from typing import Any

from ..errors import Error
from ..formats import registry
from ..model.ids import ObjectId
from ..model.manifest import ARRAY, Entry
from .artifact import Artifact
from .provenance import origins
from .resolver import Resolver

SMALLEST = 1 << 12
"""Below this many bytes, reading or sending an array costs less than keeping track of it."""


_in_flight: deque[Artifact] = deque(maxlen=64)
"""What was sent last stays leased, since its array may die while it waits in a queue."""


def remember(array: Any, resolver: Resolver, artifact_id: ObjectId, entry: Entry) -> None:
    if entry.kind == ARRAY and entry.size >= SMALLEST:
        origins.mark_member(array, origins.Member(resolver, artifact_id, entry))
        _send_by_reference()


@functools.cache
def _send_by_reference() -> None:
    from multiprocessing.reduction import ForkingPickler

    kind = sys.modules["numpy"].ndarray
    otherwise = ForkingPickler._extra_reducers.get(kind, kind.__reduce__)  # type: ignore[attr-defined]
    ForkingPickler.register(kind, functools.partial(_reduce, otherwise))


def _reduce(otherwise: Callable[[Any], Any], array: Any) -> Any:
    if member := origins.member_of(array):
        try:
            resolver = member.resolver
            member.lent = member.lent or Artifact(resolver, resolver.open_id(member.artifact_id))
            os.stat(_path_of(member.entry, member.lent))
        except (Error, OSError):  # gc has taken the file, which only our map still shows
            return otherwise(array)
        _in_flight.append(member.lent)
        return _received, (member.lent, member.entry)
    return otherwise(array)


def _received(artifact: Artifact, entry: Entry) -> Any:
    with artifact:
        array = registry.decode(entry, _path_of(entry, artifact), {})
        origins.mark(array, artifact._origin)
        remember(array, artifact._resolver, artifact.manifest.id, entry)
        return array


def _path_of(entry: Entry, artifact: Artifact) -> str:
    """A map's artifact has the entry's object under another name."""
    return artifact.locate([next(e for e in artifact.manifest.members if e.id == entry.id)])[0]
