"""Cuts a map's items into runs, by their positions. Each run is a group, which has a lock.

As far as can be, the runs are the same in each job whatever it finds missing, so that identical
jobs divide the work.
"""

from typing import Any

import numpy as np

GROUPS = 512  # at most; each costs a lock, and more would divide the work no better

_EACH = 4  # runs for each worker, so that they all end at about the same time


def full_batches(positions: Any, is_missing: Any, size: int) -> list[Any]:
    """Cut the missing items into runs of whole batches, but for one.

    A run that is missing whole is the same in each job. The odd items of the others are pooled.
    """

    def cut(array: Any) -> list[Any]:
        length = size * max(1, -(-len(array) // (size * GROUPS)))
        return [array[start : start + length] for start in range(0, len(array), length)]

    whole, odd = [], [positions[:0]]
    for run, lacks in zip(cut(positions), cut(is_missing), strict=True):
        if lacks.all() and not len(run) % size:
            whole.append(run)
        else:
            odd.append(run[lacks])
    return sorted(whole + cut(np.concatenate(odd)), key=lambda run: run[0])


def spread(runs: list[Any], is_missing: Any, workers: int, size: int) -> list[Any]:
    """Cut the runs finer if too few have missing items, as when those were appended to many."""
    due = [lacking for run in runs if len(lacking := run[is_missing[run]])]
    length = size * -(-sum(map(len, due)) // (size * _EACH * workers))
    if len(due) >= _EACH * workers or all(len(run) <= length for run in due):
        return runs
    return [run[start : start + length] for run in due for start in range(0, len(run), length)]
