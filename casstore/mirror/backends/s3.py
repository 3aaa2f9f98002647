"""A mirror in an S3 bucket, through botocore and the usual AWS settings.

botocore reads every source of credentials that the AWS tools do, starts no threads, and works
in a forked DataLoader worker, where obstore 0.12 hangs. Its messages can quote a request, so only
error codes get out, and nothing that it logs for us at DEBUG.
"""

from __future__ import annotations

import base64
import hashlib
import logging
import os
import sys
import traceback
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any, NamedTuple

from ...config.settings import flag
from ...errors import Error, InvalidInput, ReadOnly, Unavailable, Unsupported, missing_extra
from ...posix.interrupts import checkpoint
from ...posix.threads import THREADS
from ...version import USER_AGENT
from . import replies
from .base import Listed, Pieces, Transient, Withheld, range_header
from .clients import Clients
from .retries import retry

try:
    import botocore.parsers
    import botocore.session
    import botocore.utils
    from botocore import exceptions
    from botocore.config import Config
    from urllib3.exceptions import HTTPError
except ImportError as error:
    raise missing_extra("an s3:// mirror", "s3") from error

_PART = 16 << 20  # each thread holds one in memory
_UNASKED = 64 << 10  # so much fits in the socket's buffer, even if the server refuses it unread
_MAX_PARTS = 10_000
_CLIENT_HAS_GONE = 499
"""Once MinIO has wrongly concluded this, it says so to every later request on that connection."""
_SETTINGS_FILES = {
    "AWS_SHARED_CREDENTIALS_FILE": "~/.aws/credentials",
    "AWS_CONFIG_FILE": "~/.aws/config",
}
_TRY_AGAIN = {
    "SlowDown",
    "RequestTimeout",
    "BadDigest",
    "ConditionalRequestConflict",
    "IncompleteBody",
    "XAmzContentSHA256Mismatch",
}


class _Settings(NamedTuple):
    """A client is made anew when one of these changes."""

    variables: int
    """This is a hash, so that no traceback can show a key."""
    files: tuple[object, ...]

    @classmethod
    def current(cls) -> _Settings:
        variables = {name: text for name, text in os.environ.items() if name.startswith("AWS_")}
        files = []
        for variable, default in _SETTINGS_FILES.items():
            with suppress(OSError):  # a log-in helper rewrites these when the keys expire
                status = os.stat(os.path.expanduser(variables.get(variable, default)))
                files.append((status.st_ino, status.st_size, status.st_ctime_ns))
        return cls(hash(tuple(variables.items())), tuple(files))


def _may_be_logged(record: logging.LogRecord) -> bool:
    """botocore's DEBUG log has session tokens and keys. Drop what it says during our own calls."""
    callers = (frame for frame, _ in traceback.walk_stack(sys._getframe(1)))
    return record.levelno > logging.DEBUG or all(f.f_globals is not globals() for f in callers)


def _new_client(_: _Settings) -> Any:
    for name in list(logging.root.manager.loggerDict):  # a filter does not cover its children
        if name.partition(".")[0] == "botocore":
            logging.getLogger(name).addFilter(_may_be_logged)
    session = botocore.session.Session()
    is_anonymous = flag("AWS_NO_SIGN_REQUEST") or not session.get_credentials()
    config = Config(
        retries={"total_max_attempts": 1},
        signature_version=botocore.UNSIGNED if is_anonymous else None,
        connect_timeout=replies.CONNECT_TIMEOUT,
        read_timeout=replies.READ_TIMEOUT,
        max_pool_connections=2 * THREADS,
        # Content-MD5 guards uploads on every server; the newer checksums don't.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        # The signature covers Content-MD5, and so the body. botocore relies on that over HTTPS.
        s3={"payload_signing_enabled": False},
        user_agent=USER_AGENT,  # botocore's own is a fifth of a request
    )
    # The other AWS tools prefer this variable, and botocore reads only AWS_DEFAULT_REGION.
    client = session.create_client("s3", os.environ.get("AWS_REGION") or None, config=config)
    client.meta.events.register("before-sign.s3", _send_body_at_once)
    client.meta.events.register("after-call.s3.GetObject", _expose_reply)
    if os.environ.get("AWS_REQUEST_PAYER"):
        client.meta.events.register("before-parameter-build.s3", _agree_to_pay)
    return client


