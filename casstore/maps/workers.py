"""Where a map's tasks run: in this process, in forked workers, or on an executor."""

import mmap
import multiprocessing
import os
import pickle
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Collection
from concurrent import futures
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any, NamedTuple, Protocol

from ..errors import InvalidInput
from .tasks import Report, Task, perform
from .work import Work

_GRACE = 5.0  # seconds in which a worker may commit what it has finished, once told to end


class Lost(NamedTuple):
    """A task's worker died, during the item at `position` if that is known."""

    why: str
    position: int | None = None


class Crew(Protocol):
    has_the_items: bool

    @property
    def size(self) -> int: ...

    def submit(self, task: Task) -> None: ...

    def finished(self) -> tuple[Task, Report | Lost]:
        """Wait for a task to end, and raise what it raised."""

    def close(self) -> None: ...


class Alone:
    size, has_the_items = 1, True

    def __init__(self, work: Work, items: Any) -> None:
        self._work, self._items = work, items
        self._tasks: deque[Task] = deque()

    def submit(self, task: Task) -> None:
        self._tasks.append(task)

    def finished(self) -> tuple[Task, Report | Lost]:
        return (task := self._tasks.popleft()), perform(self._work, task, self._items)

    def close(self) -> None:
        pass


class OnExecutor:
    """The executor stays the caller's. `size` is how many tasks it is given at a time."""

    has_the_items = False

    def __init__(self, work: Work, executor: futures.Executor, workers: int) -> None:
        self._work, self._executor, self._workers = work, executor, workers
        self._tasks: dict[futures.Future[Report], Task] = {}

    @property
    def size(self) -> int:
        return max(self._workers, getattr(self._executor, "_max_workers", os.cpu_count() or 1))

    def submit(self, task: Task) -> None:
        try:
            future = self._executor.submit(perform, self._work, task)
        except futures.BrokenExecutor as error:
            (future := futures.Future()).set_exception(error)
        self._tasks[future] = task

    def finished(self) -> tuple[Task, Report | Lost]:
        future = futures.wait(self._tasks, return_when=futures.FIRST_COMPLETED).done.pop()
        task = self._tasks.pop(future)
        try:
            return task, future.result()
        except futures.BrokenExecutor as error:
            return task, Lost(f"its worker died ({error})")
        except (pickle.PicklingError, AttributeError, TypeError) as error:
            raise InvalidInput(
                f"the executor cannot send {self._work.name} to its workers ({error})",
                advice="define it at the top of a module, or use workers=N",
            ) from error

    def close(self) -> None:
        for future in self._tasks:
            future.cancel()


class _Worker:
    def __init__(self, work: Work, items: Any) -> None:
        self._position = memoryview(mmap.mmap(-1, 8)).cast("q")  # shared with the worker
        self._position[0], self._driver = -1, os.getpid()
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=self._serve, args=(theirs, work, items))
        self.process.start()
        theirs.close()

    def _serve(self, pipe: Connection, work: Work, items: Any) -> None:
        signal.signal(signal.SIGINT, lambda *_: None)  # the driver decides what Ctrl-C means
        signal.signal(signal.SIGTERM, _end)
        if torch := sys.modules.get("torch"):
            torch.set_num_threads(1)  # it would wait for ever for the threads of its parent's pool
        threading.Thread(target=_end_with, args=(self._driver,), daemon=True).start()
        while True:
            task = pipe.recv()
            try:
                outcome: object = perform(work, task, items, self._starting)
            except Exception as error:
                outcome = error
            pipe.send(outcome)

    def _starting(self, position: int) -> None:
        self._position[0] = position

    def outcome(self) -> Report | Lost:
        with suppress(EOFError, ConnectionError):
            # A child of a dead worker may still hold the pipe open.
            if self.pipe.poll():
                if isinstance(outcome := self.pipe.recv(), Exception):
                    raise outcome
                return outcome  # type: ignore[no-any-return]
        self.process.join()
        status, position = self.process.exitcode or 0, self._position[0]
        how = f"exited with status {status}"
        if status < 0:
            hint = ", perhaps for lack of memory" if status == -signal.SIGKILL else ""
            how = f"was killed by {signal.Signals(-status).name}{hint}"
        return Lost(f"its worker {how}", position if position >= 0 else None)


def _end(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise SystemExit(128 + signal.SIGTERM)


def _end_with(driver: int) -> None:
    while os.getppid() == driver:
        time.sleep(0.1)
    os.kill(os.getpid(), signal.SIGTERM)
    time.sleep(_GRACE)
    os.kill(os.getpid(), signal.SIGKILL)


def why_not_fork(libraries: Collection[str]) -> str | None:
    """Say why a fork of this process could not do work with these libraries, if that is known."""
    if multiprocessing.current_process().daemon:
        return "this process is a daemon"
    torch = sys.modules.get("torch") if "torch" in libraries else None
    if torch and torch.cuda.is_initialized():
        return "CUDA has been started"
    for name in Path("/proc/self/task").glob("*/comm") if "polars" in libraries else ():
        with suppress(OSError):
            if name.read_text().startswith("polars"):
                return "polars has started its threads"
    return None


class Forked:
    """Its workers are forks, so they need no pickle of the function, which may be a notebook's."""

    has_the_items = True

    def __init__(self, work: Work, items: Any, workers: int) -> None:
        self._work, self._items, self.size = work, items, workers
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, Task] = {}

    def submit(self, task: Task) -> None:
        worker = self._idle.pop() if self._idle else _Worker(self._work, self._items)
        self._busy[worker] = task
        with suppress(ConnectionError):  # it has died, which `finished` will report
            worker.pipe.send(task)

    def finished(self) -> tuple[Task, Report | Lost]:
        while True:
            ready = wait([each.pipe for each in self._busy], 0.2)
            for worker in self._busy:
                if worker.pipe in ready or not worker.process.is_alive():
                    outcome, task = worker.outcome(), self._busy.pop(worker)
                    if isinstance(outcome, Lost):
                        worker.pipe.close()
                    else:
                        self._idle.append(worker)
                    return task, outcome

    def close(self) -> None:
        workers, end = [*self._idle, *self._busy], time.monotonic() + _GRACE
        try:
            # Again and again, because a signal that lands on another thread wakes nobody.
            while (
                alive := [w.process for w in workers if w.process.is_alive()]
            ) and time.monotonic() < end:
                for process in alive:
                    process.terminate()
                alive[0].join(0.2)
        finally:
            for worker in workers:
                worker.process.kill()
                worker.process.join()
                worker.pipe.close()
