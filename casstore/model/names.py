"""These checks decide which ref names, member names and link targets are allowed."""

import fnmatch
import re
from collections.abc import Iterable
from typing import Any

from ..errors import InvalidInput

MAX_MEMBERS = 1_000_000
MAX_REF_NAME = 1024
MAX_MEMBER_NAME = 4095  # PATH_MAX, less the terminator
MAX_COMPONENT = 255  # NAME_MAX


def check_ref_name(name: object) -> str:
    if not isinstance(name, str) or not name:
        raise InvalidInput(f"a ref name must be a non-empty string, not {name!r:.80}")
    if len(name) > MAX_REF_NAME or len(name.encode(errors="replace")) > MAX_REF_NAME:
        raise InvalidInput(
            f"the ref name {name[:40]!r}... is over the limit of {MAX_REF_NAME:,} bytes",
            advice="move the detail into the description",
        )
    if "@" in name:
        raise InvalidInput(
            f"the ref name {name!r} holds '@', which marks a key", advice="leave it out"
        )
    if not name.isprintable():
        for code in map(ord, name):
            if code < 0x20 or 0x7F <= code < 0xA0 or 0xD800 <= code < 0xE000:
                raise InvalidInput(
                    f"the ref name {name!r} holds U+{code:04X}, a control character or not UTF-8",
                    advice="leave it out",
                )
    return name


def check_prefix(prefix: object) -> None:
    if not isinstance(prefix, str):
        raise InvalidInput(f"the prefix must be a string, not {prefix!r:.80}")


def check_count(members: int) -> None:
    if members > MAX_MEMBERS:
        raise InvalidInput(f"an artifact is limited to {MAX_MEMBERS:,} members", advice="split it")


def several(value: object, what: str, *kinds: type) -> list[Any]:
    """Return an argument that is one item of these kinds, or any number of them, as a list."""
    items = [*value] if isinstance(value, Iterable) and not isinstance(value, kinds) else [value]
    if odd := [item for item in items if not isinstance(item, kinds)]:
        raise InvalidInput(f"expected {what}, not {odd[0]!r:.80}")
    return items


def to_bytes(name: str) -> bytes:
    """Return a member's name as on disk: UTF-8 in every locale, with surrogates as raw bytes."""
    return name.encode("utf-8", "surrogateescape")


def from_bytes(name: bytes) -> str:
    return name.decode("utf-8", "surrogateescape")


def check_member_name(name: object) -> str:
    """Accept exactly the relative paths that Linux allows and that stay inside their folder."""
    if not isinstance(name, str):
        raise InvalidInput(f"a member name must be a string, not {name!r:.80}")
    framed = f"/{name}/"
    if "//" in framed or "/./" in framed or "/../" in framed or "\0" in name:
        raise InvalidInput(
            f"the member name {name!r:.200} is not a plain relative path",
            advice="leave out NUL, '.', '..', and leading, trailing or doubled '/'",
        )
    if len(name) > MAX_COMPONENT or not name.isascii():
        try:
            raw = to_bytes(name)
        except UnicodeEncodeError:
            raw = b""
        if from_bytes(raw) != name:
            raise InvalidInput(f"the member name {name!r:.200} is no file name", advice="rename it")
        if len(raw) > MAX_MEMBER_NAME or max(map(len, raw.split(b"/"))) > MAX_COMPONENT:
            raise InvalidInput(
                f"the member name {name[:40]!r}... is over the limit of {MAX_MEMBER_NAME:,} "
                f"bytes, or {MAX_COMPONENT} between slashes",
                advice="shorten it",
            )
    return name


def check_member_names(several: list[str]) -> None:
    """Check many member names. While all are short, plain ASCII, this is four times as fast."""
    framed = f"/{'/'.join(several)}/"
    suspect = "//" in framed or "/./" in framed or "/../" in framed or "\0" in framed
    if suspect or not framed.isascii() or max(map(len, several), default=0) > MAX_COMPONENT:
        for name in several:
            check_member_name(name)


def stays_inside(link: str, target: str) -> bool:
    """Say whether the link at the relative path `link` stays inside its folder in every case.

    `..` may only lead the target. Further in, it could follow another link and climb from
    wherever that one leads.
    """
    if not target or target.startswith("/") or "\0" in target or len(target) > MAX_MEMBER_NAME:
        return False
    parts = [part for part in target.split("/") if part not in ("", ".")]
    climbs = parts.count("..")
    return climbs <= link.count("/") and ".." not in parts[climbs:]


class Glob:
    """A pattern for whole names, in which `*` matches slashes too."""

    def __init__(self, pattern: str) -> None:
        check_prefix(pattern)
        self.prefix = re.split(r"[*?[]", pattern)[0]
        self.matches = re.compile(fnmatch.translate(pattern)).match
