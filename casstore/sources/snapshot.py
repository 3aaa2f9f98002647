"""One version of a local file or folder, whole, or `SourceChanged`.

    list → wait out the clock tick → read each file that has no writer → list again

If the two listings are equal, every file held the content we read at the moment between them.
"""

from __future__ import annotations

import errno
import os
import struct
from collections.abc import Callable
from typing import TYPE_CHECKING, Literal, TypeVar

from .. import events
from ..errors import InvalidInput, SourceChanged
from ..formats.files import file_entry
from ..local import hashing
from ..model.ids import ObjectId
from ..model.manifest import FILE, Entry, Manifest
from ..posix.backoff import Backoff
from .memos import Memo
from .walk import Item, Listing, Moving, stamp_of, walk
from .writers import Writers, outwait_tick

if TYPE_CHECKING:
    from ..local.staging import Staging

T = TypeVar("T")

ATTEMPTS = 5

_STAMP = struct.Struct("<QqqqI")


def until_still(source: str, attempt: Callable[[], T], attempts: int = ATTEMPTS) -> T:
    backoff = Backoff(0.025, 5.0, growth=3)  # five attempts take a second, as a save might
    while True:
        try:
            return attempt()
        except Moving as moving:
            if backoff.pauses + 1 >= attempts:
                raise SourceChanged(
                    f"{source} did not hold still in {attempts} attempts ({moving}); nothing was "
                    "published",
                    advice="try again when its writer has finished",
                ) from None
            backoff.pause()


def _version(item: Item) -> str:
    if item.kind != FILE:
        return ascii(item.target)
    try:
        return _STAMP.pack(*item.stamp).hex()
    except struct.error:  # a time after the year 2262
        return ascii(item.stamp)


class Tree:
    """A local source. It remembers what it has read, so a second pass reads only what changed.

    `tolerate` says whose open-for-writing files may be read. They are never remembered.
    With `plain`, `.npy` files are not told from other files. A source that is one file is
    listed as `file_name`, by default its own.
    """

    def __init__(
        self,
        root: str,
        *,
        tolerate: Literal["nobody", "this process", "anybody"],
        skip: str | None = None,
        memo: Memo | None = None,
        plain: bool = False,
        file_name: str | None = None,
    ) -> None:
        self.root, self.memo = root, memo
        self._tolerate, self._skip, self._plain = tolerate, skip, plain
        self._read: dict[str, tuple[str, Entry]] = {}  # in this call, with the version
        self._file_name = file_name
        self._seen = False
        self.listing = Listing(False, [])

    def list(self) -> Listing:
        try:
            listing = walk(self.root, skip=self._skip)
        except InvalidInput:
            if self._seen and not os.path.lexists(self.root):
                raise Moving("it was removed") from None
            raise
        self._seen = True
        if self._file_name and not listing.is_folder:
            return Listing(False, [listing.items[0]._replace(name=self._file_name)])
        return listing

    def read(self, staging: Staging | None) -> Manifest:
        """One attempt; raises `Moving`. With `staging`, every object ends up added or kept."""
        self.listing = listing = self.list()
        versions = {item.name: _version(item) for item in listing.items}
        memo = self.memo
        if memo and memo.versions == versions:
            # Each file has been as it is now since that snapshot, so one listing is enough.
            sizes = {entry.id: entry.size for entry in memo.manifest.members}
            if staging is None or not staging.lacking(sizes):
                return memo.manifest
        entries = self._recall(listing, versions, staging)
        if unread := [item for item in listing.items if item.name not in entries]:
            events.begin("copying" if staging else "hashing", sum(item.stamp[1] for item in unread))
            outwait_tick(unread, self.root)
            writers = Writers()
            for item in unread:
                entries[item.name], still = self._read_file(item, staging, writers)
                if still:
                    self._read[item.name] = versions[item.name], entries[item.name]
                else:
                    del versions[item.name]
        if listing.is_folder or unread:
            _require_same(listing, self.list())
        self.memo = Memo(Manifest.of(entries.values()), versions)
        return self.memo.manifest

    def _recall(
        self, listing: Listing, versions: dict[str, str], staging: Staging | None
    ) -> dict[str, Entry]:
        entries: dict[str, Entry] = {}
        for item in listing.items:
            name = item.name
            if item.kind != FILE:
                entries[name] = item.bare_entry()
            elif name in self._read and self._read[name][0] == versions[name]:
                entries[name] = self._read[name][1]
            elif self.memo and (entry := self.memo.recall(name, versions[name])):
                entries[name] = entry
        if staging is None:
            return entries
        files = [item.name for item in listing.items if item.kind == FILE and item.name in entries]
        lacking = staging.lacking({entries[name].id: entries[name].size for name in files})
        return {name: entry for name, entry in entries.items() if entry.id not in lacking}

    def _read_file(
        self, item: Item, staging: Staging | None, writers: Writers
    ) -> tuple[Entry, bool]:
        try:
            fd = os.open(item.path, os.O_RDONLY | os.O_NONBLOCK)  # it may be a FIFO by now
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE, errno.EWOULDBLOCK):
                raise Moving(f"{item.path} was removed or replaced") from None
            raise
        try:
            _require_unchanged(fd, item)
            written = writers.any(fd)
            if written and not self._tolerates(fd, writers):
                raise Moving(f"{item.path} is open for writing")
            expected = item.stamp[1]
            id, size = (
                staging.add_file(fd, expected)
                if staging
                else hashing.hash_stream(hashing.stream_of(hashing.read_pieces(fd, 0, expected)))
            )
            if size != expected or (not size and os.pread(fd, 1, 0)):  # as in /proc
                raise Moving(f"{item.path} does not have the size it reports")
            try:
                return self._entry(item, id, fd), not written
            except InvalidInput:  # a truncated array, unless it changed just now
                _require_unchanged(fd, item)
                raise
        except OSError as error:
            if error.errno == errno.ESTALE:
                raise Moving(f"{item.path} was replaced on its server") from None
            raise
        finally:
            os.close(fd)

    def _entry(self, item: Item, id: ObjectId, fd: int) -> Entry:
        _, size, _, _, mode = item.stamp
        if self._plain:
            return Entry(item.name, FILE, id, size)
        executable = bool(mode & 0o100)
        return file_entry(
            item.name,
            id,
            size,
            lambda n: os.pread(fd, n, 0),
            executable=executable,
            origin=item.path,
        )

    def _tolerates(self, fd: int, writers: Writers) -> bool:
        if self._tolerate == "this process":
            return writers.this_process(fd)
        return self._tolerate == "anybody"


def _require_unchanged(fd: int, item: Item) -> None:
    if stamp_of(os.fstat(fd)) != item.stamp:
        raise Moving(f"{item.path} was written to or replaced")


def _require_same(before: Listing, after: Listing) -> None:
    if before != after:
        changed = set(before.items) ^ set(after.items)
        raise Moving(
            f"{min(changed).path} was written to, added or removed"
            if changed
            else "it was replaced"
        )
