"""The questions about code and its values, and how each is answered without running anything.

    code M:PATH          what the function of that name does
    value M:PATH [SKIP]  a global, a class's attribute, or a part of one
    items M:PATH [SKIP]  the same in any order, for one that has the order of a set
    lazy M:NAME TARGET   whether a global is a lazy import of that, be it loaded or not
    class M:PATH         its bases and declared fields
    members M:PATH NAMES what these names stand for in a class or a module; or all of its names
    patches M:PATH NAMES which of these names in a library lead to the project's code
    doc M:PATH           a docstring; `hints` has the annotations
    origin M:PATH KIND   where the tokenizers and images in a value were loaded from
    made M: NAMES        the statements that make these globals
    touched M: NAMES     those that change them, in a module that is not their home
    setup M: PACKAGES    those that store into these libraries, or register something with them
    import M: NAMES      the same, for a module that the build imported, with all else that it runs
    module M:            all of it

The module M is empty for the cached function's own. `closure :NAME` is a variable that it closes
over. A question may come from a mirror, so none imports anything.
"""

import abc
import inspect
import os
import sys
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache, partial
from gc import get_referrers
from pathlib import Path
from types import BuiltinFunctionType, CodeType, FunctionType, ModuleType
from typing import Any
from urllib.parse import unquote

from ..local.store import LocalStore
from ..model.ids import object_id
from .arguments.skips import add_field
from .arguments.text import digest
from .code import statements
from .code.classes import counted_members, hints_of, is_authored, is_special, outline_of
from .code.meaning import meaning_of
from .code.places import MISSING, Place, definitions, find, functions_in, place_of
from .code.project import Project, name_of
from .code.statements import EVERY, Statement
from .code.syntax import compiled, hash_of, text_of, tree_of
from .inspection import innermost
from .known import is_logger
from .libraries import ABSENT
from .loading import Scope, attributes_of, has_changed_since_import, loaded, stands_for, unknown
from .reading import Reading

UNLOADED = "not imported"
DATA = "data"
SUBCLASSES = "__subclasses__"

_PROTOCOLS = {
    "read", "readline", "readinto", "write", "seek", "tell", "flush", "close", "keys", "items",
    "values", "get",
}  # fmt: skip


