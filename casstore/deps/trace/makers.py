"""Depends on the statements that made a value, where the value itself will not do.

One case is an opaque global. The other is a module that the build imported: a later process that
hits never loads it, and must answer from its file.
"""

import builtins
import re
import sys
from contextlib import suppress
from importlib.util import resolve_name
from random import Random
from typing import Any

from ...model.secret import looks_secret
from .. import unseen
from ..code.classes import is_special
from ..code.places import Place, functions_in
from ..code.project import name_of
from ..code.statements import EVERY, SET, Statement, binding, importing, making, setting_up
from ..code.syntax import text_of, tree_of
from ..code.writes import writes_of
from ..fillings import Code, Work, importings
from ..known import is_undrawn
from ..libraries import package_of
from ..loading import Scope, loaded
from ..reader import cells_since, texts_of
from ..reading import Reading
from .assumptions import Assumptions
from .code import CodeCollector

_HOLDERS = 16  # modules


class Makers:
    def __init__(self, code: CodeCollector, assumptions: Assumptions) -> None:
        self._code, self._project, self._assumptions = code, code.project, assumptions
        self.questions: set[str] = set()
        self.setup: set[str] = set()
        self.has_called = False
        """Whether a function of the project's has helped to make an opaque value, unseen."""
        self.needed: dict[str, set[str]] = {}
        """For each imported module, the globals that matter."""
        self.written_at_import: set[str] = set()
        self.unordered: set[str] = set()
        self.generators: dict[str, Random] = {}
        """Their statements stand for these, for as long as nothing has drawn from them."""
        self._sorted: set[str] = set()
        self._opaque: set[str] = set()
        self._followed: set[Statement] = set()

    # Opaque values

    def follow_opaque(self) -> None:
        for question, reading in list(self._code.readings.items()):
            if question not in self._sorted and question not in self._code.filled:
                self._sorted.add(question)
                self._follow_unordered(reading)
            is_opaque = reading.values.is_opaque or reading.values.has_clients
            if type(reading.value) is Random and question not in self.generators:
                self._follow_generator(reading)
            if is_opaque and question not in self._opaque:
                self._opaque.add(question)
                if question not in self._code.filled:  # or else a build has made it
                    self._follow_opaque(reading)

    def _follow_opaque(self, reading: Reading) -> None:
        kind, place = Place.parse(reading.question)
        names = tuple(dict.fromkeys([place.path[0], place.path[-1]]))
        home = self._project.scope_of(place.module) if kind != "closure" else None
        found = (
            [] if home is None else [self._account(home, Place(place.module, (), names), "made")]
        )
        for module, scope in self._holders(place, home) if home else ():
            found.append(self._account(scope, Place(module, (), names), "touched"))
        if (True not in found or False in found) and (reading.values.is_opaque or home is None):
            label = self._code.label(place)
            what = f"global {label} cannot be described, and no statement shows what made it"
            self._code.unseen.add(unseen.allowed_by(f"global:{label}", what))

    def _follow_generator(self, reading: Reading) -> None:
        kind, place = Place.parse(reading.question)
        scope = self._project.scope_of(place.module) if kind == "value" else None
        if (
            scope
            and is_undrawn(reading.value)
            and self._account(scope, Place(place.module, (), place.path[:1]), "made")
        ):
            self.generators[reading.question] = reading.value

    def _follow_unordered(self, reading: Reading) -> None:
        kind, place = Place.parse(reading.question)
        is_ordered = (
            type(reading.value) in (dict, list, tuple, str)
            or type(reading.value).__name__ == "Pattern"
        )
        scope = self._project.scope_of(place.module) if kind == "value" and is_ordered else None
        if scope and (home := self._made_of_a_set(scope, place.path[0], set())):
            self.unordered.add(reading.question)
            self._account(scope, Place(place.module, (), place.path[:1]), "made")
            self._account(
                home[0], Place(self._project.module_of(home[0]) or "", (), home[1:]), "made"
            )

    def _made_of_a_set(
        self, scope: Scope, name: str, seen: set[tuple[int, str]]
    ) -> tuple[Scope, str] | None:
        """Return the global, this or one that it is made of, whose statement goes through a set."""
        if (id(scope), name) in seen or type(scope.get(name)) not in (
            dict,
            list,
            tuple,
            str,
            re.Pattern,
        ):
            return None
        seen.add((id(scope), name))
        text = text_of(file) if (file := str(scope.get("__file__"))).endswith(".py") else ""
        for each in binding(text, name):
            sets = (type(scope.get(it)) in (set, frozenset) for it in each.ordered)
            if SET in each.ordered or any(sets):
                return scope, name
            sources = self._sources(each, scope, {name}) if each.source else []
            for source in [*sources, *((scope, it.lstrip("=")) for it in each.ordered)]:
                if found := self._made_of_a_set(*source, seen):
                    return found
        return None

    def _holders(self, place: Place, home: Scope) -> list[tuple[str, Scope]]:
        """Return the other modules that have a global, or the module that is its home."""
        wanted = {id(home.get(place.path[0])), id(sys.modules.get(name_of(home)))} - {id(None)}
        scopes = [
            self._project.scope,
            *filter(None, map(self._project.scope_of, list(sys.modules))),
        ]
        found = {
            module: scope
            for scope in scopes
            if scope is not home and not wanted.isdisjoint(map(id, list(scope.values())))
            if (module := self._project.module_of(scope)) is not None
        }
        return list(found.items())[:_HOLDERS]

    def _account(self, scope: Scope, place: Place, kind: str) -> bool | None:
        """Say whether a module's code accounts for a value, or return None if it has no part."""
        code, names = self._code, set(place.names)
        texts = texts_of(scope, self._project.file_for(place.module) or "")
        texts = [cells_since(scope, names)] if "_ih" in scope and kind == "made" else texts
        statements = [
            each for text in texts for each in making(text, names, with_imports=kind == "made")
        ]
        writers = _writers(scope, names)
        self.questions.add(place.question(kind))
        leads = self._read(statements, scope, names)
        for statement in statements:
            if statement.source and statement.binds & {*names, EVERY}:
                for inner, name in self._sources(statement, scope, names):
                    code.follow(inner, (name, "__name__"))
        # A cached function that is given the value only uses it.
        roots = [each for each in self._assumptions.ours(leads) if id(each[0]) not in code.covered]
        self.has_called |= bool(roots)
        self._assumptions.run(roots + writers)
        self._assumptions.run_classes([each for each in leads if issubclass(type(each), type)])
        parameters = {name for each, _ in writers for name in each.co_varnames[: each.co_argcount]}
        return not parameters - {"self", "cls"} if statements or writers else None

    def _read(self, statements: list[Statement], scope: Scope, without: set[str]) -> list[Any]:
        """Follow all that some statements name, but for credentials."""
        leads = []
        for statement in statements:
            self._code.mentions.literals |= statement.strings
            self._code.mentions.variables |= _variables_in(statement)
            for chain in statement.reads:
                if not looks_secret(chain[-1].lower()) and chain[0] not in without:
                    leads += self._code.follow(scope, chain)
        return leads

    def follow_setup(self, packages: set[str]) -> None:
        """Depend on what the script, and the modules whose code ran, have put into libraries."""
        project, names = self._project, tuple(sorted(filter(str.isidentifier, packages)))
        scopes = [scope for _, scope in list(self._code.ran.values())] + [project.scope]
        modules = {project.module_of(each) for each in scopes} | {
            "__main__" * (project.module != "__main__")
        }
        self.setup = set()
        for module in modules - self._code.imported.keys():
            if module is not None:
                self.setup.add(Place(module, (), names).question("setup"))
                scope = project.scope_of(module) or {}
                for text in texts_of(scope, project.file_for(module) or ""):
                    found = setting_up(text, names)
                    self._read([each for each in found if not _sets_a_secret(each)], scope, set())

    def _sources(
        self, statement: Statement, scope: Scope, names: set[str]
    ) -> list[tuple[Scope, str]]:
        """Return where an import statement takes those of these variables from that it binds."""
        module, name = statement.source or ("", "")
        with suppress(ImportError, ValueError):
            module = resolve_name(module, scope.get("__package__"))
            if (inner := self._project.scope_of(module)) is None:
                self._code.mentions.packages.update({package_of(module)} & sys.modules.keys())
            elif name == EVERY:
                taken = inner.keys() if EVERY in names else names & {*inner, *vars(builtins)}
                return [(inner, each) for each in taken if not is_special(each)]
            elif name:
                return [(inner, name)]
        return []

    # Imports

    def follow_imports(self) -> None:
        code, used = self._code, self._names_used()
        for module, taken in list(code.imported.items()):
            names = taken | used.get(module, set())
            if self.needed.get(module) == names:
                continue
            self.needed[module] = names
            scope, file = loaded(module) or {}, self._project.file_for(module) or ""
            statements, needed = importing(text_of(file) * file.endswith(".py"), names)
            for statement in statements:
                if statement.source and statement.binds & {*needed, EVERY}:
                    for inner, name in self._sources(statement, scope, needed | names):
                        code.follow(inner, (name, "__name__"), at_import=True)
                if statement not in self._followed:
                    self._followed.add(statement)
                    self.written_at_import |= statement.changes
                    code.mentions.literals |= statement.strings
                    for chain in statement.reads if scope else ():
                        code.follow(scope, chain, at_import=True)

    def _names_used(self) -> dict[str, set[str]]:
        code = self._code
        used = {module: set(names) for module, names in list(code.builtins.items())}
        for question in [*code.answers, *code.inner]:
            _, place = Place.parse(question)
            used.setdefault(place.module, set()).update(place.path[:1] or place.names)
        for scope in list(code.modules.values()):
            is_whole = code.mentions.looks_up_members and id(scope) in code.whole
            names = {EVERY} if is_whole else code.mentions.names & scope.keys()
            used.setdefault(self._project.module_of(scope) or "", set()).update(names)
        return used

    def earlier_imports(self) -> list[Work]:
        """Return what earlier builds did to import the modules that this one has used."""
        used = {Place.parse(each)[1].module for each in [*self._code.answers, *self._code.inner]}
        found = ((name, importings.get(name)) for name in used - self._code.imported.keys())
        return [each.work for name, each in found if each and each.scope is loaded(name)]


def _sets_a_secret(statement: Statement) -> bool:
    return any(looks_secret(chain[-1].lower()) for chain in statement.sets_up if chain)


def _variables_in(statement: Statement) -> set[str]:
    if not any({"environ", "getenv"} & {*chain} for chain in statement.reads):
        return set()
    return {
        each for each in statement.strings if each.isidentifier() and not looks_secret(each.lower())
    }


def _writers(scope: Scope, names: set[str]) -> list[Code]:
    """Return a module's functions and methods that assign to one of these names, or change it."""
    members = list(scope.values())
    classes = [each for each in members if issubclass(type(each), type)]
    members += [
        it
        for each in classes
        if each.__module__ == scope.get("__name__")
        for it in vars(each).values()
    ]
    found = []
    for function in (each for member in members for each in functions_in(member)):
        code = function.__code__
        if function.__globals__ is scope and names.intersection(code.co_names):
            writes = (tree := tree_of(code, scope)) and writes_of(tree)
            found += [(code, scope)] * bool(writes and names & (writes.fills | writes.others))
    return found
