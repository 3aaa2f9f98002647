"""Which values are paths, according to the annotations that mention `File`."""

import dataclasses
import os
import re
import sys
import typing
from collections.abc import Collection, Mapping, Set
from functools import lru_cache
from types import SimpleNamespace, UnionType
from typing import Any

from ...model.file import File
from ...model.secret import Secret
from ..loading import Scope

_PATHS = (str, bytes, os.PathLike)


def resolved(hint: Any, scope: Scope, depth: int = 0) -> Any:
    """Reduce an annotation to `File`, an (origin, parts) pair, or None if it mentions no `File`."""
    if depth > 16:  # an alias can be recursive
        return None
    if isinstance(hint, typing.ForwardRef | str):
        # `File` may be imported for type checkers only.
        names = {"File": File, "casstore": SimpleNamespace(File=File), **scope}
        text = hint if isinstance(hint, str) else hint.__forward_arg__
        if found := evaluated(text, names):
            return resolved(found[0], scope, depth + 1)
        return (
            File
            if re.search(r"(?<![\w.])(casstore\.)?File\b", text) and names["File"] is File
            else None
        )
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if hint is File or origin is typing.Literal:
        return File if hint is File else None
    if origin is typing.Annotated or (hasattr(hint, "__value__") and not isinstance(hint, type)):
        return resolved(
            parts[0] if origin is typing.Annotated else hint.__value__, scope, depth + 1
        )
    if typing.is_typeddict(hint):
        return (dict, fields) if (fields := file_fields(hint)) else None
    inner = [part if part is ... else resolved(part, scope, depth + 1) for part in parts]
    origin = UnionType if origin is typing.Union else origin
    return (origin, inner) if any(part not in (None, ...) for part in inner) else None


@lru_cache(maxsize=1024)
def file_fields(kind: type) -> dict[str, Any]:
    """Return the `resolved` annotation of each field of a class that holds paths."""
    found = {}
    if dataclasses.is_dataclass(kind) or issubclass(kind, tuple | dict):
        for base in reversed(kind.__mro__):
            scope = vars(sys.modules.get(base.__module__, typing))
            for name, hint in getattr(base, "__annotations__", {}).items():
                found[name] = resolved(hint, scope)
    return {name: hint for name, hint in found.items() if hint}


def as_files(value: Any, hint: Any) -> Any:
    """Return a value with a `File` in the place of each path that its `resolved` hint calls one."""
    if hint is None or value is None or isinstance(value, File):
        return value
    origin, parts = (None, [hint]) if hint is File else hint
    if origin is UnionType:
        fitting = [part for part in parts if part and (part is File) == isinstance(value, _PATHS)]
        exact = [part for part in fitting if isinstance(part, tuple) and type(value) is part[0]]
        return as_files(value, next(iter(exact or fitting or filter(None, parts))))
    if isinstance(value, Secret):
        return value
    if isinstance(value, _PATHS):
        return File(os.fsdecode(value)) if os.fspath(value) else value
    if isinstance(parts, dict):
        return (
            {key: as_files(item, parts.get(key)) for key, item in value.items()}
            if type(value) is dict
            else value
        )
    if isinstance(value, Mapping):
        keys, items = parts if len(parts) == 2 else (None, parts[0])
        return {as_files(key, keys): as_files(item, items) for key, item in value.items()}
    is_numbers = getattr(getattr(value, "dtype", None), "kind", "U") not in "OSUT"
    if not isinstance(value, Collection) or is_numbers or getattr(value, "ndim", 1) != 1:
        return value
    by_position = origin is tuple and ... not in parts and len(parts) == len(value)
    each = parts if by_position else [next(filter(None, parts))] * len(value)
    items = map(as_files, value, each)
    if (kind := type(value)) is tuple or kind is frozenset:
        return tuple(items) if kind is tuple else frozenset(items)
    return set(items) if isinstance(value, Set) else list(items)


def evaluated(text: str, scope: Mapping[str, Any]) -> list[Any]:
    """Evaluate an annotation from the caller's own source. An unknown name becomes `Any`."""
    names = dict(scope)
    for _ in range(32):
        try:
            value = eval(text, names)
        except NameError as error:
            names[str(error.name)] = Any
        except Exception:
            break
        else:
            return [] if value == text else [value]
    return []
