"""The cache holds what came from remote mirrors and can be fetched again. No ref leads into it.

So evicting never loses the only copy, and needs no marking. In `cache/<first digit>/` lie:

    <hash>.chunk            a chunk, a part of a recipe or a memo. It is checked, so never synced
    <id>                    a whole member, which a lease on its id keeps
    <id>.used               an empty file whose time says when that member was last used
    <id>.members            the ids of many members, which one lease on this id keeps
    <id>.<bytes>.room       an empty file, which stands for a download while its id is leased

A ledger says how full the cache was at the last scan, and how much was added since. A writer adds
to it under its lock, before the bytes land, so a kill can only make it say too much.
"""

from __future__ import annotations

import os
import struct
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import closing, contextmanager, nullcontext, suppress
from typing import NamedTuple

from ..errors import Timeout
from ..events import log
from ..model.ids import ObjectId, is_id, object_id
from ..model.units import format_size
from ..posix import disk
from ..posix.backoff import Backoff
from ..posix.forks import LockFile
from ..posix.locks import Wait
from .layout import CACHE, DOWNLOADS
from .leases import Lease, LeaseProbe
from .objects import SHARDS, Objects, read_file
from .store import LocalStore

_BLOCK = 4096
_LARGEST_CHUNK = 16 << 20  # the head of a recipe is kept as one
_LEDGER = struct.Struct("<QQ")
_SLACK = 16
"""A scan frees this fraction of the bound more than it must, so that scans are rare."""
_PATIENCE = 5.0  # seconds that a download waits for other processes to be done with their members

_overfull: dict[str, int] = {}
"""In these caches, this process has found no room for so many bytes, and has said so."""


