"""A reader who wants one member of a million need not parse the lines of all the others."""

import re
from collections.abc import Iterator
from typing import Any
from weakref import WeakValueDictionary

from .ids import ObjectId, object_id
from .manifest import Entry, Manifest, damaged, head_of, parsed_already
from .names import from_bytes

LONG = 1 << 20
"""From this many bytes on, or about 10,000 members, a manifest is worth skimming."""

_PIECE = 64 << 10
_SEARCH = 4096  # bytes, which take as long to parse as one line takes to find
_OBJECT = re.compile(r"\n([0-9a-f]{64})\t(\d{1,18})\t", re.A)
_NAME = re.compile(r"\n[^\t]*\t[^\t]*\t[^\t]*\t[^\t]*\t(.*)")


class SkimmedManifest(Manifest):
    """This manifest has the right hash. Each of its lines is parsed and checked when it is used."""

    __slots__ = ("_searches",)

    def __init__(self, data: bytes, expected: str) -> None:
        self.data, self.id, self._searches = data, object_id(data), 0
        if self.id != expected:
            raise damaged(expected, "it has another hash")
        self.head = head_of(data)

    def __getattr__(self, name: str) -> Any:
        if name not in ("entries", "members"):
            raise AttributeError(name)
        whole = Manifest.parse(self.data, self.id)
        self.entries, self.members, self._searches = whole.entries, whole.members, len(self.data)
        return getattr(whole, name)

    def __reduce__(self) -> tuple[Any, ...]:
        return Manifest.parse, (self.data, self.id)

    def sizes(self) -> Iterator[tuple[ObjectId, int]]:
        start, last = self._body - 1, len(self.data) - 1
        while start < last:
            end = self.data.index(b"\n", min(start + _PIECE, last))
            lines, start = self.data[start:end].decode("latin-1"), end
            yield from [(id, int(size)) for id, size in _OBJECT.findall(lines)]

    def names(self) -> list[str]:
        if b"\\" in self.data:  # some name may be escaped
            return super().names()
        return _NAME.findall(from_bytes(self.data[self._body - 1 :]))

    def find(self, name: str) -> Entry | None:
        """Search the lines, until the searches have cost as much as parsing them all."""
        self._searches += 1
        if self._searches * _SEARCH > len(self.data):
            return self.entries.get(name)
        entry = next(self.entries_from(name), None)
        return entry if entry and entry.name == name else None


_alive: WeakValueDictionary[str, SkimmedManifest] = WeakValueDictionary()


def skimmed(data: bytes, expected: str) -> Manifest:
    """Like `Manifest.parse`, but a bad line of a long manifest raises `Corrupt` only when used."""
    if len(data) < LONG or parsed_already(data, expected):
        return Manifest.parse(data, expected)
    manifest = _alive.get(expected)
    if not manifest or manifest.data != data:
        manifest = _alive[expected] = SkimmedManifest(data, expected)
    return manifest
