"""Requests side by side, on threads that end with the call, also on an error or Ctrl-C."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextvars import ContextVar, copy_context
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")

THREADS = 8

_cancelled: ContextVar[tuple[threading.Event, ...]] = ContextVar("casstore_cancelled", default=())


class _Cancelled(Exception):
    pass


def check_cancelled() -> None:
    """Long transfers call this between pieces."""
    if any(event.is_set() for event in _cancelled.get()):
        raise _Cancelled


def each(function: Callable[[T], R], items: Collection[T]) -> Iterator[R]:
    """Like `map`, in order, and never far ahead of the consumer."""
    if len(items) <= 1:
        yield from map(function, items)
        return
    from concurrent.futures import Future, ThreadPoolExecutor

    stop, context = threading.Event(), copy_context()
    context.run(_cancelled.set, (*_cancelled.get(), stop))
    pending: deque[Future[R]] = deque()
    pool = ThreadPoolExecutor(THREADS, "casstore-mirror")
    try:
        for item in items:
            pending.append(pool.submit(context.copy().run, function, item))
            if len(pending) >= 4 * THREADS:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


def every(function: Callable[[T], R], items: Collection[T]) -> list[R]:
    return list(each(function, items))
