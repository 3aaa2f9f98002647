"""A module's top-level statements, and which of them make a variable what it is.

They stand for a value that cannot be described, and for one whose module is not loaded.
"""

import ast
import builtins
import re
import sys
from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field
from functools import lru_cache

from ...model.secret import looks_secret
from .meaning import inert_parts, last_name, loggers_in, meaning_of_tree, nodes_of
from .syntax import dump, hash_of, parsed

EVERY = "*"
SET = "{}"

_ITERATING = {"list", "tuple", "join", "fromkeys", "enumerate", "zip", "map", "extend"}
_REGISTERING = re.compile(r"register|^add_|^setattr$")
_PROCESS = {"os", "sys", "atexit", "logging", "warnings", "signal", "multiprocessing"}
"""What a script sets up in these is about its process, and not about its results."""
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_DEFINITIONS = (*_FUNCTIONS, ast.ClassDef)


@dataclass(eq=False)
class Statement:
    """A simple statement, a definition without its functions' bodies, or a block's header."""

    form: object
    """It includes the headers of the blocks round it."""
    binds: set[str] = field(default_factory=set)
    changes: set[str] = field(default_factory=set)
    """The variables and attributes that it stores into, or hands to a call for its effect."""
    reads: set[tuple[str, ...]] = field(default_factory=set)
    """Each is a variable, and the attributes that are taken from it."""
    aliases: set[str] = field(default_factory=set)
    """The variables whose very values the ones that it binds hold, or are taken from."""
    ordered: set[str] = field(default_factory=set)
    """The variables that it goes through, `SET` for a set that it makes, and `=name` for others."""
    sets_up: set[tuple[str, ...]] = field(default_factory=set)
    """What it stores into, or registers something with."""
    strings: set[str] = field(default_factory=set)
    source: tuple[str, str] | None = None
    """The module that it imports, and the name that it takes from there, if any."""
    has_effects: bool = False


def making(text: str, names: Collection[str], *, with_imports: bool = True) -> list[Statement]:
    """Return the statements that bind or change these variables of a loaded module.

    What those read counts by its value, unless another statement may have changed it since.
    """
    every = _statements(text, is_script=True)
    names = set(names)
    while more := {name for each in every if each.aliases & names for name in each.binds} - names:
        names |= more
    counts = Counter(name for each in every for name in each.binds | each.changes)
    found, _ = _slice(every, names, {name for name, count in counts.items() if count > 1})
    return [each for each in found if with_imports or not each.source]


def binding(text: str, name: str) -> list[Statement]:
    """Return the statements that bind or change a variable which holds data."""
    lines = text.split("\n")
    body = [
        node
        for node in parsed(text)
        if not isinstance(node, _DEFINITIONS)
        and any(name in line for line in lines[node.lineno - 1 : node.end_lineno])
    ]
    every = _statements(text, is_script=True, only=tuple(body))
    return [each for each in every if name in each.binds or name in each.changes]


def setting_up(text: str, packages: Collection[str]) -> list[Statement]:
    """Return the statements that store into these libraries or Python's, or register with them."""
    every = _statements(text, is_script=True, only=tuple(filter(_may_set_up, parsed(text))))
    imported = {
        name
        for each in every
        if each.source and is_configurable(each.source[0].partition(".")[0], packages)
        for name in each.binds
    }
    return [
        each
        for each in every
        if any(chain[0] in imported and "options" not in chain for chain in each.sets_up if chain)
    ]


def _may_set_up(node: ast.AST) -> bool:
    if isinstance(node, _DEFINITIONS):
        decorators = map(last_name, node.decorator_list)
        inner = node.body if isinstance(node, ast.ClassDef) else []
        return any(map(_REGISTERING.search, decorators)) or any(map(_may_set_up, inner))
    if isinstance(node, ast.Assign | ast.AnnAssign):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        return not all(isinstance(each, ast.Name) for each in targets)
    return not (isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant))


def is_configurable(package: str, packages: Collection[str]) -> bool:
    return (package in packages or package in sys.stdlib_module_names) and package not in _PROCESS


def importing(text: str, names: Collection[str]) -> tuple[list[Statement], set[str]]:
    """Return the statements that an import runs for these variables or for their effects.

    Also return all the variables that those need.
    """
    every = _statements(text, is_script=False)
    if EVERY in names:
        names = {name for each in every for name in each.binds} - loggers_in(parsed(text))
    read = {chain[0] for each in every if each.has_effects for chain in each.reads}
    found, needed = _slice(every, {*names, *read, "__all__"}, None)
    return [each for each in every if each.has_effects or each in found], needed


def hash_of_statements(statements: list[Statement]) -> str:
    return hash_of([each.form for each in statements])


