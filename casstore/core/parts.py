"""Ranges of a member are read here, from its file if that is at hand, and else from a mirror."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import BinaryIO

from ..errors import REPAIR, Corrupt, Unavailable, storage_errors
from ..events import log
from ..model.manifest import Entry
from ..posix.interrupts import uninterrupted
from .repository import OpenArtifact, ReadRanges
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
        self._open_whole = open_whole
        self._fetch: ReadRanges | None = None
        self._buffer = 0, memoryview(b"")  # with its offset
        self._run = range(0)  # the reads that have followed each other without a gap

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
        with storage_errors(f"read {self._entry.name!r}"):
            try:
                self._fetch = self._fetch or self._ranges_in(self._opened) or self._from_file()
                return self._fetch(wanted)
            except (Corrupt, Unavailable) as error:
                for copy in self._resolver.copies(self._opened):
                    with suppress(Corrupt, Unavailable):
                        fetch = self._ranges_in(copy) or self._from_file(copy)
                        data, self._fetch = fetch(wanted), fetch
                        log.warning("using %s instead: %s", copy.repository.location, error)
                        return data
                raise

    def _ranges_in(self, opened: OpenArtifact) -> ReadRanges | None:
        # A range is checked against the mirror's list of chunks, and only the whole against the id.
        if opened.remote and not self._resolver.rehash:
            return opened.remote.ranges(self._entry)
        return None

    def _from_file(self, copy: OpenArtifact | None = None) -> ReadRanges:
        file = open(copy.locate([self._entry])[0], "rb") if copy else self._open_whole()  # noqa: SIM115
        read = partial(_read_file, file)
        weakref.finalize(read, file.close)
        return read


def _read_file(file: BinaryIO, wanted: Sequence[range]) -> bytearray:
    joined = bytearray(sum(map(len, wanted)))
    rest = memoryview(joined)
    for span in wanted:
        at = span.start
        while at < span.stop:
            if not (count := os.preadv(file.fileno(), [rest[: span.stop - at]], at)):
                raise Corrupt(f"{file.name} has the wrong size", advice=REPAIR)
            rest, at = rest[count:], at + count
    return joined
