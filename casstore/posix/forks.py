"""Keeps `fork` from copying locks: the kernel's, ours, and those of imports that are under way.

A kernel lock belongs to an open file, which a forked child shares. If the child kept it, a killed
builder's orphaned workers would hold its lock for ever; if the child unlocked it, the parent
would lose it. So the child closes what it inherited, and nothing else.

casstore imports its parts as they are used. A child that was forked while another thread imported
one would wait for ever for that import, so a fork waits for it first.
"""

import _imp
import logging  # noqa: F401  # its fork hook takes a lock that imports need, so ours must run first
import os
import sys
import threading
import time
import traceback
import weakref
from collections.abc import Callable
from contextlib import ExitStack, suppress

from . import interrupts
from .interrupts import guard

with suppress(RuntimeError):  # pyarrow imports this on first use, which Python refuses at exit
    import concurrent.futures.thread  # noqa: F401

_PATIENCE = 30.0  # seconds; an import that takes longer may be waiting for the forking thread


class ForkAware:
    """An object that hears about every fork. Its hooks run under `guard`."""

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
    """A descriptor to lock through. It is opened when needed, and a child gets its own."""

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

    def __del__(self, finalizing: Callable[[], bool] = sys.is_finalizing) -> None:
        # At exit the modules may be gone, and a frozen daemon thread may have the guard.
        if not finalizing() and self._fd is not None:
            os.close(self._fd)


_aware: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_forking = threading.local()  # what this thread's fork has taken, and whom it has told


def _other_threads_inside() -> list[bool]:
    """For each other thread that is in a call to casstore, say whether it is importing."""
    found, frames = [], sys._current_frames()
    # A frame that refers to itself would keep its callers' variables until a garbage collection.
    del frames[threading.get_ident()]
    for innermost in frames.values():
        importing = False
        for frame, _ in traceback.walk_stack(innermost):
            importing |= frame.f_code.co_name == "_find_and_load"
            if str(frame.f_globals.get("__name__")).partition(".")[0] == "casstore":
                found.append(importing)
    return found


def _quiesce() -> ExitStack:
    """Return holding `guard`, with no other thread importing for casstore or able to begin."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        with ExitStack() as held:
            held.enter_context(guard)
            if _other_threads_inside():
                _imp.acquire_lock()
                held.callback(_imp.release_lock)
            if not any(_other_threads_inside()) or time.monotonic() > deadline:
                return held.pop_all()
        time.sleep(0.001)


def _before() -> None:
    _forking.deferred = interrupts.defer()
    _forking.held = _quiesce()
    _forking.told = list(_aware)
    for each in _forking.told:
        each.before_fork()


def _after(*, in_child: bool) -> None:
    state = vars(_forking)  # it is empty if Ctrl-C struck as `_before` began
    try:
        with state.pop("held", ExitStack()):
            for each in state.pop("told", list(_aware) if in_child else ()):
                each.after_fork_in_child() if in_child else each.after_fork_in_parent()
    finally:
        deferred = state.pop("deferred", False)
        if in_child:
            interrupts.reset_in_child()
        elif deferred:
            interrupts.resume()


os.register_at_fork(
    before=_before,
    after_in_parent=lambda: _after(in_child=False),
    after_in_child=lambda: _after(in_child=True),
)
