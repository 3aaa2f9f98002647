"""What a function reads from outside itself, as far as its bytecode shows."""

import ast
import dis
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import lru_cache
from types import CodeType
from typing import Literal, NamedTuple

from ..loading import Scope
from .meaning import last_name
from .syntax import nested_in, tree_of

KEY = "["
"""Among the attributes of a `Use`, this marks a literal key, as in `CONFIG["size"]`."""

_ATTRIBUTES = {"LOAD_ATTR", "LOAD_METHOD"}
_STORES = {
    "STORE_SUBSCR", "STORE_SLICE", "DELETE_SUBSCR", "STORE_ATTR", "STORE_GLOBAL", "STORE_DEREF",
}  # fmt: skip
_LOOKUPS = {"attrgetter", "methodcaller", "__dict__", "getmembers", "__getattribute__"}
_LOADS = ("LOAD_FAST", "LOAD_DEREF", "LOAD_NAME", "LOAD_GLOBAL")
_PADDING = {"EXTENDED_ARG", "NOP", "PUSH_NULL"}


class Use(NamedTuple):
    """A name, with the attributes that are taken from it at once, as in `helpers.Rules.clean`."""

    scope: Literal["global", "closure", "import"]
    name: str
    """For an import in the function, that is a module, with a dot for each relative level."""
    attributes: tuple[str, ...]


@dataclass
class Uses:
    """Each collection is in the order of the source, with nested functions last."""

    reads: dict[Use, None] = field(default_factory=dict)
    writes: set[tuple[str, str]] = field(default_factory=set)
    """The scope and name of each variable that is assigned to, or whose parts are."""
    modules: set[str] = field(default_factory=set)
    """What it imports."""
    names: set[str] = field(default_factory=set)
    """Every global and attribute that is mentioned."""
    strings: set[str] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    """The environment variables that it names in so many words."""
    computed_variables: int = 0
    """How often it uses the environment in any other way."""
    catches_errors: bool = False
    stores: bool = False
    """Whether it assigns to anything but its local variables."""


@lru_cache(maxsize=4096)
def uses_of(code: CodeType) -> Uses:
    uses = Uses()
    _scan(code, set(code.co_freevars) - {"__class__"}, {}, uses)  # only some Pythons load that
    for each in nested_in(code):
        uses.names.update(each.co_names)
    uses.catches_errors |= "suppress" in uses.names
    return uses


def _scan(code: CodeType, closure: set[str], imported: dict[str, list[Use]], uses: Uses) -> None:
    """`closure` has the variables of this code that come from outside the scanned function."""
    ops = [op for op in dis.get_instructions(code) if op.opname not in _PADDING]
    imported = imported | _imports(ops, uses)
    # In `counts[word] += 1`, the load of `counts` starts where the store does, and is no input.
    stores = {_start(op) for op in ops if op.opname in _STORES} - {None}
    for at, op in enumerate(ops):
        scope = _scope_of(op, closure)
        uses.stores |= op.opname in _STORES
        for name, after in _variables_loaded(op):
            for module in imported.get(name, ()):
                steps = module.attributes + (tuple(_steps(ops, at + 1)) if after else ())
                uses.reads[module._replace(attributes=steps)] = None
        uses.computed_variables += op.opname != "LOAD_CONST" and op.argval in ("environ", "getenv")
        if scope and (op.opname in _STORES or _start(op) in stores):
            uses.writes.add((scope, op.argval))
        elif scope:
            uses.reads[Use(scope, op.argval, tuple(_steps(ops, at + 1)))] = None
        elif op.opname == "PUSH_EXC_INFO":  # it also begins the clean-up of a `with`
            uses.catches_errors |= ops[at + 1].opname != "WITH_EXCEPT_START"
        elif op.opname == "LOAD_CONST":
            parts = op.argval if isinstance(op.argval, tuple | frozenset) else [op.argval]
            before = [each.argval for each in ops[max(0, at - 2) : at]]
            is_asked = before[-1] in ("environ", "getenv") or before == ["environ", "get"]
            if isinstance(op.argval, str) and is_asked and _is_whole_operand(ops, at):
                uses.variables.update([] if ops[at + 1].opname in _STORES else [op.argval])
                uses.computed_variables -= 1
            uses.strings.update(part for part in parts if isinstance(part, str))
    for inner in code.co_consts:
        # Annotations are left out, because only some Pythons compile them to code of their own.
        if isinstance(inner, CodeType) and inner.co_name != "__annotate__":
            _scan(inner, closure & set(inner.co_freevars), imported, uses)


