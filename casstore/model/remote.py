"""A remote file or prefix, as a fact names it."""

import enum
import re
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

ABSENT = "absent"
BUCKET_SCHEMES = ("s3", "gs", "az")

_AZURE_ENDPOINT = re.compile(r"https://[a-z0-9]+\.blob\.core\.windows\.net")
_SCHEMES = {"s3a": "s3", "gcs": "gs", **{scheme: scheme for scheme in BUCKET_SCHEMES}}


class Extent(enum.Enum):
    """How much of a bucket a URL stands for."""

    OBJECT = ""
    EITHER = "or-folder"
    """The object, and all that is in the folder of that name. A bucket may have both."""
    PREFIX = "prefix"
    LEVEL = "level"
    """What a listing of the prefix shows, as far as the next slash."""
    ANY = "any"
    """Whether the prefix has an object at all."""


class Remote(NamedTuple):
    url: str
    extent: Extent = Extent.OBJECT
    endpoint: str = ""
    """That of a bucket which is not where the user's settings lead."""

    @classmethod
    def given(
        cls, url: str, endpoint: str = "", *, may_be_a_pattern: bool = False
    ) -> "Remote | None":
        """Return what a reader would take a URL for, unless its scheme is unknown."""
        if url.startswith(("http://", "https://")):
            return cls(url.partition("#")[0])
        found = re.fullmatch(r"(\w+)://([^*?[]*)(.*)", url, re.DOTALL)
        if not found or not (scheme := _SCHEMES.get(found[1])):
            return None
        if may_be_a_pattern and found[3]:
            return cls(f"{scheme}://{found[2]}", Extent.PREFIX, endpoint)
        return cls(f"{scheme}://{found[2]}{found[3]}", Extent.EITHER, endpoint)

    @classmethod
    def parse(cls, text: str) -> "Remote":
        """Raise `ValueError` for a text that no `Remote` has."""
        url, extent, endpoint = [*text.split(" ", 2), "", ""][:3]
        remote = cls(url, Extent(extent), endpoint)
        if not (remote.is_in_a_bucket or re.match("https?://", url)):
            raise ValueError("it is no URL")
        if not remote.may_be_asked:
            raise ValueError("its endpoint is not its cloud's")
        return remote._replace(url=unquote(url)) if remote.is_in_a_bucket else remote

    def __str__(self) -> str:
        url = quote(self.url, ":/=") if self.is_in_a_bucket else self.url.replace(" ", "%20")
        return f"{url} {self.extent.value} {self.endpoint}".rstrip()

    @property
    def scheme(self) -> str:
        return self.url.partition("://")[0]

    @property
    def is_in_a_bucket(self) -> bool:
        return self.scheme in BUCKET_SCHEMES

    @property
    def may_be_asked(self) -> bool:
        """Whether the user's credentials may go to its endpoint, on a fact's word.

        A signature for S3 is of no use to whoever gets it. Google's and Azure's tokens are.
        """
        if self.endpoint and self.scheme in ("gs", "az"):
            return self.scheme == "az" and bool(_AZURE_ENDPOINT.fullmatch(self.endpoint))
        return bool(re.match("https?://|$", self.endpoint))

    @property
    def hosts(self) -> set[str]:
        """The host or the bucket, and any endpoint's host."""
        return {urlsplit(each).netloc for each in (self.url, self.endpoint) if each}

    def covers(self, other: "Remote") -> bool:
        return other.url == self.url or (
            self.is_in_a_bucket and other.url.startswith(self.url.rstrip("/") + "/")
        )
