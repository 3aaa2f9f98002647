"""Hears the requests of HTTP clients, and the URLs that native readers are given.

If a library moves one of these functions, its sockets go unexplained, and the build is unseen.
"""

import re
import threading
from collections.abc import Callable, Mapping
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from ...model.remote import Extent, Remote
from .. import unseen
from ..world import buckets, tap
from .callers import SENDING, roles_in
from .trace import Trace

Handler = Callable[..., None]
"""It gets a trace, the frame that makes the call, and the call's first three arguments."""

_REQUEST = re.compile(rb"([A-Z]+) (\S+) HTTP/1\.[01]\r\n")
_CLOUD = re.compile("^(aws|azure(_storage)?)_")
_HEADER = re.compile(r"(?im)^(host|user-agent): *(.*?)\r$")


class _Request(NamedTuple):
    trace: Trace
    method: str
    url: str
    agent: str


def _begun(trace: Trace, frame: FrameType | None, socket: Any, *request: str) -> _Request | None:
    """Account for a request's socket, and return the request unless it is a bystander's."""
    trace.activity.traffic.claim(socket, request[1])
    if roles_in(frame, trace.project) & SENDING or tap.is_muted():
        return None
    trace.hold(unseen.NETWORK)
    begun = _Request(trace, *request)
    trace.activity.traffic.awaited += 1
    if buckets.needs_no_reply(begun.agent, begun.url):
        _answered(begun, 200, {})
        return None
    return begun


@tap.muted
def _answered(request: _Request | None, status: int, headers: Mapping[str, str]) -> None:
    if request and (traffic := request.trace.activity.traffic):
        client = buckets.scheme_of(request.agent, headers) or "huggingface_hub" * (
            "hf_hub/" in request.agent
        )
        traffic.on_reply(request.method, request.url, status, headers, client)
        traffic.awaited -= 1


# http.client, and so urllib, urllib3, requests and botocore

_sent = threading.local()


def on_send(trace: Trace, frame: FrameType, connection: Any, data: Any) -> None:
    if type(data) is bytes and (line := _REQUEST.match(data)) and line[1] != b"CONNECT":
        head = data[: data.find(b"\r\n\r\n") + 2].decode("latin-1")
        headers = {name.lower(): value for name, value in _HEADER.findall(head)}
        url, scheme = (
            line[2].decode("latin-1"),
            "https" if connection.default_port == 443 else "http",
        )
        if url.startswith("/"):
            port = f":{connection.port}" * (connection.port != connection.default_port)
            url = f"{scheme}://{headers.get('host', connection.host + port)}{url}"
        agent = headers.get("user-agent", "")
        vars(_sent)[str(id(trace))] = _begun(
            trace, frame, connection.sock, line[1].decode(), url, agent
        )


def _on_response(trace: Trace, _: object, response: Any, *__: object) -> None:
    _answered(vars(_sent).pop(str(id(trace)), None), response.status, response.headers)


# httpx


def _on_httpx(trace: Trace, frame: FrameType, _: object, response: Any, __: object) -> None:
    if stream := response.extensions.get("network_stream"):  # and not an app in this process
        sent, socket = response.request, stream.get_extra_info("socket")
        request = _begun(
            trace, frame, socket, sent.method, str(sent.url), sent.headers.get("User-Agent", "")
        )
        _answered(request, response.status_code, response.headers)


# aiohttp, and so fsspec, s3fs, gcsfs and adlfs

_started: WeakKeyDictionary[object, dict[Trace, _Request | None]] = WeakKeyDictionary()


def _on_aiohttp_start(
    trace: Trace, frame: FrameType, response: Any, connection: Any, _: object
) -> None:
    if hasattr(connection, "transport") and trace not in (
        found := _started.setdefault(response, {})
    ):
        socket = connection.transport.get_extra_info("socket")
        agent = response.request_info.headers.get("User-Agent", "")
        found[trace] = _begun(trace, frame, socket, response.method, str(response.url), agent)


def _on_aiohttp_end(trace: Trace, _: object, response: Any, *__: object) -> None:
    if response.status and (request := (found := _started.get(response, {})).get(trace)):
        found[trace] = None
        _answered(request, response.status, response.headers)


class _Keeper(NamedTuple):
    """This describes one of fsspec's filesystems for buckets."""

    scheme: str
    version: str
    """The field of a listed file that has its version."""
    endpoint: Callable[[Any], str]


