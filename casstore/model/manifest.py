"""A manifest is the object that lists an artifact's members. Its hash is the artifact's id.

    casstore manifest 1
    {"meta":...,"result":...}
    <hash> TAB <size> TAB <kind> TAB <attributes> TAB <name>        one line for each member

Lines, rather than one JSON document, keep the memory that an untrusted manifest can claim in
proportion to its size. They are in order, so one can be found without parsing the others.
"""

import io
import json
import operator
import posixpath
import re
from bisect import bisect_left
from collections.abc import Iterable, Iterator
from functools import lru_cache
from itertools import pairwise
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

from ..errors import Corrupt, InvalidInput, Unsupported
from ..public import public
from . import jsonvalue, names
from .ids import ObjectId, object_id, short

MAGIC = b"casstore manifest "
MAX_BYTES = 512 << 20
MAX_ATTRIBUTES = 1 << 20

FILE, ARRAY, JSON, FOLDER, LINK = "file", "array", "json", "folder", "link"
NO_OBJECT = ObjectId("-")
NO_HEAD = b"{}"

_FIRST_LINE = MAGIC + b"1"
_MAX_HEAD = 2 * jsonvalue.MAX_BYTES + 64
_MAX_LINK_HOPS = 40  # as in Linux
_ID_AND_SIZE = operator.itemgetter(2, 3)
_BARE = re.compile(rb"\n-\t\d+\t(?:link\t[^\t\n]*\t(.+))?")  # with the name, if it is a link
_LINE = re.compile(
    r"^([0-9a-f]{64}|-)\t(\d{1,18})\t([a-z][a-z0-9_.-]{0,63})\t([ -~]*)\t(.+)$", re.M | re.A
)


@public
class Entry(NamedTuple):
    """An entry is one member, empty folder or link. Only members have an object."""

    name: str
    kind: str
    id: ObjectId = NO_OBJECT
    size: int = 0
    attributes_text: str = ""

    @property
    def attributes(self) -> dict[str, Any]:
        if not self.attributes_text:
            return {}
        return _json_object(self.attributes_text, "a member's attributes")


def attributes_text(attributes: dict[str, Any]) -> str:
    try:
        return jsonvalue.compact(attributes) if attributes else ""
    except (TypeError, ValueError, RecursionError) as error:
        raise InvalidInput(f"a codec's attributes must be JSON values: {error}") from None


def make_head(meta: object = None, result: object = None) -> bytes:
    """Return a manifest's second line: the user's `meta`, and the shape of a function's result."""
    if meta is None and result is None:
        return NO_HEAD
    parts = [
        b'"%s":%s' % (name.encode(), jsonvalue.encode(value, name, jsonvalue.MAX_BYTES))
        for name, value in (("meta", meta), ("result", result))
        if value is not None and not (isinstance(value, dict) and not value)
    ]
    return b"{%s}" % b",".join(parts)


