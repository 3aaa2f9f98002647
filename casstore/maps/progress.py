"""A map's progress, as one line on a terminal or in a notebook. Elsewhere it shows nothing."""

import sys
import time
from collections.abc import Callable
from datetime import timedelta

from ..deps.trace import trace

_WIDTH = 20
_EVERY = 0.1  # seconds


class Bar:
    def __init__(self, name: str, total: int, reused: int) -> None:
        self._name, self._total, self._at_first = name, total, reused
        self._began, self._shown = time.monotonic(), -_EVERY
        self._show = _display()

    def update(self, reused: int, built: int, failed: int) -> None:
        done, now = reused + built + failed, time.monotonic() - self._began
        if self._show and (now - self._shown >= _EVERY or done == self._total):
            filled = _WIDTH * done // self._total
            seconds = (self._total - done) * now / max(1, done - self._at_first)
            left = timedelta(seconds=round(seconds)) if done > self._at_first else "?"
            self._show(
                f"{self._name:.24} [{'#' * filled:.<{_WIDTH}}] {reused:,} reused, "
                f"{built:,} built, {failed:,} failed, {left} left"
            )
            self._shown = now

    def close(self) -> None:
        if self._show is _on_the_terminal:
            print(file=sys.stderr)


def _display() -> Callable[[str], object] | None:
    if trace.is_open():  # this map is a part of a build, perhaps in a worker
        return None
    shell = getattr(sys.modules.get("IPython"), "get_ipython", lambda: None)()
    if hasattr(shell, "kernel"):
        handle = sys.modules["IPython"].display.display({}, raw=True, display_id=True)
        return lambda line: handle.update({"text/plain": line}, raw=True)
    return _on_the_terminal if sys.stderr and sys.stderr.isatty() else None


def _on_the_terminal(line: str) -> None:
    print(f"\r{line}\x1b[K", end="", file=sys.stderr, flush=True)
