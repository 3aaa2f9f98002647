"""When a name's results were last refreshed, or are to be. What has used them is built again.

A store has that time as the description of a note, and `CASSTORE_REFRESH` may set a later one.
"""

import os
import time
from contextlib import suppress

from ..errors import Miss
from ..events import STARTED
from ..model.records import RefKind
from ..model.refs import key_of
from .content import EMPTY
from .describe import Description
from .publisher import Publisher
from .resolver import Resolver

_KEY = key_of('"refreshed"')

_asked: dict[str, float] = {}
"""The variable's value, and since when it has had that."""


def asked_since(name: str) -> float | None:
    """Return the time before which `CASSTORE_REFRESH` makes this name's results count as absent.

    That is the start of the process, so that jobs which start together refresh each call once.
    """
    names = os.environ.get("CASSTORE_REFRESH", "")
    if (began := _asked.get(names)) is None:
        began = time.time() if _asked else STARTED / 1e9
        _asked.clear()
        _asked[names] = began
    return began if names and name in map(str.strip, names.split(",")) else None


def stamp(seconds: float | None) -> int:
    return round((seconds or 0) * 1e6)


def latest(resolver: Resolver, name: str) -> int:
    """Return the stamp of the last refresh in this store, or 0. A hit must not need a mirror."""
    notes = resolver.home.refs(RefKind.NOTE.name_for(name, _KEY), exact=True)
    return max((int(each.text) for each in notes if each.text.isdecimal()), default=0)


def note(resolver: Resolver, name: str, since: float) -> None:
    if latest(resolver, name) < (new := stamp(since)):
        notes = RefKind.NOTE.name_for(name, _KEY)
        earlier = list(resolver.home.refs(notes, exact=True))
        with Publisher(resolver.alone()) as publisher:
            publisher.publish(notes, Description(str(new)), EMPTY).close()
        with Publisher(resolver.alone()) as publisher, suppress(Miss):  # another was as quick
            for each in earlier:
                if not each.text.isdecimal() or int(each.text) < new:
                    publisher.remove(each.address)
            publisher.commit()