@public
class Manifest:
    """A manifest is immutable, and its names and links are known to stay inside their folder."""

    __slots__ = ("__weakref__", "_count", "_result", "data", "entries", "head", "id", "members")

    def __init__(self, data: bytes, head: bytes, entries: list[Entry]) -> None:
        self.data = data
        self.id = object_id(data)
        self.head = head
        self.entries = {entry.name: entry for entry in entries}
        self.members = [entry for entry in entries if entry.id != NO_OBJECT]

    @classmethod
    def of(cls, entries: Iterable[Entry], head: bytes = NO_HEAD) -> "Manifest":
        ordered = list(entries)
        if odd := [entry.name for entry in ordered if not isinstance(entry.name, str)]:
            names.check_member_name(odd[0])
        ordered.sort(key=lambda entry: _order(entry.name))
        _check(ordered)
        lines = "".join(
            [
                f"{id}\t{size}\t{kind}\t{attributes}\t{_escape(name)}\n"
                for name, kind, id, size, attributes in ordered
            ]
        )
        data = b"%s\n%s\n%s" % (_FIRST_LINE, head, names.to_bytes(lines))
        if len(data) > MAX_BYTES:
            raise InvalidInput(
                f"the members' names are over the limit of {MAX_BYTES >> 20} MiB an artifact",
                advice="split it",
            )
        return cls(data, head, ordered)

    @staticmethod
    def parse(data: bytes, expected: str) -> "Manifest":
        """Read untrusted bytes that should hash to `expected`."""
        if alive := parsed_already(data, expected):
            return alive
        try:
            manifest = _parse_remembered(data) if len(data) <= _SMALL else _parse(data)
        except (InvalidInput, Corrupt) as error:
            if isinstance(error, Unsupported) and object_id(data) == expected:
                raise
            raise damaged(expected, error.reason) from None
        if manifest.id != expected:
            raise damaged(expected, "it has another hash")
        if len(data) > _SMALL:
            _large[expected] = manifest
        return manifest

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.members)

    @property
    def count(self) -> int:
        """This counts the members, and the links that lead to one."""
        if not hasattr(self, "_count"):
            bare = _BARE.findall(self.data, self._body - 1)
            links = sum(self.resolve(_name_in(link)) is not None for link in bare if link)
            self._count = self.data.count(b"\n", self._body) - len(bare) + links
        return self._count

    @property
    def meta(self) -> Any:
        return _json_object(self.head, "the artifact's meta").get("meta", {})

    @property
    def result(self) -> Any:
        """The tree that puts a cached function's result together again. Do not change it."""
        if not hasattr(self, "_result"):
            self._result = _json_object(self.head, "the artifact's meta").get("result")
        return self._result

    def objects(self) -> dict[ObjectId, int]:
        """Return the size of every object that the artifact needs, this manifest included."""
        return {**dict(self.sizes()), self.id: len(self.data)}

    def sizes(self) -> Iterator[tuple[ObjectId, int]]:
        """Yield each member's object and its size."""
        return map(_ID_AND_SIZE, self.members)

    def names(self) -> list[str]:
        """Return the names of all entries, in order."""
        return list(self.entries)

    def find(self, name: str) -> Entry | None:
        return self.entries.get(name)

    def entries_from(self, name: str) -> Iterator[Entry]:
        """Yield the entries in order, from the place of this name on."""
        offsets = range(self._body, len(self.data))
        at = self._body + (bisect_left(offsets, _order(name), key=self._order_at) if name else 0)
        while at < len(self.data):
            yield self._entry_at(at)
            at = self.data.index(b"\n", at) + 1

    @property
    def _body(self) -> int:
        return len(_FIRST_LINE) + len(self.head) + 2

    def _line_at(self, offset: int) -> bytes:
        """Return the line that has this byte, without its newline."""
        return self.data[self.data.rindex(b"\n", 0, offset) + 1 : self.data.index(b"\n", offset)]

    def _order_at(self, offset: int) -> str:
        return _order(_name_in(self._line_at(offset).split(b"\t", 4)[-1]))

    def _entry_at(self, offset: int) -> Entry:
        try:
            return _entries_in(self._line_at(offset) + b"\n")[0]
        except (InvalidInput, Corrupt) as error:
            raise damaged(self.id, error.reason) from None

    def resolve(self, name: str) -> Entry | None:
        """Return the member with that name, or the one that a link with that name leads to."""
        entry = self.find(name)
        if entry and entry.id != NO_OBJECT:
            return entry
        for _ in range(_MAX_LINK_HOPS):
            if entry is None or entry.kind != LINK:
                return entry if entry and entry.kind != FOLDER else None
            target = posixpath.join(posixpath.dirname(entry.name), entry.attributes["target"])
            entry = self.find(posixpath.normpath(target))
        return None

    def differing(self, other: "Manifest") -> list[str]:
        """Return the names that either manifest lacks or holds differently."""
        every = {**self.entries, **other.entries}
        return [name for name in every if self.entries.get(name) != other.entries.get(name)]


def parsed_already(data: bytes, expected: str) -> Manifest | None:
    alive = _large.get(expected) if len(data) > _SMALL else None
    return alive if alive and alive.data == data else None


def damaged(id: str, how: str) -> Corrupt:
    return Corrupt(f"the manifest {short(id)} is damaged: {how}")


