"""What a `File` stood for when it was described, and whether it still does."""

from __future__ import annotations

import os

from ..errors import InvalidInput, SourceChanged, storage_errors
from ..local.store import LocalStore
from ..model.canonical import Opaque, encode, tagged
from ..model.file import File
from ..model.ids import object_id
from ..model.manifest import Manifest
from . import memos
from .snapshot import Tree, until_still
from .walk import Item, Listing, Moving


class InputCheck:
    def __init__(self, file: File, store: LocalStore | None) -> None:
        self._file = file
        real = os.path.realpath(file.path)
        source = f"file {real}"
        memo = memos.load(store, source) if file.by == "content" else None
        self._tree = tree = Tree(
            str(file.path),
            tolerate="anybody",
            skip=store.root if store else None,
            memo=memo,
            plain=True,
        )
        if file.by == "stat":
            self._listing = until_still(tree.root, tree.list)
            facts = [(i.name, i.kind, i.target, *i.stamp[1:3]) for i in self._listing.items]
            digest = object_id("\n".join(map(encode, (real, *facts))).encode())
            self.value = tagged("stat", digest)
        else:
            self.value = self._content(until_still(tree.root, lambda: tree.read(None)))
            self._listing = tree.listing
            if tree.memo and tree.memo != memo:
                memos.save(store, source, tree.memo)

    def _content(self, manifest: Manifest) -> Opaque:
        if self._tree.listing.is_folder:
            return tagged("folder", manifest.id)
        return tagged("file", manifest.members[0].id)

    def check(self) -> None:
        try:
            with storage_errors(f"read {self._file}"):
                unchanged = self._unchanged()
        except (Moving, InvalidInput):
            unchanged = False
        if not unchanged:
            raise SourceChanged(
                f"{self._file} changed after it was described, so the result may not belong to "
                "that description; nothing was published",
                advice="run it again",
            )

    def _unchanged(self) -> bool:
        # A file that was changed and changed back has its old hash, yet the build may have
        # read it in between. So a write counts by itself; only a chmod or a new link is excused.
        if _writes(self._tree.list()) != _writes(self._listing):
            return False
        return self._file.by == "stat" or self._content(self._tree.read(None)) == self.value


def _writes(listing: Listing) -> list[tuple[object, ...]]:
    def facts(item: Item) -> tuple[object, ...]:
        return item.name, item.kind, item.target, *item.stamp[:3]

    return [facts(item) for item in listing.items]
