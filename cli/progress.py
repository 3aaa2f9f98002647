"""Long work shows the library's messages, and on a terminal its progress."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

import casstore
from casstore.model.units import format_size
from casstore.progress import Bar

from .output import warn

_QUIET_SECONDS = 0.3


class _Listener(logging.Handler):
    """Draws a bar for each task once the work has proved long, and prints messages in its place."""

    def __init__(self) -> None:
        super().__init__()
        self._lock, self._quiet_until = threading.Lock(), time.monotonic() + _QUIET_SECONDS
        self._bar = Bar("working", None)
        self.begin("working", None, "bytes")

    def begin(self, task: str, total: int | None, unit: str) -> None:
        self.hide()
        self._bar = Bar(task, total, delay=self._quiet_until - time.monotonic())
        self._total, self._unit, self._done = total, unit, 0

    def advance(self, amount: int) -> None:
        with self._lock:
            self._done += amount
            self._bar.update(self._done, self._amounts)

    def _amounts(self) -> str:
        spell = format_size if self._unit == "bytes" else lambda n: f"{n:,} {self._unit}"
        return " of ".join(spell(n) for n in (self._done, self._total) if n is not None)

    def emit(self, record: logging.LogRecord) -> None:
        self.hide()
        warn(record.getMessage())

    def hide(self) -> None:
        with self._lock:
            self._bar.close(erase=True)


@contextmanager
def working() -> Iterator[None]:
    """Show the library's progress and messages for the calls in this block."""
    listener, logger = _Listener(), logging.getLogger("casstore")
    logger.setLevel(logging.INFO)
    logger.addHandler(listener)
    try:
        with casstore.reporting(listener if sys.stderr.isatty() else None):
            yield
    finally:
        listener.hide()
        logger.removeHandler(listener)
