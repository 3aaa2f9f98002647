"""This finds what a web server or a proxy is to be told of who we are.

It is read for each request, so a refreshed token is used at once, and no object holds a secret.
"""

import os
from base64 import b64encode
from functools import cache
from netrc import NetrcParseError, netrc
from urllib.parse import SplitResult, unquote

from ...errors import InvalidInput
from ...events import log

TOKENS = "CASSTORE_HTTP_TOKENS"
ADVICE = f"give its login in ~/.netrc, or set {TOKENS}=HOST=TOKEN"


def authorization(url: SplitResult) -> dict[str, str]:
    """Return the header for a host: its token from the environment, or its login from `.netrc`."""
    for entry in os.environ.get(TOKENS, "").replace(",", " ").split():
        host, _, token = entry.partition("=")
        if not token.strip("=") or not token.isascii():
            raise InvalidInput(f"{TOKENS} is malformed", advice="write HOST=TOKEN,HOST:PORT=TOKEN")
        if host.lower() in (url.netloc.lower(), url.hostname):
            return {"Authorization": f"Bearer {token}"}
    path = os.path.expanduser(os.environ.get("NETRC") or "~/.netrc")
    try:
        login = netrc(path).hosts.get(url.hostname or "")  # its `default` is not meant for us
    except OSError:
        return {}
    except (NetrcParseError, UnicodeError):  # whose text may quote a password
        _warn_once(path)
        return {}
    return {"Authorization": _basic(login[0], login[2])} if login else {}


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
