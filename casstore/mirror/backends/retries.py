"""This decides how long a mirror that fails is waited for.

| The server | It is tried again |
| --- | --- |
| fails a call's first request | 30 times, or only twice if it cannot be reached |
| fails while work is under way | for `OUTAGE` seconds |
| asks us to slow down | when it says, for `THROTTLED` seconds |

The count starts again whenever a reply brings new bytes.
"""

import math
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TypeVar

from ...errors import Unavailable
from ...model.formatfile import FORMAT_FILE
from ...posix.backoff import Backoff
from ...posix.interrupts import checkpoint, interruptibly
from .base import Backend, Listed, Pieces, Transient, Withheld

T = TypeVar("T")

OUTAGE = 30.0
THROTTLED = 120.0
LEFT_ALONE = 300.0
"""An optional mirror that kept us waiting in vain is not asked again for so many seconds."""

_ATTEMPTS = 30  # these outlast a server that fails half the time
_NOTICEABLE = 5.0  # seconds of waiting
_SAME_CALL = 1.0  # a request within so many seconds of a reply belongs to the same work

_left_alone: dict[str, tuple[float, str]] = {}
"""For a mirror's location, this has the time when it is next asked, and how it last failed."""


class _Budget:
    def __init__(self, location: str, under_way: bool) -> None:
        self._location, self._under_way = location, under_way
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
                    f"the mirror {self._location} asks us to slow down ({error}) for longer than "
                    f"the limit of {THROTTLED:g} s",
                    advice="try again later",
                ) from None
            interruptibly(time.sleep, max(error.retry_after, min(waited / 2, 5.0)))
        elif waited > OUTAGE or (not self._under_way and self._is_down(failures, waited)):
            raise Unavailable(
                f"the mirror {self._location} failed {failures} times in a row ({error})"
            ) from None
        backoff.pause()

    def _is_down(self, failures: int, waited: float) -> bool:
        return failures >= _ATTEMPTS or self._unreachable >= (2 if waited > _NOTICEABLE else 3)


def retry(location: str, call: Callable[[], T], *, under_way: bool = True) -> T:
    budget = _Budget(location, under_way)
    while True:
        try:
            return call()
        except Transient as error:
            budget.spend(error)


class Retrying:
    """This backend never raises `Transient` or `Withheld`. A cut read goes on where it stopped.

    Each request to a server is a safe point for signal handlers, since it may take long.
    """

    def __init__(self, inner: Backend, *, optional: bool = False) -> None:
        self._inner, self._optional = inner, optional
        self.location, self.folder = inner.location, inner.folder
        self._answered = -math.inf
        self._withholds_missing: bool | None = None

    def read(
        self, name: str, start: int = 0, stop: int | None = None, *, fresh: bool = False
    ) -> Pieces:
        budget = _Budget(self.location, self._is_under_way(name))
        with self._asking():
            while stop is None or start < stop:
                try:
                    with closing(self._inner.read(name, start, stop, fresh=fresh)) as pieces:
                        while (piece := self._ask(lambda: next(pieces, None))) is not None:
                            start += len(piece)
                            budget = _Budget(self.location, not self.folder)
                            yield piece
                    return
                except Transient as error:
                    budget.spend(error)

    def size(self, name: str) -> int:
        return self._retry(name, lambda: self._inner.size(name))

    def write(self, name: str, source: bytes | str, *, if_absent: bool = False) -> bool:
        return self._retry(name, lambda: self._inner.write(name, source, if_absent=if_absent))

    def delete(self, name: str) -> None:
        self._retry(name, lambda: self._inner.delete(name))

    def list(self, folder: str, *, deep: bool = True, after: str = "") -> Iterator[Listed]:
        return iter(
            self._retry(folder, lambda: [*self._inner.list(folder, deep=deep, after=after)])
        )

    def _retry(self, name: str, request: Callable[[], T]) -> T:
        with self._asking():
            under_way = self._is_under_way(name)
            return retry(self.location, lambda: self._ask(request), under_way=under_way)

    def _is_under_way(self, name: str) -> bool:
        is_recent = time.monotonic() - self._answered < _SAME_CALL
        return not self.folder and (is_recent or name.startswith("objects/"))

    def _ask(self, request: Callable[[], T]) -> T:
        if self.folder:
            checkpoint()
            return request()
        answer = interruptibly(request)
        self._answered = time.monotonic()
        return answer

    @contextmanager
    def _asking(self) -> Iterator[None]:
        began = time.monotonic()
        until, reason = _left_alone.get(self.location, (began, ""))
        if self._optional and began < until:
            raise Unavailable(f"{reason}, and is not asked again for {until - began:.0f} s")
        try:
            yield
        except Withheld as withheld:
            raise FileNotFoundError if self._means_missing() else withheld.error from None
        except Unavailable as error:
            if self._optional and time.monotonic() - began > _NOTICEABLE:
                _left_alone[self.location] = time.monotonic() + LEFT_ALONE, error.reason
            raise

    def _means_missing(self) -> bool:
        """Say whether the server withholds missing files, and sends us the others even now.

        Otherwise credentials that have expired would pass for the absence of a newer generation.
        """
        if self._withholds_missing is None:
            self._withholds_missing = self._outcome_of("no-such-file") is Withheld
        return self._withholds_missing and None in map(self._outcome_of, (FORMAT_FILE, "latest"))

    def _outcome_of(self, name: str) -> type[Exception] | None:
        def request() -> None:
            with closing(self._inner.read(name, 0, 4096, fresh=True)) as pieces:
                for _ in pieces:
                    pass

        with suppress(FileNotFoundError):
            try:
                return retry(self.location, lambda: self._ask(request))
            except Withheld:
                return Withheld
        return FileNotFoundError
