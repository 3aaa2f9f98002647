"""A process keeps one client, with its open connections, for all that have the same settings."""

import os
import threading
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Generic, TypeVar

from ..posix.interrupts import uninterrupted

S = TypeVar("S", bound=Hashable)
T = TypeVar("T")


class Clients(Generic[S, T]):
    """This lends the client that `make` returns for some settings.

    A forked child gets its own, as it must not share sockets. So does a signal handler that has
    interrupted a request, as it must not wait for a lock which that request holds.
    """

    def __init__(self, make: Callable[[S], T]) -> None:
        @lru_cache(maxsize=8)
        @uninterrupted
        def client(settings: S, pid: int, depth: int) -> T:
            return make(settings)

        self._client = client
        self._on_main_thread: list[None] = []  # an item for each request that it is in

    @contextmanager
    def borrowed(self, settings: S) -> Iterator[T]:
        is_main = threading.current_thread() is threading.main_thread()
        requests, depth = self._on_main_thread if is_main else [], len(self._on_main_thread)
        try:
            requests.append(None)
            yield self._client(settings, os.getpid(), depth)
        except (KeyboardInterrupt, SystemExit):  # which can leave a lock in the client taken
            self.forget()
            raise
        finally:
            del requests[depth:]

    def forget(self) -> None:
        self._client.cache_clear()
