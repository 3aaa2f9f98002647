"""Follows the code that one build runs, and reads each value that it names before it runs.

A function that starts is heard once. Its globals are followed through the project's modules, to
the part that it takes. A class, or a module that is used as a value, is then *in play*: it gives up
the members whose names any code mentions. All threads of the build come here, and take no lock.
"""

import ast
import builtins
import os
import re
import sys
import threading
import time
from collections.abc import Collection, Iterable
from contextlib import suppress
from functools import cached_property, partial
from importlib.util import resolve_name
from inspect import CO_OPTIMIZED
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .. import unseen
from ..arguments.describer import Values
from ..arguments.skips import fields_in, skipped
from ..arguments.variables import Shapes, Variables
from ..code import clock
from ..code.classes import counted_members, grows, is_field, is_generated, is_special
from ..code.meaning import only_logged
from ..code.places import MISSING, Guards, Place, find, members_of, path_of, place_of
from ..code.project import Project, name_of
from ..code.statements import EVERY
from ..code.syntax import nested_in, tree_of
from ..code.uses import KEY, Use, arguments_in, looks_up_members, uses_of
from ..code.writes import MUTATORS, writes_of
from ..fillings import lazy_imports, warmings
from ..inspection import innermost, only_adds
from ..known import holds_a_connection, is_no_input
from ..libraries import ABSENT, package_of
from ..loading import LAZY_IMPORT, Scope, attributes_of, loaded, stands_for, target_of
from ..program import Moment
from ..reading import Reading
from ..world.habits import makes_sure_of_a_folder
from .findings import Class, Findings, Memoized, Property

_INLINES_SUBSCRIPTS = sys.version_info < (3, 12)  # it runs a `__getitem__` past the hook
_METHODS = (staticmethod, classmethod, property, cached_property)


