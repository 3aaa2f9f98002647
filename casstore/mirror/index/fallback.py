"""A reader of an index that has lost nodes gets what is surely current, and nothing else."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

from ...errors import Corrupt, ReadOnly
from ...model.units import count
from .. import blobs
from ..backends.retries import Retrying
from ..object_record import ObjectRecord
from .btree import Hole, Trees, file_of
from .generation import Generation, Tree
from .salvage import OUTDATED, Salvage

_REACH = 2000  # commits; a reader pays two requests for each, and repair has no such limit


class Fallback(Generation):
    """This is a head whose lost nodes read as what can be salvaged. Nothing is built on it.

    It serves one call, or one open artifact, since the files may be on their way.
    """

    def __init__(self, head: Generation, backend: Retrying, warn: Callable[[str], None]) -> None:
        super().__init__(**vars(head))
        self._salvage = Salvage(backend, head, reach=_REACH)
        self._backend, self._warn = backend, warn
        self._filled = cache(self._fill)

    def get(self, trees: Trees, tree: Tree, key: str) -> Any:
        value = dict(self.items(trees, tree, key, stop=key + "\0")).get(key)
        if value is None and tree == "objects" and (record := whole_file(self._backend, key)):
            return record.dump()
        return value

    def items(
        self, trees: Trees, tree: Tree, prefix: str = "", **options: Any
    ) -> Iterator[tuple[str, Any]]:
        fill = partial(self._filled, tree)
        return super().items(self._salvage.trees, tree, prefix, fill=fill, **options)

    def _fill(self, tree: Tree, hole: Hole) -> list[tuple[str, Any]]:
        self._warn(f"{file_of(hole.pointer)} is lost, so its part of the index is salvaged")
        versions, _, doubtful = self._salvage.versions(tree, hole)
        newest = {key: values[0] for key, values in versions.items() if values[0] is not None}
        stale = {key for key, value in newest.items() if value == OUTDATED or key in doubtful}
        if stale:
            self._warn(f"{count(len(stale), 'ref')} may be out of date, and will miss")
        return [(key, value) for key, value in newest.items() if key not in stale]


def whole_file(backend: Retrying, id: str) -> ObjectRecord | None:
    """Look for an object's own file, without the index. It may be a manifest, for all we know."""
    with suppress(ReadOnly, Corrupt):  # a web server lists nothing
        found = [
            (blobs.generation_of(token), ObjectRecord(token, file.size, True))
            for file in backend.list(f"objects/{id[:2]}")
            if (token := blobs.token_in(file.name)) and file.name == blobs.file_name(id, token)
        ]
        return max(found)[1] if found else None
    return None
