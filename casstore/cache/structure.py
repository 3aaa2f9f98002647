"""A function's result as members, and the structure that puts them together again.

The structure names no module and no class to import. Dataclasses, named tuples and enums are
rebuilt from the function's return annotation, so a stored artifact can never choose what code runs.

    null, true, 1, "a"      themselves            ["member", name]
    ["list", [...]]         ["tuple", [...]]      ["dict", [[key, value], ...]]
    ["scalar", name]        a numpy scalar        ["record", class name, [[field, value], ...]]
    ["enum", class name, member name]
"""

from __future__ import annotations

import dataclasses
import enum
import json
import os
import sys
import typing
from collections.abc import Iterator, Mapping
from typing import Any

from ..errors import Corrupt, InvalidInput
from ..formats.registry import codec_for
from ..model.canonical import extra_attributes
from .source.annotations import evaluated

_MAX_DEPTH = 24  # each level takes up to three of the hundred that a manifest allows
_INLINE = 256
_PLAIN = (type(None), bool, int, float, str)


def classes_in(annotation: Any, scope: Mapping[str, Any]) -> dict[str, type]:
    """The classes that an annotation mentions, and those that their fields mention, by name."""
    found: dict[str, type] = {}
    pending = [annotation]
    seen: list[Any] = []
    while pending:
        hint = pending.pop()
        if any(hint is other or (isinstance(hint, str) and hint == other) for other in seen):
            continue  # aliases can be recursive
        seen.append(hint)
        if isinstance(hint, typing.ForwardRef | str):
            pending += evaluated(hint if isinstance(hint, str) else hint.__forward_arg__, scope)
            continue
        origin = typing.get_origin(hint)
        if origin is not typing.Literal:
            pending += typing.get_args(hint)[: 1 if origin is typing.Annotated else None]
        if hasattr(hint, "__value__") and not isinstance(hint, type):  # `type Alias = ...`
            pending.append(hint.__value__)
        kind = origin or hint
        if not isinstance(kind, type) or found.get(kind.__name__) is kind:
            continue
        if (
            _field_names(kind) is not None
            or issubclass(kind, enum.Enum)
            or typing.is_typeddict(kind)
        ):
            if found.setdefault(kind.__name__, kind) is not kind:
                raise InvalidInput(
                    f"the result has two classes named {kind.__name__}", advice="rename one"
                )
            for base in kind.__mro__:
                home = {**scope, **vars(sys.modules.get(base.__module__, typing)), **found}
                for each in getattr(base, "__annotations__", {}).values():
                    pending += evaluated(each, home) if isinstance(each, str) else [each]
    return found


def _field_names(kind: type) -> list[str] | None:
    if dataclasses.is_dataclass(kind):
        return [field.name for field in dataclasses.fields(kind)]
    return list(kind._fields) if issubclass(kind, tuple) and hasattr(kind, "_fields") else None


def _is_json(value: Any, depth: int = 0) -> bool:
    """Whether JSON, which sorts keys, gives back exactly this."""
    if type(value) is list and depth < _MAX_DEPTH:
        return all(type(item) in _PLAIN or _is_json(item, depth + 1) for item in value)
    if type(value) is dict and depth < _MAX_DEPTH:
        keys = list(value)
        in_order = all(type(key) is str for key in keys) and keys == sorted(keys)
        return in_order and _is_json(list(value.values()), depth)
    return type(value) in _PLAIN