_KEEPERS = {
    "s3fs": _Keeper("s3", "ETag", lambda it: it._s3.meta.endpoint_url),
    "gcsfs": _Keeper("gs", "generation", lambda it: it._location),
    "adlfs": _Keeper("az", "etag", lambda it: it.service_client.url.partition("?")[0]),
}


def _on_cached_listing(trace: Trace, _: object, filesystem: Any, path: Any, __: object) -> None:
    """These filesystems answer from the listings that they have kept, and send no request."""
    packages = (each.__module__.partition(".")[0] for each in type(filesystem).__mro__)
    if (
        not (keeper := next(filter(None, map(_KEEPERS.get, packages)), None))
        or type(path) is not str
    ):
        return
    folders = (path.rstrip("/"), path.rstrip("/").rpartition("/")[0])
    if folder := next(filter(filesystem.dircache.__contains__, filter(None, folders)), None):
        start = len(folder.partition("/")[0]) + 1
        lines = [
            (each["name"][start:].rstrip("/") + "/", "")
            if each["type"] == "directory"
            else (each["name"][start:], each.get(keeper.version) or "")
            for each in filesystem.dircache[folder]
        ]
        remote = Remote(f"{keeper.scheme}://{folder}/", Extent.LEVEL)
        tap.muted(trace.activity.traffic.on_kept_listing)(
            remote, keeper.endpoint(filesystem), lines
        )


# Native readers


@tap.muted
def _given(
    trace: Trace, sources: Any, endpoint: str, *, scheme: str = "", has_patterns: bool
) -> None:
    for each in sources if isinstance(sources, list | tuple) else [sources]:
        url = each if isinstance(each, str) else getattr(each, "url", "")
        url = url if "://" in url or not url else scheme + url
        if remote := Remote.given(url, may_be_a_pattern=has_patterns):
            trace.hold(unseen.NETWORK)
            trace.activity.traffic.on_given(remote, endpoint)


def _on_polars(trace: Trace, _: object, __: object, source: Any, options: Any) -> None:
    named = {_CLOUD.sub("", name.lower()): each for name, each in dict(options or {}).items()}
    endpoint = named.get("endpoint_url") or named.get("endpoint", "")
    if not endpoint and (account := named.get("account_name")):
        endpoint = f"https://{account}.blob.core.windows.net"
    _given(trace, source, endpoint, has_patterns=True)


def _on_arrow(trace: Trace, _: object, path: Any, filesystem: Any, __: object) -> None:
    if filesystem is None:
        _given(trace, path, "", has_patterns=False)
    elif getattr(filesystem, "type_name", None) == "s3":
        options = filesystem.__reduce__()[1][0]
        endpoint = options["endpoint_override"]
        if endpoint and "://" not in endpoint:
            endpoint = f"{options['scheme']}://{endpoint}"
        _given(trace, path, endpoint, scheme="s3://", has_patterns=False)


HANDLERS: dict[tuple[str, str], Handler] = {
    ("http", "HTTPResponse._check_close"): _on_response,
    ("httpx", "Cookies.extract_cookies"): _on_httpx,
    ("httpx2", "Cookies.extract_cookies"): _on_httpx,
    ("aiohttp", "ClientResponse.start"): _on_aiohttp_start,
    **{
        ("aiohttp", f"ClientResponse.{name}"): _on_aiohttp_end
        for name in ("_response_eof", "read", "release", "close")
    },
    ("s3fs", "S3FileSystem._lsdir"): _on_cached_listing,
    **{
        ("adlfs", f"AzureBlobFileSystem.{name}"): _on_cached_listing
        for name in ("_ls_blobs", "_isfile", "_isdir")
    },
    ("fsspec", "AbstractFileSystem._ls_from_cache"): _on_cached_listing,
    ("polars", "_init_credential_provider_builder"): _on_polars,
    ("pyarrow", "_resolve_filesystem_and_path"): _on_arrow,
    ("pyarrow", "_ensure_multiple_sources"): _on_arrow,
    ("pyarrow", "ParquetDataset.__init__"): lambda trace, frame, _, path, filesystem: _on_arrow(
        trace, frame, path, filesystem, None
    ),
}
"""By the package and the qualified name of the function that each is to hear."""