class CodeCollector(Findings):
    def __init__(self, now: Moment, ignore: Collection[str]) -> None:
        super().__init__(now, ignore)
        self._unheard: dict[int, FunctionType] = {}
        """Functions that may run at any time now, and would not be heard."""
        self._module_count = len(self.preloaded)
        self._importing: list[tuple[int, Any]] = []
        self._first_names: dict[int, frozenset[str]] = {}
        self._by_value: dict[object, Reading] = {}
        self._shapes: Shapes = {}
        self._first_members: dict[int, str] = {}

    # Code

    def heard(self, code: CodeType, scope: Scope) -> bool:
        """Note code that is about to run, and say whether that need not be heard of again."""
        spec = scope.get("__spec__")
        is_body = code.co_name == "<module>" and code.co_filename == scope.get("__file__")
        if is_body and _is_initializing(spec) and (module := self.project.module_of(scope)):
            self.imported.setdefault(module, set())
            self.mentions.sources.add(code.co_filename)
            self._importing.append((threading.get_ident(), spec))
            return True
        if self.is_importing():  # the values that it names are not yet what a look-up would find
            if code.co_flags & CO_OPTIMIZED:
                self.use(code, scope, at_import=True)
            return False
        if len(sys.modules) != self._module_count:
            self.settle()
        if self.holders and any(self.filling_functions()):
            self.for_fills.add(id(code))
        self.use(code, scope)
        return True

    def is_importing(self) -> bool:
        if self._importing:
            self._importing = [each for each in self._importing if _is_initializing(each[1])]
        return any(thread == threading.get_ident() for thread, _ in self._importing)

    def use(
        self, code: CodeType, scope: Scope, *, is_watched: bool = True, at_import: bool = False
    ) -> list[Any]:
        """Read all that a function names, and return the functions and classes among that."""
        done = self.at_import if at_import else self.ran
        module, path = self.project.module_of(scope), path_of(code.co_qualname)
        if is_generated(code) or (path and self._skip(Place(module or "", path)) is None):
            return []
        uses, is_parsed = uses_of(code), id(code) not in self.unparsed
        if id(code) in done and is_watched:
            return self.leads[id(code)]
        self._names_before(scope)
        leads: list[Any] = []
        if module is not None and path and id(code) not in self.covered:
            leads += self._own_definition(code, scope, Place(module, path), at_import)
        logged = only_logged(code, scope) if is_parsed else ()
        for use in uses.reads:
            if use.scope == "global" and use.name not in logged:
                leads += self.follow(scope, (use.name, *use.attributes), at_import)
            elif use.scope == "import":
                leads += self._follow_import(use, scope, at_import)
        for name in uses.modules:
            self._follow_import(Use("import", name, ("__name__",)), scope, at_import)
        for text in uses.strings if "query" in uses.names or "eval" in uses.names else ():
            for name in re.findall(r"(?<!\w)@(\w+)", text):  # as pandas finds it
                leads += self.follow(scope, (name,), at_import)
        if any(use[:2] == ("global", "globals") for use in uses.reads):
            self.enter_module(scope)
            if module is not None and not at_import:  # it may be about to add some
                every = Place(module, (), (EVERY,)).question("members")
                self._first_members.setdefault(id(scope), self.now.answer(every))
        is_watched |= code is self.now.reader.entry.__code__
        leads += self.mention(self.mentions.add(uses, is_watched=is_watched), at_import)
        if is_parsed:
            self._read_tree(code, scope, at_import)
        for kind, name in () if at_import else uses.writes:
            if kind == "global":
                self._watch_for_changes(scope, name)
        self.mentions.sources.add(code.co_filename)
        self.leads[id(code)], done[id(code)] = leads, (code, scope)
        while self._unheard and not at_import:
            if self.project.owns((getter := self._unheard.popitem()[1]).__globals__):
                self.use(getter.__code__, getter.__globals__)
        return leads

    def _own_definition(
        self, code: CodeType, scope: Scope, place: Place, at_import: bool
    ) -> list[Any]:
        """A function's defaults and decorators count, and so does a method's class."""
        if at_import and place.module not in self.preloaded:
            return []
        owner = find(scope, place.path[:-1], Guards())
        if "<" in code.co_qualname or place.path[-1] not in members_of(owner, place.path[-1]):
            return []
        if issubclass(type(owner), type):
            self._enter_class(owner)
        if id(owner) not in self.named:
            self.strays.add(id(code))
        return _things(self.ask(place, is_named=False))

    def _read_tree(self, code: CodeType, scope: Scope, at_import: bool) -> None:
        uses, mentions = uses_of(code), self.mentions
        values = (scope.get(name) for name in uses.names)
        is_aliased = any(each is time.time or each is time.time_ns for each in values)
        if (
            not at_import
            and (is_aliased or clock.NAMES & uses.names)
            and (tree := tree_of(code, scope))
        ):
            mentions.clock |= clock.uses_in(tree, scope)
        if {"mkdir", "makedirs"} & uses.names and (tree := tree_of(code, scope)):
            mentions.makes_sure_of_a_folder |= makes_sure_of_a_folder(ast.unparse(tree))
        mentions.looks_up_members |= looks_up_members(code, scope)
        named = {(use.name, *use.attributes)[-1] for use in uses.reads}
        named |= {each.co_name for each in nested_in(code)}
        for callee, name in arguments_in(code, scope):
            if name in named or name in code.co_varnames[: code.co_argcount]:
                mentions.passed.update({name} & named)
                if self._is_of_a_library(scope.get(callee), code, callee):
                    mentions.handed_over.add(name if name in named else EVERY)
        may_write = uses.stores or "setattr" in uses.names or MUTATORS & uses.names
        if may_write and (tree := tree_of(code, scope)):
            owner = "".join(path_of(code.co_qualname)[-2:-1])
            self.writes[id(code)] = writes = writes_of(tree, owner)
            lines = {code.co_firstlineno + each for each in writes.lines}
            for each in nested_in(code) if lines else ():
                self.holders.setdefault(id(each), (id(code), lines))

    def _is_of_a_library(self, value: Any, code: CodeType, name: str) -> bool:
        if value is None:  # it may have been imported in the function
            return name in code.co_varnames and name in code.co_names
        if type(value) is LAZY_IMPORT:
            return self.project.is_a_library(target_of(value)[0])
        if issubclass(type(value), ModuleType):
            return self.project.is_a_library(name_of(attributes_of(value)))
        is_code = type(value) is FunctionType or issubclass(type(value), type)
        return self.project.is_a_library((value if is_code else type(value)).__module__)

    # Names

    def follow(self, scope: Scope, path: tuple[str, ...], at_import: bool = False) -> list[Any]:
        """Read a global, with the attributes and keys that are taken from it at once."""
        name, rest, module = path[0], path[1:], self.project.module_of(scope)
        value = scope.get(name, MISSING)
        if value is MISSING and name in vars(builtins):
            self.builtins[module or ""].update([name] * (module is not None))
            return []
        if value is os.environ or name.startswith(KEY) or name == "__dict__":
            return []
        if target := _lazy_target(scope, name):
            return self._follow_target(scope, path, target, at_import)
        if rest[-1:] == ("__name__",) and not issubclass(type(value), ModuleType):
            rest = rest[:-1]
        steps, part = _plain_steps(self.project, value, rest)
        for depth in range(len(steps)):  # a fresh process has no part of what a build has filled in
            whole = Place(module or "", (name, *steps[:depth]))
            if self.now.program.was_filled(whole.question("value")):
                steps, part = _plain_steps(self.project, value, rest[:depth])
                break
        self.mentions.add_draw(part, rest[len(steps) :])
        if only_adds(part, rest[len(steps) :]):
            if not at_import:
                self._watch_for_changes(scope, name, steps, part)
            return []
        reading = None
        if module and module not in self.preloaded and not _is_source(scope):
            self.imported.setdefault(module, set())  # importing it has run no Python code
        if module and at_import and module in self.imported:
            self.imported[module].add(name)
        elif module is not None:
            reading = self.ask(Place(module, (name, *steps)), at_import=at_import)
        elif part is not MISSING:
            self.take_nameless(part)
        leads, rest = _things(reading), rest[len(steps) :]
        if value is MISSING or (reading and self.answers[reading.question] == ABSENT):
            leads += self._follow_lazy(scope, path, at_import)
        if issubclass(type(part), ModuleType):
            leads += self._follow_module(attributes_of(part), rest, at_import)
        return leads

    def _watch_for_changes(
        self, scope: Scope, name: str, steps: Iterable[str] = (), part: Any = MISSING
    ) -> None:
        """What the code only writes is no input. But a hit would leave it as it is.

        A `part` is one that the code only adds to.
        """
        place = Place(self.project.module_of(scope) or "", (name, *steps))
        if self._skip(place) is not None:
            self.written.watch(
                self.label(place),
                partial(scope.get, name) if part is MISSING else lambda: part,
                scope,
                only_grows=part is not MISSING,
            )

    def _follow_module(self, scope: Scope, path: tuple[str, ...], at_import: bool) -> list[Any]:
        if self.project.owns(scope):
            if path[:1] == ("__name__",):
                return []
            if path and path[0] != "__dict__":
                return self.follow(scope, path, at_import)
            return self.enter_module(scope)
        self.mentions.packages.add(package_of(module := name_of(scope)))
        if scope is vars(sys) and path[:1] in (("argv",), ("stdin",)):
            self.ask(Place("sys", path[:1]))
        elif path and path[0].isidentifier():
            self.patchable[module].add(path[0])
            self.mentions.attributes.add(f"{module}.{path[0]}")
            kind = type(value := scope.get(path[0]))
            self.mentions.add_draw(sys.modules.get(module), path)
            if issubclass(kind, ModuleType):
                return self._follow_module(attributes_of(value), path[1:], at_import)
            if issubclass(kind, type):
                self.foreign[id(value)] = value  # type: ignore[assignment]
        return []

    def _follow_import(self, use: Use, scope: Scope, at_import: bool) -> list[Any]:
        with suppress(ImportError, ValueError):
            name = resolve_name(use.name, scope.get("__package__"))
            found = loaded(name)
            if found is not None and (
                at_import or not _is_initializing(found.get("__spec__")) or name in self.preloaded
            ):
                return self._follow_module(found, use.attributes, at_import)
            self.pending[name, use.attributes] = None
        return []

    def _follow_target(
        self, scope: Scope, path: tuple[str, ...], target: tuple[str, ...], at_import: bool
    ) -> list[Any]:
        """A global from a `lazy import` counts as if the function itself had that import."""
        if target[:2] == (name_of(scope), path[0]):  # a package's own submodule
            target = ".".join(target[:2]), *target[2:]
        elif (module := self.project.module_of(scope)) is not None:
            question = Place(module, path[:1], target).question("lazy")
            self.answers.setdefault(question, self.now.answer(question))
        return self._follow_import(
            Use("import", target[0], target[1:] + path[1:]), scope, at_import
        )

    def _follow_lazy(self, scope: Scope, path: tuple[str, ...], at_import: bool) -> list[Any]:
        """A package may yet gain a member: a submodule, or what `__getattr__` takes from one."""
        name, leads = name_of(scope), []
        if path[0] not in scope and ("__path__" in scope or "__getattr__" in scope):
            self.pending[name, path] = None
        if "__getattr__" not in scope or issubclass(type(scope.get(path[0])), ModuleType):
            return []
        if type(getter := scope["__getattr__"]) is FunctionType and path[0] != "__getattr__":
            leads += self.follow(scope, ("__getattr__",), at_import)
            if self.project.owns(getter.__globals__):
                self.use(getter.__code__, getter.__globals__, at_import=at_import)
        for inner in [each for each in list(sys.modules) if each.startswith(f"{name}.")]:
            if (found := self.project.scope_of(inner)) is None:
                continue
            if inner == f"{name}.{path[0]}" and path[0] not in scope:
                leads += self._follow_module(found, path[1:], at_import)
            elif path[0] in found and not _is_initializing(found.get("__spec__")):
                leads += self.follow(found, path, at_import)
        return leads

    def settle(self) -> list[Any]:
        """Follow the uses whose modules have been imported since."""
        self._module_count, leads = len(sys.modules), []
        for name, path in list(self.pending):
            if (scope := loaded(name)) is not None:
                self.pending.pop((name, path), None)
                leads += self._follow_module(scope, path, False)
        return leads

    def mention(self, names: set[str], at_import: bool = False) -> list[Any]:
        """Read the members that have these new names, of all that is in play."""
        leads: list[Any] = []
        for each in list(self.classes.values()) if names else ():
            leads += self.ask_members(each, names)
        for scope in list(self.modules.values()) if names else ():
            for name in names & scope.keys():
                leads += [] if is_special(name) else self.follow(scope, (name,), at_import)
        return leads

    # Values

    def ask(
        self, place: Place, kind: str = "value", *, at_import: bool = False, is_named: bool = True
    ) -> Reading | None:
        """Put a question, unless it is ignored, and keep the first answer."""
        if (skip := self._skip(place)) is None:
            return None
        question = place._replace(names=tuple(fields_in(skip))).question(kind)
        self.asked_at_import.update([question] * at_import)
        reading = self.readings.get(question) or self._read(question, place)
        self.named.update(reading.values.found if is_named else ())
        return reading

    def _read(self, question: str, place: Place) -> Reading:
        reading, filling = self.now.read(question), self.now.filling(question)
        is_closure = question.startswith("closure ")
        if reading.is_mutable and reading.value is not MISSING and not is_closure:
            # The build may have begun to fill this value, having met it under another name.
            twin = self._by_value.setdefault((id(reading.value), *reading.skip), reading)
            reading.follow(twin, self._shapes)
            if not filling and (other := self.filled.get(twin.question)) and other.is_in_place:
                filling = other
        if filling:
            self.works[id(filling.work)], self.filled[question] = filling.work, filling
        answer = filling.before if filling and filling.is_whole else reading.answer
        if not is_closure:
            self.check_import(place)
            answer = ABSENT if self._is_added(place) else answer
        self.answers.setdefault(question, filling.before if filling else answer)
        self.readings.setdefault(question, reading)
        label = self.label(place)
        for why in reading.values.refused:
            what = f"{'' if is_closure else 'global '}{label}: {why}"
            self.unseen.add(unseen.allowed_by(f"global:{label}", what))
        for key, shape in list(reading.values.shapes.items()):
            self._shapes.setdefault(key, shape)
        self.take(reading.values, without=reading.value)
        return reading

    def _skip(self, place: Place) -> dict[str, Any] | None:
        return skipped(self.label(place), self.ignore) if self.ignore else {}

    def _is_added(self, place: Place) -> bool:
        """Say whether this very build has added a member, by a name that it computed."""
        if not place.path or (scope := self.project.scope_of(place.module)) is None:
            return False
        if place.path[0] not in self._names_before(scope):
            return True
        owner = self.classes.get(id(find(scope, place.path[:-1], Guards())))
        return owner is not None and place.path[-1] not in owner.names

    def _names_before(self, scope: Scope) -> Collection[str]:
        """Return the globals that a module had when the build first came to it."""
        if id(scope) not in self._first_names:
            if _is_initializing(scope.get("__spec__")) and name_of(scope) not in self.preloaded:
                return scope
            self._first_names[id(scope)] = frozenset(scope)
        return self._first_names[id(scope)]

    def members_before(self, scope: Scope, question: str) -> str:
        """Return the answer about all of a module's members as it came into play."""
        return self._first_members.get(id(scope)) or self.now.answer(question)

    def take_nameless(self, value: Any) -> None:
        """A value in globals that have no name counts through the function that has them."""
        if issubclass(type(value), type) or type(value) is FunctionType:
            (values := Values(self.project, None)).label(value)
            self.take(values)

    def take(self, values: Values, *, without: Any = None) -> None:
        """Note what some values hold, and put their classes and modules in play."""
        self.mentions.packages |= values.libraries
        self.mentions.strings |= values.strings
        self.inner_ignore |= values.ignored
        self.foreign |= values.foreign
        self.written.watch_files(values.outlets)
        self.hidden |= {id(each): each for each in values.hidden}
        if isinstance(values, Variables):
            self.covered |= values.covered
            self.growing |= values.growing
        for each in values.memoized:
            memoized = Memoized(each, each.cache_info(), warmings.get(each))
            self.memoized.setdefault(id(each), memoized)
            if function := innermost(each):
                self.holders[id(function.__code__)] = id(function.__code__), ()
        for instance, name, getter in values.properties:
            found = Property(instance, name, getter, attributes_of(instance).get(name, MISSING))
            self.properties.setdefault((id(instance), name), found)
            self.holders[id(getter.__code__)] = id(getter.__code__), ()
        for key, thing in list(values.found.items()):
            if issubclass(type(thing), ModuleType):
                if thing is not without:
                    self.enter_module(attributes_of(thing))
            elif key not in self.found:
                self.found[key] = thing
                if issubclass(type(thing), type):
                    self._enter_class(thing)

    # In play

    def enter_module(self, scope: Scope, *, is_whole: bool = True) -> list[Any]:
        self.whole.update([(id(scope), scope)] * is_whole)
        if self.modules.get(id(scope)) is not None:
            return []
        self.modules[id(scope)] = scope
        self._names_before(scope)
        names = [each for each in scope.keys() & self.mentions.names if not is_special(each)]
        return [lead for name in names for lead in self.follow(scope, (name,), self.is_importing())]

    def _enter_class(self, kind: type) -> None:
        if _INLINES_SUBSCRIPTS and type(getter := vars(kind).get("__getitem__")) is FunctionType:
            self._unheard[id(getter)] = getter
        if id(kind) in self.classes or not (place := place_of(self.project, kind, Guards())):
            return
        if place.module in self.imported and self.is_importing():
            self.found.pop(id(kind), None)
            return
        members = self.now.answer(place._replace(names=(EVERY,)).question("members"))
        self.classes[id(kind)] = entered = Class(kind, place, frozenset(vars(kind)), members)
        self.ask(place, "class")
        special = filter(is_special, counted_members(kind, self.project))
        self.ask_members(entered, special, is_counted=True)
        self.ask_members(entered, self.mentions.names)

    def ask_members(
        self, owner: Class, names: Iterable[str], *, is_counted: bool = False
    ) -> list[Any]:
        """Read those of a class's members that are more than a name says."""
        leads = []
        for name in vars(owner.kind).keys() & names:
            member = vars(owner.kind).get(name)
            if (is_special(name) and not is_counted) or is_field(member, owner.kind):
                continue
            if not (is_plain(member) and self._is_in_place(innermost(member))):
                leads += _things(self.ask(owner.place._replace(path=(*owner.place.path, name))))
        return leads

    def _is_in_place(self, function: Any) -> bool:
        return not self.project.owns(function.__globals__) or bool(
            place_of(self.project, function, Guards())
        )


