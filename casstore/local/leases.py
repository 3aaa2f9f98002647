"""Leases: the kernel's record that a live process is using an artifact or a staging folder.

A lease is a shared lock on one byte of one empty file, at an offset taken from the id. It needs
read access only, hundreds share one descriptor, and the kernel ends them when the process dies,
however it dies. Two ids that share an offset merely protect each other.
"""

from __future__ import annotations

import os
import sys
import weakref
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from ..posix import disk
from ..posix.forks import ForkAware, LockFile
from ..posix.interrupts import guard, uninterrupted

PREFIX = 15
"""The hex digits of an id that make its offset."""

_STAGING = 16**PREFIX  # staging folders have the offsets from here on, artifacts those below
_BOOK = 256  # leases on one descriptor


class Lease:
    """Ends on `release`, when it is garbage, or with the process."""

    __slots__ = ("__weakref__", "_leases", "ticket")

    def __init__(self, leases: Leases) -> None:
        self._leases: Leases | None = leases
        # Ctrl-C can stop `__del__` before its first line. This callback is not Python code, so
        # it always runs, and the process's next lease then ends this one.
        self.ticket = weakref.ref(self, leases.ended.append)

    def release(self) -> None:
        if leases := self._leases:
            leases.end(self.ticket)
            self._leases = None

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        if not finalizing():  # then modules may be gone, and the kernel is about to do it anyway
            self.release()


class _Book:
    """A book is one open file, with the offsets that are locked through it.

    The kernel searches all of a file's locks for each new one, so to take a child's leases afresh
    at every fork would cost the square of their number. Parent and child share the open file
    instead, and whichever of them changes a book first makes itself a copy.
    """

    def __init__(self, path: str) -> None:
        self._path, self._fd = path, -1
        self.offsets: set[int] = set()
        self.is_shared = False

    def add(self, offset: int) -> None:
        disk.try_lock_range(self.own(), offset, 1, exclusive=False)
        self.offsets.add(offset)

    def remove(self, offset: int) -> None:
        self.offsets.remove(offset)
        with suppress(OSError):  # with no descriptor for a copy, it ends at the next change
            disk.unlock_range(self.own(), offset, 1)

    def own(self) -> int:
        """Return a descriptor that has the locks, and that no other process has."""
        if self._fd < 0 or self.is_shared:
            fd = os.open(self._path, os.O_RDONLY)
            try:
                for offset in self.offsets:
                    disk.try_lock_range(fd, offset, 1, exclusive=False)
                self._fd, fd, self.is_shared = fd, self._fd, False
            finally:
                if fd >= 0:
                    os.close(fd)
        return self._fd

    def close(self, close: Callable[[int], None] = os.close) -> None:
        fd, self._fd, self.offsets = self._fd, -1, set()
        if fd >= 0:
            close(fd)


class Leases(ForkAware):
    """This process's leases on one store. Locks don't nest, so they are counted here.

    A forked child has its parent's leases on artifacts, and none of those on staging.
    """

    def __init__(self, path: str) -> None:
        self.path = path
        self._staging, self._books = _Book(path), [_Book(path)]
        self._held: dict[int, tuple[_Book, int]] = {}  # each offset's book and count
        self._offsets: dict[weakref.ref[Lease], int] = {}
        self.ended: deque[weakref.ref[Lease]] = deque()
        self._busy = self._forking = False
        self._staging.own()
        self._books[0].own()
        super().__init__()

    def __del__(self) -> None:
        self._held = {}  # in a cycle of garbage, its leases may be finalised after it
        for book in (self._staging, *self._books):
            book.close()

    def on_artifact(self, id: str) -> Lease:
        return self._take(int(id[:PREFIX], 16))

    def on_staging(self, token: str) -> Lease:
        return self._take(_STAGING + int(token, 16))

    def _take(self, offset: int) -> Lease:
        lease = Lease(self)
        with guard:
            self._busy = True
            try:
                book, count = self._held.get(offset) or (self._book_for(offset), 0)
                if not count:
                    book.add(offset)
                self._held[offset], self._offsets[lease.ticket] = (book, count + 1), offset
            finally:
                self._settle()
        return lease

    def _book_for(self, offset: int) -> _Book:
        if offset >= _STAGING:
            return self._staging
        for book in reversed(self._books):
            if len(book.offsets) < _BOOK:
                return book
        self._books.append(_Book(self.path))
        return self._books[-1]

    @uninterrupted
    def end(self, ticket: weakref.ref[Lease]) -> None:
        # The garbage collector can call this from inside `_take`, on the same thread.
        with guard:
            self.ended.append(ticket)
            if not self._busy:
                self._settle()

    def _settle(self) -> None:
        self._busy = True
        try:
            while self.ended:
                offset = self._offsets.pop(self.ended.popleft(), -1)  # it may be listed twice
                if offset not in self._held:
                    continue
                book, count = self._held.pop(offset)
                if count > 1:
                    self._held[offset] = book, count - 1
                    continue
                book.remove(offset)
                if not book.offsets and book in self._books[1:]:
                    self._books.remove(book)
                    book.close()
        finally:
            self._busy = False
            if self._forking:  # a finaliser or another hook has run, and the fork may yet come
                self._share()

    def _share(self) -> None:
        for book in self._books:
            book.is_shared = True

    def before_fork(self) -> None:
        self._forking = True
        self._share()

    def after_fork_in_parent(self) -> None:
        self._forking = False

    def after_fork_in_child(self) -> None:
        self._forking = False
        self._share()  # Ctrl-C may have prevented `before_fork`
        for offset in self._staging.offsets:
            del self._held[offset]
        self._staging.close()
        with suppress(OSError):  # the store may be gone, and a fork must not fail for that
            self._staging.own()


class LeaseProbe(LockFile):
    """Sees every process's leases, this one's too, through a descriptor that holds none."""

    def artifact(self, id: str) -> bool:
        return disk.locked_range(self.fd, int(id[:PREFIX], 16), 1) is not None

    def staging(self, token: str) -> bool:
        return disk.locked_range(self.fd, _STAGING + int(token, 16), 1) is not None

    def artifacts(self) -> set[str]:
        """The id prefixes of all leased artifacts. The kernel names one lock a query."""
        found: set[int] = set()
        unsearched = [range(_STAGING)]
        while unsearched:
            span = unsearched.pop()
            if span and (held := disk.locked_range(self.fd, span.start, len(span))):
                found.update(range(max(held.start, span.start), min(held.stop, span.stop)))
                unsearched += [range(span.start, held.start), range(held.stop, span.stop)]
        return {f"{offset:0{PREFIX}x}" for offset in found}
