"""The tests' table of edits, tried on each caching library. It counts, and times nothing."""

import collections
from collections.abc import Iterable
from pathlib import Path

from tests.rigs.edits.table import HARMLESS, STALE
from tests.rigs.edits.trial import CASSTORE, Edit, Trial

from .harness import Figure, Result

SETUPS = {
    "casstore": CASSTORE,
    "joblib": """
        import os, joblib
        cached = joblib.Memory(os.environ["CACHE"], verbose=0).cache
    """,
    "checkpointer": """
        import os, checkpointer
        cached = checkpointer.checkpoint(directory=os.environ["CACHE"], capture=True, verbosity=0)
    """,
    "cash-lib": """
        import os, cash
        cached = cash.Cash(cache_dir=os.environ["CACHE"], analytics=False).cache
    """,
}
RIGHT, STALE_HIT, NEEDLESS_MISS, ERROR = "right", "stale hits", "needless misses", "errors"


def outcome(edit: Edit, folder: Path, setup: str) -> str:
    trial = Trial(edit, folder, setup)
    try:
        trial.run()
        trial.apply()
        after = trial.run()
    except RuntimeError:
        return ERROR
    if after.result != trial.run("without").result:
        return STALE_HIT
    return NEEDLESS_MISS if after.built and edit in HARMLESS else RIGHT


def scores(library: str, outcomes: Iterable[tuple[object, str]]) -> list[Figure]:
    """Count a library's outcomes, and print each case that it gets wrong."""
    counts: collections.Counter[str] = collections.Counter()
    for case, found in outcomes:
        counts[found] += 1
        if found != RIGHT:
            print(f"{library}, {found}: {case}", flush=True)
    limit = 0 if library == "casstore" else None
    return [
        Figure(f"{library}: {kind}", counts[kind], None if kind == RIGHT else limit, unit="")
        for kind in (RIGHT, STALE_HIT, NEEDLESS_MISS, ERROR)
    ]


def edits(scratch: Path) -> Result:
    figures = []
    for library, setup in SETUPS.items():
        rows = enumerate((*STALE, *HARMLESS))
        tried = ((it, outcome(it, scratch / library / str(n), setup)) for n, it in rows)
        figures += scores(library, tried)
    return Result("Ordinary edits", {}, figures)
