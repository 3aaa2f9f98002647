"""The description that release 0.1.0 gave a cached call, so that what it stored still hits.

It is frozen: any change here would orphan those entries. Nothing new is stored under it.
"""

import dis
import inspect
import itertools
import os
import types
from collections.abc import Callable, Collection, Mapping, Set
from contextlib import suppress
from typing import Any

from ..core.describe import Description, freeze
from ..errors import Error
from ..model.canonical import Opaque, tagged
from ..model.file import File
from .source.syntax import released_digest

_SCALARS = (str, bytes, int, float, complex, type(None), os.PathLike)


class LegacyKeys:
    """The release froze a function's code, and its closure's objects, as it was decorated."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = inner = inspect.unwrap(function)
        self._code = inner.__code__, _fingerprint(inner)
        self._objects: dict[str, Description] = {}
        for name, value in _captured(inner, constant=False).items():
            with suppress(Error):
                self._objects[name] = freeze(value)
        self._wrappers = []
        layer: Any = function
        while layer is not inner:
            if type(layer) is types.FunctionType:
                self._wrappers.append([_fingerprint(layer), _captured(layer)])
            layer = layer.__wrapped__

    def description(
        self, arguments: dict[str, Any], files: Collection[str], **optional: Any
    ) -> dict[str, Any]:
        """`optional` has the `version`, and the outline of the classes that it `returns`."""
        if self._code[0] is not self._function.__code__:  # `%autoreload` has edited it
            self._code = self._function.__code__, _fingerprint(self._function)
        optional |= {
            "closure": {**self._objects, **_captured(self._function)},
            "wrappers": self._wrappers or None,
            "self": getattr(self._function, "__self__", None),
        }
        return {
            **{
                name: _as_files(value) if name in files else value
                for name, value in arguments.items()
            },
            **{
                f"@{name}": value
                for name, value in optional.items()
                if value is not None and not (type(value) is dict and not value)
            },
            "@code": self._code[1],
        }


def _fingerprint(function: Any) -> Opaque:
    return tagged("code", released_digest(getattr(function, "__func__", function)))


def _captured(function: Callable[..., Any], *, constant: bool = True) -> dict[str, Any]:
    """Return a closure's constants, or its other values, but not what it assigns or appends to."""
    code, found = function.__code__, {}
    if not code.co_freevars:
        return {}
    assigned = _changed_by(code)
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        try:
            if name not in assigned and _is_constant(cell.cell_contents) == constant:
                found[name] = cell.cell_contents
        except ValueError:  # not assigned yet
            continue
    return found


def _changed_by(code: types.CodeType) -> set[str]:
    names = set()
    for op, following in itertools.pairwise(dis.get_instructions(code)):
        is_method = following.opname in ("LOAD_METHOD", "LOAD_ATTR")
        appended = op.opname == "LOAD_DEREF" and is_method and following.argval == "append"
        if appended or op.opname == "STORE_DEREF":
            names.add(op.argval)
    return names


def _is_constant(value: object) -> bool:
    if isinstance(value, tuple | frozenset):
        return all(map(_is_constant, value))
    return isinstance(value, _SCALARS)


def _as_files(value: Any) -> Any:
    if isinstance(value, str | bytes | os.PathLike):
        return value if isinstance(value, File) else File(os.fsdecode(value))
    if type(value) in (list, tuple, set, frozenset):
        return type(value)(map(_as_files, value))
    if isinstance(value, Mapping):
        if value and all(isinstance(item, int | float) for item in value.values()):
            return [[_as_files(key), item] for key, item in value.items()]  # files with weights
        return {key: _as_files(item) for key, item in value.items()}
    if isinstance(value, Set):
        return set(map(_as_files, value))
    kind = getattr(getattr(value, "dtype", None), "kind", "U")  # an array of numbers is data
    if isinstance(value, Collection) and kind in "OSUT" and getattr(value, "ndim", 1) == 1:
        return [_as_files(item) for item in value]
    return value
