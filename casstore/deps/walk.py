"""The static walk: all the code and the values that some functions can reach, without running them.

It follows globals, closures and imports. A class, or a module that is used as a value, gives up
only the members whose names some reached code mentions, so an unrelated one changes nothing.
"""

import importlib
import importlib.util
import os
import re
import sys
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sized
from contextlib import suppress
from functools import cache, partial
from itertools import chain, count
from operator import attrgetter, call, is_
from types import CodeType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ..local.store import LocalStore
from ..model.canonical import encode
from ..posix.interrupts import calling_out
from . import unseen
from .arguments.describer import Values
from .arguments.inspection import fingerprint, innermost, is_constant, only_adds
from .arguments.rules import ORIGINS, global_draw
from .arguments.skips import Skip, skipped
from .arguments.text import digest
from .code.classes import (
    declared_fields,
    is_authored,
    is_field,
    is_generated,
    is_special,
    reflection_of,
)
from .code.project import Project, name_of
from .code.syntax import nested_in, syntax_of
from .code.uses import SCOPE_LOOKUPS, Import, Use, looks_up_members, seeds_a_generator, uses_of
from .libraries import Scope, package_of

CODE_QUESTIONS = ("import", "code", "attribute", "data", "module")
"""They are asked in this order: whole modules come last, when more is known."""

_PROTOCOLS = {
    "read", "readline", "readinto", "write", "seek", "tell", "flush", "close", "keys", "items",
    "values", "get",
}  # fmt: skip
_NOT_RANDOM = {
    "Random", "SystemRandom", "default_rng", "Generator", "RandomState", "SeedSequence", "PCG64",
    "BitGenerator", "MT19937", "Philox", "SFC64",
}  # fmt: skip
_TORCH_RANDOM = {"rand", "randn", "randint", "randperm"}
_REFLECTION = {
    "__doc__", "getdoc", "model_json_schema", "__annotations__", "get_type_hints", "fields",
}  # fmt: skip
_ARGUMENT_PARSERS = {"parse_args", "parse_known_args"}
_SCRIPTS = {"__main__", "setup"}  # a mirror's question must not make these run
_NOTEBOOKS = re.compile(r"_.*|In|Out|exit|quit|get_ipython|open")
_CODE, _DEFAULTS, _KEYWORD_DEFAULTS = map(
    attrgetter, ("__code__", "__defaults__", "__kwdefaults__")
)
_PLAIN_BASES = {"builtins", "abc", "typing"}


class _Mutable(NamedTuple):
    """A value that can change in place, with its answer and its `fingerprint`."""

    value: Any
    skip: Skip
    answer: str
    mark: bytes | None


class _Member(NamedTuple):
    """A member of a class or a module, which counts once some code mentions its name."""

    name: str
    is_method: bool
    visit: Callable[[], None]