def split(result: Any, classes: Mapping[str, type]) -> tuple[dict[str, Any], Any]:
    """The members, and the structure."""
    members: dict[str, Any] = {}

    def member(path: str, value: Any) -> str:
        name = (
            "".join(c if c.isalnum() or c in "._-" else "_" for c in path)[:60].strip(".")
            or "result"
        )
        name = f"{name}~{len(members)}" if name in members or name.endswith(".npy") else name
        members[name] = value
        return name

    def node(value: Any, path: str, depth: int) -> Any:
        kind = type(value)
        if depth > _MAX_DEPTH:
            raise InvalidInput(
                f"the result is cyclic, or nested over {_MAX_DEPTH} deep", advice="flatten it"
            )
        if kind in _PLAIN and depth and not (kind is str and len(value) > _INLINE):
            return value
        if kind.__module__.startswith("numpy") and kind.__name__ in ("matrix", "recarray"):
            raise InvalidInput(
                f"a {kind.__name__} would come back plain", advice="return np.asarray() of it"
            )
        if (
            kind is bytes
            or codec_for(value)
            or (_is_json(value) and (kind in _PLAIN or len(value) > 16))
        ):
            return ["member", member(path, value)]
        if kind in (list, tuple):
            return [
                kind.__name__,
                [node(v, f"{path}.{i}", depth + 1) for i, v in enumerate(value)],
            ]
        if kind is dict:
            return [
                "dict",
                [
                    [node(k, f"{path}.key", depth + 1), node(v, f"{path}.{k}", depth + 1)]
                    for k, v in value.items()
                ],
            ]
        if (numpy := sys.modules.get("numpy")) and isinstance(value, numpy.generic):
            return ["scalar", member(path, numpy.asarray(value))]
        fields = _field_names(kind)
        where = f"the result's part {path.lstrip('.')}" if path else "the result"
        if fields is None and not isinstance(value, enum.Enum):
            hint = (
                "use get_or_build(staged=True) for files"
                if isinstance(value, os.PathLike)
                else "return arrays, bytes or JSON values, in tuples, lists, dicts or dataclasses"
            )
            raise InvalidInput(f"{where} is a {kind.__name__}, which cannot be cached", advice=hint)
        if classes.get(kind.__name__) is not kind:
            raise InvalidInput(
                f"{where} is a {kind.__name__}, and a hit can rebuild only what the return "
                "annotation names",
                advice=f"annotate the function, as in `-> {kind.__name__}`",
            )
        if fields is None:
            if value.name not in kind.__members__:
                raise InvalidInput(f"{where} is a combination of flags", advice="return its .value")
            return ["enum", kind.__name__, value.name]
        if dataclasses.is_dataclass(value) and (extra := extra_attributes(value)):
            raise InvalidInput(
                f"{where} has the attribute {extra[0]!r}, which a hit would lose",
                advice="declare it with field(init=False)",
            )
        return [
            "record",
            kind.__name__,
            [[f, node(getattr(value, f), f"{path}.{f}", depth + 1)] for f in fields],
        ]

    return members, node(result, "", 0)


def mentions(members: Mapping[str, Any], structure: Any, text: str) -> bool:
    """Say whether a string in a result, outside its arrays and tables, holds `text`."""
    plain = [each for each in members.values() if type(each) in (str, list, dict)]
    return json.dumps(text)[1:-1] in json.dumps([structure, plain])


def join(structure: Any, members: Mapping[str, Any], classes: Mapping[str, type]) -> Any:
    """The result again. The structure may come from a mirror, so it is not trusted."""

    def value(node: Any) -> Any:
        match node:
            case None | bool() | int() | float() | str():
                return node
            case ["member", str(name)]:
                return members[name]
            case ["scalar", str(name)]:
                return members[name][()]
            case ["list", list(items)]:
                return [value(item) for item in items]
            case ["tuple", list(items)]:
                return tuple(value(item) for item in items)
            case ["dict", list(pairs)]:
                return {value(key): value(item) for key, item in pairs}
            case ["enum", str(name), str(choice)]:
                return getattr(classes[name], "__members__", {})[choice]
            case ["record", str(name), list(pairs)]:
                return _record(classes[name], {field: value(item) for field, item in pairs})
        raise ValueError(f"unknown node {node!r:.60}")

    try:
        return value(structure)
    except (LookupError, ValueError, TypeError, RecursionError) as error:
        raise Corrupt(
            f"the stored result does not fit the function's return annotation ({error})",
            advice="raise its version, or remove the ref",
        ) from None


def _record(kind: Any, fields: dict[str, Any]) -> Any:
    if list(fields) != _field_names(kind):
        raise ValueError(f"{kind.__name__} has other fields")
    if issubclass(kind, tuple):
        return tuple.__new__(kind, fields.values())
    instance = object.__new__(kind)  # __post_init__ ran at the build, and must not run twice
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def outline(classes: Mapping[str, type]) -> Iterator[tuple[str, list[str]]]:
    """Goes into the key, so that adding a field to a result's class is a miss."""
    for name, kind in classes.items():
        if (fields := _field_names(kind)) is not None:
            yield name, fields
