"""The static walk: all the code and the values that some functions can reach, without running them.

It follows globals, closures and imports. A class, or a module that is used as a value, gives up
only the members whose names some reached code mentions, so an unrelated one changes nothing.
"""

import dataclasses
import enum
import importlib
import importlib.util
import os
import sys
from collections import deque
from collections.abc import Callable, Collection, Iterable
from contextlib import suppress
from functools import partial
from operator import call, is_
from types import CodeType, FunctionType, ModuleType
from typing import Any

from ..local.store import LocalStore
from ..model.canonical import encode
from ..posix.interrupts import calling_out
from .project import Project, Scope, name_of, package_of
from .syntax import nested_in, syntax_of
from .uses import Import, Use, uses_of
from .values import Skip, Values, digest, innermost, is_constant, only_adds

LOOKUPS = {
    "getattr",
    "attrgetter",
    "methodcaller",
    "vars",
    "__dict__",
    "getmembers",
    "eval",
    "exec",
}
"""Code that mentions one of these can reach a member without naming it."""

_PROTOCOLS = {
    "read",
    "readline",
    "readinto",
    "write",
    "seek",
    "tell",
    "flush",
    "close",
    "keys",
    "items",
    "values",
    "get",
}
_SCOPE_LOOKUPS = {"globals", "eval", "exec"}
_NOT_RANDOM = {
    "Random",
    "SystemRandom",
    "default_rng",
    "Generator",
    "RandomState",
    "SeedSequence",
    "PCG64",
    "MT19937",
    "Philox",
    "SFC64",
}
_TORCH_RANDOM = {"rand", "randn", "randint", "randperm"}


