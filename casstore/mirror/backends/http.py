"""A mirror's folder behind any static web server. It can only be read."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from urllib.parse import quote, urljoin, urlsplit

from urllib3 import BaseHTTPResponse

from ...errors import ReadOnly, Unavailable
from ...transport import logins, replies
from ...transport.failures import Transient
from ...transport.http import REDIRECTS, Route, exchange, transient_failures
from .base import Listed, Pieces, Withheld, refuse_web_page


def _is_compressed(reply: BaseHTTPResponse) -> bool:
    return reply.headers.get("Content-Encoding", "") not in ("", "identity")


class HttpBackend:
    def __init__(self, url: str) -> None:
        self.location = url
        self.folder: str | None = None
        self._has_compressed = False

    @contextmanager
    def _request(
        self, method: str, name: str, headers: dict[str, str], query: str = ""
    ) -> Iterator[BaseHTTPResponse]:
        """Follow redirects here, so that each step gets its own proxy, and credentials if any."""
        url = mirror = urlsplit(f"{quote(self.location, safe=':/%[]~@')}/{name}{query}")
        with transient_failures():
            for _ in range(REDIRECTS):
                route, sent = Route.to(url), headers
                if logins.may_follow(mirror, url):
                    sent = headers | logins.authorization(url, is_proxied=bool(route.proxy))
                with exchange(route, method, url, sent) as reply:
                    if not (target := reply.get_redirect_location()):
                        self._require_success(reply, name)
                        self._has_compressed |= _is_compressed(reply)
                        yield reply
                        return
                url = urlsplit(urljoin(url.geturl(), target))
                if mirror.scheme == "https" != url.scheme:
                    raise Unavailable(
                        f"the mirror {self.location} redirects to plain HTTP, where anyone on the "
                        "way could change its refs",
                        advice="make it redirect to HTTPS, or name it by its http:// URL",
                    )
        raise Unavailable(
            f"the mirror {self.location} redirects without end, perhaps to a login",
            advice=logins.ADVICE,
        )

    def _require_success(self, reply: BaseHTTPResponse, name: str) -> None:
        status = reply.status
        if status in (404, 410):
            raise FileNotFoundError(name)
        if status >= 500 or status in (408, 429):
            pause = replies.retry_after(reply.headers, status == 429)
            raise Transient(f"HTTP {status}", retry_after=pause)
        if status not in (200, 203, 206, 416):
            error = Unavailable(
                f"the mirror {self.location} answered HTTP {status} for {name}",
                advice=logins.ADVICE if status in (401, 403) else "",
            )
            raise Withheld(error) if status == 403 else error
        encoding = reply.headers.get("Content-Encoding", "").lower()
        if encoding in ("br", "zstd") and encoding not in reply.CONTENT_DECODERS:
            raise Unavailable(
                f"the mirror {self.location} compresses its replies unasked, with {encoding}",
                advice="turn that off, or install urllib3[brotli,zstd]",
            )

    def read(
        self, name: str, start: int = 0, stop: int | None = None, *, fresh: bool = False
    ) -> Pieces:
        caching = {"Cache-Control": "no-cache"} if fresh else {}
        # Many caches ignore that header, and none has seen this query. Static servers ignore it.
        query = f"?{os.urandom(6).hex()}" if fresh else ""
        inspect = partial(refuse_web_page, self.location, name)
        for headers in (caching | replies.range_header(start, stop), caching):
            with self._request("GET", name, headers, query) as reply:
                # A range of a compressed file cannot be unpacked, so then ask for all of it.
                if reply.status == 416 and not self._has_compressed:
                    return
                if reply.status != 416 and not (reply.status == 206 and _is_compressed(reply)):
                    yield from replies.pieces(reply, start, stop, decode=True, inspect=inspect)
                    return
        raise Transient("it sends only parts of a compressed file")

    def size(self, name: str) -> int:
        with self._request("HEAD", name, {}) as reply:
            length = reply.headers.get("Content-Length", "")
            if length.isdecimal() and not _is_compressed(reply):
                return int(length)
        return sum(map(len, self.read(name)))

    def write(self, name: str, source: bytes | str, *, if_absent: bool = False) -> bool:
        raise self._read_only()

    def delete(self, name: str) -> None:
        raise self._read_only()

    def list(self, folder: str, *, deep: bool = True, after: str = "") -> Iterator[Listed]:
        raise self._read_only()

    def _read_only(self) -> ReadOnly:
        return ReadOnly(
            f"{self.location} can only be read", advice="use the folder or bucket behind it"
        )
