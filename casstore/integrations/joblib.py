"""`casstore.Memory`: a `joblib.Memory` that keeps its results in a store."""

import copy
import datetime
import functools
import inspect
import logging
import os
import sysconfig
import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import MethodType
from typing import Any, NamedTuple

import casstore

from ._versions import require

require("joblib", extra="joblib", at_least="1.4", below="2")

import joblib  # noqa: E402
from joblib.memory import NotMemorizedResult  # noqa: E402

Args = tuple[Any, ...]
Kwargs = dict[str, Any]
Validator = Callable[[dict[str, Any]], bool]

_log = logging.getLogger("casstore")
_told: set[str] = set()


class Memory(joblib.Memory):
    """`location` is a folder, a `Store`, or None for no caching. The rest changes nothing."""

    __module__ = "casstore"

    def __init__(
        self,
        location: str | os.PathLike[str] | casstore.Store | None = None,
        backend: str = "local",
        mmap_mode: str | None = None,
        compress: object = False,
        verbose: int = 1,
        backend_options: object = None,
    ) -> None:
        if backend != "local":
            raise casstore.InvalidInput(
                f"casstore has no backend {backend!r}", advice="pass a Store that has mirrors"
            )
        super().__init__(None, verbose=verbose)
        self.mmap_mode, self.compress = mmap_mode, compress
        if isinstance(location, casstore.Store):
            self.store: casstore.Store | None = location
            self.location: Any = str(location.root)
        else:
            self.location = location
            folder = None if location is None else os.path.expanduser(location)
            self.store = (
                None if folder is None else casstore.Store(os.path.join(folder, "casstore"))
            )

    def cache(
        self,
        func: Any = None,
        ignore: Iterable[str] | None = None,
        verbose: int | None = None,
        mmap_mode: object = False,
        cache_validation_callback: Validator | None = None,
    ) -> Any:
        if not (cache_validation_callback is None or callable(cache_validation_callback)):
            raise casstore.InvalidInput("cache_validation_callback needs to be callable")
        if func is None:
            return functools.partial(
                self.cache, ignore=ignore, cache_validation_callback=cache_validation_callback
            )
        if self.store is None:
            return super().cache(func)
        func = func.func if isinstance(func, Memorized) else func
        return Memorized(self.store, func, list(ignore or ()), cache_validation_callback)

    def eval(self, func: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        return self.cache(func)(*args, **kwargs)

    def clear(self, warn: bool = True) -> None:
        if self.store:
            _remove(self.store, self.store.refs())

    def reduce_size(
        self,
        bytes_limit: int | str | None = None,
        items_limit: int | None = None,
        age_limit: datetime.timedelta | None = None,
    ) -> None:
        if self.store and items_limit is not None:
            refs = sorted(self.store.refs(), key=lambda ref: (-ref.used, -ref.created))
            _remove(self.store, refs[items_limit:])
        if self.store and (bytes_limit, age_limit) != (None, None):
            self.store.gc(max_size=bytes_limit, older_than=age_limit)

    def __repr__(self) -> str:
        return f"Memory(location={self.location})"

    def __casstore_describe__(self) -> object:
        """Where an estimator caches is no part of what it computes."""
        return None


class Memorized:
    """A cached function, with the methods of joblib's."""

    def __init__(
        self, store: casstore.Store, func: Any, ignore: list[str], is_valid: Validator | None
    ) -> None:
        functools.update_wrapper(self, func, updated=())
        self.func, self.ignore, self._store, self._is_valid = func, ignore, store, is_valid
        inner = func.func if isinstance(func, functools.partial) else func
        named = inner if hasattr(inner, "__name__") else type(inner)
        parts = getattr(named, "__module__", None), getattr(named, "__qualname__", named.__name__)
        name = ".".join(filter(None, parts)).removesuffix(".uncached")
        self.name = name.replace("__mp_main__", "__main__")
        entries = [*_parameters_for(ignore, func), "unseen:arguments"]
        self._is_ours = _is_the_users(inner)
        target = func if self._is_ours else functools.partial(_call, func)
        self._cached: Any = store.cached(self.name, ignore=entries)(target)

    def _spelt(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """Return the arguments for `_cached`. A library's function is itself one of them."""
        if self._is_ours or not (signature := _signature_of(self.func)):
            return args, kwargs
        return (), dict(signature.bind(*args, **kwargs).arguments)

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        with _UnlessUnkeyed(self.name):
            spelt, named = self._validated(args, kwargs)
            return self._cached(*spelt, **named)
        return self.func(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    def call(self, /, *args: Any, **kwargs: Any) -> tuple[Any, dict[str, Any]]:
        """Build again, whatever is stored."""
        began, result = time.time(), self._refreshed(args, kwargs)
        return result, {"duration": time.time() - began, "time": began}

    def _refreshed(self, args: Args, kwargs: Kwargs) -> Any:
        with _UnlessUnkeyed(self.name):
            spelt, named = self._spelt(args, kwargs)
            return self._cached.refresh(*spelt, **named)
        return self.func(*args, **kwargs)

    def call_and_shelve(self, /, *args: Any, **kwargs: Any) -> Any:
        with _UnlessUnkeyed(self.name):
            is_stored, found = self._cached._shelved(*self._validated(args, kwargs))
            return Shelved(self._store, found) if is_stored else NotMemorizedResult(found)
        return NotMemorizedResult(self.func(*args, **kwargs))

    def check_call_in_cache(self, /, *args: Any, **kwargs: Any) -> bool:
        with _UnlessUnkeyed(self.name):
            spelt, named = self._validated(args, kwargs)
            return bool(self._cached.explain(*spelt, **named).hit)
        return False

    def clear(self, warn: bool = True) -> None:
        self._cached.clear()

    def _validated(self, args: Args, kwargs: Kwargs) -> tuple[Args, Kwargs]:
        """Drop a result that the callback rejects, and return the arguments for `_cached`."""
        metadata = self._is_valid and self._metadata(args, kwargs)
        if self._is_valid and metadata and not self._is_valid(metadata):
            self._forget(args, kwargs)
        return self._spelt(args, kwargs)

    def _description(self, args: Args, kwargs: Kwargs) -> casstore.Description:
        spelt, named = self._spelt(args, kwargs)
        description: casstore.Description = self._cached.describe(*spelt, **named)
        return description

    def _metadata(self, args: Args, kwargs: Kwargs) -> dict[str, Any] | None:
        with suppress(casstore.Miss):
            description = self._description(args, kwargs)
            with self._store.get(self.name, description) as artifact:
                made = artifact.provenance
            signature = _signature_of(self.func)
            given = signature.bind(*args, **kwargs).arguments if signature else kwargs
            return {
                "time": self._store.history(self.name, description)[0].created,
                "duration": (made and made.seconds) or 0.0,
                "input_args": {name: repr(each) for name, each in given.items()},
            }
        return None

    def _forget(self, args: Args, kwargs: Kwargs) -> None:
        with suppress(casstore.Miss, casstore.InvalidInput):
            self._store.remove(self.name, self._description(args, kwargs))

    def __repr__(self) -> str:
        return f"Memorized(func={self.func!r}, location={self._store.root})"

    def __casstore_describe__(self) -> object:
        return self._cached

    def __deepcopy__(self, _: object) -> "Memorized":
        return copy.copy(self)

    def __reduce__(self) -> Any:
        """Go by name if it leads here, as it does after a decorator."""
        found: Any = inspect.getmodule(self.func)
        for part in getattr(self.func, "__qualname__", "").split("."):
            found = getattr(found, part, None)
        if found is self and self.func.__module__ != "__main__":
            return self.func.__qualname__
        func = self.uncached if found is self else self.func
        return Memorized, (self._store, func, self.ignore, self._is_valid)

    @property
    def uncached(self) -> Any:
        """A copy of the function that a worker can be sent, as a cached function has."""
        return self._cached.uncached


class _UnlessUnkeyed(NamedTuple):
    """Leaves its block if an argument of this function has no key. joblib takes almost any."""

    name: str

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: object, _: object) -> bool:
        is_unkeyed = (
            isinstance(error, casstore.InvalidInput) and f" of {self.name}: " in error.reason
        )
        if is_unkeyed and self.name not in _told:
            _told.add(self.name)
            _log.warning("%s is not cached: %s", self.name, error)
        return is_unkeyed


class Shelved:
    """Stands for a stored result. It is small, and pickles by reference."""

    def __init__(self, store: casstore.Store, returned: Any) -> None:
        self._store, self._returned = store, returned

    def get(self) -> Any:
        if self._returned is None:
            raise casstore.Miss("the shelved result was cleared")
        return self._returned.value()

    def clear(self) -> None:
        if self._returned:
            artifact = self._returned.artifact
            refs = self._store.iter_refs(artifact.name, exact=True)
            _remove(self._store, (each for each in refs if each.key == artifact.key))
        self._returned = None


def _is_the_users(func: Any) -> bool:
    """To cache a library's function as the user's own would trace all that library's code."""
    function = inspect.unwrap(getattr(func, "__func__", func))
    file = function.__code__.co_filename if inspect.isfunction(function) else "-packages/"
    return "-packages/" not in file and not file.startswith(sysconfig.get_path("stdlib"))


def _call(function: Callable[..., Any], /, *args: Any, **arguments: Any) -> Any:
    """`arguments` are by their parameters' names, if it has a signature."""
    if signature := _signature_of(function):
        bound = inspect.BoundArguments(signature, arguments)
        args, arguments = bound.args, bound.kwargs
    return function(*args, **arguments)


def _signature_of(func: Any) -> inspect.Signature | None:
    with suppress(ValueError):
        return inspect.signature(func)
    return None


def _parameters_for(ignore: list[str], func: Any) -> list[str]:
    """joblib has `*` and `**` for the parameters that take all other arguments."""
    parameters = inspect.signature(func).parameters.values() if ignore else ()
    starred = {str(each).partition(each.name)[0]: each.name for each in parameters}
    return [starred.get(each, each) for each in ignore]


def _remove(store: casstore.Store, refs: Iterable[Any]) -> None:
    for ref in [each for each in refs if not each.pinned]:
        with suppress(casstore.Miss):
            store.remove(ref.name, casstore.Description(ref.text))