_clients = Clients(_new_client)


def _expose_reply(http_response: Any, parsed: dict[str, Any], **_: object) -> None:
    """Hand over urllib3's own reply, since botocore's wrapper drops the end of a cut one."""
    parsed["Reply"] = http_response.raw


def _agree_to_pay(params: dict[str, Any], **_: object) -> None:
    params["RequestPayer"] = "requester"


def _send_body_at_once(request: Any, **_: object) -> None:
    """Spare a small upload the round trip in which it would ask whether its body is welcome."""
    if "Expect" in request.headers and _length(request.body) <= _UNASKED:
        del request.headers["Expect"]


def _length(body: Any) -> int:
    return int(botocore.utils.determine_content_length(body) or 0)


def _status(response: dict[str, Any]) -> int:
    return int(response.get("ResponseMetadata", {}).get("HTTPStatusCode", 500))


def _md5(data: bytes) -> str:
    return base64.b64encode(hashlib.md5(data, usedforsecurity=False).digest()).decode()


class S3Backend:
    def __init__(self, url: str) -> None:
        self.location = url
        self.folder: str | None = None
        self._bucket, _, prefix = url.removeprefix("s3://").partition("/")
        self._prefix = f"{prefix}/" if prefix else ""

    def _at(self, name: str) -> dict[str, str]:
        return {"Bucket": self._bucket, "Key": self._prefix + name}

    @contextmanager
    def _calling(self, *, writing: bool = False) -> Iterator[Any]:
        try:
            with _clients.borrowed(_Settings.current()) as client:
                yield client
        except exceptions.ClientError as error:
            if _status(error.response) == _CLIENT_HAS_GONE:
                client.close()
            is_signed = client.meta.config.signature_version is not botocore.UNSIGNED
            raise self._refusal(error.response, writing, is_signed) from None
        except exceptions.ParamValidationError:
            raise InvalidInput(
                f"{self.location} does not name a bucket", advice="write s3://bucket/prefix"
            ) from None
        except (exceptions.ReadTimeoutError, exceptions.ConnectTimeoutError):
            _clients.forget()  # a firewall may have dropped the other idle connections too
            raise Transient("it did not answer", unreachable=True) from None
        except exceptions.EndpointConnectionError as error:
            raise Transient(type(error).__name__, unreachable=True) from None
        except (
            exceptions.ConnectionError,
            exceptions.HTTPClientError,
            exceptions.IncompleteReadError,
            botocore.parsers.ResponseParserError,
            HTTPError,
            ConnectionError,
        ) as error:
            raise Transient(type(error).__name__) from None
        except (exceptions.BotoCoreError, ValueError) as error:
            if isinstance(error, Error):
                raise
            raise Unavailable(
                f"cannot use the mirror {self.location} ({type(error).__name__})",
                advice="check the AWS credentials, region and endpoint",
            ) from None

    def _refusal(self, response: dict[str, Any], writing: bool, is_signed: bool) -> Exception:
        code = str(response.get("Error", {}).get("Code", ""))[:60]
        status = _status(response)
        if status == 501:
            return Unsupported(
                f"{self.location} has no conditional writes, which pushing needs",
                advice="use another",
            )
        if status >= 500 or status in (200, 408, 429, _CLIENT_HAS_GONE) or code in _TRY_AGAIN:
            headers = response.get("ResponseMetadata", {}).get("HTTPHeaders", {})
            is_throttled = status == 429 or code.startswith("SlowDown")
            pause = replies.retry_after(headers, is_throttled)
            return Transient(f"HTTP {status} {code}", retry_after=pause)
        if status == 404 and code != "NoSuchBucket":
            return FileNotFoundError(code)
        if status in (412, 416):
            return FileExistsError(code) if status == 412 else EOFError()
        if writing and is_signed and code == "AccessDenied":
            return ReadOnly(
                f"you may not write to the mirror {self.location}", advice="ask its owner"
            )
        asked = "" if is_signed else " to a request without credentials"
        error = Unavailable(
            f"the mirror {self.location} answered {code}{asked}",
            advice="check its name and your AWS credentials. A public bucket may need "
            "AWS_NO_SIGN_REQUEST=1, and one whose readers pay, AWS_REQUEST_PAYER=requester",
        )
        # The reply to HEAD has no body, and so its status stands for its code.
        return Withheld(error) if not writing and code in ("AccessDenied", "403") else error

    def read(
        self, name: str, start: int = 0, stop: int | None = None, *, fresh: bool = False
    ) -> Pieces:
        with suppress(EOFError), self._calling() as s3:
            found = s3.get_object(**self._at(name), **range_header(start, stop))
            with closing(found["Body"]):
                yield from replies.pieces(found["Reply"], self.location, name, start, stop)

    def size(self, name: str) -> int:
        with self._calling() as s3:
            return int(s3.head_object(**self._at(name))["ContentLength"])

    def write(self, name: str, source: bytes | str, *, if_absent: bool = False) -> bool:
        condition = {"IfNoneMatch": "*"} if if_absent else {}
        try:
            if isinstance(source, str):
                with open(source, "rb") as file:
                    if (size := os.fstat(file.fileno()).st_size) > _PART:
                        self._write_parts(name, file.fileno(), size, condition)
                        return True
                    source = file.read()
            self._send("put_object", name, Body=source, ContentMD5=_md5(source), **condition)
        except FileExistsError:
            return False
        return True

    def _send(self, operation: str, name: str, **arguments: Any) -> Any:
        with self._calling(writing=True) as s3:
            return getattr(s3, operation)(**self._at(name), **arguments)

    def _write_parts(self, name: str, fd: int, size: int, condition: dict[str, str]) -> None:
        def send(operation: str, **arguments: Any) -> Any:
            return retry(self.location, lambda: self._send(operation, name, **arguments))

        upload, step = (
            send("create_multipart_upload")["UploadId"],
            max(_PART, -(-size // _MAX_PARTS)),
        )
        parts = []
        try:
            for number, offset in enumerate(range(0, size, step), 1):
                checkpoint()
                data = os.pread(fd, step, offset)
                sent = send(
                    "upload_part",
                    UploadId=upload,
                    PartNumber=number,
                    Body=data,
                    ContentMD5=_md5(data),
                )
                parts.append({"PartNumber": number, "ETag": sent["ETag"]})
            send(
                "complete_multipart_upload",
                UploadId=upload,
                MultipartUpload={"Parts": parts},
                **condition,
            )
        except BaseException as error:
            with suppress(Error, Transient, OSError):
                self._send("abort_multipart_upload", name, UploadId=upload)
            if not isinstance(error, FileNotFoundError):
                raise
            with suppress(FileNotFoundError, Withheld):  # it completed, and the reply was lost
                if retry(self.location, lambda: self.size(name)) == size:
                    return
            raise Transient("the server lost an upload") from None

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._send("delete_object", name)

    def list(self, folder: str, *, deep: bool = True, after: str = "") -> Iterator[Listed]:
        query = {"Bucket": self._bucket, "Prefix": self._prefix + (f"{folder}/" if folder else "")}
        query |= {} if deep else {"Delimiter": "/"}
        query |= {"StartAfter": self._prefix + after} if after else {}

        def next_page() -> Any:
            try:
                with self._calling() as s3:
                    return s3.list_objects_v2(**query)
            except Withheld as withheld:
                raise withheld.error from None

        while True:
            page = retry(self.location, next_page, under_way="ContinuationToken" in query)
            for item in page.get("Contents", ()):
                name = item["Key"].removeprefix(self._prefix)
                if name and not name.endswith("/"):
                    yield Listed(name, item["Size"], item["LastModified"].timestamp())
            for item in page.get("CommonPrefixes", ()):
                yield Listed(item["Prefix"].removeprefix(self._prefix).rstrip("/"), 0, 0)
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]