def _imports(ops: list[dis.Instruction], uses: Uses) -> dict[str, list[Use]]:
    """Return what each variable that an import binds may stand for."""
    found: dict[str, list[Use]] = {}
    for at in (at for at, op in enumerate(ops) if op.opname == "IMPORT_NAME"):
        module, names = "." * ops[at - 2].argval + ops[at].argval, ops[at - 1].argval
        uses.modules.add(module)
        stores = (op for op in ops[at:] if op.opname.startswith("STORE_"))
        is_aliased = ops[at + 1].opname == "IMPORT_FROM"  # as in `import a.b as c`
        sources = [Use("import", module, (name,)) for name in names or ()] or [
            Use("import", module if is_aliased else module.partition(".")[0], ())
        ]
        for source, store in zip(sources, stores, strict=False):
            name = store.argval if isinstance(store.argval, str) else store.argval[0]
            found.setdefault(name, []).append(source)
    return found


def _variables_loaded(op: dis.Instruction) -> list[tuple[str, bool]]:
    """Return each variable that an instruction loads, and whether the next one acts on it."""
    if not any(word in op.opname for word in _LOADS):
        return []
    if isinstance(op.argval, str):
        return [(op.argval, True)]
    return [(op.argval[0], False)] * op.opname.startswith("LOAD") + [(op.argval[1], True)]


def _steps(ops: list[dis.Instruction], at: int) -> Iterator[str]:
    """Yield the attributes and literal keys that the instructions from `at` on take of a value."""
    while True:
        op = ops[at]
        if op.opname in _ATTRIBUTES:
            yield op.argval
        elif op.opname == "LOAD_CONST" and type(op.argval) is str and _is_subscript(ops[at + 1]):
            yield KEY + op.argval
            at += 1
        else:
            return
        at += 1


def _is_subscript(op: dis.Instruction) -> bool:
    return op.opname == "BINARY_SUBSCR" or (op.opname, op.argrepr) == ("BINARY_OP", "[]")


def _scope_of(op: dis.Instruction, closure: set[str]) -> Literal["global", "closure"] | None:
    if op.opname in ("LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS", "STORE_GLOBAL"):
        return "global"
    return "closure" if op.opname.endswith("DEREF") and op.argval in closure else None


def _start(op: dis.Instruction) -> tuple[int | None, int] | None:
    where = op.positions
    return None if where is None or where.col_offset is None else (where.lineno, where.col_offset)


def looks_up_members(code: CodeType, scope: Scope) -> bool:
    """Say whether a function can reach a member of a class or a module without naming it."""
    uses = uses_of(code)
    names = {use.name for use in uses.reads}
    if _LOOKUPS & uses.names or {"vars", "dir", "globals"} & names:
        return True
    if names.isdisjoint({"getattr", "hasattr"}) or (tree := tree_of(code, scope)) is None:
        return "getattr" in names
    computed = 0
    for node in ast.walk(tree):
        match node:
            case ast.Name("getattr" | "hasattr"):
                computed += 1
            case ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(), *_]):
                computed -= 1
    return computed > 0


def arguments_in(code: CodeType, scope: Scope) -> set[tuple[str, str]]:
    """For each argument of a function's calls, return the callee's first name, and its own."""
    return _arguments_in(tree) if (tree := tree_of(code, scope)) else set()


@lru_cache(maxsize=4096)
def _arguments_in(tree: ast.AST) -> set[tuple[str, str]]:
    return {
        (
            next((it.id for it in ast.walk(call.func) if isinstance(it, ast.Name)), ""),
            last_name(each),
        )
        for call in ast.walk(tree)
        if isinstance(call, ast.Call)
        for each in (*call.args, *(keyword.value for keyword in call.keywords))
        if not isinstance(each, ast.Call)
    }


def _is_whole_operand(ops: list[dis.Instruction], at: int) -> bool:
    """Tell `getenv("A")` from `getenv("A" + b)`, by how far back what uses the constant begins."""

    def span(op: dis.Instruction) -> tuple[tuple[int, int], tuple[int, int]]:
        line, end_line, column, end_column = (each or 0 for each in op.positions or [0] * 4)
        return (line, column), (end_line, end_column)

    start, end = span(ops[at])
    users = (first for first, last in map(span, ops[at + 1 :]) if first <= start and last >= end)
    return next(users, start) <= span(ops[at - 1])[0]
