"""Asks a server for the version of a remote file or prefix, with the credentials at hand."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from typing import TYPE_CHECKING, Any, NamedTuple
from urllib.parse import urljoin, urlsplit

from ..config.locations import without_secrets
from ..errors import Error, InvalidInput, Unavailable
from ..model.file import File
from ..model.ids import object_id
from ..model.remote import ABSENT, Extent, Remote
from ..posix import threads
from ..posix.interrupts import interruptibly

if TYPE_CHECKING:
    from urllib3 import BaseHTTPResponse

Options = Mapping[str, Any]
"""fsspec's `storage_options`."""

_SMALL = 1 << 20  # bytes; a time is weak evidence, so a file that has no more than this is hashed
_MOST_OBJECTS = 1_000_000
_KEYS = {
    "key": "aws_access_key_id",
    "secret": "aws_secret_access_key",
    "token": "aws_session_token",
}
_known: ContextVar[Mapping[File, str]] = ContextVar("casstore_versions")


class Version(NamedTuple):
    validator: str
    """What a reply with the content would show too."""
    more: str = ""

    @property
    def text(self) -> str:
        whole = f"{self.validator} {self.more}".encode(errors="replace")
        return ABSENT if self.validator == ABSENT else f"#{object_id(whole)[:32]}"


def validator_in(status: int, headers: Mapping[str, str]) -> str | None:
    """Return what identifies the content of a reply. A server marks a tag when it compresses."""
    if status in (404, 410):
        return ABSENT
    if status not in (200, 203, 206, 304, 416):
        return None
    if tag := headers.get("ETag"):
        return re.sub(r'^W/|-(gzip|br|zstd|df)(?="?$)|"', "", tag)
    return headers.get("Last-Modified")


def version_of(remote: Remote, options: Options | None = None, *, settled: bool = False) -> Version:
    """Raise `Unavailable` if there is none to be had.

    With `settled`, any later write will change it, though the server's times are whole seconds.
    """
    if remote.is_in_a_bucket:
        return interruptibly(_in_a_bucket, remote, options or {})
    return interruptibly(_on_the_web, remote.url, (options or {}).get("headers") or {}, settled)


def version_of_file(file: File) -> str:
    if known := _known.get({}).get(file):
        return known
    if remote := Remote.given(file.url):
        text = version_of(remote, file.storage_options, settled=True).text
    else:
        text = _through_fsspec(file)
    if text == ABSENT:
        raise InvalidInput(
            f"{without_secrets(file.url)} does not exist", advice="check the address"
        )
    return text


@contextmanager
def asked_together(files: Iterable[File]) -> Iterator[None]:
    """Ask for many versions in parallel. Within the block, they are not asked for again."""

    def attempt(file: File) -> str:
        with suppress(Error):  # its own turn will raise that
            return version_of_file(file)
        return ""

    token = _known.set(threads.by_item(attempt, list(dict.fromkeys(files))))
    try:
        yield
    finally:
        _known.reset(token)


def _refusal(url: str, reason: object) -> Unavailable:
    return Unavailable(
        f"cannot check {without_secrets(url)} ({reason})",
        advice="check the address and your access to it",
    )


def _through_fsspec(file: File) -> str:
    from .urls import RemoteSource

    versions = RemoteSource(file.url, file.storage_options or {}).versions()
    if any(each.startswith("unsure") for each in versions.values()):
        raise _refusal(file.url, "its server gives no version")
    return ascii(sorted(versions.items()))


# The web


@contextmanager
def reply_to(
    method: str, url: str, headers: Mapping[str, str], *, until: str = ""
) -> Iterator["BaseHTTPResponse"]:
    """Follow redirects, `until` a reply has that header. Logins go to the first host alone."""
    from urllib3.exceptions import HTTPError

    from ..transport import logins
    from ..transport.http import REDIRECTS, Route, exchange

    try:
        first = place = urlsplit(url)
        for _ in range(REDIRECTS):
            route, sent = Route.to(place), {"Cache-Control": "no-cache"}
            if logins.may_follow(first, place):
                sent |= logins.authorization(place, is_proxied=bool(route.proxy)) | dict(headers)
            with exchange(route, method, place, sent) as reply:
                if until in reply.headers or not (target := reply.get_redirect_location()):
                    yield reply
                    return
            place = urlsplit(urljoin(place.geturl(), target))
    except Error:
        raise
    except (HTTPError, HTTPException, OSError, ValueError) as error:  # whose text may be secret
        raise _refusal(url, type(error).__name__) from None
    raise _refusal(url, "it redirects without end")


