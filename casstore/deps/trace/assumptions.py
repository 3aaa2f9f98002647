"""The code that may have gone into a result without running where the trace could see it.

That is what a worker process ran, what a library has compiled or remembers, and what filled a
variable before the build. It is found by reading: from each function, on to all that it names.
"""

import ast
import re
import sys
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from importlib.util import resolve_name
from types import FunctionType, ModuleType
from typing import Any

from ..code.classes import counted_members, is_special
from ..code.meaning import last_name
from ..code.places import functions_in
from ..code.syntax import nested_in, parsed, text_of, tree_of
from ..code.uses import uses_of
from ..fillings import Code
from ..libraries import is_exempt, package_of
from ..loading import attributes_of, loaded
from .code import CodeCollector
from .mentions import names_in

_PARSED = 400  # functions; past that, their files stand for them


class Assumptions:
    def __init__(self, code: CodeCollector) -> None:
        self._code, self._project = code, code.project
        self.modules: set[str] = set()
        """The modules that count whole."""
        self._done: set[int] = set()

    def run(self, roots: Iterable[Code], ran: Iterable[Code] | None = None) -> None:
        """Take these functions to have run, and all that they lead to.

        If they are known to have run in another build, only what `ran` there can have mattered.
        """
        collector, queue, names = self._code, list(roots), set[str]()
        if not queue:
            return
        within = None if ran is None else set(map(_name_of, ran))
        seen: set[int] = set()
        classes: dict[int, type] = {}
        leads: list[Any] = [] if within is None else list(collector.found.values())
        if any(_calls_a_parameter(*each) for each in queue):
            leads += collector.functions_among(collector.mentions.passed, or_given=True)
        collector.ignore |= collector.inner_ignore
        while queue:
            for code, scope in queue:
                seen.add(id(code))
                names |= names_in(uses_of(code))
                leads += self._use(code, scope, is_watched=within is not None)
            classes |= {id(each): each for each in leads if issubclass(type(each), type)}
            for kind in [*classes.values(), *(it.kind for it in list(collector.classes.values()))]:
                leads += self._methods(kind, names, is_led_to=id(kind) in classes)
            found = {id(each[0]): each for each in self.ours(leads) if id(each[0]) not in seen}
            for code, scope in queue if within else ():
                found |= {id(it): (it, scope) for it in nested_in(code) if id(it) not in seen}
            queue = [each for each in found.values() if within is None or _name_of(each) in within]
            leads = []

    def ours(self, things: Iterable[Any]) -> list[Code]:
        """Return the code of the project's functions among some things."""
        functions = (each for each in things if type(each) is FunctionType)
        return [(f.__code__, f.__globals__) for f in functions if self._project.owns(f.__globals__)]

    def run_classes(self, classes: Iterable[type]) -> None:
        """Take these classes to have been called."""
        methods = (each for kind in classes for each in self._methods(kind, set(), is_led_to=True))
        self.run(self.ours(methods))

    def run_all(self) -> None:
        """Take all that the build can reach to have run."""
        collector, size = self._code, None
        while size != (size := (len(collector.found), len(collector.ran), len(self.modules))):
            self.run(list(collector.ran.values()))
            leads = [each for each in list(collector.found.values()) if type(each) is FunctionType]
            for each in list(collector.found.values()):
                if issubclass(type(each), type):
                    leads += self._methods(each, collector.mentions.names, is_led_to=True)
            for scope in (
                list(collector.whole.values()) if collector.mentions.looks_up_members else ()
            ):
                leads += [f for each in list(scope.values()) for f in functions_in(each)]
            self.run(self.ours(leads))
            for name in self._modules_named():
                self.whole(name)

    def _use(self, code: Any, scope: Any, *, is_watched: bool) -> list[Any]:
        collector = self._code
        collector.assumed.update([] if is_watched else [id(code)])
        if id(code) in self._done or (is_watched and id(code) in collector.ran):
            return collector.leads.get(id(code), [])
        if len(self._done) >= _PARSED and id(code) not in collector.ran:
            collector.unparsed.add(id(code))
        self._done.update([] if is_watched else [id(code)])
        return collector.use(code, scope, is_watched=is_watched)

    def _methods(self, kind: type, names: set[str], *, is_led_to: bool) -> list[FunctionType]:
        """A library may call any method of what it is given, and Python any special one."""
        mentions = self._code.mentions
        is_open = is_led_to and (
            mentions.looks_up_members
            or not all(map(is_exempt, mentions.packages))
            or not all(self._project.owns_module(base.__module__) for base in kind.__mro__[:-1])
        )
        return [
            function
            for base in (kind.__mro__[:-1] if is_led_to else [kind])
            if self._project.owns_module(base.__module__) or base is kind
            for name, member in _members(base, self._project).items()
            if is_open or name in names or (is_led_to and is_special(name))
            for function in functions_in(member)
        ]

    def _modules_named(self) -> set[str]:
        """Return the modules that are not loaded here, and that the code imports or may import."""
        collector = self._code
        named = {
            ".".join([name, *path[:n]]) for name, path in list(collector.pending) for n in (0, 1)
        }
        if "import_module" in collector.mentions.names:
            named |= {
                each for each in collector.mentions.literals if re.fullmatch(r"\w+(\.\w+)*", each)
            }
            for name in filter(self._project.owns_module, named & sys.modules.keys()):
                collector.enter_module(loaded(name) or {})
        return named - sys.modules.keys()

    def whole(self, name: str, *, even_if_loaded: bool = False) -> None:
        """Depend on all of a module, and of those that it imports."""
        collector, queue = self._code, [name]
        for name in queue:
            if name in self.modules or not all(map(str.isidentifier, name.split("."))):
                continue
            if not self._project.owns_module(package_of(name)):
                collector.mentions.packages.add(package_of(name))
            elif (module := sys.modules.get(name)) and not even_if_loaded:
                collector.enter_module(attributes_of(module), is_whole=False)
            elif file := self._project.file_for(name):
                self.modules.add(name)
                package = name if file.endswith("/__init__.py") else name.rpartition(".")[0]
                imports, names, strings = contents_of(text_of(file), package)
                queue += [name.rpartition(".")[0], *imports]
                if name not in sys.modules:
                    collector.mentions.literals |= strings
                    collector.mentions.unwatched.names |= names
                    collector.mention(collector.mentions.add_names(names))

    def all_importable(self) -> None:
        """Depend on all that the function can import, and on every definition in its own module.

        The rest of that module is where `accept` is called, for one run.
        """
        project, scope = self._project, self._project.scope
        members = [each for each in list(scope.values()) if not issubclass(type(each), ModuleType)]
        members += [
            member
            for each in members
            if issubclass(type(each), type) and each.__module__ == project.module
            for member in vars(each).values()
        ]
        own = [f for each in members for f in functions_in(each) if f.__globals__ is scope]
        self._code.ran_unread.update({id(each.__code__): (each.__code__, scope) for each in own})
        text = text_of(project.file_for("") or "") or "\n".join(scope.get("_ih", ()))
        for name in contents_of(text, scope.get("__package__") or "")[0]:
            if project.owns_module(package_of(name)):
                self.whole(name, even_if_loaded=True)
        self.modules.discard(project.module)