def hash_of_module(text: str) -> str:
    module = ast.Module(body := parsed(text), [])
    return hash_of(dump(module, inert_parts(module, loggers_in(body))))


def meanings_in(text: str, path: tuple[str, ...]) -> set[str]:
    """Return the hash of each function that a text defines under this qualified name."""
    nodes: list[ast.AST] = [ast.Module(body := parsed(text), [])]
    for name in path:
        nodes = [
            each
            for node in nodes
            for each in _definitions(node)
            if each.name == name or (each.name[:2] == "__" and name.endswith(each.name))
        ]
    return {
        meaning_of_tree(each, loggers_in(body))
        for each in nodes
        if isinstance(each, _FUNCTIONS) and "overload" not in map(last_name, each.decorator_list)
    }


def _definitions(node: ast.AST) -> Iterator[ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef]:
    for child in ast.iter_child_nodes(node):
        if isinstance(child, _DEFINITIONS):
            yield child
        elif not isinstance(child, ast.expr):
            yield from _definitions(child)


def _slice(
    every: list[Statement], names: Collection[str], followed: set[str] | None
) -> tuple[list[Statement], set[str]]:
    needed = set(names)
    while True:
        found = [each for each in every if needed & each.binds or needed & each.changes]
        read = {chain[0] for each in found for chain in each.reads}
        if not (more := (read if followed is None else read & followed) - needed):
            return found, needed
        needed |= more


@lru_cache(maxsize=512)
def _statements(
    text: str, *, is_script: bool, only: tuple[ast.stmt, ...] | None = None
) -> list[Statement]:
    module = ast.Module(body := parsed(text) if only is None else list(only), [])
    omit = set(inert := inert_parts(module, loggers_in(parsed(text))))
    pending: list[ast.AST] = [module]
    while pending:
        for each in _definitions(pending.pop()):
            if isinstance(each, ast.ClassDef):
                pending.append(each)
            else:
                omit.update(each.body)
    reader = _Reader(inert, omit, is_script)
    reader.read(body, [])
    return reader.found