def _on_the_web(url: str, headers: Mapping[str, str], settled: bool) -> Version:
    for method in ("HEAD", "GET"):  # some servers refuse a HEAD, and so does a signed URL
        with reply_to(method, url, headers) as reply:
            validator, found = validator_in(reply.status, reply.headers), reply.headers
            if validator == ABSENT and method == "GET":
                return Version(ABSENT)
            if validator in (None, ABSENT):
                continue
            size = found.get("Content-Length", "")
            is_hashed = "ETag" not in found and size.isdecimal() and int(size) <= _SMALL
            if is_hashed and method == "HEAD":
                continue
            more = object_id(reply.read(_SMALL)) if is_hashed else size
        if settled and not is_hashed and _is_of_this_second(found):
            time.sleep(1)
            return _on_the_web(url, headers, False)
        return Version(str(validator), more)
    is_refused = reply.status >= 300
    raise _refusal(url, f"HTTP {reply.status}" if is_refused else "its server gives no version")


def _is_of_this_second(headers: Mapping[str, str]) -> bool:
    with suppress(KeyError, ValueError):
        now, then = (parsedate_to_datetime(headers[name]) for name in ("Date", "Last-Modified"))
        return now == then
    return False


# Buckets


@contextmanager
def _client(endpoint: str, options: Options) -> Iterator[Any]:
    from ..transport.s3 import Login, Settings, clients

    given = {**(options.get("client_kwargs") or {}), **options}
    login = Login(
        endpoint or given.get("endpoint_url"),
        given.get("region_name"),
        given.get("profile"),
        tuple(given.get(short) or given.get(long) for short, long in _KEYS.items()),
        bool(given.get("anon")),
    )
    with clients.borrowed(Settings.current(login)) as client:
        yield client


def usual_endpoint() -> str:
    """Return where `s3://` leads under the user's settings."""
    with _client("", {}) as client:
        return str(client.meta.endpoint_url)


def _in_a_bucket(remote: Remote, options: Options) -> Version:
    for is_last in (False, True):
        try:
            with _client(remote.endpoint, options) as client:
                return _version_by(client, remote)
        except Error:
            raise
        except Exception as error:  # botocore's, whose text may quote a request
            status = _status_of(error)
            if status == 404:
                return Version(ABSENT)
            if is_last:
                raise _refusal(remote.url, status or type(error).__name__) from None
            if status == 403:  # a public bucket refuses keys that it does not know
                options = {**options, "anon": True}
    raise AssertionError("the last attempt returns or raises")


def _status_of(error: Exception) -> int | None:
    reply = getattr(error, "response", None)
    return reply.get("ResponseMetadata", {}).get("HTTPStatusCode") if type(reply) is dict else None


def _version_by(client: Any, remote: Remote) -> Version:
    bucket, _, key = remote.url.removeprefix("s3://").partition("/")
    if remote.extent is Extent.OBJECT or (remote.extent is Extent.EITHER and key.strip("/")):
        try:
            if remote.extent is Extent.OBJECT or not key.endswith("/"):
                return Version(client.head_object(Bucket=bucket, Key=key)["ETag"].strip('"'))
        except Exception as error:
            if remote.extent is Extent.OBJECT or _status_of(error) != 404:
                raise
        key = key.rstrip("/") + "/"
    if remote.extent is Extent.ANY:
        page = client.list_objects_v2(Bucket=bucket, Prefix=key, MaxKeys=1)
        return Version("present" if page.get("Contents") else ABSENT)
    level = {"Delimiter": "/"} if remote.extent is Extent.LEVEL else {}
    lines = []
    for page in client.get_paginator("list_objects_v2").paginate(
        Bucket=bucket, Prefix=key, **level
    ):
        lines += [(each["Key"], each["ETag"]) for each in page.get("Contents", ())]
        lines += [(each["Prefix"], "") for each in page.get("CommonPrefixes", ())]
        if len(lines) > _MOST_OBJECTS:
            raise _refusal(remote.url, f"it has over {_MOST_OBJECTS:,} objects")
    return Version(validator_of_listing(lines))


def validator_of_listing(lines: list[tuple[str, str]]) -> str:
    """Each line has a key and its ETag, or a common prefix and nothing."""
    return object_id(ascii(sorted(lines)).encode()) if lines else ABSENT
