"""Run `litdata.optimize` inside a stage, and publish its output only if it is whole.

litdata changes its process for good (start method, seeds, environment, a SIGINT handler that exits
with status 0), so it runs in a process group of its own:

    caller → supervisor.py → runner.py → litdata's workers
"""

import inspect
import json
import os
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import litdata

import casstore

from . import job, supervisor

INDEX = "index.json"

_REFUSED = {
    "output_dir": "the output becomes an artifact; use `artifact.checkout(folder)` for a copy",
    "mode": "an artifact never changes; give the new data another description",
    "use_checkpoint": "an unfinished run's stage is discarded, so there is nothing to resume",
    "queue": "a queue cannot be sent to another process; pass `inputs`",
    "num_nodes": "a stage is on one host",
    "machine": "a stage is on one host",
}


class OptimizeFailed(casstore.Error):
    """litdata did not process every input, so nothing was published."""


def optimize(
    store: casstore.Store,
    name: str,
    description: Any,
    fn: Callable[[Any], Any],
    inputs: Any,
    **options: Any,
) -> casstore.Artifact:
    """Return the chunks and index for (name, description), running litdata on a miss.

    `fn`, `inputs` and `options` are those of `litdata.optimize`; only `description` decides what
    is a hit. `keep_data_ordered` defaults to true here, so that equal runs give equal artifacts.
    No worker outlives this call, or its process.
    """
    if os.environ.get(job.SCRATCH):
        raise casstore.InvalidInput(
            "optimize was called again while its workers imported the main module",
            advice='call it under `if __name__ == "__main__":`',
        )
    _check_options(options)

    def build(stage: casstore.Stage) -> None:
        arguments = {"keep_data_ordered": True, **options, "fn": fn, "inputs": inputs}
        job.save(stage.scratch, {**arguments, "output_dir": str(stage.dir)})
        if failure := _run(stage.scratch) or _incompleteness(stage.dir):
            raise OptimizeFailed(f"litdata did not finish {name}; nothing is published: {failure}")
        _drop_timestamp(stage.dir / INDEX)

    return store.get_or_build(name, description, build, staged=True)


def _check_options(options: dict[str, Any]) -> None:
    known = inspect.signature(litdata.optimize).parameters
    for option in options:
        if option in _REFUSED:
            raise casstore.InvalidInput(f"optimize takes no `{option}`: {_REFUSED[option]}")
        if option not in known:
            raise casstore.InvalidInput(
                f"litdata.optimize has no option `{option}`", advice="check its name"
            )


def _run(scratch: Path) -> str | None:
    """Return why the run failed, if it did. Every process of the run has ended by then."""
    runner = [sys.executable, "-c", f"from {__package__}.runner import main; main()"]
    # A session of its own keeps the terminal's Ctrl-C from litdata: we get it, and end the run.
    process = subprocess.Popen(
        [sys.executable, "-I", "-S", supervisor.__file__, *runner],
        env=_environment(scratch),
        stdin=subprocess.PIPE,
        start_new_session=True,
    )
    try:
        process.wait()
    finally:
        process.communicate(b"stop")  # closing is not enough if a fork has copied the pipe
    return job.failure(scratch, process.returncode)


def _environment(scratch: Path) -> dict[str, str]:
    (scratch / "tmp").mkdir()
    return {
        **os.environ,
        job.SCRATCH: str(scratch),
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
        "TMPDIR": str(scratch / "tmp"),
        "DATA_OPTIMIZER_CACHE_FOLDER": str(scratch / "chunks"),
        "DATA_OPTIMIZER_DATA_CACHE_FOLDER": str(scratch / "data"),
        # As one node of several, litdata would process only its share of the inputs.
        "DATA_OPTIMIZER_NUM_NODES": "1",
        "DATA_OPTIMIZER_NODE_RANK": "0",
        # The runner leaves its semaphores to multiprocessing's tracker, which would complain.
        "PYTHONWARNINGS": f"{os.environ.get('PYTHONWARNINGS', '')},ignore:resource_tracker",
    }


def _incompleteness(output: Path) -> str | None:
    if not (output / INDEX).exists():
        return f"it wrote no {INDEX}"
    listed = {chunk["filename"] for chunk in json.loads((output / INDEX).read_bytes())["chunks"]}
    if not listed:
        return "`fn` returned no samples"
    if unmatched := listed ^ {path.name for path in output.glob("*.bin")}:
        return f"{INDEX} and the chunks on disk disagree about {', '.join(sorted(unmatched)[:5])}"
    return None


def _drop_timestamp(index: Path) -> None:
    """Drop the index's timestamp, which only expires downloads, so equal data gets equal ids."""
    content = json.loads(index.read_bytes())
    content.pop("updated_at", None)
    index.write_text(json.dumps(content, sort_keys=True))
