"""Asks a server for the version of a remote file or prefix, with the credentials at hand."""

import re
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from email.utils import parsedate_to_datetime
from http.client import HTTPException
from itertools import islice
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

    from ..transport.buckets.base import Bucket, Stored

Options = Mapping[str, Any]
"""fsspec's `storage_options`."""

_SMALL = 1 << 20  # bytes; a time is weak evidence, so a file that has no more than this is hashed
_MOST_OBJECTS = 1_000_000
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
        # A tag tells one file's versions apart. Two files may share it, as nginx's time and size.
        return Version(str(validator), more if is_hashed else f"{more} {without_secrets(url)}")
    is_refused = reply.status >= 300
    raise _refusal(url, f"HTTP {reply.status}" if is_refused else "its server gives no version")


def _is_of_this_second(headers: Mapping[str, str]) -> bool:
    with suppress(KeyError, ValueError):
        now, then = (parsedate_to_datetime(headers[name]) for name in ("Date", "Last-Modified"))
        return now == then
    return False


# Buckets


def endpoint_of(remote: Remote, options: Options | None = None) -> str:
    """Return where a bucket's URL leads, under these options and the user's settings."""
    return _opened(remote, options or {})[0].endpoint


def _opened(remote: Remote, options: Options) -> tuple["Bucket", str]:
    from ..transport.buckets import open_bucket

    named = {"endpoint_url": remote.endpoint} if remote.endpoint else {}
    return open_bucket(remote.url, {**options, **named})


def _in_a_bucket(remote: Remote, options: Options) -> Version:
    from ..transport.failures import Refused
    from ..transport.patience import retry

    bucket, key = _opened(remote, options)
    try:
        validator = retry(remote.url, lambda: _validator(bucket, key, remote), under_way=False)
    except Refused as refusal:
        if refusal.status == 404 and not refusal.is_denied:
            return Version(ABSENT)
        if refusal.is_signed and refusal.status in (401, 403):
            with suppress(Unavailable):  # a public bucket refuses keys that it does not know
                return _in_a_bucket(remote, {**options, "anon": True})
        raise _refusal(remote.url, refusal) from None
    # S3's tags are hashes. The others' are times, which two objects may share.
    return Version(validator, "" if remote.scheme == "s3" else remote.url)


def _validator(bucket: "Bucket", key: str, remote: Remote) -> str:
    from ..transport.failures import Refused

    if remote.extent not in (Extent.OBJECT, Extent.EITHER):
        return _validator_of_prefix(bucket, key, remote)
    own, size = ABSENT, 0
    if remote.extent is Extent.OBJECT or (key and not key.endswith("/")):
        with suppress(FileNotFoundError):
            stored = bucket.head(key)
            own, size = _version_in(stored, remote).strip('"'), stored.size
    if remote.extent is Extent.OBJECT:
        return own
    prefix = key.rstrip("/") + "/" if key.strip("/") else key
    try:
        folder = _validator_of_prefix(bucket, prefix, remote)
    except Refused:
        if not size:  # an empty object may only mark the folder
            raise
        return own  # whoever may read and not list cannot find a folder either
    return own if folder == ABSENT else f"{own} {folder}"


def _validator_of_prefix(bucket: "Bucket", key: str, remote: Remote) -> str:
    from ..transport.buckets.base import Listing

    extent = remote.extent
    with suppress(FileNotFoundError):
        if extent is Extent.ANY:
            return "present" if any(bucket.list(Listing(key, page_size=1), remote.url)) else ABSENT
        listed = bucket.list(Listing(key, extent is not Extent.LEVEL), remote.url)
        lines = [(it.key, _version_in(it, remote)) for it in islice(listed, _MOST_OBJECTS + 1)]
        if len(lines) > _MOST_OBJECTS:
            raise _refusal(remote.url, f"it has over {_MOST_OBJECTS:,} objects")
        return validator_of_listing(lines)
    return ABSENT


def _version_in(stored: "Stored", remote: Remote) -> str:
    if not stored.version and not stored.key.endswith("/"):
        raise _refusal(remote.url, "its server gives no version")
    return stored.version


def validator_of_listing(lines: list[tuple[str, str]]) -> str:
    """Each line has a key and its version, or a common prefix and nothing."""
    bare = sorted((key, version.strip('"')) for key, version in lines)
    return object_id(ascii(bare).encode()) if lines else ABSENT
