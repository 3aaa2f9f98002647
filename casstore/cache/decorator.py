"""`@store.cached`: the object that stands in a function's place."""

import functools
import math
import os
import sys
import time
from collections.abc import Callable, Generator
from contextlib import suppress
from dataclasses import replace
from types import FrameType, FunctionType, MethodType, ModuleType
from typing import (
    Any,
    NamedTuple,
    ParamSpec,
    Protocol,
    TypeVar,
)

from ..config.settings import Settings, is_enabled
from ..core.artifact import Artifact
from ..core.describe import Description
from ..core.removal import clear
from ..core.resolver import Resolver
from ..core.returned import Returned
from ..deps.world.tap import muted
from ..errors import Corrupt, InvalidInput, Miss, StorageError, is_handlers, storage_errors
from ..events import STARTED
from ..formats.bundles import BadPickle
from ..formats.results import sendable
from ..model.calls import require_ordinary
from ..model.names import check_ref_name, several
from ..model.refs import Address
from ..model.units import parse_max_age
from ..posix.interrupts import calling_out, uninterrupted
from .build import NotKept, NotStored, announce, get_or_build, get_unless_buildable
from .call import Call
from .explain import Explanation
from .function import Function, Options
from .streams import replayed
from .subject import code_in

P = ParamSpec("P")
T = TypeVar("T")

_OF_A_CALL = ("describe", "explain", "accept", "refresh")
_METHODS = (*_OF_A_CALL, "map", "clear")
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


class _Request(NamedTuple):
    """What a caller has asked for. `refreshing` is when, if the call is to be built again."""

    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    refreshing: float | None = None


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
        return self._served(_Request(args, kwargs))

    def refresh(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._served(_Request(args, kwargs, time.time()))

    def _served(self, request: _Request) -> Any:
        function, (args, kwargs, _) = self._function, request
        if not is_enabled(self._store._settings.enabled):
            return function.target(*args, **kwargs)
        if function.is_async or function.is_generator:
            function.bind(args, kwargs)  # a wrong call raises now, as it would uncached
            return (self._awaited if function.is_async else self._iterated)(request)
        return self._result(request)

    async def _awaited(self, request: _Request) -> Any:
        from .asynchronous import off_the_loop

        return await off_the_loop(functools.partial(self._result, request))

    def _iterated(self, request: _Request) -> Generator[Any, None, Any]:
        call, store = _inside(self._begun)(request), self._store
        found = _inside(get_unless_buildable)(call.resolver, call, store._settings)
        if isinstance(found, Miss):
            _inside(announce)(call.resolver, call, found)
            returned = yield from call.streamed()
            call.conclude()
            return returned
        call.conclude()
        _inside(call.account.served)(found)
        return (yield from replayed(call.returned(found)))

    @uninterrupted
    @muted
    def _result(self, request: _Request, *runner: Any) -> Any:
        call = self._begun(request, *runner)
        resolver = call.resolver
        try:
            artifact = get_or_build(resolver, call, self._store._settings)
        except NotStored as failure:
            return call.unstored(failure.refusal)
        except NotKept:
            return call.unstored()
        # A build also returns what was stored, so that it cannot differ from a hit.
        with artifact:
            call.conclude()
            try:
                value = call.returned(artifact).value()
            except BadPickle as error:
                return call.unstored(error)
            except (StorageError, Corrupt) as error:
                is_ours = artifact._opened.repository is resolver.home and not resolver.shared
                if is_handlers(error) or not (is_ours and _has_lost_a_file(artifact)):
                    raise
                return call.unstored(error)
        call.account.served(artifact)
        return value

    @uninterrupted
    @muted
    def _shelved(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[bool, Any]:
        """Return True and the result unread, as a `Returned`; or if it is not stored, its value."""
        if not is_enabled(self._store._settings.enabled):
            return False, calling_out(functools.partial(self._function.target, *args, **kwargs))
        call = self._begun(_Request(args, kwargs))
        try:
            artifact = get_or_build(call.resolver, call, self._store._settings)
        except NotStored as failure:
            return False, call.unstored(failure.refusal)
        call.conclude()
        call.account.served(artifact)
        return True, Returned(artifact, sendable(call.classes()), call.pickles)

    def _begun(self, request: _Request, *runner: Any) -> Call:
        call = self._call(request.args, request.kwargs, *runner)
        call.refreshing = request.refreshing or call.refreshing
        return self._prepared(call)

    def _prepared(self, call: Call) -> Call:
        call.report()
        if self._is_accepting() and not call.refreshing:
            with suppress(Miss):
                call.accept(before=STARTED / 1e9)  # what this run builds stands for itself alone
        return call

    def _is_accepting(self) -> bool:
        names = os.environ.get("CASSTORE_ACCEPT", "")
        return bool(names) and self._function.name in map(str.strip, names.split(","))

    def _call(self, args: tuple[Any, ...], kwargs: dict[str, Any], *more: Any, **how: Any) -> Call:
        return Call(self._store._revived(), self._function, args, kwargs, *more, **how)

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

    @uninterrupted
    @muted
    def clear(self) -> None:
        function, entry = self._function, self._function.entry
        with storage_errors(f"clear {function.name}"):
            home, code = self._store._revived().home, code_in(function.fields())
            clear(home, function.name, f"{entry.__module__}.{entry.__qualname__}", code)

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
        options = function.options
        if _find(function.entry.__module__, self.__qualname__) is self:
            if function.entry.__module__ != "__main__" or type(target) is not FunctionType:
                return self.__qualname__
            target, options = self.uncached, replace(options, keep=self.keep)
        return self._store._cached, (target, tuple(vars(options).values()))

    @property
    def uncached(self) -> Any:
        return self._twin("uncached", self.__wrapped__)

    @property
    def keep(self) -> Any:
        keep = self._function.options.keep
        is_nameless = type(keep) is FunctionType and keep.__qualname__ == "<lambda>"
        return self._twin("keep", keep) if is_nameless else keep

    def _twin(self, attribute: str, function: Any) -> FunctionType:
        """Return a copy of a function, named so that the name leads to it through an attribute.

        `pickle` sends it by that name, and `cloudpickle`, from a script or a notebook, by value.
        """
        twin: FunctionType | None = vars(self).get(f"_{attribute}")
        if twin is None or twin.__code__ is not function.__code__:
            parts = function.__globals__, None, function.__defaults__, function.__closure__
            twin = FunctionType(function.__code__, *parts)
            twin.__kwdefaults__ = function.__kwdefaults__
            twin.__annotations__ = function.__annotations__
            vars(twin).update(vars(function))
            twin.__module__ = self.__wrapped__.__module__
            twin.__qualname__ = f"{self.__wrapped__.__qualname__}.{attribute}"
            vars(self)[f"_{attribute}"] = twin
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
        return functools.partial(found, self.__self__) if name in _OF_A_CALL else found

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
    keep: Any = None,
) -> Any:
    """`frame` is where the decorator was used: an annotation may name a class local to it."""
    if not callable(target):
        raise InvalidInput(f"only a function can be cached, not {target!r:.80}")
    if not (keep is None or callable(keep)):
        raise InvalidInput(f"keep must be a function of the result, not {keep!r:.80}")
    owner = _find(
        str(getattr(target, "__module__", "")),
        getattr(target, "__qualname__", "").removesuffix(".uncached"),
    )
    if type(owner) is CachedFunction and vars(owner).get("_uncached") is target:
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
        keep,
    )
    return CachedFunction(store, Function(target, options, scope))
