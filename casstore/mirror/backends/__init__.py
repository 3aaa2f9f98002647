"""The places that can hold a mirror: a folder, a web server or a bucket."""

from urllib.parse import urlsplit

from ...config.locations import is_url, without_secrets
from ...errors import InvalidInput
from ...model.remote import BUCKET_SCHEMES
from .base import Backend
from .retries import Retrying


def open_backend(location: str, *, optional: bool = False) -> Retrying:
    """An `optional` mirror is one that callers go on without, so it is not waited for twice."""
    return Retrying(_backend_for(location), optional=optional)


def _backend_for(location: str) -> Backend:
    if not is_url(location):
        from .folder import FolderBackend

        return FolderBackend(location)
    try:
        url = urlsplit(location)
    except ValueError:
        raise InvalidInput(
            "a mirror's URL is malformed", advice="write scheme://host/path"
        ) from None
    if without_secrets(location) != location or url.fragment:  # messages and pickles name it
        raise InvalidInput(
            "a mirror's URL must hold no credentials or query",
            advice="use your cloud's own settings, or ~/.netrc or CASSTORE_HTTP_TOKENS for HTTP",
        )
    if url.scheme in BUCKET_SCHEMES:
        from .bucket import BucketBackend

        return BucketBackend(location)
    if url.scheme in ("http", "https") and url.netloc:
        from .http import HttpBackend

        return HttpBackend(location)
    raise InvalidInput(
        f"{location} cannot be a mirror", advice="use a folder, s3://, gs://, az:// or http(s)://"
    )
