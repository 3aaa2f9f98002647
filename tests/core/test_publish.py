import logging
import os
import pickle
import signal
import threading

import numpy as np
import pytest

import casstore
from tests.kit import fingerprint, flip, manifest_path, objects, python, truncate

BIG = np.arange(2_000_000)


def test_a_missing_ref_is_written_and_found(store):
    published = store.publish("gpt/index", {"x": np.arange(3)}, {"n": 1})
    found = store.get("gpt/index", {"n": 1})
    assert (found.id, found.description, found["x"].tolist()) == (published.id, {"n": 1}, [0, 1, 2])
    with pytest.raises(casstore.Miss, match="gpt/index"):
        store.get("gpt/index", {"n": 2})


def test_the_same_content_writes_nothing_even_in_a_read_only_store(store, tmp_path):
    (tmp_path / "f").write_text("text")
    members = {"x": BIG, "f": tmp_path / "f"}
    first = store.publish("a", members)
    before = fingerprint(store.root)
    assert store.publish("a", members, overwrite=True).id == first.id
    assert casstore.Store(store.root, readonly=True).publish("a", members).id == first.id
    assert fingerprint(store.root) == before


def test_different_content_is_a_conflict_that_names_the_member(store):
    old = store.publish("a", {"same": 1, "sample_index": 1, "too": 1})
    before = fingerprint(store.root)
    with pytest.raises(casstore.Conflict, match=r"1 of 3 members differs: sample_index.*overwrite"):
        store.publish("a", {"same": 1, "sample_index": 2, "too": 1})
    assert (fingerprint(store.root), store.get("a")) == (before, old)


def test_overwriting_reuses_unchanged_members_and_leaves_old_maps_valid(store):
    old = store.publish("a", {"big": BIG, "v": np.array([1])})
    array, inode = old["v"], old.path("big").stat().st_ino
    old.close()
    new = store.publish("a", {"big": BIG, "v": np.array([2])}, overwrite=True)
    assert store.gc(keep_history=0).freed_bytes > 0
    assert (array[0], new["v"][0], new.path("big").stat().st_ino) == (1, 2, inode)


def test_expect_is_a_compare_and_swap(store):
    five = store.publish("n", {"v": 5})
    store.publish("n", {"v": 6}, expect=five.id)
    for value in (6, 7):
        with pytest.raises(casstore.Conflict, match="expected"):
            store.publish("n", {"v": value}, expect=five.id)
    with pytest.raises(casstore.Conflict, match="does not exist"):
        store.publish("other", {"v": 1}, expect=five.id)


def test_a_read_only_store_refuses_every_write(store):
    store.publish("a", {"v": 1})
    reader = casstore.Store(store.root, readonly=True)
    for write in (
        lambda: reader.publish("b", {"v": 1}),
        lambda: reader.get_or_build("b", {}, dict),
        lambda: reader.remove("a"),
        lambda: reader.pin("a"),
        reader.stage,
        reader.gc,
    ):
        with pytest.raises(casstore.ReadOnly):
            write()


def test_equal_content_has_one_id_and_one_copy(store):
    a = store.publish("a", {"x": BIG, "y": {"p": 1, "q": 2}}, {"n": 1})
    b = store.publish("b", {"y": {"q": 2, "p": 1}, "x": BIG.copy()})
    assert a.id == b.id != store.publish("c", a, meta={"m": 1}).id
    assert len(objects(store.root)) == 4


def test_a_users_file_is_copied_and_never_linked(store, tmp_path):
    (source := tmp_path / "f").write_bytes(b"a" * 3_000_000)
    artifact = store.publish("a", {"f": source})
    with source.open("r+b") as file:
        file.write(b"b")
    assert artifact["f"] == b"a" * 3_000_000


DAMAGE = {
    "deleted member": lambda member, manifest: member.unlink(),
    "truncated member": lambda member, manifest: truncate(member),
    "deleted manifest": lambda member, manifest: manifest.unlink(),
    "garbled manifest": lambda member, manifest: flip(manifest, 40),
}


