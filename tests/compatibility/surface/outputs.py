"""Facts about what commands really do: their exit codes, and the fields of their JSON.

The fixtures know each run by its command line. So add new lines, and never edit an existing one.
"""

import contextlib
import io
import json
import os
import shlex
import signal
import sys

import numpy as np

import casstore

from . import samples
from .commands import ENTRY_POINT

STEM = "0" * 32 + "-GPTDataset-train"
ON_A_SOUND_STORE = [
    "put corpus texts -d language=en --json",
    "get corpus copy --json",
    "path corpus --json",
    "cat corpus a.txt",
    "ls --json",
    "show index --json",
    "show {id} --json",
    "log index --json",
    "diff index other --json",
    "du --json",
    "run made --input texts --json -- sh -c 'echo > $CASSTORE_OUT/line'",
    "why index -d seed=2 --json",
    "why index -d seed=1 --json",
    "tag index latest --json",
    "rollback index --json",
    "pin latest --json",
    "unpin latest --json",
    "rm latest --json",
    "verify --json",
    "push mirror --json",
    "--store second pull mirror --json",
    "mirror ls mirror --json",
    "mirror rm mirror made --json",
    "mirror prune mirror --grace 0 --json",
    "mirror verify mirror --json",
    "megatron export exported --json",
    "--version",
]
THAT_FAIL = [
    "run failing -- false",
    "--store texts doctor --json",
    "no-such-command",
    "ls --no-such-option",
    "gc --max-size much",
    "get absent absent",
    "put corpus tree -d language=en",
    "megatron check exported --json",
    "run interrupted -- sh -c 'kill -INT {pid}; exec sleep 60'",
    "run terminated -- sh -c 'kill -TERM {pid}; exec sleep 60'",
]


def record(folder):
    """Run every command, on a store in which each list that it can print has an item."""
    (folder / "texts").mkdir(parents=True)
    (folder / "texts/a.txt").write_text("text\n")
    os.environ["CASSTORE_DIR"] = str(folder / "store")
    store = casstore.Store()
    values = {"id": _fill(store, folder), "pid": os.getpid()}
    found = {}

    def run(line, state=""):
        found[f"casstore {line}{state}"] = _run(shlex.split(line.format(**values)))

    with contextlib.chdir(folder):
        for line in ON_A_SOUND_STORE + THAT_FAIL:
            run(line)
        reader = casstore.Store("reader", mirrors=["mirror"])
        samples.spoil(reader.get("corpus", {"language": "en"}).path("a.txt"))
        run("mirror verify mirror --json", " (damaged)")
        samples.damage(store)
        run("verify --json", " (damaged)")
        run("doctor --json", " (damaged)")
        run("verify --repair --json", " (damaged)")
        samples.litter(store)
        run("gc --max-size 0 --keep-history 0 --json")
    return found


def _fill(store, folder):
    """Publish a member of every kind that needs no extra, and return that artifact's id."""
    (folder / "tree/empty").mkdir(parents=True)
    (folder / "tree/tool").touch(0o700)
    (folder / "tree/link").symlink_to("tool")
    members = {"array": np.arange(3), "json": [1], "bytes": b"1", "tree": folder / "tree"}
    members["fortran"] = np.asfortranarray(np.ones((2, 3)))
    store.publish("index", {"first": b"version"}, {"seed": 1})
    index = store.publish("index", members, {"seed": 1}, meta={"rate": 0.5}, overwrite=True)
    store.publish("other", {"array": np.arange(4), "added": b""}, {"seed": 3}, meta={"rate": 1})
    store.publish("megatron/GPTDataset", {"stem": STEM, "description.txt": b"torn"})
    return index.id


def _run(words):
    """Call the entry point in this process, because starting Python for each line is slow."""
    sys.argv, code = ["casstore", *words], 0
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    printed = io.TextIOWrapper(io.BytesIO(), "utf-8")
    with contextlib.redirect_stdout(printed), contextlib.redirect_stderr(io.StringIO()):
        try:
            ENTRY_POINT.load()()
        except SystemExit as exit:
            code = exit.code or 0
    printed.seek(0)
    text = printed.read() if "--json" in words else ""
    return [f"exits with {code}", *sorted(set(_fields(json.loads(text))) if text else ())]


def _fields(value, path="$"):
    types = {dict: "object", list: "array", str: "string", int: "integer", float: "number"}
    types |= {bool: "boolean", type(None): "null"}
    yield f"{path} is {types[type(value)]}"
    if isinstance(value, dict):
        for name, item in value.items():
            yield from _fields(item, f"{path}.{name}")
    elif isinstance(value, list):
        for item in value:
            yield from _fields(item, f"{path}[]")
