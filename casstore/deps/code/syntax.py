"""The syntax tree of loaded code, and its hash, which ignores layout and Python's version."""

import __future__

import ast
import linecache
import warnings
from collections.abc import Collection, Iterator
from contextlib import suppress
from functools import lru_cache
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from ...model.canonical import encode
from ...model.ids import object_id

Definition = ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda

_IGNORED = {"ctx", "kind", "type_comment", "type_ignores"}
_FUTURE = __future__.annotations.compiler_flag

_sent: list[str] = []
"""The names in `linecache` of the sources that another process has sent."""


class Syntax(NamedTuple):
    digest: str
    tree: Definition | None
    """None without source that compiles to the loaded code. The digest is then the bytecode's."""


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
            _syntax_of.cache_clear()


def syntax_of(function: FunctionType) -> Syntax:
    return _syntax_of(
        function.__code__, function.__code__.co_filename, function.__globals__.get("__file__")
    )


@lru_cache(maxsize=4096)
def _syntax_of(code: CodeType, file: str, module_file: str | None) -> Syntax:
    # `%autoreload` compiles an edited function under another name than its file's.
    files = dict.fromkeys([file, module_file, *reversed(_sent)])
    trees = (_definition(code, each) for each in files if each)
    tree = next(filter(None, trees), None)
    form = _compiled(code) if tree is None else [_syntax(tree.args), _syntax(tree.body)]
    return Syntax(object_id(ascii(form).encode()), tree)


def _definition(code: CodeType, file: str) -> Definition | None:
    """Find the source that compiles to `code`. The file may have been edited since its import."""
    linecache.checkcache(file)
    text, wanted = "".join(linecache.getlines(file)), _compiled(code)
    # A module is compiled whole, and a notebook's cell statement by statement.
    for whole in (True, False):
        twins = _compile(text, code.co_flags & _FUTURE, whole).get(code.co_name, [])
        for twin, statements in sorted(
            twins, key=lambda t: t[0].co_firstlineno != code.co_firstlineno
        ):
            if _compiled(twin) == wanted and (tree := _node_of(twin, statements)):
                return tree
    return None


@lru_cache(maxsize=64)
def _compile(
    text: str, flags: int, whole: bool
) -> dict[str, list[tuple[CodeType, list[ast.stmt]]]]:
    """Return all the code in a text by name, each with the statements that it was compiled from."""
    found: dict[str, list[tuple[CodeType, list[ast.stmt]]]] = {}
    flags |= ast.PyCF_ALLOW_TOP_LEVEL_AWAIT
    with (
        suppress(SyntaxError, ValueError, RecursionError),
        warnings.catch_warnings(action="ignore"),
    ):
        body = ast.parse(text).body
        for statements in [body] if whole else [[statement] for statement in body]:
            module = compile(ast.Module(statements, []), "", "exec", flags, dont_inherit=True)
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
        for node in ast.walk(statement) if (statement.end_lineno or line) >= line else ():
            if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef):
                first = min(each.lineno for each in (node, *node.decorator_list))
                if (node.name, first) == (code.co_name, line):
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


def _syntax(node: Any) -> Any:
    """Dump a tree, without what varies between versions: empty fields and f-string pieces."""
    if isinstance(node, list):
        return [_syntax(item) for item in node if not _is_inert(item)]
    if isinstance(node, ast.Constant):
        return "..." if node.value is ... else encode(node.value)
    if isinstance(node, ast.JoinedStr):
        return ["JoinedStr", *_pieces(node)]
    if not isinstance(node, ast.AST):
        return node
    fields = [(name, value) for name, value in ast.iter_fields(node) if name not in _IGNORED]
    kept = [[name, _syntax(value)] for name, value in fields if value is not None and value != []]
    return [type(node).__name__, *sorted(kept, key=lambda field: field[0])]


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
            pieces += [_syntax(part), ""]
    return pieces


def _compiled(code: CodeType) -> Any:
    """Dump code without its file and lines. Bytecode varies with Python's version."""

    def constant(value: Any) -> Any:
        if isinstance(value, CodeType):
            return _compiled(value)
        if isinstance(value, tuple):
            return [constant(item) for item in value]
        return sorted(map(ascii, value)) if isinstance(value, frozenset) else ascii(value)

    names = code.co_names, code.co_varnames, code.co_freevars
    return [code.co_code, code.co_exceptiontable, names, constant(code.co_consts)]
