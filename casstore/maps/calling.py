"""How a map calls its function: in batches, again after a failure, and within a time limit."""

import operator
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any, TypeVar

from ..cache.function import Function
from ..errors import InvalidInput, SourceChanged
from ..model.units import count
from ..posix.backoff import Backoff

T = TypeVar("T")
R = TypeVar("R")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 60.0  # seconds

stopping: ContextVar[threading.Event | None] = ContextVar("casstore_stopping", default=None)
"""On a thread that works for a map, this is set once the map has been interrupted."""
stopwatch: ContextVar[memoryview | None] = ContextVar("casstore_stopwatch", default=None)
"""In a forked worker, this tells the driver since when the function has been running, or 0."""


class Stopped(BaseException):
    """Ends a task on such a thread, as `KeyboardInterrupt` does on the main one."""


@dataclass(frozen=True)
class Pace:
    """The arguments of `map` that say how its items are tried."""

    batch_size: int | None = None
    retries: int = 0
    timeout: float | None = None

    def __post_init__(self) -> None:
        if self.batch_size is not None:
            require_count("batch_size", self.batch_size, 1)
        require_count("retries", self.retries, 0)
        if self.timeout == 0:
            raise InvalidInput("timeout=0 would fail every item", advice="pass None for no limit")


def require_count(name: str, value: Any, least: int) -> None:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise InvalidInput(f"{name} must be a whole number from {least} up, not {value!r:.80}")


class Caller:
    """Calls a map's function. `leading` has the arguments before the item."""

    def __init__(
        self, function: Function, leading: tuple[Any, ...], kwargs: dict[str, Any], pace: Pace
    ) -> None:
        if function.is_generator:
            raise InvalidInput(
                f"{function.name} is a generator, which map cannot run",
                advice="map a function that returns its whole result",
            )
        hole = object()
        arguments = function.bind((*leading, hole), kwargs)
        if (name := next((k for k, v in arguments.items() if v is hole), None)) is None:
            raise InvalidInput(
                f"{function.name} has no parameter for the item", advice="give it one"
            )
        self.parameter, self._function, self._pace = name, function, pace
        self._leading, self._kwargs = leading, kwargs

    def argument(self, items: Sequence[Any]) -> Any:
        """Return what the function is given for a batch, or for the only item."""
        return items[0] if self._pace.batch_size is None else list(items)

    def prepared(self) -> AbstractContextManager[None]:
        """A thread must be inside this block to call `results_of`."""
        if not self._function.is_async:
            return nullcontext()
        from .loop import shared

        return shared.running()

    def results_of(self, items: Sequence[Any]) -> list[Any]:
        if (stop := stopping.get()) and stop.is_set():
            raise Stopped
        returned = self._called(argument := self.argument(items))
        if self._pace.batch_size is None:
            return [returned]
        try:
            return self._split(returned, argument, items)
        except InvalidInput as error:
            if len(items) > 1:
                self._function.reuse.warn(f"its items are tried singly: {error}", "singly")
            raise

    def _split(self, returned: Any, argument: list[Any], items: Sequence[Any]) -> list[Any]:
        name, is_moved = self._function.name, any(map(operator.is_not, argument, items))
        if is_moved and sorted(map(id, argument)) == sorted(map(id, items)):
            raise InvalidInput(f"{name} has reordered its batch", advice="sort a copy of it")
        if not _has_rows(returned):
            raise InvalidInput(
                f"{name} has returned a {type(returned).__name__} for its batch",
                advice="return a list or an array, with one result for each item",
            )
        if len(results := list(returned)) != len(items):
            raise InvalidInput(
                f"{name} has returned {count(len(results), 'result')} "
                f"for {count(len(items), 'item')}",
                advice="return one for each, in their order",
            )
        columns = (_has_rows(each) and len(list(each)) == len(items) for each in results)
        if isinstance(returned, tuple) and len(items) > 1 and all(columns):  # (labels, scores)
            raise InvalidInput(f"{name} has returned a tuple of columns", advice="return a list")
        return results

    def _called(self, argument: Any) -> Any:
        target, timeout = self._function.target, self._pace.timeout
        if self._function.is_async:
            from .loop import shared

            body = partial(target, *self._leading, argument, **self._kwargs)
            return shared.result(body, timeout, stopping.get())
        if not timeout or (began := stopwatch.get()) is None:
            return target(*self._leading, argument, **self._kwargs)
        try:
            began[0] = time.monotonic_ns()
            return target(*self._leading, argument, **self._kwargs)
        finally:
            began[0] = 0


def _has_rows(value: Any) -> bool:
    """Say whether iterating over a value gives its rows. A frame or a table gives its columns."""
    if isinstance(value, str | bytes | bytearray | Mapping) or hasattr(value, "columns"):
        return False
    return isinstance(value, Sequence) or bool(getattr(value, "shape", ()))


def outcomes(
    run: Callable[[list[T]], list[R]], batch: list[T], retries: int
) -> Iterator[tuple[T, R | Exception]]:
    """Yield each of a batch with its result or its error. If the batch raises, try them singly."""
    if len(batch) > 1:
        try:
            results = run(batch)
        except Exception:
            pass  # an item that is to blame will raise it again
        else:
            yield from zip(batch, results, strict=True)
            return
    for each in batch:
        yield each, _retried(run, each, retries)


def _retried(run: Callable[[list[T]], list[R]], only: T, retries: int) -> R | Exception:
    """The worker itself pauses, so that a server which is overloaded gets fewer requests."""
    backoff = None
    while True:
        try:
            return run([only])[0]
        except Exception as error:
            backoff = backoff or Backoff(_FIRST_PAUSE, _LONGEST_PAUSE, growth=2)
            if backoff.pauses >= retries or isinstance(error, InvalidInput | SourceChanged):
                return error
        pause = backoff.next()
        pause += Backoff(pause, pause, jitter=True).next()  # so that workers fall out of step
        (stopping.get() or threading.Event()).wait(pause)
