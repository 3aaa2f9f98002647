"""Writes a large file while a second thread hashes it and the disk takes it."""

from __future__ import annotations

import queue
import threading

from .. import events
from ..model.ids import ObjectId
from ..posix import disk, threads
from ..posix.interrupts import checkpoint
from . import hashing

_STRIDE = 8 << 20  # the disk streams and it stays in cache; 2 and 32 MiB were both slower


class HashingWriter:
    """The hash is read back from the file, so it is right even if the caller's buffer changes.

    Call `close` in every case: it ends the thread.
    """

    def __init__(self, fd: int, *, durable: bool, resume_at: int = 0) -> None:
        self._fd, self._durable = fd, durable
        self.size, self._handed_over = resume_at, resume_at - resume_at % _STRIDE
        self._digest = hashing.Digest()
        self._ends: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._error: BaseException | None = None

    def write(self, data: bytes | bytearray | memoryview) -> None:
        view = memoryview(data)
        if len(view) >= _STRIDE // 2:  # one extent at once takes a fifth off a publish
            disk.reserve(self._fd, self.size, len(view))
        while view:
            checkpoint()
            room = self._handed_over + _STRIDE - self.size
            piece, view = view[:room], view[room:]
            disk.write_all(self._fd, piece)
            self.size += len(piece)
            events.advance(len(piece))
            if len(piece) == room:
                self._hand_over()

    def finish(self) -> ObjectId:
        if self._durable:
            disk.start_writeback(self._fd, self._handed_over)
        self.close()
        if self._error:
            raise self._error
        self._read_back(self.size)
        return self._digest.id

    def close(self) -> None:
        if self._thread:
            self._ends.put(None)
            self._thread.join()
            self._thread = None

    def _hand_over(self) -> None:
        self._thread = self._thread or threads.start("hash", self._hash)
        self._ends.put(self.size)
        if self._durable:
            disk.start_writeback(self._fd, self._handed_over, _STRIDE)
        self._handed_over = self.size

    def _read_back(self, end: int) -> None:
        """Hash the file from where the last call stopped, up to `end`."""
        for piece in hashing.map_pieces(self._fd, self._digest.size, end):
            self._digest.update(piece)

    def _hash(self) -> None:
        try:
            while end := self._ends.get():
                self._read_back(end)
        except BaseException as error:  # handed to the writing thread
            self._error = error
