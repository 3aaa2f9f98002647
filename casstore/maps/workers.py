"""Where a map's tasks run: in this process, in forked workers, or on an executor."""

import mmap
import multiprocessing
import os
import pickle
import signal
import threading
import time
from collections import deque
from concurrent import futures
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, Protocol

from ..errors import InvalidInput
from ..events import log
from . import forking
from .tasks import Report, Task, perform
from .work import Work

_GRACE = 5.0  # seconds in which a worker may commit what it has finished, once told to end


class Lost(NamedTuple):
    """A task's worker died, during the item at `position` if that is known."""

    why: str
    position: int | None = None


class WorkerPool(Protocol):
    """Runs a map's tasks, `size` of them at a time."""

    has_the_items: bool

    @property
    def size(self) -> int: ...

    def submit(self, task: Task) -> None: ...

    def finished(self) -> tuple[Task, Report | Lost]:
        """Wait for a task to end, and raise what it raised."""

    def close(self) -> None: ...


class Alone:
    """Runs the tasks in the calling thread."""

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
    """Runs the tasks on an executor, which stays the caller's."""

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
    """One forked process, as its driver sees it."""

    def __init__(self, work: Work, items: Any) -> None:
        self._position, self._own_threads = _shared_number(-1), _shared_number(1)
        self._driver = os.getpid()
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=self._serve, args=(theirs, work, items))
        self.process.start()
        theirs.close()
        self._watch = forking.DeadlockWatch(self.process.pid or 0)

    def _serve(self, pipe: Connection, work: Work, items: Any) -> None:
        signal.signal(signal.SIGINT, lambda *_: None)  # the driver decides what Ctrl-C means
        signal.signal(signal.SIGTERM, _end)
        forking.use_one_thread()
        threading.Thread(target=self._end_with_driver, name="casstore-guard", daemon=True).start()
        while True:
            task = pipe.recv()
            try:
                outcome: object = perform(work, task, items, self._starting)
            except Exception as error:
                outcome = error
            pipe.send(outcome)

    def _starting(self, position: int) -> None:
        self._position[0] = position

    def _end_with_driver(self) -> None:
        while os.getppid() == self._driver:
            names = [thread.name for thread in threading.enumerate()]
            self._own_threads[0] = sum(name.startswith("casstore-") for name in names)
            threading.Event().wait(0.1)  # unlike a sleep, this does not hide a deadlock
        os.kill(os.getpid(), signal.SIGTERM)
        time.sleep(_GRACE)
        os.kill(os.getpid(), signal.SIGKILL)

    def is_deadlocked(self) -> bool:
        return self._watch.is_deadlocked(self._own_threads[0])

    def kill(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()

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
            how = f"was killed by {_name_of_signal(-status)}{hint}"
        return Lost(f"its worker {how}", position if position >= 0 else None)


def _shared_number(value: int) -> memoryview:
    """Return one integer that a fork and its parent both see."""
    number = memoryview(mmap.mmap(-1, 8)).cast("q")
    number[0] = value
    return number


def _name_of_signal(number: int) -> str:
    with suppress(ValueError):  # most real-time signals have none
        return signal.Signals(number).name
    return f"signal {number}"


def _end(*_: object) -> None:
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    raise SystemExit(128 + signal.SIGTERM)


class Forked:
    """Runs the tasks in forks, which need no pickle of the function: it may be a notebook's.

    Once a fork has deadlocked, its task and all later ones run in this process.
    """

    has_the_items = True

    def __init__(self, work: Work, items: Any, workers: int) -> None:
        self._work, self._items, self.size = work, items, workers
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, Task] = {}
        self._alone, self._has_deadlocked = Alone(work, items), False

    def submit(self, task: Task) -> None:
        if self._has_deadlocked:
            self._alone.submit(task)
            return
        worker = self._idle.pop() if self._idle else _Worker(self._work, self._items)
        self._busy[worker] = task
        with suppress(ConnectionError):  # it has died, which `finished` will report
            worker.pipe.send(task)

    def finished(self) -> tuple[Task, Report | Lost]:
        while self._busy:  # these come first, since a deadlocked one holds its groups' locks
            ready = wait([each.pipe for each in self._busy], 0.2)
            for worker in list(self._busy):
                if worker.pipe in ready or not worker.process.is_alive():
                    outcome, task = worker.outcome(), self._busy.pop(worker)
                    if isinstance(outcome, Lost):
                        worker.pipe.close()
                    else:
                        self._idle.append(worker)
                    return task, outcome
                if not ready and worker.is_deadlocked():
                    self._take_over(worker)
        return self._alone.finished()

    def _take_over(self, worker: _Worker) -> None:
        worker.kill()
        self._alone.submit(self._busy.pop(worker))
        if not self._has_deadlocked:
            self._has_deadlocked = True
            log.warning(
                "%s goes on in one process, since a forked worker waited for a thread that only "
                "this process has; pass an executor, or map before that thread is started",
                self._work.name,
            )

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
                worker.kill()
