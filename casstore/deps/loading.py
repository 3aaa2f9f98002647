"""What is loaded, and whether a module's file may have changed since it was imported."""

import gc
import os
import sys
import time
import types
from collections.abc import Mapping
from contextlib import suppress
from functools import cache, lru_cache
from importlib.machinery import EXTENSION_SUFFIXES
from typing import Any

Scope = dict[str, Any]
"""A module's globals."""

LAZY_IMPORT = getattr(types, "LazyImportType", None)  # from Python 3.15

_COMPILED = tuple(EXTENSION_SUFFIXES)
_noticed: dict[str, tuple[object, int]] = {}
"""For each module, its spec, which a reload replaces, and a time by which it had been loaded."""
_count = 0


def attributes_of(value: Any) -> Scope:
    """Return an instance's own attributes, without running any of its code."""
    try:
        found = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found if type(found) is dict else {}


def loaded(name: str) -> Scope | None:
    """Return a module's globals. `vars` would make a lazy module load."""
    return None if (module := sys.modules.get(name)) is None else attributes_of(module)


def by_package() -> Mapping[str, list[str]]:
    """Return the names of the loaded modules. Every build asks, and there may be thousands."""
    return _by_package(tuple(sys.modules))


@lru_cache(maxsize=1)
def _by_package(names: tuple[str, ...]) -> Mapping[str, list[str]]:
    found: dict[str, list[str]] = {}
    for name in names:
        found.setdefault(name.partition(".")[0], []).append(name)
    return found


def compiled_in(package: str) -> list[str]:
    """Return the compiled modules of a package that are loaded."""
    files = ((name, (loaded(name) or {}).get("__file__")) for name in by_package().get(package, ()))
    return [name for name, file in files if type(file) is str and file.endswith(_COMPILED)]


def target_of(lazy: object) -> tuple[str, ...]:
    """Return the module that a `lazy import` will load, and the attributes that it will take.

    Only the collector is shown them. The first has names to import, or else binds a package.
    """
    source, *taken = (it for it in gc.get_referents(lazy) if type(it) in (str, tuple, LAZY_IMPORT))
    if type(source) is LAZY_IMPORT:
        return *target_of(source), *taken
    return (source if taken else source.partition(".")[0],)


def stands_for(value: object, target: tuple[str, ...]) -> bool:
    """Say whether a value is the lazy import of a target, or what that has given."""
    if type(value) is LAZY_IMPORT:
        return target_of(value) == target
    found: object = sys.modules.get(target[0], target)
    for name in target[1:]:
        found = attributes_of(found).get(name, target)
    return found is value


def notice_imports() -> None:
    """Call this early and often: Python keeps no record of when it has loaded a module."""
    global _count
    if len(sys.modules) != _count:
        _count = len(sys.modules)
        for name in sys.modules.keys() - _noticed.keys():
            loaded_by(name)


def loaded_by(name: str) -> int:
    """Return the time at which this import of a module was first noticed."""
    spec = (loaded(name) or {}).get("__spec__")
    if name not in _noticed or _noticed[name][0] is not spec:
        _noticed[name] = spec, time.time_ns()
    return _noticed[name][1]


def has_changed_since_import(name: str, path: str) -> bool:
    with suppress(OSError):
        return name in sys.modules and os.stat(path).st_ctime_ns > loaded_by(name)
    return False


def is_newer_than_the_process(path: str) -> bool:
    with suppress(OSError):
        return os.stat(path).st_ctime > _process_start()
    return False


@cache
def _process_start() -> float:
    with suppress(OSError), open("/proc/self/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[19])
        age = time.clock_gettime(time.CLOCK_BOOTTIME) - ticks / os.sysconf("SC_CLK_TCK")
        return time.time() - age
    return time.time() - time.process_time()


def unknown(name: str) -> str:
    """Return what stands for a module that is no longer on disk. No other process says the same."""
    return f"changed after its import #{loaded_by(name):x}"