def on_disk(size: int) -> int:
    return -(-size // _BLOCK) * _BLOCK


class _File(NamedTuple):
    used: float
    size: int
    path: str


class Cache:
    def __init__(self, store: LocalStore) -> None:
        self._store, self._bound = store, store.cache_size
        self.objects = Objects(store.root, CACHE)
        self._ledger = f"{self.objects.folder}/ledger"

    # Chunks

    def chunk(self, key: str) -> bytes | None:
        """Return what is kept under a hash. The caller must check it."""
        try:
            data = read_file(path := f"{self.objects.path(key)}.chunk", _LARGEST_CHUNK)
        except OSError:
            return None
        with suppress(OSError):
            os.utime(path)
        return data

    def keep_chunks(self, chunks: Mapping[str, bytes | bytearray | memoryview]) -> None:
        """Keep as many as there is room for. The reader has the bytes, so this never fails."""
        modes, sizes = self._store.modes, [on_disk(len(data)) for data in chunks.values()]
        self._store.grew(sum(sizes))
        with suppress(OSError, Timeout), self._locked() as ledger:
            room = self._take_room(ledger, sum(sizes), at_least=0)
            for (key, data), size in zip(chunks.items(), sizes, strict=True):
                if (room := room - size) >= 0:
                    with suppress(FileNotFoundError):  # one that is there was found damaged
                        os.unlink(f"{self.objects.path(key)}.chunk")
                    modes.write(f"{self.objects.path(key)}.chunk", data, modes.mutable, sync=False)

    # Whole members

    def lease(self, ids: Collection[ObjectId], under: ObjectId | None = None) -> Lease:
        """Keep these members from eviction, whether they are here now or come later.

        With `under`, any process's lease on that id keeps them too.
        """
        listed = "".join(ids).encode()
        id = under or (next(iter(ids)) if len(ids) == 1 else object_id(b"members " + listed))
        lease = self._store.leases.on_artifact(id)
        with self._locked():  # so a scan is either over, or will see the lease
            modes, path = self._store.modes, f"{self.objects.path(id)}.members"
            if id not in ids and not os.path.exists(path):
                modes.place(path, listed, modes.immutable, via=self.objects.folder)
        return lease

    def mark_used(self, id: ObjectId) -> None:
        """Note a use. The member's own times must not change, as they are its seal."""
        modes, path = self._store.modes, f"{self.objects.path(id)}.used"
        with suppress(OSError):
            try:
                os.utime(path)
            except FileNotFoundError:
                modes.write(path, b"", modes.mutable, sync=False)

    @contextmanager
    def room_for(self, size: int) -> Iterator[None]:
        """Make room for members that the caller has leased, and installs inside this block.

        If what is in use leaves no room, wait a little, and then go over the bound. Waiting for
        longer could be for ever, since those who use it may be waiting for us.
        """
        id, backoff, root = object_id(os.urandom(16)), Backoff(0.005, 0.1), self._store.root
        path, modes = f"{self.objects.path(id)}.{size}.room", self._store.modes
        lease = self._store.leases.on_artifact(id)
        try:
            while True:
                hopeless = root in _overfull or size > (self._bound or 0)
                gives_up = hopeless or backoff.waited > _PATIENCE
                with self._locked() as ledger:
                    fits = self._take_room(ledger, size, at_least=size) == size
                    if fits or gives_up:
                        modes.write(path, b"", modes.immutable, sync=False)
                        break
                backoff.pause()
            self._report(size, fits)
            yield
            self._store.grew(size)
        finally:
            with suppress(OSError, Timeout), self._locked():  # or a scan could miss both names
                os.unlink(path)
            lease.release()

    def _report(self, size: int, fits: bool) -> None:
        root = self._store.root
        if fits:
            if size >= _overfull.get(root, 0) // 2:  # room for a much smaller one proves nothing
                _overfull.pop(root, None)
        elif root not in _overfull:
            _overfull[root] = min(size, self._bound or 0)
            log.warning(
                "the members in use need more than cache_size=%s, so the cache goes over it; "
                "raise it, keep fewer open, or read them with `stream` or `lazy`",
                format_size(self._bound or 0),
            )

    # Keeping the bound

    @contextmanager
    def _locked(self) -> Iterator[int]:
        """Lock the ledger, and give its descriptor. There must be no safe point in the block."""
        store, folder = self._store, self.objects.folder
        if not all(map(os.path.exists, (self._ledger, f"{folder}/0"))):
            for path in (folder, *(f"{folder}/{shard}" for shard in reversed(SHARDS))):
                store.modes.ensure_folder(path, via=f"{store.root}/staging")
            store.modes.place(self._ledger, b"", store.modes.mutable, via=folder, if_absent=True)
        with closing(LockFile(self._ledger, os.O_RDWR)) as file:
            wait = Wait(f"the cache of {store.root}", store.lock_timeout, self._ledger)
            while not disk.try_flock(file.fd, exclusive=True):
                wait.pause()
            try:
                yield file.fd
            finally:
                disk.unflock(file.fd)

    def _take_room(self, ledger: int, size: int, *, at_least: int) -> int:
        """Evict to make room for `size` bytes, enter them, and return how many of them fit."""
        bound, data = self._bound, os.pread(ledger, _LEDGER.size, 0)
        scanned, added = _LEDGER.unpack(data) if len(data) == _LEDGER.size else (2**62, 0)
        # The ledger is not synced. Scanning now and then limits what a power cut can hide.
        if bound is not None and (scanned + added + size > bound or added > bound // _SLACK):
            wanted = bound - size if size <= bound or not at_least else 0
            scanned, added = self._evict(wanted, bound // _SLACK, _unlink), 0
        fitting = size if bound is None else max(0, min(size, bound - scanned - added))
        os.pwrite(ledger, _LEDGER.pack(scanned, added + max(fitting, at_least)), 0)
        return fitting

    def free(self, size: int) -> None:
        """Evict at least `size` bytes for the sake of the disk, or nothing if there are fewer."""
        with self._locked():
            kept, files = self._scan(_unlink)
            if (spare := sum(file.size for file in files)) >= size:
                self._evict(kept + spare - size, (self._bound or 0) // _SLACK, _unlink)

    def trim(self, size: int, stale: float, remove: Callable[[str], object]) -> int:
        """Have `remove` delete the least recently used until `size` is left, and return what is.

        What was last used before the time `stale` goes in any case.
        """
        if not os.path.isdir(self.objects.folder):
            return 0
        with self._locked() if self._store.writable else nullcontext():  # or else it is a dry run
            return self._evict(size, 0, remove, stale)

    def _evict(
        self, limit: int, slack: int, remove: Callable[[str], object], stale: float = 0
    ) -> int:
        kept, files = self._scan(remove)
        total = kept + sum(file.size for file in files)
        target = limit - slack if total > limit else limit
        for used, size, path in sorted(files):
            if limit and total <= target and used > stale:
                break
            remove(path)
            remove(f"{path}.used")
            total -= size
        return total

    def _scan(self, remove: Callable[[str], object]) -> tuple[int, list[_File]]:
        """Return the bytes that are in use, and the files that are not."""
        folder, kept = self.objects.folder, 0
        files: dict[str, _File] = {}
        leased: set[str] = set()
        used: dict[str, float] = {}
        with closing(self._store.probe()) as probe:
            for name, (modified, size, path) in _listing(*(f"{folder}/{s}" for s in SHARDS)):
                id, _, kind = name.partition(".")
                if not is_id(id) or kind == "chunk" or (not kind and not probe.artifact(id)):
                    files[name] = _File(modified, size, path)
                elif kind == "used":
                    used[id] = modified
                elif not kind:
                    kept += size
                else:
                    kept += self._stands_for(path, probe, leased, remove)
        for name, file in _listing(f"{self._store.root}/{DOWNLOADS}"):
            if is_id(name) and not self._store.locks.holder(f"fetch {name}"):
                files[f"{name}.unfinished"] = file
        kept += sum(files.pop(id).size for id in leased if id in files)
        return kept, [f._replace(used=max(f.used, used.get(name, 0))) for name, f in files.items()]

    def _stands_for(
        self, path: str, probe: LeaseProbe, leased: set[str], remove: Callable[[str], object]
    ) -> int:
        """Read a list of members, or return the size of a download. Remove one that has ended."""
        id, size, *_ = os.path.basename(path).split(".")
        if not probe.artifact(id):
            remove(path)
        elif size.isdigit():
            return int(size)
        else:
            listed = read_file(path, 1 << 30).decode("latin-1")
            leased.update(listed[at : at + 64] for at in range(0, len(listed), 64))
        return 0


def _listing(*folders: str) -> Iterator[tuple[str, _File]]:
    """A file's use is told by its change time, since a member's modification time is its seal."""
    for folder in folders:
        with suppress(FileNotFoundError), os.scandir(folder) as entries:
            for entry in entries:
                with suppress(FileNotFoundError):
                    status = entry.stat(follow_symlinks=False)
                    yield entry.name, _File(status.st_ctime, on_disk(status.st_size), entry.path)


def _unlink(path: str) -> None:
    with suppress(FileNotFoundError):
        os.unlink(path)
