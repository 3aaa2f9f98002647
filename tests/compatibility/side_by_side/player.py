"""Runs a test's code under whichever casstore this interpreter has installed.

Each line of stdin holds some code, as JSON. The reply is the value of its last expression, or its
exception. Names stay defined from one request to the next, and so artifacts stay open.
"""

import ast
import json
import pickle
import sys
import time
import traceback
from pathlib import Path

import numpy as np

import casstore
from casstore import File, Mirror, Store

# The tests' code uses these without importing them.
__all__ = ["File", "Mirror", "Store"]

calls, opened = [], []
sys.addaudithook(lambda event, args: opened.append(str(args[0])) if event == "open" else None)


def members(seed):
    """Return a member of each basic kind, with content that no other seed has."""
    return {
        "array": np.arange(1000) + seed,
        "json": {"seed": seed},
        "bytes": np.random.RandomState(seed).bytes(300_000),
    }


def seed_of(artifact):
    """Check every byte of an artifact that `members` filled, close it, and return its seed."""
    with artifact:
        expected = members(seed := artifact["json"]["seed"])
        assert sorted(artifact) == sorted(expected)
        assert np.array_equal(artifact["array"], expected["array"])
        assert artifact["bytes"] == expected["bytes"]
    return seed


def seeds(store):
    """Read all that a store and its mirrors offer, and return the seeds by name."""
    refs = store.refs(mirrors=True)
    return {ref.name: seed_of(store.get(ref.name, ref.description)) for ref in refs}


def tokenize(corpus: casstore.File, width=2):
    calls.append(width)
    return np.fromfile(corpus, np.uint8).reshape(-1, width), {"width": width}


def never():
    raise AssertionError("this should have been a hit")


def files_read(call):
    """Return the names of the files in `texts` that a call opens."""
    opened.clear()
    call()
    return sorted({path.name for path in map(Path, opened) if path.parent.name == "texts"})


def save(value):
    Path("pickle").write_bytes(pickle.dumps(value))


def load():
    return pickle.loads(Path("pickle").read_bytes())


def wait_for(name):
    while not Path(name).exists():
        time.sleep(0.005)


def count(store, times):
    """Add to the counter by compare-and-swap, and return the values that this process wrote."""
    written = []
    while len(written) < times:
        with store.get("counter") as current:
            try:
                store.publish("counter", {"n": current["n"] + 1}, expect=current).close()
            except casstore.Conflict:
                continue
            written.append(current["n"] + 1)
    return written


def _evaluate(code):
    statements = ast.parse(code).body
    last = statements.pop().value if isinstance(statements[-1], ast.Expr) else None
    exec(compile(ast.Module(statements, []), "<test>", "exec"), globals())
    return last and eval(compile(ast.Expression(last), "<test>", "eval"), globals())


if __name__ == "__main__":
    for _line in sys.stdin:
        try:
            _reply = {"value": _evaluate(json.loads(_line))}
        except Exception as _error:
            _reply = {"error": f"{type(_error).__name__}: {_error}\n{traceback.format_exc()}"}
        print(json.dumps(_reply, default=repr), flush=True)
