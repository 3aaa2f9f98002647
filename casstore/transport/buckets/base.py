"""What all buckets do alike: sending a request, judging its reply, and paging through a listing."""

from __future__ import annotations

import base64
import hashlib
import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from email.utils import parsedate_to_datetime
from functools import partial
from typing import ClassVar, NamedTuple
from urllib.parse import urlsplit

from urllib3 import BaseHTTPResponse

from ...errors import InvalidInput
from ...posix.interrupts import interruptibly
from .. import replies
from ..accounts.base import Account, Options, Request, login_for
from ..failures import Refused, TooSoon, Transient
from ..http import Route, exchange, transient_failures
from ..patience import retry
from . import documents

_LONGEST_DOCUMENT = 64 << 20
_ADJUSTMENTS = 3  # a request may be sent again for a region, and for credentials
_CLIENT_HAS_GONE = 499
"""Once MinIO has wrongly concluded this, it says so to every later request on that connection."""


class Stored(NamedTuple):
    """This is an object, or in a listing of one level, a common prefix with no version."""

    key: str
    size: int = 0
    modified: float = 0.0
    version: str = ""
    """Every write of other content changes this."""


class Listing(NamedTuple):
    """This is what a listing asks for. Without `deep`, it goes as far as the next slash."""

    prefix: str
    deep: bool = True
    after: str = ""
    page_size: int | None = None


class Page(NamedTuple):
    objects: list[Stored]
    next: str
    """The token of the next page, if there is one."""


class Failure(NamedTuple):
    """This is a reply that is no success, with the fields of its error document."""

    status: int
    code: str
    headers: Mapping[str, str]
    fields: Mapping[str, str]


