"""What builds have left in this process: filled variables, warm caches and imported modules.

A later build finds that work done, so the code and the files behind it show in no trace. It takes
them from here, and so has the facts that it would have had in a fresh process.
"""

from dataclasses import dataclass, field
from types import CodeType
from typing import NamedTuple
from weakref import WeakKeyDictionary, WeakSet

from .loading import Scope

Code = tuple[CodeType, Scope]


@dataclass
class Work:
    """What some builds did to make a value. Questions have absolute modules and paths."""

    roots: dict[int, Code] = field(default_factory=dict)
    """The code that stored it, or that ran as a module was imported."""
    ran: dict[int, Code] = field(default_factory=dict)
    """All that those builds ran. Nothing else can have gone into it."""
    modules: set[str] = field(default_factory=set)
    """The project's modules that they imported."""
    libraries: set[str] = field(default_factory=set)
    values: dict[str, str] = field(default_factory=dict)
    """Their answers about values and code."""
    world: dict[str, str] = field(default_factory=dict)
    """The files and the variables that were read for it, with their answers."""

    def add(self, other: "Work") -> None:
        """Where two builds got other answers, the first one's part is still in the value."""
        values, world = other.values | self.values, other.world | self.world
        for name, ours in vars(self).items():
            ours.update(getattr(other, name))
        self.values, self.world = values, world


class Filling(NamedTuple):
    """A variable's answer before and after some builds."""

    before: str
    after: str | None
    """Its `identity`, or None for a name that only generated code uses."""
    value: int
    """The `id` of its value, since an opaque one's answer does not tell it from another."""
    work: Work
    is_whole: bool = False
    """Whether all of it is a cache, so that no build need describe it."""
    is_in_place: bool = False
    """Whether the variable had this very value before, too."""


class Warming(NamedTuple):
    """An `lru_cache` that only builds have filled, for as long as it has had so many misses."""

    misses: int
    work: Work


class Importing(NamedTuple):
    """A module that a build has imported, with a mark of each global after that."""

    scope: Scope
    marks: dict[str, bytes | None]
    work: Work


fillings: dict[str, Filling] = {}
warmings: WeakKeyDictionary[object, Warming] = WeakKeyDictionary()
crowded: WeakSet[object] = WeakSet()
"""The caches for which builds have read more files than a `Warming` may hold."""
importings: dict[str, Importing] = {}
lazy_imports: dict[tuple[int, str], tuple[str, ...]] = {}
"""By the `id` of a module's globals and a name, the target of a `lazy import` that a build met."""
properties: dict[tuple[int, str], tuple[int, Work]] = {}
"""By an instance's `id` and a name, the `id` of what a build has put in that `cached_property`."""
