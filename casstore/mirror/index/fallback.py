"""A reader of an index that has lost nodes gets all that is left, and is told what may be old."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cache, partial
from typing import Any

from ...errors import Corrupt, ReadOnly
from ...model.refs import label
from .. import blobs
from ..backends.base import Backend
from ..places import ObjectRecord
from .btree import Hole, Trees, file_of
from .generation import Generation, Tree
from .records import RefRecord, split_ref_key
from .salvage import OUTDATED, Gap, Salvage

_REACH = 2000  # commits; a reader pays two requests for each, and repair has no such limit


class Fallback(Generation):
    """This is a head whose lost nodes read as what can be salvaged. Nothing is built on it.

    It serves one call, or one open artifact, since the files may be on their way.
    """

    def __init__(
        self,
        head: Generation,
        backend: Backend,
        warn: Callable[[str], None],
        has_files: Callable[[Generation, RefRecord], bool],
    ) -> None:
        super().__init__(**vars(head))
        self._salvage = Salvage(backend, head, reach=_REACH)
        self._backend, self._warn, self._has_files = backend, warn, has_files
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
        versions, gaps = self._salvage.versions(tree, hole)
        if tree == "refs":
            chosen = {key: self._ref(key, values, gaps) for key, values in versions.items()}
        else:
            chosen = {key: values[0] for key, values in versions.items()}
        return [item for item in chosen.items() if item[1] is not None]

    def _ref(self, text: str, values: list[Any], gaps: list[Gap]) -> Any:
        """Choose the newest version that has its files. A copy may lack those of the last few."""
        name, key = split_ref_key(text)

        def is_usable(value: Any) -> bool:
            if value is None or value == OUTDATED:
                return value is None
            return len(values) == 1 or self._has_files(self, RefRecord.parse(value, key))

        at = next((at for at, value in enumerate(values) if is_usable(value)), 0)
        if values[at] in (None, OUTDATED):
            return None
        if at:
            self._warn(f"the newest version of {label(name, key)} is lost, so an older one is used")
        elif doubts := [gap.last for gap in gaps if gap.unknown != "added"]:
            self._warn(
                f"changes up to generation {max(doubts)} are lost, so older refs may be used"
            )
        return values[at]


def whole_file(backend: Backend, id: str) -> ObjectRecord | None:
    """Look for an object's own file, without the index. It may be a manifest, for all we know."""
    with suppress(ReadOnly, Corrupt):  # a web server lists nothing
        found = [
            (blobs.generation_of(token), ObjectRecord(token, file.size, True))
            for file in backend.list(f"objects/{id[:2]}")
            if (token := blobs.token_in(file.name)) and file.name == blobs.file_name(id, token)
        ]
        return max(found)[1] if found else None
    return None