@pytest.mark.parametrize("rebuilt", [BIG, BIG + 1], ids=["same", "different"])
@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_ref_misses_and_the_next_build_heals_it(store, damage, rebuilt, caplog):
    artifact = store.publish("a", {"x": BIG}, {})
    DAMAGE[damage](artifact.path("x"), manifest_path(store.root, artifact))
    with pytest.raises(casstore.Miss, match="damaged"):
        store.get("a", {})
    store.get_or_build("a", {}, lambda: {"x": rebuilt})
    np.testing.assert_array_equal(store.get("a", {})["x"], rebuilt)
    assert "damaged" in caplog.text


def test_full_verification_catches_a_flipped_bit_and_a_build_heals_it(store):
    flip(store.publish("a", {"x": BIG}, {}).path("x"))
    careful = casstore.Store(store.root, verify="full")
    assert store.get("a", {})["x"][-1] != BIG[-1]
    with pytest.raises(casstore.Corrupt, match="'x'"):
        careful.get("a", {})["x"]
    assert careful.get_or_build("a", {}, lambda: {"x": BIG})["x"][-1] == BIG[-1]
    assert store.verify().ok


@pytest.mark.parametrize("name", ["", "a@b", "a\nb", "\x9b", "\udc80", "é" * 513, 3])
def test_bad_ref_names_are_refused(store, name):
    with pytest.raises(casstore.InvalidInput, match="ref name"):
        store.publish(name, {})


@pytest.mark.parametrize(
    "members",
    [{"../x": 1}, {"/x": 1}, {"": 1}, {"a\0": 1}, {"x" * 256: 1}, {1: 1}, {"a": 1, "a/b": 1}, [1]],
)
def test_bad_members_are_refused_and_leave_nothing(store, members):
    with pytest.raises(casstore.InvalidInput, match="member"):
        store.publish("a", members)
    assert objects(store.root) == list((store.root / "staging").iterdir()) == []


def test_the_longest_names_stay_apart(store):
    names = ["x" * 1023 + end for end in "ab"]
    for name in names:
        store.publish(name, {"v": name})
    assert [store.get(name)["v"] for name in names] == names
    assert [ref.name for ref in store.refs(names[1])] == names[1:]


def test_a_missing_member_names_the_others(store):
    artifact = store.publish("a", {"x": 1})
    with pytest.raises(KeyError, match="has no member 'y'; it has 'x'"):
        artifact["y"]
    assert (artifact.get("y"), "y" in artifact, len(artifact)) == (None, False, 1)


def test_publishing_leaves_no_hidden_state(store):
    def state():
        os.umask(umask := os.umask(0))
        handlers = logging.getLogger("casstore").handlers + logging.getLogger().handlers
        return umask, os.getcwd(), signal.getsignal(signal.SIGINT), handlers, threading.enumerate()

    before = state()
    store.get_or_build("a", {}, lambda: {"x": BIG})
    assert state() == before


def test_tmpdir_plays_no_part(tmp_path):
    code = """
        import tempfile
        tempfile.mkstemp = tempfile.mkdtemp = tempfile.gettempdir = None
        print(casstore.Store(sys.argv[1]).publish("a", {"x": np.arange(10**6)})["x"][-1])
    """
    assert python(code, tmp_path, env={**os.environ, "TMPDIR": "/nowhere"}) == "999999"


@pytest.mark.parametrize(
    "error",
    [
        *(
            kind("text")
            for kind in (
                casstore.Miss,
                casstore.Corrupt,
                casstore.ReadOnly,
                casstore.InvalidInput,
                casstore.SourceChanged,
                casstore.Unavailable,
            )
        ),
        casstore.Conflict("text", "id"),
        casstore.StorageError(28, "text"),
        casstore.Timeout(110, "text"),
        casstore.CommandFailed("text", 3),
    ],
    ids=lambda error: type(error).__name__,
)
def test_errors_pickle(error):
    copy = pickle.loads(pickle.dumps(error))
    assert (type(copy), str(copy), copy.args, vars(copy)) == (
        type(error),
        "text",
        error.args,
        vars(error),
    )
