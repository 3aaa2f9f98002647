"""Where in the loaded program a name leads, found without running any of it."""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sized
from functools import lru_cache
from inspect import CO_OPTIMIZED
from operator import attrgetter, call, is_
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ..loading import Scope, attributes_of
from .project import Project
from .syntax import nested_in

MISSING: Any = object()

_CODE = attrgetter("__code__")
_WRAPPERS = 64  # objects to search for the function under a stack of decorators
_DATA = (type, ModuleType, str, int, float, bytes, dict, list, tuple, set, frozenset, type(None))
_QUESTION = re.compile(r"(\w+) ((?:[\w-]+(?:\.[\w-]+)*)?):([^ :]*)(?: ([^ ]+))?")


class Place(NamedTuple):
    """The subject of a question about code, as in `value helpers:CONFIG.size`."""

    module: str
    """That of the cached function is empty."""
    path: tuple[str, ...] = ()
    names: tuple[str, ...] = ()

    def question(self, kind: str) -> str:
        return f"{kind} {self.module}:{'.'.join(self.path)} {','.join(self.names)}".rstrip()

    @staticmethod
    @lru_cache(maxsize=8192)
    def parse(question: str) -> "tuple[str, Place]":
        """Return a question's kind and place. The kind is empty if it is malformed."""
        if not (found := _QUESTION.fullmatch(question)) or found[2].count(".") > 32:
            return "", Place("")
        kind, module, path, names = found.groups("")
        return kind, Place(module, _split(path, "."), _split(names, ","))


def _split(text: str, separator: str) -> tuple[str, ...]:
    return tuple(text.split(separator)) if text else ()


class Guards:
    """Remembers some look-ups, and says quickly whether each still gives that very object."""

    def __init__(self) -> None:
        self._made: dict[object, tuple[Callable[[Any], Any], Any, Any]] = {}
        self._columns: tuple[Any, ...] = ()

    def get(self, getter: Callable[[Any], Any], key: Any) -> Any:
        value, self._columns = getter(key), ()
        self._made.setdefault((getter, key if type(key) is str else id(key)), (getter, key, value))
        return value

    def member(self, namespace: Mapping[str, Any], name: str) -> Any:
        if (value := self.get(namespace.get, name)) is None:
            return None if self.get(namespace.__contains__, name) else MISSING
        return value

    def size(self, namespace: Sized) -> None:
        size = len(namespace)
        self.get(lambda each: len(each) == size, namespace)

    def update(self, other: "Guards") -> None:
        self._made.update(other._made)
        self._columns = ()

    def hold(self) -> bool:
        if not (columns := self._columns):
            columns = self._columns = tuple(zip(*self._made.values(), strict=True)) or ((),) * 3
        getters, keys, values = columns
        return all(map(is_, map(call, getters, keys), values))


def members_of(value: Any, name: str) -> Mapping[str, Any]:
    """Return the namespace in which a value has a part, if taking that part is a plain look-up."""
    if (kind := type(value)) is dict:
        return value  # type: ignore[no-any-return]
    if issubclass(kind, type):
        return vars(value)  # type: ignore[no-any-return]
    is_plain = not hasattr(kind, name) and type(kind.__getattribute__) is not FunctionType
    return attributes_of(value) if is_plain else {}


def find(scope: Scope, path: tuple[str, ...], guards: Guards) -> Any:
    """Return what a path leads to, or `MISSING`."""
    value: Any = scope
    for name in path:
        if (value := guards.member(members_of(value, name), name)) is MISSING:
            break
    return value


def path_of(qualified_name: str) -> tuple[str, ...]:
    """Return the attributes that lead to a definition, or to the function that it is local to."""
    parts = qualified_name.split(".")
    named = parts[: next((at for at, part in enumerate(parts) if part[:1] == "<"), None)]
    return tuple(
        f"_{owner.lstrip('_')}{name}" if owner and name[:2] == "__" != name[-2:] else name
        for owner, name in zip(["", *named], named, strict=False)
    )


