"""A mirror's index finds the newest generation, reads from it, and commits the next."""

import os
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, TypeVar

from ...errors import Corrupt, Error, Unavailable
from ...model import jsonvalue
from ...model import manifest as manifests
from ...model.ids import Key, ObjectId, short
from ...model.manifest import Manifest
from ...model.records import is_record, pins_of
from ...model.refs import KEY_PREFIX, Address, Ref
from ...posix import disk, threads
from ...posix.backoff import Backoff
from .. import blobs, creation
from ..backends import open_backend
from ..blobs import Vanished
from ..places import ObjectRecord
from . import btree, generation
from .generation import Generation
from .records import RefRecord, ref_key, split_ref_key

T = TypeVar("T")

HINT = "latest"
"""This file is a copy of a recent generation. It may be wrong or missing, so readers check it."""

_COMMIT_SECONDS = 600.0
_FORGET_UPLOADS = 7 * 86400.0
"""An upload is dropped this long after it expires, to keep generations tiny without prune."""


@dataclass
class Edit:
    """An edit says what a commit changes. A value of None deletes its key."""

    refs: dict[str, RefRecord | None] = field(default_factory=dict)
    objects: dict[str, ObjectRecord | None] = field(default_factory=dict)
    hooks: dict[str, int | None] = field(default_factory=dict)
    close: set[str] = field(default_factory=set)
    open_for: float | None = None
    """If set, the commit opens an upload under its own token, to expire after these seconds."""
    floor: int = 0
    requires: list[str] | None = None


def _dumped(records: Mapping[str, RefRecord | ObjectRecord | None]) -> dict[str, Any]:
    return {key: record and record.dump() for key, record in records.items()}