class _Reader:
    def __init__(self, inert: set[ast.AST], omit: set[ast.AST], is_script: bool) -> None:
        self._inert, self._omit, self._is_script = inert, omit, is_script
        self._harmless = {"logging", *vars(builtins)} - {
            "exec",
            "eval",
            "setattr",
            "globals",
            "next",
        }
        """The names of Python's own functions, whose result is all that a call of them is for."""
        self.found: list[Statement] = []

    def read(self, body: list[ast.stmt], headers: list[ast.AST]) -> None:
        for node in (each for each in body if each not in self._omit):
            match node:
                case ast.Import(aliases) | ast.ImportFrom(_, aliases):
                    self.found += [self._import(node, alias, headers) for alias in aliases]
                case ast.If(test, _, orelse) if self._never_holds(test):
                    self.read(orelse, headers)
                case ast.If(test, body, orelse) | ast.While(test, body, orelse):
                    self._add(test, headers)
                    self.read(body, [*headers, test])
                    self.read(orelse, [*headers, ast.UnaryOp(ast.Not(), test)])
                case ast.For(target, items, body, orelse):
                    self._add(header := ast.comprehension(target, items, [], 0), headers)
                    self.read(body + orelse, [*headers, items, header])
                case ast.With(items, body):
                    for item in items:
                        self._add(item, headers)
                    self.read(body, [*headers, *items])
                case ast.Try(body, handlers, orelse, finalbody):
                    self.read(body + orelse + finalbody, headers)
                    for each in handlers:
                        self.read(each.body, [*headers, each.type or ast.Pass()])
                case ast.Expr(ast.Constant()):
                    pass
                case _:
                    self._add(node, headers)

    def _never_holds(self, test: ast.expr) -> bool:
        match test:
            case ast.Compare(ast.Name("__name__"), [ast.Eq()], [ast.Constant("__main__")]):
                return not self._is_script
        return last_name(test) == "TYPE_CHECKING"

    def _import(self, node: ast.stmt, alias: ast.alias, headers: list[ast.AST]) -> Statement:
        source, name = (alias.name, ""), alias.asname or alias.name.partition(".")[0]
        if isinstance(node, ast.ImportFrom):
            source = "." * node.level + (node.module or ""), alias.name
        statement = self._statement(headers, self._omit)
        statement.form, statement.source = [statement.form, source, name], source
        statement.binds, statement.aliases = {name}, {source[1]} - {name, ""}
        if source[0].partition(".")[0] in sys.stdlib_module_names:
            self._harmless.add(name)
        statement.has_effects = name not in self._harmless and "typing" not in source[0]
        return statement

    def _add(self, node: ast.AST, headers: list[ast.AST]) -> None:
        omit = self._omit
        if self._is_script and isinstance(node, _FUNCTIONS) and node.decorator_list:
            omit = omit - (set(node.body) - self._inert)  # its decorator may leave no trace of it
        self.found.append(statement := self._statement([*headers, node], omit))
        statement.has_effects = isinstance(node, ast.Expr | ast.Raise | ast.Assert)
        is_definition = isinstance(node, _DEFINITIONS)
        for each in nodes_of(node, self._omit):
            called = [*getattr(each, "decorator_list", ()), *getattr(each, "bases", ())]
            match each:
                case ast.Name(name, ast.Store() | ast.Del()) if not is_definition:
                    statement.binds.add(name)
                case ast.Attribute(ctx=ast.Store() | ast.Del()) | ast.Subscript(ctx=ast.Store()):
                    statement.changes.update(_chain(each))
                    statement.sets_up.add(_chain(each))
                    statement.has_effects = True
                case ast.Expr(ast.Call(function, arguments)):
                    given = [] if last_name(function) in self._harmless else arguments
                    owner = [function.value] if isinstance(function, ast.Attribute) else []
                    statement.changes.update(n for it in owner + given for n in _chain(it))
                    if _REGISTERING.search(last_name(function)):
                        statement.sets_up.update(map(_chain, [function, *arguments[:1]]))
                    if last_name(function) == "setattr":
                        statement.changes.update(n for it in arguments for n in _chain(it))
                case ast.Call(function):
                    called.append(function)
                case ast.Assign(_, value) | ast.comprehension(_, value):
                    parts = getattr(value, "elts", None) or getattr(value, "values", [value])
                    statement.aliases.update(last_name(it) for it in parts if _is_dotted(it))
                case ast.ClassDef(keywords=keywords):
                    called += [keyword.value for keyword in keywords]
            statement.sets_up.update(
                _chain(it)
                for it in getattr(each, "decorator_list", ())
                if _REGISTERING.search(last_name(it))
            )
            roots = {name for it in called for name in _chain(it)[:1] or [""]}
            statement.has_effects |= not roots <= self._harmless
        statement.ordered = {name for each in (*headers, node) for name in _ordered(each)}
        if is_definition:
            statement.binds = {getattr(node, "name", "")}
        self._harmless -= statement.binds

    def _statement(self, nodes: list[ast.AST], omit: set[ast.AST]) -> Statement:
        statement = Statement([dump(each, omit) for each in nodes])
        pending = list(nodes)
        while pending:
            match node := pending.pop():
                case ast.Constant(str(text)):
                    statement.strings.add(text)
                case ast.Expr(ast.Constant()):
                    pass
                case ast.keyword(str(name)) if looks_secret(name):
                    pass  # a teammate has another key, and the same results
                case ast.Name(_, ast.Load()) | ast.Attribute(_, _, ast.Load()) if _is_dotted(node):
                    statement.reads.add(_chain(node))
                case _:
                    pending += [it for it in ast.iter_child_nodes(node) if it not in omit]
        return statement


def _ordered(node: ast.AST) -> Iterator[str]:
    """Yield the variables that an expression goes through or holds, and `SET` for a new set."""
    match node:
        case ast.Call(ast.Name("sorted" | "set" | "frozenset" | "len")) | ast.Compare():
            return
        case ast.FunctionDef() | ast.ClassDef() | ast.Lambda() | ast.Set() | ast.SetComp():
            return
        case ast.Call(function, [items, *_]) if last_name(function) in _ITERATING:
            yield from _items_of(items)
        case ast.comprehension(_, items) | ast.Starred(items):
            yield from _items_of(items)
        case ast.Name(name, ast.Load()):
            yield f"={name}"
    for child in ast.iter_child_nodes(node):
        yield from _ordered(child)


def _items_of(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.BinOp):
        yield from (*_items_of(node.left), *_items_of(node.right))
    elif isinstance(node, ast.Set | ast.SetComp) or last_name(node) in (
        "set",
        "frozenset",
        "union",
    ):
        yield SET
    elif isinstance(node, ast.Name):
        yield node.id


def _is_dotted(node: ast.AST) -> bool:
    return _is_dotted(node.value) if isinstance(node, ast.Attribute) else type(node) is ast.Name


def _chain(node: ast.AST) -> tuple[str, ...]:
    """Return the names in `a.b[0].c()`, or none if it does not begin with a variable."""
    match node:
        case ast.Name(name):
            return (name,)
        case ast.Attribute(value, name):
            return (*start, name) if (start := _chain(value)) else ()
        case ast.Subscript(value) | ast.Call(value):
            return _chain(value)
    return ()
