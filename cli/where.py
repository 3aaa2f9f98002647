"""`--where FIELD=VALUE` selects refs by the fields of their descriptions."""

import ast
import json
import os
import re
import struct
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from functools import cache
from itertools import groupby
from typing import Any, NamedTuple

import casstore
from casstore import InvalidInput, Miss, Ref
from casstore.core.batches.items import items_of
from casstore.core.resolver import Resolver
from casstore.deps.arguments.text import hashed
from casstore.errors import storage_errors
from casstore.model.calls import CallDescription
from casstore.model.canonical import encode
from casstore.model.concealing import concealed_field
from casstore.model.decoding import tag_of
from casstore.model.difference import MALFORMED, shown
from casstore.model.fields import brief, every_field, own_part, parts_of
from casstore.model.units import first_few

_WORDS = {"true": True, "false": False, "none": None, "null": None}
_REMEMBERED = 9  # values of a field, for the message if none fits


class Condition(NamedTuple):
    field: str
    typed: str

    @classmethod
    def parse(cls, text: str) -> "Condition":
        field, equals, typed = map(str.strip, text.partition("="))
        if not equals or not field or field[-1] in "!<>" or typed.startswith("="):
            # The text is not repeated, since it may be a credential.
            raise InvalidInput(
                "--where takes a field and the value that it equals",
                advice="write --where FIELD=VALUE, as in --where cfg.lr=0.01",
            )
        return cls(field, typed)

    def path_among(self, paths: Iterable[str], name: str) -> str | None:
        """Return the field that this means: itself, or else the only one that ends so."""
        wanted = _dotted(self.field)
        ending = sorted(each for each in paths if f".{_dotted(each)}".endswith(f".{wanted}"))
        found = [each for each in ending if _dotted(each) == wanted][:1] or ending
        if len(found) > 1:
            raise InvalidInput(
                f"{self.field} could be {len(found)} fields of {name}",
                advice=f"write one of {first_few(found, 5)}",
            )
        return found[0] if found else None


class Where:
    """All conditions must hold. With a `resolver`, the items of maps are found too."""

    def __init__(self, texts: Iterable[str], resolver: Resolver | None = None) -> None:
        self._conditions, self._resolver = list(map(Condition.parse, texts)), resolver
        self._paths: set[str] = set()
        self._values: dict[Condition, dict[str, None]] = {}

    def among(self, refs: Iterable[Ref]) -> Iterator[Ref]:
        """Yield those that fit. The refs come in the order of their names."""
        for name, group in groupby(refs, lambda ref: ref.name):
            described = [(ref, dict(every_field(own_part(ref.text)))) for ref in group]
            self._paths |= (paths := {path for _, fields in described for path in fields})
            meant = {each: each.path_among(paths, name) for each in self._conditions}
            found: dict[str, Ref] = {}
            for ref, fields in described:
                held = [self._holds(k, fields[at]) for k, at in meant.items() if at in fields]
                lacking = [each for each, at in meant.items() if at not in fields]
                if all(held) and not lacking:
                    found[ref.key] = ref
                elif all(held) and len(lacking) == 1:
                    found = {it.key: it for it in self._items(ref, lacking[0])} | found
            yield from sorted(found.values(), key=lambda ref: ref.key)

    def _holds(self, condition: Condition, node: Any) -> bool:
        if len(seen := self._values.setdefault(condition, {})) < _REMEMBERED:
            seen[brief(node)] = None
        return _stands_for(condition.typed, node, _dotted(condition.field).split(".")[-1])

    def _items(self, ref: Ref, condition: Condition) -> Iterator[Ref]:
        """A map keeps only the keys of its items, so work out the key that this one would have."""
        call, resolver = CallDescription.parse(ref.text), self._resolver
        if not (call and call.is_map and resolver):
            return
        for text in _texts_for(condition.typed):
            value = json.loads(concealed_field(condition.field, text))
            one = CallDescription({**call.shared.fields, condition.field: value})
            with storage_errors(f"read the items of {ref}"):
                for item in items_of(resolver, one.address(ref.name), call.batches_name(ref.name)):
                    address = one.with_facts(item.facts).address(ref.name)
                    if not isinstance(opened := item.open(resolver, address, touch=False), Miss):
                        yield replace(item.as_ref(address), size=opened.manifest.size)

    def why_none(self, what: str) -> Miss:
        """Say what the refs that were gone through have instead."""
        from difflib import get_close_matches

        for field in (each.field for each in self._conditions if each not in self._values):
            known = sorted(self._paths)
            ends = {path.rpartition(".")[2]: path for path in known} | {it: it for it in known}
            near = [ends[each] for each in get_close_matches(field, ends, n=1)]
            advice = f"did you mean {near[0]}?" if near else f"use {first_few(known, 8)}"
            return Miss(f"{what} has no result with this {field}", advice=advice * bool(known))
        have = [f"{k.field} is {first_few([*it], 8)}" for k, it in self._values.items()]
        return Miss(f"{what} has no result that fits; {'; '.join(have)}")