def _name_of(code: Code) -> tuple[int, str]:
    """A function that has been defined again goes by the same name."""
    return id(code[1]), code[0].co_name


def _members(kind: type, project: Any) -> dict[str, Any]:
    return _counted(kind, project, tuple(map(id, vars(kind).values())))


@lru_cache(maxsize=1024)
def _counted(kind: type, project: Any, *_: object) -> dict[str, Any]:
    return counted_members(kind, project)


@lru_cache(maxsize=512)
def contents_of(text: str, package: str) -> tuple[list[str], set[str], set[str]]:
    """Return the modules that a text may import, the names in it, and its strings."""
    imports, names, strings = [], set[str](), set[str]()
    for node in ast.walk(ast.Module(parsed(text), [])):
        match node:
            case ast.Import(aliases):
                imports += [each.name for each in aliases]
            case ast.ImportFrom(module, aliases, level):
                with suppress(ImportError):
                    source = resolve_name("." * level + (module or ""), package)
                    imports += [source, *(f"{source}.{each.name}" for each in aliases)]
                names.update(each.name for each in aliases)
            case ast.Name() | ast.Attribute():
                names.add(last_name(node))
            case ast.Constant(str(string)):
                strings.add(string)
    return imports, names, strings


def _calls_a_parameter(code: Any, scope: Any) -> bool:
    tree = tree_of(code, scope)
    calls = (node.func for node in ast.walk(tree) if isinstance(node, ast.Call)) if tree else ()
    return any(getattr(each, "id", None) in code.co_varnames for each in calls)
