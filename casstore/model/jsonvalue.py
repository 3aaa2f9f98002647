"""JSON values are stored with one spelling for equal values, and are never changed silently."""

import json
import re
import sys
from collections.abc import Mapping
from typing import Any

from ..errors import InvalidInput
from .secret import Secret

MAX_DEPTH = 100
MAX_BYTES = 16 << 20

compact = json.JSONEncoder(sort_keys=True, separators=(",", ":"), check_circular=False).encode
compact_unsorted = json.JSONEncoder(separators=(",", ":")).encode


def _too_big(what: str) -> InvalidInput:
    return InvalidInput(
        f"{what} is over the limit of {MAX_BYTES >> 20} MiB", advice="store it as a member"
    )


def encode(value: object, what: str, limit: float = float("inf")) -> bytes:
    """Return ASCII JSON with sorted keys. Tuples become lists, and numpy scalars Python numbers."""
    room = limit

    def plain(item: Any, depth: int) -> Any:
        nonlocal room
        room -= len(item) if isinstance(item, str) else 1
        if room < 0:
            raise _too_big(what)
        if isinstance(item, Secret):
            raise InvalidInput(f"{what} holds a Secret", advice="leave it out")
        if isinstance(item, str):
            if not item.isascii() and re.search("[\ud800-\udbff][\udc00-\udfff]", item):
                raise InvalidInput(
                    f"{what} holds two surrogates that JSON would join", advice="use bytes"
                )
            return item
        if item is None or isinstance(item, int | float):
            return item
        if depth >= MAX_DEPTH:
            raise InvalidInput(f"{what} is cyclic or over the limit of {MAX_DEPTH} levels")
        if isinstance(item, list | tuple):
            return [plain(each, depth + 1) for each in item]
        if isinstance(item, Mapping):
            for key in item:
                if not isinstance(key, str):
                    raise InvalidInput(
                        f"{what} has the key {key!r:.80}", advice="JSON keys must be strings"
                    )
            return {plain(key, depth): plain(each, depth + 1) for key, each in item.items()}
        numpy = sys.modules.get("numpy")
        if numpy and isinstance(item, numpy.generic) and item.dtype.char in "?bhilqBHILQefd":
            return item.item()
        raise InvalidInput(f"{what} holds a {type(item).__name__}, which is not a JSON value")

    tree = plain(value, 0)
    try:
        data = compact(tree).encode()
    except ValueError as error:  # an integer of thousands of digits
        raise InvalidInput(f"{what} cannot be written as JSON: {error}") from None
    if len(data) > limit:
        raise _too_big(what)
    return data
