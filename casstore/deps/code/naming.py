"""Whether a function that is given a file uses its name, or only reads it.

Two files of equal bytes share a result unless it does, so that a renamed shard still hits.
"""

import ast
import builtins
import re
from enum import IntEnum
from types import FunctionType, ModuleType
from typing import Any

from ..libraries import package_of
from ..loading import Scope
from .project import Project
from .syntax import tree_of


class Naming(IntEnum):
    """How much of a file's path a function could tell apart, besides the file's content."""

    NOTHING = 0
    NAME = 1
    PATH = 2


_READING = re.compile(
    r"open|load|read|scan|^parse$|from_?|memmap|file$|^copy"
    r"|^exists|^is_?(file|dir|instance)|^getsize|^stat$|^len$",
    re.IGNORECASE,
)
_TELLING = {"print", "debug", "info", "warning", "error"}
_NAMING = {"name", "stem", "suffix", "suffixes", "basename"}
_PASSING = {
    "Path", "str", "fspath", "list", "tuple", "enumerate", "zip", "reversed", "tqdm", "join",
    "abspath", "realpath", "listdir",
}  # fmt: skip
_PATH_METHODS = {
    "items", "keys", "values", "glob", "rglob", "iterdir", "resolve", "absolute", "expanduser",
    "joinpath",
}  # fmt: skip
_CONTAINING = (
    ast.Tuple, ast.List, ast.Starred, ast.BoolOp, ast.IfExp, ast.ListComp, ast.GeneratorExp,
    ast.Subscript, ast.FormattedValue, ast.JoinedStr,
)  # fmt: skip
_DEEPEST = 8  # calls


def naming(function: FunctionType, parameter: str, project: Project, depth: int = 0) -> Naming:
    """Follow a parameter through a function. Any use that is not plainly a read counts in full."""
    tree = tree_of(function.__code__, function.__globals__)
    if tree is None or depth > _DEEPEST:
        return Naming.PATH
    return _Flow(function, tree, project, depth).into(ast.Name(parameter, ast.Store()))


class _Flow:
    """Follows a path from one node of a function's syntax tree to the nodes that use it."""

    def __init__(self, function: FunctionType, tree: ast.AST, project: Project, depth: int) -> None:
        self._function, self._project, self._depth = function, project, depth
        self._parents = {
            child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)
        }
        self._followed: set[str] = set()
        self._imported = {
            alias.asname or package_of(alias.name)
            for node in self._parents
            if isinstance(node, ast.Import | ast.ImportFrom) and not getattr(node, "level", 0)
            for alias in node.names
            if not project.owns_module(getattr(node, "module", alias.name))
        }
        """The names that the function's own imports bind to a library."""

    def into(self, target: ast.AST) -> Naming:
        """The path is assigned to `target`, so each use of those variables counts."""
        nodes = [node for node in ast.walk(target) if not isinstance(node, ast.Tuple | ast.Store)]
        names = [node.id for node in nodes if isinstance(node, ast.Name)]
        if len(names) < len(nodes):
            return Naming.PATH
        new = set(names) - self._followed
        self._followed |= new
        loads = [
            node
            for node in self._parents
            if isinstance(node, ast.Name) and node.id in new and isinstance(node.ctx, ast.Load)
        ]
        return max(map(self._out_of, loads), default=Naming.NOTHING)

    def _out_of(self, node: ast.AST) -> Naming:
        """The value of `node` is the path, or holds it."""
        match parent := self._parents[node]:
            case ast.Attribute():
                return self._attribute(parent)
            case ast.Call() if node is parent.func:
                return self._out_of(parent)
            case ast.Call():
                return self._argument(parent, [*parent.args, node].index(node))
            case ast.keyword(arg=str(name)) if isinstance(call := self._parents[parent], ast.Call):
                return self._argument(call, name)
            case ast.For(target=to) | ast.comprehension(target=to) | ast.Assign(targets=[to]):
                return self.into(to)
            case ast.Expr() | ast.If() | ast.Compare(comparators=[ast.Constant(value=None)]):
                return Naming.NOTHING
            case ast.BinOp(op=ast.Div()):
                return self._out_of(parent)
        return self._out_of(parent) if isinstance(parent, _CONTAINING) else Naming.PATH

    def _attribute(self, node: ast.Attribute) -> Naming:
        is_called = getattr(self._parents[node], "func", None) is node
        if node.attr in _NAMING:
            return Naming.NAME
        if is_called and _READING.search(node.attr):
            return Naming.NOTHING
        is_field = not is_called and node.attr not in ("parent", "parents", "parts")
        return self._out_of(node) if is_field or node.attr in _PATH_METHODS else Naming.PATH

    def _argument(self, call: ast.Call, position: int | str) -> Naming:
        callee = _callee(call.func, self._function.__globals__)
        if callee and self._project.owns(callee.__globals__):
            names = callee.__code__.co_varnames[: callee.__code__.co_argcount]
            name = position if isinstance(position, str) else dict(enumerate(names)).get(position)
            if name not in names or any(isinstance(each, ast.Starred) for each in call.args):
                return Naming.PATH
            return naming(callee, str(name), self._project, self._depth + 1)
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        if name in _PASSING:
            return self._out_of(call)
        if name in _NAMING:
            return Naming.NAME
        only_reads = _READING.search(name) and self._is_library(call.func)
        return Naming.NOTHING if only_reads or name in _TELLING else Naming.PATH

    def _is_library(self, callee: ast.expr) -> bool:
        """Say whether a callee is Python's or a library's. Ours may do anything under any name."""
        while isinstance(callee, ast.Attribute):
            callee = callee.value
        name, scope = getattr(callee, "id", ""), self._function.__globals__
        if name in self._function.__code__.co_varnames + self._function.__code__.co_freevars:
            return name in self._imported
        if name not in scope:
            return hasattr(builtins, name)
        root = scope[name]
        module = root.__name__ if isinstance(root, ModuleType) else getattr(root, "__module__", "")
        return not self._project.owns_module(str(module))


def _callee(node: ast.expr, scope: Scope) -> FunctionType | None:
    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(value(node.value), "__dict__", {}).get(node.attr)
        return scope.get(node.id) if isinstance(node, ast.Name) else None

    found = value(node)
    while hasattr(found, "__wrapped__") and type(found) is not FunctionType:
        found = found.__wrapped__
    return found if type(found) is FunctionType else None
