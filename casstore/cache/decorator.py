"""`@store.cached`: the object that stands in a function's place."""

import functools
import math
import os
import sys
from collections.abc import Callable, Generator
from contextlib import suppress
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import (
    Any,
    ParamSpec,
    Protocol,
    TypeVar,
)

from ..config.settings import Settings
from ..core.artifact import Artifact
from ..core.describe import Description
from ..core.resolver import Resolver
from ..core.returned import Returned
from ..deps.world.tap import muted
from ..errors import Corrupt, InvalidInput, Miss, StorageError, is_handlers
from ..events import STARTED
from ..formats.bundles import BadPickle
from ..formats.results import sendable
from ..model.calls import require_ordinary
from ..model.names import check_ref_name, several
from ..model.refs import Address
from ..model.units import parse_max_age
from ..posix.interrupts import uninterrupted
from .build import NotStored, announce, get_or_build, get_unless_buildable
from .call import Call
from .explain import Explanation
from .function import Function, Options
from .streams import replayed

P = ParamSpec("P")
T = TypeVar("T")

_METHODS = ("describe", "explain", "accept", "map")
_OF_A_FUNCTION = {
    *("__code__", "__defaults__", "__kwdefaults__", "__globals__", "__closure__", "__builtins__"),
    *("__annotations__", "__name__", "__qualname__"),
}


class Backing(Protocol):
    """What the decorator needs of a `Store`."""

    _settings: Settings

    @property
    def _resolver(self) -> Resolver: ...

    def _revived(self) -> Resolver: ...

    def _mapper(self) -> Callable[..., Any]: ...

    def _cached(self, function: Any, fields: tuple[Any, ...]) -> Any: ...


