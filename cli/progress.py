"""A progress bar appears on stderr if that is a terminal, once the work has proved long."""

import logging
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

import casstore
from casstore.model.units import format_size

from .output import warn

if TYPE_CHECKING:
    from rich.progress import Progress

_QUIET_SECONDS = 0.3
_REDRAW_SECONDS = 0.1


class _Bar:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._display: Progress | None = None
        self._next = time.monotonic() + _QUIET_SECONDS
        self.begin("working", None, "bytes")

    def begin(self, task: str, total: int | None, unit: str) -> None:
        self.hide()
        self._task, self._total, self._unit, self._done = task, total, unit, 0

    def advance(self, amount: int) -> None:
        with self._lock:
            self._done += amount
            if time.monotonic() >= self._next:
                self._next = time.monotonic() + _REDRAW_SECONDS
                self._draw()

    def _draw(self) -> None:
        if self._display is None:
            from rich import console, progress

            columns = progress.BarColumn(), "{task.fields[amount]}", progress.TimeRemainingColumn()
            self._display = progress.Progress(
                "{task.description}",
                *columns,
                console=console.Console(stderr=True),
                transient=True,
                auto_refresh=False,
                redirect_stdout=False,
                redirect_stderr=False,
            )
            self._row = self._display.add_task(self._task, total=self._total, amount="")
            self._display.start()
        amount = " of ".join(self._amount(n) for n in (self._done, self._total) if n is not None)
        self._display.update(self._row, completed=self._done, amount=amount, refresh=True)

    def _amount(self, number: int) -> str:
        return format_size(number) if self._unit == "bytes" else f"{number:,} {self._unit}"

    def hide(self) -> None:
        with self._lock:
            if self._display:
                self._display.stop()
                self._display = None


class _Messages(logging.Handler):
    def __init__(self, bar: _Bar) -> None:
        super().__init__()
        self._bar = bar

    def emit(self, record: logging.LogRecord) -> None:
        self._bar.hide()
        warn(record.getMessage())


@contextmanager
def working() -> Iterator[None]:
    """Show the library's progress and messages for the calls in this block."""
    bar, logger = _Bar(), logging.getLogger("casstore")
    logger.setLevel(logging.INFO)
    logger.addHandler(messages := _Messages(bar))
    try:
        with casstore.reporting(bar if sys.stderr.isatty() else None):
            yield
    finally:
        bar.hide()
        logger.removeHandler(messages)
