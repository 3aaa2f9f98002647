"""The process in which litdata runs. It exists for one call, so patching litdata here is safe."""

import contextlib
import os
import queue
import sys
import threading
import traceback
from typing import Any, NoReturn

from litdata.processing import functions
from litdata.processing.data_processor import DataProcessor

from . import job

POLL_SECONDS = 0.1

_finishing = threading.RLock()  # the first verdict stands


class _CheckedProcessor(DataProcessor):
    """Fails wherever litdata would write an index of fewer samples than it was given."""

    def run(self, data_recipe: Any) -> None:
        # litdata can wait for ever on a failed worker, so someone else must be watching.
        done = threading.Event()
        watcher = threading.Thread(target=self._watch_workers, args=(done,), daemon=True)
        watcher.start()
        super().run(data_recipe)
        done.set()
        watcher.join()
        self._check_workers()
        self._check_counts()

    def _watch_workers(self, done: threading.Event) -> None:
        while not done.wait(POLL_SECONDS):
            self._check_workers()

    def _check_workers(self) -> None:
        # litdata stops reading errors at the last input, before the last chunk is written.
        for error in _drain(self.error_queue):
            _finish(error)
        for worker in [*self.workers, *self.chunk_writers]:
            if code := worker.exitcode:
                how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
                _finish(f"a worker {how}")

    def _check_counts(self) -> None:
        """Check that no input was skipped, since a worker that times out leaves without a word."""
        done = sum({**self.workers_tracker, **dict(_drain(self.progress_queue))}.values())
        if self.node_user_items is None:
            given = sum(worker.num_items for worker in self.workers)
        else:
            given = len(self.node_user_items)
        if done < given:
            _finish(f"its workers processed only {done} of {given} inputs")

    def _exit_on_error(self, error: str) -> None:
        _finish(error)

    def _signal_handler(self, signal: int, frame: object) -> None:
        _finish("it was interrupted")


def main() -> None:
    functions.DataProcessor = _CheckedProcessor
    try:
        functions.optimize(**job.load())
    except Exception:
        _finish(traceback.format_exc())
    _finish(None)


def _drain(messages: Any) -> list[Any]:
    drained = []
    with contextlib.suppress(queue.Empty):
        while True:
            drained.append(messages.get_nowait())
    return drained


def _finish(failure: str | None) -> NoReturn:
    """Leave at once, joining nothing: the supervisor ends whatever is still running."""
    _finishing.acquire()
    try:
        job.give_verdict(failure)
        sys.stdout.flush()
    finally:
        os._exit(1 if failure else 0)
