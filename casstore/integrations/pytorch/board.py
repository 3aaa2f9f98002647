"""A `Board` carries a dataset's place in training between its process and its workers.

A *pass* is one iteration over a dataset or its loader. Workers have copies of the dataset, and
persistent ones keep theirs from pass to pass, so they learn of a new epoch through shared memory.
The same memory tells the next workers that a loaded state has been used.
"""

import json
import multiprocessing.context
import os
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch

import casstore

from .order import Lane

MAX_WORKERS = 511
_RANKS = 64  # ranks that one process started share its memory, and keep apart by their number
_TEXT_BYTES = 1 << 16

# A worker's mark is one of these, or the number of workers in the pass that took up the `lanes`.
_UNUSED, _WHOLE_EPOCH = 0, -1
_BY_WORKERS = MAX_WORKERS  # this last mark says whether workers made the latest pass


@dataclass(frozen=True)
class Start:
    """The next pass starts here: at what is left in `lanes`, or else at the epoch's beginning."""

    epoch: int = 0
    lanes: list[Lane] | None = None
    serial: int = 0


class Board:
    def __init__(self) -> None:
        self.start = Start()
        self._allocate()

    def _allocate(self) -> None:
        self._text = torch.zeros(_TEXT_BYTES, dtype=torch.uint8, device="cpu").share_memory_()
        self._marks = torch.zeros(_RANKS, MAX_WORKERS + 1, dtype=torch.int16, device="cpu")
        self._marks.share_memory_()
        self._passed_in: int | None = None
        self._write(self.start)

    def post(self, epoch: int, lanes: list[Lane] | None, rank: int) -> None:
        """Say where the next pass starts."""
        start = Start(epoch, lanes, self.start.serial + 1)
        self._write(start)
        self.start = start
        self._marks_of(rank)[:] = _UNUSED

    def begin_pass(self, rank: int, worker: int | None, workers: int) -> Start:
        """Return where this pass starts. Only the first pass after `post` gets its lanes."""
        if workers > MAX_WORKERS:
            raise casstore.InvalidInput(
                f"a loader has {workers} workers", advice=f"use at most {MAX_WORKERS}"
            )
        # A new worker's copy dates from the start of its pass, however long it took to get here.
        posted = self._read()
        if worker is not None and self._passed_in == os.getpid():
            self.start = posted
        self._passed_in = os.getpid()
        if worker is not None and posted.serial != self.start.serial:
            return self.start  # its pass was given up, and must not use up the next one's lanes
        marks, slot = self._marks_of(rank), worker or 0
        is_first = marks[slot] == _UNUSED and np.isin(marks[:_BY_WORKERS], (_UNUSED, workers)).all()
        marks[slot] = workers if is_first else _WHOLE_EPOCH
        marks[_BY_WORKERS] = worker is not None
        return self.start if is_first else replace(self.start, lanes=None)

    def latest_pass(self, rank: int) -> Start:
        """Return where the latest pass started, or where the first one will."""
        is_whole = self._marks_of(rank)[0] == _WHOLE_EPOCH
        return replace(self.start, lanes=None) if is_whole else self.start

    def was_by_workers(self, rank: int) -> bool:
        return bool(self._marks_of(rank)[_BY_WORKERS])

    def _marks_of(self, rank: int) -> Any:
        return self._marks.numpy()[rank % _RANKS]

    def _write(self, start: Start) -> None:
        lanes = None if start.lanes is None else as_pairs(start.lanes)
        text = json.dumps([start.epoch, lanes, start.serial]).encode()
        if len(text) > _TEXT_BYTES:
            raise casstore.InvalidInput(
                "the state is in too many parts", advice="pass what `state_dict` returned"
            )
        self._text.numpy()[:] = np.frombuffer(text.ljust(_TEXT_BYTES), np.uint8)

    def _read(self) -> Start:
        try:
            epoch, lanes, serial = json.loads(self._text.numpy().tobytes())
        except ValueError:  # it is being rewritten, so the pass that asks has been given up
            return replace(self.start, serial=-1)
        return Start(epoch, None if lanes is None else from_pairs(lanes), serial)

    def __getstate__(self) -> dict[str, Any]:
        """Share the memory with a process that is being started. Any other copy gets its own."""
        if multiprocessing.context.get_spawning_popen() is not None:
            return vars(self)
        is_used = bool(self._marks.any())
        return {"start": replace(self.start, lanes=None) if is_used else self.start}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        if "_text" not in state:
            self._allocate()


def as_pairs(lanes: list[Lane]) -> list[list[list[int]]]:
    return [[[run.start, run.stop] for run in lane] for lane in lanes]


def from_pairs(lanes: list[list[list[int]]]) -> list[Lane]:
    return [[range(start, stop) for start, stop in lane] for lane in lanes]
