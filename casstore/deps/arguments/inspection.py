"""Questions about any value, which are answered without running its code."""

import functools
import io
import pickle
from pathlib import PurePath
from types import FunctionType, ModuleType
from typing import Any

from blake3 import blake3

from ..libraries import package_of

NUMBERS = {type(None), bool, int, float}
SCALARS = {*NUMBERS, str, bytes, complex}

_ADDERS = {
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


def attributes_of(value: Any) -> dict[str, Any]:
    """Return an instance's own attributes, without running any of its code."""
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}


def only_adds(value: Any, attributes: tuple[str, ...]) -> bool:
    """Say whether these attributes only add to a container, as `calls.append` does."""
    return (
        bool(attributes)
        and attributes[0] in _ADDERS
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


class _PlainPickler(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        raise TypeError("it holds more than built-in data")


def fingerprint(value: Any) -> bytes | None:
    """Return bytes that change if built-in data does, or None for any other value.

    They hold within one process, and take a twentieth of the time of describing nested data.
    """
    if type(value) not in (list, dict, set, tuple):
        return None
    try:
        _PlainPickler(file := io.BytesIO()).dump(value)
    except (TypeError, RecursionError, pickle.PicklingError):
        return None
    return data if len(data := file.getvalue()) < 256 else blake3(data).digest()
