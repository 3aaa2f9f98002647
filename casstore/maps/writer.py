"""Collects finished items, and commits them in batches at least once a second."""

import io
import math
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any, NamedTuple, Self

import numpy as np
from blake3 import blake3

from ..core.batches.table import ALIGNMENT, FULL, PACKED, ROW, Table, manifest_of
from ..core.content import Known, Parts, part_for
from ..core.describe import Description
from ..core.provenance.recorder import ProvenanceRecorder
from ..core.publisher import Publisher
from ..core.resolver import Resolver
from ..core.unstored import REFUSALS
from ..errors import Error, StorageError, storage_errors
from ..local.hashing import Stream
from ..local.staging import Staging
from ..model.calls import CallDescription, Fields
from ..model.ids import ObjectId, object_id
from ..model.manifest import Entry, Manifest, attributes_text
from ..posix import threads
from ..posix.interrupts import uninterrupted
from .work import Attempt, Built, Item, Work

SECONDS = 1.0
"""A finished item waits for no longer than this before its commit begins."""

_LARGE = 1 << 16  # bytes; a member of this size is an object of its own


class Refused(NamedTuple):
    """A batch that is not committed. It has no table if its items were lost with it."""

    error: Error | None
    """None for items that `keep` has turned down."""
    table: Table | None


class _Batch:
    def __init__(self, resolver: Resolver, fields: Fields, recorder: ProvenanceRecorder) -> None:
        # Tolerant: a mirror that went away during the build must not cost the build.
        self.fields, self.publisher = fields, Publisher(resolver, recorder, tolerant=True)
        self.rows: list[tuple[Any, ...]] = []
        self.pack = bytearray()
        self.began = time.monotonic()
        self.is_awaited, self.is_over = False, threading.Event()
        """A task that has items in it may wait for its commit, or its refusal."""
        self.is_barred = self.has_files = False
        """Whether its items are a command's files, which are of no use in memory."""
        self._outlines: dict[bytes, int] = {}
        self._facts: dict[str, int] = {}
        self._sizes: dict[ObjectId, int] = {}
        self._loose: dict[ObjectId, bytes] = {}
        self.refusal: Error | None = None
        """Why the store would not take a member, which is then `_loose`."""

    def add(self, key: bytes, item: Item, facts: str, built: float) -> None:
        pack = self.pack
        pack += bytes(-len(pack) % ALIGNMENT)
        data = len(pack)
        if item.content:
            self.has_files = True
            manifest = self._staged(item.content.manifest)
            self._sizes.update({entry.id: entry.size for entry in manifest.members})
            outline, whole = manifest.data, manifest.data
        else:
            outline, whole = self._add_members(item)
        if (start := self._outlines.get(outline)) is None:
            pack += outline
            start = self._outlines[outline] = len(pack) - len(outline)
        number = self._facts.setdefault(facts, len(self._facts))
        # Last, so that Ctrl-C leaves either the whole item or only some unused bytes.
        id, end = blake3(whole).digest(), start + len(outline)
        self.rows.append((key, id, number, 0, start, end, data, int(built)))

    def _add_members(self, item: Item) -> tuple[bytes, bytes]:
        """Return the item's outline and its manifest."""
        entries, ids = [], []
        for name in sorted(item.members):
            kind, encoded = item.members[name]
            if (data := _if_small(encoded.write)) is None:
                id, size = self._add_large(encoded.write)
            else:
                id, size = PACKED, len(data)
                self.pack += data + bytes(-size % ALIGNMENT)
                ids.append(blake3(data).hexdigest().encode())
            entries.append((name, kind, id, size, attributes_text(encoded.attributes)))
        outline, pieces = _outline(item.head, tuple(entries))
        return outline, b"".join([a + b for a, b in zip(pieces, [*ids, b""], strict=True)])

    def _add_large(self, write: Stream) -> tuple[ObjectId, int]:
        if not self.refusal:
            try:
                id, size = self._staged(lambda staging: staging.add(write))
                self._sizes[id] = size
                return id, size
            except REFUSALS as error:
                self.refusal = error.with_traceback(None)
        write((buffer := io.BytesIO()).write)
        id = object_id(data := buffer.getvalue())
        self._loose[id] = data
        return id, len(data)

    def in_memory(self) -> Table:
        """Return the items with all their bytes, or raise `OSError` if staged ones are gone."""
        for id in self._sizes:
            self._loose[id] = self._staged(lambda staging: staging.read(id))  # noqa: B023
        pack = object_id(data := bytes(self.pack))
        table = Table(np.array(self.rows, ROW), [pack], list(self._facts))
        table.loose = self._loose | {pack: data}
        return table

    @uninterrupted
    def _staged(self, stage: Callable[[Staging], Any]) -> Any:
        with storage_errors("store an item"):
            return stage(self.publisher.staging("store an item"))

    def manifest(self) -> Manifest:
        pack, size = self._staged(lambda each: each.add(lambda emit: emit(memoryview(self.pack))))
        table = Table(np.array(self.rows, ROW), [pack], list(self._facts))
        sizes = {**self._sizes, pack: size}
        whole: Manifest = self._staged(lambda each: manifest_of(table, sizes, each))
        return whole


class _TooLarge(Exception):
    pass


def _if_small(write: Callable[[Any], object]) -> bytearray | None:
    data = bytearray()

    def emit(piece: bytes | memoryview) -> None:
        if len(data) + len(piece) >= _LARGE:
            raise _TooLarge
        data.extend(piece)

    try:
        write(emit)
    except _TooLarge:
        return None
    return data


