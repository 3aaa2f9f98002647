"""A container of Azure Blob Storage, with or without a hierarchical namespace."""

from __future__ import annotations

import base64
import os
from collections.abc import Mapping, Sequence
from email.utils import parsedate_to_datetime
from typing import ClassVar
from urllib.parse import unquote
from xml.etree.ElementTree import Element

from ..accounts.base import Request
from . import documents
from .base import Bucket, Listing, Page, Stored, md5_header
from .documents import child, number, text

_STARTS_ANYWHERE = {"x-ms-version": "2026-02-06"}
"""Only from this version can a listing start at a name. Nothing else needs so new a server."""


class AzureContainer(Bucket):
    MOST_PARTS = 50_000
    _THROTTLED = ("ServerBusy",)
    _PASSING = ("Md5Mismatch", "OperationTimedOut")
    # To a request without credentials, a private container is `ResourceNotFound`.
    _DENIED = (
        *("AuthorizationPermissionMismatch", "AuthorizationFailure", "ResourceNotFound"),
        *("InsufficientAccountPermissions", "PublicAccessNotPermitted"),
    )
    _EXPIRED = ("AuthenticationFailed",)
    _NO_BUCKET = ("ContainerNotFound",)
    _LOST_UPLOAD = ("InvalidBlockList",)
    _TAKEN = ("BlobAlreadyExists",)
    _HEADERS: ClassVar = {"x-ms-version": "2021-12-02"}

    def _described(self, key: str, headers: Mapping[str, str]) -> Stored:
        if _is_folder(headers.get("x-ms-resource-type"), headers.get("x-ms-meta-hdi_isfolder")):
            raise FileNotFoundError(key)
        return super()._described(key, headers)

    def put(self, key: str, data: bytes, *, if_absent: bool = False) -> None:
        headers = {"x-ms-blob-type": "BlockBlob", **md5_header(data)}
        headers |= {"If-None-Match": "*"} if if_absent else {}
        self._send(Request("PUT", key, headers=headers, body=data))

    def begin_upload(self, key: str) -> str:
        return os.urandom(8).hex()

    def put_part(self, key: str, upload: str, number: int, data: bytes) -> str:
        block = base64.b64encode(f"{upload}{number:08}".encode()).decode()  # all of one length
        self._send(Request("PUT", key, {"comp": "block", "blockid": block}, md5_header(data), data))
        return f"<Latest>{block}</Latest>"

    def finish_upload(self, key: str, upload: str, receipts: Sequence[str]) -> None:
        blocks = "".join(receipts)
        body = f'<?xml version="1.0" encoding="utf-8"?><BlockList>{blocks}</BlockList>'.encode()
        self._send(Request("PUT", key, {"comp": "blocklist"}, md5_header(body), body))

    def abort_upload(self, key: str, upload: str) -> None:
        """There is no such request. Azure drops the blocks by itself, after a week."""

    def _page(self, listing: Listing, token: str) -> Page:
        query = {
            "prefix": listing.prefix,
            "delimiter": "" if listing.deep else "/",
            "startFrom": listing.after,
            "maxresults": str(listing.page_size or ""),
            "marker": token,
        }
        given = {name: value for name, value in query.items() if value}
        query = {"restype": "container", "comp": "list", "include": "metadata", **given}
        _, body = self._send(Request("GET", "", query, _STARTS_ANYWHERE if listing.after else {}))
        with documents.reading(body, "EnumerationResults") as result:
            objects = [_stored(row) for row in child(result, "Blobs")]
            return Page(objects, child(result, "NextMarker").text or "")


def _stored(row: Element) -> Stored:
    """A folder of a hierarchical namespace becomes what it is elsewhere: a key with a slash."""
    key = text(row, "Name")
    key = unquote(key) if child(row, "Name").get("Encoded") == "true" else key
    if row.tag == "BlobPrefix":
        return Stored(key)
    fields = child(row, "Properties")
    metadata = {each.tag.lower(): each.text for each in row.iterfind("Metadata/*")}
    if _is_folder(fields.findtext("ResourceType"), metadata.get("hdi_isfolder")):
        key = key.removesuffix("/") + "/"
    modified = parsedate_to_datetime(text(fields, "Last-Modified")).timestamp()
    tag = text(fields, "Etag").strip('"')
    return Stored(key, number(text(fields, "Content-Length")), modified, f'"{tag}"')


def _is_folder(resource_type: str | None, mark: str | None) -> bool:
    return resource_type == "directory" or mark in ("true", "True")
