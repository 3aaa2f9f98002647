"""A mirror in an S3 bucket. botocore's messages can quote a request, so only codes get out."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from typing import Any

from ...errors import Error, InvalidInput, ReadOnly, Unavailable, Unsupported, missing_extra
from ...posix.interrupts import checkpoint
from . import replies
from .base import Listed, Pieces, Transient, Withheld, range_header
from .retries import retry

try:
    import botocore.parsers
    from botocore import exceptions
    from urllib3.exceptions import HTTPError

    from ...transport.s3 import Settings, clients
except ImportError as error:
    raise missing_extra("an s3:// mirror", "s3") from error

_PART = 16 << 20  # each thread holds one in memory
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
            with clients.borrowed(Settings.current()) as client:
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
            clients.forget()  # a firewall may have dropped the other idle connections too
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
                    try:
                        return s3.list_objects_v2(**query)
                    except ValueError:  # a size or a time that is none
                        raise Transient("its listing was garbled") from None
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
