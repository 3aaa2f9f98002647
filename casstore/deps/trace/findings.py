"""All that is known so far of the code of one build. Code and objects are indexed by their `id`."""

import sys
from collections import defaultdict
from collections.abc import Collection, Iterator
from types import FrameType, FunctionType, ModuleType
from typing import Any, NamedTuple

from ..code.classes import is_special
from ..code.places import MISSING, Place
from ..code.writes import Writes
from ..fillings import Code, Filling, Warming, Work, importings
from ..loading import Scope
from ..marks import mark_of
from ..program import Moment
from ..reading import Reading
from .mentions import Mentions
from .written import Written


class Class(NamedTuple):
    kind: type
    place: Place
    names: frozenset[str]
    members: str
    """Its names, and the answer about all its members, as it came into play."""


class Memoized(NamedTuple):
    """An `lru_cache`, as it was when the build first named it."""

    function: Any
    before: Any
    warming: Warming | None


class Property(NamedTuple):
    """A `cached_property` of one instance, and its value when the build first named that."""

    instance: Any
    name: str
    function: FunctionType
    before: Any


class Findings:
    def __init__(self, now: Moment, ignore: Collection[str]) -> None:
        self.now, self.project, self.ignore = now, now.project, {*ignore}
        self.mentions = Mentions()
        self.unseen: set[str] = set()
        self.written = Written(self.project)

        # Questions
        self.answers: dict[str, str] = {}
        """Each is as it was before the build."""
        self.readings: dict[str, Reading] = {}
        self.inner: dict[str, str] = {}
        """The facts of the cached calls that the build has made."""
        self.inner_ignore: set[str] = set()
        """What the cached functions that it names were told to ignore."""
        self.builtins: defaultdict[str, set[str]] = defaultdict(set)
        """For each module, the built-in names that it uses, and that a new global would hide."""
        self.patchable: defaultdict[str, set[str]] = defaultdict(set)
        """For each module of a library, the members that are used."""
        self.growing: set[str] = set()
        """The modules of the classes that `grow`."""

        # Code
        self.ran: dict[int, Code] = {}
        """The functions that ran, or may have."""
        self.ran_unread: dict[int, Code] = {}
        """Functions that count, though the values that they name count elsewhere or not at all."""
        self.assumed: set[int] = set()
        """The code that may have run unheard, and so may all its inner functions."""
        self.unparsed: set[int] = set()
        """The part of that for which its file stands."""
        self.covered: set[int] = set()
        """The code that the call's description has, or a value's answer."""
        self.strays: set[int] = set()
        """The code that ran, and is no method of a class that is `named`."""
        self.leads: dict[int, list[Any]] = {}
        """For each function, the project's functions and classes among the values that it names."""

        # Objects
        self.found: dict[int, Any] = {}
        """The project's functions and classes."""
        self.named: dict[int, Any] = {}
        """Those of them that were found in a value, and not only by running."""
        self.given: set[int] = set()
        """Those among the call's arguments."""
        self.hidden: dict[int, FunctionType] = {}
        """The functions that a library has wrapped."""
        self.foreign: dict[int, type] = {}
        """The libraries' classes."""
        self.classes: dict[int, Class] = {}
        self.modules: dict[int, Scope] = {}
        """These two are in play."""
        self.whole: dict[int, Scope] = {}
        """The modules in play in which a computed name may be looked up."""

        # Filling
        self.memoized: dict[int, Memoized] = {}
        self.properties: dict[tuple[int, str], Property] = {}
        self.filled: dict[str, Filling] = {}
        self.works: dict[int, Work] = {}
        """The variables that earlier builds have filled, and what those did for that."""
        self.writes: dict[int, Writes] = {}
        self.holders: dict[int, tuple[int, Collection[int]]] = {}
        """For the code that fills something, its function, and the lines that do unless all do."""
        self.for_fills: set[int] = set()
        """The code that first ran while another function was filling something."""

        # Imports
        self.preloaded = set(sys.modules)
        self.imported: dict[str, set[str]] = {}
        """The modules that the build imported, with the globals that other imports took of each."""
        self.at_import: dict[int, Code] = {}
        self.asked_at_import: set[str] = set()
        self.tampered: set[str] = set()
        """The modules that an earlier build imported, and that have been changed since."""
        self.pending: dict[tuple[str, tuple[str, ...]], None] = {}
        """The uses that lead to a module which is not loaded yet."""

    def filling_functions(self) -> Iterator[int]:
        """Yield each function on this thread's stack that is filling something at the moment."""
        frame: FrameType | None = sys._getframe()
        while frame:
            function, lines = self.holders.get(id(frame.f_code), (0, ()))
            if function and (not lines or frame.f_lineno in lines):
                yield function
            frame = frame.f_back

    def label(self, place: Place) -> str:
        return self.project.label(place.module, ".".join(place.path))

    def check_import(self, place: Place) -> None:
        """Note if a global is no longer what the import by an earlier build has left."""
        if not (earlier := importings.get(place.module)) or not place.path:
            return
        value = earlier.scope.get(name := place.path[0], MISSING)
        is_lazy = issubclass(type(value), ModuleType) or (
            "__getattr__" in earlier.scope and callable(value)
        )
        if name not in earlier.marks and (value is MISSING or is_special(name) or is_lazy):
            return
        if (mark_of(value, is_exact=False) or b"") != earlier.marks.get(name):
            self.tampered.add(place.module)

    def functions_among(self, names: set[str], *, or_given: bool) -> list[FunctionType]:
        """Return the project's functions of these names, and perhaps those among the arguments."""
        functions = (each for each in list(self.named.values()) if type(each) is FunctionType)
        return [f for f in functions if f.__name__ in names or (or_given and id(f) in self.given)]
