"""Spells out what a call calls, so that `np.random.seed` is `numpy.random.seed` under any alias."""

import ast
from types import BuiltinFunctionType, ModuleType
from typing import Any

from ..known import global_draw
from ..loading import Scope, attributes_of


def callee_of(call: ast.Call) -> str:
    """Return `a.b` for `a.b(c)`, and `.b` for `a().b(c)`."""
    node, name = call.func, ""
    while isinstance(node, ast.Attribute):
        name = f".{node.attr}{name}"
        node = node.value
    return node.id + name if isinstance(node, ast.Name) else name


def renamed(name: str, first: str | None) -> str:
    return first + name[len(name.partition(".")[0]) :] if first else name


def spelt_out(name: str, scope: Scope) -> str:
    value: Any = scope.get(name.partition(".")[0])
    if issubclass(kind := type(value), ModuleType):
        return renamed(name, attributes_of(value).get("__name__"))
    if kind is BuiltinFunctionType:
        owner = value.__module__ or getattr(value.__self__, "__name__", "")
        return renamed(name, global_draw(value) or f"{owner}.{value.__name__}")
    return renamed(name, value.__name__ if issubclass(kind, type) else global_draw(value))
