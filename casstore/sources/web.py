"""These settings make fsspec download a file over HTTP as it is, as `curl` would.

Left alone, aiohttp unpacks `x.gz` if it is served with `Content-Encoding: gzip`, gives up after
five minutes, ignores the proxy variables, and turns `%2F` into `/`, which breaks a signature.
"""

import re
from typing import Any
from urllib.parse import quote, urlsplit

from ..version import __version__

_COMPRESSED = (".gz", ".tgz", ".bgz", ".svgz", ".br", ".zst", ".zstd")
_SILENCE = 120.0  # seconds without a byte


def prepared(url: str, settings: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the URL and the settings for fsspec. The caller's own settings come first."""
    if not (match := re.fullmatch(r"(.*::|)((https?)://[^/?#]*)(.*)", url, re.DOTALL)):
        return url, settings
    from aiohttp import ClientTimeout

    chain, origin, scheme, rest = match.groups()
    ours = settings.get(scheme, {}) if chain else settings
    client = ours.get("client_kwargs") or {}
    headers = {"Accept-Encoding": "identity", "User-Agent": f"casstore/{__version__}"}
    client = {
        "auto_decompress": not _is_compressed(origin + rest),
        "timeout": ClientTimeout(total=None, sock_connect=30, sock_read=_SILENCE),
        "trust_env": True,
        "requote_redirect_url": False,
        **client,
        "headers": headers | dict(client.get("headers") or {}),
    }
    ours = {"encoded": True, **ours, "client_kwargs": client}
    rest = quote(re.sub("%(?![0-9a-fA-F]{2})", "%25", rest), safe="%/:?#[]@!$&'()*+,;=")
    return chain + origin + rest, {**settings, scheme: ours} if chain else ours


def reading_options(fs: Any, info: dict[str, Any]) -> dict[str, Any]:
    """Read in one request, which a server answers from one open file. A size spares a HEAD."""
    options: dict[str, Any] = {"block_size": 0, "size": info["size"] or 1}
    # Some servers unpack a compressed file for a client that does not ask for it packed. They
    # cannot tell its size then.
    if info["size"] is None and _is_compressed(info["name"]):
        options["headers"] = {"Accept-Encoding": "gzip, br, zstd", **fs.kwargs.get("headers", {})}
    return options


def _is_compressed(url: str) -> bool:
    return urlsplit(url).path.lower().endswith(_COMPRESSED)
