"""Keeps `fork` from copying locks.

A lock belongs to an open file, which a forked child shares. If the child kept it, a killed
builder's orphaned workers would hold its lock for ever; if the child unlocked it, the parent
would lose it. So the child closes what it inherited, and nothing else.
"""

from __future__ import annotations

import os
import threading
import weakref

guard = threading.RLock()
"""A fork waits for this, so a child never sees half of what is done under it.

OpenArtifact it only over system calls that end by themselves: never wait, log or import under it.
"""


def is_held(lock: threading.RLock) -> bool:
    """By this thread."""
    return bool(lock._is_owned())  # type: ignore[attr-defined]


def let_go(lock: threading.RLock) -> None:
    """Release it however often this thread took it, which an interrupt can leave uncertain."""
    while is_held(lock):
        lock.release()


class ForkAware:
    """Hears about every fork. The hooks run under `guard`."""

    def __init__(self) -> None:
        with guard:
            _aware.add(self)

    def before_fork(self) -> None:
        return None

    def after_fork_in_parent(self) -> None:
        return None

    def after_fork_in_child(self) -> None:
        return None


class LockFile(ForkAware):
    """A descriptor to lock through. It opens when needed, and a child gets its own."""

    def __init__(self, path: str, flags: int = os.O_RDONLY) -> None:
        self._fd: int | None = None
        self.path = path
        self._flags = flags
        super().__init__()

    @property
    def fd(self) -> int:
        if self._fd is None:
            with guard:
                if self._fd is None:
                    self._fd = os.open(self.path, self._flags)
        return self._fd

    @property
    def is_open(self) -> bool:
        return self._fd is not None

    def close(self) -> None:
        with guard:
            fd, self._fd = self._fd, None
            if fd is not None:
                os.close(fd)

    after_fork_in_child = close
    __del__ = close


_aware: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_forking: list[ForkAware] = []


def _before() -> None:
    guard.acquire()
    _forking[:] = _aware
    for each in _forking:
        each.before_fork()


def _after(hook: str) -> None:
    try:
        for each in _forking:
            getattr(each, hook)()
    finally:
        _forking.clear()
        guard.release()


os.register_at_fork(
    before=_before,
    after_in_parent=lambda: _after("after_fork_in_parent"),
    after_in_child=lambda: _after("after_fork_in_child"),
)
