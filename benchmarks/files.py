"""A folder of 20,000 files of 4 KiB."""

import itertools
import os
import shutil
import sys
from pathlib import Path

import casstore

from .harness import Contender, Result, race, ratio, spawn, speedup

COPY = "cp -r + sync -f"
WALK = "os.walk + os.stat"


def corpus(root: Path, count: int = 20_000) -> Path:
    for number in range(count):
        (folder := root / f"{number // 200:03}").mkdir(parents=True, exist_ok=True)
        (folder / f"{number:05}.txt").write_bytes(os.urandom(4096))
    return root


def ingest(scratch: Path) -> Result:
    source, dvc = corpus(scratch / "source"), Path(sys.executable).with_name("dvc")
    numbers, outs = itertools.count(), []
    environment = {
        **os.environ,
        "DVC_NO_ANALYTICS": "1",
        "DVC_SITE_CACHE_DIR": str(scratch / "site"),
    }

    def fresh() -> None:
        """Nothing is deleted between rounds: ext4 is slow to reuse inodes that were just freed."""
        outs.append(scratch / f"out{next(numbers)}")
        outs[-1].mkdir()
        os.sync()

    def project() -> None:
        fresh()
        shutil.copytree(source, outs[-1] / "data")
        for words in (["init", "--no-scm"], ["config", "core.check_update", "false"]):
            spawn([dvc, *words], cwd=outs[-1], env=environment)
        os.sync()

    script = 'cp -r "$1" "$2" && sync -f "$2"'
    contenders = [
        Contender("casstore", lambda: casstore.Store(outs[-1]).ingest("a", source), fresh),
        Contender(COPY, lambda: spawn(["sh", "-c", script, "sh", source, outs[-1]]), fresh),
        Contender(
            "dvc add",
            lambda: spawn([dvc, "add", "-q", "data"], cwd=outs[-1], env=environment),
            project,
            3,
        ),
    ]
    timings = race(contenders, 7)
    return Result(
        "Ingest 20,000 files of 4 KiB, durably",
        timings,
        [ratio(timings, COPY, 1.5), speedup(timings, "dvc add", 5)],
    )


def reingest(scratch: Path) -> Result:
    source = corpus(scratch / "source")
    casstore.Store(scratch / "store").ingest("a", source)

    def walk() -> None:
        for folder, _, names in os.walk(source):
            for name in names:
                os.stat(os.path.join(folder, name))

    ours = Contender("casstore", lambda: casstore.Store(scratch / "store").ingest("a", source).id)
    timings = race([ours, Contender(WALK, walk)], 15)
    return Result("Ingest that folder again, unchanged", timings, [ratio(timings, WALK, 2.5)])
