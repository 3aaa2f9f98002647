"""The syntax tree of loaded code, and its hash, which ignores layout and Python's version."""

import __future__

import ast
import linecache
import warnings
from collections import deque
from collections.abc import Collection, Container, Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from ...model.canonical import encode
from ...model.ids import object_id
from ...posix.interrupts import guard
from ..loading import Scope

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_IGNORED = {"ctx", "kind", "type_comment", "type_ignores"}
_FUTURE = __future__.annotations.compiler_flag

_sent: list[str] = []
"""The names in `linecache` of the sources that another process has sent."""
_texts: dict[str, tuple[list[str], str]] = {}
"""Each file's lines in `linecache`, and their text, which is joined and hashed once."""


class Sources(NamedTuple):
    """Unpickling this gives a process the sources that it lacks, such as a notebook's cells.

    It would otherwise key their functions by their bytecode, and so find other keys.
    """

    files: Collection[str]

    def __reduce__(self) -> tuple[Any, ...]:
        return _remember, ({file: linecache.getlines(file) for file in self.files},)


def _remember(sources: dict[str, list[str]]) -> None:
    for lines in filter(None, sources.values()):
        if (name := f"<sent {hash(text := ''.join(lines))}>") not in _sent:
            linecache.cache[name] = len(text), None, lines, name
            _sent.append(name)
            _tree_of.cache_clear()


def tree_of(code: CodeType, scope: Scope) -> Definition | None:
    """Return a function's syntax tree, or None without source that compiles to its code."""
    return _tree_of(code, code.co_filename, scope.get("__file__"))


@lru_cache(maxsize=4096)
def _tree_of(code: CodeType, file: str, module_file: str | None) -> Definition | None:
    # `%autoreload` compiles an edited function under another name than its file's.
    files = dict.fromkeys([file, module_file, *reversed(_sent)])
    return next(filter(None, (_definition(code, each) for each in files if each)), None)


def as_written(function: FunctionType) -> str:
    """Return the hash of a function's parameters and body, by which an argument is described."""
    return _as_written(function.__code__, tree_of(function.__code__, function.__globals__))


@lru_cache(maxsize=4096)
def _as_written(code: CodeType, tree: Definition | None) -> str:
    return hash_of(compiled(code) if tree is None else [dump(tree.args), dump(tree.body)])


def hash_of(form: object) -> str:
    return object_id(ascii(form).encode())


def text_of(file: str) -> str:
    linecache.checkcache(file)
    lines, known = linecache.getlines(file), _texts.get(file)
    if known is None or known[0] is not lines:
        known = _texts[file] = lines, "".join(lines)
    return known[1]


@lru_cache(maxsize=128)
def parsed(text: str) -> list[ast.stmt]:
    """Return a text's statements. Those of one that cannot be parsed are the text, as a tuple."""
    name = _quiet_name()
    # Python 3.11 raises `SystemError` if two threads make their trees at once.
    with suppress(SyntaxError, ValueError, RecursionError), guard:
        return ast.parse(text, name).body
    return [ast.Expr(ast.Tuple([ast.Constant(text)], ast.Load()))]


def _quiet_name() -> str:
    """Python has warned of a text's faults already. `catch_warnings` would silence all threads."""
    warnings.filterwarnings("ignore", module="<casstore>")
    return "<casstore>"


def _definition(code: CodeType, file: str) -> Definition | None:
    """Find the source that compiles to `code`. The file may have been edited since its import."""
    text, wanted = text_of(file), compiled(code)
    # A module is compiled whole, and a notebook's cell statement by statement.
    for whole in (True, False):
        twins = _compile(text, code.co_flags & _FUTURE, whole).get(code.co_name, [])
        for twin, statements in sorted(
            twins, key=lambda t: t[0].co_firstlineno != code.co_firstlineno
        ):
            if compiled(twin) == wanted and (tree := _node_of(twin, statements)):
                return tree
    return None


