"""An artifact in a plain folder mirror is mapped in place."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache

from ...core.repository import OpenArtifact, Readable
from ...errors import Corrupt
from ...local.objects import problem_with
from ...local.seals import CHEAP
from ...model.ids import ObjectId, short
from ...model.manifest import Entry, Manifest
from ...posix import fresh
from .. import blobs, presence
from ..blobs import Vanished
from ..index import Index
from ..index.generation import Generation
from ..object_record import ObjectRecord


def records_of(
    index: Index, head: Generation, entries: Sequence[Entry]
) -> dict[ObjectId, ObjectRecord]:
    indexed, found = index.objects(head, {entry.id for entry in entries}), {}
    for entry in entries:
        found[entry.id] = indexed[entry.id] or index.existing(head, entry.id)
        if found[entry.id].size != entry.size:
            raise Corrupt(f"the index and the manifest disagree on the size of {entry.name!r}")
    return found


def has_members(index: Index, id: ObjectId) -> bool:
    """Say whether the mirror has this manifest, and files of the right size for each member."""

    def require_all(head: Generation) -> None:
        records = records_of(index, head, index.manifest(head, id).members)
        if lost := presence.lost_objects(index.backend, records):
            raise Vanished(f"the object {short(min(lost))} is missing, or has another size")

    try:
        index.reading(require_all)
    except Corrupt:
        return False
    return True


class MappedArtifact:
    """This open artifact is read in place, from a folder mirror.

    A mirror has no leases. Prune's grace time keeps the paths valid, and a map outlasts even that.
    If the mirror is packed meanwhile, `fetched` opens the artifact again.
    """

    provenance = b""

    path_of = remote = None

    def __init__(
        self,
        repository: Readable,
        index: Index,
        head: Generation,
        manifest: Manifest,
        fetched: Callable[[], OpenArtifact],
    ) -> None:
        self.repository, self._index, self.manifest = repository, index, manifest
        self._fetched = cache(fetched)
        self._paths = self._checked(head, manifest.members, CHEAP if manifest.size <= CHEAP else 0)

    def _checked(
        self, head: Generation, entries: Sequence[Entry], cheap: int = CHEAP
    ) -> dict[ObjectId, str]:
        """Return the members' paths. Those of up to `cheap` bytes are hashed in any case."""
        index = self._index
        if head.is_packed:
            copies = self._fetched().locate(entries)
            return {entry.id: path for entry, path in zip(entries, copies, strict=True)}
        records = records_of(index, head, entries)
        paths = {
            id: f"{index.backend.folder}/{blobs.file_name(id, r.token)}"
            for id, r in records.items()
        }
        for entry in entries:
            path, id, size = paths[entry.id], entry.id, entry.size
            if problem_with(path, id, size, cheap=cheap):
                with suppress(FileNotFoundError):  # a network filesystem may know better by now
                    name = blobs.file_name(id, records[id].token)
                    next(index.backend.read(name, size, fresh=True), None)
                if problem := problem_with(path, id, size, cheap=cheap):
                    raise Vanished(f"the member {entry.name!r} {problem}")
        return paths

    def locate(self, entries: Sequence[Entry]) -> list[str]:
        paths = self._paths
        if moved := [e for e in entries if problem_with(paths[e.id], e.id, e.size)]:
            index, id = self._index, self.manifest.id
            paths |= index.reading(lambda head: self._checked(index.holding(head, id), moved))
        return [paths[entry.id] for entry in entries]

    def is_whole(self) -> bool:
        """Look again, because opening may have believed a network filesystem's cached sizes."""
        with suppress(OSError):
            sizes = self.manifest.sizes()
            return all(fresh.stat(self._paths[id]).st_size == size for id, size in sizes)
        return False

    def close(self) -> None:
        self._fetched.cache_clear()
