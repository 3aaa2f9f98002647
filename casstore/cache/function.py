"""A cached function apart from any one call: its options, its signature, and what it remembers."""

import functools
import inspect
import operator
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from ..core.describe import encoded
from ..deps.arguments.inspection import innermost
from ..deps.arguments.skips import Skip, add_field
from ..deps.code.annotations import resolved
from ..deps.code.naming import naming
from ..deps.code.project import Project, Scope
from ..deps.code.returns import classes_in
from ..deps.walk import Walk
from ..errors import InvalidInput
from ..events import log
from ..local.store import LocalStore

_PREFIXES = ("global:", "env:", "library:", "file:", "unseen:")
_WALKS, _CALLS = 16, 1024


@dataclass(frozen=True)
class Options:
    """The arguments of `Store.cached`."""

    name: str
    version: object
    ignore: tuple[str, ...]
    depends: tuple[object, ...]
    strict: bool
    max_age: float | None


class Function:
    """`scope` has the classes and modules that are local to where it was decorated."""

    def __init__(self, target: Callable[..., Any], options: Options, scope: Scope) -> None:
        self.target, self.options, self._scope = target, options, scope
        self.name = options.name
        # A partial's arguments are treated as the call's own, so that annotations apply to them.
        self._partial = target if type(target) is functools.partial else functools.partial(target)
        self.outermost = self._partial.func
        entry = innermost(getattr(self.outermost, "__func__", self.outermost))
        if entry is None or inspect.isasyncgenfunction(entry):
            raise InvalidInput(
                f"only a function or a plain generator can be cached, not {target!r:.80}",
                advice="wrap it in one",
            )
        self.is_async = inspect.iscoroutinefunction(self.outermost)
        self.is_generator = inspect.isgeneratorfunction(self.outermost)
        suspends = inspect.iscoroutinefunction(entry) or inspect.isgeneratorfunction(entry)
        if suspends and not (self.is_async or self.is_generator):
            raise InvalidInput(
                f"there is no telling what the decorator round {entry.__name__} returns",
                advice="put @cached below it, or on a plain function that calls this one",
            )
        self.entry: FunctionType = entry
        self.project = Project(entry.__globals__)
        self.version = None if options.version is None else encoded(options.version)
        self.ignore = [entry for entry in options.ignore if entry.startswith(_PREFIXES)]
        self.skip: Skip = {}
        """The arguments, and the fields of arguments, that `ignore` names."""
        for field in set(options.ignore) - set(self.ignore):
            add_field(self.skip, field.split("."))
        self.earlier: dict[tuple[str, str], str] = {}
        """For a fact and an answer that our own builds have brought about, the answer before."""
        self.loaded: dict[str, str] = {}
        """The facts of the builds that have filled a variable which was None."""
        self.last_facts: dict[str, str] = {}
        """For the key of a call, the facts of the variant that it last hit."""
        self._signed: tuple[Any, ...] = ()
        self._walks: dict[tuple[object, ...], Walk] = {}
        self._warned: set[str] = set()
        parameters = self.signature.parameters
        if (unknown := self.skip.keys() - parameters.keys()) and not self.keywords:
            raise InvalidInput(
                f"ignore names {min(unknown)!r}, but the arguments of {entry.__name__} are "
                f"{', '.join(parameters) or 'none'}",
                advice=f"begin anything else with {' or '.join(_PREFIXES)}",
            )

    @property
    def signature(self) -> inspect.Signature:
        """`%autoreload` edits a function in place, which voids all that was read from it."""
        entry, signed = self.entry, self._signed
        now = entry.__code__, entry.__defaults__, entry.__kwdefaults__
        if not signed or any(map(operator.is_not, now, signed)):
            self._signature = inspect.signature(self.outermost)
            parameters = self._signature.parameters.values()
            self.keywords = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
            # Annotations are read at the first call, when the names that they use exist. Python
            # 3.11's `cached_property` would do that under a lock, which a fork can copy.
            self.classes = functools.cache(self._find_classes)
            self.files = functools.cache(self._find_files)
            self.naming = functools.cache(lambda name: naming(entry, name, self.project))
            self._signed = now
        return self._signature

    def _names(self) -> Scope:
        return {**self.entry.__globals__, **self._scope}

    def _find_classes(self) -> dict[str, type]:
        return classes_in(self._signature.return_annotation, self._names())

    def _find_files(self) -> dict[str, Any]:
        found = {}
        for each in self._signature.parameters.values():
            if hint := resolved(each.annotation, self._names()):
                kind = {each.VAR_POSITIONAL: list, each.VAR_KEYWORD: dict}.get(each.kind)  # type: ignore[call-overload]
                found[each.name] = (kind, [hint]) if kind else hint
        return found

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments by name, with the defaults filled in."""
        bound = self.signature.bind(*self._partial.args, *args, **self._partial.keywords | kwargs)
        bound.apply_defaults()
        return bound.arguments

    def walk(
        self, store: LocalStore | None, roots: dict[int, Any], questions: Iterable[str] = ()
    ) -> Walk:
        """Return the walk from this function and `roots`: an earlier one, if it still holds."""
        key = (*roots, *questions)
        if (walk := self._walks.get(key)) is None or not walk.is_current():
            if len(self._walks) >= _WALKS:
                self._walks.clear()
            walk = Walk(self.project, store, self.entry, self.ignore, roots.values(), questions)
            self._walks[key] = walk
        return walk

    def remember(self, key: str, facts: str) -> None:
        if facts:
            if len(self.last_facts) >= _CALLS:
                self.last_facts.clear()
            self.last_facts[key] = facts

    def warn(self, message: str) -> None:
        """Say something once in a process."""
        if message not in self._warned:
            self._warned.add(message)
            log.warning("%s: %s", self.name, message)
