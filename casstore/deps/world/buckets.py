"""What a request of a cloud's own client asks of a bucket."""

import enum
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple
from urllib.parse import parse_qsl, unquote, urlsplit

from ...model.remote import ABSENT, Extent, Remote

OF_AWS = re.compile(r"(?:(.+)\.)?s3[.-](?:[\w.-]+\.)?amazonaws\.com(?:\.cn)?")
_OF_GOOGLE = re.compile(r"(?:/download)?/storage/v1/b/([^/]+)(?:/storageLayout|(/o)(?:/(.+))?)?/?")


class Aim(enum.Enum):
    NOTHING = enum.auto()
    """It is about the bucket itself, or about what cannot change."""
    UNKNOWN = enum.auto()


class Reading(NamedTuple):
    remote: Remote
    endpoint: str
    validator: str | None = None
    is_in_the_body: bool = False
    """Only the reply's body has the version, and that cannot be heard."""


class Reply(NamedTuple):
    url: str
    status: int
    headers: Mapping[str, str]

    @property
    def origin(self) -> str:
        return "{}://{}".format(*urlsplit(self.url))

    @property
    def query(self) -> dict[str, str]:
        return dict(parse_qsl(urlsplit(self.url).query, keep_blank_values=True))

    def version(self, header: str) -> str | None:
        if self.status == 404:
            return ABSENT
        is_of_the_object = self.status in (200, 206, 304, 416)
        return self.headers.get(header, "").strip('"') or None if is_of_the_object else None


def scheme_of(agent: str, headers: Mapping[str, str]) -> str:
    """Tell the cloud by the client that asked. Anyone else's request is one for a web page."""
    if "botocore" in agent.lower() and "x-amz-request-id" in headers:
        return "s3"
    if "azsdk-python-storage-blob" in agent and "x-ms-request-id" in headers:
        return "az"
    return "gs" if "python-gcsfs" in agent or "gcloud-python" in agent else ""


def needs_no_reply(agent: str, url: str) -> bool:
    """gcsfs asks at once whether a name is a file and a folder, and drops the slower request.

    No reply about metadata could be read anyway, so such a request counts as soon as it is sent.
    """
    return "python-gcsfs" in agent and "alt=media" not in url


def _listing(bucket_url: str, reply: Reply, endpoint: str, page_size: str) -> Reading:
    query = reply.query
    extent = Extent.LEVEL if query.get("delimiter") == "/" else Extent.PREFIX
    extent = Extent.ANY if query.get(page_size) == "1" else extent
    remote = Remote(f"{bucket_url}/{query.get('prefix', '')}", extent)
    return Reading(remote, endpoint, is_in_the_body=True)


def _of_s3(reply: Reply) -> Reading | Aim:
    parts, asked = urlsplit(reply.url), reply.query.keys()
    place, endpoint = unquote(parts.path).removeprefix("/"), reply.origin
    if found := OF_AWS.fullmatch(parts.netloc):
        place, endpoint = f"{found[1]}/{place}" if found[1] else place, ""
    bucket, _, key = place.partition("/")
    is_about_the_bucket = asked & {"location", "session", "versioning"} or not (key or asked)
    if is_about_the_bucket or "versionId" in asked or reply.status in (301, 307, 400):
        return Aim.NOTHING
    if key and not asked - {"partNumber", "x-id"}:
        return Reading(Remote(f"s3://{place}"), endpoint, reply.version("ETag"))
    if not key and asked & {"list-type", "prefix", "encoding-type"}:
        return _listing(f"s3://{bucket}", reply, endpoint, "max-keys")
    return Aim.UNKNOWN


def _of_google(reply: Reply) -> Reading | Aim:
    if not (found := _OF_GOOGLE.fullmatch(urlsplit(reply.url).path)):
        return Aim.UNKNOWN
    (bucket, is_of_objects, key), query = found.groups(), reply.query
    if not is_of_objects or "generation" in query:
        return Aim.NOTHING
    if not key:
        is_plain = not query.keys() & {"versions", "softDeleted"}
        return (
            _listing(f"gs://{bucket}", reply, reply.origin, "maxResults")
            if is_plain
            else Aim.UNKNOWN
        )
    remote = Remote(f"gs://{bucket}/{unquote(key)}")
    if query.get("alt") == "media":
        return Reading(remote, reply.origin, reply.version("x-goog-generation"))
    return Reading(remote, reply.origin, is_in_the_body=True)


def _of_azure(reply: Reply) -> Reading | Aim:
    place, endpoint = unquote(urlsplit(reply.url).path).removeprefix("/"), reply.origin
    if ".blob." not in endpoint:  # an emulator has the account in its paths
        account, _, place = place.partition("/")
        endpoint = f"{endpoint}/{account}"
    (container, _, key), query = place.partition("/"), reply.query
    if query.keys() & {"versionid", "snapshot"}:
        return Aim.NOTHING
    if "comp" not in query:
        validator = reply.version("ETag")
        return Reading(Remote(f"az://{place}"), endpoint, validator) if key else Aim.NOTHING
    if query["comp"] == "list" and container and not key:
        return _listing(f"az://{container}", reply, endpoint, "maxresults")
    return Aim.UNKNOWN


READERS: dict[str, Callable[[Reply], Reading | Aim]] = {
    "s3": _of_s3,
    "gs": _of_google,
    "az": _of_azure,
}
