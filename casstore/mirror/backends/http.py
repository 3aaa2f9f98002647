"""A mirror's folder behind any static web server. It can only be read."""

from __future__ import annotations

import os
import re
import socket
import ssl
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from http.client import HTTPException, HTTPResponse
from urllib.error import HTTPError
from urllib.parse import quote
from urllib.request import Request, build_opener

from ...errors import ReadOnly, Unavailable
from .base import Listed, Pieces, Transient, range_header

TIMEOUT = 30.0
PIECE = 1 << 20


class HttpBackend:
    def __init__(self, url: str) -> None:
        self.location = url
        self.folder: str | None = None
        self._opener = build_opener()

    @contextmanager
    def _request(
        self, method: str, name: str, headers: dict[str, str], query: str = ""
    ) -> Iterator[HTTPResponse]:
        url = f"{quote(self.location, safe=':/%[]~@')}/{name}{query}"
        try:
            with self._opener.open(
                Request(url, headers=headers, method=method), timeout=TIMEOUT
            ) as reply:
                yield reply
        except HTTPError as error:
            error.close()
            if error.code in (404, 410):
                raise FileNotFoundError(name) from None
            if error.code >= 500 or error.code in (408, 429):
                raise Transient(f"HTTP {error.code}") from None
            if error.code == 416:
                raise EOFError from None
            raise Unavailable(
                f"the mirror {self.location} answered HTTP {error.code} for {name}"
            ) from None
        except (OSError, HTTPException, ValueError) as error:
            cause = getattr(error, "reason", error)
            hopeless = (
                ConnectionRefusedError
                | TimeoutError
                | socket.gaierror
                | ssl.SSLCertVerificationError
            )
            raise Transient(
                str(cause) or type(cause).__name__, unreachable=isinstance(cause, hopeless)
            ) from None

    def read(
        self, name: str, start: int = 0, stop: int | None = None, *, fresh: bool = False
    ) -> Pieces:
        headers = range_header(start, stop)
        headers |= {"Cache-Control": "no-cache"} if fresh else {}
        # Many caches ignore that header, and none has seen this query. Static servers ignore it.
        query = f"?{os.urandom(6).hex()}" if fresh else ""
        with suppress(EOFError), self._request("GET", name, headers, query) as reply:
            sent_from = re.match(r"bytes (\d+)-", reply.headers.get("Content-Range", ""))
            skip = start - (int(sent_from[1]) if sent_from and reply.status == 206 else 0)
            if skip < 0:
                raise HTTPException("it sent the wrong range")
            left = sys.maxsize if stop is None else skip + stop - start
            while left and (piece := reply.read(min(PIECE, left))):
                if skip < len(piece):
                    yield piece[skip:]
                skip, left = max(0, skip - len(piece)), left - len(piece)
            if left and reply.length:
                raise HTTPException("the reply was cut short")

    def size(self, name: str) -> int:
        with self._request("HEAD", name, {}) as reply:
            if (length := reply.headers.get("Content-Length", "")).isdigit():
                return int(length)
        return sum(map(len, self.read(name)))

    def write(self, name: str, source: bytes | str, *, if_absent: bool = False) -> bool:
        raise self._read_only()

    def delete(self, name: str) -> None:
        raise self._read_only()

    def list(self, folder: str, *, deep: bool = True) -> Iterator[Listed]:
        raise self._read_only()

    def _read_only(self) -> ReadOnly:
        return ReadOnly(
            f"{self.location} can only be read", advice="use the folder or bucket behind it"
        )
