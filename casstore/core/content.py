"""Content is anything that can be published. It can be hashed alone, or written to staging."""

import io
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, NamedTuple, Protocol

from .. import events
from ..config.locations import absolute
from ..errors import Corrupt, InvalidInput
from ..formats import registry
from ..formats.compare import same
from ..formats.files import file_entry
from ..local.hashing import LARGE, hash_stream
from ..local.staging import Staging
from ..model.ids import ObjectId, object_id
from ..model.manifest import FILE, FOLDER, NO_HEAD, Entry, Manifest, attributes_text, make_head
from ..model.names import check_count, check_member_name
from ..sources.files import LocalSource
from ..sources.listing import LeaveOut
from ..sources.snapshot import Snapshot
from .artifact import Artifact

_CHUNKED = {"arrow", "pandas", "bundle"}


class Content(Protocol):
    def manifest(self, staging: Staging | None) -> Manifest:
        """Hash the members. With `staging`, also see that it has or keeps every one.

        It may be called again, and then does only the work that is left.
        """


class Part(Protocol):
    """A part is one item of a `members` mapping. A folder is one part with many entries."""

    def entries(self, staging: Staging | None) -> list[Entry]: ...


def part_for(name: str, value: object, leave_out: LeaveOut) -> Part:
    check_member_name(name)
    if isinstance(value, os.PathLike):
        return _PathPart(name, os.fsdecode(value), leave_out)
    return _ValuePart(name, value)


def content_of(
    members: object, meta: object, leave_out: LeaveOut, result: object = None
) -> Content:
    """Return the content of a publish, after every check that needs no byte to be written."""
    if isinstance(members, Artifact):
        return Copy(members, None if meta is None else make_head(meta, members.manifest.result))
    if not isinstance(members, Mapping):
        raise InvalidInput(
            f"members must map names to values, like {{'tokens': array}}, not be a "
            f"{type(members).__name__}"
        )
    check_count(len(members))
    parts = [part_for(name, value, leave_out) for name, value in members.items()]
    return Parts(parts, make_head(meta, result))


class Known(NamedTuple):
    """Content that is in staging already, so that its manifest is known."""

    whole: Manifest

    def manifest(self, staging: Staging | None) -> Manifest:
        return self.whole


class Parts:
    def __init__(self, parts: list[Part], head: bytes = NO_HEAD) -> None:
        self._parts, self._head = parts, head

    def manifest(self, staging: Staging | None) -> Manifest:
        return Manifest.of([e for part in self._parts for e in part.entries(staging)], self._head)

    def in_memory(self) -> tuple[Manifest, dict[ObjectId, bytes]] | None:
        """Return the manifest and the objects' bytes, unless a member is a file or a folder."""
        objects = {}
        for part in self._parts:
            if not isinstance(part, _ValuePart):
                return None
            data = part.as_bytes()
            objects[object_id(data)] = data
        return self.manifest(None), objects

    def is_equal(self, ours: Manifest, theirs: Artifact) -> bool:
        """Say whether an artifact has the same values, though in other chunks or padding."""
        values = {each.name: each.value for each in self._parts if isinstance(each, _ValuePart)}
        for name in ours.differing(theirs.manifest):
            entries = ours.entries.get(name), theirs.manifest.entries.get(name)
            if name not in values or not all(entry and entry.kind in _CHUNKED for entry in entries):
                return False
            if not same(values[name], theirs[name]):
                return False
        return ours.head == theirs.manifest.head


EMPTY = Parts([])


class _ValuePart:
    def __init__(self, name: str, value: Any) -> None:
        self.name, self.value = name, value
        self._kind, self._encoded = registry.encode(name, value)
        self._known: Entry | None = None

    def entries(self, staging: Staging | None) -> list[Entry]:
        known = self._known
        if staging is None:
            self._known = self._entry(*hash_stream(self._encoded.write))
        elif not known or known.size < LARGE or staging.lacking({known.id: known.size}):
            self._known = self._entry(*staging.add(self._encoded.write))
        assert self._known
        return [self._known]

    def as_bytes(self) -> bytes:
        self._encoded.write((buffer := io.BytesIO()).write)
        return buffer.getvalue()

    def _entry(self, id: ObjectId, size: int) -> Entry:
        if self._kind == FILE:
            return file_entry(self.name, id, size, self._start)
        return Entry(self.name, self._kind, id, size, attributes_text(self._encoded.attributes))

    def _start(self, count: int) -> bytes:
        pieces: list[bytes] = []
        self._encoded.write(lambda piece: pieces.append(bytes(piece[:count])))
        return b"".join(pieces)


class _PathPart:
    def __init__(self, name: str, path: str, leave_out: LeaveOut) -> None:
        self._name = name
        # A caller who hands over a file that they still have open vouches for it.
        self._source = LocalSource(
            absolute(path), tolerate="this process", leave_out=leave_out, file_name=name
        )
        self._snapshot = Snapshot(self._source)

    def entries(self, staging: Staging | None) -> list[Entry]:
        entries = self._snapshot.manifest(staging).entries.values()
        if not self._source.listing.is_folder:
            return list(entries)
        inside = [entry._replace(name=f"{self._name}/{entry.name}") for entry in entries]
        return inside or [Entry(self._name, FOLDER)]


class Copy:
    """This content is an open artifact from any repository. Each copied member is rehashed."""

    def __init__(self, artifact: Artifact, head: bytes | None = None) -> None:
        self._artifact = artifact
        original = artifact.manifest
        self._manifest = original if head is None else Manifest.of(original.entries.values(), head)

    def manifest(self, staging: Staging | None) -> Manifest:
        if staging is not None:
            entries = {entry.id: entry for entry in self._manifest.members}
            sizes = {id: entry.size for id, entry in entries.items()}
            wanted = [entries[id] for id in staging.lacking(sizes)]
            paths = dict(zip([e.id for e in wanted], self._artifact.locate(wanted), strict=True))
            # Locating may have downloaded them into this very store.
            lacking = staging.lacking({entry.id: entry.size for entry in wanted})
            events.begin("copying", sum(entries[id].size for id in lacking))
            for id in lacking:
                if not _copied(entries[id], paths[id], staging):
                    self._copy_from_elsewhere(entries[id], staging)
        return self._manifest

    def _copy_from_elsewhere(self, entry: Entry, staging: Staging) -> None:
        if not any(_copied(entry, path, staging) for path in self._artifact.other_copies(entry)):
            raise Corrupt(
                f"the member {entry.name!r} does not match its hash",
                advice="verify the store or mirror that it comes from",
            )


def _copied(entry: Entry, path: str, staging: Staging) -> bool:
    with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
        return staging.add_file(file.fileno(), entry.size)[0] == entry.id
    return False
