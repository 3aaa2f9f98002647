"""What every version must open and hit, under any Python and numpy. It needs no pytest.

python tests/compatibility/check.py                   check all frozen formats
python tests/compatibility/check.py freeze N          add format N; never change an existing one
python tests/compatibility/check.py freeze-chunks N   add version N of the plain and packed layouts
python tests/compatibility/check.py freeze-teams N    add version N of attestations, pins and locks
"""

import dataclasses
import datetime
import decimal
import enum
import fractions
import importlib.util
import json
import pathlib
import re
import subprocess
import sys
import tarfile
import tempfile
import uuid

import numpy as np

import casstore

HERE = pathlib.Path(__file__).parent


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


def freeze(number):
    with tempfile.TemporaryDirectory() as temporary:
        folder = pathlib.Path(temporary)
        (HERE / f"keys-{number}.json").write_text(json.dumps(write(folder), indent=2) + "\n")
        with tarfile.open(HERE / f"format-{number}.tar.gz", "x:gz") as archive:
            for name in ("store", "mirror"):
                archive.add(folder / name, name)


def check_keys_and_ids(table, folder):
    # A cached call's key now holds its facts. `check_archive` shows that the frozen one still hits.
    frozen = json.loads(table.read_text())
    assert write(folder) == {
        name: frozen[name] for name in frozen if name != "key of a cached call"
    }


def extract(archive, folder):
    with tarfile.open(archive) as frozen:
        frozen.extractall(
            folder, **({"filter": "fully_trusted"} if hasattr(tarfile, "data_filter") else {})
        )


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
        assert repr(each.cached("cached", version=1)(cached)(3)) == repr(cached(3))
    assert store.verify().ok
    assert casstore.Mirror(folder / "mirror").verify().ok
    (folder / "store/refs.mdb").unlink()  # the journal must be readable too
    assert store.verify(repair=True).ok
    assert store.refs("members")[0].pinned
    assert store.rollback("members")["version"] == 1
    assert store.push(folder / "mirror", overwrite=True).refs == 1


LAYOUTS = {"plain": False, "packed": True}
LONG = {"long": "x" * 1000}


def large_members(version):
    """They compress well, to keep the archive small. Version 2 borrows most from version 1."""
    sparse = np.zeros(3_000_000 + version, "<i8")
    sparse[::4096] = np.arange(len(sparse[::4096])) * 2654435761 % 65521 - 30_000
    steps = np.zeros(300_000, "<i4")
    steps[::1009] = np.arange(len(steps[::1009]))
    return {"sparse": sparse, "offsets": np.cumsum(steps, dtype="<i4"), "small": np.arange(version)}


def freeze_chunks(number):
    with (
        tempfile.TemporaryDirectory() as temporary,
        tarfile.open(HERE / f"chunks-{number}.tar.gz", "x:gz") as archive,
    ):
        for layout, packed in LAYOUTS.items():
            mirror = casstore.Mirror(f"{temporary}/{layout}").create(packed)
            store = casstore.Store(f"{temporary}/{layout} store", push_to=mirror.url)
            for version in (1, 2):
                store.publish(f"v{version}", large_members(version), LONG)
            archive.add(mirror.url, layout)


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


def freeze_teams(number):
    with (
        tempfile.TemporaryDirectory() as temporary,
        tarfile.open(HERE / f"teams-{number}.tar.gz", "x:gz") as archive,
    ):
        key, lock = (folder := pathlib.Path(temporary)) / "key", folder / "run.lock"
        subprocess.run(["ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-C", "", "-f", key])
        (folder / "allowed").write_text(f"signer {key.with_suffix('.pub').read_text()}")
        mirror = casstore.Mirror(folder / "mirror")
        store = casstore.Store(folder / "store", push_to=mirror.url, sign_with=key, record=lock)
        first = store.publish("corpus", {"v": np.arange(3)})
        store.publish("derived", {"v": first["v"][1:]})
        run_of_a_team(store)
        mirror.pin(lock=lock)
        store.publish("corpus", {"v": np.arange(4)}, overwrite=True)
        for name in ("store", "mirror", "allowed", "run.lock"):
            archive.add(folder / name, name)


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


CHECKS = [
    *((check_keys_and_ids, path) for path in sorted(HERE.glob("keys-*.json"))),
    *((check_archive, path) for path in sorted(HERE.glob("format-*.tar.gz"))),
    *((check_chunks, path) for path in sorted(HERE.glob("chunks-*.tar.gz"))),
    *((check_teams, path) for path in sorted(HERE.glob("teams-*.tar.gz"))),
]

if __name__ == "__main__":
    if sys.argv[1:]:
        commands = {"freeze": freeze, "freeze-chunks": freeze_chunks, "freeze-teams": freeze_teams}
        sys.exit(commands[sys.argv[1]](int(sys.argv[2])))
    assert CHECKS
    for check, path in CHECKS:
        with tempfile.TemporaryDirectory() as temporary:
            check(path, pathlib.Path(temporary))