class CachedFunction:
    """It passes for a function, since frameworks such as pydantic sort a class's members by that.

    A real function could neither be pickled under another name nor give `explain` its instance.
    """

    __slots__ = ("__dict__", "__weakref__", "_function", "_store")

    def __init__(self, store: Backing, function: Function) -> None:
        self._store, self._function = store, function
        functools.update_wrapper(self, function.outermost)
        # From the instance's dict, `functools.wraps` copies these to a decorator on top.
        vars(self).update(
            {name: getattr(self, name) for name in _METHODS}, __wrapped__=function.target
        )

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        # cloudpickle would take a function apart, and send it on without its cache.
        is_pickling = "cloudpickle" in sys._getframe(1).f_globals.get("__name__", "")
        return CachedFunction if is_pickling else FunctionType

    def __getattr__(self, name: str) -> Any:
        if name in _OF_A_FUNCTION:
            return getattr(self._function.entry, name)
        if name == "__wrapped__":
            return self._function.target
        raise AttributeError(f"a cached function has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        """Let `%autoreload` patch the function inside, or move this on to its new definition."""
        if (
            name == "__dict__"
            and type(new := getattr(value.get("explain"), "__self__", None)) is CachedFunction
        ):
            self._store, self._function = new._store, new._function
        if name in ("__code__", "__defaults__", "__kwdefaults__"):
            setattr(self._function.entry, name, value)
        else:
            object.__setattr__(self, name, value)

    def __repr__(self) -> str:
        return f"<cached function {self._function.name}>"

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else _CachedMethod(self, instance)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._function.is_async or self._function.is_generator:
            self._function.bind(args, kwargs)  # a wrong call raises now, as it would uncached
            return (self._awaited if self._function.is_async else self._iterated)(args, kwargs)
        return self._result(args, kwargs)

    async def _awaited(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        from .asynchronous import off_the_loop

        return await off_the_loop(functools.partial(self._result, args, kwargs))

    def _iterated(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Generator[Any, None, Any]:
        call, store = _inside(self._begun)(args, kwargs), self._store
        found = _inside(get_unless_buildable)(call.resolver, call, store._settings)
        if isinstance(found, Miss):
            _inside(announce)(call.resolver, call, found)
            returned = yield from call.streamed()
            call.conclude()
            return returned
        call.conclude()
        return (yield from replayed(call.returned(found)))

    @uninterrupted
    @muted
    def _result(self, args: tuple[Any, ...], kwargs: dict[str, Any], *runner: Any) -> Any:
        call = self._begun(args, kwargs, *runner)
        resolver = call.resolver
        try:
            artifact = get_or_build(resolver, call, self._store._settings)
        except NotStored as failure:
            return call.unstored(failure.refusal)
        # A build also returns what was stored, so that it cannot differ from a hit.
        with artifact:
            call.conclude()
            try:
                return call.returned(artifact).value()
            except BadPickle as error:
                return call.unstored(error)
            except (StorageError, Corrupt) as error:
                is_ours = artifact._opened.repository is resolver.home and not resolver.shared
                if is_handlers(error) or not (is_ours and _has_lost_a_file(artifact)):
                    raise
                return call.unstored(error)

    @uninterrupted
    @muted
    def _shelved(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[bool, Any]:
        """Return True and the result unread, as a `Returned`; or if it is not stored, its value."""
        call = self._begun(args, kwargs)
        try:
            artifact = get_or_build(call.resolver, call, self._store._settings)
        except NotStored as failure:
            return False, call.unstored(failure.refusal)
        call.conclude()
        return True, Returned(artifact, sendable(call.classes()), call.pickles)

    def _begun(self, args: tuple[Any, ...], kwargs: dict[str, Any], *runner: Any) -> Call:
        call = self._call(args, kwargs, *runner)
        call.report()
        if self._is_accepting():
            with suppress(Miss):
                call.accept(before=STARTED / 1e9)  # what this run builds stands for itself alone
        return call

    def _is_accepting(self) -> bool:
        names = os.environ.get("CASSTORE_ACCEPT", "")
        return bool(names) and self._function.name in map(str.strip, names.split(","))

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any], *runner: Any) -> Call:
        return Call(self._store._revived(), self._function, args, kwargs, *runner)

    @uninterrupted
    @muted
    def describe(self, /, *args: Any, **kwargs: Any) -> Description:
        return self._call(args, kwargs).describe()

    @uninterrupted
    @muted
    def explain(self, /, *args: Any, **kwargs: Any) -> Explanation:
        return self._call(args, kwargs).explain()

    @uninterrupted
    @muted
    def accept(self, /, *args: Any, **kwargs: Any) -> None:
        self._call(args, kwargs).accept().close()

    def map(self, /, *args: Any, **options: Any) -> Any:
        return self._map((), *args, **options)

    def _map(self, leading: tuple[Any, ...], /, *args: Any, **options: Any) -> Any:
        return self._store._mapper()(self, leading, *args, **options)

    @property
    def __casstore_ignore__(self) -> list[str]:
        return self._function.own_ignore

    def __casstore_describe__(self) -> object:
        options = self._function.options
        return [self.__wrapped__, self._function.version, options.depends]

    def __reduce__(self) -> Any:
        """Go by name if it leads here, and otherwise as the function and its options."""
        function, target = self._function, self.__wrapped__
        if _find(function.entry.__module__, self.__qualname__) is self:
            if function.entry.__module__ != "__main__" or type(target) is not FunctionType:
                return self.__qualname__
            target = self.uncached
        return self._store._cached, (target, tuple(vars(function.options).values()))

    @property
    def uncached(self) -> FunctionType:
        """A copy of the function whose name leads to it, as the function's own leads to `self`.

        `pickle` sends it by that name, and `cloudpickle`, from a script or a notebook, by value.
        """
        target, twin = self.__wrapped__, vars(self).get("_twin")
        if twin is None or twin.__code__ is not target.__code__:
            twin = FunctionType(
                target.__code__, target.__globals__, None, target.__defaults__, target.__closure__
            )
            twin.__kwdefaults__ = target.__kwdefaults__
            twin.__annotations__ = target.__annotations__
            vars(twin).update(vars(target))
            twin.__module__ = target.__module__
            twin.__qualname__ = f"{target.__qualname__}.uncached"
            self._twin = twin
        return twin


class _CachedMethod:
    """A cached function that is bound to an instance, as are its `explain` and the rest."""

    def __init__(self, function: CachedFunction, instance: object) -> None:
        self.__func__, self.__self__ = function, instance

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        return MethodType

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.__func__(self.__self__, *args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        found = getattr(self.__func__, name)
        return functools.partial(found, self.__self__) if name in _METHODS else found

    def map(self, /, *args: Any, **options: Any) -> Any:
        return self.__func__._map((self.__self__,), *args, **options)

    def __eq__(self, other: object) -> bool:
        return (
            type(other) is _CachedMethod
            and self.__func__ is other.__func__
            and self.__self__ is other.__self__
        )

    def __hash__(self) -> int:
        return hash((self.__func__, id(self.__self__)))

    def __casstore_describe__(self) -> object:
        return [self.__func__, self.__self__]

    def __reduce__(self) -> tuple[Any, ...]:
        return getattr, (self.__self__, self.__func__.__name__)


def _inside(function: Callable[P, T]) -> Callable[P, T]:
    return uninterrupted(muted(function))


def _has_lost_a_file(artifact: Artifact) -> bool:
    """gc spares an open artifact, so someone is deleting the store, or a part of it."""
    try:
        return not all(map(os.path.exists, artifact.locate(artifact.manifest.members)))
    except Corrupt:
        return True


def _find(module: str, qualified_name: str) -> Any:
    found: Any = sys.modules.get(module)
    for name in qualified_name.split("."):
        found = getattr(found, name, None)
    return found


def cached(
    store: Backing,
    target: Any,
    frame: FrameType | None,
    name: str | None,
    version: object,
    ignore: object,
    depends: object,
    strict: object,
    max_age: Any,
) -> Any:
    """`frame` is where the decorator was used: an annotation may name a class local to it."""
    if not callable(target):
        raise InvalidInput(f"only a function can be cached, not {target!r:.80}")
    owner = _find(
        str(getattr(target, "__module__", "")),
        getattr(target, "__qualname__", "").removesuffix(".uncached"),
    )
    if type(owner) is CachedFunction and vars(owner).get("_twin") is target:
        return owner  # it is being unpickled, in a process that has it already
    local = frame.f_locals if frame and frame.f_locals is not frame.f_globals else {}
    scope = {key: value for key, value in local.items() if isinstance(value, type | ModuleType)}
    if name is None:
        name = getattr(
            target.func if type(target) is functools.partial else target,
            "__name__",
            type(target).__name__,
        )
    options = Options(
        require_ordinary(Address(check_ref_name(name))).name,
        version,
        tuple(several(ignore, "the names of what to ignore", str)),
        tuple(depends) if isinstance(depends, list | tuple) else (depends,),
        bool(strict),
        max_age if max_age == math.inf else parse_max_age(max_age),
    )
    return CachedFunction(store, Function(target, options, scope))
