"""A `ProvenanceRecorder` collects what goes into a publish, and writes it down as its provenance.

It learns of the artifacts that a build reads in two ways. Those that are opened or read while it is
`running` report themselves. And each value that comes out of an artifact is marked in `origins.py`,
so `add_parents` recognises it when it is given to a later step.
"""

from __future__ import annotations

import os
import re
import sys
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import lru_cache, partial
from itertools import islice
from types import CodeType, FunctionType, MethodType
from typing import Any, cast

from ...config.locations import absolute, is_url, without_secrets
from ...model.credentials import is_credential
from ...model.jsonvalue import compact_unsorted
from . import circumstances
from .origins import PLAIN, Origin, origins_of

current: ContextVar[ProvenanceRecorder | None] = ContextVar("casstore_recorder", default=None)

_DEPTH = 5  # levels of containers, objects and functions in which a given value is looked for
_IN_ARGUMENTS, _IN_CODE = 100_000, 1000  # values that are looked at; code's are at every build
_FOLDERS, _SAMPLE = 1000, 8  # inputs that may be folders; and folders, and files of each
_VIEW = re.compile("/views/([0-9a-f]{64})(?:/|$)")


@contextmanager
def within(recorder: ProvenanceRecorder | None) -> Iterator[None]:
    token = current.set(recorder)
    try:
        yield
    finally:
        current.reset(token)


class ProvenanceRecorder:
    """Records the provenance of one publish.

    `how` names the public call. `function` is the user's, and `command` a program's words.
    """

    def __init__(
        self, how: str = "publish", function: object = None, command: Iterable[str] | None = None
    ) -> None:
        self.how, self._function, self._command = how, function, command
        self.parents: set[tuple[str, str, str]] = set()
        self.of_items: set[tuple[str, str, str]] = set()
        """The parents that came with a map's items, and that no build has read."""
        self.inputs: set[str] = set()
        self.libraries: dict[str, str] = {}
        self.seconds: float | None = None
        """Unless this is set, it is the time from now until the commit."""
        self._began = time.monotonic()
        if function is not None:
            self.add_parents(function, most=_IN_CODE)

    @classmethod
    def of_members(cls, how: str, members: Mapping[str, object]) -> ProvenanceRecorder:
        recorder = cls(how)
        for value in members.values() if type(members) is dict else [members]:
            if hasattr(type(value), "__fspath__"):
                recorder.add_inputs([value])
            elif type(value) not in PLAIN and (origins := origins_of(value)):
                for origin in origins:
                    recorder.read(origin)
        return recorder

    @contextmanager
    def running(self, *, timed: bool = False) -> Iterator[None]:
        """Count what this thread reads in the block, and with `timed` add its time to `seconds`."""
        began = time.monotonic()
        with within(self):
            yield
        if timed:
            self.seconds = (self.seconds or 0) + time.monotonic() - began

    def read(self, origin: Origin) -> None:
        address, id = origin
        self.parents.add((*(address.identity if address else ("", "")), id))

    def add_parents(self, value: object, *, most: int = _IN_ARGUMENTS) -> None:
        """Note the artifacts that a value has come from. None of the value's own code is run."""
        level = [value]
        for left in range(_DEPTH, -1, -1):
            inside: list[object] = []
            for each in level:
                if type(each) in PLAIN:
                    continue
                if (origins := origins_of(each)) is not None:
                    for origin in origins:
                        self.read(origin)
                elif left:
                    inside.extend(islice(_parts_of(each), most - len(inside)))
            level, most = inside, most - len(inside)
            if not level:
                return

    def add_item_parents(self, items: object) -> None:
        (own := ProvenanceRecorder()).add_parents(items)
        self.of_items |= own.parents

    def add_inputs(self, paths: Iterable[object]) -> None:
        """Note input paths. One that lies in an artifact's view stands for that artifact too."""
        for path in map(str, paths):
            with suppress(FileNotFoundError):  # the working folder was deleted
                path = _without_credentials(path) if is_url(path) else absolute(path)
            self.inputs.add(path)
            if view := _VIEW.search(path):
                self.read((None, view[1]))

    def take_from(self, part: ProvenanceRecorder, seconds: float) -> None:
        """Move what a part of the work has collected here, and add the time that it took."""
        self.seconds = (self.seconds or 0) + max(0, seconds)
        self.of_items |= part.of_items
        part.of_items.clear()
        if part.parents or part.inputs or part.libraries:
            self.parents |= part.parents
            self.inputs |= part.inputs
            self.libraries |= part.libraries
            part.parents, part.inputs, part.libraries = set(), set(), {}

    def text(self, paths: Iterable[object] = ()) -> str:
        """Return the provenance of one ref, whose own description has these `paths`."""
        function = _unwrapped(self._function) if self._function else None
        fields: dict[str, object] = {"how": self.how, "time": round(time.time(), 3)}
        elapsed = time.monotonic() - self._began
        fields["seconds"] = round(elapsed if self.seconds is None else self.seconds, 4)
        if function:
            fields["function"] = f"{function.__module__}.{function.__qualname__}"
        fields |= circumstances.of_this_process(self._command)
        fields |= circumstances.of_the_code(function and function.__code__.co_filename)
        fields["libraries"] = circumstances.libraries() | self.libraries
        inputs, parents = self.inputs, self.parents | self.of_items
        if of_items := self.of_items - self.parents:
            fields["items"] = sorted(of_items)
        if read := self.of_items & self.parents:
            fields["read items"] = sorted(read)
        if paths := list(paths):
            (own := ProvenanceRecorder()).add_inputs(paths)
            inputs, parents = inputs | own.inputs, parents | own.parents
        if inputs:
            fields["inputs"] = sorted(inputs)
            folders = (each for each in sorted(inputs)[:_FOLDERS] if os.path.isdir(each))
            if samples := [path for each in islice(folders, _SAMPLE) for path in _sample_of(each)]:
                fields["samples"] = samples
        if parents:
            named = {id for name, _, id in parents if name}
            fields["parents"] = sorted(each for each in parents if each[0] or each[2] not in named)
        return compact_unsorted(fields)


