"""Decoding turns a description's canonical text back into Python values with the same key."""

import datetime
import json
from collections.abc import Callable
from typing import Any

from ..errors import Corrupt
from .canonical import Opaque, Record, encode
from .jsonvalue import compact_unsorted

_LEAVES: dict[str, Callable[[Any], Any]] = {
    "$str": lambda text: bytes.fromhex(text).decode(errors="surrogatepass"),
    "$int": lambda text: int(text, 16),
    "$float": float,
    "$bytes": bytes.fromhex,
    "$complex": lambda parts: complex(*map(_value, parts)),
    "$range": lambda parts: range(*map(_value, parts)),
    "$date": datetime.date.fromisoformat,
    "$time": datetime.time.fromisoformat,
    "$datetime": datetime.datetime.fromisoformat,
    "$timedelta": lambda parts: datetime.timedelta(parts[0], parts[1], parts[2] // 1000),
}


def decode(text: str) -> Any:
    try:
        return _value(json.loads(text))
    except (ValueError, TypeError, LookupError, ArithmeticError, RecursionError) as error:
        raise Corrupt(
            f"a stored description is damaged ({error})", advice="publish it again"
        ) from None


def tag_of(node: Any) -> str | None:
    if isinstance(node, dict) and len(node) == 1 and (key := next(iter(node))).startswith("$"):
        return str(key)
    return None


def text_of(node: Any) -> str:
    return compact_unsorted(node)


def _value(node: Any) -> Any:
    if isinstance(node, list):
        return [_value(item) for item in node]
    if not isinstance(node, dict):
        return node
    tag = tag_of(node)
    if tag is None:
        return {key: _value(item) for key, item in node.items()}
    payload = node[tag]
    if tag == "$record":
        return Record(payload[0], _value(payload[1]))
    # Python can merge what the text keeps apart (1 and 1.0 in one set, a timestamp's
    # nanoseconds). Such a value stays opaque rather than change its key.
    if tag == "$set":
        if len(items := {_hashable(item) for item in payload}) == len(payload):
            return items
    elif tag == "$map":
        if len(pairs := {_hashable(key): _value(item) for key, item in payload}) == len(payload):
            return pairs
    elif payload == "NaT":
        pass
    elif tag in _LEAVES and encode(leaf := _LEAVES[tag](payload)) == text_of(node):
        return leaf
    return Opaque(text_of(node))


def _hashable(node: Any) -> Any:
    if isinstance(node, list):
        return tuple(map(_hashable, node))
    value = _value(node)
    if isinstance(value, set):
        return frozenset(value)
    return Opaque(text_of(node)) if isinstance(value, dict) else value
