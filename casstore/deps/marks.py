"""A mark is a few bytes that change when a value does, and that hold within one process only.

It takes a twentieth of the time of describing the value, and runs none of the value's code.
"""

import copyreg
import io
import pickle
from collections import OrderedDict, defaultdict, deque
from contextlib import suppress
from enum import Enum
from functools import cached_property, lru_cache, partial
from types import (
    BuiltinFunctionType,
    FunctionType,
    MappingProxyType,
    MethodType,
    ModuleType,
    SimpleNamespace,
)
from typing import Any

from blake3 import blake3

from .inspection import is_constant
from .known import is_no_input
from .libraries import is_exempt, is_installed, package_of
from .loading import attributes_of, loaded

_BASES: tuple[type, ...] = (OrderedDict, dict, list, tuple, set, frozenset, deque)
_BARE = (object, str, int, float, defaultdict, SimpleNamespace, cached_property, Enum, *_BASES)


def mark_of(value: Any, *, is_exact: bool = True) -> bytes | None:
    """Return None for a value that holds a library's object, whose state may lie anywhere.

    Unless it `is_exact`, such an object counts by its identity, and a class with its data.
    """
    try:
        _Marker(file := io.BytesIO(), is_exact).dump(value)
    except (TypeError, ValueError, RuntimeError, pickle.PicklingError):
        return None
    return data if len(data := file.getvalue()) < 256 else blake3(data).digest()


class _Marker(pickle.Pickler):
    def __init__(self, file: io.BytesIO, is_exact: bool) -> None:
        super().__init__(file)
        self._is_exact = is_exact

    def reducer_override(self, value: Any) -> Any:
        """Write an object as its identity and its parts. Nothing ever loads that."""
        return NotImplemented if value is object else (object, (), (id(value), self._parts(value)))

    def _parts(self, value: Any) -> object:
        kind: Any = type(value)
        if kind is FunctionType:
            cells = [each.cell_contents for each in value.__closure__ or ()]
            own = id(value.__code__), value.__defaults__, value.__kwdefaults__
            return own, cells, vars(value)
        if issubclass(kind, type) and not self._is_exact and _is_ours(value):
            return {name: each for name, each in vars(value).items() if name[:2] != "__"}
        if kind is BuiltinFunctionType or kind is MethodType:
            return getattr(value, "__func__", None), value.__self__
        if kind is partial:
            return value.func, value.args, value.keywords
        if kind in (staticmethod, classmethod, property):
            return value.fget if kind is property else value.__func__
        if kind is MappingProxyType:
            return dict(value)
        if not _is_transparent(kind):
            if is_constant(value) or is_no_input(value) or kind.__module__ == "typing":
                return None
            if hasattr(kind, "cache_info") and is_exempt(package_of(kind.__module__)):
                return value.__wrapped__
            if self._is_exact:
                raise TypeError("its state does not show")
            return blake3(value.tobytes()).digest() if kind.__name__ == "ndarray" else None
        base: Any = next((each for each in _BASES if issubclass(kind, each)), None)
        items = base and list(base.items(value) if issubclass(kind, dict) else base.__iter__(value))
        return id(kind), attributes_of(value), items, _slots(value)


def _slots(value: Any) -> list[Any]:
    found = []
    for name in copyreg._slotnames(type(value)):  # type: ignore[attr-defined]
        with suppress(AttributeError):
            found.append((name, object.__getattribute__(value, name)))
    return found


@lru_cache(maxsize=4096)
def _is_transparent(kind: type) -> bool:
    """Say whether all of an instance's state is in its attributes and its items."""
    return not (
        issubclass(kind, type | ModuleType) or hasattr(kind, "__casstore_describe__")
    ) and all(
        base in _BARE or _is_ours(base) or base.__module__ in _ABSTRACT for base in kind.__mro__
    )


def _is_ours(kind: type) -> bool:
    file = (loaded(str(kind.__module__)) or {"__file__": "?"}).get("__file__") or ".py"
    return (
        not is_exempt(package_of(kind.__module__))
        and file.endswith(".py")
        and not is_installed(file)
    )


_ABSTRACT = ("abc", "typing", "collections", "collections.abc", "enum", "argparse")