@lru_cache(maxsize=1024)
def _outline(head: bytes, entries: tuple[tuple[Any, ...], ...]) -> tuple[bytes, list[bytes]]:
    """Return an outline, and the pieces of it between which the packed members' hashes belong."""
    outline = Manifest.of([Entry(*each) for each in entries], head).data
    return outline, re.split(b"(?<=\n)" + PACKED.encode(), outline)


def id_of_item(item: Item) -> ObjectId:
    """Return the id that `Writer.add` would give an item, and store nothing."""
    content = item.content or Parts(
        [part_for(name, ready, lambda _: False) for name, ready in item.members.items()], item.head
    )
    return content.manifest(None).id


Add = Callable[[Built, bytes, float, float, ProvenanceRecorder], None]
"""Takes an item, its key, when its build began, its seconds, and what it has used."""


def _held(batch: _Batch) -> Refused:
    try:
        return Refused(batch.refusal, batch.in_memory())
    except StorageError as error:
        return Refused(batch.refusal or error.with_traceback(None), None)


class Writer:
    """Leaving it commits what is left, also after an error. `committed` has the batches' keys.

    A batch of values that the store refuses goes to `refused` instead.
    """

    def __init__(self, work: Work, attempt: Attempt) -> None:
        self._work, self._resolver, self._attempt = work, work.resolver, attempt
        # What has finished must be committed by the time that the next item is ended for hanging.
        self._seconds = min(SECONDS, (work.pace.timeout or math.inf) / 4)
        self._lock, self._done = threading.Lock(), threading.Event()
        self._batch: _Batch | None = None
        self._error: BaseException | None = None
        self._tasks = 0
        self.committed: list[str] = []
        self.refused: list[Refused] = []

    def __enter__(self) -> Self:
        # A thread, because the next item may run for an hour.
        self._timer = threads.start("batches", self._commit_in_time)
        return self

    @uninterrupted
    def __exit__(self, kind: object, *_: object) -> None:
        self._done.set()
        if self._timer:
            self._timer.join()
        self._commit()
        if self._error and kind is None:
            raise self._error

    @contextmanager
    def serving(self, committed: list[str], refused: list[Refused]) -> Iterator[Add]:
        """Take one task's items. On the way out, wait for their commit, and report what was done.

        Hundreds of threads can share a writer so, and their items share its commits.
        """
        batches: set[_Batch] = set()
        unkept: _Batch | None = None
        start = len(self.committed), len(self.refused)

        def add(built: Built, key: bytes, began: float, *cost: Any) -> None:
            nonlocal unkept
            if built.is_kept:
                batches.difference_update([each for each in batches if each.is_over.is_set()])
                return batches.add(self._add(built, key, began, *cost))
            unkept = unkept or _Batch(self._resolver, built.fields, ProvenanceRecorder())
            return unkept.add(key, built.item, built.facts, began)

        with self._lock:
            self._tasks += 1
        try:
            yield add
        finally:
            self._leave(batches)
            committed += self.committed[start[0] :]
            refused += self.refused[start[1] :]
            if unkept:
                with unkept.publisher:
                    refused.append(_held(unkept))
        if self._error:
            raise self._error

    @uninterrupted
    def _leave(self, batches: set[_Batch]) -> None:
        with self._lock:
            self._tasks -= 1
        for batch in batches:
            batch.is_awaited = True
            while not batch.is_over.is_set():
                if not (self._tasks and self._timer and self._timer.is_alive()):
                    self._commit()
                batch.is_over.wait(self._seconds / 10)

    def _add(
        self, built: Built, key: bytes, began: float, seconds: float, recorder: ProvenanceRecorder
    ) -> _Batch:
        """What `recorder` has collected of this item moves to the batch's own."""
        if self._error:
            raise self._error
        batch, (fields, item, facts, is_barred, _) = self._batch, built
        if batch and (len(batch.pack) >= FULL or time.monotonic() - batch.began >= self._seconds):
            self._commit()
        while True:
            with self._lock:
                batch = self._batch or _Batch(self._resolver, fields, self._work.recorder())
                if batch.fields is fields:
                    self._batch = batch
                    batch.publisher.recorder.take_from(recorder, seconds)
                    batch.is_barred |= is_barred
                    batch.add(key, item, facts, began)
                    return batch
            self._commit()

    def _is_due(self, batch: _Batch) -> bool:
        return batch.is_awaited or time.monotonic() - batch.began >= self._seconds

    def _commit_in_time(self) -> None:
        try:
            while not self._done.wait(self._seconds / 10):
                if (batch := self._batch) and self._is_due(batch):
                    self._commit()
        except BaseException as error:
            self._error = error

    @uninterrupted
    def _commit(self) -> None:
        with self._lock:
            batch, self._batch = self._batch, None
        if not batch:
            return
        try:
            with batch.publisher:
                self._store_or_hold(batch)
        except BaseException as error:  # for the other tasks that have items in it
            self._error = error
            raise
        finally:
            batch.is_over.set()

    def _store_or_hold(self, batch: _Batch) -> None:
        try:
            if batch.rows and not batch.refusal:
                self._publish(batch)
        except REFUSALS as error:
            if batch.has_files:
                raise
            batch.refusal = error.with_traceback(None)
        if batch.rows and batch.refusal:
            self.refused.append(_held(batch))

    def _publish(self, batch: _Batch) -> None:
        manifest = batch.manifest()
        call = CallDescription(batch.fields)
        is_recorded = bool(self._resolver.settings.record)
        more: dict[str, Any] = {"of": self._attempt.of} if batch.is_barred else {}
        more["for"] = self._attempt.of
        more["refreshed"] = time.time() if self._attempt.refreshing else 0
        description = Description(call.as_batch(manifest.id, recorded=is_recorded, **more).text)
        name = call.batches_name(self._work.name)
        batch.publisher.publish(name, description, Known(manifest)).close()
        self.committed.append(description.key)
