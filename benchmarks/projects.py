"""What caching costs on the real projects of tests/projects, each call in a fresh process."""

import itertools
import os
import shutil
import statistics
import sys
from pathlib import Path

import casstore
from tests.projects.checkout import Checkout
from tests.projects.table import EDITS

from .harness import Contender, Figure, Result, Timing, race, ratio


def nothing() -> None:
    pass


def empty_calls(number: int) -> int:
    for _ in range(10_000_000):
        nothing()
    return number


def _timing(samples: list[float]) -> Timing:
    return Timing(statistics.median(samples), min(samples), max(samples), 0)


def _seconds(checkout: Checkout, modes: tuple[str, ...], *arguments: str) -> list[float]:
    """It begins with an empty store, so the first cached call builds."""
    shutil.rmtree(checkout.store, ignore_errors=True)
    return [checkout.run(mode, *arguments, script="timer.py") for mode in modes]


def _loop(scratch: Path) -> Result:
    cached, numbers = casstore.Store(scratch / "store").cached(empty_calls), itertools.count()
    contenders = [
        Contender("casstore", lambda: cached(next(numbers))),
        Contender("uncached", lambda: empty_calls(0)),
    ]
    timings = race(contenders, 7)
    title = "Build of a loop of empty calls, Python {}.{}".format(*sys.version_info)
    return Result(title, timings, [ratio(timings, "uncached", 1.5)])


def projects(scratch: Path) -> list[Result]:
    """BENCH_PROJECTS is the environment that `make bench` installs them in."""
    environment = os.environ.get("BENCH_PROJECTS", ".venv/projects-python3.11")
    added, hits, ratios, long = {}, {}, {}, {}
    for project in os.environ.get("CASSTORE_TEST_PROJECTS", "").split() or EDITS:
        checkout = Checkout(project, scratch / project, Path(environment).absolute())
        entries = list(checkout.run("compare"))  # which also compiles what they import
        for entry in entries:
            plain, build, hit = _seconds(checkout, ("uncached", "cached", "cached"), entry)
            added[f"{project}.{entry}"], hits[f"{project}.{entry}"] = max(0, build - plain), hit
        count = str(checkout.run("count", entries[0], script="timer.py"))
        plain, build = _seconds(checkout, ("uncached-long", "cached-long"), entries[0], count)
        ratios[project] = Figure(f"{project}: time against uncached", build / plain, 1.1)
        long[project] = _timing([build])
    return [
        Result(
            "First call of an entry point of a real project",
            {f"added to {name}": _timing([value]) for name, value in added.items()},
            [Figure("time added, at worst", max(added.values()), 1, " s")],
        ),
        Result(
            "First hit of such an entry point in a fresh process",
            {name: _timing([value]) for name, value in hits.items()},
            [
                Figure("median", 1000 * statistics.median(hits.values()), 30, " ms"),
                Figure("at worst", 1000 * max(hits.values()), 300, " ms"),
            ],
        ),
        Result("Build of a second's work in a real project", long, list(ratios.values())),
        _loop(scratch),
    ]
