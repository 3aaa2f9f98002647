"""The requests that S3 and the XML API of Cloud Storage have in common."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import ClassVar
from urllib.parse import unquote_plus
from xml.etree.ElementTree import Element
from xml.sax.saxutils import escape

from ..accounts.base import Request
from ..failures import Transient
from . import documents
from .base import Bucket, Listing, Page, Stored, md5_header
from .documents import number, text

_DECODERS: dict[str, Callable[[str], str]] = {"": str, "url": unquote_plus}


class XmlBucket(Bucket):
    MOST_PARTS = 10_000
    _THROTTLED = (
        *("SlowDown", "SlowDownRead", "SlowDownWrite", "TooManyRequests", "RequestLimitExceeded"),
        *("Throttling", "ThrottlingException", "ThrottledException", "RequestThrottled"),
        *("RequestThrottledException", "TooManyRequestsException", "BandwidthLimitExceeded"),
        "KMS.ThrottlingException",
    )
    _PASSING = (
        *("RequestTimeout", "RequestTimeoutException", "PriorRequestNotComplete"),
        *("ConditionalRequestConflict", "OperationAborted"),
        *(
            "BadDigest",
            "IncompleteBody",
            "XAmzContentSHA256Mismatch",
            "XAmzContentChecksumMismatch",
        ),
    )
    _DENIED = ("AccessDenied",)
    _EXPIRED = ("ExpiredToken", "TokenRefreshRequired", "InvalidToken", "InvalidAccessKeyId")
    _NO_BUCKET = ("NoSuchBucket",)
    _LOST_UPLOAD = ("NoSuchUpload", "InvalidPart")

    _IF_ABSENT: ClassVar[Mapping[str, str]]
    _VERSION_TAG: ClassVar[str]

    def put(self, key: str, data: bytes, *, if_absent: bool = False) -> None:
        self._put(Request("PUT", key, headers=self._IF_ABSENT if if_absent else {}, body=data))

    def _put(self, request: Request) -> Mapping[str, str]:
        """Send a body with its checksum, and return the headers of the reply."""
        return self._send(
            request._replace(headers={**request.headers, **md5_header(request.body)})
        )[0]

    def begin_upload(self, key: str, headers: Mapping[str, str] = {}) -> str:
        _, body = self._send(Request("POST", key, {"uploads": ""}, headers))
        with documents.reading(body, "InitiateMultipartUploadResult") as result:
            return text(result, "UploadId")

    def put_part(self, key: str, upload: str, number: int, data: bytes) -> str:
        query = {"partNumber": str(number), "uploadId": upload}
        if not (tag := self._put(Request("PUT", key, query, body=data)).get("ETag")):
            raise Transient("it gave no receipt for a part")
        return f"<PartNumber>{number}</PartNumber><ETag>{escape(tag)}</ETag>"

    def finish_upload(self, key: str, upload: str, receipts: Sequence[str]) -> None:
        parts = "".join(f"<Part>{receipt}</Part>" for receipt in receipts)
        body = f"<CompleteMultipartUpload>{parts}</CompleteMultipartUpload>".encode()
        headers = {"Content-Type": "application/xml"}
        _, reply = self._send(Request("POST", key, {"uploadId": upload}, headers, body))
        # The status is sent before the parts are joined, so only the body can tell of a failure.
        with documents.reading(reply.lstrip(), "CompleteMultipartUploadResult"):
            pass

    def abort_upload(self, key: str, upload: str) -> None:
        self._send(Request("DELETE", key, {"uploadId": upload}))

    def _query_for(self, listing: Listing, token: str) -> dict[str, str]:
        query = {
            "delimiter": "" if listing.deep else "/",
            "start-after": listing.after,
            "max-keys": str(listing.page_size or ""),
            "continuation-token": token,
        }
        given = {name: value for name, value in query.items() if value}
        return {"list-type": "2", "prefix": listing.prefix, **given}

    def _page(self, listing: Listing, token: str) -> Page:
        _, body = self._send(Request("GET", query=self._query_for(listing, token)))
        with documents.reading(body, "ListBucketResult") as result:
            decode = _DECODERS[result.findtext("EncodingType", "")]

            def stored(row: Element) -> Stored:
                modified = datetime.fromisoformat(text(row, "LastModified")).timestamp()
                version = row.findtext(self._VERSION_TAG, "")
                return Stored(
                    decode(text(row, "Key")), number(text(row, "Size")), modified, version
                )

            objects = [stored(row) for row in result.iterfind("Contents")]
            objects += [
                Stored(decode(text(row, "Prefix"))) for row in result.iterfind("CommonPrefixes")
            ]
            is_cut = {"true": True, "false": False}[text(result, "IsTruncated")]
            return Page(objects, text(result, "NextContinuationToken") if is_cut else "")
