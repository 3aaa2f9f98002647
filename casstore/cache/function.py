"""A cached function apart from any one call: its options, its signature, and what it remembers."""

import functools
import inspect
import operator
import os
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

from ..core.describe import encoded
from ..deps.arguments.describer import Values
from ..deps.arguments.skips import Skip, add_field
from ..deps.code.annotations import resolved
from ..deps.code.meaning import meaning_of
from ..deps.code.naming import Naming, naming
from ..deps.code.project import Project
from ..deps.code.returns import classes_in, outline
from ..deps.inspection import innermost
from ..deps.loading import Scope, notice_imports
from ..deps.program import Program
from ..errors import InvalidInput
from ..model.calls import OBSERVED
from ..model.canonical import encode
from ..model.facts import PREFIXES
from ..model.file import File
from ..posix.interrupts import calling_out
from .subject import Reuse

OUTERMOST = "<decorated>"
"""In the closure, this stands for the function's decorators or its instance."""


@dataclass(frozen=True)
class Options:
    """The arguments of `Store.cached`."""

    name: str
    version: object
    ignore: tuple[str, ...]
    depends: tuple[object, ...]
    strict: bool
    max_age: float | None
    keep: Callable[[Any], object] | None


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
        if options.keep and self.is_generator:
            raise InvalidInput(
                f"keep cannot judge the result of {entry.__name__}, which is a generator",
                advice="raise in it instead, or return a list",
            )
        self.entry: FunctionType = entry
        self.project = Project(entry.__globals__)
        self.program = Program(self.project, entry, self.closure)
        notice_imports()
        self.version = None if options.version is None else encoded(options.version)
        self.ignore = [entry for entry in options.ignore if entry.startswith(PREFIXES)]
        self.depends = [(_label(item, at), item) for at, item in enumerate(options.depends)]
        self.skip: Skip = {}
        """The arguments, and the fields of arguments, that `ignore` names."""
        for field in set(options.ignore) - set(self.ignore):
            add_field(self.skip, field.split("."))
        self.reuse = Reuse(self.name, self.ignore, options.max_age, options.strict)
        self.own_ignore = list(self.ignore)
        """The same entries without the project's, which `reuse` adds at the first call."""
        self.unobserved: set[str] | None = None
        """The identities of some calls that have results with too few facts."""
        self.predictions: dict[tuple[int, ...], Any] = {}
        self._signed: tuple[Any, ...] = ()
        self._read_signature()
        parameters = self._signature.parameters
        if (unknown := self.skip.keys() - parameters.keys()) and not self.keywords:
            raise InvalidInput(
                f"ignore names {min(unknown)!r}, but the arguments of {entry.__name__} are "
                f"{', '.join(parameters) or 'none'}",
                advice=f"begin anything else with {' or '.join(PREFIXES)}",
            )

    def _read_signature(self) -> None:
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
            self.fields = functools.cache(self._find_fields)
            self.files = functools.cache(self._find_files)
            self.naming = functools.cache(lambda name: naming(entry, name, self.project))
            self._binder, self._signed = _binder(self._signature, entry.__qualname__), now

    def _names(self) -> Scope:
        return {**self.entry.__globals__, **self._scope}

    def _find_classes(self) -> dict[str, type]:
        return classes_in(self._signature.return_annotation, self._names())

    def _find_fields(self) -> dict[str, str]:
        """Return the fields of a description that are the same in every call."""
        meaning = meaning_of(self.entry.__code__, self.entry.__globals__, is_entry=True)
        fields = {
            "@code": f'{{"$code":"{meaning}"}}',
            OBSERVED: "true",
            "@version": self.version and self.version.text,
            "@returns": self.classes() and encode(outline(self.classes())),
        }
        return {name: text for name, text in fields.items() if isinstance(text, str)}

    def _find_files(self) -> dict[str, Any]:
        found = {}
        for each in self._signature.parameters.values():
            if hint := resolved(each.annotation, self._names()):
                kind = {each.VAR_POSITIONAL: list, each.VAR_KEYWORD: dict}.get(each.kind)  # type: ignore[call-overload]
                found[each.name] = (kind, [hint]) if kind else hint
        return found

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        """Return the arguments by name, with the defaults filled in."""
        self._read_signature()
        return self._binder(*self._partial.args, *args, **self._partial.keywords | kwargs)

    def keeps(self, result: Any) -> bool:
        return self.options.keep is None or bool(calling_out(self.options.keep, result))

    def path_text(self, argument: str | None, file: File) -> str | None:
        """Return as much of a file's path as the function could tell apart."""
        naming = self.naming(argument) if argument else Naming.NAME
        if naming is Naming.PATH:
            if file.url:  # its login and query may be secret
                return str(file.path)
            return self.project.relative(os.path.normpath(file))
        return file.path.name if naming is Naming.NAME else None

    def closure(self) -> dict[str, Any]:
        """Return what the function reads of the variables that it closes over, by dotted name."""
        variables = Values(self.project, None).closure(self.entry) if self.entry.__closure__ else {}
        return (
            variables if self.outermost is self.entry else variables | {OUTERMOST: self.outermost}
        )


def _label(item: object, position: int) -> str:
    return f"depends[{position}]" + (f": {item.path.name}" if isinstance(item, File) else "")


def _binder(signature: inspect.Signature, name: str) -> Callable[..., dict[str, Any]]:
    """Make a function with this signature, which returns its arguments by name.

    Python binds ten times as fast as `Signature.bind`, and words a wrong call as it would uncached.
    """
    parameters = signature.parameters.values()
    bare = [each.replace(annotation=each.empty, default=each.empty) for each in parameters]
    pairs = ", ".join(f"{each.name!r}: {each.name}" for each in parameters)
    binder: FunctionType = eval(f"lambda {str(inspect.Signature(bare))[1:-1]}: {{{pairs}}}", {})
    optional = [each for each in parameters if each.default is not each.empty]
    binder.__defaults__ = tuple(p.default for p in optional if p.kind is not p.KEYWORD_ONLY)
    binder.__kwdefaults__ = {p.name: p.default for p in optional if p.kind is p.KEYWORD_ONLY}
    binder.__qualname__ = name
    return binder
