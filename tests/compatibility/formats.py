"""The fixtures of each format: keys and ids, and what versions before 0.2.0 stored."""

import dataclasses
import datetime
import decimal
import enum
import fractions
import importlib.util
import json
import pathlib
import re
import uuid

import numpy as np

import casstore

from .releases import extract


@dataclasses.dataclass
class Config:
    lr: float = 1e-4


class Split(enum.Enum):
    TRAIN = "train"


def descriptions(folder):
    (folder / "corpus/empty").mkdir(parents=True)
    (folder / "corpus/text").write_bytes(b"text\n")
    return {
        "empty": {},
        "plain": {"seq_len": 2048, "name": "é\U0001f600\n\x7f", "list": [None, True, (1, -2)]},
        "numbers": [
            1,
            1.0,
            -0.0,
            1e300,
            1e-7,
            float("nan"),
            -float("inf"),
            2**53 + 1,
            -(2**70),
            1j,
        ],
        "bytes and surrogates": [b"\0\xff", "\udc80", "\ud83d\ude00"],
        "keys": {1: "a", "1": "b", (1, 2): "c", "$float": "d"},
        "sets": {frozenset("abc"), 3, (1,)},
        "times": [
            datetime.date(2026, 1, 2),
            datetime.datetime(2026, 1, 2, 3, tzinfo=datetime.UTC),
            datetime.time(1, 2),
            datetime.timedelta(1, 2, 3),
        ],
        "standard": [
            decimal.Decimal("1.10"),
            fractions.Fraction(1, 3),
            uuid.UUID(int=1),
            range(1, 9, 2),
            re.compile("a+"),
            pathlib.PurePosixPath("a/b"),
        ],
        "classes": [Config(), Split.TRAIN],
        "numpy": [
            np.int16(3),
            np.float32(0.1),
            np.dtype(">u2"),
            np.dtype([("é", "<f4", (2,))]),
            np.datetime64("2026-01-02"),
            np.arange(6, dtype="<i4").reshape(2, 3),
        ],
        "files": [casstore.File(folder / "corpus"), casstore.File(folder / "corpus/text")],
        "long": "x" * 1000,
    }


def members(folder):
    (folder / "tree/empty").mkdir(parents=True)
    (folder / "tree/odd\udcff\n").write_bytes(b"odd")
    (folder / "tree/tool").touch(0o700)
    (folder / "tree/link").symlink_to("tool")
    return {
        "array": np.arange(6, dtype="<i8").reshape(2, 3),
        "fortran": np.asfortranarray(np.arange(6, dtype=">f4").reshape(2, 3)),
        "records": np.ones(2, np.dtype([("größe", "u1"), ("b", "<f8")], align=True)),
        "json": {"b": [1, 2.5, None], "a": "é"},
        "bytes": b"\0\1",
        "tree": folder / "tree",
    }


def cached(n: int, *, width=4) -> tuple[np.ndarray, Config, dict]:
    """Its syntax is what differs most between Python versions."""

    def label(item, /, *rest, **named):
        return f"{item!r:>{width}} {n=} {{braces}} {item:{'x'}}" f"{'tail'}" ""  # fmt: skip

    try:
        match [item for item in range(n) if item][::-1]:
            case [first, *_] if found := first:
                return np.arange(n, dtype="<i4"), Config(), {"z": label(found), 1: b""}
    except ValueError as error:
        raise RuntimeError(...) from error
    raise LookupError


def write(folder):
    """Returns the table of keys and ids."""
    store, table = casstore.Store(folder / "store"), {}
    for name, description in descriptions(folder).items():
        table[f"key of {name}"] = store.publish("described", {"name": name}, description).key
    store.publish("members", {"version": 1})
    table["id of members"] = store.publish(
        "members", members(folder), meta={"m": 1}, overwrite=True
    ).id
    store.pin("members")
    function = store.cached("cached", version=1)(cached)
    function(3)
    table["id of its result"] = store.get("cached", function.describe(3)).id
    store.push(folder / "mirror")
    return table


