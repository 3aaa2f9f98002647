"""What following a cached function's dependencies costs, at a hit and in a build."""

import importlib
import itertools
import os
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

import joblib

import casstore
from tests.rigs.edits.trial import write

from .harness import Contender, Result, race, ratio
from .small import times

MODULES, HELPERS_EACH = 5, 4
TEXT = "some short text"
CHECKPOINTER = "checkpointer, capture=True"

HELPER = """
LIMIT_{n} = {n}

def helper_{n}(words):
    kept = [word.strip() for word in words if len(word) > LIMIT_{n}]
    return sum(map(len, kept)) + {next}
"""

CALL_HEAVY = """
def is_vowel(letter):
    return letter in "aeiou"

def weight(letter):
    return 2 if is_vowel(letter) else 1

def score(word):
    total = 0
    for letter in word:
        total += weight(letter)
    return total

def build(run):
    return sum(score(f"word{number}") for number in range(150_000))
"""


def _imported(folder: Path, files: dict[str, str], name: str) -> ModuleType:
    write(folder, files)
    sys.path.insert(0, str(folder))
    return importlib.import_module(name)


def _project() -> dict[str, str]:
    """Return a function that calls into each module, where each helper calls the next."""
    names = [f"steps_{number}" for number in range(MODULES)]
    calls = [f"helper_{n}(words)" for n in range(1, HELPERS_EACH)] + ["0"]
    module = "".join(HELPER.format(n=n, next=call) for n, call in enumerate(calls))
    total = " + ".join(f"{name}.helper_0(words)" for name in names)
    pipeline = f"import {', '.join(names)}\n\ndef count(text, seed):\n"
    pipeline += f"    words = text.split()\n    return seed + {total}\n"
    return {"pipeline.py": pipeline} | {f"{name}.py": module for name in names}


def helpers(scratch: Path) -> Result:
    count = _imported(scratch / "project", _project(), "pipeline").count
    os.chdir(scratch / "project")
    import checkpointer  # it follows only the code under the working folder, as of its import

    decorators = {
        "casstore": casstore.Store(scratch / "store").cached,
        CHECKPOINTER: checkpointer.checkpoint(
            directory=scratch / "checkpointer", capture=True, verbosity=0
        ),
        "joblib": joblib.Memory(scratch / "joblib", verbose=0).cache,
    }
    calls = {name: partial(wrap(count), TEXT, 1) for name, wrap in decorators.items()}
    timings = race([Contender(name, times(200, call)) for name, call in calls.items()], 41, per=200)
    # Both must really be following the helpers, down to the deepest one's constant.
    setattr(sys.modules["steps_0"], f"LIMIT_{HELPERS_EACH - 1}", 100)
    assert calls["casstore"]() == calls[CHECKPOINTER]() == count(TEXT, 1) != calls["joblib"]()
    return Result(
        f"Warm hit of a function with {MODULES * HELPERS_EACH} helpers in {MODULES} modules",
        timings,
        [ratio(timings, CHECKPOINTER, 1), ratio(timings, "joblib", 0.5)],
    )


def build(scratch: Path) -> Result:
    plain = _imported(scratch / "project", {"scoring.py": CALL_HEAVY}, "scoring").build
    cached, runs = casstore.Store(scratch / "store").cached(plain), itertools.count()
    contenders = [
        Contender("casstore", lambda: cached(next(runs))),
        Contender("uncached", lambda: plain(0)),
    ]
    timings = race(contenders, 21)
    return Result(
        f"Build of call-heavy Python {sys.version_info.major}.{sys.version_info.minor}",
        timings,
        [ratio(timings, "uncached", 1.1)],
    )
