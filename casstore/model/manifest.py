"""A manifest is the object that lists an artifact's members. Its hash is the artifact's id.

    casstore manifest 1
    {"meta":...,"result":...}
    <hash> TAB <size> TAB <kind> TAB <attributes> TAB <name>        one line for each member

Lines, rather than one JSON document, keep the memory that an untrusted manifest can claim in
proportion to its size, and let a hit skip what it doesn't use.
"""

import json
import operator
import posixpath
import re
from collections.abc import Iterable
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

    __slots__ = ("__weakref__", "_has_frames", "data", "entries", "head", "id", "members")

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
        try:
            if len(data) <= _SMALL:
                manifest = _parse_remembered(data)
            elif (alive := _large.get(expected)) and alive.data == data:
                manifest = alive
            else:
                manifest = _large[expected] = _parse(data)
        except (InvalidInput, Corrupt) as error:
            if isinstance(error, Unsupported) and object_id(data) == expected:
                raise
            raise Corrupt(f"the manifest {short(expected)} is damaged: {error.reason}") from None
        if manifest.id != expected:
            raise Corrupt(f"the manifest {short(expected)} is damaged: it has another hash")
        return manifest

    @property
    def size(self) -> int:
        return sum(entry.size for entry in self.members)

    @property
    def has_frames(self) -> bool:
        if not hasattr(self, "_has_frames"):
            self._has_frames = b"\tpandas\t" in self.data
        return self._has_frames

    @property
    def meta(self) -> Any:
        return _json_object(self.head, "the artifact's meta").get("meta", {})

    @property
    def result(self) -> Any:
        return _json_object(self.head, "the artifact's meta").get("result")

    def objects(self) -> dict[ObjectId, int]:
        """Return the size of every object that the artifact needs, this manifest included."""
        return {**{entry.id: entry.size for entry in self.members}, self.id: len(self.data)}

    def resolve(self, name: str) -> Entry | None:
        """Return the member with that name, or the one that a link with that name leads to."""
        entry = self.entries.get(name)
        if entry and entry.id != NO_OBJECT:
            return entry
        for _ in range(_MAX_LINK_HOPS):
            if entry is None or entry.kind != LINK:
                return entry if entry and entry.kind != FOLDER else None
            target = posixpath.join(posixpath.dirname(entry.name), entry.attributes["target"])
            entry = self.entries.get(posixpath.normpath(target))
        return None

    def differing(self, other: "Manifest") -> list[str]:
        """Return the names that either manifest lacks or holds differently."""
        every = {**self.entries, **other.entries}
        return [name for name in every if self.entries.get(name) != other.entries.get(name)]


def _order(name: str) -> str:
    """Return a sort key that puts whatever lies under a name directly after that name."""
    return name.replace("/", "\0")


def _escape(name: str) -> str:
    return name.replace("\\", "\\\\").replace("\n", "\\n")


def _unescape(name: str) -> str:
    return "\\".join(part.replace("\\n", "\n") for part in name.split("\\\\"))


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


def _parse(data: bytes) -> Manifest:
    first, head, body, *_ = *data.split(b"\n", 2), b"", b""
    if first != _FIRST_LINE:
        if re.fullmatch(MAGIC + rb"\d+", first):
            raise Unsupported(
                "the artifact was written by a newer casstore", advice="upgrade to read it"
            )
        raise Corrupt("it is not a manifest")
    count = body.count(b"\n")
    if count > names.MAX_MEMBERS or len(head) > _MAX_HEAD or len(data) > MAX_BYTES:
        raise Corrupt("it is over the size limits")
    if not head or not data.endswith(b"\n"):
        raise Corrupt("it is cut short")
    entries = [
        tuple.__new__(
            Entry, (_unescape(name) if "\\" in name else name, kind, id, int(size), attributes)
        )
        for id, size, kind, attributes, name in _LINE.findall(names.from_bytes(body))
    ]
    if len(entries) != count:
        raise Corrupt("it has a malformed line")
    _check(entries)
    return Manifest(data, head, entries)


# Hot artifacts are read again and again. Their bytes are always compared; only parsing is saved.
_SMALL = 16 << 10
_parse_remembered = lru_cache(maxsize=256)(_parse)
_large: WeakValueDictionary[str, Manifest] = WeakValueDictionary()
