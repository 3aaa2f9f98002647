"""Runs contenders in turn, round after round, so that drift in the machine hits all alike."""

import os
import re
import shutil
import statistics
import subprocess
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

SCALE = float(os.environ.get("BENCH_SCALE", "1"))
"""Below 1, the transfer cases use that share of their data, and no figure is published."""


@dataclass(frozen=True)
class Contender:
    """`run` is timed. If it starts a program, it returns `spawn`'s result."""

    name: str
    run: Callable[[], object]
    before: Callable[[], object] = lambda: None
    rounds: int | None = None


@dataclass(frozen=True)
class Timing:
    median: float
    fastest: float
    slowest: float
    peak_bytes: int
    """Resident memory at the peak: a program's own, or what a call added. Maps count."""


@dataclass(frozen=True)
class Figure:
    """`limit` is None where there is no target. It is an upper limit unless `at_least`."""

    label: str
    value: float
    limit: float | None = None
    unit: str = "×"
    at_least: bool = False

    @property
    def met(self) -> bool | None:
        if self.limit is None:
            return None
        return self.value >= self.limit if self.at_least else self.value <= self.limit


@dataclass(frozen=True)
class Result:
    title: str
    timings: dict[str, Timing]
    figures: list[Figure] = field(default_factory=list)


@dataclass(frozen=True)
class Spawned:
    peak_bytes: int


def spawn(command: Sequence[Any], **options: Any) -> Spawned:
    """Through GNU time's own small process, whose child doesn't inherit our peak."""
    timed = ["/usr/bin/time", "--format=%M", *command]
    done = subprocess.run(timed, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, **options)
    if done.returncode:
        raise RuntimeError(f"{command} failed: {done.stderr.decode()}")
    return Spawned(int(done.stderr.split()[-1]) << 10)


def own_counter(file: str, name: str) -> int:
    return int(re.findall(rf"{name}:\s*(\d+)", Path(f"/proc/self/{file}").read_text())[0])


def race(
    contenders: Sequence[Contender], rounds: int, *, per: int = 1, warm: bool = True
) -> dict[str, Timing]:
    """Times are divided by `per`. With `warm`, one round is run first and not counted."""
    samples: dict[str, list[tuple[float, int]]] = {each.name: [] for each in contenders}
    for number in range(-1 if warm else 0, rounds):
        first = number % len(contenders)
        for each in (*contenders[first:], *contenders[:first]):
            if each.rounds is None or 0 <= number < each.rounds:
                sample = _measure(each)
                samples[each.name] += [sample] if number >= 0 else []
    timings = {}
    for name, pairs in samples.items():
        seconds = [elapsed / per for elapsed, _ in pairs]
        timings[name] = Timing(
            statistics.median(seconds), min(seconds), max(seconds), max(p for _, p in pairs)
        )
    return timings


def _measure(contender: Contender) -> tuple[float, int]:
    contender.before()
    Path("/proc/self/clear_refs").write_text("5")  # forget the peak so far
    resident, start = own_counter("status", "VmRSS"), time.perf_counter()
    outcome = contender.run()
    elapsed = time.perf_counter() - start
    added = max(0, own_counter("status", "VmHWM") - resident) << 10
    return elapsed, outcome.peak_bytes if isinstance(outcome, Spawned) else added


def ratio(
    timings: dict[str, Timing], peer: str, limit: float | None = None, ours: str = "casstore"
) -> Figure:
    label = f"time against {peer}" if ours == "casstore" else f"{ours}: time against {peer}"
    return Figure(label, timings[ours].median / timings[peer].median, limit)


def speedup(timings: dict[str, Timing], peer: str, limit: float) -> Figure:
    value = timings[peer].median / timings["casstore"].median
    return Figure(f"speed against {peer}", value, limit, at_least=True)


def memory(timing: Timing, limit: float, label: str = "extra memory") -> Figure:
    return Figure(label, timing.peak_bytes / 2**20, limit, " MiB")


def emptied(folder: Path) -> Path:
    """Also waits for the disk, so that nobody pays for the last contender's writes."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    os.sync()
    return folder
