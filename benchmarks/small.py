"""Hits and small publishes, where Python's overhead and the count of syncs decide."""

import itertools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import diskcache
import joblib
import numpy as np
from disk_objectstore import Container

import casstore

from .harness import Contender, Result, race, ratio, speedup

NAMES = ("document_index", "sample_index", "shuffle_index")
LOAD = '3 × np.load(mmap_mode="r")'
BARE = "write + fsync + rename + fsync"


def times(count: int, call: Callable[[], object]) -> Callable[[], None]:
    def run() -> None:
        for _ in range(count):
            call()

    return run


def indexes(seq_len: int, seed: int, corpus: str) -> dict[str, Any]:
    return {name: np.arange(10**6) + number for number, name in enumerate(NAMES)}


def hit(scratch: Path) -> Result:
    description: dict[str, Any] = {"seq_len": 2048, "seed": 1234, "corpus": "wikipedia"}
    arrays, store = indexes(**description), casstore.Store(scratch / "store")
    store.publish("index", arrays, description)
    paths = [str(scratch / f"{name}.npy") for name in NAMES]
    for path, array in zip(paths, arrays.values(), strict=True):
        np.save(path, array)
    remembered = joblib.Memory(scratch / "joblib", mmap_mode="r", verbose=0).cache(indexes)
    decorated = store.cached("decorated")(indexes)
    cache = diskcache.Cache(scratch / "diskcache")
    cache["index"] = arrays

    def get() -> object:
        artifact = store.get("index", description)
        return [artifact[name] for name in NAMES]

    runs = {
        "casstore": get,
        "@store.cached": lambda: decorated(**description),
        LOAD: lambda: [np.load(path, mmap_mode="r") for path in paths],
        "joblib": lambda: remembered(**description),
        "diskcache": lambda: cache["index"],
    }
    contenders = [
        Contender(name, times(200, run), rounds=2 if name == "diskcache" else None)
        for name, run in runs.items()
    ]
    timings = race(contenders, 25, per=200)
    figures = [
        ratio(timings, LOAD, 0.5),
        speedup(timings, "joblib", 3),
        ratio(timings, "joblib", ours="@store.cached"),
    ]
    return Result("Warm hit: `get` and map three arrays", timings, figures)


def reads(scratch: Path) -> Result:
    artifact = casstore.Store(scratch / "store").publish("a", {"x": np.arange(2**25)})
    starts = np.random.default_rng(0).integers(0, 2**25 - 128, 20_000).tolist()

    def read(array: Any) -> Callable[[], None]:
        def run() -> None:
            for start in starts:
                array[start : start + 128].copy()

        return run

    arrays = {"casstore": artifact["x"], "np.memmap": np.load(artifact.path("x"), mmap_mode="r")}
    timings = race(
        [Contender(name, read(array)) for name, array in arrays.items()], 15, per=len(starts)
    )
    return Result(
        "Random reads of 1 KiB from a returned array", timings, [ratio(timings, "np.memmap", 1)]
    )


def sample(number: int) -> Any:
    return np.full(128, number)


def one(scratch: Path) -> Result:
    numbers, folder = itertools.count(), os.open(scratch, os.O_RDONLY)
    durable, loose = casstore.Store(scratch / "a"), casstore.Store(scratch / "b", durable=False)
    silent = casstore.Store(scratch / "c", provenance=False)
    remembered = joblib.Memory(scratch / "joblib", verbose=0).cache(sample)
    cache, container = diskcache.Cache(scratch / "diskcache"), Container(scratch / "container")
    container.init_container()

    def bare(number: int) -> None:
        fd = os.open(scratch / "new", os.O_WRONLY | os.O_CREAT)
        os.write(fd, sample(number).data)
        os.fsync(fd)
        os.close(fd)
        os.rename(scratch / "new", scratch / str(number))
        os.fsync(folder)

    runs: dict[str, Callable[[int], object]] = {
        "casstore": lambda n: durable.publish("a", {"x": sample(n)}, {"n": n}),
        BARE: bare,
        "durable=False": lambda n: loose.publish("a", {"x": sample(n)}, {"n": n}),
        "provenance=False": lambda n: silent.publish("a", {"x": sample(n)}, {"n": n}),
        "joblib": remembered,
        "diskcache": lambda n: cache.set(n, sample(n)),
        "disk-objectstore": lambda n: container.add_object(sample(n).tobytes()),
    }
    contenders = [
        Contender(name, times(50, lambda run=run: run(next(numbers))), os.sync)
        for name, run in runs.items()
    ]
    timings = race(contenders, 21, per=50)
    return Result(
        "Publish one small artifact, durably",
        timings,
        [
            ratio(timings, BARE, 3),
            ratio(timings, "provenance=False", 1.1),
            ratio(timings, "joblib", 1, "durable=False"),
        ],
    )


def batch(scratch: Path) -> Result:
    numbers, store = itertools.count(), casstore.Store(scratch / "store")

    def publish(target: Any) -> None:
        for number in itertools.islice(numbers, 1000):
            target.publish("a", {"x": sample(number)}, {"n": number})

    def together() -> None:
        with store.transaction() as transaction:
            publish(transaction)

    timings = race(
        [
            Contender("casstore", together, os.sync),
            Contender("one by one", lambda: publish(store), os.sync),
        ],
        7,
    )
    return Result(
        "1,000 small publishes in one transaction", timings, [speedup(timings, "one by one", 10)]
    )
