"""Everything that polls or retries takes its pauses from a `Backoff`."""

import math
import os
import time

from .interrupts import interruptibly


class Backoff:
    """The pauses grow from `first` to `longest` seconds. Callers decide when to give up.

    With `jitter`, each pause is a random share of its length, so that rivals fall out of step.
    """

    def __init__(
        self, first: float, longest: float, *, growth: float = 1.5, jitter: bool = False
    ) -> None:
        self._length, self._longest, self._growth, self._jitter = first, longest, growth, jitter
        self._start = time.monotonic()
        self.pauses = 0

    @property
    def waited(self) -> float:
        """This is the number of seconds since the backoff was created."""
        return time.monotonic() - self._start

    def next(self, at_most: float = math.inf) -> float:
        """Count a pause, and return its length."""
        length = min(self._length, self._longest)
        self._length, self.pauses = length * self._growth, self.pauses + 1
        # This avoids the `random` module, whose state a training job has seeded and relies on.
        return min(length, at_most) * (os.urandom(1)[0] / 255 if self._jitter else 1)

    def pause(self, at_most: float = math.inf) -> None:
        """Sleep until the next attempt. This is a safe point for signal handlers."""
        interruptibly(time.sleep, self.next(at_most))
