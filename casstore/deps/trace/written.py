"""The variables that a build writes and does not read, such as a list that it appends to.

A hit would leave them as they are, which matters if any other code reads them.
"""

import ast
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache, partial
from types import CellType, FunctionType
from typing import Any

from ..arguments.variables import CACHE
from ..code.meaning import last_name
from ..code.project import Project
from ..code.syntax import parsed, text_of
from ..code.uses import uses_of
from ..inspection import ADDERS, only_adds
from ..libraries import file_of
from ..loading import Scope
from ..marks import mark_of


class Written:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._watched: dict[str, tuple[Callable[[], Any], object, Scope]] = {}

    def watch(self, label: str, find: Callable[[], Any], scope: Scope) -> None:
        if label not in self._watched and not CACHE.search(label):
            self._watched[label] = find, _state_of(find()), scope

    def watch_closure(self, function: FunctionType) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        uses = uses_of(function.__code__) if cells else None
        for name, cell in cells.items():
            assert uses
            reads = [each.attributes for each in uses.reads if each[:2] == ("closure", name)]
            if all(only_adds(_content_of(cell), each) for each in reads):
                self.watch(name, partial(_content_of, cell), function.__globals__)

    def changed(self) -> list[str]:
        return [
            label
            for label, (find, then, scope) in list(self._watched.items())
            if _state_of(find()) != then and self._is_read(label, scope)
        ]

    def _is_read(self, label: str, home: Scope) -> bool:
        """Say whether the project's source has a use of a variable that is more than a write."""
        scopes = [home, *filter(None, map(self._project.scope_of, list(sys.modules)))]
        texts = [text_of(file) if (file := file_of(each)) else "" for each in scopes]
        names = set(label.split(".")[-2:])
        is_named = [each for each in texts if any(name in each for name in names)]
        return not texts[0] or any(names & _read_in(each) for each in is_named)


@lru_cache(maxsize=64)
def _read_in(text: str) -> set[str]:
    nodes = list(ast.walk(ast.Module(parsed(text), [])))
    written = {
        node.value
        for node in nodes
        if isinstance(node, ast.Attribute | ast.Subscript)
        and (not isinstance(node.ctx, ast.Load) or getattr(node, "attr", "") in ADDERS)
    }
    loads = (it for it in nodes if isinstance(getattr(it, "ctx", None), ast.Load))
    return {last_name(each) for each in loads if each not in written}


def _content_of(cell: CellType) -> Any:
    with suppress(ValueError):  # it is not assigned yet
        return cell.cell_contents
    return None


def _state_of(value: Any) -> object:
    """A long list is only ever added to here, so its length will do."""
    if type(value) in (list, deque, set) and len(value) > 1000:
        return id(value), len(value)
    return mark_of(value, is_exact=False)
