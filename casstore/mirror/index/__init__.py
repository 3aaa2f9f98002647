"""A mirror's index finds the newest generation, reads from it, and commits the next."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from ...core.moment import state_of
from ...errors import NO_ROOM, Corrupt, Error, Unavailable
from ...events import log
from ...model import jsonvalue
from ...model import manifest as manifests
from ...model.ids import Key, ObjectId, short
from ...model.manifest import Manifest
from ...model.records import RefKind, pins_of
from ...model.refs import KEY_PREFIX, Address, Ref
from ...posix import disk, threads
from .. import blobs
from ..backends import open_backend
from ..blobs import Vanished
from ..object_record import ObjectRecord
from . import btree, creation, generation, reserve
from .generation import Generation
from .heads import Head, Heads
from .race import Race
from .ref_record import RefRecord, ref_key, split_ref_key
from .rewrite import Rewrite
from .salvage import changes_of

T = TypeVar("T")
Id = TypeVar("Id", bound=str)

_NO_GENERATION = "every generation is lost, so no ref can be found"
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
    turn: float = 0.0
    requires: list[str] | None = None
    base: Generation | None = None
    """Repair sets this to the head without its broken trees, or past its damaged successors."""

    @property
    def adds_nothing(self) -> bool:
        return self.open_for is None and not any((*self.refs.values(), *self.objects.values()))


def _dumped(records: Mapping[str, RefRecord | ObjectRecord | None]) -> dict[str, Any]:
    return {key: record and record.dump() for key, record in records.items()}


class Index:
    """Threads may share an index. With `may_be_new`, a missing mirror reads as an empty one.

    `optional` says that callers go on without this mirror if it is unavailable. `mending` says that
    the caller will settle a head whose refs are in doubt, and so is given that head as it is.
    """

    def __init__(
        self,
        location: str,
        *,
        may_be_new: bool = False,
        optional: bool = False,
        mending: bool = False,
    ) -> None:
        self.backend = open_backend(location, optional=optional)
        self.location = location
        self.trees, self.heads = btree.Trees(self.backend), Heads(self.backend)
        self._may_be_new, self._mending = may_be_new, mending
        self._created = False
        self._found = Head(Generation())
        self._warned: set[str] = set()

    # Generations

    def head(self, *, for_reading: bool = False) -> Generation:
        """Return the newest generation, which is the empty one before the first commit."""
        return self._usable(self.find_head(for_reading=for_reading), for_reading=for_reading)

    def _usable(self, head: Head, *, for_reading: bool) -> Generation:
        """If a later commit may be lost, a reader gets no refs, and a writer no head."""
        if not head.is_doubtful or self._mending:
            return head.generation
        if for_reading:
            return replace(head.generation, refs=None)
        raise Corrupt(f"in the mirror {self.location}, {head.flaw()}", advice=blobs.REPAIR)

    def find_head(self, *, for_reading: bool = False) -> Head:
        head = self.heads.find(for_reading=for_reading, read_ahead=self._read_ahead)
        if head.withdrawn:  # the mirror may be another one now, so all that we knew of it is void
            self.trees, self._created = btree.Trees(self.backend), False
        self._found = head
        if flaw := head.flaw():
            self.warn(flaw)
        if not head.generation.number:
            self._created = False
            creation.require_mirror(self.backend, may_be_new=self._may_be_new)
            is_untold = for_reading and _NO_GENERATION not in self._warned
            if is_untold and self.heads.last_orphaned() and not self.heads.last_listed():
                self.warn(_NO_GENERATION)
        return head

    def _read_ahead(self, root: btree.Pointer | None) -> None:
        with suppress(Corrupt):  # the hint that named it may be wrong
            _ = root and self.trees.node(root)

    def warn(self, flaw: str) -> None:
        if flaw not in self._warned:
            self._warned.add(flaw)
            log.warning(
                "in the mirror %s, %s; if that lasts, %s", self.location, flaw, blobs.REPAIR
            )

    def create(self) -> None:
        if not self._created:
            creation.create(self.backend)
            self._created = True

    def consistently(
        self,
        read: Callable[[Generation], T],
        head: Generation | None = None,
        *,
        for_reading: bool = False,
    ) -> T:
        """Call `read` on the newest generation, and again whenever prune overtakes it."""
        head = head or self.head(for_reading=for_reading)
        while True:
            try:
                return read(head)
            except Vanished:
                tried, head = head, self.head(for_reading=for_reading)
                if head.token == tried.token:
                    raise

    def reading(self, read: Callable[[Generation], T], head: Generation | None = None) -> T:
        """This is `consistently` for a caller that writes nothing, and can do with a salvage."""
        find, salvaged = partial(self.head, for_reading=True), None
        head = head or (find() if self.backend.folder else state_of(self, find))
        while True:
            try:
                return self.consistently(read, head, for_reading=True)
            except btree.LostNode:
                if salvaged == (newest := self.head(for_reading=True)):
                    raise
                from .fallback import Fallback

                head, salvaged = Fallback(newest, self.backend, self.warn), newest

    def commit(self, edit_for: Callable[[Generation], Edit | None]) -> Generation:
        """Apply an edit on top of the newest generation; after a lost race, on top of the winner.

        `edit_for` may raise, or return None for no change.
        """
        self.create()
        race = Race(self.location)
        while True:
            head: Generation | None = race.next_head(self.head)
            if head and race.turn:
                head = self._try(head, Edit(turn=race.turn))
            if head and (won := self.consistently(lambda on: self._try(on, edit_for(on)), head)):
                return won
            race.lose(was_asking=not head)

    def next_generation(self, head: Generation, edit: Edit) -> tuple[Generation, Rewrite]:
        head = edit.base or head
        now, token = time.time(), blobs.new_token(head.number + 1)
        rewrite = Rewrite(
            self.trees, token, packed=head.is_packed, is_bucket=not self.backend.folder
        )
        uploads = {
            upload: [opened, expires]
            for upload, (opened, expires) in head.uploads.items()
            if upload not in edit.close and now - expires < _FORGET_UPLOADS
        }
        if edit.open_for is not None:
            uploads[token] = [now, now + edit.open_for]
        layout = head.requires if head.number else creation.layout_for(self.backend)
        refs, objects = _dumped(edit.refs), _dumped(edit.objects)
        new = Generation(
            number=head.number + 1,
            time=now,
            token=token,
            refs=rewrite.apply(head.refs, refs, depth=3),
            objects=rewrite.apply(head.objects, objects),
            hooks=rewrite.apply(head.hooks, edit.hooks),
            uploads=uploads,
            floor=max(head.floor, edit.floor),
            requires=edit.requires or layout,
            condemned_after=head.number if None in objects.values() else head.condemned_after,
            changes={} if edit.base else changes_of(edit.refs, objects, rewrite.outdated & {*refs}),
            turn=edit.turn,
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
        if not (edit.base or head).number and self.heads.last_orphaned():
            # To begin anew would make garbage of every file.
            raise Vanished(f"{self.location} has lost all its generations", advice=blobs.REPAIR)
        self.create()  # again, if the mirror has just turned out to be another
        new, rewrite = self.next_generation(head, edit)
        if len(new.pack()) > generation.MAX_BYTES:
            raise Unavailable(
                f"{self.location} has too many open uploads", advice="run `casstore mirror prune`"
            )
        nodes = {btree.file_of(pointer): data for pointer, data in rewrite.new.items()}

        def write() -> bool:
            found = self._found
            if found.is_unstored and found.generation == head:
                self.backend.write(generation.file_of(head.number), head.pack(), if_absent=True)
            if found.is_unhinted and not found.is_doubtful:
                self.heads.leave_hint(head)  # or our nodes would pass for those of a lost commit
            threads.every(lambda name: self.backend.write(name, nodes[name]), nodes)
            return self.heads.add(new)

        try:
            won = reserve.spending(self.backend, write) if edit.adds_nothing else write()
        except OSError as error:
            if error.errno in NO_ROOM:
                self._discard(new, nodes)
            raise
        return new if won else None

    def _discard(self, new: Generation, files: Iterable[str]) -> None:
        """Give back the room that a failed commit's nodes take, if it has surely failed."""
        with suppress(Error, OSError):
            if self.heads.stored(new.number) != new:
                for name in files:
                    self.backend.delete(name)

    def holding(self, head: Generation, id: str) -> Generation:
        """Return the head, or if prune has condemned this object, a generation that still has it.

        All that a generation from the floor on names is still there.
        """
        older: Generation | None = head
        while older and not self.object(older, id):
            number = older.condemned_after
            is_whole = max(head.floor, 1) <= number < older.number
            older = self.heads.stored(number) if is_whole else None
        return older or head

    # What a generation holds

    def ref(self, head: Generation, address: Address) -> RefRecord | None:
        value = head.get(self.trees, "refs", ref_key(address))
        return None if value is None else RefRecord.parse(value, address.key)

    def current(self, head: Generation, address: Address) -> Ref | None:
        record = self.ref(head, address)
        return record.ref(address) if record else None

    def object(self, head: Generation, id: str) -> ObjectRecord | None:
        value = head.get(self.trees, "objects", id)
        return None if value is None else ObjectRecord.parse(value, id)

    def objects(self, head: Generation, ids: Iterable[Id]) -> dict[Id, ObjectRecord | None]:
        """Look several objects up, in order, so that each node is read once."""
        found = {}
        for some in self.trees.reading_ahead(head.objects, ids):
            found.update({id: self.object(head, id) for id in some})
        return found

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
        for text, value in head.items(self.trees, "refs", prefix, **options):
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
        pins = (
            () if RefKind.of(name).is_hidden else self.records(head, pins_of(name, key, record.id))
        )
        return replace(ref, pinned=True) if any(pin.id == ref.id for *_, pin in pins) else ref

    def listed(self, prefix: str = "") -> Iterator[tuple[Generation, Ref, RefRecord]]:
        """Yield the refs by name and key. If prune overtakes that, go on in a newer generation."""
        start = ""

        def batch(head: Generation) -> list[tuple[Generation, Ref, RefRecord]]:
            found = list(islice(self.records(head, prefix, start=start), 256))
            return [(head, self.as_ref(head, *each), each[2]) for each in found]

        listed = self.reading(batch)
        while listed:
            yield from listed
            head, last, _ = listed[-1]
            start = ref_key(last.address) + "\0"
            listed = self.reading(batch, head)
