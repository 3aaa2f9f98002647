"""Calls that look cheap, where a process or a name has very many of something."""

import itertools
import logging
import os
from pathlib import Path

import casstore

from .harness import Contender, Result, race, ratio
from .small import times


def forks(scratch: Path) -> Result:
    store, held = casstore.Store(scratch, durable=False), []
    with store.transaction() as transaction:
        for number in range(8000):
            transaction.publish(str(number), {}, meta={"number": number})

    def holding(count: int) -> Contender:
        def open_all() -> None:
            del held[count:]
            held.extend(store.get(str(number)) for number in range(len(held), count))

        return Contender("casstore" if count == 8000 else f"{count} open", fork, open_all)

    def fork() -> None:
        if not (pid := os.fork()):
            os._exit(0)
        os.waitpid(pid, 0)

    timings = race([holding(8000), holding(800)], 7)
    return Result("`fork` with 8,000 artifacts open", timings, [ratio(timings, "800 open", 12)])


def misses(scratch: Path) -> list[Result]:
    logging.basicConfig(level=logging.INFO, filename=os.devnull)
    numbers = itertools.count(100_000)

    def described(number: int) -> object:
        return {"number": number, "path": "x" * 260, "options": {"a": 1, "b": [1, 2]}}

    def filled(count: int) -> casstore.Store:
        store = casstore.Store(scratch / str(count), durable=False)
        for first in range(0, count, 1000):
            with store.transaction() as transaction:
                for number in range(first, first + 1000):
                    transaction.publish("a", {"x": 0}, described(number))
        return store

    stores, results = {"casstore": filled(100_000), "1,000 refs": filled(1000)}, []
    for title, call in {
        "A logged miss": lambda store: store.get_or_build("a", described(next(numbers)), dict),
        "`explain`": lambda store: store.explain("a", described(-1)),
    }.items():
        runs = [Contender(n, times(3, lambda s=s, c=call: c(s))) for n, s in stores.items()]
        timings = race(runs, 9, per=3)
        figures = [ratio(timings, "1,000 refs", 2)]
        results.append(Result(f"{title} among 100,000 refs of one name", timings, figures))
    return results


def questions(scratch: Path) -> Result:
    store = casstore.Store(scratch, durable=False)

    def asking(name: str, count: int) -> Contender:
        store.publish(name, {f"d/{number:07}": b"" for number in range(count)}).close()
        artifact = store.get(name)
        return Contender(
            name, times(100, lambda: (len(artifact), bool(artifact), artifact.get("x")))
        )

    timings = race([asking("casstore", 1_000_000), asking("1,000 members", 1000)], 15, per=100)
    title = "`len`, `bool` and an absent member, of 1,000,000"
    return Result(title, timings, [ratio(timings, "1,000 members", 2)])