@lru_cache(maxsize=128)
def _compile(
    text: str, flags: int, whole: bool
) -> dict[str, list[tuple[CodeType, list[ast.stmt]]]]:
    """Return all the code in a text by name, each with the statements that it was compiled from."""
    found: dict[str, list[tuple[CodeType, list[ast.stmt]]]] = {}
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    body, name = parsed(text), _quiet_name()
    with suppress(SyntaxError, TypeError, ValueError, RecursionError):
        for statements in [body] if whole else [[statement] for statement in body]:
            module = compile(ast.Module(statements, []), name, "exec", flags, dont_inherit=True)
            for code in nested_in(module):
                found.setdefault(code.co_name, []).append((code, statements))
    return found


def nested_in(code: CodeType) -> Iterator[CodeType]:
    """Yield this code, and that of all the functions and classes that it defines."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from nested_in(constant)


def _node_of(code: CodeType, statements: list[ast.stmt]) -> Definition | None:
    line = code.co_firstlineno
    spans = [(row, column) for row, _, column, end in code.co_positions() if row and end]
    found: Definition | None = None
    for statement in statements:
        for node in _nodes_at(line, statement):
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                if (node.name, first_line(node)) == (code.co_name, line):
                    return node
            elif isinstance(node, ast.Lambda) and (code.co_name, line) == ("<lambda>", node.lineno):
                # Of the lambdas on one line, it is the innermost that holds all the instructions.
                start, end = (
                    (node.body.lineno, node.body.col_offset),
                    (node.end_lineno, node.end_col_offset),
                )
                if spans and all(start <= span <= end for span in spans):
                    found = node
    return found


def _nodes_at(line: int, statement: ast.stmt) -> Iterator[ast.AST]:
    """Walk a statement, outer nodes first, and pass over the statements on other lines."""
    pending: deque[ast.AST] = deque([statement])
    while pending:
        node = pending.popleft()
        if not isinstance(node, ast.stmt) or first_line(node) <= line <= (node.end_lineno or line):
            yield node
            pending += ast.iter_child_nodes(node)


def first_line(node: ast.stmt | ast.expr) -> int:
    return min(each.lineno for each in (node, *getattr(node, "decorator_list", ())))


def dump(node: Any, omit: Container[ast.AST] = ()) -> Any:
    """Dump a tree, without what varies between versions: empty fields and f-string pieces."""
    if isinstance(node, list):
        return [dump(item, omit) for item in node if item not in omit and not _is_inert(item)]
    if isinstance(node, ast.Constant):
        return "..." if node.value is ... else encode(node.value)
    if isinstance(node, ast.JoinedStr):
        return ["JoinedStr", *_pieces(node)]
    if not isinstance(node, ast.AST):
        return node
    if isinstance(node, ast.AnnAssign) and node.annotation in omit and node.value:
        node = ast.Assign([node.target], node.value)
    kept = [
        [name, dumped]
        for name in sorted(node._fields)
        if name not in _IGNORED
        and (value := getattr(node, name, None)) is not None
        and value != []
        and (type(value) is list or value not in omit)
        and ((dumped := dump(value, omit)) != [] or not omit)
    ]
    return [type(node).__name__, *kept]


def _is_inert(node: Any) -> bool:
    """Say whether a statement is a docstring, or any other string that stands alone."""
    return (
        isinstance(node, ast.Expr)
        and isinstance(node.value, ast.Constant)
        and isinstance(node.value.value, str)
    )


def _pieces(node: ast.JoinedStr) -> list[Any]:
    pieces: list[Any] = [""]
    for part in node.values:
        if isinstance(part, ast.Constant):
            pieces[-1] += part.value
        else:
            pieces += [dump(part), ""]
    return pieces


def compiled(code: CodeType) -> Any:
    """Dump code without its file and lines. Bytecode varies with Python's version."""

    def constant(value: Any) -> Any:
        if isinstance(value, CodeType):
            return compiled(value)
        if isinstance(value, tuple):
            return [constant(item) for item in value]
        return sorted(map(ascii, value)) if isinstance(value, frozenset) else ascii(value)

    names = code.co_names, code.co_varnames, code.co_freevars
    return [code.co_code, code.co_exceptiontable, names, constant(code.co_consts)]