def check_keys_and_ids(table, folder):
    # A cached call's key may change with its facts. A description's never does.
    frozen = json.loads(table.read_text())
    assert write(folder) == {
        name: frozen[name] for name in frozen if name != "key of a cached call"
    }


def check_archive(archive, folder):
    extract(archive, folder)
    store = casstore.Store(folder / "store", no_build=True)
    reader = casstore.Store(folder / "reader", mirrors=[folder / "mirror"], no_build=True)
    described, values = descriptions(folder), members(folder)
    for each in (store, reader):
        assert [each.get("described", value)["name"] for value in described.values()] == list(
            described
        )
        artifact = each.get("members")
        assert all(
            np.array_equal(artifact[name], values[name]) for name in ("array", "fortran", "records")
        )
        assert (artifact["json"], artifact["tree/odd\udcff\n"], artifact.meta) == (
            values["json"],
            b"odd",
            {"m": 1},
        )
        (ref,) = each.refs("cached", mirrors=True)
        array, config, rest = each.get(ref.name, ref.description).result
        assert (array.tolist(), rest) == ([0, 1, 2], cached(3)[2])
        assert casstore.describe(config) == casstore.describe(Config())
    assert store.verify().ok
    assert casstore.Mirror(folder / "mirror").verify().ok
    (folder / "store/refs.mdb").unlink()  # the journal must be readable too
    assert store.verify(repair=True).ok
    assert store.refs("members")[0].pinned
    assert store.rollback("members")["version"] == 1
    assert store.push(folder / "mirror", overwrite=True).refs == 1


LAYOUTS = ("plain", "packed")
LONG = {"long": "x" * 1000}


def large_members(version):
    """They compress well, to keep the archive small. Version 2 borrows most from version 1."""
    sparse = np.zeros(3_000_000 + version, "<i8")
    sparse[::4096] = np.arange(len(sparse[::4096])) * 2654435761 % 65521 - 30_000
    steps = np.zeros(300_000, "<i4")
    steps[::1009] = np.arange(len(steps[::1009]))
    return {"sparse": sparse, "offsets": np.cumsum(steps, dtype="<i4"), "small": np.arange(version)}


def check_chunks(archive, folder):
    extract(archive, folder)
    for layout in LAYOUTS:
        mirror = casstore.Mirror(folder / layout)
        assert mirror.verify().ok
        store = casstore.Store(folder / f"{layout} reader", mirrors=[mirror.url], durable=False)
        for version in (1, 2):
            artifact = store.get(f"v{version}", LONG)
            for name, values in large_members(version).items():
                assert np.array_equal(artifact.lazy(name)[-5000:], values[-5000:])
                assert np.array_equal(artifact[name], values)
        store.publish("v3", large_members(3))
        assert store.push(mirror.url).refs == 1
        mirror.remove("v1", LONG)
        assert mirror.prune(grace=0).freed_bytes
        assert mirror.verify().ok


def run_of_a_team(store):
    """Return what the run's look-ups give. Under a lock, this code need not be what recorded it."""
    function = store.cached("cached", version=1)(cached)
    return store.get("corpus")["v"], repr(function(3)), repr(list(function.map([4, 5])))


def check_teams(archive, folder):
    extract(archive, folder)
    mirror = casstore.Mirror(folder / "mirror")
    mirror.prune(grace=0)
    assert [ref.pinned for ref in mirror.history("corpus")] == [False, True]
    options = {"mirrors": [mirror.url], "no_build": True}
    if importlib.util.find_spec("cryptography"):
        options["trust"] = folder / "allowed"
    for store in (casstore.Store(folder / "store"), casstore.Store(folder / "reader", **options)):
        assert store.get("derived").provenance.how == "publish"
        assert [each.name for each in store.lineage("derived").walk()] == ["derived", "corpus"]
    locked = casstore.Store(folder / "reader", lock=folder / "run.lock", **options)
    corpus, *results = run_of_a_team(locked)
    assert (list(corpus), results) == ([0, 1, 2], [repr(cached(3)), repr([cached(4), cached(5)])])
