"""`@store.cached`: the description is the bound arguments and the function's code."""

from __future__ import annotations

import functools
import inspect
import os
import re
import types
import typing
from collections.abc import Callable, Collection, Iterable, Mapping, Set
from contextlib import suppress
from typing import (
    TYPE_CHECKING,
    Any,
    Concatenate,
    Generic,
    ParamSpec,
    Protocol,
    Self,
    TypeVar,
    overload,
)

from ..core.artifact import Artifact
from ..core.content import Content, content_of
from ..core.describe import Description, freeze
from ..errors import InvalidInput
from ..model.file import File
from ..model.names import check_ref_name, several
from ..posix.interrupts import calling_out, uninterrupted
from ..sources.walk import LeaveOut
from . import code, structure
from .build import Recipe

if TYPE_CHECKING:
    from .explain import Explanation

P = ParamSpec("P")
Q = ParamSpec("Q")
R = TypeVar("R", covariant=True)
T = TypeVar("T")


class Cached(Protocol, Generic[P, R]):
    """The decorated function, with the same signature. `__wrapped__` is the uncached one."""

    __name__: str

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def __wrapped__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...

    def describe(self, *args: P.args, **kwargs: P.kwargs) -> Description:
        """The description of that call, for `get`, `pin` or `remove`."""

    def explain(self, *args: P.args, **kwargs: P.kwargs) -> Explanation:
        """Whether that call would hit, and why not."""

    @overload
    def __get__(self, instance: None, owner: type) -> Self: ...
    @overload
    def __get__(
        self: Cached[Concatenate[Any, Q], T], instance: object, owner: type
    ) -> Callable[Q, T]: ...


class Backing(Protocol):
    """What the decorator needs of a `Store`."""

    def _freeze(self, description: object) -> Description: ...

    def _get_or_build(self, name: str, description: Description, recipe: Recipe) -> Artifact: ...

    def explain(self, name: str, description: object = None) -> Explanation: ...


def _mentions_file(hint: Any, scope: Mapping[str, Any]) -> bool:
    if isinstance(hint, typing.ForwardRef | str):
        text = hint if isinstance(hint, str) else hint.__forward_arg__
        resolved = structure.evaluated(text, scope)
        # `File` may be imported for type checkers only.
        unresolved = re.search(r"\bcasstore\.File\b", text) or (
            "File" not in scope and re.search(r"(?<![\w.])File\b", text)
        )
        return bool(unresolved) or any(_mentions_file(each, scope) for each in resolved)
    if typing.get_origin(hint) is typing.Literal:
        return False
    parts = typing.get_args(hint)[: 1 if typing.get_origin(hint) is typing.Annotated else None]
    parts = (
        (hint.__value__,) if hasattr(hint, "__value__") and not isinstance(hint, type) else parts
    )
    return hint is File or any(_mentions_file(part, scope) for part in parts)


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


def _surroundings(function: Callable[..., Any]) -> dict[str, Description]:
    """A closure's other values as they are now: later changes are its working state."""
    found = {}
    for name, value in code.captured(function, constant=False).items():
        with suppress(InvalidInput):
            found[name] = freeze(value)
    return found


class _Keying:
    """Turns a call into a description."""

    def __init__(
        self,
        function: Callable[..., Any],
        version: object,
        ignore: Iterable[str],
        scope: dict[str, Any],
    ) -> None:
        self._function = inspect.unwrap(function)
        if not isinstance(self._function, types.FunctionType | types.MethodType) or (
            self._function.__code__.co_flags
            & (inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR)
        ):
            raise InvalidInput(
                f"only a plain function can be cached, not {function!r:.80}",
                advice="wrap it in one",
            )
        self._signature = inspect.signature(function)
        self._ignore = set(several(ignore, "the names of arguments to ignore", str))
        parameters = self._signature.parameters
        self._extra = next((p.name for p in parameters.values() if p.kind is p.VAR_KEYWORD), None)
        if (unknown := self._ignore - set(parameters)) and not self._extra:
            raise InvalidInput(
                f"ignore names {min(unknown)!r}, but the arguments of {function.__name__} are "
                f"{', '.join(parameters) or 'none'}"
            )
        self._scope = scope
        self._fixed = {"@code": code.fingerprint(self._function)}
        self._surroundings = _surroundings(self._function)
        self._wrappers = []
        layer: Any = function
        while layer is not self._function:
            if isinstance(layer, types.FunctionType):
                self._wrappers.append([code.fingerprint(layer), code.captured(layer)])
            layer = layer.__wrapped__
        self._version = None if version is None else freeze(version)
        # Annotations are read at the first call, when the names that they use exist. Python
        # 3.11's `cached_property` would do that under a lock, which a fork can copy.
        self.classes = functools.cache(self._find_classes)
        self._files = functools.cache(self._find_files)

    def _names(self) -> dict[str, Any]:
        return {**self._function.__globals__, **self._scope}

    def _find_classes(self) -> dict[str, type]:
        return structure.classes_in(self._signature.return_annotation, self._names())

    def _find_files(self) -> set[str]:
        parameters = self._signature.parameters.values()
        return {p.name for p in parameters if _mentions_file(p.annotation, self._names())}

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> inspect.BoundArguments:
        bound = self._signature.bind(*args, **kwargs)
        bound.apply_defaults()
        return bound

    def description(self, bound: inspect.BoundArguments) -> dict[str, Any]:
        """The arguments by name. No argument's name can start with `@`."""
        fields = {}
        for name, value in bound.arguments.items():
            if name == self._extra:
                value = {key: item for key, item in value.items() if key not in self._ignore}
            if name not in self._ignore:
                fields[name] = _as_files(value) if name in self._files() else value
        optional = {
            "@version": self._version,
            "@closure": {**self._surroundings, **code.captured(self._function)},
            "@wrappers": self._wrappers or None,
            "@returns": dict(structure.outline(self.classes())),
            "@self": getattr(self._function, "__self__", None),
        }
        return {
            **fields,
            **self._fixed,
            **{k: v for k, v in optional.items() if v not in (None, {})},
        }


def cached(
    store: Backing,
    leave_out: LeaveOut,
    function: Callable[P, T],
    name: str | None,
    version: object,
    ignore: Iterable[str],
    frame: types.FrameType,
) -> Cached[P, T]:
    """`frame` is where the decorator was used: an annotation may name a class local to it."""
    local = {} if frame.f_locals is frame.f_globals else frame.f_locals
    scope = {
        key: value for key, value in local.items() if isinstance(value, type | types.ModuleType)
    }
    keying = _Keying(function, version, ignore, scope)
    ref_name = check_ref_name(function.__name__ if name is None else name)

    @uninterrupted
    def describe(*args: Any, **kwargs: Any) -> Description:
        return store._freeze(keying.description(keying.bind(args, kwargs)))

    @functools.wraps(function)
    @uninterrupted
    def call(*args: Any, **kwargs: Any) -> Any:
        def make() -> Content:
            result = calling_out(lambda: function(*args, **kwargs))
            members, parts = structure.split(result, keying.classes())
            return content_of(members, None, leave_out, parts)

        description = describe(*args, **kwargs)
        # A build also returns what was stored, so that it cannot differ from a hit.
        with store._get_or_build(ref_name, description, Recipe(make)) as artifact:
            artifact.locate(artifact.manifest.members)
            return structure.join(artifact.manifest.result, artifact, keying.classes())

    vars(call).update(
        describe=describe, explain=lambda *a, **k: store.explain(ref_name, describe(*a, **k))
    )
    return typing.cast("Cached[P, T]", call)
