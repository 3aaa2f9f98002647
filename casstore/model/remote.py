"""A remote file or prefix, as a fact names it."""

import enum
import re
from typing import NamedTuple
from urllib.parse import quote, unquote, urlsplit

from .file import File

ABSENT = "absent"


class Extent(enum.Enum):
    """How much of a bucket a URL stands for."""

    OBJECT = ""
    EITHER = "or-folder"
    """The object, or if there is none, all that is in the folder of that name."""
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
        if not (found := re.fullmatch(r"s3a?://([^*?[]*)(.*)", url, re.DOTALL)):
            return None
        if may_be_a_pattern and found[2]:
            return cls(f"s3://{found[1]}", Extent.PREFIX, endpoint)
        return cls(f"s3://{found[1]}{found[2]}", Extent.EITHER, endpoint)

    @classmethod
    def of(cls, file: File) -> "Remote | None":
        options = file.storage_options or {}
        endpoint = {**(options.get("client_kwargs") or {}), **options}.get("endpoint_url")
        return cls.given(file.url, endpoint or "")

    @classmethod
    def parse(cls, text: str) -> "Remote":
        """Raise `ValueError` for a text that no `Remote` has."""
        url, extent, endpoint = [*text.split(" ", 2), "", ""][:3]
        if not re.match("https?://|s3://", url) or not re.match("https?://|$", endpoint):
            raise ValueError("it is no URL")
        return cls(unquote(url) if url.startswith("s3:") else url, Extent(extent), endpoint)

    def __str__(self) -> str:
        url = quote(self.url, ":/=") if self.is_in_a_bucket else self.url.replace(" ", "%20")
        return f"{url} {self.extent.value} {self.endpoint}".rstrip()

    @property
    def is_in_a_bucket(self) -> bool:
        return self.url.startswith("s3://")

    @property
    def hosts(self) -> set[str]:
        """The host or the bucket, and any endpoint's host."""
        return {urlsplit(each).netloc for each in (self.url, self.endpoint) if each}

    def covers(self, other: "Remote") -> bool:
        return other.url == self.url or (
            self.is_in_a_bucket and other.url.startswith(self.url.rstrip("/") + "/")
        )