def _dotted(path: str) -> str:
    return re.sub(r"""\[['"]?(.*?)['"]?\]""", r".\1", path).removeprefix(".")


def _stands_for(typed: str, node: Any, name: str) -> bool:
    """Say whether someone who typed this means that value. `name` is the value's field."""
    with suppress(*MALFORMED, ArithmeticError):
        return typed in (shown(node), brief(node)) or _is_equal(typed, node, name)
    return False


def _is_equal(typed: str, node: Any, name: str) -> bool:
    literal, tag = _literal(typed), tag_of(node)
    payload = node[tag] if tag else node
    text = literal if isinstance(literal, str) else typed
    if node is None or isinstance(node, bool):
        return literal is node
    if isinstance(node, int) or tag in ("$int", "$decimal"):
        return Decimal(typed) == Decimal(int(payload, 16) if tag == "$int" else payload)
    if isinstance(payload, str) and tag not in ("$float", "$file", "$folder"):
        is_a_path = tag is None and "/" in payload  # a description keeps a `Path` as its text
        other = os.path.normpath(text) if is_a_path else text.replace(" ", "T") if tag else text
        return payload in (text, other)
    match tag:
        case "$float":
            return float(payload) in (float(typed), *struct.unpack("f", _as_float32(typed)))
        case "$enum":
            names = payload[1], f"{payload[0].rpartition('.')[2]}.{payload[1]}"
            return text in names or _stands_for(typed, payload[2], name)
        case "$typed":
            return _stands_for(typed, payload[1], name)
        case "$path":
            return _stands_for(os.path.normpath(text), payload[1], name)
        case "$inside":
            return _is_the_path(text, payload[0])
        case "$input":
            return _is_the_path(text, payload["path"]) or _is_equal(typed, payload["content"], name)
        case "$file" | "$folder":
            return bool(_content_of(text) == node)
        case "$hash":
            forms = (f for it in _texts_for(typed) for f in (hashed(it), concealed_field(name, it)))
            return node in map(json.loads, forms)
    return _has_these_parts(typed, literal, node, name)


def _has_these_parts(typed: str, literal: object, node: Any, name: str) -> bool:
    kind, parts = parts_of(node)
    if isinstance(literal, dict):
        given = {f".{key}": repr(each) for key, each in literal.items()}
    elif isinstance(literal, list | tuple):
        given = {f"[{at}]": repr(each) for at, each in enumerate(literal)}
    else:
        given = {f"[{at}]": it.strip() for at, it in enumerate(typed.strip("[]()").split(","))}
    return (
        bool(kind)
        and given.keys() == parts.keys()
        and all(_stands_for(given[step], part, name) for step, part in parts.items())
    )


def _as_float32(typed: str) -> bytes:
    """An argument from numpy or torch may have had no more digits than that."""
    with suppress(OverflowError):
        return struct.pack("f", float(typed))
    return struct.pack("f", float("nan"))


def _is_the_path(typed: str, stored: str | None) -> bool:
    """A call keeps a file's name alone, its path from the project on, or its whole path."""
    if not stored:
        return False
    inside = stored.removeprefix("<project>/")
    whole = os.path.abspath(typed)
    is_from_a_project = inside != stored and whole.endswith(f"/{inside}")
    return os.path.normpath(typed) == inside or whole == stored or is_from_a_project


@cache
def _content_of(path: str) -> Any:
    described = casstore.describe(casstore.File(path)) if os.path.exists(path) else None
    return described and json.loads(described.text)


@cache
def _literal(typed: str) -> object:
    """Read a value as Python or JSON spells it. Any other text is a string."""
    if typed.lower() in _WORDS:
        return _WORDS[typed.lower()]
    for parse in (json.loads, ast.literal_eval):
        with suppress(ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
            return parse(typed)
    return typed


def _texts_for(typed: str) -> set[str]:
    """Return the canonical texts of the plain values that this may be."""
    texts = {encode(typed)}
    with suppress(casstore.Error, OverflowError):
        texts.add(encode(literal := _literal(typed)))
        if type(literal) is int:
            texts.add(encode(float(literal)))
    return texts
