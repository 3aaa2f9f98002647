"""Which variables and attributes a function writes, and whether it only *fills* them.

To fill is to store, where there was nothing, what the function would compute again: lazy loading,
or an entry of a memo table. Later calls then give what they would have given without it.
"""

import ast
from dataclasses import dataclass, field
from functools import lru_cache

from .meaning import last_name
from .places import path_of
from .syntax import Definition, first_line

_LOADING = {"update", "extend", "append", "add"}
MUTATORS = {
    *_LOADING, "setdefault", "pop", "popitem", "popleft", "appendleft", "remove", "discard",
    "insert", "clear", "sort", "reverse",
}  # fmt: skip


@dataclass
class Writes:
    fills: set[str] = field(default_factory=set)
    parts: set[str] = field(default_factory=set)
    """What else it writes, but only while it loads one of those."""
    others: set[str] = field(default_factory=set)
    lines: set[int] = field(default_factory=set)
    """The lines that run only to fill something, counted from the function's first."""


@lru_cache(maxsize=4096)
def writes_of(tree: Definition, owner: str = "") -> Writes:
    """In a method of the class `owner`, Python spells a private name with that of the class."""
    writes = _Function(tree).writes
    for names in (writes.fills, writes.parts, writes.others) if owner else ():
        names |= {path_of(f"{owner}.{name}")[-1] for name in names}
    return writes


class _Function:
    def __init__(self, tree: Definition) -> None:
        self._tree, self._nodes, self.writes = tree, list(ast.walk(tree)), Writes()
        self._parameters = {each.arg for each in self._nodes if isinstance(each, ast.arg)}
        declared = (each for each in self._nodes if isinstance(each, ast.Global | ast.Nonlocal))
        self._outer = {name for each in declared for name in each.names}
        self._bindings: dict[str, list[ast.expr]] = {}
        """For each local variable, the expressions that it is given."""
        stores = [store for node in self._nodes for store in _stores(node)]
        for target, value, _ in stores:
            if isinstance(target, ast.Name) and target.id not in self._outer:
                self._bindings.setdefault(target.id, []).append(value)
        self._written = {self._holder(target) for target, _, _ in stores}
        self._others: list[tuple[str, int]] = []
        self._inside: set[int] = set()
        for target, value, how in stores:
            self._store(target, value, how)
        for name, line in self._others:  # what it does on the way to a fill is a part of that
            is_part = line - first_line(tree) in self._inside
            (self.writes.parts if is_part else self.writes.others).add(name)

    def _holder(self, target: ast.expr) -> str:
        """Name what a store changes, or return nothing if only this call can see that."""
        if isinstance(target, ast.Name):
            return target.id if target.id in self._outer else ""
        while isinstance(target, ast.Subscript):
            target = target.value
        if isinstance(target, ast.Name) and (given := self._binding(target)):
            return last_name(given) if isinstance(given, ast.Name | ast.Attribute) else ""
        return last_name(target)

    def _store(self, target: ast.expr, value: ast.expr, how: str) -> None:
        is_new = last_name(getattr(target, "value", target)) == "self" and (
            getattr(self._tree, "name", "") in ("__init__", "__post_init__", "__setstate__")
        )
        if not (name := self._holder(target)) or is_new:
            return
        sources, place = self._sources(value), self._sources(target)
        is_entry = isinstance(target, ast.Subscript) and how not in _LOADING
        lines = range(target.lineno, (value.end_lineno or 0) + 1)
        if (
            how in ("=", "setdefault", *_LOADING)
            and name not in sources
            and sources & self._parameters <= place | {"self", "cls"}
            and (how == "setdefault" or (lines := self._guarded(target, value)))
            and (how != "=" or not is_entry or self._reads_entries_of(name))
        ):
            self.writes.fills.add(name)
            self._inside.update(line - first_line(self._tree) for line in lines if not is_entry)
            self.writes.lines.update(line - first_line(self._tree) for line in lines)
        else:
            self._others.append((name, target.lineno))

    def _guarded(self, target: ast.expr, value: ast.expr) -> range:
        """Return the lines from the test that skips a store up to the store, if there is one."""
        for node in self._nodes:
            if isinstance(node, ast.If | ast.Try) and node.lineno <= target.lineno:
                tests = [node.test] if isinstance(node, ast.If) else node.body
                if any(self._sources(each) & self._written - {""} for each in tests):
                    return range(node.lineno, max(node.end_lineno or 0, value.end_lineno or 0) + 1)
        return range(0)

    def _reads_entries_of(self, name: str) -> bool:
        """Tell a memo table from a record of what has been seen, which is only tested."""
        return any(
            self._holder(ast.Subscript(each.value, each)) == name
            for each in self._nodes
            if (isinstance(each, ast.Subscript) and isinstance(each.ctx, ast.Load))
            or (isinstance(each, ast.Attribute) and each.attr == "get")
        )

    def _binding(self, name: ast.Name) -> ast.expr | None:
        """Return the last expression that a local variable was given, above this use of it."""
        here = name.lineno, name.col_offset
        earlier = [each for each in self._bindings.get(name.id, ()) if _end(each) <= here]
        return max(earlier, key=_end, default=None)

    def _sources(self, expression: ast.AST) -> set[str]:
        """Return the variables, attributes and strings that go into an expression."""
        found, pending, seen = set(), [expression], set()
        while pending:
            for node in ast.walk(pending.pop()):
                if isinstance(node, ast.Name) and (given := self._binding(node)):
                    pending += [] if given in seen else [given]
                    seen.add(given)
                elif isinstance(node, ast.Name | ast.Attribute):
                    found.add(last_name(node))
                elif isinstance(node, ast.Constant) and isinstance(node.value, str):
                    found.add(node.value)  # as in `hasattr(self, "table")`
        return found


