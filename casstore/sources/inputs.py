"""What a `File` stood for when it was described, and whether it still does."""

import os
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from ..config.locations import without_secrets
from ..errors import InvalidInput, SourceChanged, storage_errors
from ..local.layout import is_root
from ..local.store import LocalStore
from ..model.canonical import Opaque, encode, tagged
from ..model.exclusions import Exclusions
from ..model.file import File
from ..model.ids import ObjectId, object_id
from ..model.manifest import FILE, Manifest
from ..public import public
from . import memos
from .files import LocalSource
from .listing import Listing, Moving, Stamp
from .memos import Memo
from .snapshot import Snapshot, until_still

_NEWEST, _ENTRIES = 8, 200_000  # these bound the guesses of `added_since`
_RECENT = 1024
_recent: dict[str, tuple[Stamp, "InputCheck"]] = {}


@public
class InputCheck:
    """Reads a `File` now, and can tell later whether it has changed. `store` remembers hashes."""

    def __init__(self, file: File, store: LocalStore | None) -> None:
        self.file, self._memo = file, None
        sys.audit("casstore.read", file)  # for the build that this may be a part of
        if file.url:
            self.value, self._writes = _remote(file), []
            return
        source, real = _source(file), os.path.realpath(file.path)
        if file.by == "stat":
            until_still(source.location, source.versions)
            facts = [
                (i.name, i.kind, i.target, i.stamp.size, i.stamp.mtime)
                for i in source.listing.items
            ]
            lines = map(encode, (real, *facts, *file.exclude))
            self.value = tagged("stat", object_id("\n".join(lines).encode()))
        else:
            identity = f"file {real}"
            if file.exclude:
                identity += f"/{object_id(encode(file.exclude).encode())}"
            snapshot = Snapshot(source, remembered := memos.load(store, identity))
            self.value = _content(file, snapshot.manifest(None), source.listing)
            if snapshot.memo and snapshot.memo is not remembered:
                memos.save(store, identity, snapshot.memo)
            elif remembered and not (source.listing.is_folder or file.exclude):
                # So its stamp can be believed.
                if len(_recent) >= _RECENT:
                    _recent.clear()
                _recent[str(file)] = source.listing.items[0].stamp, self
            self._memo = snapshot.memo and tuple(snapshot.memo)  # a pickle should not name `Memo`
        self._writes = writes_in(source.listing)

    @property
    def id(self) -> ObjectId:
        """The hash of a file's content."""
        return ObjectId(self.value.text.split('"')[-2])

    @property
    def count(self) -> int:
        """How many files it had."""
        return [each[1] for each in self._writes].count(FILE)

    def added_since(self, id: str) -> list[str]:
        """Name the files without which this folder would have that hash, if they can be found.

        Only the hash of the old folder is known, so the newest files are tried, and each alone.
        """
        source = _source(self.file)
        with suppress(Moving, InvalidInput, OSError):
            now = self._read_again(source)
            items = sorted(source.listing.items, key=lambda item: -item.stamp.ctime)
            names = [item.name for item in items if item.name in now.entries]
            guesses = [names[:count] for count in range(2, min(len(names), _NEWEST) + 1)]
            guesses += [[name] for name in names[: _ENTRIES // max(1, len(names))]]
            for guess in guesses:
                rest = [entry for name, entry in now.entries.items() if name not in guess]
                if _folder_id(self.file, Manifest.of(rest)) == id:
                    return sorted(guess)
        return []

    def check(self) -> None:
        try:
            with storage_errors(f"read {self.file.path}"):
                unchanged = self._is_unchanged()
        except (Moving, InvalidInput):
            unchanged = False
        if not unchanged:
            raise SourceChanged(
                f"{without_secrets(str(self.file))} changed after it was described, so the result "
                "may not belong to that description; nothing was published",
                advice="run it again",
            )

    def _read_again(self, source: LocalSource) -> Manifest:
        return Snapshot(source, Memo._make(self._memo) if self._memo else None).attempt(None)

    def _is_unchanged(self) -> bool:
        if self.file.url:
            return _remote(self.file) == self.value
        source = _source(self.file)
        if self.file.by == "stat":
            source.versions()
        elif _content(self.file, self._read_again(source), source.listing) != self.value:
            return False
        # A file that was changed and changed back has its old hash, yet the build may have
        # read it in between. So a write counts by itself; only a chmod or a new link is excused.
        return writes_in(source.listing) == self._writes


def stands_for(file: File) -> Callable[[str], bool]:
    """Return a test of whether a path is of a file that a folder's `File` has not left out."""
    patterns = Exclusions(file.exclude)
    folder, real = os.path.join(file, ""), os.path.join(os.path.realpath(file), "")

    def test(path: str) -> bool:
        name = (whole := os.path.abspath(path)).removeprefix(folder)
        is_inside = name != whole and os.path.realpath(path) == real + name  # by no link
        return is_inside and os.path.isfile(path) and not patterns.hide(name)

    return test


def recalled(path: str, now: Stamp | None) -> InputCheck | None:
    """Return the check of a file that this process has made before, if its stamp is the same."""
    stamp, check = _recent.get(path, (None, None))
    return check if stamp == now else None


def _remote(file: File) -> Opaque:
    from .versions import version_of_file

    return tagged("file", object_id(version_of_file(file).encode()))


def _source(file: File) -> LocalSource:
    # Every store is left out, and not just the caller's, so that all callers get the same key.
    return LocalSource(
        str(file.path), tolerate="anybody", leave_out=is_root, exclude=file.exclude, plain=True
    )


def _folder_id(file: File, manifest: Manifest) -> str:
    """The patterns count too: a result built without one has no facts about what it leaves out."""
    return object_id(encode([manifest.id, *file.exclude]).encode()) if file.exclude else manifest.id


def _content(file: File, manifest: Manifest, listing: Listing) -> Opaque:
    return (
        tagged("folder", _folder_id(file, manifest))
        if listing.is_folder
        else tagged("file", manifest.members[0].id)
    )


def writes_in(listing: Listing) -> list[tuple[Any, ...]]:
    """Return the parts of a listing that only a write changes."""
    return [
        (i.name, i.kind, i.target, i.stamp.inode, i.stamp.size, i.stamp.mtime)
        for i in listing.items
    ]
