"""A `Background` call runs ahead of its reader, in a thread that no fork can interrupt."""

import os
import sys
import threading
import time
import weakref
from collections.abc import Callable, Collection
from typing import Any, Generic, TypeVar

T = TypeVar("T")

# A DataLoader gives a worker as long to stop. A call that takes longer still ends by itself.
PATIENCE_SECONDS = 5.0

_starting = threading.RLock()
_threads: weakref.WeakSet[threading.Thread] = weakref.WeakSet()


class Background(Generic[T]):
    """Each call has a thread of its own, so no thread waits for work from a reader who has left."""

    _value: T

    def __init__(self, function: Callable[..., T], *arguments: Any) -> None:
        self._error: BaseException | None = None
        self._thread = threading.Thread(
            target=self._run, args=(function, arguments), name="casstore-prefetch", daemon=True
        )
        with _starting:
            _threads.add(self._thread)
            self._thread.start()

    def _run(self, function: Callable[..., T], arguments: tuple[Any, ...]) -> None:
        try:
            self._value = function(*arguments)
        except BaseException as error:
            self._error = error

    def result(self) -> T:
        """Wait for the call, and return or raise what it did."""
        self._thread.join()
        if self._error is not None:
            raise self._error
        return self._value


def abandon(
    calls: Collection[Background[T]], finalizing: Callable[[], bool] = sys.is_finalizing
) -> list[T]:
    """Wait for calls that nobody needs any more, and return the results that there are to clean up.

    The wait is limited, because the network may have stalled, and because the garbage collector
    may call this while a lock is held that the calls need.
    """
    if finalizing():  # the threads are frozen by then, and this module's names may be gone
        return []
    deadline = time.monotonic() + PATIENCE_SECONDS
    for call in calls:
        if call._thread is not threading.current_thread():
            call._thread.join(max(0.0, deadline - time.monotonic()))
    return [call._value for call in calls if hasattr(call, "_value")]


def _before_fork() -> None:
    """Let every call finish, or the child would inherit its locks and half of its transfer."""
    _starting.acquire()
    for thread in list(_threads):
        if thread is not threading.current_thread() and thread.is_alive():
            thread.join()


def _after_fork_in_child() -> None:
    global _starting
    _starting = threading.RLock()


# Hooks run in reverse order, so this one waits before casstore's own takes locks that a call needs.
os.register_at_fork(
    before=_before_fork,
    after_in_parent=lambda: _starting.release(),
    after_in_child=_after_fork_in_child,
)
