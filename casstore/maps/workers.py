"""Where a map's tasks run: in this process, or in forked workers."""

import mmap
import multiprocessing
import os
import signal
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple, Protocol

from ..events import log
from ..posix.processes import descendants
from . import forking
from .calling import stopwatch
from .effects import draw_afresh

BRIEF = 0.25  # seconds in a task; so the progress shows, and Ctrl-C need not wait

_GRACE = 5.0  # seconds in which a worker may commit what it has finished, once told to end


class Lost(NamedTuple):
    """A task's worker died, during the batch that begins at `position` if that is known."""

    why: str
    position: int | None = None


class Performer(NamedTuple):
    """What a pool needs of a map."""

    name: str
    perform: Callable[[Any, Any, Callable[[int], object]], Any]
    """Given a task, the map's items or None, and `starting`, it returns the task's outcome."""
    timeout: float | None = None
    """For how long a forked worker may be in the function."""


class WorkerPool(Protocol):
    """Runs a map's tasks, `size` of them at a time."""

    has_the_items: bool
    seconds: float
    """For how long a task should last."""

    @property
    def size(self) -> int: ...

    def submit(self, task: Any) -> None: ...

    def finished(self) -> tuple[Any, Any]:
        """Wait for a task to end, and return it with its outcome or `Lost`, or raise."""

    def close(self) -> None: ...


class Alone:
    """Runs the tasks in the calling thread."""

    size, has_the_items, seconds = 1, True, BRIEF

    def __init__(self, work: Performer, items: Any) -> None:
        self._work, self._items = work, items
        self._tasks: deque[Any] = deque()

    def submit(self, task: Any) -> None:
        self._tasks.append(task)

    def finished(self) -> tuple[Any, Any]:
        return (task := self._tasks.popleft()), self._work.perform(task, self._items, bool)

    def close(self) -> None:
        pass


class _Worker:
    """One forked process, as its driver sees it."""

    def __init__(self, work: Performer, items: Any) -> None:
        self._position, self._own_threads = _shared_number(-1), _shared_number(1)
        self._driver, self._began = os.getpid(), _shared_number(0)
        context = multiprocessing.get_context("fork")
        self.pipe, theirs = context.Pipe()
        self.process = context.Process(target=self._serve, args=(theirs, work, items))
        self.process.start()
        theirs.close()
        self._watch = forking.DeadlockWatch(self.process.pid or 0)

    def _serve(self, pipe: Connection, work: Performer, items: Any) -> None:
        signal.signal(signal.SIGINT, lambda *_: None)  # the driver decides what Ctrl-C means
        signal.signal(signal.SIGTERM, _end)
        forking.use_one_thread()
        draw_afresh()
        stopwatch.set(self._began)
        threading.Thread(target=self._end_with_driver, name="casstore-guard", daemon=True).start()
        while True:
            task = pipe.recv()
            try:
                pipe.send(work.perform(task, items, self._starting))
            except Exception as error:
                pipe.send(error)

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

    def end_if_late(self, timeout: float | None) -> Lost | None:
        """A gentler signal could be caught, and the function would then return half a result."""
        position, began = self._position[0], self._began[0]
        if not (timeout and began and time.monotonic_ns() - began > timeout * 1e9):
            return None
        programs = descendants(self.process.pid or 0)
        self.kill()
        for pid in programs:
            with suppress(OSError):
                os.kill(pid, signal.SIGKILL)
        why = f"TimeoutError: it took longer than timeout={timeout:g} s"
        return Lost(why, position if position >= 0 else None)

    def kill(self) -> None:
        self.process.kill()
        self.process.join()
        self.pipe.close()

    def outcome(self) -> Any:
        with suppress(EOFError, ConnectionError):
            # A child of a dead worker may still hold the pipe open.
            if self.pipe.poll():
                if isinstance(outcome := self.pipe.recv(), Exception):
                    raise outcome
                return outcome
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

    has_the_items, seconds = True, BRIEF

    def __init__(self, work: Performer, items: Any, workers: int) -> None:
        self._work, self._items, self.size = work, items, workers
        self._idle: list[_Worker] = []
        self._busy: dict[_Worker, Any] = {}
        self._alone, self._has_deadlocked = Alone(work, items), False

    def submit(self, task: Any) -> None:
        if self._has_deadlocked:
            self._alone.submit(task)
            return
        worker = self._idle.pop() if self._idle else _Worker(self._work, self._items)
        self._busy[worker] = task
        with suppress(ConnectionError):  # it has died, which `finished` will report
            worker.pipe.send(task)

    def finished(self) -> tuple[Any, Any]:
        while self._busy:  # these come first, since a deadlocked one holds its groups' locks
            ready = wait([each.pipe for each in self._busy], 0.05 if self._work.timeout else 0.2)
            for worker in list(self._busy):
                if worker.pipe in ready or not worker.process.is_alive():
                    outcome, task = worker.outcome(), self._busy.pop(worker)
                    if isinstance(outcome, Lost):
                        worker.pipe.close()
                    else:
                        self._idle.append(worker)
                    return task, outcome
                if late := worker.end_if_late(self._work.timeout):
                    return self._busy.pop(worker), late
                # Nothing could end an item that hangs in this process.
                if not (ready or self._work.timeout) and worker.is_deadlocked():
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
