"""Downloads into a local store: verified, resumable, and once however many processes ask."""

from __future__ import annotations

import errno
import os
import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager, closing, nullcontext, suppress

from ... import events
from ...errors import Corrupt
from ...local.cache import Cache, on_disk
from ...local.hashing import LARGE
from ...local.layout import DOWNLOADS
from ...local.staging import Staging
from ...local.store import LocalStore
from ...local.writer import HashingWriter
from ...model.ids import ObjectId, short
from ...model.units import format_size
from ...posix import disk, threads
from .. import blobs
from ..backends.base import Backend
from ..blobs import RereadPolicy, Vanished
from ..chunks import nearby, ranges
from ..chunks.cutting import Buffer, Chunk
from ..chunks.nearby import Nearby
from ..chunks.reading import Recipe, gather, only_piece, wrong_recipe
from ..object_record import ObjectRecord
from .assembly import Assembly

_DIRECT = 256 << 20
"""A pull writes an object of this size past the page cache, from which it would push much else."""


def downloads_folder(store: LocalStore) -> str:
    folder = f"{store.root}/{DOWNLOADS}"
    store.modes.ensure_folder(folder, via=f"{store.root}/staging")
    return folder


class Downloader:
    """Downloads objects into a store's cache, or without `to_cache`, for a pull, into the store.

    The caller's lease or claim must keep them there. `spared` has the bytes of each that did not
    travel, because they were compressed or were on this host already.
    """

    def __init__(self, backend: Backend, store: LocalStore, *, to_cache: bool) -> None:
        self._backend, self._store, self._to_cache = backend, store, to_cache
        self._cache = Cache(store)
        self._objects = self._cache.objects if to_cache else store.objects
        self.spared: dict[ObjectId, int] = {}

    def fetch(self, wanted: Mapping[ObjectId, ObjectRecord], group: str) -> None:
        """Several small objects travel as one batch, under the lock of their `group`."""
        self._require_free(sum(r.size - _resumable(self._store, id) for id, r in wanted.items()))
        events.begin("downloading", sum(record.size for record in wanted.values()))
        if small := {id: r for id, r in wanted.items() if r.size < LARGE and not r.recipe}:
            self._fetch_small(small, group if len(small) > 1 else min(small))
        # Either the objects are spread over the threads or one object's ranges are, never both.
        huge = [id for id, r in wanted.items() if r.recipe and r.size > 2 * ranges.RUN]
        others = sorted(wanted.keys() - small.keys() - set(huge))
        threads.every(lambda id: self._fetch_large(id, wanted[id], len(others) == 1), others)
        for id in huge:
            self._fetch_large(id, wanted[id], True)

    def _require_free(self, needed: int) -> None:
        """Raise unless the disk has room, once a bounded cache has given up what it can."""
        root, may_evict = self._store.root, self._to_cache and self._store.cache_size is not None
        if may_evict and (short_by := needed - shutil.disk_usage(root).free) > 0:
            self._cache.free(short_by)
        if needed > (free := shutil.disk_usage(root).free):
            raise OSError(
                errno.ENOSPC,
                f"{format_size(needed)} would come from {self._backend.location}, "
                f"and {format_size(free)} is free",
            )

    def _room_for(self, *sizes: int) -> AbstractContextManager[None]:
        wants_room = self._to_cache and sizes
        return self._cache.room_for(sum(map(on_disk, sizes))) if wants_room else nullcontext()

    def _copy_cached(self, staging: Staging, id: ObjectId, size: int) -> bool:
        """Stage an object for the store from the cache, if that has it."""
        if self._to_cache or not os.path.exists(path := self._cache.objects.path(id)):
            return False
        with suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
            if staging.add_file(file.fileno(), size)[0] == id:
                self.spared[id] = size
                return True
        return False

    def _fetch_small(self, wanted: Mapping[ObjectId, ObjectRecord], group: str) -> None:
        backend, store = self._backend, self._store

        def read_file(id: ObjectId) -> bytes:
            return blobs.read_object(backend, id, wanted[id].token, wanted[id].size)

        with (
            store.locks.hold(f"fetch group {group}", f"downloading {short(group)}"),
            Staging(store, self._objects) as staging,
        ):
            lacking = staging.lacking({id: record.size for id, record in wanted.items()})
            with self._room_for(*(wanted[id].size for id in lacking)):
                try:
                    ids = [i for i in lacking if not self._copy_cached(staging, i, wanted[i].size)]
                    for data in threads.each(read_file, [i for i in ids if wanted[i].is_whole]):
                        staging.add_bytes(data)
                        events.advance(len(data))
                    runs = ranges.runs(only_piece(i, wanted[i]) for i in ids if wanted[i].frame)
                    # A few at a time, since each reply waits in memory until it is staged.
                    for at in range(0, len(runs), threads.THREADS):
                        some = runs[at : at + threads.THREADS]
                        for run in threads.each(lambda r: list(ranges.read(backend, r)), some):
                            for (chunk, span, _), content in run:
                                staging.add_bytes(bytes(content))
                                self.spared[chunk.id] = chunk.size - span.length
                                events.advance(chunk.size)
                finally:  # what has arrived need not travel again
                    staging.install(lacking)

    def _fetch_large(self, id: ObjectId, record: ObjectRecord, parallel: bool) -> None:
        store = self._store
        with (
            store.locks.hold(f"fetch {id}", f"downloading {short(id)}") as alone,
            Staging(store, self._objects) as staging,
        ):
            if not staging.lacking({id: record.size}):
                return
            with self._room_for(record.size):
                if not self._copy_cached(staging, id, record.size):
                    # A signal handler leaves the file of the download that it interrupted alone.
                    path = f"{downloads_folder(store)}/{id}" if alone else staging.new_path()
                    self._download(staging, id, record, path, parallel)
                staging.install([id])

    def _download(
        self, staging: Staging, id: ObjectId, record: ObjectRecord, path: str, parallel: bool
    ) -> None:
        """Stage an object: by chunks where it is packed or some are here, or else as one stream."""
        near, pieces = Nearby(self._store, keeps=False), []
        try:
            if record.recipe:
                recipe = Recipe(self._backend, id, record, near)
                near.look_for(recipe.head)
                pieces = list(recipe)
                chunks = (piece.chunk for piece in pieces)
                if not record.is_whole or near.has_any(chunks) or _has_holes(path):
                    self._assemble(staging, id, recipe, near, path, parallel)
        except Corrupt:
            if not record.is_whole:
                raise
            pieces = []  # the recipe may be to blame, and the object's file needs none
        if not staging.locate(id):
            self._stream(staging, id, record, path)
        if pieces:
            places = None if record.is_whole else {chunk.id: span for chunk, span, _ in pieces}
            remember = nearby.remember_in_cache if self._to_cache else nearby.remember
            remember(self._store, id, [piece.chunk for piece in pieces], places)

    def _open(self, path: str, id: ObjectId, size: int) -> tuple[int, int]:
        """Open the file of a download, and return it with the size of what it has so far."""
        store = self._store
        if path.endswith(id) and _resumable(store, id) and os.stat(path).st_size <= size:
            fd = os.open(path, os.O_RDWR)
            return fd, os.lseek(fd, 0, os.SEEK_END)
        with suppress(FileNotFoundError):
            os.unlink(path)
        return store.modes.create(path, store.modes.mutable), 0

    def _finish(self, staging: Staging, id: ObjectId, size: int, path: str, fd: int) -> None:
        self._store.modes.apply(fd, self._store.modes.immutable)
        staging.take(id, size, path, fd)

    def _assemble(
        self,
        staging: Staging,
        id: ObjectId,
        recipe: Recipe,
        near: Nearby,
        path: str,
        parallel: bool,
    ) -> None:
        """Write each chunk to its place. An earlier attempt's chunks show by their hashes."""
        size, travelled = recipe.head.size, 0
        fd, have = self._open(path, id, size)

        # What is fetched for the cache is about to be read, and so belongs in memory.
        is_direct = self._store.durable and not (self._to_cache or have) and size >= _DIRECT
        file = Assembly(fd, size, durable=self._store.durable, direct=path if is_direct else None)

        def write(chunk: Chunk, data: Buffer, *, is_in_file: bool = False) -> None:
            file.add(chunk.start, data, is_in_file=is_in_file)
            events.advance(chunk.size)

        def is_written(chunk: Chunk) -> bool:
            data = os.pread(fd, chunk.size, chunk.start) if chunk.start < have else b""
            if found := chunk.content_of(data) is not None:
                write(chunk, data, is_in_file=True)
            return found

        with disk.closing(fd), closing(file):
            for slab in recipe.slabs():
                lacking = [piece for piece in slab if not is_written(piece.chunk)]
                travelled += gather(self._backend, lacking, write, near, parallel=parallel)
            if file.id != id:
                os.unlink(path)
                raise wrong_recipe(self._backend, id)
            self._finish(staging, id, size, path, fd)
            self.spared[id] = size - travelled

    def _stream(self, staging: Staging, id: ObjectId, record: ObjectRecord, path: str) -> None:
        backend, name = self._backend, blobs.file_name(id, record.token)
        rereads = RereadPolicy(backend, cheap=False)
        while True:
            fd, have = self._open(path, id, record.size)
            with disk.closing(fd):
                found = self._read_rest(name, record.size, fd, have, fresh=bool(rereads))
                if found == id:
                    return self._finish(staging, id, record.size, path, fd)
            if found is None:
                if rereads.settled("missing"):
                    raise Vanished(f"{backend.location}/{name} is missing")
                continue
            os.unlink(path)
            if not have and rereads.settled(found):  # else the part that we kept may be to blame
                raise blobs.damaged(backend, name)

    def _read_rest(
        self, name: str, size: int, fd: int, have: int, *, fresh: bool
    ) -> ObjectId | None:
        """Return the hash of what arrived, or None if there is no such file. Stop at `size`."""
        with closing(HashingWriter(fd, durable=self._store.durable, resume_at=have)) as writer:
            events.advance(have)
            try:
                for piece in self._backend.read(name, have, fresh=fresh) if have < size else ():
                    room = size - writer.size
                    writer.write(memoryview(piece)[:room])
                    if len(piece) > room:
                        break
            except FileNotFoundError:
                return None
            return writer.finish()


def _resumable(store: LocalStore, id: ObjectId) -> int:
    """Return the bytes that an earlier download of ours has left."""
    with suppress(FileNotFoundError):
        status = os.stat(f"{store.root}/{DOWNLOADS}/{id}")
        if status.st_uid in (os.geteuid(), store.modes.owner) and status.st_mode & 0o200:
            return min(status.st_size, status.st_blocks * 512)
    return 0


def _has_holes(path: str) -> bool:
    with suppress(FileNotFoundError):
        status = os.stat(path)
        return status.st_blocks * 512 < status.st_size
    return False
