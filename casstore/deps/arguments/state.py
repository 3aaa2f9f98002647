"""The state of an instance, as named fields."""

import copyreg
import dataclasses
import re
import sys
from collections.abc import Callable, Iterable
from functools import lru_cache
from types import FunctionType
from typing import Any

from ...model.secret import looks_secret
from ..code.project import Project
from ..code.syntax import text_of
from ..code.writes import MUTATORS
from ..known import ancestry
from ..libraries import package_of
from ..loading import attributes_of, loaded

GIVEN = "@given"
"""The field that names those which a pydantic model was given, since `exclude_unset` can tell."""

_STATELESS = {"ABC", "Generic", "Protocol"}
_NAMESPACES = ("Namespace", "SimpleNamespace")


def state_of(value: Any, is_ours: Callable[[type], bool]) -> dict[str, Any]:
    """`is_ours` says whether a class is the project's. Made-up fields start with `@`."""
    kind: Any = type(value)
    state = {name: item for name, item in attributes_of(value).items() if name != "__orig_class__"}
    if ("pydantic", "BaseModel") in ancestry(kind):
        hidden = {**(value.__pydantic_extra__ or {}), **(value.__pydantic_private__ or {})}
        return {**state, **hidden, GIVEN: set(value.model_fields_set)}
    if issubclass(kind, tuple) and hasattr(kind, "_fields"):
        return {**dict(zip(kind._fields, value, strict=True)), **state}
    if all(is_ours(base) or base.__name__ in _STATELESS for base in kind.__mro__[:-1]):
        slots = copyreg._slotnames(kind)  # type: ignore[attr-defined]
        return {**state, **{name: getattr(value, name) for name in slots if hasattr(value, name)}}
    return _reduced(value, state, keep=is_ours(kind))


def recomputable(kind: type, project: Project) -> dict[str, FunctionType]:
    """Return a class's `cached_property`s, whose values are no part of what an instance is.

    One that the code nearby may assign to, or change in place, is an attribute like any other.
    """
    found = {}
    for name, function in _cached_properties(kind).items():
        scopes = function.__globals__, project.scope, loaded("__main__") or {}
        texts = [_text_of(each.get("__file__"), id(each.get("__spec__"))) for each in scopes]
        texts += project.scope.get("_ih", ())  # a notebook's cells
        if not any(_may_change(name, text) for text in texts if name in text):
            found[name] = function
    return found


@lru_cache(maxsize=64)
def _text_of(file: object, version: int) -> str:
    return text_of(str(file))


@lru_cache(maxsize=1024)
def _cached_properties(kind: type) -> dict[str, FunctionType]:
    members = {name: each for base in kind.__mro__[::-1] for name, each in vars(base).items()}
    return {
        name: function
        for name, each in members.items()
        if type(each).__name__ == "cached_property"
        and type(function := attributes_of(each).get("func")) is FunctionType
    }


@lru_cache(maxsize=256)
def _may_change(name: str, text: str) -> bool:
    stored = r"(\[.*\]|\.\w+)*\s*[-+*/|&^]?=(?!=)"
    method = rf"(\[.*\])?\.({'|'.join(MUTATORS)}|fill|\w+_)\("
    return bool(re.search(rf"\.{name}({stored}|{method})|[\"']{name}[\"']\s*(,\s*\w|\]\s*=)", text))


def loose_attributes(value: Any, is_ours: Callable[[type], bool]) -> list[str]:
    """Return the attributes whose order is up to whoever set them, in the order that `vars` shows.

    Left out are those that may move while the object stays the same: what the class declares, such
    as a `cached_property`; what `__setstate__` puts back in a copy; and what a library sets.
    """
    kind: Any = type(value)
    if ("pydantic", "BaseModel") in ancestry(kind):
        return list(value.__pydantic_extra__ or ())
    declared = getattr(kind, "__dataclass_fields__", ())
    names = [name for name in attributes_of(value) if name not in declared]
    if names and not any(base.__name__ in _NAMESPACES for base in kind.__mro__):
        others = {package_of(base.__module__) for base in kind.__mro__ if not is_ours(base)}
        if not is_ours(kind) or others - sys.stdlib_module_names or hasattr(kind, "__setstate__"):
            return []
    for members in map(vars, kind.__mro__[:-1]):
        names = [name for name in names if not hasattr(type(members.get(name)), "__get__")]
    return names


def _reduced(value: Any, state: dict[str, Any], *, keep: bool) -> dict[str, Any]:
    """Return what a value would pickle, which is all that shows of what a library's class holds.

    With `keep`, the attributes that it would leave out count too.
    """
    kind = type(value)
    reducer = copyreg.dispatch_table.get(kind)
    reduced: Any = reducer(value) if reducer else value.__reduce_ex__(4)
    if isinstance(reduced, str):
        return {"@name": reduced}
    padded: list[Any] = [*reduced, None, None, None]
    arguments, pickled, items, pairs = padded[1:5]
    is_plain = reduced[0] is kind or getattr(reduced[0], "__module__", None) == "copyreg"
    parts = {
        "@maker": [] if is_plain else [reduced[0]],
        "@new": [each for each in arguments if each is not kind],
        "@items": list(items or ()),
        "@pairs": list(pairs or ()),
    }
    state = state if keep else {}
    if type(pickled) is dict and all(type(name) is str and name[:1] != "$" for name in pickled):
        state = {**state, **pickled}
    elif pickled is not None:
        parts["@state"] = [pickled]
    return {**state, **{name: part for name, part in parts.items() if part}}


def shown_fields(value: Any) -> set[str]:
    """Return the public fields of a configuration. Any other object may hold a password."""
    kind = type(value)
    names: Iterable[str] = ()
    if dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind) if field.repr]
    elif kind.__name__ in _NAMESPACES or hasattr(kind, "model_fields_set"):
        names = attributes_of(value)
    elif issubclass(kind, tuple):
        names = getattr(kind, "_fields", ())
    return {name for name in names if not name.startswith("_") and not looks_secret(name)}
