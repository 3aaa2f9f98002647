"""Several reads that are one question need ask a server only once for its newest state."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, TypeVar, cast

from ..posix.interrupts import is_in_handler

T = TypeVar("T")

_states: ContextVar[dict[object, Any] | None] = ContextVar("casstore_moment", default=None)


@contextmanager
def one_moment() -> Iterator[None]:
    """Let each repository answer as it was when it was first asked. Write nothing within."""
    token = _states.set({})
    try:
        yield
    finally:
        _states.reset(token)


def state_of(repository: object, find: Callable[[], T]) -> T:
    """A signal handler is no part of the question that it has interrupted."""
    if (states := _states.get()) is None or is_in_handler():
        return find()
    if repository not in states:
        states[repository] = find()
    return cast(T, states[repository])
