"""What a function's source says about files: which values are paths, and whether names matter."""

import ast
import dataclasses
import os
import re
import sys
import typing
from collections.abc import Collection, Mapping, Set
from enum import IntEnum
from functools import lru_cache
from types import FunctionType, SimpleNamespace, UnionType
from typing import Any

from ..model.file import File
from .project import Project, Scope
from .structure import evaluated
from .syntax import syntax_of

_PATHS = (str, bytes, os.PathLike)


def resolved(hint: Any, scope: Scope, depth: int = 0) -> Any:
    """Reduce an annotation to `File`, an (origin, parts) pair, or None if it mentions no `File`."""
    if depth > 16:  # an alias can be recursive
        return None
    if isinstance(hint, typing.ForwardRef | str):
        # `File` may be imported for type checkers only.
        names = {"File": File, "casstore": SimpleNamespace(File=File), **scope}
        text = hint if isinstance(hint, str) else hint.__forward_arg__
        if found := evaluated(text, names):
            return resolved(found[0], scope, depth + 1)
        return (
            File
            if re.search(r"(?<![\w.])(casstore\.)?File\b", text) and names["File"] is File
            else None
        )
    origin, parts = typing.get_origin(hint), typing.get_args(hint)
    if hint is File or origin is typing.Literal:
        return File if hint is File else None
    if origin is typing.Annotated or (hasattr(hint, "__value__") and not isinstance(hint, type)):
        return resolved(
            parts[0] if origin is typing.Annotated else hint.__value__, scope, depth + 1
        )
    if typing.is_typeddict(hint):
        return (dict, fields) if (fields := file_fields(hint)) else None
    inner = [part if part is ... else resolved(part, scope, depth + 1) for part in parts]
    origin = UnionType if origin is typing.Union else origin
    return (origin, inner) if any(part not in (None, ...) for part in inner) else None


@lru_cache(maxsize=1024)
def file_fields(kind: type) -> dict[str, Any]:
    """Return the `resolved` annotation of each field of a class that holds paths."""
    found = {}
    if dataclasses.is_dataclass(kind) or issubclass(kind, tuple | dict):
        for base in reversed(kind.__mro__):
            scope = vars(sys.modules.get(base.__module__, typing))
            for name, hint in getattr(base, "__annotations__", {}).items():
                found[name] = resolved(hint, scope)
    return {name: hint for name, hint in found.items() if hint}


def as_files(value: Any, hint: Any) -> Any:
    """Return a value with a `File` in the place of each path that its `resolved` hint calls one."""
    if hint is None or value is None or isinstance(value, File):
        return value
    origin, parts = (None, [hint]) if hint is File else hint
    if origin is UnionType:
        fitting = [part for part in parts if part and (part is File) == isinstance(value, _PATHS)]
        exact = [part for part in fitting if isinstance(part, tuple) and type(value) is part[0]]
        return as_files(value, next(iter(exact or fitting or filter(None, parts))))
    if isinstance(value, _PATHS):
        return File(os.fsdecode(value)) if os.fspath(value) else value
    if isinstance(parts, dict):
        return (
            {key: as_files(item, parts.get(key)) for key, item in value.items()}
            if type(value) is dict
            else value
        )
    if isinstance(value, Mapping):
        keys, items = parts if len(parts) == 2 else (None, parts[0])
        return {as_files(key, keys): as_files(item, items) for key, item in value.items()}
    is_numbers = getattr(getattr(value, "dtype", None), "kind", "U") not in "OSUT"
    if not isinstance(value, Collection) or is_numbers or getattr(value, "ndim", 1) != 1:
        return value
    by_position = origin is tuple and ... not in parts and len(parts) == len(value)
    each = parts if by_position else [next(filter(None, parts))] * len(value)
    kind: Any = (
        type(value)
        if type(value) in (tuple, frozenset)
        else set
        if isinstance(value, Set)
        else list
    )
    return kind(map(as_files, value, each))


class Naming(IntEnum):
    """How much of a file's path a function could tell apart, besides the file's content."""

    NOTHING = 0
    NAME = 1
    PATH = 2


