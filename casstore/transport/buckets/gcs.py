"""Google Cloud Storage, through its XML API. An object's version is its generation."""

import os
from collections.abc import Mapping
from typing import ClassVar

from ..accounts.base import Request
from .base import Stored
from .xml_api import XmlBucket


class GcsBucket(XmlBucket):
    _IF_VERSION = "x-goog-if-generation-match"
    _IF_ABSENT: ClassVar = {_IF_VERSION: "0"}
    _VERSION_TAG = "Generation"

    def _reading(
        self, method: str, key: str, headers: Mapping[str, str], *, fresh: bool
    ) -> Request:
        # Google's caches keep a public object for an hour, and none has seen this query.
        query = {"fresh": os.urandom(6).hex()} if fresh else {}
        # Or an object that is stored compressed would be unpacked, and its range ignored.
        return Request(method, key, query, {**headers, "Accept-Encoding": "gzip"})

    def _described(self, key: str, headers: Mapping[str, str]) -> Stored:
        size = headers.get("x-goog-stored-content-length") or headers["Content-Length"]
        fields = {"Content-Length": size, "Last-Modified": headers.get("Last-Modified", "")}
        return super()._described(key, fields)._replace(version=headers["x-goog-generation"])
