"""An account signs requests, and a process keeps one for as long as its settings stay the same."""

from __future__ import annotations

import json
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, ClassVar, NamedTuple
from urllib.parse import quote, urlencode, urlsplit

from ...errors import Error, InvalidInput, Unavailable
from .. import logins
from ..clients import Clients
from ..failures import Transient
from ..http import Route
from ..quiet import quietly

Options = Mapping[str, Any]
"""fsspec's `storage_options`, which come before the user's settings."""

_SHORTEST_PAUSE, _LONGEST_PAUSE = 10.0, 300.0  # seconds between two searches for credentials


class Request(NamedTuple):
    method: str
    key: str = ""
    query: Mapping[str, str] = {}
    headers: Mapping[str, str] = {}
    body: bytes = b""

    def url_in(self, bucket_url: str) -> str:
        path = f"/{quote(self.key)}" if self.key or not urlsplit(bucket_url).path else ""
        query = f"?{urlencode(self.query, quote_via=quote)}" if self.query else ""
        return bucket_url + path + query


class Account(ABC):
    """Making one asks no server. Threads share it, and it renews credentials that run out."""

    VARIABLES: ClassVar[tuple[str, ...]]
    """Its settings are the variables that begin so, and its `files`."""
    TO_CHECK: ClassVar[str]
    """After a refusal, the user is told to check this."""

    endpoint: str
    bundle: str | None = None
    """The certificate authorities, if they are not the system's."""
    is_anonymous: bool
    """Whether it was told to use no credentials."""
    is_signed = False
    """Whether its last request carried credentials."""

    @abstractmethod
    def __init__(self, options: Options) -> None: ...

    @staticmethod
    def files(options: Options) -> list[str]:
        """Return the files that a new log-in rewrites."""
        return []

    @abstractmethod
    def sign(self, bucket: str, request: Request) -> tuple[str, Mapping[str, str]]:
        """Return a request's URL and headers. The first call searches for credentials."""

    @staticmethod
    @abstractmethod
    def is_passing(error: Exception) -> bool:
        """Say whether the library failed only to reach whoever issues its credentials."""

    def bearer(self, token: str) -> dict[str, str]:
        """Whoever reads a token can use it, so it never travels in the clear."""
        url = urlsplit(self.endpoint)
        if not logins.is_private(url, is_proxied=bool(Route.to(url).proxy)):
            raise InvalidInput(
                f"a token would go to {url.hostname} by plain HTTP",
                advice="use an https:// endpoint, or no credentials",
            )
        return {"Authorization": f"Bearer {token}"}


def checked_endpoint(text: str) -> str:
    with suppress(ValueError):
        url = urlsplit(text)
        if url.scheme in ("http", "https") and url.hostname and url.port != 0 and not url.query:
            return text.rstrip("/")
    raise InvalidInput("a bucket's endpoint is malformed", advice="write https://HOST[:PORT]")


@dataclass(frozen=True)
class _Settings:
    kind: type[Account]
    state: int
    """A hash of the variables, files and options, so that no traceback can show a key."""
    options: Options = field(compare=False, repr=False)

    @classmethod
    def current(cls, kind: type[Account], options: Options) -> _Settings:
        state: list[object] = [json.dumps(dict(options), default=id, skipkeys=True)]
        state += [
            (name, os.environ.get(name)) for name in os.environ if name.startswith(kind.VARIABLES)
        ]
        for path in kind.files(options):
            with suppress(OSError, ValueError):
                status = os.stat(os.path.expanduser(path))
                state.append((status.st_ino, status.st_size, status.st_ctime_ns))
        return cls(kind, hash(tuple(state)), options)


class Login:
    """This holds the account for some settings, and makes it anew if its credentials fail."""

    def __init__(self, settings: _Settings) -> None:
        self._settings = settings
        self._account: Account | None = None
        self._lock = threading.Lock()
        self._renewed = self._pause = 0.0

    @contextmanager
    def account(self) -> Iterator[Account]:
        """Lend it to one thread at a time, so that one renewal serves them all."""
        kind = self._settings.kind
        with self._lock, quietly():
            try:
                self._account = self._account or kind(self._settings.options)
                yield self._account
            except Error:
                raise
            except Exception as error:  # a library's, whose text may quote a secret
                self._account, name = None, type(error).__name__
                if kind.is_passing(error):
                    raise Transient(f"no credentials came: {name}", unreachable=True) from None
                raise Unavailable(
                    f"cannot get credentials for a bucket ({name})",
                    advice=f"log in again if they have expired, or check {kind.TO_CHECK}",
                ) from None

    def renew(self, refused: Account) -> bool:
        """Search for credentials afresh at the next request, and say whether that is worth trying.

        A search can take seconds, and a public bucket may refuse every name that it lacks. So
        searches that follow each other closely get ever rarer.
        """
        with self._lock:
            if self._account is refused:
                since = time.monotonic() - self._renewed
                if since < self._pause:
                    return False
                is_soon = since < 2 * _LONGEST_PAUSE
                self._pause = min(max(_SHORTEST_PAUSE, 4 * self._pause * is_soon), _LONGEST_PAUSE)
                self._account, self._renewed = None, time.monotonic()
            return True


_logins = Clients(Login)


@contextmanager
def login_for(kind: type[Account], options: Options) -> Iterator[Login]:
    with _logins.borrowed(_Settings.current(kind, options)) as login:
        yield login
