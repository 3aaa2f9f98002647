"""This is the arithmetic of an epoch: who reads which rows, in what order, and what is left.

An epoch puts all rows in one order, which depends only on the blocks, the seed and the epoch's
number. A *position* is a place in that order. Each rank has a run of positions, its *share*, and
each of its workers a part of that, a *lane*. Lanes count from the start of the share, so they are
the same on every rank that has an equal share.
"""

import bisect
import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Lane = list[range]


@dataclass(frozen=True)
class Piece:
    """A piece is the `places` that one reader takes from one block's own order."""

    block: range
    places: range


class Order:
    """With a `seed` of None, the order is that of the rows."""

    def __init__(self, blocks: list[range], seed: int | None, epoch: int) -> None:
        self._seed, self._epoch = seed, epoch
        if seed is not None:
            blocks = [blocks[n] for n in self._permutation(len(blocks), stream=0)]
        self._blocks = blocks
        self._starts = [0, *itertools.accumulate(map(len, blocks))]

    def pieces(self, lane: Lane, share: range) -> Iterator[Piece]:
        """Yield the pieces of a lane. Positions past the last row start again at the first."""
        for run in lane:
            position, stop = share.start + run.start, share.start + run.stop
            while position < stop:
                wrapped = position % self._starts[-1]
                index = bisect.bisect_right(self._starts, wrapped) - 1
                block, first = self._blocks[index], wrapped - self._starts[index]
                places = range(first, min(len(block), first + stop - position))
                yield Piece(block, places)
                position += len(places)

    def rows(self, piece: Piece) -> tuple[range, range | NDArray[np.int64]]:
        """Return the rows to fetch for a piece, and which of those to yield, in order."""
        first, stop = piece.places.start, piece.places.stop
        if self._seed is None:
            return piece.block[first:stop], range(stop - first)
        shuffled = self._permutation(len(piece.block), stream=1 + piece.block.start)
        return piece.block, shuffled[first:stop]

    def _permutation(self, count: int, stream: int) -> NDArray[np.int64]:
        # numpy promises that PCG64 and RandomState never change, as checkpoints need. It promises
        # no such thing of Generator.
        seed = np.random.SeedSequence(self._seed, spawn_key=(self._epoch, stream))
        return np.random.RandomState(np.random.PCG64(seed)).permutation(count)


def share_of(rows: int, rank: int, world_size: int, remainder: str) -> range:
    if remainder == "keep":
        return range(rows * rank // world_size, rows * (rank + 1) // world_size)
    count = -(-rows // world_size) if remainder == "pad" else rows // world_size
    return range(rank * count, (rank + 1) * count)


def length(lane: Lane) -> int:
    return sum(map(len, lane))


def part(lane: Lane, start: int, stop: int | None = None) -> Lane:
    """Slice a lane as if it were the list of its positions."""
    found, passed = [], 0
    for run in lane:
        found.append(run[max(0, start - passed) : None if stop is None else max(0, stop - passed)])
        passed += len(run)
    return [run for run in found if run]


def deal(lanes: list[Lane], workers: int, batch_size: int) -> list[Lane]:
    """Return one lane for each worker: these, or else their positions cut into whole batches."""
    if len(lanes) == workers:
        return lanes
    whole = [run for lane in lanes for run in lane]
    each, extra = divmod(-(-length(whole) // batch_size), workers)
    cuts = [(each * worker + min(worker, extra)) * batch_size for worker in range(workers + 1)]
    return [part(whole, start, stop) for start, stop in itertools.pairwise(cuts)]


def count_batches(lanes: list[Lane], batch_size: int, drop_last: bool) -> list[int]:
    rounding = 0 if drop_last else batch_size - 1
    return [(length(lane) + rounding) // batch_size for lane in lanes]


def after(lanes: list[Lane], batches: int, batch_size: int, drop_last: bool) -> list[Lane]:
    """Return what is left of the lanes once a DataLoader has given out so many batches.

    It takes a batch from each worker in turn, passing over those that have run out. A new loader
    starts with its first worker, so the lane whose turn is next comes first.
    """
    counts = count_batches(lanes, batch_size, drop_last)

    def given_in(rounds: int) -> int:
        return sum(min(count, rounds) for count in counts)

    rounds = bisect.bisect_right(range(max(counts) + 1), batches, key=given_in) - 1
    taken = [min(count, rounds) for count in counts]
    served = [n for n, count in enumerate(counts) if count > rounds][: batches - sum(taken)]
    for n in served:
        taken[n] += 1
    left = [part(lane, count * batch_size) for lane, count in zip(lanes, taken, strict=True)]
    turn = served[-1] + 1 if served else 0
    return left[turn:] + left[:turn]
