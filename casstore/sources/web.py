"""These settings make fsspec download a file over HTTP as it is, as `curl` would.

Left alone, aiohttp unpacks `x.gz` if it is served with `Content-Encoding: gzip`, gives up after
five minutes, ignores the proxy variables, and turns `%2F` into `/`, which breaks a signature. And
fsspec takes the body of any reply below status 400 for the file.
"""

import re
from typing import Any
from urllib.parse import quote, urlsplit

from ..version import USER_AGENT

_COMPRESSED = (".gz", ".tgz", ".bgz", ".svgz", ".br", ".zst", ".zstd")
_MAGIC = (b"\x1f\x8b", b"\x28\xb5")  # gzip and zstd begin so
_DATA = r"[ct]sv|(nd)?jsonl?|txt|parquet|arrow|feather|np[yz]|pt|bin|idx|h5|safetensors"
_ARCHIVES = r"zip|tar|[tb]?gz|bz2|xz|zstd?|7z"
_SILENCE = 120.0  # seconds without a byte


def prepared(url: str, settings: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """Return the URL and the settings for fsspec. The caller's own settings come first."""
    if not (match := re.fullmatch(r"(.*::|)((https?)://[^/?#]*)(.*)", url, re.DOTALL)):
        return url, settings
    from aiohttp import ClientTimeout

    chain, origin, scheme, rest = match.groups()
    ours = settings.get(scheme, {}) if chain else settings
    client = ours.get("client_kwargs") or {}
    headers = {"Accept-Encoding": "identity", "User-Agent": USER_AGENT}
    client = {
        "auto_decompress": not _is_compressed(origin + rest),
        "timeout": ClientTimeout(total=None, sock_connect=30, sock_read=_SILENCE),
        "trust_env": True,
        "raise_for_status": _require_content,
        "requote_redirect_url": False,
        **client,
        "headers": headers | dict(client.get("headers") or {}),
    }
    ours = {"encoded": True, **ours, "client_kwargs": client}
    rest = quote(re.sub("%(?![0-9a-fA-F]{2})", "%25", rest), safe="%/:?#[]@!$&'()*+,;=")
    return chain + origin + rest, {**settings, scheme: ours} if chain else ours


async def _require_content(reply: Any) -> None:
    """Refuse a reply that is no error and yet not the file, such as a firewall's 202."""
    from aiohttp import ClientResponseError

    if reply.status == 206:
        sent = re.fullmatch(r"bytes 0-(\d+)/(\d+)", reply.headers.get("Content-Range", ""))
        if "Range" in reply.request_info.headers or (sent and int(sent[1]) + 1 == int(sent[2])):
            return
    if reply.status not in (200, 203) and reply.status < 400:  # fsspec sees to the rest
        reply.close()
        raise ClientResponseError(reply.request_info, reply.history, status=reply.status)


def cause_of(error: BaseException) -> BaseException:
    """Return what went wrong, since fsspec says of any failure over HTTP that there is no file."""
    cause = error.__cause__
    is_http = isinstance(error, FileNotFoundError) and re.match("https?://", str(error))
    return cause if cause and is_http else error


def is_page_instead(name: str, info: dict[str, Any], start: bytes | bytearray) -> bool:
    """Say whether a file that is named as data came as a web page, by its type and its bytes."""
    return bool(
        info.get("mimetype") == "text/html"
        and re.search(rf"\.({_DATA}|{_ARCHIVES})$", name.lower())
        and re.match(rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype html|!--|html|head|body|meta)", start)
    )


def reading_options(fs: Any, info: dict[str, Any]) -> dict[str, Any]:
    """Read in one request, which a server answers from one open file. A size spares a HEAD."""
    options: dict[str, Any] = {"block_size": 0, "size": info["size"] or 1}
    # Some servers unpack a compressed file for a client that does not ask for it packed. They
    # cannot tell its size then. Others cannot either, and would pack it a second time if asked.
    if info["size"] is None and _is_compressed(info["name"]):
        with fs.open(info["name"], "rb", **options) as file:
            if file.read(1) + file.read(1) in _MAGIC:
                return options
        options["headers"] = {"Accept-Encoding": "gzip, br, zstd", **fs.kwargs.get("headers", {})}
    return options


def _is_compressed(url: str) -> bool:
    return urlsplit(url).path.lower().endswith(_COMPRESSED)
