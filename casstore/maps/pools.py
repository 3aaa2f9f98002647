"""Chooses where a map's tasks run, and runs them on an executor or on threads."""

import os
import pickle
import sys
import threading
import time
from collections.abc import Callable
from concurrent import futures
from contextlib import closing, suppress
from contextvars import copy_context
from functools import partial
from typing import Any, Protocol

from ..errors import InvalidInput
from ..events import log
from .calling import Pace, require_count, stopping
from .forking import why_not_fork
from .workers import BRIEF, Alone, Forked, Lost, Performer, WorkerPool

_IN_A_FORK = 10.0  # seconds in a task; what the function loads in that fork ends with it
_TURN = 0.05  # seconds in a task for each call in flight, so that few tasks begin in any second
_RECOUNT = 1.0  # seconds for which a cluster is taken to keep its size


class _Work(Protocol):
    name: str
    is_async: bool

    @property
    def pace(self) -> Pace: ...

    def libraries(self) -> set[str]: ...


def require_workers(workers: object, executor: object) -> None:
    require_count("workers", workers, 1)
    if not isinstance(executor, futures.Executor | None):
        raise InvalidInput(f"{executor!r:.80} is not a concurrent.futures.Executor")


def pool_for(
    work: _Work,
    perform: Callable[..., Any],
    items: Any,
    workers: int,
    executor: futures.Executor | None,
) -> WorkerPool:
    # An `async def` is cancelled on its own loop. Any other function is ended with its process.
    performer = Performer(work.name, perform, None if work.is_async else work.pace.timeout)
    if executor is not None:
        is_dask = type(executor).__module__.startswith("distributed.")
        return (OnDask if is_dask else OnExecutor)(performer, executor, workers)
    if work.is_async:
        return InFlight(performer, workers)
    if workers == 1 and not performer.timeout:
        return Alone(performer, items)
    if not (why := why_not_fork(work.libraries())):
        return Forked(performer, items, workers)
    if performer.timeout:
        raise _no_timeout(why, "pass an executor")
    log.warning("%s runs in one process, since %s; pass an executor", work.name, why)
    return Alone(performer, items)


def _no_timeout(why: str, advice: str) -> InvalidInput:
    return InvalidInput(f"timeout needs a forked worker to end, and {why}", advice=advice)


class OnExecutor:
    """Runs the tasks on an executor, which stays the caller's."""

    has_the_items = False
    _deaths: tuple[type[Exception], ...] = (futures.BrokenExecutor,)

    def __init__(self, work: Performer, executor: futures.Executor, workers: int) -> None:
        self._work, self._executor, self._workers = work, executor, workers
        self._tasks: dict[futures.Future[Any], Any] = {}
        self.seconds = _IN_A_FORK if work.timeout else BRIEF

    @property
    def size(self) -> int:
        return max(self._workers, getattr(self._executor, "_max_workers", os.cpu_count() or 1))

    def submit(self, task: Any) -> None:
        try:
            future = self._submitted(partial(_performed, self._work, task))
        except futures.BrokenExecutor as error:
            (future := futures.Future()).set_exception(error)
        self._tasks[future] = task

    def _submitted(self, call: Callable[[], Any]) -> futures.Future[Any]:
        return self._executor.submit(call)

    def finished(self) -> tuple[Any, Any]:
        future = futures.wait(self._tasks, return_when=futures.FIRST_COMPLETED).done.pop()
        task = self._tasks.pop(future)
        try:
            return task, self._result(future, task)
        except self._deaths as error:
            return task, Lost(f"its worker died ({error})")
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise InvalidInput(
                f"the executor cannot send {self._work.name} to its workers ({error})",
                advice="define it at the top of a module, or use workers=N",
            ) from error

    def _result(self, future: futures.Future[Any], task: Any) -> Any:
        return future.result()

    def close(self) -> None:
        for future in self._tasks:
            future.cancel()


def _performed(work: Performer, task: Any) -> Any:
    """An executor's worker is not ours to end, so a task with a timeout runs in a fork of it."""
    if not work.timeout:
        return work.perform(task, None, bool)
    if why := why_not_fork(["torch"]):
        raise _no_timeout(f"in the executor's worker, {why}", "start its workers otherwise")
    with closing(Forked(work, None, 1)) as fork:
        fork.submit(task)
        return fork.finished()[1]


class OnDask(OnExecutor):
    """Runs the tasks through `client.get_executor()`, which does not say how large it is."""

    def __init__(self, work: Performer, executor: Any, workers: int) -> None:
        super().__init__(work, executor, workers)
        self._client, self._deaths = executor._client, (sys.modules["distributed"].KilledWorker,)
        self._threads, self._counted = 0, -_RECOUNT

    @property
    def size(self) -> int:
        """One more than fit, so that an adaptive cluster sees the demand."""
        if time.monotonic() - self._counted >= _RECOUNT:
            self._threads, self._counted = sum(self._client.nthreads().values()), time.monotonic()
        return max(self._workers, self._threads + 1)

    def _submitted(self, call: Callable[[], Any]) -> futures.Future[Any]:
        """Dask would hash a pure task, and answer a second try with the first one's outcome."""
        return self._executor.submit(call, pure=False)  # type: ignore[call-arg]

    def _result(self, future: futures.Future[Any], task: Any) -> Any:
        """Dask blames every task that a dead worker had, so each gets one more try, alone."""
        with suppress(*self._deaths):
            return future.result()
        futures.wait(self._tasks)
        self._tasks[again := self._submitted(partial(_performed, self._work, task))] = task
        futures.wait([again])
        del self._tasks[again]
        return again.result()


class InFlight(OnExecutor):
    """Keeps so many calls of an `async def` in flight. A thread of this process awaits each."""

    def __init__(self, work: Performer, workers: int) -> None:
        from .loop import shared

        shared.require_another_thread()
        super().__init__(work, futures.ThreadPoolExecutor(workers, "casstore-map"), workers)
        self._stop, self.seconds = threading.Event(), max(BRIEF, workers * _TURN)

    def _submitted(self, call: Callable[[], Any]) -> futures.Future[Any]:
        (context := copy_context()).run(stopping.set, self._stop)
        return self._executor.submit(context.run, call)

    def close(self) -> None:
        self._stop.set()
        self._executor.shutdown(cancel_futures=True)
