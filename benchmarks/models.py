"""Large results that are no plain array, and passing one to the next step.

torch is not among the benchmarks' packages, so `python -m benchmarks.models` runs its case in the
Python that `BENCH_TORCH` names, and prints the timings.
"""

import dataclasses
import json
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import joblib
import numpy as np

import casstore

from .harness import SCALE, Contender, Result, Timing, race, ratio

FLOATS = int(500e6 * SCALE) // 4


def fitted() -> Any:
    from sklearn.neighbors import KNeighborsRegressor

    points = np.random.default_rng(0).random((FLOATS // 100, 100), np.float32)
    return KNeighborsRegressor(algorithm="brute").fit(points, points[:, 0])


def weights() -> Any:
    import torch

    layers = (torch.nn.Linear(1000, FLOATS // 100_000) for _ in range(100))
    return torch.nn.Sequential(*layers).state_dict()


def _hits(scratch: Path, function: Callable[[], Any]) -> dict[str, Timing]:
    calls = {
        "casstore": casstore.Store(scratch / "store").cached(strict=True)(function),
        "joblib": joblib.Memory(scratch / "joblib", verbose=0).cache(function),
    }
    timings = race([Contender(name, call) for name, call in calls.items()], 7)
    assert calls["casstore"].explain().hit
    return timings


def models(scratch: Path) -> list[Result]:
    found = {"a fitted model": _hits(scratch, fitted)}
    if python := os.environ.get("BENCH_TORCH"):
        (lent := scratch / "lent").mkdir()
        (lent / "joblib").symlink_to(Path(joblib.__file__).parent)
        paths = os.pathsep.join(map(str, [Path(__file__).parents[1], lent]))
        command = [python, "-m", __name__, scratch]
        printed = subprocess.check_output(command, env=os.environ | {"PYTHONPATH": paths})
        found["a `state_dict`"] = {k: Timing(**each) for k, each in json.loads(printed).items()}
    return [
        Result(f"Warm hit of {what} of 500 MB", timings, [ratio(timings, "joblib", 1)])
        for what, timings in found.items()
    ]


def ones() -> Any:
    return np.ones(int(2**27 * SCALE))


def length(array: Any) -> int:
    return len(array)


def passing(scratch: Path) -> Result:
    store = casstore.Store(scratch / "store")
    result, step = store.cached(ones)(), store.cached(length)
    assert result.sum() == len(result)  # so that every page is mapped
    contenders = [
        Contender("casstore", partial(step, result)),
        Contender("a copy, which is hashed", partial(step, result.copy())),
    ]
    timings = race(contenders, 11)
    figure = ratio(timings, contenders[1].name, 0.1)
    return Result("An unchanged result of 1 GiB as the next step's argument", timings, [figure])


if __name__ == "__main__":
    measured = _hits(Path(sys.argv[1]), weights)
    print(json.dumps({name: dataclasses.asdict(each) for name, each in measured.items()}))
