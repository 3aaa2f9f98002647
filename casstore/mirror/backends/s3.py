"""A mirror in an S3 bucket, through botocore and the usual AWS settings.

botocore reads every source of credentials that the AWS tools do, starts no threads, and works
in a forked DataLoader worker. Its messages can quote a request, so only error codes get out.
"""

from __future__ import annotations

import base64
import hashlib
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache, partial
from typing import Any

from ...errors import Error, InvalidInput, ReadOnly, Unavailable, Unsupported, missing_extra
from ...posix.interrupts import checkpoint, uninterrupted
from ...posix.threads import THREADS
from .base import Listed, Pieces, Transient, range_header, retry
from .http import PIECE, TIMEOUT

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
_TRY_AGAIN = {
    "SlowDown",
    "RequestTimeout",
    "BadDigest",
    "ConditionalRequestConflict",
    "IncompleteBody",
    "XAmzContentSHA256Mismatch",
}


_on_main_thread: list[object] = []
"""The requests that the main thread is in. A signal handler may have stopped it inside one."""


@lru_cache(maxsize=8)
@uninterrupted
def _client(pid: int, environment: int, depth: int) -> Any:
    """Return the client for these AWS settings. A forked child must not share its sockets, and a
    signal handler must not wait for a lock in the client that it has interrupted.
    """
    config = Config(
        retries={"total_max_attempts": 1},
        connect_timeout=10,
        read_timeout=TIMEOUT,
        max_pool_connections=2 * THREADS,
        # Content-MD5 guards uploads on every server; the newer checksums don't.
        request_checksum_calculation="when_required",
        response_checksum_validation="when_required",
        # The signature covers Content-MD5, and so the body. botocore relies on that over HTTPS.
        s3={"payload_signing_enabled": False},
        user_agent="casstore",  # botocore's own is a fifth of a request
    )
    client = botocore.session.Session().create_client("s3", config=config)
    client.meta.events.register("before-sign.s3", _send_body_at_once)
    return client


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
        settings = hash(tuple(item for item in os.environ.items() if item[0].startswith("AWS_")))
        requests = _on_main_thread if threading.current_thread() is threading.main_thread() else []
        client, depth = partial(_client, os.getpid(), settings, len(_on_main_thread)), len(requests)
        try:
            requests.append(self)
            yield client()
        except (KeyboardInterrupt, SystemExit):  # which can leave a lock in the client taken
            _client.cache_clear()
            raise
        except exceptions.ClientError as error:
            if _status(error.response) == _CLIENT_HAS_GONE:
                client().close()
            raise self._refusal(error.response, writing) from None
        except exceptions.ParamValidationError:
            raise InvalidInput(
                f"{self.location} does not name a bucket", advice="write s3://bucket/prefix"
            ) from None
        except (exceptions.EndpointConnectionError, exceptions.ConnectTimeoutError) as error:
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
        finally:
            del requests[depth:]

    def _refusal(self, response: dict[str, Any], writing: bool) -> Exception:
        code = str(response.get("Error", {}).get("Code", ""))[:60]
        status = _status(response)
        if status == 501:
            return Unsupported(
                f"{self.location} has no conditional writes, which pushing needs",
                advice="use another",
            )
        if status >= 500 or status in (200, 408, 429, _CLIENT_HAS_GONE) or code in _TRY_AGAIN:
            return Transient(f"HTTP {status} {code}")
        if status == 404 and code != "NoSuchBucket":
            return FileNotFoundError(code)
        if status in (412, 416):
            return FileExistsError(code) if status == 412 else EOFError()
        if writing and code == "AccessDenied":
            return ReadOnly(
                f"you may not write to the mirror {self.location}", advice="ask its owner"
            )
        return Unavailable(
            f"the mirror {self.location} answered {code}",
            advice="check its name and your AWS credentials",
        )

    def read(
        self, name: str, start: int = 0, stop: int | None = None, *, fresh: bool = False
    ) -> Pieces:
        with suppress(EOFError), self._calling() as s3:
            body = s3.get_object(**self._at(name), **range_header(start, stop))["Body"]
            try:
                yield from body.iter_chunks(PIECE)
            finally:
                body.close()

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
            with suppress(FileNotFoundError):  # it completed, and the reply was lost
                if retry(self.location, lambda: self.size(name)) == size:
                    return
            raise Transient("the server lost an upload") from None

    def delete(self, name: str) -> None:
        with suppress(FileNotFoundError):
            self._send("delete_object", name)

    def list(self, folder: str, *, deep: bool = True) -> Iterator[Listed]:
        query = {"Bucket": self._bucket, "Prefix": self._prefix + (f"{folder}/" if folder else "")}
        query |= {} if deep else {"Delimiter": "/"}

        def next_page() -> Any:
            with self._calling() as s3:
                return s3.list_objects_v2(**query)

        while True:
            page = retry(self.location, next_page)
            for item in page.get("Contents", ()):
                name = item["Key"].removeprefix(self._prefix)
                if name and not name.endswith("/"):
                    yield Listed(name, item["Size"], item["LastModified"].timestamp())
            for item in page.get("CommonPrefixes", ()):
                yield Listed(item["Prefix"].removeprefix(self._prefix).rstrip("/"), 0, 0)
            if not page.get("IsTruncated"):
                return
            query["ContinuationToken"] = page["NextContinuationToken"]
