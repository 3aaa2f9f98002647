"""A store keeps each object in the file `objects/<first digit>/<hash>`.

Sixteen subfolders are created with the store. That is enough for a hundred million objects, and
few enough that a batch of any size syncs at most sixteen.
"""

import os
import re
import stat
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from itertools import chain, islice
from typing import TypeVar

from ..errors import Corrupt
from ..model import manifest as manifests
from ..model.ids import ObjectId, short
from ..model.manifest import Entry, Manifest
from ..model.skimming import skimmed
from ..posix import disk
from . import seals
from .seals import CHEAP

T = TypeVar("T")

SHARDS = "0123456789abcdef"
WRITTEN_TO = "was written to, and does not match its hash"

_PAGE = 4096  # a read of one page from a regular file is short only at its end
_AHEAD, _AHEAD_BYTES = 64, 128 << 10  # objects, and bytes of each


def read_file(path: str, limit: int) -> bytes:
    """Read a small file with few system calls. Past `limit`, the result is cut to `limit + 1`."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        data = os.read(fd, min(limit + 1, _PAGE))
        if len(data) == _PAGE:
            with open(fd, "rb", closefd=False) as file:
                data += file.read(max(0, min(limit + 1, os.fstat(fd).st_size) - _PAGE))
        return data
    finally:
        os.close(fd)


def problem_with(
    path: str, id: str, size: int, *, cheap: int = CHEAP, may_seal: bool = False
) -> str | None:
    """Say what is wrong with an object's file, if anything. `seals` has what that costs."""
    try:
        status = os.lstat(path)
        if not stat.S_ISREG(status.st_mode):  # a link could lead to the reader's secrets
            return "is not a file"
        if status.st_size != size:
            return f"has {status.st_size:,} bytes, not {size:,}"
        if not seals.is_intact(path, id, status, cheap=cheap, may_seal=may_seal):
            return WRITTEN_TO
    except (FileNotFoundError, NotADirectoryError):
        return "is missing"
    return None


class Objects:
    """The objects under one root. Without `may_seal`, checking one never changes its file."""

    def __init__(self, root: str, folder: str = "objects", *, may_seal: bool = True) -> None:
        self.folder, self._may_seal = f"{root}/{folder}", may_seal

    def path(self, id: str) -> str:
        return f"{self.folder}/{id[0]}/{id}"

    def open(self, id: str) -> int:
        """Return a descriptor. A link in the object's place is refused, and a FIFO not awaited."""
        return os.open(self.path(id), os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)

    def reading_ahead(self, items: Iterable[T], id_of: Callable[[T], str]) -> Iterator[T]:
        """Yield the items, while the disk fetches the objects of the next few.

        Small files lie in no order, so read one by one they each cost a whole trip to the disk.
        """
        remaining = iter(items)
        while batch := list(islice(remaining, _AHEAD)):
            for item in batch:
                with suppress(OSError):  # the real read will say what is wrong
                    fd = self.open(id_of(item))
                    try:
                        disk.start_reading(fd, _AHEAD_BYTES)
                    finally:
                        os.close(fd)
            yield from batch

    def manifest(self, id: str, *, skim: bool = False) -> Manifest:
        """Read a manifest, or raise `Corrupt` if it is missing or damaged."""
        try:
            data = read_file(self.path(id), manifests.MAX_BYTES)
        except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
            raise Corrupt(f"the manifest {short(id)} is missing") from None
        return skimmed(data, id) if skim else Manifest.parse(data, id)

    def manifest_if_any(self, id: str, *, skim: bool = False) -> Manifest | None:
        """Return the object if it is a sound manifest. Of any other, read only the first bytes."""
        try:
            if read_file(self.path(id), len(manifests.MAGIC)).startswith(manifests.MAGIC):
                return self.manifest(id, skim=skim)
        except (FileNotFoundError, IsADirectoryError, Corrupt):
            pass
        return None

    def check(self, manifest: Manifest) -> bool:
        """Raise `Corrupt` unless every member's object is there, and has not been written to.

        Return whether all were sealed. If not, a large artifact's copied members are yet to be
        hashed, so each must be reached through `locate`.
        """
        unsealed = {}
        for id, size in manifest.sizes():  # every hit does this, so it is one `stat` and no more
            try:
                status = os.stat(f"{self.folder}/{id[0]}/{id}")
                if status.st_size == size and seals.is_sealed(status, id):
                    continue
            except (FileNotFoundError, NotADirectoryError):
                pass
            unsealed[id] = size
        if not unsealed:
            return True
        cheap = CHEAP if sum(unsealed.values()) <= CHEAP else 0
        for id, size in unsealed.items():
            if problem := self._problem(id, size, cheap):
                raise _damaged(next(e for e in manifest.members if e.id == id), problem)
        return False

    def _problem(self, id: str, size: int, cheap: int = CHEAP) -> str | None:
        return problem_with(self.path(id), id, size, cheap=cheap, may_seal=self._may_seal)

    def folders_of(self, artifacts: Sequence[Manifest]) -> list[str]:
        """Return the folders that hold these artifacts' objects. A large one soon shows all."""
        shards = {manifest.id[0] for manifest in artifacts}
        for id, _ in chain.from_iterable(manifest.sizes() for manifest in artifacts):
            shards.add(id[0])
            if len(shards) == len(SHARDS):
                break
        return [f"{self.folder}/{shard}" for shard in sorted(shards)]

    def locate(self, entries: Sequence[Entry]) -> list[str]:
        """Return these members' paths, or raise `Corrupt` if one is missing or has changed."""
        for entry in entries:
            if problem := self._problem(entry.id, entry.size):
                raise _damaged(entry, problem)
        return [self.path(entry.id) for entry in entries]

    def can_reuse(self, id: str, size: int) -> bool:
        """Say whether a writer may rely on the object that is there, instead of replacing it.

        Objects are read-only. One that isn't was tampered with, or was disowned by `distrust`.
        """
        try:
            status = os.lstat(self.path(id))
        except (FileNotFoundError, NotADirectoryError):
            return False
        if status.st_mode & 0o222 or status.st_size != size:
            return False
        with suppress(PermissionError):
            return seals.is_sealed(status, id) or not self._problem(id, size, cheap=size)
        return False

    def distrust(self, id: str) -> None:
        """Have the next writer replace this object. Readers are not affected."""
        path = self.path(id)
        os.chmod(path, os.stat(path).st_mode | 0o200)

    def names(self, shard: str) -> list[str]:
        try:
            return os.listdir(f"{self.folder}/{shard}")
        except FileNotFoundError:
            return []

    def ids(self, prefix: str = "") -> Iterator[ObjectId]:
        """Yield the id of every stored object that starts with `prefix`, in ascending order."""
        for shard in prefix[:1] or SHARDS:
            start = prefix or shard
            is_wanted = re.compile(f"{re.escape(start)}[0-9a-f]{{{64 - len(start)}}}").fullmatch
            yield from map(ObjectId, sorted(filter(is_wanted, self.names(shard))))


def _damaged(entry: Entry, problem: str) -> Corrupt:
    return Corrupt(f"the member {entry.name!r} (object {short(entry.id)}) {problem}")
