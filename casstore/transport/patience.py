"""This decides how long a server that fails is waited for.

| The server | It is tried again |
| --- | --- |
| fails the first request | 30 times, or only twice if it cannot be reached |
| fails while work is under way | for `OUTAGE` seconds |
| asks us to slow down | when it says, for `THROTTLED` seconds |

The count starts again whenever a reply brings new bytes.
"""

import time
from collections.abc import Callable
from typing import TypeVar

from ..errors import Unavailable
from ..posix.backoff import Backoff
from ..posix.interrupts import interruptibly
from .failures import Transient

T = TypeVar("T")

OUTAGE = 30.0
THROTTLED = 120.0
NOTICEABLE = 5.0  # seconds of waiting

_ATTEMPTS = 30  # these outlast a server that fails half the time


class Patience:
    """This counts the failures of one request. Messages name the server as `subject`."""

    def __init__(self, subject: str, under_way: bool) -> None:
        self._subject, self._under_way = subject, under_way
        self._backoff: Backoff | None = None
        self._unreachable = 0

    def spend(self, error: Transient) -> None:
        """Pause after a failure, or raise `Unavailable` if it was one too many."""
        backoff = self._backoff = self._backoff or Backoff(0.0075, 0.5, jitter=True)
        failures, waited = backoff.pauses + 1, backoff.waited
        self._unreachable = self._unreachable + 1 if error.unreachable else 0
        if error.retry_after is not None:
            if waited + error.retry_after > THROTTLED:
                raise Unavailable(
                    f"{self._subject} asks us to slow down ({error}) for longer than the limit of "
                    f"{THROTTLED:g} s",
                    advice="try again later",
                ) from None
            interruptibly(time.sleep, max(error.retry_after, min(waited / 2, 5.0)))
        elif waited > OUTAGE or (not self._under_way and self._is_down(failures, waited)):
            raise Unavailable(
                f"{self._subject} failed {failures} times in a row ({error})"
            ) from None
        backoff.pause()

    def _is_down(self, failures: int, waited: float) -> bool:
        return failures >= _ATTEMPTS or self._unreachable >= (2 if waited > NOTICEABLE else 3)


def retry(subject: str, call: Callable[[], T], *, under_way: bool = True) -> T:
    patience = Patience(subject, under_way)
    while True:
        try:
            return call()
        except Transient as error:
            patience.spend(error)
