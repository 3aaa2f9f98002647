"""What the code of one build mentions, and which libraries have had a part in it."""

import dis
import re
import sys
from dataclasses import dataclass, field
from types import BuiltinFunctionType, CodeType, ModuleType
from typing import Any

from ..code.clock import Use
from ..code.uses import Uses
from ..known import global_draw
from ..libraries import package_of
from ..loading import Scope, attributes_of

Strings = set[tuple[str, str | None]]
"""Strings and paths, which may name files, each with the field that holds it."""

_IMPORT = dis.opmap["IMPORT_NAME"]
_NOT_RANDOM = {
    "Random", "SystemRandom", "default_rng", "Generator", "RandomState", "SeedSequence", "PCG64",
    "BitGenerator", "MT19937", "Philox", "SFC64",
}  # fmt: skip
_TORCH_RANDOM = {"rand", "randn", "randint", "randperm"}


@dataclass
class Mentions:
    names: set[str] = field(default_factory=set)
    """Every global and attribute, and each string that could be one."""
    attributes: set[str] = field(default_factory=set)
    """The same without the strings, and with `module.member` for those of libraries."""
    literals: set[str] = field(default_factory=set)
    strings: Strings = field(default_factory=set)
    """Those in the values that it names."""
    passed: set[str] = field(default_factory=set)
    """The globals and inner functions that it passes to a call."""
    handed_over: set[str] = field(default_factory=set)
    """Those that it passes to a library, and `*` if it passes a parameter so."""
    given: set[str] = field(default_factory=set)
    """Those in the call's arguments."""
    sources: set[str] = field(default_factory=set)
    """The files that it is in."""
    scripts: set[str] = field(default_factory=set)
    """Those of them that were run by their paths, and are no modules."""
    reflecting: set[str] = field(default_factory=set)
    """Python's functions that ran, and that read docstrings or hints."""
    variables: set[str] = field(default_factory=set)
    packages: set[str] = field(default_factory=set)
    """Those outside the project whose code ran, or that are named by code which ran."""
    modules: set[str] = field(default_factory=set)
    """The libraries' modules whose code ran."""
    generators: set[str] = field(default_factory=set)
    """The modules from whose global random generators it may draw."""
    unwatched: Uses = field(default_factory=Uses)
    """The part that is mentioned by code which may have run where no trace saw it."""
    looks_up_members: bool = False
    clock: set[Use] = field(default_factory=set)
    catches_errors: bool = False
    makes_sure_of_a_folder: bool = False

    def add(self, uses: Uses, *, is_watched: bool) -> set[str]:
        """Return the names that are new."""
        self.literals |= uses.strings
        self.attributes |= uses.names
        self.catches_errors |= uses.catches_errors
        if not is_watched:
            self.unwatched.names |= uses.names
            self.unwatched.computed_variables += max(0, uses.computed_variables)
            self.variables |= uses.variables
        return self.add_names(names_in(uses))

    def add_names(self, names: set[str]) -> set[str]:
        self.names |= (new := names - self.names)
        return new

    def add_draw(self, value: Any, attributes: tuple[str, ...]) -> None:
        if draw := global_draw(value):
            self.generators.add(draw.rpartition(".")[0])
        elif issubclass(type(value), ModuleType):
            name = ".".join([str(attributes_of(value).get("__name__")), *attributes])
            module, _, function = name.rpartition(".")
            if (module in ("random", "numpy.random") and function not in _NOT_RANDOM) or (
                module == "torch" and function in _TORCH_RANDOM and "Generator" not in self.names
            ):
                self.generators.add(module)


def names_in(uses: Uses) -> set[str]:
    formatted = (re.findall(r"\.(\w+)", text) for text in uses.strings if "{" in text)  # "{0.size}"
    return uses.names.union(filter(str.isidentifier, uses.strings), *formatted)


def packages_named_by(code: CodeType, scope: Scope) -> set[str]:
    """Return the packages that a library's function may call. A compiled one makes no frame."""
    found, imports = set(), _IMPORT in code.co_code[::2]
    for name in code.co_names:
        kind = type(value := scope.get(name))
        if issubclass(kind, ModuleType):
            found.add(package_of(attributes_of(value).get("__name__")))
        elif kind is BuiltinFunctionType or issubclass(kind, type) or "cython" in kind.__name__:
            found.add(package_of(getattr(value, "__module__", None) or "builtins"))
        elif imports and name in sys.modules:
            found.add(package_of(name))
    return found
