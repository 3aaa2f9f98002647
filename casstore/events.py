"""The library reports what it is doing through a logger and a progress listener."""

import logging
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Protocol

log = logging.getLogger("casstore")


class Progress(Protocol):
    """A listener hears about long work. `advance` may be called from any thread."""

    def begin(self, task: str, total: int | None, unit: str) -> None: ...

    def advance(self, amount: int) -> None: ...


_listener: ContextVar[Progress | None] = ContextVar("casstore_progress", default=None)


@contextmanager
def reporting(listener: Progress | None) -> Iterator[None]:
    """Send the progress of the calls made inside this block to `listener`."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def silenced() -> AbstractContextManager[None]:
    return reporting(None)


def begin(task: str, total: int | None = None, unit: str = "bytes") -> None:
    if listener := _listener.get():
        listener.begin(task, total, unit)


def advance(amount: int) -> None:
    if listener := _listener.get():
        listener.advance(amount)


STARTED = time.time_ns()
"""When casstore was imported, which is as near as it knows to when the process began."""
