"""Replaces each credential in a description's canonical text with its hash.

The hash keeps two descriptions apart, as the credential did. The result is canonical too, and
concealing it again changes nothing.
"""

import json
import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import Any

from .calls import ORDER, CallDescription
from .credentials import Hint, hint_of, is_credential
from .decoding import tag_of, text_of
from .ids import object_id

_LABELLED = {"$record", "$enum", "$path", "$described", "$typed", "$method"}
"""The payloads of these start with the name of a class."""
_UNORDERED = {"$set", "$set_", "$frozenset", "$map"}
_IN_HEX = {"$str", "$bytes", "$bytes_", "$bytearray_", "$memoryview_"}
_WITHOUT_TEXT = {
    *("$hash", "$file", "$folder", "$stat", "$array", "$content", "$artifact", "$results", "$code"),
    *("$input", "$function", "$class", "$module", "$unseen", "$dtype", "$int", "$float"),
    *("$decimal", "$fraction", "$date", "$time", "$datetime"),
}
_PLACE = re.compile(r"([a-z][\w+.:-]*://)(?:\S*@)?([\w.-]+(?::\d+)?)(/[\w./~%=+-]*)?(?:[?#]\S*)?")
_OPTION = re.compile(r"--?[A-Za-z][\w-]*")
_NAME = re.compile(r"[A-Za-z][\w.-]*")
_SHORTEST_PIN = 1000


def concealed(text: str) -> str:
    """Return a description without its credentials. If it has none, that is the same text."""

    is_call = CallDescription.parse(text) is not None

    def conceal(node: Any) -> Any:
        if is_call:
            return {k: v if is_own_field(k) else _field(k, v, Hint.NONE) for k, v in node.items()}
        return _node(node, Hint.NONE)

    return _rewritten(text, conceal)


@lru_cache(maxsize=1024)  # a call's fields are short, and every hit has them concealed
def concealed_field(name: str, text: str) -> str:
    """Return the text of one field of a cached call, as `concealed` would leave it."""
    if '"' not in text and hint_of(name) is not Hint.SECRET:
        return text
    return _rewritten(text, lambda node: _field(name, node, Hint.NONE))


def is_own_field(name: str) -> bool:
    """Say whether casstore fills this field of a cached call, with nothing but names and hashes."""
    return name.startswith("@") and name != "@version"


def _rewritten(text: str, conceal: Callable[[Any], Any]) -> str:
    with suppress(ValueError, TypeError, LookupError, RecursionError):  # a mirror's may be anything
        node = json.loads(text)
        return text if (new := conceal(node)) == node else text_of(new)
    return text


def _field(name: Any, node: Any, hint: Hint) -> Any:
    """Conceal a value that goes by a name. What an outer name says of it still holds."""
    if not isinstance(name, str):
        return _node(node, hint)
    if type(node) is int and hint_of(name) is Hint.SECRET and abs(node) >= _SHORTEST_PIN:
        return _hash_of(node)
    return _node(node, max(hint, hint_of(name)) if hint > Hint.NONE else hint_of(name))


def _node(node: Any, hint: Hint) -> Any:
    if isinstance(node, str):
        return _hash_of(node) if is_credential(node, hint) else node
    if isinstance(node, list):
        return _items(node, hint)
    if not isinstance(node, dict):
        return node
    if (tag := tag_of(node)) is None:
        return _fields(node, hint)
    payload = node[tag]
    if tag in _WITHOUT_TEXT:
        return node
    if tag in _IN_HEX:
        text = bytes.fromhex(payload if isinstance(payload, str) else payload[0]).decode("latin-1")
        return _hash_of(node) if is_credential(text, hint) else node
    if tag == "$uuid":
        return _hash_of(node) if hint > Hint.NONE else node
    if tag in ("$map", "$dict"):
        new = _pairs(payload, hint)
    elif tag in _LABELLED:
        new = [payload[0], *(_node(each, hint) for each in payload[1:])]
    elif tag in _UNORDERED:
        new = [_node(each, hint) for each in payload]
    else:
        new = _node(payload, hint)
    if new != payload and tag in _UNORDERED:
        new.sort(key=text_of)
    return {tag: new}


def _items(items: list[Any], hint: Hint) -> list[Any]:
    """A word may be named by the one before it: an option, a setting, or the first of a pair."""
    found = []
    for before, item in zip([None, *items], items, strict=False):
        named = Hint.NONE
        if isinstance(before, str) and not (isinstance(item, str) and item.startswith("--")):
            if before == "token":  # as often a column as a header
                named = Hint.DOUBTFUL
            elif _OPTION.fullmatch(before) or (len(items) == 2 and _NAME.fullmatch(before)):
                named = hint_of(before)
            elif "_" in before and _NAME.fullmatch(before) and hint_of(before) is Hint.SECRET:
                named = Hint.SECRET
        found.append(_node(item, max(hint, named) if hint > Hint.NONE else named or hint))
    return found


def _fields(fields: dict[str, Any], hint: Hint) -> Any:
    new = {k: v if k == ORDER else _field(k, v, hint) for k, v in fields.items()}
    for label, value in (("name", "value"), ("Name", "Value"), ("key", "value"), ("Key", "Value")):
        if value in fields and isinstance(name := fields.get(label), str):
            new[value] = _field(name, new[value], hint)
    if not any(map(is_credential, fields)):
        return new
    if isinstance(new.get(ORDER), list):
        new[ORDER] = [_node(name, Hint.NONE) for name in new[ORDER]]
    return {"$map": sorted(([_node(k, Hint.NONE), v] for k, v in new.items()), key=text_of)}


def _pairs(pairs: Iterable[Any], hint: Hint) -> list[Any]:
    return [[_node(key, Hint.NONE), _field(key, item, hint)] for key, item in pairs]


def _hash_of(node: Any) -> dict[str, list[str]]:
    """Stand for a credential. Of a URL, the place stays readable."""
    digest = "#" + object_id(b"casstore credential\n" + text_of(node).encode())[:32]
    if isinstance(node, str) and (url := _PLACE.fullmatch(node)) and (_has_more(url)):
        for place in ("".join(url.groups("")), url[1] + url[2]):
            if not is_credential(place):
                return {"$hash": [place, digest]}
    return {"$hash": [digest]}


def _has_more(url: re.Match[str]) -> bool:
    """A URL that has neither login nor query is itself the secret, as a web hook's is."""
    return "".join(url.groups("")) != url[0]
