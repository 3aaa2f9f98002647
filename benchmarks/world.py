"""What it costs to watch files and programs, and how many changes to them each library notices."""

import itertools
import os
import subprocess
import sys
import time
from functools import partial
from pathlib import Path

import casstore
from casstore.deps.world import activities
from tests.world.cases import CASES

from .edits import SETUPS, scores
from .harness import SCALE, Contender, Figure, Result, race, ratio, spawn

FILES = int(100_000 * SCALE)
PIPELINE = 'cat parts/* | tr " " "\\n" | sort | uniq -c | sort -rn | head > "$CASSTORE_OUT/top"'

BUILD = """
import sys, casstore
from benchmarks.world import read_all
casstore.Store("store").cached(read_all)(*map(int, sys.argv[1:]))
"""


def world(scratch: Path) -> Result:
    figures = []
    for library in ("casstore", "joblib", "cash-lib"):
        setup, rows = SETUPS[library], enumerate(CASES)
        tried = ((it, it.outcome(scratch / library / str(n), setup)) for n, it in rows)
        figures += scores(library, tried)
    return Result("Changes outside the code", {}, figures)


def _paths(count: int) -> list[str]:
    return [f"files/{number // 1000}/{number}" for number in range(count)]


def read_all(count: int, run: int) -> int:
    total = 0
    for path in _paths(count):
        with open(path, "rb") as file:
            total += len(file.read())
    return total


def _stat_all(count: int) -> None:
    for path in _paths(count):
        os.stat(path)


def watching(scratch: Path) -> list[Result]:
    os.chdir(scratch)
    for path in map(Path, _paths(FILES)):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(path.name * 20)
    time.sleep(3)  # the hash of a file that is younger is not remembered
    untouched = race([Contender("never watched", partial(read_all, FILES, 0))], 5, per=FILES)
    cached, runs = casstore.Store("store").cached(read_all), itertools.count(1)
    contenders = [
        Contender("build", lambda: cached(FILES, next(runs))),
        Contender("hit", partial(cached, FILES, 0)),
        Contender("uncached", partial(read_all, FILES, 0)),
        Contender("os.stat", partial(_stat_all, FILES)),
    ]
    timings = race(contenders, 5, per=FILES) | untouched
    added = (timings["build"].median - timings["uncached"].median) * 1e6
    figures = [
        Figure("added to a build, for each file", added, 10, " µs"),
        ratio(timings, "os.stat", 2, ours="hit"),
        ratio(timings, "never watched", ours="uncached"),
    ]
    return [Result(f"A function that opens {FILES:,} small files", timings, figures), _growth()]


def _growth() -> Result:
    runs = itertools.count(100)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1])}

    def build(count: int) -> object:
        return spawn([sys.executable, "-c", BUILD, str(count), str(next(runs))], env=environment)

    sizes = {"one": 1, "a tenth": FILES // 10, "all": FILES}
    timings = race([Contender(name, partial(build, size)) for name, size in sizes.items()], 3)
    one, tenth, whole = timings.values()
    time_ratio = (whole.median - one.median) / (tenth.median - one.median)
    memory = (whole.peak_bytes - one.peak_bytes) / (tenth.peak_bytes - one.peak_bytes)
    figures = [Figure("time", time_ratio, 12), Figure("memory", memory, 12)]
    return Result("A build that opens ten times the files", timings, figures)


def pipeline(scratch: Path) -> Result:
    os.chdir(scratch)
    Path("parts").mkdir()
    for part in range(20):
        words = (f"word{number * 7919 % 50_021}" for number in range(part, 2_000_000, 20))
        Path(f"parts/{part}").write_text(" ".join(words) + "\n")
    time.sleep(3)
    assert "are watched" in activities.check().detail
    store, runs, command = casstore.Store("store"), itertools.count(), ["sh", "-c", PIPELINE]
    environment = os.environ | {"CASSTORE_OUT": "."}
    contenders = [
        Contender("casstore", lambda: store.run("top", command, next(runs)).close()),
        Contender("bare", lambda: subprocess.run(command, env=environment, check=True)),
    ]
    timings = race(contenders, 11)
    return Result("`run` of a shell pipeline", timings, [ratio(timings, "bare", 1.1)])