_READING = re.compile(
    r"open|load|read|scan|parse|from_?|memmap|file$|^copy|^exists|^is_?(file|dir|instance)|^getsize|^stat$|^len$",
    re.I,
)
_TELLING = {"print", "debug", "info", "warning", "error"}
_NAMING = {"name", "stem", "suffix", "suffixes", "basename"}
_PASSING = {
    "Path",
    "str",
    "fspath",
    "list",
    "tuple",
    "enumerate",
    "zip",
    "reversed",
    "tqdm",
    "join",
    "abspath",
    "realpath",
    "listdir",
}
_CONTAINING = (
    ast.Tuple
    | ast.List
    | ast.Starred
    | ast.BoolOp
    | ast.IfExp
    | ast.ListComp
    | ast.GeneratorExp
    | ast.Subscript
)


def naming(function: FunctionType, parameter: str, project: Project, depth: int = 0) -> Naming:
    """Follow a parameter through a function. Any use that is not plainly a read counts in full."""
    tree = syntax_of(function).tree
    if tree is None or depth > 8:
        return Naming.PATH
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    followed: set[str] = set()

    def of_variables(target: ast.AST) -> Naming:
        names = [node for node in ast.walk(target) if not isinstance(node, ast.Tuple | ast.Store)]
        if not all(isinstance(node, ast.Name) for node in names):
            return Naming.PATH
        new = {node.id for node in names if isinstance(node, ast.Name)} - followed
        followed.update(new)
        loads = [
            n
            for n in parents
            if isinstance(n, ast.Name) and n.id in new and isinstance(n.ctx, ast.Load)
        ]
        return max(map(of, loads), default=Naming.NOTHING)

    def of_argument(call: ast.Call, position: int | str) -> Naming:
        callee = _callee(call.func, function.__globals__)
        if callee and project.owns(callee.__globals__):
            names = callee.__code__.co_varnames[: callee.__code__.co_argcount]
            name = position if isinstance(position, str) else dict(enumerate(names)).get(position)
            known = name in names and not any(isinstance(each, ast.Starred) for each in call.args)
            return naming(callee, str(name), project, depth + 1) if known else Naming.PATH
        name = getattr(call.func, "attr", None) or getattr(call.func, "id", "")
        if name in _PASSING or name in _NAMING:
            return of(call) if name in _PASSING else Naming.NAME
        is_local = (
            isinstance(call.func, ast.Attribute)
            and getattr(call.func.value, "id", "") in function.__code__.co_varnames
        )
        return (
            Naming.NOTHING
            if name in _TELLING or (_READING.search(name) and not is_local)
            else Naming.PATH
        )

    def of(node: ast.AST) -> Naming:
        match parent := parents[node]:
            case ast.Attribute(attr=name) if name in _NAMING or (
                _READING.search(name) and _is_called(parent, parents)
            ):
                return Naming.NAME if name in _NAMING else Naming.NOTHING
            case ast.Attribute(attr=name):
                passes = name in _PATH_METHODS or not (
                    _is_called(parent, parents) or name in ("parent", "parents", "parts")
                )
                return of(parent) if passes else Naming.PATH
            case ast.Call():
                return (
                    of(parent)
                    if node is parent.func
                    else of_argument(parent, [*parent.args, node].index(node))
                )
            case ast.keyword(arg=str(name)) if isinstance(call := parents[parent], ast.Call):
                return of_argument(call, name)
            case (
                ast.For(target=target)
                | ast.comprehension(target=target)
                | ast.Assign(targets=[target])
            ):
                return of_variables(target)
            case ast.Expr() | ast.If() | ast.Compare(comparators=[ast.Constant(value=None)]):
                return Naming.NOTHING
            case ast.BinOp(op=ast.Div()) | ast.FormattedValue() | ast.JoinedStr():
                return of(parent)
        return of(parent) if isinstance(parent, _CONTAINING) else Naming.PATH

    return of_variables(ast.Name(parameter, ast.Store()))


_PATH_METHODS = {
    "items",
    "keys",
    "values",
    "glob",
    "rglob",
    "iterdir",
    "resolve",
    "absolute",
    "expanduser",
    "joinpath",
}


def _is_called(node: ast.AST, parents: dict[ast.AST, ast.AST]) -> bool:
    return getattr(parents[node], "func", None) is node


def _callee(node: ast.expr, scope: Scope) -> FunctionType | None:
    def value(node: ast.expr) -> Any:
        if isinstance(node, ast.Attribute):
            return getattr(value(node.value), "__dict__", {}).get(node.attr)
        return scope.get(node.id) if isinstance(node, ast.Name) else None

    found = value(node)
    while hasattr(found, "__wrapped__") and type(found) is not FunctionType:
        found = found.__wrapped__
    return found if type(found) is FunctionType else None
