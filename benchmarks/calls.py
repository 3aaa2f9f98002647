"""The smallest cached calls, where all the time is casstore's own."""

import itertools
import os
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import joblib

import casstore

from .harness import Contender, Result, race, ratio
from .small import sample, times

WORDS = "words.txt"
MAPPED = "was mapped over 3,000 items"


def square(number: int) -> int:
    return number * number


def reads_a_file(number: int) -> int:
    with open(WORDS) as file:
        return number + len(file.read())


def takes_a_file(file: casstore.File) -> int:
    return len(Path(file).read_text())


def _both(scratch: Path, function: Callable[[Any], Any]) -> dict[str, Callable[[Any], Any]]:
    return {
        "casstore": casstore.Store(scratch / "store").cached(function),
        "joblib": joblib.Memory(scratch / "joblib", verbose=0).cache(function),
    }


def hits(scratch: Path) -> list[Result]:
    os.chdir(scratch)
    Path(WORDS).write_text("some words\n" * 1000)
    time.sleep(3)  # the hash of a file that is younger is not remembered
    results = []
    for title, (function, argument) in {
        "returns a number": (square, 7),
        "returns an array of 1 KiB": (sample, 7),
        "read a file": (reads_a_file, 7),
        "takes a `File`": (takes_a_file, WORDS),
        MAPPED: (sample, 1234),
    }.items():
        calls: dict[str, Any] = _both(scratch, function)
        if title == MAPPED:
            calls["casstore"].map(range(3000))
        contenders = [
            Contender(name, times(200, partial(call, argument))) for name, call in calls.items()
        ]
        timings = race(contenders, 41, per=200)
        figures = [ratio(timings, "joblib", 1)]
        results.append(Result(f"Warm hit of a function that {title}", timings, figures))
    return results


def miss(scratch: Path) -> Result:
    numbers, calls = itertools.count(), _both(scratch, sample)
    calls["durable=False"] = casstore.Store(scratch / "loose", durable=False).cached(sample)
    contenders = [
        Contender(name, times(50, lambda call=call: call(next(numbers))), os.sync)
        for name, call in calls.items()
    ]
    timings = race(contenders, 21, per=50)
    figures = [ratio(timings, "joblib", 3), ratio(timings, "joblib", ours="durable=False")]
    return Result("Miss of a function that returns an array of 1 KiB, durably", timings, figures)
