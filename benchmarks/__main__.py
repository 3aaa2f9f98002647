"""`python -m benchmarks [CASE]...`. It rewrites those cases' figures in docs/."""

import multiprocessing
import os
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from . import (
    cached,
    calls,
    deltas,
    edits,
    embeddings,
    files,
    large,
    latency,
    many,
    maps,
    models,
    projects,
    report,
    scale,
    sharing,
    small,
    startup,
    transfers,
    world,
)
from .harness import SCALE

CASES = {
    case.__name__: case
    for case in (
        *(
            large.publish,
            large.bounded,
            large.republish,
            small.hit,
            small.reads,
            small.one,
            small.batch,
        ),
        *(files.ingest, files.reingest, large.verify, large.pull, startup.startup),
        *(sharing.crowd, sharing.sweep, sharing.pushes),
        *(many.forks, many.misses, many.questions, scale.scale),
        *(calls.hits, calls.miss, cached.helpers, cached.build, edits.edits),
        *(projects.projects, world.world, world.watching, world.pipeline),
        *(models.models, models.passing, embeddings.embeddings, embeddings.counting),
        *(maps.items, maps.shards, maps.history, maps.jobs, maps.million),
        *(deltas.deltas, transfers.partial, transfers.bulk, transfers.smallfiles),
        latency.firsthit,
    )
}


def main(chosen: list[str]) -> None:
    if unknown := set(chosen) - set(CASES):
        sys.exit(f"there is no case {min(unknown)}; choose from {', '.join(CASES)}")
    # On the disk under test, and deleted only at the end: see `files.ingest`.
    with tempfile.TemporaryDirectory(
        prefix="casstore-bench-", dir=os.environ.get("BENCH_DIR", "/var/tmp")
    ) as top:
        for name in chosen or CASES:
            scratch = Path(top, name)
            scratch.mkdir()
            with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as pool:
                outcome = pool.submit(CASES[name], scratch).result()
            new = outcome if isinstance(outcome, list) else [outcome]
            print(*report.tables(new).values(), sep="\n", flush=True)
            if SCALE == 1:
                report.save(new, top)
            for path in scratch.rglob("*") if CASES[name].__module__ == large.__name__ else ():
                if path.is_file():
                    path.unlink()
            os.sync()


if __name__ == "__main__":
    main(sys.argv[1:])
