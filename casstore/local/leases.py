"""Leases: the kernel's record that a live process is using an artifact or a staging folder.

A lease is a shared lock on one byte of one empty file, at an offset taken from the id. It needs
read access only, a process needs one descriptor for all of its leases, and the kernel ends them
when the process dies, however it dies. Two ids that share an offset merely protect each other.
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


class Leases(ForkAware):
    """This process's leases on one store. Locks don't nest, so they are counted here."""

    def __init__(self, path: str) -> None:
        self._fd = self._for_child = -1
        self.path = path
        self._fd = os.open(path, os.O_RDONLY)
        self._counts: dict[int, int] = {}
        self._offsets: dict[weakref.ref[Lease], int] = {}
        self.ended: deque[weakref.ref[Lease]] = deque()
        self._busy = False
        super().__init__()

    def __del__(self, close: Callable[[int], None] = os.close) -> None:
        self._counts = {}  # in a cycle of garbage, its leases may be finalised after it
        if self._fd >= 0:
            close(self._fd)

    def on_artifact(self, id: str) -> Lease:
        return self._take(int(id[:PREFIX], 16))

    def on_staging(self, token: str) -> Lease:
        return self._take(_STAGING + int(token, 16))

    def _take(self, offset: int) -> Lease:
        lease = Lease(self)
        with guard:
            self._busy = True
            try:
                count = self._counts.get(offset, 0)
                if not count:
                    disk.try_lock_range(self._fd, offset, 1, exclusive=False)
                self._counts[offset], self._offsets[lease.ticket] = count + 1, offset
            finally:
                self._settle()
        return lease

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
                count = self._counts.pop(offset, 0)
                if count > 1:
                    self._counts[offset] = count - 1
                elif count:
                    disk.unlock_range(self._fd, offset, 1)
        finally:
            self._busy = False

    def before_fork(self) -> None:
        """Take the child's leases for it, so there is no moment when only the parent has them."""
        self._for_child = -1
        with suppress(OSError):  # the store may be gone, and a fork must not fail for that
            self._for_child = os.open(self.path, os.O_RDONLY)
            for offset in list(self._counts):
                if offset < _STAGING:
                    disk.try_lock_range(self._for_child, offset, 1, exclusive=False)

    def after_fork_in_parent(self) -> None:
        if self._for_child >= 0:
            os.close(self._for_child)
        self._for_child = -1

    def after_fork_in_child(self) -> None:
        if self._fd >= 0:
            os.close(self._fd)
        self._fd, self._for_child = self._for_child, -1
        kept = self._counts.items() if self._fd >= 0 else ()
        self._counts = {offset: count for offset, count in kept if offset < _STAGING}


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
