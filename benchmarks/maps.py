"""`map`, beside exca's, and beside the least that it could take."""

import itertools
import multiprocessing
import os
import sys
import time
import zlib
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

import casstore

from .harness import Contender, Figure, Result, emptied, memory, race, ratio, spawn
from .small import times

ITEMS, SHARDS, SLEEP = 5000, 500, 0.5
ONCE = "one run"


def small(n: int) -> Any:
    return np.full(256, n, np.int64)


def _with_exca(folder: Path) -> Any:
    os.environ["TQDM_DISABLE"] = "1"
    import exca
    import pydantic

    class Small(pydantic.BaseModel):
        infra: exca.MapInfra = exca.MapInfra()

        @infra.apply(item_uid=str)
        def map(self, items: list[int]) -> Iterator[np.ndarray]:
            yield from map(small, items)

    return lambda: Small(infra={"folder": folder, "keep_in_ram": False}).map(list(range(ITEMS)))


def items(scratch: Path) -> list[Result]:
    folders = {name: scratch / name for name in ("casstore", "exca")}
    maps = {
        "casstore": lambda: casstore.Store(folders["casstore"]).cached(small).map(range(ITEMS)),
        "exca": _with_exca(folders["exca"]),
    }

    def read(name: str) -> None:
        assert sum(int(each[0]) for each in maps[name]()) == sum(range(ITEMS))

    cold = [Contender(n, partial(read, n), partial(emptied, folders[n])) for n in maps]
    warm = [Contender(name, partial(read, name)) for name in maps]
    return [
        Result(f"Map of {ITEMS:,} results of 2 KiB, {how}", timings, [ratio(timings, "exca", 1)])
        for how, timings in {"cold": race(cold, 9), "warm, reading each": race(warm, 21)}.items()
    ]


def tokenize(shard: casstore.File) -> Any:
    return np.fromiter(map(zlib.crc32, Path(shard).read_bytes().split()), np.uint32)


def shards(scratch: Path) -> Result:
    words, numbers = Path(os.__file__).read_bytes(), itertools.count()

    def new_shard() -> Path:
        (path := scratch / f"{next(numbers)}.txt").write_bytes(words * 32 + os.urandom(8))
        return path

    paths, root = [new_shard() for _ in range(SHARDS)], scratch / "store"

    def replace_some() -> None:
        paths[: SHARDS // 100] = [new_shard() for _ in range(SHARDS // 100)]
        os.sync()

    def run() -> None:
        casstore.Store(root).cached(tokenize).map(paths)

    timings = race([Contender("cold", run, partial(emptied, root))], 3, warm=False)
    timings |= race([Contender("casstore", run, replace_some)], 7)
    title = f"Map of {SHARDS} shards of {paths[0].stat().st_size / 1e6:.1f} MB, 1% new"
    return Result(title, timings, [ratio(timings, "cold", 0.03)])


def history(scratch: Path) -> list[Result]:
    """Compare a map that has grown by 1% in each of 100 runs with one that was mapped at once."""
    counts = [round(2000 * 1.01**run) for run in range(101)]
    stores = {name: casstore.Store(scratch / name) for name in ("casstore", ONCE)}
    cached = {name: store.cached(small) for name, store in stores.items()}
    for count in counts:
        cached["casstore"].map(range(count))
    cached[ONCE].map(range(counts[-1]))

    def size(name: str) -> int:
        return sum(path.stat().st_size for path in (scratch / name / "objects").glob("*/*"))

    sizes = [Figure("bytes against " + ONCE, size("casstore") / size(ONCE))]
    results, numbers = [], itertools.count(counts[-1])
    for title, work in {
        "A hit": lambda function: function(1234),
        "A warm map": lambda function: function.map(range(counts[-1])),
        "A miss": lambda function: function(next(numbers)),
    }.items():
        runs = [Contender(name, times(10, partial(work, each))) for name, each in cached.items()]
        timings = race(runs, 15, per=10)
        figures = [ratio(timings, ONCE, 1.5)]
        results.append(Result(f"{title}, after 100 runs that each add 1%", timings, figures))
    for store in stores.values():
        store.gc(keep_history=0)
    sizes.append(Figure("the same, after `gc`", size("casstore") / size(ONCE), 1.2))
    return [*results, Result("The store, after 100 runs that each add 1%", {}, sizes)]


def nap(item: tuple[int, int]) -> int:
    time.sleep(SLEEP)
    return item[1]


def jobs(scratch: Path) -> Result:
    cached, rounds = casstore.Store(scratch / "store").cached(nap), itertools.count()
    cached.map([(-1, 0)])

    def together(work: Any) -> None:
        context, number = multiprocessing.get_context("fork"), next(rounds)
        processes = [context.Process(target=work, args=(number,)) for _ in range(4)]
        for process in processes:
            process.start()
        for process in processes:
            process.join()
            assert process.exitcode == 0

    ours = partial(together, lambda number: cached.map([(number, n) for n in range(12)]))
    ideal = partial(together, lambda number: [nap((number, n)) for n in range(3)])
    timings = race([Contender("casstore", ours), Contender("the ideal", ideal)], 5)
    return Result(
        "4 identical maps of 12 items that sleep", timings, [ratio(timings, "the ideal", 1.2)]
    )


def million(scratch: Path) -> Result:
    code = "import sys, casstore\nf = casstore.Store(sys.argv[1]).cached('f')(lambda n: n * n)\n"
    code += "assert f.map(range(int(sys.argv[2])))[-1]"
    contenders = [
        Contender(
            name,
            partial(spawn, [sys.executable, "-c", code, scratch / name, str(count)]),
            partial(emptied, scratch / name),
        )
        for name, count in {"casstore": 1_000_000, "100,000": 100_000}.items()
    ]
    timings = race(contenders, 1, warm=False)
    files = sum(path.is_file() for path in (scratch / "casstore").rglob("*"))
    figures = [
        ratio(timings, "100,000", 12),
        memory(timings["casstore"], 512, "memory"),
        Figure("files", files, 2000, ""),
    ]
    return Result("Map of 1,000,000 small items", timings, figures)
