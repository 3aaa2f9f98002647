"""A stranger's result chooses no file to write."""

import json
import os
import shutil
import subprocess
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import pytest

import casstore
from casstore import Store
from casstore.model.decoding import text_of
from casstore.model.ids import object_id
from tests.kit import everything_in
from tests.support.needs import need_program


def export(name):
    Path(name).write_text("made")


@pytest.fixture
def be(tmp_path, monkeypatch):
    """`be(user)` gives that user's settings folder to all that follows, and an empty checkout."""
    (checkout := tmp_path / "checkout").mkdir()
    monkeypatch.chdir(checkout)

    def become(user):
        monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / user))
        for each in checkout.iterdir():
            each.unlink()

    return become


def hits(store, how):
    cached = store.cached(export)
    return cached.explain("out").hit if how == "call" else not cached.map(["out"]).built


def build(store, how):
    store.cached(export)("out") if how == "call" else store.cached(export).map(["out"])


HOW = pytest.mark.parametrize("how", ["call", "map"])


@HOW
def test_a_teammates_result_writes_files_only_from_a_mirror_that_is_vouched_for(be, tmp_path, how):
    be("alice")
    build(Store(tmp_path / "a", push_to=tmp_path / "team"), how)
    be("bob")
    assert hits(Store(tmp_path / "b", mirrors=tmp_path / "team", vouch=tmp_path / "team"), how)
    be("bob")
    stranger = Store(tmp_path / "c", mirrors=tmp_path / "team")
    assert "a stranger's, and would write out" in str(stranger.cached(export).explain("out"))
    assert not hits(stranger, how)
    Path("out").write_text("made")
    assert hits(Store(tmp_path / "d", mirrors=tmp_path / "team"), how)


@HOW
def test_a_trusted_signer_vouches(be, tmp_path, how):
    key = tmp_path / "key"
    subprocess.run([need_program("ssh-keygen"), "-qted25519", "-N", "", "-f", key], check=True)
    (allowed := tmp_path / "allowed").write_text(f"alice {Path(f'{key}.pub').read_text()}")
    be("alice")
    build(Store(tmp_path / "a", push_to=tmp_path / "team", sign_with=key), how)
    be("bob")
    assert hits(Store(tmp_path / "b", mirrors=tmp_path / "team", trust=allowed), how)


@HOW
def test_your_own_result_is_yours_on_another_node_and_in_a_new_container(be, tmp_path, how):
    be("alice")
    build(Store(tmp_path / "a", push_to=tmp_path / "team"), how)
    be("alice")
    assert hits(Store(tmp_path / "node", mirrors=tmp_path / "team"), how)
    be("container")
    assert hits(Store(tmp_path / "a"), how)
    assert (tmp_path / "alice/casstore/secret").read_bytes() not in everything_in(tmp_path / "team")


def test_what_an_executors_worker_builds_is_yours(be, tmp_path, monkeypatch):
    be("worker")
    with ProcessPoolExecutor(1, get_context("spawn")) as pool:
        pool.submit(int).result()
        be("alice")
        Store(tmp_path / "shared", shared=True).cached(export).map(["out"], executor=pool)
    be("alice")
    assert hits(Store(tmp_path / "shared"), "map") and Path("out").exists()


def test_a_secret_that_others_can_read_is_not_used(be, tmp_path, caplog):
    be("alice")
    build(store := Store(tmp_path / "a"), "call")
    be("alice")
    for path in (tmp_path / "alice/casstore/secret", *store.root.glob("secret-*")):
        path.chmod(0o644)
    assert not hits(store, "call") and "chmod 600" in caplog.text


def forged(tmp_path, change, data=b"made"):
    """Return a mirror that has alice's result with its facts changed, and these bytes."""
    honest = Store(tmp_path / "a")
    honest.cached(export)("out")
    [ref] = honest.refs()
    fields = json.loads(ref.text)
    change(fields)
    fields["@traced"]["answers"] = dict(sorted(fields["@traced"]["answers"].items()))
    stored, forger = honest.artifact(ref.id), Store(tmp_path / "forger")
    members = dict.fromkeys((*stored, f".effects/{object_id(data)}"), data)
    forger.publish("export", members, casstore.Description(text_of(fields)))
    forger.push(tmp_path / "team")
    shutil.rmtree(honest.root)
    os.remove("out")
    return tmp_path / "team"


def writing(path, data=b"made"):
    answer = f"#{object_id(data)} 644"
    return lambda fields: fields["@traced"]["answers"].update({f"output {path}": answer})


def test_a_voucher_covers_the_paths(be, tmp_path):
    be("alice")
    Store(tmp_path / "b", mirrors=forged(tmp_path, writing("other"))).cached(export)("out")
    assert os.listdir() == ["out"]


def test_a_voucher_covers_the_call(be, tmp_path):
    be("alice")
    mirror = forged(tmp_path, lambda fields: fields.update(name="mine"))
    Store(tmp_path / "b", mirrors=mirror).cached(export)("mine")
    assert os.listdir() == ["mine"]


def test_the_bytes_of_a_vouched_result_are_checked_first(be, tmp_path):
    be("alice")
    Store(tmp_path / "b", mirrors=forged(tmp_path, bool, b"evil")).cached(export)("out")
    assert os.listdir() == ["out"] and Path("out").read_text() == "made"


def test_a_path_may_not_leave_its_place_whoever_vouches(be, tmp_path, monkeypatch):
    be("alice")
    monkeypatch.setenv("HOME", os.getcwd())
    mirror = forged(tmp_path, writing("~/../escaped"))
    Store(tmp_path / "b", mirrors=mirror, vouch=mirror).cached(export)("out")
    assert not (tmp_path / "escaped").exists()
