"""One answer about the loaded program, which is kept for as long as it is sure to hold."""

import os
import threading
from collections.abc import Callable
from types import BuiltinFunctionType, FunctionType
from typing import Any

from ..local.store import LocalStore
from ..sources.listing import stamp
from .arguments.skips import Skip
from .arguments.variables import Shapes, Variables
from .code.places import MISSING, Guards
from .code.project import Project
from .inspection import is_constant
from .marks import mark_of

MARK = " ~"
"""After this come hashes of the file and the bytecode. While those hold, nothing is parsed."""


class Reading:
    """The answer to one question, with what shows cheaply that it is still the answer."""

    def __init__(
        self, question: str, project: Project, store: LocalStore | None, entry: object
    ) -> None:
        self.question, self.guards = question, Guards()
        self.values = Variables(project, store, entry, self.guards)
        self.value: Any = MISSING
        self.state: bytes | None = None
        """The value's mark, if it has one."""
        self.skip: Skip = {}
        self.is_mutable = False
        """Whether the answer can change while the guards hold."""
        self.check: Callable[[], bool] = bool
        """Says that it has not, or else that there is no telling."""
        self.mark = ""
        self._answer: str | None = None
        self._compute: Callable[[], str] = str
        self._locks: dict[int, threading.RLock] = {}
        """By process. A second thread in `values` would take the first one's value for a cycle."""

    @property
    def answer(self) -> str:
        if self._answer is None:
            with self._locks.setdefault(os.getpid(), threading.RLock()):
                self._answer = self._answer or self._computed() + (self.mark and MARK + self.mark)
        return self._answer

    def _computed(self) -> str:
        try:
            return self._compute()
        except Exception as error:  # such as from a metaclass; the call must work all the same
            return self.refuse(error)

    @property
    def identity(self) -> str:
        """Two readings that agree in this have one answer. It needs no parsing or describing."""
        return self.mark or (self.state.hex() if self.is_mutable and self.state else self.answer)

    def holds(self, then: str) -> bool:
        said, _, mark = then.partition(MARK)
        is_same_text = bool(self.mark) and mark.startswith(self.mark)
        return is_same_text or self.answer.partition(MARK)[0] == said

    def refuse(self, error: Exception) -> str:
        self.values.refused.append(f"it cannot be inspected ({type(error).__name__})")
        return "unreadable"

    def lazily(self, mark: str, compute: Callable[[], str]) -> None:
        self.mark, self._compute = mark, compute

    def say(self, answer: str) -> None:
        self._answer = answer

    def describe(self, value: Any) -> None:
        """One that a build has filled may never need its answer, so that is left until asked."""
        self.value, self.state, self.is_mutable = value, mark_of(value), not is_constant(value)

        def compute() -> str:
            answer = self.values.answer(value, self.skip)
            is_exact = not (self.values.has_nameless_classes or self.values.has_nameless_globals)
            self.is_mutable |= not is_exact
            self.is_mutable &= not (is_exact and self._is_constant(value))
            self.state = self.state if is_exact and not self.values.is_masked else None
            self.values.earlier = {}
            return answer

        self._compute = compute
        self.check = lambda: self.state is not None and mark_of(value) == self.state

    def follow(self, twin: "Reading", shapes: Shapes) -> None:
        """Take a value, or else those of its parts that have `shapes`, as they were read before."""
        if self._answer is None and twin is self:
            self.values.earlier = shapes
        elif self._answer is None:
            self._answer, self.values, self.state = twin.answer, twin.values, twin.state
            self.guards.update(twin.guards)

    def _is_constant(self, value: Any) -> bool:
        if type(value) is BuiltinFunctionType or type(value).__name__ == "ufunc":
            return is_constant(getattr(value, "__self__", None))
        if type(value) is not FunctionType or value.__closure__ or self.values.covered:
            return is_constant(value)
        defaults = self.guards.get(_defaults, value)
        return not self.guards.get(_keyword_defaults, value) and is_constant(defaults)

    def watch(self, file: str) -> None:
        then, self.is_mutable = stamp(file), True
        self.check = lambda: stamp(file) == then


def _defaults(function: FunctionType) -> object:
    return function.__defaults__


def _keyword_defaults(function: FunctionType) -> object:
    return function.__kwdefaults__
