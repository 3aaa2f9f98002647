"""The tests' table of edits, tried on each caching library. It counts, and times nothing."""

import collections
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


def edits(scratch: Path) -> Result:
    figures = []
    for library, setup in SETUPS.items():
        counts: collections.Counter[str] = collections.Counter()
        for number, edit in enumerate((*STALE, *HARMLESS)):
            counts[found := outcome(edit, scratch / library / str(number), setup)] += 1
            if found != RIGHT:
                print(f"{library}, {found}: {edit}", flush=True)
        limit = 0 if library == "casstore" else None
        figures.append(Figure(f"{library}: {RIGHT}", counts[RIGHT], unit=""))
        figures += [
            Figure(f"{library}: {kind}", counts[kind], limit, unit="")
            for kind in (STALE_HIT, NEEDLESS_MISS, ERROR)
        ]
    return Result("Ordinary edits", {}, figures)