def _sample_of(folder: str) -> list[str]:
    """Name a few files, by whose absence gc can tell that the folder's data has been deleted."""
    found: list[str] = []
    for parent, folders, names in islice(os.walk(folder), _SAMPLE**2):
        folders[:] = sorted(each for each in folders if each[0] != ".")
        found += (f"{parent}/{each}" for each in sorted(names) if each[0] != ".")
        if len(found) >= _SAMPLE:
            break
    return found[:: len(found) // _SAMPLE + 1]


def _without_credentials(url: str) -> str:
    place = without_secrets(url)
    return "/".join(place.split("/")[:3]) if is_credential(place) else place


def _unwrapped(function: object) -> FunctionType | None:
    while isinstance(function, partial | MethodType):
        function = function.func if isinstance(function, partial) else function.__func__
    return function if type(function) is FunctionType else None


@lru_cache(maxsize=1024)
def _globals_read(code: CodeType) -> set[str]:
    """A comprehension has code of its own, and `co_names` has the names of attributes too."""
    import dis

    names = {op.argval for op in dis.get_instructions(code) if op.opname == "LOAD_GLOBAL"}
    return names.union(*(_globals_read(c) for c in code.co_consts if type(c) is CodeType))


def _parts_of(value: Any) -> Iterable[object]:
    kind = type(value)
    for base in (list, tuple, set, frozenset):
        if issubclass(kind, base):
            return cast(Iterable[object], base.__iter__(value))
    if issubclass(kind, dict):
        return dict.values(value)
    if kind is partial:
        return [value.func, value.args, value.keywords]
    if kind is MethodType:
        return [value.__func__, value.__self__]
    if kind is FunctionType:
        found = [value.__globals__.get(name) for name in _globals_read(value.__code__)]
        for cell in value.__closure__ or ():
            with suppress(ValueError):  # it is not filled yet
                found.append(cell.cell_contents)
        return [*found, *(value.__defaults__ or ()), *(value.__kwdefaults__ or {}).values()]
    if issubclass(kind, type | type(sys)):
        return ()
    with suppress(AttributeError):
        return list(object.__getattribute__(value, "__dict__").values())
    return ()
