"""Threads that end with their call, and that are done without where Python can start none."""

import threading
from collections import deque
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from .interrupts import cancellation, checkpoint

T = TypeVar("T")
R = TypeVar("R")

THREADS = 8


def start(name: str, target: Callable[[], object]) -> threading.Thread | None:
    """Start a thread in the caller's context, or return None if there is none to be had.

    That is so at the process's limit of threads, and in some Pythons once `atexit` has begun.
    """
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
            try:
                checkpoint()
                task[1].put((function(task[0]), None))
            except BaseException as error:
                task[1].put((None, error))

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


def _result(reply: SimpleQueue[Any]) -> Any:
    while True:
        checkpoint()
        with suppress(Empty):
            value, error = reply.get(timeout=0.02)
            break
    if error:
        raise error
    return value


def every(function: Callable[[T], R], items: Collection[T]) -> list[R]:
    return list(each(function, items))
