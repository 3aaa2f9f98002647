"""One request to any server, through the proxy and with the certificates that are set now."""

from __future__ import annotations

import os
import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from http.client import HTTPException
from ipaddress import ip_address, ip_network
from typing import NamedTuple
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies, proxy_bypass

import urllib3
from urllib3 import BaseHTTPResponse, exceptions

from ..errors import Error, Unavailable
from ..posix.threads import THREADS
from ..version import USER_AGENT
from . import logins, timeouts
from .clients import Clients
from .failures import Transient
from .quiet import quietly

REDIRECTS = 10
_ERROR_PAGE = 64 << 10  # a longer one costs its connection instead of being read
_SLICE = 128 << 10  # a socket's time limit is for all of one write, so a body goes in several


class Route(NamedTuple):
    """A pool is made anew when one of these changes. The proxy's URL may hold a password."""

    scheme: str
    proxy: str
    certificates: tuple[str | None, ...]
    bundle: str | None
    """A file or folder of certificate authorities, which stands in the place of the system's."""

    @classmethod
    def to(cls, url: SplitResult, bundle: str | None = None) -> Route:
        certificates = os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR")
        return cls(url.scheme, _proxy_for(url), certificates, bundle)

    def __repr__(self) -> str:
        return f"<route by {self.scheme}>"


def _proxy_for(url: SplitResult) -> str:
    """`no_proxy` may have ranges of addresses, as for curl. urllib knows only names."""
    proxies = getproxies()
    if not (proxy := proxies.get(url.scheme)) or proxy_bypass(url.netloc):
        return ""
    for entry in proxies.get("no", "").replace(",", " ").split():
        with suppress(ValueError):
            if ip_address(url.hostname or "") in ip_network(entry.strip("[]"), strict=False):
                return ""
    return proxy


def _new_pool(route: Route) -> urllib3.PoolManager:
    # One context serves all connections, since loading the certificates takes tens of milliseconds.
    context = _new_context(route.bundle) if route.scheme == "https" else None
    if not route.proxy:
        return urllib3.PoolManager(maxsize=2 * THREADS, ssl_context=context)
    proxy = urlsplit(route.proxy if "://" in route.proxy else f"http://{route.proxy}")
    return urllib3.ProxyManager(
        f"{proxy.scheme}://{proxy.netloc.rpartition('@')[2]}",
        proxy_headers=logins.proxy_authorization(proxy),
        maxsize=2 * THREADS,
        ssl_context=context,
    )


def _new_context(bundle: str | None) -> ssl.SSLContext:
    try:
        if bundle and os.path.isdir(bundle):
            return ssl.create_default_context(capath=bundle)
        return ssl.create_default_context(cafile=bundle)
    except OSError as error:  # which must not pass for the server's word that a file is missing
        raise Unavailable(
            f"cannot read the certificate authorities in {bundle}: {error.strerror}",
            advice="check AWS_CA_BUNDLE and REQUESTS_CA_BUNDLE",
        ) from None


_pools = Clients(_new_pool)


@contextmanager
def exchange(
    route: Route, method: str, url: SplitResult, headers: Mapping[str, str], body: bytes = b""
) -> Iterator[BaseHTTPResponse]:
    """Send a request, and lend its reply. With a body, `headers` must have its length."""
    whole = memoryview(body)
    slices = (whole[start : start + _SLICE] for start in range(0, len(body), _SLICE))
    with _pools.borrowed(route) as pool:
        with quietly():
            reply = pool.urlopen(
                method,
                url.geturl(),
                headers={"User-Agent": USER_AGENT, "Accept-Encoding": "identity", **headers},
                body=slices if body else None,
                timeout=urllib3.Timeout(connect=timeouts.CONNECT, read=timeouts.READ),
                retries=False,
                redirect=False,
                preload_content=False,
                decode_content=False,
            )
        try:
            try:
                yield reply
            except Exception:
                _skip_page(reply, method)
                raise
            _skip_page(reply, method)
        finally:
            reply.close()
            reply.release_conn()


def _skip_page(reply: BaseHTTPResponse, method: str) -> None:
    """Read a body that nobody wants, since only then is the connection used again."""
    if reply.status >= 300 or method != "GET":
        with suppress(exceptions.HTTPError):
            _ = reply.read1(_ERROR_PAGE, False) and reply.read1(_ERROR_PAGE, False)


@contextmanager
def transient_failures() -> Iterator[None]:
    """Raise `Transient` for a failure of the network."""
    try:
        yield
    except (Error, FileNotFoundError):
        raise
    except (exceptions.HTTPError, HTTPException, OSError, ValueError) as error:
        raise _transient(error) from None


def _transient(error: BaseException) -> Transient:
    """Name a failure by its cause's errno or class alone, as its text may quote a secret."""
    is_hopeless = isinstance(error, exceptions.TimeoutError | exceptions.ProxyError)
    way = "the proxy: " if isinstance(error, exceptions.ProxyError) else ""
    while not isinstance(error, OSError) and (cause := error.__cause__ or error.__context__):
        error = cause
    if isinstance(error, TimeoutError):
        _pools.forget()  # a firewall may have dropped the other idle connections too
        return Transient(f"{way}it did not answer", unreachable=True)
    reason = isinstance(error, OSError) and error.strerror
    is_hopeless |= isinstance(error, ssl.SSLCertVerificationError)
    return Transient(f"{way}{reason or type(error).__name__}", unreachable=is_hopeless)
