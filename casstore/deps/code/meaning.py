"""The hash of what code does: its syntax, without the hints and log calls that change nothing."""

import ast
from collections.abc import Collection, Iterator
from functools import lru_cache
from types import CodeType

from ..known import is_logger
from ..loading import Scope
from .syntax import Definition, compiled, dump, hash_of, nested_in, tree_of

LOG_METHODS = {"debug", "info", "warning", "warn", "error", "exception", "critical", "log"}

_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_PLAIN_DECORATORS = {"staticmethod", "classmethod", "property"}
_ACTIVE = (
    ast.Call, ast.Await, ast.Yield, ast.YieldFrom, ast.NamedExpr, ast.Starred, ast.comprehension,
)  # fmt: skip


def meaning_of(
    code: CodeType, scope: Scope, *, is_entry: bool = False, is_whole: bool = True
) -> str:
    """Hash a loaded function. A cached one's hints count, and its decorators count elsewhere.

    Unless it `is_whole`, the bodies of its plain inner functions are left to count if they run.
    """
    if (tree := tree_of(code, scope)) is None:
        return hash_of(compiled(code))
    return meaning_of_tree(tree, _loggers(code, scope), is_entry, is_whole)


@lru_cache(maxsize=4096)
def meaning_of_tree(
    tree: Definition, loggers: frozenset[str], is_entry: bool = False, is_whole: bool = False
) -> str:
    omit = inert_parts(tree, loggers)
    for node in () if is_whole else ast.walk(tree):
        if isinstance(node, _FUNCTIONS) and node is not tree and not node.decorator_list:
            omit.update(node.body)
    if is_entry:
        omit.difference_update(_hints(tree))
    decorators = [] if is_entry else getattr(tree, "decorator_list", [])
    parts = tree.args, tree.body, decorators
    return hash_of([type(tree).__name__, *(dump(each, omit) for each in parts)])


def only_logged(code: CodeType, scope: Scope) -> set[str]:
    """Return the variables that a function names in its log calls, and nowhere else."""
    if LOG_METHODS.isdisjoint(code.co_names) or (tree := tree_of(code, scope)) is None:
        return set()
    omit = inert_parts(tree, _loggers(code, scope))
    used = {node.id for node in nodes_of(tree, omit) if isinstance(node, ast.Name)}
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)} - used


def nodes_of(node: ast.AST, omit: Collection[ast.AST]) -> Iterator[ast.AST]:
    pending = [node]
    while pending:
        yield (node := pending.pop())
        pending += [child for child in ast.iter_child_nodes(node) if child not in omit]


def _loggers(code: CodeType, scope: Scope) -> frozenset[str]:
    """Return the globals that are loggers. A project's own `log.error` may well do something."""
    codes = list(nested_in(code))
    if LOG_METHODS.isdisjoint(names := {name for each in codes for name in each.co_names}):
        return frozenset()
    local = {name for it in codes for name in it.co_varnames + it.co_cellvars + it.co_freevars}
    return frozenset(name for name in names - local if is_logger(scope.get(name)))


def loggers_in(statements: list[ast.stmt]) -> frozenset[str]:
    """Return the globals that a module which is not loaded would make loggers."""
    found = {"logging"}
    for statement in statements:
        match statement:
            case ast.Assign([ast.Name(name)], ast.Call(made)) if last_name(made) == "getLogger":
                found.add(name)
            case ast.ImportFrom("loguru", [ast.alias("logger", alias)]):
                found.add(alias or "logger")
    return frozenset(found)


def last_name(node: ast.AST) -> str:
    """Return `c` for `a.b.c`, and for `a.b.c(d)`."""
    if isinstance(node, ast.Call):
        return last_name(node.func)
    return str(getattr(node, "attr", None) or getattr(node, "id", ""))


def inert_parts(root: ast.AST, loggers: Collection[str]) -> set[ast.AST]:
    """Return the nodes to leave out. A decorator may read hints, and so may a class."""
    omit: set[ast.AST] = {root}  # `dump` keeps its root, and is brief only if it leaves some out

    def visit(node: ast.AST, in_function: bool) -> None:
        if isinstance(node, _FUNCTIONS):
            # What `cached` is given is described with the function that it returns.
            omit.update(each for each in node.decorator_list if last_name(each) == "cached")
            if _PLAIN_DECORATORS.issuperset(map(last_name, node.decorator_list)):
                omit.update(_hints(node))
        in_function = isinstance(node, _FUNCTIONS) or (
            in_function and not isinstance(node, ast.ClassDef)
        )
        for child in ast.iter_child_nodes(node):
            if not isinstance(child, ast.expr):
                visit(child, in_function)
        match node:
            case ast.AnnAssign(_, hint, value) if in_function:
                omit.add(hint if value else node)
            case ast.Pass() | ast.Import([ast.alias("logging", None)]):
                omit.add(node)
            case ast.Expr(ast.Call() as call) if _is_log_call(call, loggers):
                omit.add(node)
            case ast.If(test, body, orelse) if omit.issuperset(body + orelse) and _is_idle(test):
                omit.add(node)

    visit(root, False)
    return omit


def _hints(function: Definition) -> Iterator[ast.AST]:
    parameters = (each for each in ast.iter_child_nodes(function.args) if type(each) is ast.arg)
    yield from filter(None, (each.annotation for each in parameters))
    yield from filter(None, [getattr(function, "returns", None)])
    yield from getattr(function, "type_params", ())


def _is_log_call(call: ast.Call, loggers: Collection[str]) -> bool:
    match call.func:
        case ast.Attribute(ast.Name(name), method):
            more: list[ast.expr] = []
        case ast.Attribute(ast.Call(ast.Attribute(ast.Name(name), "getLogger"), more), method):
            pass
        case _:
            return False
    arguments = *call.args, *call.keywords, *more
    return name in loggers and method in LOG_METHODS and all(map(_is_idle, arguments))


def _is_idle(expression: ast.AST) -> bool:
    return not any(isinstance(node, _ACTIVE) for node in ast.walk(expression))
