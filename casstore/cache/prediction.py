"""What a call may run, as far as reading its code can tell. Nothing is built, or imported."""

import enum
import importlib
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any, Protocol

from ..core.resolver import Resolver
from ..deps.arguments.describer import Values
from ..deps.arguments.variables import Variables
from ..deps.code.places import Guards, Place, find
from ..deps.dependencies import Dependencies
from ..deps.known import ORIGINS
from ..deps.program import Moment
from ..deps.trace.mentions import Strings
from ..deps.trace.observer import Observer
from ..formats.instances import field_names
from ..model.file import File
from ..posix.interrupts import calling_out
from .function import Function

_PREDICTIONS = 16


class Call(Protocol):
    """What is needed here of a `Key`."""

    function: Function
    values: Values
    nameless: Variables | None
    now: Moment
    closure: dict[str, str]
    covered: list[str | File]

    @property
    def strings(self) -> Strings: ...


def observer_of(
    key: Call,
    now: Moment | None = None,
    resolver: Resolver | None = None,
    generators: Mapping[str, str] | None = None,
) -> Observer:
    function = key.function
    return Observer(
        now or key.now,
        function.ignore,
        key.values,
        more=filter(None, [key.nameless]),
        closure=key.closure.values(),
        depends=function.options.depends,
        covered=key.covered,
        given=key.strings,
        pauses=function.is_generator,
        max_age=function.options.max_age,
        resolver=resolver,
        generators=generators,
    )


class Prediction:
    """All that a call's code can reach. It holds for as long as each name leads where it did."""

    def __init__(self, key: Call) -> None:
        (observer := observer_of(key)).read_all()
        code = observer.code
        self.names, self.packages = code.mentions.names, code.mentions.packages
        self.strings = code.mentions.literals | {text for text, _ in code.mentions.strings}
        self.sources, self.classes = code.mentions.sources, classes_among(code.found)
        self.guards = Guards()
        self.guards.get(lambda each: each.__code__, key.function.entry)
        for reading in code.readings.values():
            self.guards.update(reading.guards)
        for each in code.classes.values():
            self.guards.update(
                key.now.read(each.place._replace(names=("*",)).question("members")).guards
            )
        self._roots = list(key.values.found.values())  # so that their ids stay theirs


def prediction_for(key: Call) -> Prediction:
    known, roots = key.function.predictions, tuple(key.values.found)
    if (found := known.get(roots)) is None or not found.guards.hold():
        if len(known) >= _PREDICTIONS:
            known.clear()
        found = known[roots] = Prediction(key)
    assert isinstance(found, Prediction)
    return found


def reads_origins(key: Call) -> bool:
    """Say whether a call may ask where a tokenizer or an image was loaded from."""
    return not ORIGINS.isdisjoint(prediction_for(key).names)


def classes_among(things: Mapping[int, Any]) -> dict[str, type]:
    """Return the classes that a result can be made of, by name, unless two share one."""
    found: dict[str, Any] = {}
    for each in list(things.values()):
        if issubclass(type(each), type) and (
            field_names(each) is not None or issubclass(each, enum.Enum)
        ):
            found[each.__name__] = None if each.__name__ in found else each
    return {name: each for name, each in found.items() if each}


class ResultClasses(Mapping[str, type]):
    """The classes that some calls' results may hold: those that the code names or reaches.

    A stored result gives only a name. Most hold no class, so each is looked for when it is needed.
    """

    def __init__(
        self, keys: list[Call], facts: list[Dependencies], met: Mapping[int, Any] | None = None
    ) -> None:
        self._keys, self._facts, self._met = keys, facts, {} if met is None else met
        self._found: dict[str, type] = {}

    def __getitem__(self, name: str) -> type:
        if name not in self._found:
            found = (each[name] for each in self._sources(name) if name in each)
            if (kind := next(found, None)) is None:
                raise KeyError(name)
            self._found[name] = kind
        return self._found[name]

    def _sources(self, name: str | None) -> Iterator[Mapping[str, type]]:
        for key in self._keys:
            yield key.function.classes()
            yield classes_among(self._met)
            yield classes_among(key.values.found)
            for traced in self._facts:
                yield self._named_by(key, traced, name)
            yield prediction_for(key).classes

    def _named_by(self, key: Call, traced: Dependencies, name: str | None) -> dict[str, type]:
        """The function would have imported a class's module, so its result may do that too."""
        project, found = key.function.project, {}
        for kind, place in map(Place.parse, traced.code):
            if kind == "class" and place.path and name in (None, place.path[-1]):
                if (
                    name
                    and project.scope_of(place.module) is None
                    and project.file_for(place.module)
                ):
                    with suppress(ImportError):
                        calling_out(importlib.import_module, place.module)
                each = find(project.scope_of(place.module) or {}, place.path, Guards())
                found[id(each)] = each
        return classes_among(found)

    def __iter__(self) -> Iterator[str]:
        return iter({name: None for each in self._sources(None) for name in each})

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __bool__(self) -> bool:
        return True