class Reader:
    """Answers for one cached function. `closure` returns the variables that it closes over."""

    def __init__(
        self,
        project: Project,
        store: LocalStore | None,
        entry: FunctionType,
        closure: Callable[[], dict[str, Any]],
    ) -> None:
        self.project, self.store, self.entry, self._variables = project, store, entry, closure

    def read(self, question: str) -> Reading:
        kind, place = Place.parse(question)
        reading = Reading(question, self.project, self.store, self.entry)
        reading.guards.get(sys.modules.get, place.module)
        try:
            _KINDS.get(kind, Reader._nothing)(self, reading, place)
        except Exception as error:
            reading.say(reading.refuse(error))
        return reading

    def _nothing(self, reading: Reading, place: Place) -> None:
        reading.say(f"no question #{os.urandom(8).hex()}")  # so that it never holds

    def _find(self, reading: Reading, place: Place) -> Any:
        """Return what a place holds. If that is `MISSING`, the question has been answered."""
        is_argv = place.module == "sys" and place.path in (("argv",), ("stdin",))
        scope = vars(sys) if is_argv else self.project.scope_of(place.module)
        value = MISSING if scope is None else find(scope, place.path, reading.guards)
        if _is_submodule(value, scope):  # it is bound by whoever imports it first
            value = MISSING
        if value is MISSING:
            reading.say(UNLOADED if scope is None else ABSENT)
        return value

    # Loaded objects

    def _value(self, reading: Reading, place: Place) -> None:
        for field in place.names:
            add_field(reading.skip, field.split("."))
        if place.path and (value := self._find(reading, place)) is not MISSING:
            reading.describe(value)

    def _items(self, reading: Reading, place: Place) -> None:
        reading.values.is_ordered = False
        self._value(reading, place)

    def _closure(self, reading: Reading, place: Place) -> None:
        """Data is described as an argument is, because it tells one call from another."""
        for field in place.names:
            add_field(reading.skip, field.split("."))
        value = self._variables().get(unquote(".".join(place.path)))
        is_cached = hasattr(type(value), "__casstore_ignore__")
        reading.values.by_name = type(value) is FunctionType or is_cached
        reading.describe(value)
        reading.say(reading.answer)
        reading.is_mutable, reading.check = True, bool

    def _lazy(self, reading: Reading, place: Place) -> None:
        if place.names and (value := self._find(reading, place)) is not MISSING:
            reading.say("bound" if stands_for(value, place.names) else "rebound")
            reading.is_mutable = True

    def _class(self, reading: Reading, place: Place) -> None:
        if (kind := self._find(reading, place)) is not MISSING:
            reading.guards.get(type.__dict__["__bases__"].__get__, kind)
            token = abc.get_cache_token()  # which `register` moves
            reading.guards.get(lambda _: abc.get_cache_token() == token, None)
            reading.say(reading.values.answer(outline_of(kind)))

    def _members(self, reading: Reading, place: Place) -> None:
        if (owner := self._find(reading, place)) is MISSING:
            return
        namespace, is_every = vars(owner) if place.path else owner, EVERY in place.names
        if place.path or is_every:
            reading.guards.size(namespace)
        if place.path:
            names: Collection[str] = [
                name
                for name in counted_members(owner, self.project)
                if is_every or name in place.names or name in _PROTOCOLS or is_special(name)
            ]
        else:
            names = public_globals(owner) if is_every else place.names
        members = [(name, reading.guards.member(namespace, name)) for name in names]
        if SUBCLASSES in place.names:
            members, reading.is_mutable = [("", each) for each in type.__subclasses__(owner)], True
        named = [
            (name, self.name_of(each, reading))
            for name, each in members
            if each is not MISSING and not _is_submodule(each, namespace)
        ]
        reading.say(digest(ascii(named)))

    def name_of(self, value: Any, reading: Reading) -> str:
        """Return the name of the function, class or module that a value is or wraps, or `DATA`."""
        kind, values = type(value), reading.values
        if issubclass(kind, ModuleType) or (kind is BuiltinFunctionType and _is_unbound(value)):
            return values.text(value)
        if (thing := value if issubclass(kind, type) else innermost(value)) is None:
            return DATA
        label = values.label(thing)
        if id(thing) in values.found and not place_of(self.project, thing, reading.guards):
            return DATA
        return label if thing is value else f"{values.label(kind)} {label}"

    def _patches(self, reading: Reading, place: Place) -> None:
        owner = find(loaded(place.module) or {}, place.path, reading.guards)
        spaces = map(vars, owner.__mro__[:-1]) if issubclass(type(owner), type) else [owner]
        members = [
            (name, reading.guards.get(namespace.get, name))
            for namespace in spaces
            for name in place.names
            if namespace is not MISSING
        ]
        ours = [
            (name, function)
            for name, member in members
            for function in functions_in(member)
            if self.project.owns(function.__globals__)
        ]
        reading.say(reading.values.answer(ours) if ours else "none")

    def _doc(self, reading: Reading, place: Place) -> None:
        if (thing := self._find(reading, place)) is not MISSING:
            text = (innermost(thing) or thing).__doc__
            reading.say(digest(inspect.cleandoc(text or "")))
            reading.is_mutable = True

    def _hints(self, reading: Reading, place: Place) -> None:
        if (thing := self._find(reading, place)) is not MISSING:
            reading.say(reading.values.answer(hints_of(innermost(thing) or thing)))
            reading.is_mutable = True

    def _origin(self, reading: Reading, place: Place) -> None:
        read = Reader._closure if place.names == ("closure",) else Reader._value
        read(self, reading, place._replace(names=()))
        reading.say(reading.answer and digest(ascii(reading.values.origins)))

    # Source

    def _code(self, reading: Reading, place: Place) -> None:
        if (scope := self.project.scope_of(place.module)) is None:
            self._text(
                reading, place, lambda text: _joined(statements.meanings_in(text, place.path))
            )
        elif not (codes := definitions(scope, place.path, reading.guards)):
            reading.say(ABSENT)
        else:
            mark = _mark_of(codes[0].co_filename) + hash_of([*map(compiled, codes)])[:16]

            def compute() -> str:
                if not all(tree_of(each, scope) for each in codes):
                    reading.mark = "-" + mark  # the file does not say what this code does
                return _joined({meaning_of(each, scope, is_whole=False) for each in codes})

            reading.lazily(mark, compute)

    def _made(self, reading: Reading, place: Place) -> None:
        def compute(text: str) -> str:
            return digest(statements.hash_of_statements(statements.making(text, place.names)))

        scope = self.project.scope_of(place.module) or {}
        for name in place.names:
            reading.guards.get(scope.get, name)
        if text := cells_since(scope, place.names):
            reading.guards.size(scope["_ih"])
            reading.say(compute(text))
        else:
            self._text(reading, place, compute)
            # The value is what the statements were when it was made, whatever they are by now.
            reading.is_mutable = not scope

    def _touched(self, reading: Reading, place: Place) -> None:
        self._among(reading, place, partial(statements.making, with_imports=False))

    def _setup(self, reading: Reading, place: Place) -> None:
        self._among(reading, place, statements.setting_up)

    def _among(
        self, reading: Reading, place: Place, choose: Callable[..., list[Statement]]
    ) -> None:
        """Most modules have no such statement, and neither has a script that is not there."""
        scope = self.project.scope_of(place.module) or {}
        file = self.project.file_for(place.module) or ""
        reading.guards.get(scope.get, "__spec__")
        reading.guards.size(scope.get("_ih", ()))

        def compute() -> str:
            found = [each for text in texts_of(scope, file) for each in choose(text, place.names)]
            forms = dict.fromkeys(hash_of(each.form) for each in reversed(found))  # cells run twice
            return digest(" ".join(forms)) if forms else "none"

        if not scope and file:
            reading.watch(file)
        reading.lazily(_mark_of(file) if file else "", compute)

    def _import(self, reading: Reading, place: Place) -> None:
        def compute(text: str) -> str:
            return digest(statements.hash_of_statements(statements.importing(text, place.names)[0]))

        self._text(reading, place, compute)

    def _module(self, reading: Reading, place: Place) -> None:
        """With names, it is the file's bytes, which need no parsing."""
        scope = self.project.scope_of(place.module)
        if scope is not None and not self.project.file_for(place.module):
            codes = sorted(meaning_of(each, scope) for each in _live_code(scope))
            reading.say(digest(" ".join(codes)))
            reading.is_mutable = True
        else:
            compute = (
                digest if place.names else lambda text: digest(statements.hash_of_module(text))
            )
            self._text(reading, place, compute)

    def _text(self, reading: Reading, place: Place, compute: Callable[[str], str]) -> None:
        """Answer from a module's file, provided that it is what is loaded, or would be."""
        name, scope = place.module or self.project.module, self.project.scope_of(place.module)
        reading.guards.get((scope or {}).get, "__spec__")  # a reload replaces it
        if not (file := self.project.file_for(place.module)):
            reading.say(ABSENT)
            reading.is_mutable = True
            return
        reading.watch(file)
        if has_changed_since_import(name, file):
            reading.say(f"{unknown(name)}{_mark_of(file)}")
        elif file.endswith(".py"):
            text = text_of(file)
            reading.lazily(_mark_of(file), lambda: compute(text))
        else:
            reading.say(digest(object_id(Path(file).read_bytes())))


