"""A user's program, which release 0.2.0 ran on each repository in `stored.tar.xz`.

It runs in a folder that `prepare` has filled. Its functions are in stored keys: never edit them.
"""

import collections
import dataclasses
import datetime
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import casstore

FACTOR = 3
SHARDS = ["texts/a.txt", "texts/b.txt", "texts/c.txt"]
COPY = 'cat "$0" > "$CASSTORE_OUT/copy"'

# Each is made up, and opens nothing.
CREDENTIALS = {
    "database": "postgresql://reader:made-up-password@db.example.org/corpus",
    "signed": "https://files.example.org/a?X-Amz-Expires=60&X-Amz-Signature=" + "0123abcd" * 8,
    "header": "Authorization: Bearer bWFkZS11cC1mb3ItYS10ZXN0LTAxMjM0NQ",
    "token": "mAdEuP9fK2xQ7vLr4TzW8bNc1YhJ6sGd3PaE5uVo",
}
COMMANDS = {
    "copied": ["sh", "-c", COPY, "texts/a.txt"],
    **{
        f"private/run/{kind}": ["sh", "-c", COPY, "texts/a.txt", text]
        for kind, text in CREDENTIALS.items()
    },
}
EACH = {
    "each": ["sh", "-c", COPY, "{}"],
    "private/each": ["sh", "-c", COPY, "{}", CREDENTIALS["database"]],
}


@dataclasses.dataclass
class Index:
    starts: np.ndarray
    counts: dict[str, int]


def scaled(values):
    return values * FACTOR


def index(corpus: casstore.File, width=2) -> Index:
    size = len(np.fromfile(corpus, np.uint8))
    return Index(scaled(np.arange(0, size, width)), {"bytes": size})


def lookup(word):
    """Only its build shows which file and variable it reads, so it has a record."""
    with open("".join(["vocab", ".txt"])) as file:
        return file.read().split().index(word), os.environ.get("MADE_UP_MODE")


def bundled(count):
    """A long container is one member."""
    return {
        "rows": [np.arange(n % 4) for n in range(count)],
        "counts": collections.Counter("abca"),
        "day": datetime.date(2026, 1, 1),
    }


def lines(corpus: casstore.File):
    with open(corpus) as file:
        for number, line in enumerate(file):
            yield line, np.arange(number)


def tokens(shard: casstore.File, offset):
    return np.fromfile(shard, np.uint8).astype(np.int64) + offset


def position(word):
    """A map's item that has facts of its own."""
    with open("".join(["vocab", ".txt"])) as file:
        return file.read().split().index(word)


def prepare():
    Path("texts").mkdir()
    for number, path in enumerate(SHARDS):
        Path(path).write_text(f"shard {number}\n" * (number + 2))
    Path("vocab.txt").write_text("one two three\n")


def descriptions():
    return {
        "plain": None,
        "seeded": {"seed": 1, "split": "train"},
        "of files": {"corpus": casstore.File("texts"), "vocab": casstore.File("vocab.txt")},
        **{f"private/{kind}": {"source": text} for kind, text in CREDENTIALS.items()},
        "private/nested": {
            "headers": {"Authorization": CREDENTIALS["header"].partition(" ")[2]},
            "auth": ["reader", "made-up-password"],
            "password": "made-up-password",
        },
    }


def members(version):
    """The first is large enough to be cut into chunks, and compresses well."""
    sparse = np.zeros(140_000 + version, "<i8")
    sparse[::512] = np.arange(len(sparse[::512])) * 2654435761 % 65521
    return {"sparse": sparse, "json": {"version": version}, "set": {version, "a"}, "bytes": b"\0"}


def frame():
    import pandas as pd

    return pd.DataFrame({"word": ["a", None], "bin": pd.cut([1, 5], [0, 2, 9])})


def calls(store=None):
    """Return what the cached calls and maps give; without a store, what the functions do."""

    def call(function, *args):
        return (store.cached(function.__name__)(function) if store else function)(*args)

    def each(function, items, **kwargs):
        if store:
            return list(store.cached(function.__name__)(function).map(items, kwargs))
        return [function(item, **kwargs) for item in items]

    return [
        call(index, SHARDS[0]),
        call(lookup, "two"),
        call(bundled, 100),
        list(call(lines, SHARDS[2])),
        each(tokens, SHARDS[:2], offset=1),
        each(tokens, SHARDS, offset=1),
        call(tokens, SHARDS[2], 1),
        each(position, ["three", "one"]),
    ]


def run_each(store, name, *options):
    """Return the folder that `casstore run --each` prints."""
    words = [sys.executable, "-m", "casstore_cli", "--store", store.root]
    words += ["--shared"] if store.shared else []
    words += [f"--mirror={url}" for url in store.mirrors]
    words += [f"--push-to={store.push_to}"] if store.push_to else []
    words += ["run", name, "--each", "texts/*.txt", *options, "--", *EACH[name]]
    return Path(subprocess.check_output(words, text=True).strip())


def record(store):
    """The run that the lock file records. `fill` overwrites its ref afterwards."""
    store.publish("locked", {"json": {"version": 3}})
    store.get("locked")
    calls(store)


def fill(store, pin):
    """Write the rest. `pin(name)` pins a ref in the repository that is being frozen."""
    for name, description in descriptions().items():
        store.publish(name, {"name": name}, description, meta={"unit": "names"})
    for name, command in COMMANDS.items():
        store.run(name, command, inputs=["texts/a.txt"])
    for name in EACH:
        run_each(store, name)
    store.run("nothing", ["true"])
    store.publish("frame", {"frame": frame()})
    store.publish("derived", {"copy": store.ingest("corpus", "texts")["a.txt"]})
    store.publish("versions", members(1))
    store.publish("versions", members(2), overwrite=True)
    pin("versions")
    store.publish("locked", {"json": {"version": 4}}, overwrite=True)


def check_descriptions(store):
    for name, description in descriptions().items():
        artifact = store.get(name, description)
        assert (artifact["name"], artifact.meta) == (name, {"unit": "names"})
    for name, command in COMMANDS.items():
        assert store.run(name, command, inputs=["texts/a.txt"])["copy"] == b"shard 0\n" * 2
    artifact, expected = store.get("versions"), members(2)
    assert np.array_equal(artifact.lazy("sparse")[512:], expected["sparse"][512:])
    assert all(np.array_equal(artifact[name], value) for name, value in expected.items())
    if importlib.util.find_spec("pandas"):
        assert store.get("frame")["frame"].equals(frame())


def check_each(store):
    for name in EACH:
        assert (run_each(store, name, "--no-build") / "b.txt/copy").read_text() == "shard 1\n" * 3


def check_calls(store):
    assert repr(calls(store)) == repr(calls())


def check_lock(store):
    assert store.get("locked")["json"] == {"version": 3}
    check_calls(store)
