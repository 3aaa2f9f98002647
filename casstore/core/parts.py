"""Ranges of a member are read here, from its file if that is at hand, and else from a mirror."""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from ..errors import REPAIR, Corrupt, Unavailable, storage_errors
from ..events import log
from ..model.manifest import Entry
from ..posix.interrupts import uninterrupted
from .repository import FetchRanges, OpenArtifact, require_hashes
from .resolver import Resolver

_LEAST = 16 << 10  # a chunk is at least so long, so asking for less saves nothing
_MOST_AHEAD = 32 << 20


class Parts:
    """This reads one member. Nothing is fetched before the first read. Threads may share it.

    `open_whole` opens the member's file, for when it is at hand or cannot be fetched in parts.
    """

    def __init__(
        self,
        resolver: Resolver,
        opened: OpenArtifact,
        entry: Entry,
        open_whole: Callable[[], BinaryIO],
    ) -> None:
        self._resolver, self._opened, self._entry = resolver, opened, entry
        self._copy = self._copy_in(opened, open_whole)
        self._buffer = 0, memoryview(b"")  # with its offset
        self._run = range(0)  # the reads that have followed each other without a gap

    def _copy_in(self, opened: OpenArtifact, open_whole: Callable[[], BinaryIO]) -> _Copy:
        remote = None if self._resolver.checks_whole else opened.remote
        return _Copy(remote.ranges(self._entry) if remote else None, open_whole)

    def read(self, wanted: Sequence[range]) -> bytearray | memoryview:
        """Return ranges, joined. They must be in order, and must not overlap or pass the end."""
        if len(wanted) != 1:
            return self._read(wanted)
        (span,) = wanted
        run = self._run if span.start == self._run.stop else range(span.start, span.start)
        self._run = range(run.start, span.stop)
        offset, buffer = self._buffer
        have = buffer[span.start - offset : span.stop - offset] if span.start >= offset else b""
        if len(have) == len(span):
            return bytearray(have)
        # Half of what was read in a row: requests get ever larger, and at most a third is wasted.
        ahead = min(len(run) // 2, self._most_ahead())
        start = span.start + len(have)
        stop = min(max(span.stop + ahead, start + _LEAST), self._entry.size)
        data = memoryview(self._read([range(start, stop)]))
        self._buffer = span.stop, memoryview(bytes(data[span.stop - start :]))
        return bytearray().join([have, data[: span.stop - start]]) if have else data[: len(span)]

    def _most_ahead(self) -> int:
        return _MOST_AHEAD if self._opened.remote else _LEAST

    @uninterrupted
    def _read(self, wanted: Sequence[range]) -> bytearray:
        entry, resolver = self._entry, self._resolver
        with storage_errors(f"read {entry.name!r}"):
            try:
                return self._copy.read(wanted)
            except (Corrupt, Unavailable) as error:
                for other in resolver.copies(self._opened):
                    with suppress(Corrupt, Unavailable):
                        copy = self._copy_in(other, partial(_open, other, entry, resolver.rehash))
                        data, self._copy = copy.read(wanted), copy
                        log.warning("using %s instead: %s", other.repository.location, error)
                        return data
                raise


def _open(opened: OpenArtifact, entry: Entry, rehash: bool) -> BinaryIO:
    paths = opened.locate([entry])
    if rehash:
        require_hashes([entry], paths)
    return open(paths[0], "rb")


class _Copy:
    """This is a member in one repository. It is fetched in parts for as long as that is best."""

    def __init__(self, fetch: FetchRanges | None, open_whole: Callable[[], BinaryIO]) -> None:
        self._fetch, self._open_whole = fetch, open_whole
        self._file: BinaryIO | None = None  # though closed, it keeps a cached member from eviction

    def read(self, wanted: Sequence[range]) -> bytearray:
        if not self._file and self._fetch and (data := self._fetch(wanted)) is not None:
            return data
        joined = bytearray(sum(map(len, wanted)))
        rest = memoryview(joined)
        with self._reopen() as file:
            for span in wanted:
                at = span.start
                while at < span.stop:
                    if not (count := os.preadv(file.fileno(), [rest[: span.stop - at]], at)):
                        raise Corrupt(f"{file.name} has the wrong size", advice=REPAIR)
                    rest, at = rest[count:], at + count
        return joined

    def _reopen(self) -> BinaryIO:
        """Each read opens the file, since a dataset may have more shards than we may keep open."""
        if self._file:
            with suppress(FileNotFoundError):
                return open(self._file.name, "rb", buffering=0)
        file = self._file = self._open_whole()
        return file
