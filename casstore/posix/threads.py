"""Threads that end with their call, and that are done without where Python can start none."""

import sys
import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any, TypeVar, cast

from .interrupts import cancellation, checkpoint

T = TypeVar("T")
R = TypeVar("R")

THREADS = 8


def start(name: str, target: Callable[[], object]) -> threading.Thread | None:
    """Start a thread in the caller's context, or return None if there is none to be had.

    That is so at the process's limit of threads, and in some Pythons once `atexit` has begun.
    """
    if sys.is_finalizing():  # Python 3.11 would wait for ever for the thread to begin
        return None
    thread = threading.Thread(target=copy_context().run, args=(target,), name=f"casstore-{name}")
    try:
        thread.start()
    except RuntimeError:
        return None
    return thread


def each(function: Callable[[T], R], items: Collection[T]) -> Iterator[R]:
    """Like `map`, on several threads, in order, and never far ahead of the consumer.

    `concurrent.futures` would refuse the work once the main thread has ended.
    """
    tasks: SimpleQueue[tuple[T, SimpleQueue[Any]] | None] = SimpleQueue()
    replies: deque[SimpleQueue[Any]] = deque()
    stop = threading.Event()

    def work() -> None:
        cancellation.set((*cancellation.get(), stop))
        while task := tasks.get():
            _answer(task[1], function, task[0])

    wanted = min(THREADS, len(items)) if len(items) > 1 else 0
    workers = [thread for _ in range(wanted) if (thread := start("worker", work))]
    if not workers:
        yield from map(function, items)
        return
    try:
        for item in items:
            replies.append(SimpleQueue())
            tasks.put((item, replies[-1]))
            if len(replies) >= 4 * THREADS:
                yield _result(replies.popleft())
        while replies:
            yield _result(replies.popleft())
    finally:
        stop.set()
        for _ in workers:
            tasks.put(None)
        for thread in workers:
            thread.join()


def to_the_end(function: Callable[[T], R], item: T) -> R:
    """Call a function on a thread, so that a signal handler cannot stop it half-way.

    Handlers still run meanwhile. If one raises, its exception waits for the function to end.
    """
    reply: SimpleQueue[Any] = SimpleQueue()
    if not (thread := start("worker", lambda: _answer(reply, function, item))):
        return function(item)
    try:
        return cast(R, _result(reply))
    finally:
        thread.join()


def _answer(reply: SimpleQueue[Any], function: Callable[[T], object], item: T) -> None:
    try:
        checkpoint()
        reply.put((function(item), None))
    except BaseException as error:
        reply.put((None, error))


def _result(reply: SimpleQueue[Any]) -> Any:
    while True:
        checkpoint()
        with suppress(Empty):
            value, error = reply.get(timeout=0.02)
            break
    if error is not None:
        raise error
    return value


def every(function: Callable[[T], R], items: Collection[T]) -> list[R]:
    return list(each(function, items))


def by_item(function: Callable[[T], R], items: Collection[T]) -> dict[T, R]:
    return dict(zip(items, every(function, items), strict=True))