def _end(node: ast.expr) -> tuple[int, int]:
    return node.end_lineno or 0, node.end_col_offset or 0


def _stores(node: ast.AST) -> list[tuple[ast.expr, ast.expr, str]]:
    """Return the target, the value and the manner of each store that a node makes."""
    match node:
        case ast.Assign(targets, value):
            return [(each, value, "=") for target in targets for each in _unpacked(target)]
        case ast.AnnAssign(target, _, ast.expr() as value) | ast.NamedExpr(target, value):
            return [(target, value, "=")]
        case ast.For(to, value) | ast.comprehension(to, value):
            return [(each, value, "=") for each in _unpacked(to)]
        case ast.withitem(value, ast.expr() as to):
            return [(each, value, "=") for each in _unpacked(to)]
        case ast.AugAssign(to, _, value) if not isinstance(to, ast.Name):
            return [(to, value, "+=")]
        case ast.AugAssign(to, operator, value):
            return [(to, ast.copy_location(ast.BinOp(to, operator, value), node), "+=")]
        case ast.Delete(targets):
            return [(each, each, "del") for each in targets if not isinstance(each, ast.Name)]
        case ast.Call(ast.Name("setattr"), [owner, ast.Constant(str(name)), value]):
            return [(ast.copy_location(ast.Attribute(owner, name), node), value, "=")]
        case ast.Call(ast.Attribute(owner, how), arguments) if how in MUTATORS:
            key = arguments[0] if how == "setdefault" and arguments else ast.Constant(None)
            stored = ast.copy_location(ast.Tuple(arguments), node)
            return [(ast.copy_location(ast.Subscript(owner, key), node), stored, how)]
    return []


def _unpacked(target: ast.expr) -> list[ast.expr]:
    if isinstance(target, ast.Tuple | ast.List):
        return [each for item in target.elts for each in _unpacked(item)]
    return _unpacked(target.value) if isinstance(target, ast.Starred) else [target]
