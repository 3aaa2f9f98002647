"""Questions about any value, which are answered without running its code."""

import functools
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

from .libraries import package_of
from .loading import attributes_of

NUMBERS = {type(None), bool, int, float}
SCALARS = {*NUMBERS, str, bytes, complex}

ADDERS = {
    "append", "appendleft", "extend", "add", "update", "insert", "put", "put_nowait", "write",
    "writerow", "writerows",
}  # fmt: skip
_PLAIN_HOMES = {"builtins", "collections", "queue", "_queue", "_io", "_csv", "multiprocessing"}
_HOLDERS = (functools.cached_property, functools.singledispatchmethod, functools.partialmethod)


def is_constant(value: Any) -> bool:
    """Say whether a value provably cannot change, and so need not be described twice."""
    kind = type(value)
    if kind in (tuple, frozenset):
        return all(map(is_constant, value))
    return (
        kind in SCALARS
        or issubclass(kind, type | ModuleType | PurePath)
        or kind.__name__ == "Pattern"
    )


def only_adds(value: Any, attributes: tuple[str, ...]) -> bool:
    """Say whether these attributes only add to a container, as `calls.append` does."""
    return (
        bool(attributes)
        and attributes[0] in ADDERS
        and not issubclass(type(value), type | ModuleType | FunctionType)
        and package_of(type(value).__module__) in _PLAIN_HOMES
    )


def innermost(value: Any) -> FunctionType | None:
    """Return the function under a stack of decorators, a property or a static method."""
    for _ in range(32):
        if type(value) in (staticmethod, classmethod, property):
            value = value.fget if type(value) is property else value.__func__
        elif type(value) in _HOLDERS:
            value = value.func
        elif "__wrapped__" in attributes_of(value) or hasattr(type(value), "__casstore_ignore__"):
            value = value.__wrapped__
        else:
            break
    return value if type(value) is FunctionType else None