class Bucket(ABC):
    """Each method but `list` makes one attempt, and raises `Transient` or `Refused`.

    A missing object or upload is `FileNotFoundError`, and a failed condition `FileExistsError`.
    """

    MOST_PARTS: ClassVar[int]
    # The service's error codes, by what they mean to us:
    _THROTTLED: ClassVar[tuple[str, ...]]
    _PASSING: ClassVar[tuple[str, ...]]
    _DENIED: ClassVar[tuple[str, ...]]
    _EXPIRED: ClassVar[tuple[str, ...]]
    _NO_BUCKET: ClassVar[tuple[str, ...]]
    _LOST_UPLOAD: ClassVar[tuple[str, ...]]
    _TAKEN: ClassVar[tuple[str, ...]] = ()

    _HEADERS: ClassVar[Mapping[str, str]] = {}
    """Every request has these."""
    _IF_VERSION: ClassVar[str] = "If-Match"

    def __init__(self, name: str, kind: type[Account], options: Options) -> None:
        self.name, self.to_check = name, kind.TO_CHECK
        self._kind, self._options = kind, options

    @property
    def endpoint(self) -> str:
        with self._account() as account:
            return account.endpoint

    # Objects

    def head(self, key: str) -> Stored:
        with self._reply_to(self._reading("HEAD", key, {}, fresh=True)) as reply:
            headers = reply.headers
        try:
            return self._described(key, headers)
        except (KeyError, ValueError):
            raise Transient("its reply was garbled") from None

    def _described(self, key: str, headers: Mapping[str, str]) -> Stored:
        modified = headers.get("Last-Modified")
        seconds = parsedate_to_datetime(modified).timestamp() if modified else 0.0
        return Stored(
            key, documents.number(headers["Content-Length"]), seconds, headers.get("ETag", "")
        )

    def get(
        self,
        key: str,
        start: int = 0,
        stop: int | None = None,
        *,
        version: str = "",
        fresh: bool = False,
        inspect: Callable[[bytes], object] = len,
    ) -> Generator[bytes, None, None]:
        """Yield a range of an object as it is stored, on condition that it has any `version`."""
        headers = replies.range_header(start, stop) | (
            {self._IF_VERSION: version} if version else {}
        )
        request = self._reading("GET", key, headers, fresh=fresh)
        with suppress(EOFError), self._reply_to(request) as reply:
            yield from replies.pieces(reply, start, stop, inspect=inspect)

    def _reading(
        self, method: str, key: str, headers: Mapping[str, str], *, fresh: bool
    ) -> Request:
        return Request(method, key, headers=headers)

    @abstractmethod
    def put(self, key: str, data: bytes, *, if_absent: bool = False) -> None:
        """Store an object, with a checksum by which the server refuses a damaged one."""

    def delete(self, key: str) -> None:
        self._send(Request("DELETE", key))

    # Uploads in parts

    @abstractmethod
    def begin_upload(self, key: str) -> str: ...

    @abstractmethod
    def put_part(self, key: str, upload: str, number: int, data: bytes) -> str:
        """Send a part, of which the first is 1, and return its receipt."""

    @abstractmethod
    def finish_upload(self, key: str, upload: str, receipts: Sequence[str]) -> None: ...

    @abstractmethod
    def abort_upload(self, key: str, upload: str) -> None: ...

    # Listings

    def list(self, listing: Listing, subject: str) -> Iterator[Stored]:
        """Yield what is listed, in any order. A later page is retried by itself, for `subject`."""
        page, tokens = self._checked_page(listing, ""), set()
        while True:
            yield from (each for each in page.objects if each.key > listing.after)
            if not (token := page.next):
                return
            if token in tokens:
                raise Transient("its listing goes round in a circle")
            tokens.add(token)
            try:
                page = retry(subject, partial(interruptibly, self._checked_page, listing, token))
            except Refused as refusal:
                if refusal.status != 400:
                    raise
                raise Transient("it does not know its own token for a listing") from None

    def _checked_page(self, listing: Listing, token: str) -> Page:
        page = self._page(listing, token)
        if not all(each.key.startswith(listing.prefix) for each in page.objects):
            raise Transient("its reply was garbled")
        return page

    @abstractmethod
    def _page(self, listing: Listing, token: str) -> Page: ...

    # Requests

    @contextmanager
    def _account(self) -> Iterator[Account]:
        with login_for(self._kind, self._options) as login, login.account() as account:
            yield account

    def _send(self, request: Request) -> tuple[Mapping[str, str], bytes]:
        with self._reply_to(request) as reply:
            # While it joins an upload's parts, S3 sends only a space now and then.
            is_slow = request.method == "POST"
            return reply.headers, reply.read(_LONGEST_DOCUMENT) if is_slow else _body_of(reply)

    @contextmanager
    def _reply_to(self, request: Request) -> Iterator[BaseHTTPResponse]:
        """Lend the reply to a request that succeeds."""
        if {".", ".."} & {*request.key.split("/")}:  # a URL cannot carry these as they are
            raise InvalidInput(
                f"cannot ask a bucket for {request.key!r:.200}", advice="use no `.` or `..` in it"
            )
        length = (
            {"Content-Length": str(len(request.body))} if request.method in ("PUT", "POST") else {}
        )
        request = request._replace(headers={**self._HEADERS, **length, **request.headers})
        for _ in range(_ADJUSTMENTS):
            with self._exchange(request) as (reply, account):
                if reply.status < 300:
                    yield reply
                    return
                failure = self._failure_in(reply)
            if not (self._renews(account, failure) or self._follows(request, failure)):
                break
        raise self._error_for(failure, account)

    @contextmanager
    def _exchange(self, request: Request) -> Iterator[tuple[BaseHTTPResponse, Account]]:
        with self._account() as account:
            text, headers = account.sign(self.name, request)
        route = Route.to(url := urlsplit(text), account.bundle)
        with (
            transient_failures(),
            exchange(route, request.method, url, headers, request.body) as reply,
        ):
            yield reply, account

    def _follows(self, request: Request, failure: Failure) -> bool:
        """Learn from a reply where the bucket is, and say whether to send the request again."""
        return False

    def _renews(self, account: Account, failure: Failure) -> bool:
        """Credentials may have ended early, or a search missed them, as when an instance starts."""
        is_to_blame = (
            failure.code in self._EXPIRED if account.is_signed else self._is_denied(failure)
        )
        if account.is_anonymous or not (is_to_blame or failure.status == 401):
            return False
        with login_for(self._kind, self._options) as login:
            return login.renew(account)

    def _is_denied(self, failure: Failure) -> bool:
        # The reply to HEAD has no body, and so its status stands for its code.
        return failure.code in self._DENIED or (failure.status, failure.code) == (403, "")

    def _failure_in(self, reply: BaseHTTPResponse) -> Failure:
        fields = {}
        if reply.status == _CLIENT_HAS_GONE:
            reply.close()
        else:
            body = _body_of(reply)
            with suppress(Transient), documents.reading(body, "Error") as error:
                fields = {each.tag: each.text or "" for each in error}
        code = reply.headers.get("x-ms-error-code") or fields.get("Code", "")
        return Failure(reply.status, re.sub(r"[^\w.]", "", code)[:60], reply.headers, fields)

    def _error_for(self, failure: Failure, account: Account) -> Exception:
        status, code = failure.status, failure.code
        is_throttled = status == 429 or code in self._THROTTLED
        is_passing = status in (408, _CLIENT_HAS_GONE) or (status >= 500 and status != 501)
        if is_throttled or is_passing or code in self._PASSING:
            pause = replies.retry_after(failure.headers, is_throttled)
            kind = TooSoon if status == 429 else Transient
            return kind(f"HTTP {status} {code}".strip(), retry_after=pause)
        is_denied = self._is_denied(failure)
        if (
            status == 404 and not is_denied and code not in self._NO_BUCKET
        ) or code in self._LOST_UPLOAD:
            return FileNotFoundError(code)
        if status == 412 or code in self._TAKEN:
            return FileExistsError(code)
        if status == 416:
            return EOFError()
        return Refused(status, code, is_signed=account.is_signed, is_denied=is_denied)


def _body_of(reply: BaseHTTPResponse) -> bytes:
    body = bytearray()
    for piece in replies.arrivals(reply, decode=True):
        body += piece
        if len(body) > _LONGEST_DOCUMENT:
            raise Transient("its reply has no end")
    return bytes(body)


def md5_header(data: bytes) -> dict[str, str]:
    digest = hashlib.md5(data, usedforsecurity=False).digest()
    return {"Content-MD5": base64.b64encode(digest).decode()}
