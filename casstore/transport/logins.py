"""This finds what a web server or a proxy is to be told of who we are.

It is read for each request, so a refreshed token is used at once, and no object holds a secret.
"""

import os
from base64 import b64encode
from contextlib import suppress
from functools import cache
from ipaddress import ip_address
from netrc import NetrcParseError, netrc
from urllib.parse import SplitResult, unquote

from ..errors import InvalidInput
from ..events import log

TOKENS = "CASSTORE_HTTP_TOKENS"
ADVICE = (
    f"give its login in ~/.netrc, or set {TOKENS}=HOST=TOKEN. Either is sent by HTTPS only, "
    "unless you write the host as http://HOST"
)


def authorization(url: SplitResult, *, is_proxied: bool) -> dict[str, str]:
    """Return the header for a host: its token from the environment, or its login from `.netrc`.

    Where others could read the request, only an entry for `http://HOST` counts.
    """
    names = [url.netloc.lower(), url.hostname or ""]
    hosts = [f"http://{name}" for name in names] + names * is_private(url, is_proxied=is_proxied)
    for entry in os.environ.get(TOKENS, "").replace(",", " ").split():
        host, _, token = entry.partition("=")
        if not token.strip("=") or not token.isascii():
            raise InvalidInput(f"{TOKENS} is malformed", advice="write HOST=TOKEN,HOST:PORT=TOKEN")
        if host.lower() in hosts:
            return {"Authorization": f"Bearer {token}"}
    path = os.path.expanduser(os.environ.get("NETRC") or "~/.netrc")
    try:
        logins = netrc(path).hosts  # its `default` is not meant for us
    except OSError:
        return {}
    except (NetrcParseError, UnicodeError):  # whose text may quote a password
        _warn_once(path)
        return {}
    login = next(filter(None, map(logins.get, hosts)), None)
    return {"Authorization": _basic(login[0], login[2])} if login else {}


def is_private(url: SplitResult, *, is_proxied: bool) -> bool:
    """Say whether nobody on the way could read a request."""
    return url.scheme == "https" or (not is_proxied and _is_loopback(url.hostname or ""))


def _is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ip_address(host).is_loopback
    return host == "localhost"


def proxy_authorization(proxy: SplitResult) -> dict[str, str]:
    if proxy.username is None:
        return {}
    return {"Proxy-Authorization": _basic(unquote(proxy.username), unquote(proxy.password or ""))}


def may_follow(mirror: SplitResult, target: SplitResult) -> bool:
    """Say whether a mirror's credentials may go where it redirects: to itself, also by HTTPS."""
    return target.netloc == mirror.netloc and target.scheme in (mirror.scheme, "https")


@cache
def _warn_once(path: str) -> None:
    log.warning("%s is malformed, and not used; write `machine HOST login USER password X`", path)


def _basic(user: str, password: str) -> str:
    return f"Basic {b64encode(f'{user}:{password}'.encode()).decode()}"
