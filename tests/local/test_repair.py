import os
import random
import shutil

import pandas as pd
import pytest

import casstore
from casstore.formats.frames import PandasCodec
from casstore.formats.registry import Ready
from tests.kit import fingerprint, flip, objects, running


def state(store):
    return [(ref, store.history(ref.name, ref.description)) for ref in store.refs()]


@pytest.fixture
def filled(store):
    with store.transaction() as transaction:
        for n in range(150):
            transaction.publish(f"name/{n}", {"v": n}, {"n": n, "x": 0.5})
    store.publish("moved", {"v": "old"})
    store.publish("moved", {"v": "new"}, overwrite=True)
    store.pin("moved")
    store.remove("name/0", {"n": 0, "x": 0.5})
    return store


def test_verify_finds_a_flipped_bit_and_changes_nothing(store):
    flip(store.publish("a", {"x": b"shared"}).path("x"))
    store.publish("fine", {"x": b"other"})
    before = fingerprint(store.root)
    report = store.verify()
    assert (report.ok, report.broken_refs, fingerprint(store.root)) == (False, ["a"], before)


def test_repair_quarantines_damage_and_names_the_refs_it_breaks(store):
    for name in "ab":
        path = store.publish(name, {"x": b"shared", "name": name}).path("x")
    flip(path)
    assert store.verify(repair=True).broken_refs == ["a", "b"]
    assert [p.name[:64] for p in (store.root / "quarantine").iterdir()] == [path.name]
    with pytest.raises(casstore.Miss, match="did not match its hash"):
        store.get("a")
    assert store.verify().awaiting_rebuild == ["a", "b"]
    store.gc()
    store.publish("a", {"x": b"shared", "name": "a"})
    assert (store.get("b")["x"], store.verify().awaiting_rebuild) == (b"shared", [])


def garble(path, seed):
    dice, data = random.Random(seed), bytearray(path.read_bytes())
    used = len(data.rstrip(b"\0"))
    for page in range(0 if seed % 2 else 8192, used, 4096):
        at = page + dice.randrange(40)
        data[at : at + 8] = dice.randbytes(8)
    path.write_bytes(data)


TABLE_DAMAGE = {
    "deleted": os.unlink,
    "emptied": lambda path: os.truncate(path, 0),
    "truncated": lambda path: os.truncate(path, 12288),
    "zeroed": lambda path: path.write_bytes(bytes(path.stat().st_size)),
    "one name changed": lambda path: path.write_bytes(
        path.read_bytes().replace(b"name/77\0", b"name/77\1")
    ),
    **{f"garbled {seed}": lambda path, seed=seed: garble(path, seed) for seed in range(6)},
}


@pytest.mark.parametrize("damage", TABLE_DAMAGE)
def test_a_damaged_table_stops_gc_and_repair_brings_everything_back(filled, damage):
    before, files = state(filled), objects(filled.root)
    TABLE_DAMAGE[damage](filled.root / "refs.mdb")
    store = casstore.Store(filled.root)
    with pytest.raises(casstore.Corrupt, match="verify --repair"):
        store.gc()
    assert (objects(store.root), store.verify().ok) == (files, False)
    assert store.verify(repair=True).ok
    assert state(filled) == before
    assert store.verify().problems == []


@pytest.mark.parametrize("damage", ["deleted", "emptied", "truncated"])
def test_a_missing_or_truncated_table_is_an_error_and_never_an_empty_store(filled, damage):
    TABLE_DAMAGE[damage](filled.root / "refs.mdb")
    for store in (filled, casstore.Store(filled.root)):
        for call in (store.refs, lambda store=store: store.publish("a", {})):
            with pytest.raises(casstore.Corrupt):
                call()


def test_a_table_restored_from_an_old_copy_is_noticed(filled, tmp_path):
    shutil.copy(filled.root / "refs.mdb", tmp_path / "old")
    filled.publish("newer", {"v": 1})
    os.replace(tmp_path / "old", filled.root / "refs.mdb")
    with pytest.raises(casstore.Corrupt, match="older than its journal"):
        filled.gc()
    filled.verify(repair=True)
    assert filled.get("newer")["v"] == 1


def test_a_live_process_notices_the_rebuilt_table(filled):
    code = """
        store = casstore.Store(sys.argv[1])
        store.publish("before", {})
        print(flush=True), input()
        store.publish("after", {})
    """
    with running(code, filled.root) as child:
        child.stdout.readline()
        (filled.root / "refs.mdb").unlink()
        filled.verify(repair=True)
        child.communicate("\n")
    assert {"before", "after"} <= {ref.name for ref in filled.refs()}


def test_a_lost_journal_is_written_again_from_the_table(filled):
    (filled.root / "refs.journal").unlink()
    filled.publish("meanwhile", {})
    before = state(filled)
    assert [(p.kind, p.repaired) for p in filled.verify(repair=True).problems] == [
        ("journal", True)
    ]
    (filled.root / "refs.mdb").unlink()
    filled.verify(repair=True)
    assert state(filled) == before


def test_with_table_and_journal_both_lost_the_artifacts_are_kept_without_names(store):
    id = store.publish("a", {"v": 1}).id
    for name in ("refs.mdb", "refs.journal"):
        (store.root / name).unlink()
    assert not store.verify(repair=True).ok
    store.gc()
    assert store.get(f"lost+found/{id}")["v"] == 1


def test_repair_mends_modes_after_the_root_is_opened_to_a_group(store):
    store.publish("a", {"v": 1}).path("v").chmod(0o600)
    store.root.chmod(0o775)
    shared = casstore.Store(store.root)
    assert not shared.doctor().ok
    assert all(problem.repaired for problem in shared.verify(repair=True).problems)
    assert {path.stat().st_mode & 0o777 for path in objects(store.root)} == {0o444}
    assert (store.root / "refs.mdb").stat().st_mode & 0o777 == 0o664


def test_doctor_gives_each_problem_its_fix(store, tmp_path):
    assert {f.check for f in store.doctor().findings if f.ok} >= {
        "filesystem",
        "locks",
        "permissions",
        "leftovers",
    }
    (store.root / "staging/left").mkdir()
    (store.root / "refs.mdb").unlink()
    report = casstore.Store(store.root, mirrors=[tmp_path / "nowhere"]).doctor()
    fixes = {finding.check: finding.fix for finding in report.findings if not finding.ok}
    assert "gc" in fixes["leftovers"]
    assert "--repair" in fixes["table"]
    assert "address" in fixes["mirror"]


def test_a_frame_that_pandas_cannot_read_is_found_by_verify_and_built_again(store):
    frame = pd.DataFrame({"bin": pd.cut([1, 5], [0, 2, 9])})
    unproven = Ready("pandas", PandasCodec().encode(frame))
    store.publish("sound", {"t": pd.DataFrame({"n": [1]})})
    with pytest.raises(casstore.Corrupt, match="verify --repair"):
        store.publish("bins", {"t": unproven})["t"]
    (problem,) = store.verify().problems
    assert "the frame 't' cannot be read" in problem.detail

    store.verify(repair=True)
    assert store.get_or_build("bins", None, lambda: {"t": frame})["t"].equals(frame)
    assert store.verify().ok
