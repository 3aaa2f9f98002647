"""Every way of publishing records how it came about."""

import os
import pwd
import subprocess
import time
from dataclasses import replace

import numpy as np
import pytest

import casstore
from casstore.core.provenance.circumstances import without_values
from casstore.local.reftable import rows
from tests.kit import fingerprint, python


def by_transaction(store, source):
    with store.transaction() as transaction:
        transaction.publish("a", {"v": source})
    return store.get("a")


def by_stage(store, source):
    with store.stage() as stage:
        stage.add("v", 1)
        return stage.publish("a", {"from": casstore.File(source)})


def by_upload(store, source):
    with casstore.Mirror(store.push_to).upload() as upload:
        upload.publish("a", {"v": upload.add(1)}, {"from": casstore.File(source)})
    return store.get("a", {"from": casstore.File(source)})


def size(file: casstore.File):
    return os.path.getsize(file)


def by_cached(store, source):
    (function := store.cached("a")(size))(source)
    return store.get("a", function.describe(source))


def by_map(store, source):
    return store.get("a", store.cached("a")(size).map([source]).description)


def by_an_item(store, source):
    (function := store.cached("a")(size)).map([source])
    return store.get("a", function.describe(source))


WAYS = {
    "publish": lambda store, source: store.publish("a", {"v": source}),
    "transaction": by_transaction,
    "stage": by_stage,
    "upload": by_upload,
    "ingest": lambda store, source: store.ingest("a", source),
    "get_or_build": lambda store, source: store.get_or_build("a", casstore.File(source), dict),
    "run": lambda store, source: store.run("a", ["true"], inputs=[source]),
    "cached": by_cached,
    "map": by_map,
    "map item": by_an_item,
}


@pytest.mark.parametrize("way", WAYS)
def test_it_is_recorded_and_travels(host, tmp_path, way):
    (source := tmp_path / "source").write_text("text")
    began = time.time()
    artifact = WAYS[way](host(push_to=tmp_path / "m"), source)
    made = artifact.provenance
    assert (made.how, made.inputs) == (way.split()[0], (str(source),))
    assert (made.user, made.host) == (pwd.getpwuid(os.geteuid()).pw_name, os.uname().nodename)
    assert began - 0.01 <= made.time <= time.time() + 0.01
    assert 0 <= made.seconds <= time.time() - began
    assert made.libraries["numpy"] == np.__version__
    assert (made.function == f"{__name__}.size") == (made.how in ("cached", "map"))

    (puller := host()).pull(tmp_path / "m")
    puller.push(tmp_path / "second")
    for store in (puller, host(mirrors=[tmp_path / "m"]), host(mirrors=[tmp_path / "second"])):
        found = store.get("a", artifact.description).provenance
        # An item lies both in its batch and in its finished map, which was published later.
        assert (replace(found, time=made.time) if way == "map item" else found) == made


def test_it_changes_no_id_and_can_be_turned_off(host, monkeypatch):
    recorded, silent = host().publish("a", {"v": 1}), host(provenance=False).publish("a", {"v": 1})
    assert (recorded.id, silent.provenance) == (silent.id, None)
    monkeypatch.setenv("CASSTORE_PROVENANCE", "0")
    assert host().publish("a", {"v": 1}).provenance is None
    assert host(provenance=True).publish("a", {"v": 1}).provenance.how == "publish"


def test_each_version_keeps_its_own_and_the_same_content_changes_none(store, tmp_path):
    first = store.get_or_build("a", None, lambda: {"v": 1}).provenance
    before = fingerprint(store.root)
    assert store.publish("a", {"v": 1}).provenance == first
    assert fingerprint(store.root) == before
    casstore.Store(store.root, push_to=tmp_path / "m").publish("a", {"v": 1})
    assert casstore.Store(tmp_path / "m").get("a").provenance == first
    assert store.publish("a", {"v": 2}, overwrite=True).provenance.how == "publish"
    assert store.artifact(store.history("a")[1].id).provenance == first
    assert store.rollback("a").provenance == first


