"""All that a mirror needs of the place that holds it, and the retries that every place needs."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import NamedTuple, Protocol, TypeVar

from ...errors import Unavailable
from ...posix.backoff import Backoff
from ...posix.interrupts import checkpoint, interruptibly

T = TypeVar("T")
Pieces = Generator[bytes, None, None]


class Transient(Exception):
    """A request failed, and may work if sent again. A write may have taken effect anyway."""

    def __init__(self, reason: str, *, unreachable: bool = False) -> None:
        super().__init__(reason)
        self.unreachable = unreachable


class Listed(NamedTuple):
    name: str
    size: int
    modified: float


class Backend(Protocol):
    """Files by relative name. A missing one is `FileNotFoundError`."""

    location: str
    folder: str | None
    """Where the files can be mapped in place, if they can."""

    def read(
        self, name: str, start: int = 0, stop: int | None = None, *, fresh: bool = False
    ) -> Pieces:
        """Yield a range of a file, or as much of it as the file has. It must not be empty.

        With `fresh`, look past caches: the file may have changed or appeared just now.
        """

    def size(self, name: str) -> int: ...

    def write(self, name: str, source: bytes | str, *, if_absent: bool = False) -> bool:
        """Store these bytes, or the local file with this path: whole or not at all, and durably.

        Returns False if `if_absent` found the name taken, perhaps by an earlier try of our own.
        """

    def delete(self, name: str) -> None:
        """A missing file is no error."""

    def list(self, folder: str, *, deep: bool = True) -> Iterator[Listed]:
        """The files under a folder ("" is the top), or without `deep`, its direct entries."""


def range_header(start: int, stop: int | None) -> dict[str, str]:
    last = "" if stop is None else stop - 1
    return {"Range": f"bytes={start}-{last}"} if start or stop else {}


class _Budget:
    """Gives up in seconds on a mirror that is down, and outlasts one that fails half the time."""

    ATTEMPTS = 30
    UNREACHABLE_ATTEMPTS = 3
    SECONDS = 90.0

    def __init__(self, location: str) -> None:
        self._location = location
        self.reset()

    def reset(self) -> None:
        self._backoff = Backoff(0.0075, 0.5, jitter=True)
        self._unreachable = 0

    def spend(self, error: Transient) -> None:
        """Pause after a failure, or raise `Unavailable` if it was one too many."""
        failures = self._backoff.pauses + 1
        self._unreachable = self._unreachable + 1 if error.unreachable else 0
        if (
            failures >= self.ATTEMPTS
            or self._unreachable >= self.UNREACHABLE_ATTEMPTS
            or self._backoff.waited > self.SECONDS
        ):
            raise Unavailable(
                f"the mirror {self._location} failed {failures} times in a row ({error})"
            ) from None
        self._backoff.pause()


class Retrying:
    """A backend that never raises `Transient`. A cut read goes on where it stopped.

    Each request to a server is a safe point for signal handlers, since it may take long.
    """

    def __init__(self, inner: Backend) -> None:
        self._inner = inner
        self.location, self.folder = inner.location, inner.folder

    def read(
        self, name: str, start: int = 0, stop: int | None = None, *, fresh: bool = False
    ) -> Pieces:
        budget = _Budget(self.location)
        while stop is None or start < stop:
            try:
                with closing(self._inner.read(name, start, stop, fresh=fresh)) as pieces:
                    while (piece := self._ask(lambda: next(pieces, None))) is not None:
                        start += len(piece)
                        budget.reset()
                        yield piece
                return
            except Transient as error:
                budget.spend(error)

    def size(self, name: str) -> int:
        return self._retry(lambda: self._inner.size(name))

    def write(self, name: str, source: bytes | str, *, if_absent: bool = False) -> bool:
        return self._retry(lambda: self._inner.write(name, source, if_absent=if_absent))

    def delete(self, name: str) -> None:
        self._retry(lambda: self._inner.delete(name))

    def list(self, folder: str, *, deep: bool = True) -> Iterator[Listed]:
        return iter(self._retry(lambda: [*self._inner.list(folder, deep=deep)]))

    def _retry(self, request: Callable[[], T]) -> T:
        return retry(self.location, lambda: self._ask(request))

    def _ask(self, request: Callable[[], T]) -> T:
        if not self.folder:
            return interruptibly(request)
        checkpoint()
        return request()


def retry(location: str, call: Callable[[], T]) -> T:
    budget = _Budget(location)
    while True:
        try:
            return call()
        except Transient as error:
            budget.spend(error)