class Walk:
    """The facts that `roots` depend on, and the further code that `questions` name.

        import MODULE:A,B   what an import inside a function binds
        code MODULE:NAME    one member of a module
        attribute NAME      each class's member of that name, or with `*` every method
        data MODULE         all of a module that a trace would not show, as it does plain functions
        module MODULE       all of it

    The cached function's own module has an empty name.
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
        self.imports: set[Import] = set()
        """The imports inside functions. Only a build shows which of them are safe to run."""
        self.has_unreached_methods = self.catches_errors = False
        self.seeds = self.looks_up_members = self.helpers_compute_variables = False
        self._guards: dict[object, tuple[Callable[[Any], Any], Any, Any]] = {}
        self._mutable: list[_Mutable] = []
        self._members: list[_Member] = []
        self._seen: dict[tuple[str, int], Any] = {}
        self._random: set[str] = set()
        self._scopes: dict[str, Scope] = {}
        self.values.found.update({id(root): root for root in (entry, *roots)})
        self._run()
        asked = [question.split(" ", 1) for question in sorted(questions)]
        for kind, subject in sorted(asked, key=lambda each: CODE_QUESTIONS.index(each[0])):
            self._ask(kind, subject)
            self._run()
        if self.values.origins and ORIGINS & self.names:
            self._value("where a global came from", tuple(self.values.origins))
        if _ARGUMENT_PARSERS & self.names:
            self._value("sys.argv", self._guard(vars(sys).get, "argv"))
        if not self.seeds:
            self.unseen += map(unseen.drawing, sorted(self._random))
        self.text = encode(self.facts)
        kinds = [each for each in self.values.found.values() if issubclass(type(each), type)]
        counts = Counter(each.__name__ for each in kinds)
        self.classes = {each.__name__: each for each in kinds if counts[each.__name__] == 1}
        self._getters, self._keys, self._expected = zip(*self._guards.values(), strict=True)

    def is_current(self) -> bool:
        """Say whether a new walk would find the same, at a small fraction of its cost."""
        if not all(map(is_, map(call, self._getters, self._keys), self._expected)):
            return False
        if not self._mutable:
            return True
        doubtful = [
            each for each in self._mutable if not each.mark or fingerprint(each.value) != each.mark
        ]
        if not doubtful:
            return True
        values = Values(self._project, self._store, self._entry)
        same = all(values.answer(each.value, each.skip) == each.answer for each in doubtful)
        return same and values.found.keys() <= self.values.found.keys()

    def _run(self) -> None:
        """Visit all that has been found, and all that leads to, until nothing is new."""
        while True:
            found = self.values.found
            pending = [found[key] for key in found if ("thing", key) not in self._seen]
            for thing in sorted(pending, key=_order):
                self._seen["thing", id(thing)] = thing
                self._visit(thing)
            if not (self._visit_mentioned() or pending):
                self.has_unreached_methods = any(each.is_method for each in self._members)
                return

    def _visit(self, thing: Any) -> None:
        try:
            if issubclass(type(thing), ModuleType):
                return self._module(vars(thing))
            if type(thing) is FunctionType:
                self._function(thing)
            else:
                self._class(thing)
        except Exception as error:  # such as from a metaclass; the call must work all the same
            what = f"{thing.__name__} cannot be inspected ({type(error).__name__})"
            self.unseen.append(unseen.allowed_by("unseen:code", what))
        reflect = cache(partial(self._reflect, thing))
        self._members += [_Member(name, False, reflect) for name in sorted(_REFLECTION)]

    def _reflect(self, thing: Any) -> None:
        with suppress(Exception):  # an annotation that cannot be evaluated cannot be read either
            label = f"value {self.values.label(thing)}'s docstring or annotations"
            self._note(label, self.values.answer(reflection_of(thing)))

    def _visit_mentioned(self) -> bool:
        """Visit the waiting members that some code now mentions, and say whether there were any."""
        any_method = "*" in self.names or self.looks_up_members
        members, self._members = self._members, []
        reached = False
        for member in members:
            if member.name in self.names or (any_method and member.is_method):
                member.visit()
                reached = True
            else:
                self._members.append(member)
        return reached

    def _note(self, name: str, answer: str) -> None:
        """Add a fact. Two things can have one name, as lambdas do, so later ones are numbered."""
        for each in chain([name], (f"{name} ({number})" for number in count(2))):
            if self.facts.setdefault(each, answer) == answer:
                return

    def _guard(self, getter: Callable[[Any], Any], key: Any) -> Any:
        """Return `getter(key)`, and have `is_current` check that it is still that very object."""
        value = getter(key)
        self._guards.setdefault(
            (getter, key if type(key) is str else id(key)), (getter, key, value)
        )
        return value

    # Code

    def _function(self, function: FunctionType) -> None:
        code, scope = self._guard(_CODE, function), function.__globals__
        uses, syntax = uses_of(code), syntax_of(function)
        if function is not self._entry:
            self._note(f"code {self.values.label(function)}", digest(syntax.digest))
            self.helper_names |= uses.names
            self.helpers_compute_variables |= uses.computed_variables > 0
        self.seeds |= seeds_a_generator(function)
        self.looks_up_members |= looks_up_members(function)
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
        for text in sorted(uses.strings):
            self.names.update(re.findall(r"\.(\w+)", text) if "{" in text else ())  # "{0.size}"
            for name in re.findall(r"(?<!\w)@(\w+)", text) if "query" in uses.names else ():
                self._variable(scope, name)  # as pandas finds it
        for module, members in uses.imports:
            with suppress(ImportError, ValueError):
                name = importlib.util.resolve_name(module, scope.get("__package__"))
                self.imports.add(Import(name, members))
        if not SCOPE_LOOKUPS.isdisjoint(use.name for use in uses.reads):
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
            self.imports.add(Import(f"{value.__name__}.{rest[0]}", ()))
        self._note_randomness(value, rest)
        if only_adds(value, rest):
            self.written.add(label)
        elif value is not os.environ:
            self._value(label, value, own=own)

    def _note_randomness(self, value: Any, attributes: tuple[str, ...]) -> None:
        if draw := global_draw(value):
            self._random.add(draw.rpartition(".")[0])
        elif isinstance(value, ModuleType):
            name = ".".join([value.__name__, *attributes])
            module, _, function = name.rpartition(".")
            if (module in ("random", "numpy.random") and function not in _NOT_RANDOM) or (
                module == "torch" and function in _TORCH_RANDOM and "Generator" not in self.names
            ):
                self._random.add(module)

    def _value(self, label: str, value: Any, *, own: bool = False) -> None:
        if (label, id(value)) in self._seen:
            return
        skip = skipped(label, self._ignore if own else {*self._ignore, *self.values.ignored})
        if skip is None:
            return
        self._seen[label, id(value)], refused = value, len(self.values.refused)
        mark = fingerprint(value)  # first, in case another thread changes the value meanwhile
        self._note(f"value {label}", answer := self.values.answer(value, skip))
        for why in self.values.refused[refused:]:
            self.unseen.append(unseen.allowed_by(f"global:{label}", f"global {label}: {why}"))
        if type(value) is FunctionType and not value.__closure__ and not value.__kwdefaults__:
            self._guard(_KEYWORD_DEFAULTS, value)
            if is_constant(self._guard(_DEFAULTS, value)):
                return
        if not is_constant(value):
            self._mutable.append(_Mutable(value, skip, answer, mark))

    def _import(self, scope: Scope, members: list[str]) -> None:
        """Follow what an import of this module binds: some members, or its packages and itself."""
        name = name_of(scope)
        for member in filter(str.isidentifier, members):
            if member not in scope:
                self._load(f"{name}.{member}")
            self._variable(scope, member)
        for depth in () if members else range(name.count(".") + 1):
            if module := sys.modules.get(name.rsplit(".", depth)[0]):
                self.values.found[id(module)] = module

    def _load(self, name: str) -> ModuleType | None:
        if name not in sys.modules and _SCRIPTS.isdisjoint(name.split(".")):
            with suppress(Exception, SystemExit):  # the function will report it, if it gets there
                calling_out(importlib.import_module, name)
        module: ModuleType | None = self._guard(sys.modules.get, name)
        return module

    # Namespaces

    def _module(self, scope: Scope) -> None:
        self.modules[name_of(scope)] = scope
        self._guard_size(scope)
        for name in sorted(scope):
            if not is_special(name) or is_authored(name, scope[name]):
                self._members.append(_Member(name, False, partial(self._variable, scope, name)))
        if "__getattr__" in scope:
            self._variable(scope, "__getattr__")

    def _variable(self, scope: Scope, name: str) -> None:
        self._global(scope, Use("global", name, ()))

    def _guard_size(self, namespace: Sized) -> None:
        """Walk again once a namespace gains or loses a member."""
        size = len(namespace)
        self._guard(lambda each: len(each) == size, namespace)

    def _class(self, kind: type) -> None:
        label, members = self.values.label(kind), vars(kind)
        self._guard_size(members)
        outline = [kind.__bases__, type(kind), declared_fields(kind)]
        self._note(f"code {label}", self.values.answer(outline))
        # A library calls the methods of its subclasses by names that the project never mentions.
        inherits = any(
            base.__module__ not in _PLAIN_BASES and not self.values.is_ours(base)
            for base in kind.__mro__
        )
        for name in sorted(members):
            value = self._guard(members.get, name)
            if function := innermost(value):
                is_ours = self._project.owns(function.__globals__) and not is_generated(function)
                counts = is_ours or not is_special(name) or name == "__call__"
                always = inherits or is_special(name) or name in _PROTOCOLS
            elif is_special(name):
                counts, always = is_authored(name, value) or name == "__call__", name == "__call__"
            else:
                counts, always = not is_field(value, kind), not callable(value)
            visit = partial(self._value, f"{label}.{name}", value)
            if counts and always:
                visit()
            elif counts:
                self._members.append(_Member(name, True, visit))
        self._members.append(_Member("__subclasses__", False, partial(self._subclasses, kind)))

    def _subclasses(self, kind: type) -> None:
        self._value(f"{self.values.label(kind)}.__subclasses__", kind.__subclasses__())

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
        elif kind == "import":
            self._import(scope, member.split(",") if member else [])
        elif kind == "code":
            self._variable(scope, member)
        else:
            self._whole_module(scope, functions=kind == "module")

    def _whole_module(self, scope: Scope, *, functions: bool) -> None:
        """Depend on a module's data and its functions' names; with `functions`, on their code."""
        members = {name: value for name, value in sorted(scope.items()) if not is_special(name)}
        defined = {name: inner for name, value in members.items() if (inner := innermost(value))}
        outline = [(name, function.__qualname__) for name, function in defined.items()]
        self._note(f"value {self._label(scope, '*')}", digest(ascii(outline)))
        self._guard_size(scope)
        for name in defined:
            # A trace shows neither a closure's values nor a function that a memoizer answers for.
            is_plain = type(members[name]) is FunctionType and not members[name].__closure__
            if functions or not is_plain:
                self._variable(scope, name)
            else:
                self._guard(scope.get, name)
        self._run()
        for name, value in members.items():
            if name in defined or isinstance(value, ModuleType):
                continue
            is_history = "get_ipython" in scope and _NOTEBOOKS.fullmatch(name)
            if not is_history and self._label(scope, name) not in self.written:
                self._variable(scope, name)


def _order(thing: Any) -> tuple[str, str]:
    """Things of one name are numbered in this order, and so not in that of a set."""
    if type(thing) is FunctionType:
        return thing.__qualname__, syntax_of(thing).digest
    return thing.__name__, ""
