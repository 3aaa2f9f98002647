"""Repair rebuilds the ref table from its journal, and gc reads it to hear of new commits.

It starts with a copy of the table (BASE records, closed by START) and continues with one
CHANGE record for each transaction. A CHANGE is written before its LMDB commit, so it may belong
to a transaction that never happened; the next CHANGE then has the same version and replaces it.
COMMITTED follows a commit. Readers skip torn records by looking for the next magic number.
"""

import os
import struct
from binascii import crc32
from collections.abc import Iterable, Iterator
from typing import NamedTuple

BASE, START, CHANGE, COMMITTED = b"BSCK"

Edit = tuple[bytes, bytes | None]
"""An edit is a key with its new value, or with None to delete it."""

_MAGIC = b"\xff\x00cj"  # names and descriptions are text, so they cannot imitate it
_CHECKED = struct.Struct("<BQQ")  # kind, version, payload length
_HEADER = len(_MAGIC) + 4 + _CHECKED.size
_EDIT = struct.Struct("<Hi")
_BLOCK = 1 << 20


class Record(NamedTuple):
    kind: int
    version: int
    payload: bytes = b""

    def pack(self) -> bytes:
        body = _CHECKED.pack(self.kind, self.version, len(self.payload)) + self.payload
        return _MAGIC + crc32(body).to_bytes(4, "little") + body

    def edits(self) -> Iterator[Edit]:
        at = 0
        while at + _EDIT.size <= len(self.payload):
            key_size, value_size = _EDIT.unpack_from(self.payload, at)
            middle = at + _EDIT.size + key_size
            key, at = self.payload[at + _EDIT.size : middle], middle + max(value_size, 0)
            yield key, None if value_size < 0 else self.payload[middle:at]


def pack_edits(edits: Iterable[Edit]) -> bytes:
    return b"".join(
        [
            _EDIT.pack(len(key), -1 if value is None else len(value)) + key + (value or b"")
            for key, value in edits
        ]
    )


def start(version: int, base_records: int) -> Record:
    return Record(START, version, base_records.to_bytes(8, "little"))


def _record_at(fd: int, at: int, end: int) -> Record | None:
    header = os.pread(fd, _HEADER, at)
    if len(header) < _HEADER or not header.startswith(_MAGIC):
        return None
    kind, version, length = _CHECKED.unpack_from(header, 8)
    if at + _HEADER + length > end:
        return None
    payload = os.pread(fd, length, at + _HEADER) if length else b""
    if crc32(payload, crc32(header[8:])) != int.from_bytes(header[4:8], "little"):
        return None
    return Record(kind, version, payload)


def records(path: str, begin: int = 0, end: int | None = None) -> Iterator[Record]:
    """Yield the intact records between two offsets. A missing journal has none."""
    try:
        fd = os.open(path, os.O_RDONLY)
    except FileNotFoundError:
        return
    try:
        at, end = begin, os.fstat(fd).st_size if end is None else end
        while at < end:
            if record := _record_at(fd, at, end):
                yield record
                at += _HEADER + len(record.payload)
            else:
                found = os.pread(fd, _BLOCK + len(_MAGIC), at + 1).find(_MAGIC)
                at += _BLOCK if found < 0 else found + 1
    finally:
        os.close(fd)


class Position(NamedTuple):
    """A position is the table's version and the journal's size, at one moment under the lock."""

    version: int
    offset: int


class Gap(Exception):
    """The journal does not have every commit between two positions."""


def edits_between(path: str, since: Position, until: Position) -> Iterator[Edit]:
    """Yield the edits of these commits, and of any that failed meanwhile. Then raise any `Gap`."""
    heard = set()
    for record in records(path, since.offset, until.offset) if since != until else ():
        if record.kind == CHANGE and since.version < record.version <= until.version:
            heard.add(record.version)
            yield from record.edits()
    if len(heard) != until.version - since.version:
        raise Gap


def last_committed(fd: int, size: int) -> int:
    """Return the version that the journal's last record says is committed, or 0."""
    record = _record_at(fd, size - _HEADER, size) if size >= _HEADER else None
    return record.version if record and record.kind == COMMITTED else 0


def ends_uncommitted(path: str, version: int) -> bool:
    """Say whether a writer died between its CHANGE and its commit, given the table's version."""
    return committed_in(path) != version and size(path) != len(start(0, 0).pack())


def committed_in(path: str) -> int:
    try:
        with open(path, "rb", buffering=0) as file:
            return last_committed(file.fileno(), os.fstat(file.fileno()).st_size)
    except FileNotFoundError:
        return 0


def size(path: str) -> int:
    try:
        return os.stat(path).st_size
    except FileNotFoundError:
        return 0


class Replay:
    """A replay yields a journal's edits in order. Afterwards, `whole` says that none was lost."""

    def __init__(self, path: str) -> None:
        self._path = path
        self.version = 0
        self.whole = False

    def __iter__(self) -> Iterator[Edit]:
        for record in self._effective():
            yield from record.edits()

    def skim(self) -> None:
        for _ in self._effective():
            pass

    def _effective(self) -> Iterator[Record]:
        bases = 0
        pending: Record | None = None
        for record in records(self._path):
            if record.kind == BASE:
                bases += 1
                yield record
            elif record.kind == START:
                self.whole = bases == int.from_bytes(record.payload, "little")
                self.version = record.version
            elif record.kind == CHANGE:
                if pending is None or pending.version != record.version:
                    yield from [pending] if pending else []
                    self.whole &= record.version == self.version + 1
                pending, self.version = record, record.version
            elif record.kind == COMMITTED:
                self.whole &= record.version == self.version
                self.version = max(self.version, record.version)
        yield from [pending] if pending else []
