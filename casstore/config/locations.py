"""The one parser of the paths and URLs that callers give."""

import os
import re
from collections.abc import Iterable

from ..errors import InvalidInput


def location(place: object, *, base: str = "") -> str:
    """A URL as it is, and a path made absolute, so that a later `chdir` cannot move it."""
    text = os.fsdecode(place) if isinstance(place, str | os.PathLike) else ""
    if not text or "\0" in text:
        raise InvalidInput(f"expected a path or a URL, not {place!r:.80}")
    if is_url(text) and not text.startswith("file://"):
        return text.rstrip("/")
    if text.startswith("file://"):
        from urllib.parse import unquote

        text = unquote(text.removeprefix("file://"), errors="surrogateescape")
    path = os.path.join(base, os.path.expanduser(text))
    # `abspath` folds `..` as text, and what precedes it may be a link.
    return os.path.realpath(path) if ".." in path.split("/") else os.path.abspath(path)


def is_url(text: str) -> bool:
    return "://" in text and re.match(r"[a-zA-Z][\w+.-]*://", text) is not None


def locations(places: Iterable[object] | str | os.PathLike[str]) -> tuple[str, ...]:
    several = [places] if isinstance(places, str | os.PathLike) else places
    return tuple(dict.fromkeys(map(location, several)))


def absolute(path: str) -> str:
    """Unlike `abspath`, it leaves `..` to the kernel: what precedes it may be a link."""
    return os.path.join(os.getcwd(), path) if ".." in path.split("/") else os.path.abspath(path)
