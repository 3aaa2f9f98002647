"""A quick path for a call that has already hit in this process, with the same plain arguments.

It skips the key, the ref table's lock and the lease, which makes a hit four times as fast. It
applies only while the walk is current and nothing was committed, and it reads the members anew.
"""

import os
import time
from contextlib import suppress
from typing import Any, NamedTuple

from ..core.artifact import Artifact
from ..core.resolver import Resolver
from ..errors import Error
from ..formats import registry
from ..local.repository import LocalRepository
from ..model.ids import Key
from ..model.manifest import Entry
from ..model.refs import Address
from . import structure
from .facts.walk import Walk
from .function import Function
from .values.inspection import fingerprint

_MOST = 1024  # calls, for each function
_MEMBERS = 64  # in one result
_SECONDS = 60.0  # after which a full look-up records the use, for gc

State = list[tuple[int, int, int]]


class _Repeat(NamedTuple):
    walk: Walk
    files: list[str]
    state: State
    members: list[tuple[Entry, str]]
    result: Any
    until: float


class Repeats:
    def __init__(self, function: Function) -> None:
        self._function = function
        self._known: dict[bytes, _Repeat | None] = {}

    def mark(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bytes | None:
        """Return what stands for a call, unless it has more than built-in data."""
        entry = self._function.entry
        if self._function.target is not entry or entry.__closure__:
            return None
        return fingerprint((args, kwargs, entry.__defaults__, entry.__kwdefaults__))

    def recall(self, mark: bytes) -> list[Any]:
        """Return a list of the call's result, which is empty if it needs a full look-up."""
        repeat = self._known.get(mark)
        if not repeat or time.monotonic() > repeat.until or not repeat.walk.is_current():
            return []
        try:
            if _state_of(repeat.files) != repeat.state:
                return []
            members = {entry.name: registry.decode(entry, path) for entry, path in repeat.members}
        except (Error, OSError):
            return []
        return [structure.join(repeat.result, members, self._function.classes())]

    def note(self, mark: bytes, walk: Walk, resolver: Resolver, artifact: Artifact) -> None:
        """Remember a result that rests on `walk` alone, if it is in a store of our own."""
        if not isinstance(home := resolver.home, LocalRepository) or resolver.rehash:
            return
        manifest, files = artifact.manifest, home.files_behind(artifact.manifest)
        if mark not in self._known:  # most calls are made once, and should not pay for this
            if len(self._known) >= _MOST:
                self._known.clear()
            self._known[mark] = None
        elif len(manifest.members) <= _MEMBERS:
            with suppress(OSError):
                state = _state_of(files)
                # Asked after that, because a commit may have come since the look-up.
                ref = home.ref(Address(str(artifact.name), Key(str(artifact.key))))
                if ref and ref.id == manifest.id and home.is_whole(ref):
                    members = [
                        *zip(manifest.members, artifact.locate(manifest.members), strict=True)
                    ]
                    until = time.monotonic() + _SECONDS
                    self._known[mark] = _Repeat(walk, files, state, members, manifest.result, until)


def _state_of(files: list[str]) -> State:
    return [(each.st_ino, each.st_size, each.st_ctime_ns) for each in map(os.stat, files)]
