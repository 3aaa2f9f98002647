"""The progress bar and notices, on a terminal or in a notebook. Elsewhere nothing is shown."""

import os
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from datetime import timedelta
from functools import cached_property

_WIDTH = 20
_EVERY = 0.1  # seconds


def _is_in_a_notebook() -> bool:
    return hasattr(getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)(), "kernel")


def is_watched() -> bool:
    """Say whether a person is likely to see what is shown."""
    with suppress(AttributeError, ValueError):  # there is no stderr, or it is closed
        return _is_in_a_notebook() or sys.stderr.isatty()
    return False


def notice(line: str) -> None:
    """Show a line that stays."""
    if _is_in_a_notebook():
        sys.modules["IPython"].display.display({"text/plain": line}, raw=True)
    elif is_watched():
        print(f"\r{line}\x1b[K", file=sys.stderr, flush=True)


class Bar:
    """Shows a task's way from `start` to `total`, once that has taken `delay` seconds."""

    def __init__(self, name: str, total: int | None, *, start: int = 0, delay: float = 0) -> None:
        self._name, self._total, self._start = name, total, start
        self._began, self._due = time.monotonic(), delay
        self._is_shown = False

    @cached_property
    def _show(self) -> Callable[[str], object] | None:
        if _is_in_a_notebook():
            handle = sys.modules["IPython"].display.display({}, raw=True, display_id=True)
            return lambda line: handle.update({"text/plain": line}, raw=True)
        return _on_the_terminal if is_watched() else None

    def update(self, done: int, amounts: Callable[[], str]) -> None:
        """Draw the line if that is due. `amounts` says in words how much is done."""
        now, total = time.monotonic() - self._began, self._total
        if not self._show or (now < self._due and not (self._is_shown and done == total)):
            return
        line = amounts()
        if total:
            filled = _WIDTH * min(done, total) // total
            seconds = max(0, total - done) * now / max(1, done - self._start)
            left = timedelta(seconds=round(seconds)) if done > self._start else "?"
            line = f"[{'#' * filled:.<{_WIDTH}}] {line}, {left} left"
        self._show(f"{self._name:.24} {line}")
        self._due, self._is_shown = now + _EVERY, True

    def close(self, *, erase: bool = False) -> None:
        """End the line, or erase it. A later `update` draws a new one."""
        if self._is_shown and self._show is _on_the_terminal:
            print(end="\r\x1b[K" if erase else "\n", file=sys.stderr, flush=True)
        self._is_shown = False


def _on_the_terminal(line: str) -> None:
    with suppress(OSError, ValueError):  # a line that wraps could not be drawn over
        line = line[: (os.get_terminal_size(sys.stderr.fileno()).columns or 1000) - 1]
    print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
