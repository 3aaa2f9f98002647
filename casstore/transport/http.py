"""One request to a web server, through the proxy and with the certificates that are set now."""

from __future__ import annotations

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import BaseHTTPResponse, exceptions

from ..posix.threads import THREADS
from ..version import USER_AGENT
from . import logins, timeouts
from .clients import Clients

REDIRECTS = 10
_ERROR_PAGE = 64 << 10  # a longer one costs its connection instead of being read


class Route(NamedTuple):
    """A pool is made anew when one of these changes. The proxy's URL may hold a password."""

    scheme: str
    proxy: str
    certificates: tuple[str | None, ...]

    @classmethod
    def to(cls, url: SplitResult) -> Route:
        proxy = getproxies().get(url.scheme, "")
        certificates = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
        return cls(url.scheme, "" if not proxy or proxy_bypass(url.netloc) else proxy, certificates)

    def __repr__(self) -> str:
        return f"<route by {self.scheme}>"


def _new_pool(route: Route) -> urllib3.PoolManager:
    # One context serves all connections, since loading the certificates takes tens of milliseconds.
    context = ssl.create_default_context() if route.scheme == "https" else None
    if not route.proxy:
        return urllib3.PoolManager(maxsize=2 * THREADS, ssl_context=context)
    proxy = urlsplit(route.proxy if "://" in route.proxy else f"http://{route.proxy}")
    return urllib3.ProxyManager(
        f"{proxy.scheme}://{proxy.netloc.rpartition('@')[2]}",
        proxy_headers=logins.proxy_authorization(proxy),
        maxsize=2 * THREADS,
        ssl_context=context,
    )


pools = Clients(_new_pool)


@contextmanager
def exchange(
    route: Route, method: str, url: SplitResult, headers: dict[str, str]
) -> Iterator[BaseHTTPResponse]:
    with pools.borrowed(route) as pool:
        reply = pool.request(
            method,
            url.geturl(),
            headers={"User-Agent": USER_AGENT, "Accept-Encoding": "identity", **headers},
            timeout=urllib3.Timeout(connect=timeouts.CONNECT, read=timeouts.READ),
            retries=False,
            redirect=False,
            preload_content=False,
        )
        try:
            if reply.status >= 300 or method == "HEAD":
                with suppress(exceptions.HTTPError):  # two reads leave the connection fit for reuse
                    _ = reply.read1(_ERROR_PAGE, False) and reply.read1(_ERROR_PAGE, False)
            yield reply
        finally:
            reply.close()
            reply.release_conn()