class Walk:
    """The facts that `roots` depend on, and the further code that `questions` name.

    A question is `code MODULE:NAME`, `module MODULE`, `data MODULE` (all but its functions) or
    `attribute NAME`, where the function's own module is empty, and `*` is every attribute.
    """

    def __init__(
        self,
        project: Project,
        store: LocalStore | None,
        entry: FunctionType,
        ignore: Collection[str],
        roots: Iterable[Any],
        questions: Iterable[str] = (),
    ) -> None:
        self._project, self._store, self._entry, self._ignore = project, store, entry, ignore
        self.values = Values(project, store, entry)
        self.facts: dict[str, str] = {}
        self.unseen: list[str] = []
        self.codes: set[CodeType] = set()
        self.names: set[str] = set()
        """Every global and attribute that the code mentions."""
        self.helper_names: set[str] = set()
        """The same, without the cached function's own."""
        self.literals: set[str] = set()
        self.variables: set[str] = set()
        self.modules: dict[str, Scope] = {}
        """The project's modules that are used as values, so that any member may be looked up."""
        self.written: set[str] = set()
        """The labels of the globals that the code assigns to."""
        self.has_unreached_methods = self.catches_errors = False
        self._guards: list[tuple[Callable[[Any], Any], Any, Any]] = []
        self._volatile: list[tuple[Any, Skip | None, str]] = []
        self._members: list[tuple[str, Callable[[], None]]] = []
        self._seen: dict[tuple[str, int], Any] = {}
        self._random: set[str] = set()
        self._scopes: dict[str, Scope] = {}
        self.values.found.update({id(root): root for root in (entry, *roots)})
        self._run()
        for question in sorted(questions):  # `data` and `module` come last, when more is known
            self._ask(*question.split(" ", 1))
            self._run()
        if self._random and not any("seed" in name for name in self.names):
            self.unseen += [
                f"{name} draws from a global random generator" for name in sorted(self._random)
            ]
        self.text = encode(self.facts)
        self._getters, self._keys, self._expected = zip(*self._guards, strict=True)

    def is_current(self) -> bool:
        """Say whether a new walk would find the same, at a small fraction of its cost."""
        if not all(map(is_, map(call, self._getters, self._keys), self._expected)):
            return False
        values = Values(self._project, self._store, self._entry) if self._volatile else self.values
        same = all(values.answer(value, skip) == answer for value, skip, answer in self._volatile)
        return same and (values is self.values or values.found.keys() <= self.values.found.keys())

    def _run(self) -> None:
        while True:
            pending = deque(
                thing
                for key, thing in self.values.found.items()
                if ("thing", key) not in self._seen
            )
            for thing in pending:
                self._seen["thing", id(thing)] = thing
                if type(thing) is FunctionType:
                    self._function(thing)
                else:
                    self._class(thing) if isinstance(thing, type) else self._module(vars(thing))
            everything = "*" in self.names or not LOOKUPS.isdisjoint(self.names)
            members, self._members = self._members, []
            reached = False
            for name, visit in members:
                if name.removeprefix(".") in self.names or (everything and name.startswith(".")):
                    visit()
                    reached = True
                else:
                    self._members.append((name, visit))
            if not (pending or reached):
                self.has_unreached_methods = any(name.startswith(".") for name, _ in self._members)
                return

    def _note(self, name: str, answer: str) -> None:
        """Two things can have one name, as lambdas do, or a class and its redefinition."""
        number = 1
        while (
            self.facts.setdefault(name if number == 1 else f"{name} ({number})", answer) != answer
        ):
            number += 1

    def _guard(self, getter: Callable[[Any], Any], key: Any) -> Any:
        self._guards.append((getter, key, value := getter(key)))
        return value

    # Code

    def _function(self, function: FunctionType) -> None:
        code, scope = self._guard(partial(getattr, function), "__code__"), function.__globals__
        uses, syntax = uses_of(code), syntax_of(function)
        if function is not self._entry:
            self._note(f"code {self.values.label(function)}", digest(syntax.digest))
            self.helper_names |= uses.names
        self.codes.update(nested_in(code))
        self.catches_errors |= uses.catches_errors
        self.literals |= uses.strings
        self.variables |= uses.variables
        self.names |= uses.names | {text for text in uses.strings if text.isidentifier()}
        self.written |= {
            self._label(scope, name) for where, name in uses.writes if where == "global"
        }
        self._scopes[name_of(scope)] = scope
        for use in uses.reads:
            if use.scope == "global":
                self._global(scope, use, own=function is self._entry)
        for statement in uses.imports:
            self._import(scope, statement)
        if not _SCOPE_LOOKUPS.isdisjoint(use.name for use in uses.reads):
            self.modules[name_of(scope)] = scope

    def _label(self, scope: Scope, name: str) -> str:
        return self._project.label(name_of(scope), name)

    def _global(self, scope: Scope, use: Use, *, own: bool = False) -> None:
        value, label = self._guard(scope.get, use.name), self._label(scope, use.name)
        if use.name not in scope:
            return  # it is a builtin, or is not defined yet
        steps = list(self.values.follow(value, use.attributes))
        for holder, name in steps:
            label = (
                self._label(holder, name) if isinstance(value, ModuleType) else f"{label}.{name}"
            )
            value = self._guard(holder.get, name)
        rest = use.attributes[len(steps) :]
        if isinstance(value, ModuleType) and self._project.owns(vars(value)) and rest:
            self._guard(vars(value).get, rest[0])
            self._import(vars(value), Import(f"{value.__name__}.{rest[0]}", ()), optional=True)
        self._note_randomness(value, rest)
        if only_adds(value, rest):
            self.written.add(label)
        elif value is not os.environ:
            self._value(label, value, own=own)

    def _note_randomness(self, value: Any, attributes: tuple[str, ...]) -> None:
        if isinstance(value, ModuleType):
            name = ".".join([value.__name__, *attributes])
            module, _, function = name.rpartition(".")
            if (module in ("random", "numpy.random") and function not in _NOT_RANDOM) or (
                module == "torch" and function in _TORCH_RANDOM and "Generator" not in self.names
            ):
                self._random.add(name)

    def _value(self, label: str, value: Any, *, own: bool = False) -> None:
        if (label, id(value)) in self._seen:
            return
        skip = skipped(label, self._ignore if own else {*self._ignore, *self.values.ignored})
        if skip is None:
            return
        self._seen[label, id(value)], refused = value, len(self.values.refused)
        self._note(f"value {label}", answer := self.values.answer(value, skip))
        self.unseen += [f"global {label}: {why}" for why in self.values.refused[refused:]]
        if type(value) is FunctionType and not value.__closure__ and not value.__kwdefaults__:
            self._guard(partial(getattr, value), "__kwdefaults__")
            if is_constant(self._guard(partial(getattr, value), "__defaults__")):
                return
        if not is_constant(value):
            self._volatile.append((value, skip, answer))

    def _import(self, scope: Scope, statement: Import, *, optional: bool = False) -> None:
        """Follow an import that is inside a function. A library is noted, and not imported."""
        name = statement.module
        with suppress(ImportError, ValueError):
            name = importlib.util.resolve_name(name, scope.get("__package__"))
        if not self._project.owns_module(package_of(name)):
            self.values.libraries.add(package_of(name))
        elif (module := self._load(name)) is None:
            if not optional:
                self._note(f"value {name}", "cannot be imported")
        elif not statement.names:
            packages = [name.rsplit(".", n)[0] for n in range(name.count(".") + 1)]
            self.values.found.update(
                {id(sys.modules[each]): sys.modules[each] for each in packages}
            )
        else:
            for member in statement.names:
                if member not in vars(module):
                    self._load(f"{name}.{member}")
                self._global(vars(module), Use("global", member, ()))

    def _load(self, name: str) -> ModuleType | None:
        if name not in sys.modules:
            with suppress(Exception, SystemExit):  # the function will report it, if it gets there
                calling_out(importlib.import_module, name)
        module: ModuleType | None = self._guard(sys.modules.get, name)
        return module

    # Namespaces

    def _module(self, scope: Scope) -> None:
        self.modules[name_of(scope)] = scope
        self._guard(len, scope) if len(scope) < 256 else None
        for name in sorted(scope):
            if not _is_special(name):
                self._members.append((name, partial(self._global, scope, Use("global", name, ()))))
        if "__getattr__" in scope:
            self._global(scope, Use("global", "__getattr__", ()))

    def _class(self, kind: type) -> None:
        label, members = self.values.label(kind), vars(kind)
        self._guard(len, members)
        self._note(f"code {label}", self.values.answer([kind.__bases__, type(kind), _fields(kind)]))
        # A library calls the methods of its subclasses by names that the project never mentions.
        inherits = any(
            base.__module__ not in _PLAIN_BASES and not self.values.is_ours(base)
            for base in kind.__mro__
        )
        for name in sorted(members):
            value = self._guard(members.get, name)
            visit = partial(self._value, f"{label}.{name}", value)
            if (function := innermost(value)) is None:
                if not _is_special(name) and not isinstance(value, kind) and not _is_field(value):
                    visit() if not callable(value) else self._members.append((f".{name}", visit))
            elif name.startswith("_") and not self._is_written_by_hand(function):
                continue
            elif inherits or _is_special(name) or name in _PROTOCOLS:
                visit()
            else:
                self._members.append((f".{name}", visit))
        self._members.append(
            (
                "__subclasses__",
                lambda: self._value(f"{label}.__subclasses__", kind.__subclasses__()),
            )
        )

    def _is_written_by_hand(self, function: FunctionType) -> bool:
        """The methods that `dataclass` and its kin generate differ between Pythons."""
        generated = (
            function.__code__.co_qualname.startswith("__create_fn__")
            or "generated" in function.__code__.co_filename[:20]
        )
        return self._project.owns(function.__globals__) and not generated

    def _ask(self, kind: str, subject: str) -> None:
        if kind == "attribute":
            self.names.add(subject)
            return
        name, _, member = subject.partition(":")
        scope = (
            self._project.scope if not name else self.modules.get(name) or self._scopes.get(name)
        )
        if (
            scope is None
            and self._project.owns_module(package_of(name))
            and (module := self._load(name))
        ):
            scope = vars(module)
        if scope is None:
            self._note(f"value {name}", "cannot be imported")
        elif kind == "code":
            self._global(scope, Use("global", member, ()))
        else:
            self._whole_module(scope, functions=kind == "module")

    def _whole_module(self, scope: Scope, *, functions: bool) -> None:
        names = sorted(name for name in scope if not _is_special(name))
        defined = {name: inner for name in names if (inner := innermost(scope[name]))}
        self._note(
            f"value {self._label(scope, '*')}",
            digest(ascii([(n, f.__qualname__) for n, f in defined.items()])),
        )
        self._guard(len, scope) if len(scope) < 256 else None
        for name in defined:
            self._global(scope, Use("global", name, ())) if functions else self._guard(
                scope.get, name
            )
        self._run()
        for name in names:
            # A script's other variables are mostly its results, and a notebook's its history.
            is_input = (
                name_of(scope) != "__main__"
                or name.isupper()
                or name in self.names
                or isinstance(scope[name], type)
            )
            if (
                is_input
                and name not in defined
                and self._label(scope, name) not in self.written
                and not isinstance(scope[name], ModuleType)
            ):
                self._global(scope, Use("global", name, ()))


