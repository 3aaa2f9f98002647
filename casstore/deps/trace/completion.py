"""Adds to what a build was heard to run all else that may have gone into its result."""

import re
import sys
from collections.abc import Sized
from types import FunctionType, ModuleType
from typing import Any

from ..code.classes import counted_members, is_special
from ..code.places import (
    MISSING,
    Place,
)
from ..code.statements import EVERY
from ..code.uses import looks_up_members, uses_of
from ..fillings import Work, crowded, properties
from ..inspection import innermost
from ..kinds import Answers
from ..known import BYSTANDERS, SQL_ENGINES, TABLES
from ..libraries import is_exempt, package_of
from ..loading import Scope, attributes_of
from ..reader import SUBCLASSES, public_globals
from .assumptions import Assumptions
from .code import CodeCollector
from .findings import Class
from .makers import Makers

_LISTED = 100  # names; past that, a class counts with all its members
_ARGUMENT_PARSERS = {"parse_args", "parse_known_args"}
_DOTTED = re.compile(r"([\w.]+?)[.:](\w+)")


class Completion:
    """It can be run again after more has run, as it is for the items of a map."""

    def __init__(self, code: CodeCollector) -> None:
        self._code, self._project, self._mentions = code, code.project, code.mentions
        self.assumptions = Assumptions(code)
        self.makers = Makers(code, self.assumptions)
        self.world: dict[str, str] = {}
        """What was read to fill the values that this build found filled, and the answers then."""
        self.has_warm_cache = self.has_crowded_cache = False
        """Whether it used a cache of which nobody knows what was read to fill it."""
        self.is_blind = False
        self._tried: set[int] = set()
        self.inherited: dict[int, Work] = {}
        self._opened: set[int] = set()

    def complete(self, world: Answers, *, is_blind: bool, is_alone: bool) -> None:
        """Gather what the trace could not show. If it `is_blind`, any code may have run unseen."""
        code, size, self.is_blind = self._code, None, is_blind
        while size != (size := self._size()):
            code.settle()
            if is_blind:
                self.assumptions.run_all()
            self.assumptions.run(
                self.assumptions.ours([*code.hidden.values(), *self._handed_over()])
            )
            self._follow_caches(is_alone)
            self._follow_properties()
            for work in [*list(code.works.values()), *self.makers.earlier_imports()]:
                self._inherit(work, world)
            self._follow_strings()
            self._open_up()
            self.makers.follow_opaque()
            self.makers.follow_imports()
            self.makers.follow_setup(self._mentions.packages - BYSTANDERS - sys.stdlib_module_names)
            self.has_warm_cache |= self.makers.has_called

    def _size(self) -> object:
        code = self._code
        sets: list[Sized] = [code.answers, code.ran, code.at_import, code.classes, code.modules]
        sets += (
            code.works,
            code.hidden,
            code.imported,
            *code.imported.values(),
            *code.builtins.values(),
        )
        return list(map(len, sets))

    def _handed_over(self) -> list[FunctionType]:
        """Return the functions that a library may have been given, and was not heard to call."""
        names = self._mentions.handed_over
        found = self._code.functions_among(names, or_given=EVERY in names)
        return [each for each in found if id(each.__code__) not in self._code.ran]

    def _libraries(self) -> set[str]:
        """numpy is left out: it calls only the methods that the project's code names."""
        packages = self._mentions.packages - {"numpy", *BYSTANDERS}
        return {each for each in packages if not is_exempt(each)}

    def _follow_caches(self, is_alone: bool) -> None:
        for cache, before, warming in list(self._code.memoized.values()):
            if not (function := innermost(cache)) or cache.cache_info().hits == before.hits:
                continue
            if warming and warming.misses == before.misses and before.currsize and is_alone:
                self._code.works[id(warming.work)] = warming.work
            elif before.currsize or not is_alone or id(function.__code__) not in self._code.ran:
                self.has_warm_cache |= not is_exempt(package_of(function.__module__))
                self.has_crowded_cache |= cache in crowded
                self.assumptions.run(self.assumptions.ours([function]))

    def _follow_properties(self) -> None:
        mentions = self._mentions
        for key, (_, name, function, before) in list(self._code.properties.items()):
            if before is not MISSING and (name in mentions.names or mentions.looks_up_members):
                value, work = properties.get(key, (None, Work()))
                if value == id(before):
                    self._code.works[id(work)] = work
                else:
                    self.has_warm_cache = True
                    self.assumptions.run(self.assumptions.ours([function]))

    def _inherit(self, work: Work, world: Answers) -> None:
        code, own = self._code, self._project.module
        if id(work) in self._tried:
            return
        self._tried.add(id(work))
        imports = {key: each for key, each in work.roots.items() if key not in work.ran}
        is_for_values = id(work) in code.works
        if not is_for_values and not (
            all(world[each] == then for each, then in work.world.items())
            and all(
                code.now.answer(question) == then
                for each, then in work.values.items()
                if (question := each.removeprefix(f"{own} ")) != each
            )
        ):
            return  # its modules would now be imported otherwise, so they count by value alone
        self.inherited[id(work)] = work
        for module in work.modules:
            code.imported.setdefault(module, set())
        for each in imports.values():
            code.use(*each, at_import=True)
        self.assumptions.run(
            [each for key, each in work.roots.items() if key in work.ran], work.ran.values()
        )
        self._mentions.packages |= work.libraries
        self.world |= work.world

    def _follow_strings(self) -> None:
        """Hydra's `_target_`, `pydoc.locate` and `sys.modules` find code by a name in a string."""
        code, mentions = self._code, self._mentions
        values = {text for text, field in list(mentions.strings) if field != "__module__"}
        texts = values | mentions.literals | mentions.given
        values -= mentions.given | mentions.literals
        for text in texts:
            if len(text) < 200 and (dotted := _DOTTED.fullmatch(text)):
                scope = self._project.scope_of(dotted[1])
                if scope is not None and dotted[2] in scope:
                    code.follow(scope, (dotted[2],))
        for each, scope in list(code.ran.values()):
            uses = uses_of(each)
            if "__import__" in uses.names or {"sys", "modules"} <= uses.names:
                is_whole = looks_up_members(each, scope)
                for name in list(sys.modules):
                    is_named = name in texts or name.rpartition(".")[2] in texts
                    is_for_its_file = name == "__main__" and "__file__" in uses.names
                    if is_named and (found := self._project.scope_of(name)):
                        if is_for_its_file and not is_whole:
                            for member in filter(lambda it: not is_special(it), uses.names):
                                code.follow(found, (member,))
                            continue
                        code.enter_module(found, is_whole=is_whole and name in texts - values)
                if any(use.name == "__name__" for use in uses.reads):
                    code.enter_module(scope)
        if SQL_ENGINES & mentions.packages:  # these find a table by the name of a variable
            words = {word for text in texts for word in re.findall(r"\w+", text)}
            for _, scope in list(code.ran.values()):
                for name in words & scope.keys():
                    if package_of(type(scope[name]).__module__) in TABLES:
                        code.follow(scope, (name,))
        if _ARGUMENT_PARSERS & mentions.names:
            code.ask(Place("sys", ("argv",)))

    def _open_up(self) -> None:
        """Read the members that may have been looked up by a name which no code of ours has."""
        code = self._code
        for each in list(code.classes.values()):
            code.ask_members(each, (vars(each.kind).keys() - each.names) & self._mentions.names)
            if self.is_open(each) and id(each.kind) not in self._opened:
                self._opened.add(id(each.kind))
                members = counted_members(each.kind, self._project)
                code.ask_members(each, [k for k, it in members.items() if not innermost(it)])
            if SUBCLASSES in self._mentions.names or id(each.kind) not in code.named:
                for subclass in list[type](type.__subclasses__(each.kind)):
                    code.take_nameless(subclass)
        for scope in list(code.whole.values()) if self._mentions.looks_up_members else ():
            if id(scope) not in self._opened:
                self._opened.add(id(scope))
                self._open_module(scope)

    def _open_module(self, scope: Scope) -> None:
        """A function under its own name needs no reading, since it is heard if it runs."""
        code, module = self._code, self._project.module_of(scope)
        written = {
            name
            for each, own in list(code.ran.values())
            if own is scope
            for _, name in uses_of(each).writes
        }
        for name in public_globals(scope):
            value = scope.get(name)
            if issubclass(type(value), ModuleType):
                if self._project.owns(inner := attributes_of(value)):
                    code.enter_module(inner, is_whole=False)
            elif name not in written and not self._is_heard(name, value):
                code.follow(scope, (name,))
        if module is not None:
            question = Place(module, (), (EVERY,)).question("members")
            code.answers.setdefault(question, code.members_before(scope, question))

    def _is_heard(self, name: str, value: Any) -> bool:
        function = innermost(value)
        is_ours = type(value) is FunctionType or self._project.owns_module(type(value).__module__)
        return bool(
            is_ours
            and function
            and function.__name__ == name
            and self._project.owns(function.__globals__)
        )

    def is_open(self, each: Class) -> bool:
        return (
            self._mentions.looks_up_members
            or len(self._mentions.names) > _LISTED
            or bool(self._libraries())
            or any(
                base.__module__ not in ("builtins", "abc", "typing")
                and not self._project.owns_module(base.__module__)
                for base in each.kind.__mro__
            )
        )

    def absent_modules(self) -> set[str]:
        """Return the packages that the code tries to import, and that are not there."""
        names = {package_of(name) for name, _ in list(self._code.pending)} - sys.modules.keys()
        return names if self._mentions.catches_errors else set()
