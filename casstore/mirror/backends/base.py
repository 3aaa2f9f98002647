"""This is all that a mirror needs of the place that holds it."""

from __future__ import annotations

import re
from collections.abc import Generator, Iterator
from typing import NamedTuple, Protocol

from ...errors import Unavailable

Pieces = Generator[bytes, None, None]

_WEB_PAGE = re.compile(rb"(\xef\xbb\xbf)?\s*<(!doctype|!--|\?xml|[a-z]+\d?[\s>])", re.IGNORECASE)


class Withheld(Exception):
    """A server would not send a file. Some say "there is none" like this, and others mean `error`.

    S3 answers 403 for a missing key unless the reader may list the bucket, and so does a CDN in
    front of it. A host for web sites may answer with its front page.
    """

    def __init__(self, error: Unavailable) -> None:
        self.error = error


class Listed(NamedTuple):
    name: str
    size: int
    modified: float


class Backend(Protocol):
    """A backend holds files by relative name. A missing one raises `FileNotFoundError`."""

    location: str
    folder: str | None
    """This is the local folder where the files can be mapped in place, if there is one."""

    def read(
        self, name: str, start: int = 0, stop: int | None = None, *, fresh: bool = False
    ) -> Pieces:
        """Yield a range of a file, or as much of it as the file has. It must not be empty.

        With `fresh`, look past caches: the file may have changed or appeared just now.
        """

    def size(self, name: str) -> int: ...

    def write(self, name: str, source: bytes | str, *, if_absent: bool = False) -> bool:
        """Store these bytes, or the local file with this path: whole or not at all, and durably.

        Returns False if `if_absent` found the name taken, perhaps by an earlier try of our own.
        """

    def delete(self, name: str) -> None:
        """Delete a file. A missing one is no error."""

    def list(self, folder: str, *, deep: bool = True, after: str = "") -> Iterator[Listed]:
        """Yield the files under a folder ("" is the top), or without `deep`, its direct entries.

        Only names that sort later than `after` are yielded.
        """


def refuse_web_page(location: str, name: str, start: bytes) -> None:
    """A member may be a web page, but no other file of a mirror is."""
    if not name.startswith("objects/") and _WEB_PAGE.match(start):
        raise Withheld(
            Unavailable(
                f"the mirror {location} answered with a web page, such as a login page",
                advice="check its address, your credentials, and any proxy on the way",
            )
        )