_PLAIN_BASES = {"builtins", "abc", "typing"}


def skipped(label: str, ignore: Iterable[str]) -> Skip | None:
    """Return the fields that `ignore` leaves out of a variable, or None if that is all of it."""
    skip: Skip = {}
    parts = label.split(".")
    for entry in ignore:
        wanted = entry.removeprefix("global:").split(".")
        for start in (
            range(len(parts)) if entry.startswith("global:") else ()
        ):  # the module is optional
            shared = min(len(wanted), len(parts) - start)
            if wanted[:shared] == parts[start : start + shared]:
                if len(wanted) == shared:
                    return None
                add_field(skip, wanted[shared:])
    return skip


def add_field(skip: Skip, path: list[str]) -> None:
    for name in path[:-1]:
        if (skip := skip.setdefault(name, {})) is None:
            return
    skip[path[-1]] = None


def _is_special(name: str) -> bool:
    return (name.startswith("_") and name.endswith("_")) or name.startswith(
        ("_abc_", "_is_", "_member_", "_field")
    )


def _is_field(value: Any) -> bool:
    return (
        type(value).__name__ in ("member_descriptor", "getset_descriptor", "_tuplegetter")
        or type(value).__module__ == "enum"
    )


def _fields(kind: type) -> Any:
    """Return what a class declares in a form that a library turns into code."""
    if issubclass(kind, enum.Enum):
        return [(name, member.value) for name, member in kind.__members__.items()]
    if dataclasses.is_dataclass(kind):
        fields = [
            [
                each.name,
                each.compare,
                each.repr,
                *(
                    None if part is dataclasses.MISSING else [part]
                    for part in (each.default, each.default_factory)
                ),
            ]
            for each in dataclasses.fields(kind)
        ]
        return [
            fields,
            [
                getattr(vars(kind).get("__dataclass_params__"), name, None)
                for name in ("eq", "order", "frozen")
            ],
        ]
    if declared := vars(kind).get("__pydantic_fields__"):
        return [
            [name, each.annotation, each.default, each.default_factory, each.alias, each.metadata]
            for name, each in declared.items()
        ]
    if declared := vars(kind).get("__attrs_attrs__"):
        return [[each.name, each.default, each.converter, each.validator] for each in declared]
    return (
        [getattr(kind, "_fields", None), getattr(kind, "_field_defaults", None)]
        if issubclass(kind, tuple)
        else None
    )