_KINDS: dict[str, Callable[[Reader, Reading, Place], None]] = {
    kind: getattr(Reader, f"_{kind}")
    for kind in (
        *("code", "value", "items", "closure", "class", "members", "patches", "doc", "hints"),
        *("lazy", "origin", "made", "touched", "setup", "import", "module"),
    )
}
CODE_KINDS = tuple(_KINDS)


def public_globals(scope: Scope) -> list[str]:
    """Return a module's names, without Python's own, loggers, and a notebook's history."""
    history = ("In", "Out", "exit", "quit", "get_ipython", "open")
    return [
        name
        for name, value in sorted(scope.items())
        if (not is_special(name) or is_authored(name, value) or name == "__getattr__")
        and not is_logger(value)
        and not ("_ih" in scope and (name[:1] == "_" or name in history))
    ]


def texts_of(scope: Scope, file: str) -> list[str]:
    """Return a module's text, or a notebook's cells."""
    return list(scope.get("_ih", ())) or [text_of(file)] * file.endswith(".py")


def cells_since(scope: Scope, names: Collection[str]) -> str:
    """Return a notebook's cells, from the last one that bound one of these names."""
    cells: list[str] = []
    for cell in reversed(scope.get("_ih", ())):
        if any(name in cell for name in names) and (found := statements.making(cell, names)):
            cells.insert(0, cell)
            if any(each.binds.intersection(names) for each in found):
                return "\n".join(cells)
    return ""


def _is_submodule(value: Any, scope: Any) -> bool:
    return (
        issubclass(type(value), ModuleType)
        and "__path__" in scope
        and name_of(attributes_of(value)).rpartition(".")[0] == name_of(scope)
    )


def _is_unbound(function: BuiltinFunctionType) -> bool:
    return isinstance(function.__self__, ModuleType | None)


def _joined(meanings: set[str]) -> str:
    return digest(" ".join(sorted(meanings))) if meanings else ABSENT


def _mark_of(file: str) -> str:
    found = None
    with suppress(OSError):
        found = os.stat(file)
    return _mark(file, found and (found.st_ino, found.st_size, found.st_ctime_ns))


@lru_cache(maxsize=1024)
def _mark(file: str, version: object) -> str:
    return digest(text_of(file))[1:17]


def _live_code(scope: Scope) -> list[CodeType]:
    functions = (each for each in get_referrers(scope) if type(each) is FunctionType)
    return [each.__code__ for each in functions if each.__globals__ is scope]
