"""The event loop on which the calls of a mapped `async def` run, while a thread waits for each.

A process has one, since a client with open connections belongs to the loop that has first used it.
Its thread lasts only for as long as a map needs it.
"""

import asyncio
import threading
from collections.abc import Callable, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from contextvars import Context
from typing import Any

from ..cache.asynchronous import awaited
from ..deps.trace import trace
from ..errors import InvalidInput
from ..posix.forks import ForkAware


class _SharedLoop(ForkAware):
    def __init__(self) -> None:
        self._inherited: list[object] = []
        self._loop: asyncio.AbstractEventLoop | None = None
        self.after_fork_in_child()
        super().__init__()

    def after_fork_in_child(self) -> None:
        self._inherited.append(self._loop)  # closing it would unregister the parent's sockets
        self._loop, self._users, self._lock = None, 0, threading.Lock()
        self._thread: threading.Thread | None = None

    def require_another_thread(self) -> None:
        if threading.current_thread() is self._thread:
            raise InvalidInput(
                "a mapped `async def` cannot wait for a map of another",
                advice="write `await asyncio.to_thread(f.map, items)`",
            )

    @contextmanager
    def running(self) -> Iterator[None]:
        """Keep the loop running, and have this thread's builds expect their bodies there."""
        with self._lock:
            loop = self._loop = self._loop or asyncio.SelectorEventLoop()
            if not (thread := self._thread):
                thread = threading.Thread(
                    target=Context().run, args=(_serve, loop), name="casstore-loop"
                )
                thread.start()
            self._thread, self._users = thread, self._users + 1
        token = trace.loop_thread.set(thread.ident)
        try:
            yield
        finally:
            trace.loop_thread.reset(token)
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._thread = None
                    loop.call_soon_threadsafe(loop.stop)
                    thread.join()

    def result(
        self, body: Callable[[], Any], timeout: float | None, stop: threading.Event | None
    ) -> Any:
        """Return `await body()`, which is cancelled after `timeout`, or once `stop` is set."""
        assert self._loop
        future = asyncio.run_coroutine_threadsafe(_within(timeout, body), self._loop)
        try:
            pause = max(0.1, self._users / 200)  # however many wait, they wake 200 times a second
            while not futures.wait([future], pause).done and not (stop and stop.is_set()):
                pass
        finally:
            future.cancel()
        return future.result()


def _serve(loop: asyncio.AbstractEventLoop) -> None:
    while True:
        with suppress(SystemExit, KeyboardInterrupt):  # a call's, which its waiter is to raise
            return loop.run_forever()


async def _within(timeout: float | None, body: Callable[[], Any]) -> Any:
    limit = asyncio.timeout(timeout)
    try:
        async with limit:
            result = await awaited(body)
    except TimeoutError:
        if not limit.expired():
            raise
    if limit.expired():  # also if the body has caught that, and returned what it had so far
        raise TimeoutError(f"it took longer than timeout={timeout:g} s")
    return result


shared = _SharedLoop()
