"""A quick path for a call that has already hit in this process, with the same plain arguments.

It skips the key, the ref table's lock and the lease, which makes a hit four times as fast. It
applies only while the walk is current and nothing was committed or written to a member.
"""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any, NamedTuple

from ..core import making, origins
from ..core.artifact import Artifact
from ..core.resolver import Resolver
from ..deps.arguments.inspection import fingerprint
from ..deps.walk import Walk
from ..errors import Error
from ..formats import registry, results
from ..formats.tree import Classes
from ..local.repository import LocalRepository
from ..model.ids import Key
from ..model.refs import Address
from .function import Function

_MOST = 1024  # calls, for each function
_MEMBERS = 64  # in one result
_SECONDS = 60.0  # after which a full look-up records the use, for gc

State = list[tuple[int, ...]]


class _Repeat(NamedTuple):
    walk: Walk
    files: list[str]
    state: State
    tree: Any
    member: Callable[[str], Any]
    classes: Classes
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
            if _state_of(repeat.files) == repeat.state:
                return [results.join(repeat.tree, repeat.member, repeat.classes)]
        except (Error, OSError):
            pass
        return []

    def note(
        self, mark: bytes, walk: Walk, classes: Classes, resolver: Resolver, artifact: Artifact
    ) -> None:
        """Remember a result that rests on `walk` alone, if it is in a store of our own."""
        if not isinstance(home := resolver.home, LocalRepository) or resolver.rehash:
            return
        if resolver.settings.lock or resolver.settings.record:  # each use must pass through them
            return
        if mark not in self._known:  # most calls are made once, and should not pay for the rest
            if len(self._known) >= _MOST:
                self._known.clear()
            self._known[mark] = None
            return
        if len((manifest := artifact.manifest).members) > _MEMBERS:
            return
        names = [entry.name for entry in manifest.members]
        paths = dict(zip(names, artifact.locate(manifest.members), strict=True))
        origin = artifact._origin

        def member(name: str) -> Any:
            value = registry.decode(entry := manifest.entries[name], paths[name], classes)
            making.mark(value, origin)
            origins.remember(value, resolver, manifest.id, entry)
            return value

        with suppress(OSError):
            state = _state_of(files := [*home.files_behind(manifest), *paths.values()])
            # Asked after that, because a commit may have come since the look-up.
            ref = home.ref(Address(str(artifact.name), Key(str(artifact.key))))
            if ref and ref.id == manifest.id and home.is_whole(ref):
                until = time.monotonic() + _SECONDS
                repeat = _Repeat(walk, files, state, manifest.result, member, classes, until)
                self._known[mark] = repeat


def _state_of(files: list[str]) -> State:
    return [(s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for s in map(os.stat, files)]