def test_it_goes_with_its_version_and_comes_back_from_the_journal(store):
    def kept():
        return len(list(store._resolver.workspace().table.rows(1, rows.ATTESTATION)))

    for n in range(3):
        made = store.publish("a", {"v": n}, overwrite=True).provenance
    store.gc()
    assert kept() == 3
    store.gc(keep_history=0)
    (store.root / "refs.mdb").unlink()
    store.verify(repair=True)
    assert (kept(), store.get("a").provenance) == (1, made)
    store.remove("a")
    assert kept() == 0


def test_a_long_one_lies_apart_in_a_mirror_and_outlives_prune_and_upgrade(host, url, tmp_path):
    files = {str(n): tmp_path / f"{n:0200}" for n in range(30)}
    for path in files.values():
        path.touch()
    made = host(push_to=url).publish("a", files).provenance
    assert len(made.inputs) == 30
    (other := host()).publish("a", files)
    assert other.push(url) == casstore.Transfer(0, 1, 0, 0)
    casstore.Mirror(url).upgrade(packed=True)
    casstore.Mirror(url).prune(grace=0)
    assert host(mirrors=[url]).get("a").provenance == made


def test_the_commit_is_that_of_the_codes_checkout(tmp_path):
    def git(*words):
        identity = ["-c", "user.name=a", "-c", "user.email=a@example.org"]
        done = subprocess.run(["git", "-C", project, *identity, *words], capture_output=True)
        return done.stdout.decode().strip()

    def state():
        code = "import runpy; runpy.run_path(sys.argv[1], run_name='__main__')"
        return python(code, script, tmp_path / "store", cwd=tmp_path)

    (project := tmp_path / "project").mkdir()
    (script := project / "job.py").write_text(
        "import casstore, os, sys\n"
        "made = casstore.Store(sys.argv[2]).publish(os.urandom(4).hex(), {}).provenance\n"
        "print(made.commit, made.dirty)\n"
    )
    assert state() == "None None"
    git("init"), git("add", "."), git("commit", "-m", "first")
    (project / "untracked").touch()
    assert state() == f"{git('rev-parse', 'HEAD')} False"
    script.write_text(script.read_text() + "# edited\n")
    assert state() == f"{git('rev-parse', 'HEAD')} True"


@pytest.mark.parametrize(
    ("command", "shown"),
    [
        ("train.py fit --token s3cret --lr=s3cret -v", "train.py fit --token ... --lr=... -v"),
        ("db -ps3cret -u s3cret s3cret", "db -p... -u ..."),
        ("env TOKEN=s3cret job a.b=s3cret", "env TOKEN=... job a.b=..."),
        ("get https://me:s3cret@host/x", "get ..."),
        ("job --offset -5 -- --s3cret", "job --offset ... -- ..."),
        ("job --key --S3cret", "job --key ..."),
    ],
)
def test_a_command_is_recorded_without_its_values(command, shown):
    assert without_values(command.split()) == shown


def test_no_secret_of_the_process_is_stored(store, tmp_path):
    code = """
        store = casstore.Store(sys.argv[1], push_to=sys.argv[2])
        made = store.run("a", ["true", casstore.Secret("s3" + "cret")]).provenance
        print(made.command, store.publish("b", {}).provenance.command)
    """
    secrets = {"USER": "s3cret", "LOGNAME": "s3cret", "HOSTNAME": "s3cret", "TOKEN": "s3cret"}
    shown = python(code, store.root, tmp_path / "m", "--token", "s3cret", env=os.environ | secrets)
    assert shown == "true ... -c ... --token ..."
    assert not [p for p in tmp_path.rglob("*") if p.is_file() and b"s3cret" in p.read_bytes()]


def slow(n):
    time.sleep(0.05)
    return n


def test_gc_and_usage_say_what_a_rebuild_would_cost(store):
    store.cached("one")(slow)(1)
    store.cached("many")(slow).map(range(3))
    store.publish("written", {"n": 1})
    costs = {each.name: each.seconds for each in store.usage().names}
    assert (costs["one"] >= 0.05, costs["many"] >= 0.15, costs["written"]) == (True, True, None)
    evicted = {each.name: each.seconds for each in store.gc(max_size=0).evicted}
    assert (evicted["one"], evicted["written"]) == (costs["one"], None)
    assert evicted["many"] == pytest.approx(costs["many"], abs=0.001)
