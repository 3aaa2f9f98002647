"""S3, with its regions and directory buckets, and the servers that imitate it."""

from __future__ import annotations

import base64
import zlib
from collections.abc import Mapping
from typing import TYPE_CHECKING, ClassVar, cast

from ..accounts.base import Account, Options, Request
from ..failures import Refused
from .base import Failure, Listing, Stored
from .xml_api import XmlBucket

if TYPE_CHECKING:
    from ..accounts.aws import Aws

_REGION = "x-amz-bucket-region"
_WRONG_REGION = ("AuthorizationHeaderMalformed", "IllegalLocationConstraintException")


class S3Bucket(XmlBucket):
    _IF_ABSENT: ClassVar = {"If-None-Match": "*"}
    _VERSION_TAG = "ETag"

    def __init__(self, name: str, kind: type[Account], options: Options) -> None:
        super().__init__(name, kind, options)
        self._is_directory = name.endswith(("--x-s3", "--xa-s3"))  # of S3 Express
        # Some servers would ignore any newer checksum, so MD5 is given up only where it is refused.
        self._takes_md5 = not self._is_directory

    def head(self, key: str) -> Stored:
        try:
            return super().head(key)
        except Refused as refusal:
            if refusal.code or not refusal.is_signed:
                raise
        # Only the reply to GET has a body that says why, and so whether new credentials may help.
        for _ in self.get(key, 0, 1):
            pass
        return super().head(key)

    def _put(self, request: Request) -> Mapping[str, str]:
        if self._takes_md5:
            try:
                return super()._put(request)
            except Refused as refusal:
                if refusal.status != 501:
                    raise
        headers = {**request.headers, "x-amz-checksum-crc32": _crc32(request.body)}
        reply, _ = self._send(request._replace(headers=headers))
        self._takes_md5 = False
        return reply

    def begin_upload(self, key: str, headers: Mapping[str, str] = {}) -> str:
        return super().begin_upload(
            key, {} if self._takes_md5 else {"x-amz-checksum-algorithm": "CRC32"}
        )

    def put_part(self, key: str, upload: str, number: int, data: bytes) -> str:
        receipt = super().put_part(key, upload, number, data)
        return receipt + (
            "" if self._takes_md5 else f"<ChecksumCRC32>{_crc32(data)}</ChecksumCRC32>"
        )

    def _query_for(self, listing: Listing, token: str) -> dict[str, str]:
        """A directory bucket lists in no order, and so cannot start after a key."""
        listing = listing._replace(after="") if self._is_directory else listing
        return super()._query_for(listing, token) | {"encoding-type": "url"}

    def _follows(self, request: Request, failure: Failure) -> bool:
        is_bare = failure.status == 400 and request.method == "HEAD"
        if not (failure.status in (301, 302, 307) or failure.code in _WRONG_REGION or is_bare):
            return False
        region = failure.headers.get(_REGION) or failure.fields.get("Region") or self._region()
        with self._account() as account:
            return cast("Aws", account).move(self.name, region)

    def _region(self) -> str:
        """Ask the bucket itself, which names its region even as it refuses."""
        with self._exchange(Request("HEAD")) as (reply, _):
            return reply.headers.get(_REGION, "")


def _crc32(data: bytes) -> str:
    return base64.b64encode(zlib.crc32(data).to_bytes(4, "big")).decode()
