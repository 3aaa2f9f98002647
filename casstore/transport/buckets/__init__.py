"""The three kinds of bucket, behind one interface."""

import re

from ...errors import InvalidInput
from ..accounts.base import Options
from .azure import AzureContainer
from .base import Bucket
from .gcs import GcsBucket
from .s3 import S3Bucket


def open_bucket(url: str, options: Options | None = None) -> tuple[Bucket, str]:
    """Return the bucket of a URL, and the key in it. Only that cloud's library is imported."""
    scheme, _, place = url.partition("://")
    name, _, key = place.partition("/")
    if not re.fullmatch(r"[\w$][\w.:-]*", name, re.ASCII):
        raise InvalidInput(
            f"a URL that begins {scheme}:// must name a bucket",
            advice=f"write {scheme}://bucket/prefix, with no login or account in it",
        )
    if scheme == "s3":
        from ..accounts.aws import Aws

        return S3Bucket(name, Aws, options or {}), key
    if scheme == "gs":
        from ..accounts.google import Google

        return GcsBucket(name, Google, options or {}), key
    from ..accounts.azure import Azure

    return AzureContainer(name, Azure, options or {}), key