def is_plain(member: Any) -> bool:
    """Say whether a member is one function as it was defined, or a method or property of one."""
    function = innermost(member)
    if type(member) in _METHODS:
        member = getattr(member, "__func__", None) or getattr(member, "fget", None) or function
    return function is member is not None and "<" not in member.__code__.co_qualname


def _plain_steps(
    project: Project, value: Any, attributes: tuple[str, ...]
) -> tuple[list[str], Any]:
    """Follow attributes and keys through instances and dicts. Return their names, and the end."""
    steps: list[str] = []
    for attribute in attributes:
        name, kind = attribute.removeprefix(KEY), type(value)
        if kind is FunctionType and attribute.isidentifier() and not hasattr(value, name):
            return [*steps, name], MISSING  # it may be about to keep something there
        if (
            issubclass(kind, type | ModuleType)
            or (kind is dict) != attribute.startswith(KEY)
            or not name.isidentifier()
            or is_no_input(value)
            or grows(kind)
            or name not in (members := members_of(value, name))
            or (project.is_a_library(kind.__module__) and holds_a_connection(value))
        ):
            break
        steps.append(name)
        value = members[name]
    return steps, value


def _lazy_target(scope: Scope, name: str) -> tuple[str, ...] | None:
    """A global that an earlier build has loaded counts as it would in a fresh process."""
    if type(value := scope.get(name)) is LAZY_IMPORT:
        lazy_imports[id(scope), name] = target_of(value)
    target = lazy_imports.get((id(scope), name))
    return target if target and stands_for(value, target) else None


def _things(reading: Reading | None) -> list[Any]:
    return list(reading.values.found.values()) if reading else []


def _is_initializing(spec: object) -> bool:
    return bool(getattr(spec, "_initializing", False))


def _is_source(scope: Scope) -> bool:
    return str(scope.get("__file__")).endswith(".py")