def _order(name: str) -> str:
    """Return a sort key that puts whatever lies under a name directly after that name."""
    return name.replace("/", "\0")


def _escape(name: str) -> str:
    return name.replace("\\", "\\\\").replace("\n", "\\n")


def _unescape(name: str) -> str:
    return "\\".join(part.replace("\\n", "\n") for part in name.split("\\\\"))


def _name_in(field: bytes) -> str:
    name = names.from_bytes(field)
    return _unescape(name) if "\\" in name else name


def _json_object(text: str | bytes, what: str) -> dict[str, Any]:
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        value = None
    if not isinstance(value, dict):
        raise Corrupt(f"cannot read {what}: not a JSON object")
    return value


def _check(entries: list[Entry]) -> None:
    names.check_count(len(entries))
    # In bulk rather than entry by entry: this runs on every hit, for up to a million members.
    listed = [entry.name for entry in entries]
    names.check_member_names(listed)
    positions = [name.replace("/", "\0") + "\0" for name in listed]
    if not all(map(operator.lt, positions, positions[1:])) or any(
        map(str.startswith, positions[1:], positions)
    ):
        at = next(n for n, (a, b) in enumerate(pairwise(positions)) if a >= b or b.startswith(a))
        first, second = listed[at : at + 2]
        if second.startswith(f"{first}/"):
            raise InvalidInput(f"{first!r} is both a member and the folder of {second!r}")
        raise InvalidInput(f"the member {second!r} is given twice or out of order")
    for entry in [e for e in entries if e.kind != FILE or e.id == NO_OBJECT or e.attributes_text]:
        name, kind, id, size, attributes = entry
        if len(attributes) > MAX_ATTRIBUTES:
            raise InvalidInput(
                f"the type of {name!r} is over the limit of 1 MiB", advice="simplify it"
            )
        if (id == NO_OBJECT) != (kind in (FOLDER, LINK)) or (id == NO_OBJECT and size):
            raise InvalidInput(f"the content of {name!r} does not suit a {kind}")
        if kind == LINK and not _is_safe_link(name, entry.attributes.get("target")):
            raise InvalidInput(f"the link {name!r} leaves the artifact")


def _is_safe_link(name: str, target: object) -> bool:
    try:
        return (
            isinstance(target, str)
            and names.from_bytes(names.to_bytes(target)) == target
            and names.stays_inside(name, target)
        )
    except UnicodeEncodeError:
        return False


def head_of(data: bytes) -> bytes:
    """Return a manifest's second line, if the lines as a whole could be a manifest's."""
    lines = io.BytesIO(data)
    if (first := lines.readline(64).removesuffix(b"\n")) != _FIRST_LINE:
        if re.fullmatch(MAGIC + rb"\d+", first):
            raise Unsupported(
                "the artifact was written by a newer casstore", advice="upgrade to read it"
            )
        raise Corrupt("it is not a manifest")
    head = lines.readline().removesuffix(b"\n")
    if data.count(b"\n") - 2 > names.MAX_MEMBERS or len(head) > _MAX_HEAD or len(data) > MAX_BYTES:
        raise Corrupt("it is over the size limits")
    if not head or not data.endswith(b"\n"):
        raise Corrupt("it is cut short")
    return head


def _entries_in(lines: bytes) -> list[Entry]:
    entries = [
        tuple.__new__(
            Entry, (_unescape(name) if "\\" in name else name, kind, id, int(size), attributes)
        )
        for id, size, kind, attributes, name in _LINE.findall(names.from_bytes(lines))
    ]
    if len(entries) != lines.count(b"\n"):
        raise Corrupt("it has a malformed line")
    _check(entries)
    return entries


def _parse(data: bytes) -> Manifest:
    head = head_of(data)
    return Manifest(data, head, _entries_in(data[len(_FIRST_LINE) + len(head) + 2 :]))


# Hot artifacts are read again and again. Their bytes are always compared; only parsing is saved.
_SMALL = 16 << 10
_parse_remembered = lru_cache(maxsize=256)(_parse)
_large: WeakValueDictionary[str, Manifest] = WeakValueDictionary()
