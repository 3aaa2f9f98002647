"""A file or folder on this host is a `Source` in which a file's version is its `Stamp`."""

import errno
import os
import struct
from collections.abc import Iterator
from typing import Literal

from .. import events
from ..errors import InvalidInput, Unsupported
from ..formats.files import file_entry
from ..local.hashing import hash_stream, read_pieces, stream_of
from ..local.staging import Staging
from ..model.manifest import FILE, Entry
from ..posix import foreign, fresh
from ..posix.interrupts import checkpoint
from .listing import Item, LeaveOut, Listing, Moving, stamp_of, walk
from .writers import Writers, is_telling, outwait_tick

_STAMP = struct.Struct("<QqqqI")


class LocalSource:
    """`tolerate` says who may have a file open for writing. Such a file is never remembered.

    Where writers cannot be seen, a source that minds them is refused, unless it `has_marker`.
    With `plain`, `.npy` files are not told from other files. A source that is one file is listed
    as `file_name`, by default its own.
    """

    def __init__(
        self,
        path: str,
        *,
        tolerate: Literal["nobody", "this process", "anybody"],
        leave_out: LeaveOut | None = None,
        exclude: tuple[str, ...] = (),
        plain: bool = False,
        file_name: str | None = None,
        has_marker: bool = False,
    ) -> None:
        self.location, self.identity = path, f"ingest {path}"
        self._tolerate, self._leave_out, self._exclude = tolerate, leave_out, exclude
        self._plain, self._file_name = plain, file_name
        self._has_marker, self._seen = has_marker, False
        self.listing = Listing(False, [])

    def versions(self) -> dict[str, str]:
        try:
            self.listing = listing = self._walk()
        except InvalidInput:
            if self._seen and not os.path.lexists(self.location):
                raise Moving("it was removed") from None
            raise
        self._seen = True
        if self._file_name and not listing.is_folder:
            listing.items[0] = listing.items[0]._replace(name=self._file_name)
        return {item.name: _version(item) for item in listing.items}

    def _walk(self) -> Listing:
        return walk(self.location, self._leave_out, self._exclude)

    def marker(self, name: str) -> object:
        folder = os.path.dirname(self.location) if os.path.isfile(self.location) else self.location
        try:
            return stamp_of(fresh.stat(os.path.join(folder, name)))
        except (FileNotFoundError, NotADirectoryError):
            return None

    def read(self, names: list[str], staging: Staging | None) -> Iterator[tuple[Entry, bool]]:
        wanted, writers = set(names), Writers()
        items = [item for item in self.listing.items if item.name in wanted]
        if files := [item for item in items if item.kind == FILE]:
            events.begin("copying" if staging else "hashing", sum(f.stamp.size for f in files))
            outwait_tick(files, self.location)
        unsure = []
        for item in items:
            checkpoint()
            if item.kind == FILE:
                is_sure = is_telling(item.stamp)
                entry, is_closed = self._read_file(item, staging, writers)
                unsure += [] if is_sure else [(item, entry)]
                yield entry, is_sure and is_closed
            else:
                yield item.bare_entry(), True
        for item, entry in unsure:
            checkpoint()
            if self._read_file(item, None, writers)[0] != entry:
                raise Moving(f"{item.path} read differently the second time")

    def _read_file(
        self, item: Item, staging: Staging | None, writers: Writers
    ) -> tuple[Entry, bool]:
        try:
            fd = foreign.open(item.path, item.stamp.inode)
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE, errno.EWOULDBLOCK):
                raise Moving(f"{item.path} was removed or replaced") from None
            raise
        try:
            if stamp_of(os.fstat(fd)) != item.stamp:
                raise Moving(f"{item.path} was written to or replaced")
            written = writers.any(fd, item.path)
            if written is None and self._tolerate != "anybody" and not self._has_marker:
                raise Unsupported(
                    f"cannot tell whether {item.path} is still being written: there is no /proc, "
                    "and no lsof that works",
                    advice="provide either, or ingest it with a marker, as in ready='_SUCCESS'",
                )
            if written and not self._tolerates(fd, writers):
                raise Moving(f"{item.path} is open for writing")
            return self._entry(item, fd, staging), written is False
        except OSError as error:
            if error.errno == errno.ESTALE:
                raise Moving(f"{item.path} was replaced on its server") from None
            raise
        finally:
            foreign.close(fd)

    def _entry(self, item: Item, fd: int, staging: Staging | None) -> Entry:
        if staging:
            id, size = staging.add_file(fd, item.stamp.size)
        else:  # not through a map, where a source that someone truncates would be SIGBUS
            id, size = hash_stream(stream_of(read_pieces(fd, 0, item.stamp.size)))
        if size != item.stamp.size or (not size and os.pread(fd, 1, 0)):  # as files in /proc do
            raise Moving(f"{item.path} does not have the size it reports")
        if self._plain:
            return Entry(item.name, FILE, id, size)
        return file_entry(
            item.name,
            id,
            size,
            lambda count: os.pread(fd, count, 0),
            executable=item.stamp.is_executable,
            origin=item.path,
        )

    def _tolerates(self, fd: int, writers: Writers) -> bool:
        if self._tolerate == "this process":
            return writers.this_process(fd)
        return self._tolerate == "anybody"


def _version(item: Item) -> str:
    if item.kind != FILE:
        return ascii(item.target)
    try:
        return _STAMP.pack(*item.stamp).hex()
    except struct.error:  # a time after the year 2262
        return ascii(tuple(item.stamp))
