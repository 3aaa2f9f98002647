"""A download's chunks arrive on several threads, in any order. This makes one hashed file of them.

The file is a row of *blocks*. Each is filled in memory, written in one call, and kept until the
hash has got that far, so nothing is read back. Only when too many are waiting does a block go
without memory: its chunks are written one by one, and it is hashed from the file.
"""

from __future__ import annotations

import errno
import mmap
import os
import threading
from contextlib import suppress
from dataclasses import dataclass

from ...local import hashing
from ...model.ids import ObjectId
from ...posix import disk
from ..chunks.cutting import Buffer

BLOCK = 2 << 20
"""No page of the kernel's cache is larger, so none holds parts of two blocks."""

_MOST_IN_MEMORY = 40  # eight threads, each a pack ahead of the last, keep about 32 waiting


@dataclass
class _Block:
    size: int
    memory: mmap.mmap | None
    filled: int = 0
    is_written: bool = False


class Assembly:
    """Each byte must be given once. Call `close` in every case.

    `direct` is the file's path, if it is to be written past the page cache where that can be done.
    Filling the cache takes more of a fast download's time than anything else.
    """

    def __init__(self, fd: int, size: int, *, durable: bool, direct: str | None = None) -> None:
        self._fd, self._size, self._durable = fd, size, durable
        self._blocks: dict[int, _Block] = {}  # by their starts, until they are hashed
        self._spare: list[mmap.mmap] = []
        self._allocated = 0
        self._digest = hashing.Digest()
        self._filling, self._hashing = threading.Lock(), threading.Lock()
        self._direct: int | None = None
        if direct and hasattr(os, "O_DIRECT"):
            with suppress(OSError):
                self._direct = os.open(direct, os.O_WRONLY | os.O_DIRECT | os.O_NOFOLLOW)

    @property
    def id(self) -> ObjectId:
        """This is the hash of the file, as far as it is without a gap."""
        return self._digest.id

    def add(self, start: int, data: Buffer, *, is_in_file: bool = False) -> None:
        rest = memoryview(data)
        while rest:
            offset = start % BLOCK
            part, rest = rest[: BLOCK - offset], rest[BLOCK - offset :]
            block = self._blocks.get(start - offset) or self._begin(start - offset, is_in_file)
            if block.memory is not None:
                block.memory[offset : offset + len(part)] = part
            elif not is_in_file:
                disk.write_at(self._fd, part, start)
            with self._filling:
                block.filled += len(part)
                is_full = block.filled == block.size
            if is_full:
                self._write(start - offset, block)
                self._hash_onwards()
            start += len(part)

    def _begin(self, start: int, is_in_file: bool) -> _Block:
        with self._filling:
            if start not in self._blocks:
                memory = None if is_in_file else self._memory()
                self._blocks[start] = _Block(min(BLOCK, self._size - start), memory)
            return self._blocks[start]

    def _memory(self) -> mmap.mmap | None:
        """A map is aligned as a direct write needs, and a shared one is safe from a fork."""
        if self._spare:
            return self._spare.pop()
        if self._allocated == _MOST_IN_MEMORY:
            return None
        self._allocated += 1
        return mmap.mmap(-1, min(BLOCK, self._size))

    def _write(self, start: int, block: _Block) -> None:
        if block.memory is not None:
            data = memoryview(block.memory)[: block.size]
            if not self._write_directly(start, data):
                disk.write_at(self._fd, data, start)
        if self._durable:
            disk.start_writeback(self._fd, start, block.size)
        block.is_written = True

    def _write_directly(self, start: int, data: memoryview) -> bool:
        if self._direct is None or len(data) < BLOCK:
            return False
        try:
            disk.write_at(self._direct, data, start)
        except OSError as error:
            if error.errno != errno.EINVAL:  # with which a filesystem says that it has none
                raise
            return False
        return True

    def _hash_onwards(self) -> None:
        with self._hashing:
            while (block := self._blocks.get(start := self._digest.size)) and block.is_written:
                del self._blocks[start]
                if block.memory is None:
                    for piece in hashing.map_pieces(self._fd, start, start + block.size):
                        self._digest.update(piece)
                else:
                    self._digest.update(memoryview(block.memory)[: block.size])
                    self._spare.append(block.memory)

    def close(self) -> None:
        if self._direct is not None:
            os.close(self._direct)
            self._direct = None