class Index:
    """Threads may share an index. With `may_be_new`, a missing mirror reads as an empty one."""

    def __init__(self, location: str, *, may_be_new: bool = False) -> None:
        self.backend = open_backend(location)
        self.location = location
        self.trees = btree.Trees(self.backend)
        self._may_be_new = may_be_new
        self._known: Generation | None = None
        self._created = False

    # Generations

    def head(self) -> Generation:
        """Return the newest generation, which is the empty one before the first commit."""
        start = self._known or self._hinted()
        newest = self._newest_from(start)
        # A first read over HTTP believes the hint, which keeps a cold look-up at six requests.
        believed = not self._known and self.location.startswith(("http://", "https://"))
        if newest is start and start.number and not believed and self._probe(start.number) != start:
            # The mirror was restored from a backup or made anew, so all that we knew is void. So
            # is the hint, which a backup may have copied later than the generations.
            self.trees, self._created = btree.Trees(self.backend), False
            newest = self._newest_from(Generation())
        self._known = newest if newest.number else None
        if not newest.number:
            self._created = False
            creation.require_mirror(self.backend, may_be_new=self._may_be_new)
        return newest

    def _newest_from(self, known: Generation) -> Generation:
        """Take doubling steps up to a generation that is absent, and then bisect."""
        first, step, absent = known.number, 1, None
        while absent is None or absent - known.number > 1:
            number = known.number + step if absent is None else (known.number + absent) // 2
            if found := self._probe(number):
                known, step = found, max(1, found.number - first)
            else:
                absent = number
        return known

    def _hinted(self) -> Generation:
        with suppress(FileNotFoundError, Corrupt):
            data = blobs.read_whole(self.backend, HINT, generation.MAX_BYTES, fresh=True)
            return Generation.parse(data, f"{self.location}/{HINT}") or Generation()
        return Generation()

    def _probe(self, number: int) -> Generation | None:
        try:
            data = blobs.read_whole(
                self.backend, generation.file_of(number), generation.MAX_BYTES, fresh=True
            )
        except FileNotFoundError:
            return None
        return self._parse(data, number) or self.generation(number)

    def generation(self, number: int) -> Generation:
        """Read a generation that is known to exist."""
        if not number:
            return Generation()
        name = generation.file_of(number)
        return blobs.read_checked(
            self.backend, name, generation.MAX_BYTES, lambda data: self._parse(data, number)
        )

    def _parse(self, data: bytes, number: int) -> Generation | None:
        found = Generation.parse(data, f"{self.location}/{generation.file_of(number)}")
        return found if found and found.number == number else None

    def create(self) -> None:
        if not self._created:
            creation.create(self.backend)
            self._created = True

    def consistently(self, read: Callable[[Generation], T], head: Generation | None = None) -> T:
        """Call `read` on the newest generation, and again whenever prune overtakes it."""
        head = head or self.head()
        while True:
            try:
                return read(head)
            except Vanished:
                self._known, tried = None, head
                if (head := self.head()) == tried:
                    raise

    def commit(self, edit_for: Callable[[Generation], Edit | None]) -> Generation:
        """Apply an edit on top of the newest generation; after a lost race, on top of the winner.

        `edit_for` may raise, or return None for no change.
        """
        self.create()
        start, backoff = time.monotonic(), None
        while not (committed := self.consistently(lambda head: self._try(head, edit_for(head)))):
            if backoff is None:  # pauses scale with an attempt's time, to suit any mirror's speed
                attempt = time.monotonic() - start
                backoff = Backoff(2 * attempt, min(16 * attempt, 3.0), growth=2, jitter=True)
            if backoff.waited > _COMMIT_SECONDS:
                raise Unavailable(
                    f"{self.location} was too busy to commit to, {backoff.pauses} times over",
                    advice="try again",
                )
            backoff.pause()
        return committed

    def next_generation(self, head: Generation, edit: Edit) -> tuple[Generation, btree.Rewrite]:
        now, token = time.time(), blobs.new_token(head.number + 1)
        rewrite = btree.Rewrite(self.trees, token, packed=head.is_packed)
        uploads = {
            upload: [opened, expires]
            for upload, (opened, expires) in head.uploads.items()
            if upload not in edit.close and now - expires < _FORGET_UPLOADS
        }
        if edit.open_for is not None:
            uploads[token] = [now, now + edit.open_for]
        new = Generation(
            number=head.number + 1,
            time=now,
            token=token,
            refs=rewrite.apply(head.refs, _dumped(edit.refs)),
            objects=rewrite.apply(head.objects, _dumped(edit.objects)),
            hooks=rewrite.apply(head.hooks, edit.hooks),
            uploads=uploads,
            floor=max(head.floor, edit.floor),
            requires=edit.requires or head.requires,
        )
        return new, rewrite

    def settle(self, head: Generation) -> None:
        """Make a generation durable before relying on it: its writer may have been killed."""
        root = self.backend.folder
        if root and head.number and os.access(root, os.W_OK):
            disk.sync_path(os.path.dirname(f"{root}/{generation.file_of(head.number)}"))

    def _try(self, head: Generation, edit: Edit | None) -> Generation | None:
        head.require_writable(self.location)
        self.settle(head)
        if edit is None:
            return head
        self.create()  # again, if the mirror has just turned out to be another
        new, rewrite = self.next_generation(head, edit)
        data = new.pack()
        if len(data) > generation.MAX_BYTES:
            raise Unavailable(
                f"{self.location} has too many open uploads", advice="run `casstore mirror prune`"
            )
        threads.every(lambda p: self.backend.write(btree.file_of(p), rewrite.new[p]), rewrite.new)
        if not self.backend.write(generation.file_of(new.number), data, if_absent=True):
            self._known = self.generation(new.number)
            if self._known.token != new.token:
                return None
        self._known = new
        with suppress(Error, OSError):
            self.backend.write(HINT, data)
        return new

    # What a generation holds

    def ref(self, head: Generation, address: Address) -> RefRecord | None:
        value = self.trees.get(head.refs, ref_key(address))
        return None if value is None else RefRecord.parse(value, address.key)

    def current(self, head: Generation, address: Address) -> Ref | None:
        record = self.ref(head, address)
        return record.ref(address) if record else None

    def object(self, head: Generation, id: str) -> ObjectRecord | None:
        value = self.trees.get(head.objects, id)
        return None if value is None else ObjectRecord.parse(value, id)

    def existing(self, head: Generation, id: str) -> ObjectRecord:
        if record := self.object(head, id):
            return record
        raise Vanished(f"the object {short(id)} is not in the index of {self.location}")

    def read(self, id: str, record: ObjectRecord, limit: int) -> bytes:
        """Read an object into memory, and check it against its id."""
        if record.size > limit:
            raise Corrupt(
                f"{short(id)} in {self.location} claims {record.size:,} bytes, which is over the "
                "limit"
            )
        if record.is_whole:
            return blobs.read_object(self.backend, id, record.token, record.size)
        from ..chunks.reading import read_packed

        return read_packed(self.backend, id, record)

    def manifest(self, head: Generation, id: ObjectId, ref: RefRecord | None = None) -> Manifest:
        if ref:
            with suppress(Corrupt):
                return Manifest.parse(self.read(id, ref.manifest, manifests.MAX_BYTES), id)
        return Manifest.parse(self.read(id, self.existing(head, id), manifests.MAX_BYTES), id)

    def records(
        self, head: Generation, prefix: str = "", **options: Any
    ) -> Iterator[tuple[str, Key, RefRecord]]:
        for text, value in self.trees.items(head.refs, prefix, **options):
            name, key = split_ref_key(text)
            yield name, key, RefRecord.parse(value, key)

    def as_ref(self, head: Generation, name: str, key: Key, record: RefRecord) -> Ref:
        text = record.text
        if text is None:
            data = self.read(key, self.existing(head, key), len(KEY_PREFIX) + jsonvalue.MAX_BYTES)
            if not data.startswith(KEY_PREFIX) or not data.isascii():
                raise Corrupt(f"the description of {name} in {self.location} is malformed")
            text = data.removeprefix(KEY_PREFIX).decode()
        ref = record.ref(Address(name, key, text))
        pins = () if is_record(name) else self.records(head, pins_of(name, key, record.id))
        return replace(ref, pinned=True) if any(pin.id == ref.id for *_, pin in pins) else ref

    def refs(self, prefix: str = "") -> Iterator[Ref]:
        return (ref for _, ref, _ in self.listed(prefix))

    def listed(self, prefix: str = "") -> Iterator[tuple[Generation, Ref, RefRecord]]:
        """Yield the refs by name and key. If prune overtakes that, go on in a newer generation."""
        start = ""

        def batch(head: Generation) -> list[tuple[Generation, Ref, RefRecord]]:
            found = list(islice(self.records(head, prefix, start=start), 256))
            return [(head, self.as_ref(head, *each), each[2]) for each in found]

        listed = self.consistently(batch)
        while listed:
            yield from listed
            head, last, _ = listed[-1]
            start = ref_key(last.address) + "\0"
            listed = self.consistently(batch, head)
