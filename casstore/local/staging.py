"""A writer's private place inside the store, and the way from there into `objects/`.

    write → claim → seal → sync the data → rename → sync the folders    (the caller then commits)

Every name of a writer in `staging/` starts with its token, and a lease on the token keeps gc
away. A small publish creates nothing that it doesn't keep: its first files lie directly in
`staging/`, and its first claims are leases. A folder, and a file of claims, come when needed.
"""

from __future__ import annotations

import errno
import os
import stat
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from typing import NamedTuple

from .. import events
from ..errors import InvalidInput
from ..model.ids import ObjectId, is_hex, object_id
from ..posix import disk
from ..posix.interrupts import checkpoint, uninterrupted
from . import hashing, seals
from .hashing import LARGE
from .leases import PREFIX, Lease
from .objects import Objects, read_file
from .store import LocalStore
from .writer import HashingWriter

CLAIMS = ".claims"

_FEW = 8  # files and claims; each lease lengthens a list that the kernel searches
_BUFFERED = 32 << 20  # small objects wait in memory, so that one claim covers many


def token_of(name: str) -> str | None:
    """Return the token of the writer that a name in `staging/` belongs to."""
    token = name.partition(".")[0]
    return token if len(token) == PREFIX and is_hex(token) else None


class Staging:
    """Belongs to one thread. `close` discards whatever was not installed."""

    def __init__(self, store: LocalStore, objects: Objects | None = None) -> None:
        """`objects` is where `install` puts them, if that is not among the store's own."""
        self._store, self._objects, self._modes = store, objects or store.objects, store.modes
        self._buffered: dict[ObjectId, bytes] = {}
        self._buffered_bytes = 0
        self._staged: dict[ObjectId, str] = {}
        self._synced: set[ObjectId] = set()
        self._claimed: set[ObjectId] = set()
        self._stored: set[ObjectId] = set()  # claimed, and then found in the store
        self._leases: list[Lease] = []
        self._count = self._claims_written = 0
        self._pid = os.getpid()
        self._fd = self._claims = -1
        self._folder: str | None = None
        self._created: set[str] = set()  # directly in staging/
        token, top = os.urandom(8).hex()[:PREFIX], f"{store.root}/staging"
        self._prefix = f"{top}/{token}"
        self._leases.append(store.leases.on_staging(token))  # before gc can see a name
        try:
            self._fd = os.open(top, os.O_RDONLY)
        except FileNotFoundError:  # some copy tools leave empty folders out
            store.restore_folders()
            self._fd = os.open(top, os.O_RDONLY)

    def __enter__(self) -> Staging:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        """Clean up after a Ctrl-C that struck between the caller's `with` and our `__exit__`."""
        if not finalizing() and self._leases:
            self.close()

    @uninterrupted
    def close(self) -> None:
        for fd in (self._fd, self._claims):
            if fd >= 0:
                os.close(fd)
        self._fd = self._claims = -1
        while self._created and self._pid == os.getpid():  # not in a forked worker
            with suppress(OSError):  # what is left is gc's
                disk.remove_all(self._created.pop())
        while self._leases:
            self._leases.pop().release()

    def require_open(self) -> None:
        """Refuse to go on after a signal handler has closed this, or has forked."""
        if not self._leases or self._pid != os.getpid():
            raise InvalidInput(
                "this stage or transaction was closed, or belongs to another process",
                advice="start another",
            )

    def own(self, suffix: str, *endings: str) -> str:
        """Return a name in `staging/`. `close` removes it, or it with each of `endings`."""
        path = self._prefix + suffix
        self._created.update([path + ending for ending in endings] or [path])
        return path

    @property
    def folder(self) -> str:
        if self._folder is None:
            self._modes.mkdir(folder := self.own(""))
            self._folder = folder
        return self._folder

    def new_path(self) -> str:
        self._count += 1
        return (
            self.own(f".{self._count}") if self._count <= _FEW else f"{self.folder}/{self._count}"
        )

    def add_bytes(self, data: bytes) -> ObjectId:
        id = object_id(data)
        if id not in self._buffered:
            self._buffered[id] = data
            self._buffered_bytes += len(data) + 200  # with Python's own overhead
            if self._buffered_bytes > _BUFFERED:
                self._flush()
        return id

    def add(self, stream: hashing.Stream) -> tuple[ObjectId, int]:
        """Stage an object of any size, and return its hash and size."""
        start = bytearray()
        writer: HashingWriter | None = None
        fd, path = -1, ""

        def emit(data: bytes | memoryview) -> None:
            nonlocal writer, fd, path
            if writer is None:
                if len(start) + len(data) < LARGE:
                    return start.extend(data)
                path = self.new_path()
                fd = self._modes.create(path, self._modes.immutable)
                writer = HashingWriter(fd, durable=self._store.durable)
                writer.write(start)
            return writer.write(data)

        try:
            stream(emit)
            if writer is None:
                events.advance(len(start))
                return self.add_bytes(bytes(start)), len(start)
            return self.take(writer.finish(), writer.size, path, fd), writer.size
        finally:
            if writer:
                writer.close()
            if fd >= 0:
                os.close(fd)

    def add_file(self, source: int, size: int) -> tuple[ObjectId, int]:
        """Copy or reflink up to `size` bytes of an open file."""
        if size < LARGE:
            data = os.pread(source, size, 0)
            if len(data) == size:
                events.advance(size)
                return self.add_bytes(data), size
        else:
            path = self.new_path()
            fd = self._modes.create(path, self._modes.immutable)
            try:
                if disk.clone(source, fd):
                    id, size = hashing.hash_file(path)
                    return self.take(id, size, path, fd), size
            finally:
                os.close(fd)
            os.unlink(path)
        return self.add(hashing.stream_of(hashing.read_pieces(source, 0, size)))

    def adopt(self, written: str | bytes) -> tuple[ObjectId, int]:
        """Take over a file that someone wrote in this place.

        It is moved if nobody can still write to it, and copied if somebody can.
        """
        path = self.new_path()
        disk.rename(written, path)
        fd = os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK)
        try:
            status = os.fstat(fd)
            alone = status.st_nlink == 1 and status.st_uid == os.geteuid()
            if status.st_size < LARGE or not alone or disk.has_writer(fd) is not False:
                return self.add_file(fd, status.st_size)
            self._modes.apply(fd, self._modes.immutable, foreign=True)
            if self._store.durable:
                disk.start_writeback(fd)
            id, size = hashing.hash_file(path)
            return self.take(id, size, path, fd), size
        finally:
            os.close(fd)

    def take(self, id: ObjectId, size: int, path: str, fd: int) -> ObjectId:
        """Stage a finished, hashed file of our own. It is gone from `path` after `install`."""
        if not self.lacking({id: size}):
            os.unlink(path)
            return id
        seals.seal(fd, id)
        if self._store.durable:
            disk.sync(fd)  # through the descriptor that wrote, which hears of every error
            self._synced.add(id)
        self._staged[id] = path
        return id

    def lacking(self, sizes: Mapping[ObjectId, int]) -> set[ObjectId]:
        """Those of these objects that must still be added. The rest are claimed and kept."""
        held = (self._staged, self._buffered, self._stored)
        unknown = [id for id in sizes if not any(id in each for each in held)]
        self._claim(unknown)
        for id in unknown:
            checkpoint()
            if self._objects.can_reuse(id, sizes[id]) and (
                not self._store.rehash or hashing.hash_file(self._objects.path(id))[0] == id
            ):
                self._stored.add(id)
        return set(unknown) - self._stored

    def _claim(self, ids: Iterable[ObjectId]) -> None:
        if new := [id for id in ids if id not in self._claimed]:
            if len(self._claimed) + len(new) <= _FEW:
                self._leases += map(self._store.leases.on_artifact, new)
            else:
                self._write_claims(bytes.fromhex("".join(new)))
            self._store.let_gc_notice()
            self._claimed.update(new)

    def _write_claims(self, hashes: bytes) -> None:
        if self._claims < 0:
            self._claims = self._modes.create(self.own(CLAIMS), self._modes.immutable)
        os.lseek(self._claims, self._claims_written, os.SEEK_SET)  # over a claim that was torn
        try:
            disk.write_all(self._claims, hashes)
        finally:
            self._claims_written = os.lseek(self._claims, 0, os.SEEK_END) // 32 * 32

    def _flush(self) -> None:
        self.require_open()
        self._claim(self._buffered)
        early_start = self._store.durable and len(self._buffered) < disk.MANY_FILES
        for id, data in list(self._buffered.items()):
            checkpoint()
            if id in self._staged or self._is_stored(id, data):
                continue
            path = self.new_path()
            fd = self._modes.create(path, self._modes.immutable)
            try:
                disk.write_all(fd, data)
                seals.seal(fd, id)
                if early_start:
                    disk.start_writeback(fd)
            finally:
                os.close(fd)
            self._staged[id] = path
        self._buffered.clear()
        self._buffered_bytes = 0

    def _is_stored(self, id: ObjectId, data: bytes) -> bool:
        """With the bytes at hand we can compare them, which heals a damaged manifest."""
        if self._objects.can_reuse(id, len(data)):
            with suppress(PermissionError, FileNotFoundError):
                if read_file(self._objects.path(id), len(data)) == data:
                    self._stored.add(id)
                    return True
        return False

    def locate(self, id: ObjectId) -> str | None:
        """Where the bytes of an added or kept object can be read."""
        if id in self._buffered:
            self._flush()
        return self._staged.get(id) or (self._objects.path(id) if id in self._stored else None)

    def read(self, id: ObjectId) -> bytes:
        """Return the bytes of an added or kept object. That needs no room on the disk."""
        if id in self._buffered:
            return self._buffered[id]
        with open(self._staged.get(id) or self._objects.path(id), "rb") as file:
            return file.read()

    def install(self, needed: Iterable[ObjectId]) -> list[ObjectId]:
        """Put these added or kept objects in the store durably, and return those that are new.

        They stay claimed until `close`, so commit a ref to them before that.
        """
        self._flush()
        ids = [id for id in needed if id in self._staged or id in self._stored]
        fresh = [id for id in ids if id in self._staged]
        durable = self._store.durable
        if durable:
            # An object that we merely found may be one that its writer has not synced yet.
            unsynced = [
                self._staged.get(id) or self._objects.path(id)
                for id in ids
                if id not in self._synced
            ]
            self._sync(unsynced)
        moved: list[ObjectId] = []
        try:
            for id in fresh:
                self._move_in(self._staged[id], self._objects.path(id))
                self._created.discard(self._staged.pop(id))
                self._stored.add(id)
                moved.append(id)
            if durable:
                self._sync([f"{self._objects.folder}/{shard}" for shard in {id[0] for id in ids}])
        except OSError:
            for id in moved:  # or the next writer would sync the same folder again, and believe it
                with suppress(OSError):
                    self._objects.distrust(id)
            raise
        return moved

    def _sync(self, paths: list[str]) -> None:
        if self._fd < 0:
            raise OSError(errno.EIO, "an earlier sync of this stage failed; build it again")
        try:
            disk.sync_paths(paths, self._fd)
        except OSError:
            os.close(self._fd)
            self._fd = -1
            raise

    def _move_in(self, source: str, target: str) -> None:
        try:
            disk.rename(source, target)
        except (FileNotFoundError, IsADirectoryError):
            self._store.restore_folders()
            with suppress(FileNotFoundError):
                if stat.S_ISDIR(os.lstat(target).st_mode):
                    disk.remove_all(target)
            disk.rename(source, target)


class Supply(NamedTuple):
    """A supply says where a commit finds its objects. Each repository takes the cheapest way."""

    locate: Callable[[ObjectId], str] = str
    """This returns a local file with an object's bytes, for a mirror to copy."""
    staging: Staging | None = None
    """A store renames its new objects from here. Without it, the caller has leased them all."""
    upload: str | None = None
    """This is the token of an open upload, whose workers have written to the mirror already."""
    places: Mapping[ObjectId, Sequence[object]] = {}
    """This has what those workers' receipts say of where in the mirror each object lies."""
