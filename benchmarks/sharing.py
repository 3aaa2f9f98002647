"""Many processes on one store, and many results that share their bulk."""

import itertools
import multiprocessing
import os
import statistics
import time
from pathlib import Path
from typing import Any

import joblib
import numpy as np

import casstore

from .harness import Figure, Result

SECONDS = 2.0


def work(root: Path, action: str, barrier: Any, counts: Any) -> None:
    store = casstore.Store(root)
    for warm_up in range(-5, 0):  # a process's first publishes ask git about the checkout
        store.publish("new", {"x": os.urandom(1024)}, [os.getpid(), warm_up])
    barrier.wait()
    began = time.monotonic()
    for done in itertools.count():
        if (now := time.monotonic()) >= began + SECONDS:
            barrier.wait()  # an exit takes the processor from those that are still timed
            return counts.put((done, began, now))
        if action == "hits":
            store.get("hot")["x"]
        else:
            store.publish("new", {"x": os.urandom(1024)}, [os.getpid(), done])


def rate(root: Path, action: str, size: int) -> float:
    context = multiprocessing.get_context("fork")
    barrier, counts = context.Barrier(size), context.SimpleQueue()
    processes = [
        context.Process(target=work, args=(root, action, barrier, counts)) for _ in range(size)
    ]
    os.sync()
    for process in processes:
        process.start()
    done, began, ended = zip(*(counts.get() for _ in processes), strict=True)
    for process in processes:
        process.join()
    return sum(done) / (max(ended) - min(began))


def crowd(scratch: Path) -> Result:
    casstore.Store(scratch).publish("hot", {"x": np.arange(1000)})["x"]
    cases = list(itertools.product(("hits", "publishes"), (1, 2, 16, 64)))
    rounds = [[rate(scratch, *case) for case in cases] for _ in range(3)]
    rates = dict(zip(cases, map(statistics.median, zip(*rounds, strict=True)), strict=True))
    figures = [Figure(f"{what}, {n} at once", each, unit="/s") for (what, n), each in rates.items()]
    gain = rates["publishes", 64] / rates["publishes", 1]
    figures.append(Figure("publishes: 64 against 1", gain, 2, at_least=True))
    return Result("1 to 64 processes on one store", {}, figures)


def prepare(seq_len: int) -> dict[str, Any]:
    tokens = np.random.default_rng(0).integers(0, 50257, 2**24, "u2")
    return {
        "tokens": tokens,
        "shuffle": np.random.default_rng(0).permutation(len(tokens) // seq_len),
    }


def sweep(scratch: Path) -> Result:
    caches = {
        "casstore": casstore.Store(scratch / "casstore").cached,
        "joblib": joblib.Memory(scratch / "joblib", verbose=0).cache,
    }
    sizes = {}
    for name, cache in caches.items():
        for seq_len in range(512, 5121, 512):
            cache(prepare)(seq_len)
        sizes[name] = sum(path.stat().st_blocks * 512 for path in (scratch / name).rglob("*"))
    figures = [Figure(name, size / 2**20, unit=" MiB") for name, size in sizes.items()]
    return Result("Bytes on disk after a sweep of ten `seq_len`s", {}, figures)


def pushes(scratch: Path) -> Result:
    figures = []
    for layout in ("plain", "packed"):
        mirror = casstore.Mirror(scratch / layout).create(packed=layout == "packed")
        store = casstore.Store(scratch / f"{layout} store", push_to=mirror.url, durable=False)
        for number in range(3000):
            store.publish("small", {"x": number}, {"number": number})
        garbage = mirror.prune(grace=0, dry_run=True).freed_bytes
        figures.append(Figure(layout, garbage / 2**20, 42, unit=" MiB"))
    return Result("Garbage in a folder mirror after 3,000 small pushes", {}, figures)