def qualified_name(function: FunctionType) -> str:
    """`wraps` gives a function another's name, and `%autoreload` gives its code a made-up one."""
    name = function.__code__.co_qualname
    return function.__qualname__ if "__autoreload" in name else name


def functions_in(member: Any) -> Iterator[FunctionType]:
    """Yield the functions that a member is or wraps, however its decorators hold them."""
    queue = [member]
    for value in queue:
        if type(value) is FunctionType:
            yield value
            inner = [*vars(value).values(), *map(_contents, value.__closure__ or ())]
        elif issubclass(type(value), property):
            inner = [value.fget, value.fset, value.fdel]
        elif issubclass(type(value), staticmethod | classmethod):
            inner = [value.__func__]
        else:
            inner = [] if issubclass(type(value), _DATA) else [*attributes_of(value).values()]
        for each in inner:
            if len(queue) < _WRAPPERS and not issubclass(type(each), _DATA):
                queue += [] if any(each is other for other in queue) else [each]


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return None


def defined(scope: Scope, path: tuple[str, ...], guards: Guards) -> list[CodeType]:
    """Return the code that a module has under a name: one function's, or a property's several."""
    return [
        guards.get(_CODE, function)
        for function in functions_in(find(scope, path, guards))
        if function.__globals__ is scope
        and "<" not in (name := qualified_name(function))
        and path_of(name) == path
    ]


def definitions(scope: Scope, path: tuple[str, ...], guards: Guards) -> list[CodeType]:
    """Like `defined`, and the path may go on to a function within a function."""
    for end in range(1, len(path) + 1):
        if not issubclass(type(find(scope, path[:end], guards)), type):
            inner = (each for top in defined(scope, path[:end], guards) for each in nested_in(top))
            return (
                [each for each in inner if inner_path(each, path[:end]) == path]
                if path[end:]
                else defined(scope, path, guards)
            )
    return []


def inner_path(code: CodeType, top: tuple[str, ...]) -> tuple[str, ...]:
    """Return the path of the named function that some code is, or is a part of, within `top`."""
    inside = code.co_qualname.partition(".<locals>.")[2].replace(".<locals>", "").split(".")
    is_function = code.co_flags & CO_OPTIMIZED and all(map(str.isidentifier, inside))
    return (*top, *inside) if is_function else top


def place_of_code(
    project: Project, code: CodeType, name: str, scope: Scope, guards: Guards
) -> Place | None:
    """Return the definition that holds some code, if its qualified `name` still leads there."""
    if (module := project.module_of(scope)) is None or not (path := path_of(name)):
        return None
    is_there = any(each is code for top in defined(scope, path, guards) for each in nested_in(top))
    return Place(module, path) if is_there else None


def place_of(project: Project, thing: Any, guards: Guards) -> Place | None:
    """Return where one of the project's functions or classes is, if its name alone says which."""
    if type(thing) is not FunctionType:
        own = thing.__module__ in (project.module, "__mp_main__" * (project.module == "__main__"))
        module = "" if own else thing.__module__.replace("__mp_main__", "__main__")
        scope, path = project.scope_of(module), path_of(name := thing.__qualname__)
        guards.get(sys.modules.get, module)
        _restore(project, scope, name, thing)
        is_there = scope is not None and path and find(scope, path, guards) is thing
        return Place(module, path) if is_there else None
    code, name, scope = guards.get(_CODE, thing), qualified_name(thing), thing.__globals__
    _restore(project, scope, name, thing)
    place = place_of_code(project, code, name, scope, guards)
    if not place or "<" not in name:
        return place
    # In its own module, the function round it may be a whole script's `main`.
    inner = (each for top in defined(scope, place.path, guards) for each in nested_in(top))
    return place if place.module and sum(each.co_qualname == name for each in inner) == 1 else None


def _restore(project: Project, scope: Scope | None, name: str, thing: Any) -> None:
    """Give a definition its name back. cloudpickle sends only the globals that code names."""
    if scope is project.scope and project.is_a_copy and name.isidentifier():
        scope.setdefault(name, thing)
