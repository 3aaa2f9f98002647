"""The variables that a build writes and does not read, such as a list that it appends to.

A hit would leave them as they are, which matters if any other code reads them, or if one is a file.
"""

import ast
import pkgutil
import re
import sys
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache, partial
from types import CellType, FunctionType
from typing import Any

from ..arguments.variables import CACHE
from ..code.meaning import last_name
from ..code.project import Project
from ..code.syntax import nested_in, parsed, text_of
from ..code.uses import uses_of
from ..inspection import ADDERS, only_adds
from ..known import position_of
from ..libraries import file_of
from ..loading import Scope
from ..marks import mark_of

_IMPORT = re.compile(r"(?m)(?:^|; *) *(?:from|import) (\w+)")


class Written:
    def __init__(self, project: Project) -> None:
        self._project = project
        self._watched: dict[tuple[str, bool], tuple[Callable[[], Any], object, Scope]] = {}
        self._files: dict[int, tuple[Any, object]] = {}
        self._search_path = list(sys.path)

    def watch_files(self, values: Iterable[Any]) -> None:
        for each in values:
            if id(each) not in self._files and (position := position_of(each)) is not None:
                self._files[id(each)] = each, position

    @property
    def has_written_to_a_file(self) -> bool:
        return any(position_of(each) != then for each, then in list(self._files.values()))

    def watch(self, label: str, find: Callable[[], Any], scope: Scope, *, only_grows: bool) -> None:
        self.watch_files([find()])
        if (label, only_grows) not in self._watched and not CACHE.search(label):
            self._watched[label, only_grows] = find, _state_of(find(), only_grows), scope

    def watch_closure(self, function: FunctionType) -> None:
        cells = dict(zip(function.__code__.co_freevars, function.__closure__ or (), strict=True))
        uses = uses_of(function.__code__) if cells else None
        for name, cell in cells.items():
            assert uses
            reads = [each.attributes for each in uses.reads if each[:2] == ("closure", name)]
            if all(only_adds(_content_of(cell), each) for each in reads):
                find, only_grows = partial(_content_of, cell), ("closure", name) not in uses.writes
                self.watch(name, find, function.__globals__, only_grows=only_grows)

    def changed(self) -> list[str]:
        return [
            label
            for (label, only_grows), (find, then, scope) in list(self._watched.items())
            if _state_of(find(), only_grows) != then and self._is_read(label, scope)
        ]

    def has_led_others_to_a_module(self, entry: FunctionType) -> bool:
        """Say whether it has put a folder on `sys.path` from which the code round it imports."""
        if not (folders := [each for each in sys.path if each not in self._search_path]):
            return False
        names = {each.name for each in pkgutil.iter_modules(folders)}
        own = {line for code in nested_in(entry.__code__) for *_, line in code.co_lines()}
        text = text_of(file_of(entry.__globals__) or "")
        return any(
            found[1] in names and text.count("\n", 0, found.end()) + 1 not in own
            for found in _IMPORT.finditer(text)
        )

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


def _state_of(value: Any, only_grows: bool) -> object:
    """The length will do for a long container that is only added to, unless it drops as much."""
    is_plain = type(value) in (list, set) or (type(value) is deque and value.maxlen is None)
    if only_grows and is_plain and len(value) > 1000:
        return id(value), len(value)
    return mark_of(value, is_exact=False)
