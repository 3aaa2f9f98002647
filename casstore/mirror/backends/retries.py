"""This makes a backend's requests again when they fail, as patiently as its past deserves."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from typing import TypeVar

from ...errors import Unavailable
from ...model.formatfile import FORMAT_FILE
from ...posix.interrupts import checkpoint, interruptibly
from ...transport import patience
from ...transport.failures import TooSoon, Transient
from ...transport.patience import Patience, retry
from .base import Backend, Listed, Pieces, Withheld

T = TypeVar("T")

LEFT_ALONE = 300.0
"""An optional mirror that kept us waiting in vain is not asked again for so many seconds."""

_left_alone: dict[str, tuple[float, str]] = {}
"""For a mirror's location, this has the time when it is next asked, and how it last failed."""
_answering: set[str] = set()
"""These mirrors have answered this process, and were not given up on since.

So their addresses are right, and a failure is an outage. The time since the last reply says
nothing, as a build or a map's item may take hours between two requests.
"""


class Retrying:
    """This backend never raises `Transient` or `Withheld`. A cut read goes on where it stopped.

    Each request to a server is a safe point for signal handlers, since it may take long.
    """

    def __init__(self, inner: Backend, *, optional: bool = False) -> None:
        self._inner, self._optional = inner, optional
        self.location, self.folder = inner.location, inner.folder
        self._subject = f"the mirror {inner.location}"
        self._withholds_missing: bool | None = None

    def read(
        self, name: str, start: int = 0, stop: int | None = None, *, fresh: bool = False
    ) -> Pieces:
        tries = Patience(self._subject, self._is_under_way(name))
        with self._asking():
            while stop is None or start < stop:
                try:
                    with closing(self._inner.read(name, start, stop, fresh=fresh)) as pieces:
                        while (piece := self._ask(lambda: next(pieces, None))) is not None:
                            start += len(piece)
                            tries = Patience(self._subject, not self.folder)
                            yield piece
                    return
                except Transient as error:
                    tries.spend(error)

    def size(self, name: str) -> int:
        return self._retry(name, lambda: self._inner.size(name))

    def write(self, name: str, source: bytes | str, *, if_absent: bool = False) -> bool:
        return self._retry(name, lambda: self._inner.write(name, source, if_absent=if_absent))

    def offer(self, name: str, data: bytes) -> None:
        """Write a file, unless the server takes no more writes to that name just now."""

        def request() -> None:
            with suppress(TooSoon):
                self._inner.write(name, data)

        self._retry(name, request)

    def delete(self, name: str) -> None:
        self._retry(name, lambda: self._inner.delete(name))

    def list(self, folder: str, *, deep: bool = True, after: str = "") -> Iterator[Listed]:
        return iter(
            self._retry(folder, lambda: [*self._inner.list(folder, deep=deep, after=after)])
        )

    def _retry(self, name: str, request: Callable[[], T]) -> T:
        with self._asking():
            under_way = self._is_under_way(name)
            return retry(self._subject, lambda: self._ask(request), under_way=under_way)

    def _is_under_way(self, name: str) -> bool:
        return not self.folder and (self.location in _answering or name.startswith("objects/"))

    def _ask(self, request: Callable[[], T]) -> T:
        if self.folder:
            checkpoint()
            return request()
        answer = interruptibly(request)
        _answering.add(self.location)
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
            _answering.discard(self.location)
            if self._optional and time.monotonic() - began > patience.NOTICEABLE:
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
                return retry(self._subject, lambda: self._ask(request))
            except Withheld:
                return Withheld
        return FileNotFoundError
