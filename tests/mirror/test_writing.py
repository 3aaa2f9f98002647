import concurrent.futures
import errno
import multiprocessing
import os
import pickle
import threading
import time

import numpy as np
import pytest

import casstore
from tests.kit import eventually, fingerprint, flip, never, objects, running
from tests.mirror.conftest import EVERY_LAYOUT
from tests.support.users import ALICE, BOB, TEAM, make_folder

SHARED = os.urandom(2_000_000)


def names(url):
    return [ref.name for ref in casstore.Mirror(url).refs()]


@EVERY_LAYOUT
def test_only_missing_objects_travel(store, url):
    store.publish("a", {"shared": SHARED})
    assert store.push(url).size > len(SHARED)
    store.publish("b", {"shared": SHARED, "own": 1})
    second = store.push(url)
    assert (second.refs, second.unchanged, second.objects) == (1, 1, 2)
    assert store.push(url) == casstore.Transfer(0, 2, 0, 0)


def test_pushing_what_is_there_writes_nothing(store, tmp_path):
    store.publish("a", {"v": 1})
    store.push(tmp_path / "m")
    before = fingerprint(tmp_path / "m")
    store.push(tmp_path / "m")
    assert fingerprint(tmp_path / "m") == before


@EVERY_LAYOUT
def test_one_conflict_pushes_no_ref(store, host, url):
    host(push_to=url).publish("b", {"v": "theirs"})
    for name in "ab":
        store.publish(name, {"v": "ours"})
    with pytest.raises(casstore.Conflict, match="b already"):
        store.push(url)
    assert names(url) == ["b"]
    assert store.push(url, overwrite=True).refs == 2


@EVERY_LAYOUT
def test_push_to_also_pushes_what_the_store_had_already(store, url):
    store.publish("a", {"v": SHARED})
    casstore.Store(store.root, push_to=url).publish("a", {"v": SHARED})
    assert names(url) == ["a"]
    assert casstore.Mirror(url).verify().ok


def test_local_damage_is_not_pushed_and_a_push_heals_the_mirror(store, tmp_path):
    path, mirror = store.publish("a", {"v": SHARED}).path("v"), casstore.Mirror(tmp_path / "m")
    flip(path)
    with pytest.raises(casstore.Corrupt):
        store.push(mirror.url)
    flip(path)
    store.push(mirror.url)
    flip(max(objects(mirror.url), key=os.path.getsize))
    assert mirror.verify(repair=True).broken_refs == ["a"]
    store.push(mirror.url)
    assert mirror.verify().ok


def test_someones_folder_or_store_is_not_pushed_into(store, host, tmp_path):
    store.publish("a", {})
    for target in (tmp_path, host().root):
        with pytest.raises(casstore.InvalidInput, match="mirror"):
            store.push(target)


def test_a_team_pushes_and_prunes_whatever_each_umask(public_path):
    mirror = make_folder(public_path / "team", ALICE, group=TEAM, mode=0o2775) / "m"
    for user, name in ((BOB, "bob"), (ALICE, "alice")):
        root = make_folder(public_path / name, user)
        user.cli("--store", root, "--push-to", mirror, "put", name, "-", input=name)
    ALICE.cli("mirror", "rm", mirror, "bob")
    ALICE.cli("mirror", "prune", mirror, "--grace", "0")
    assert b"bob" not in [path.read_bytes() for path in objects(mirror)]


def test_hosts_build_once_through_a_build_lock_that_outlives_its_lifetime(host, url):
    # Cloud Storage renews a lock only once a second, and Azurite is slow to answer.
    builds, lifetime = [], 6 if url.startswith(("gs:", "az:")) else 2.5

    def build():
        builds.append(time.sleep(lifetime + 1.5))
        return {"v": os.urandom(8)}

    stores = [host(push_to=url, claim_timeout=lifetime) for _ in range(4)]
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        ids = set(pool.map(lambda store: store.get_or_build("a", {}, build).id, stores))
    assert (len(builds), len(ids)) == (1, 1)


def test_a_dead_hosts_build_lock_expires(host, url, caplog):
    code = """
        store = casstore.Store(sys.argv[1], push_to=sys.argv[2])
        store.get_or_build("a", {}, lambda: print(flush=True) or input())
    """
    with running(code, host().root, url) as builder:
        builder.stdout.readline()
        with pytest.raises(casstore.Timeout, match=f"pid {builder.pid} on "):
            host(push_to=url).get_or_build("a", {}, never, timeout=0.2)
    assert host(push_to=url, claim_timeout=0.3).get_or_build("a", {}, lambda: {"v": 1})["v"] == 1


def test_with_the_build_lock_broken_all_hosts_still_end_with_one_artifact(host, url):
    slow = host(push_to=url)

    def build():
        host(push_to=url).publish("a", {"v": "first"}, {})
        return {"v": "second"}

    assert slow.get_or_build("a", {}, build)["v"] == slow.get("a", {})["v"] == "first"


@EVERY_LAYOUT
def test_workers_upload_and_the_driver_commits(host, url, tmp_path):
    (tmp_path / "f").write_text("file")
    upload = casstore.Mirror(url).upload()
    values = {"x": np.arange(10**6), "j": {"a": 1}, "f": tmp_path / "f"}
    with concurrent.futures.ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        receipts = dict(zip(values, pool.map(upload.add, values.values()), strict=True))
    assert len(pickle.dumps(receipts)) < 1000
    casstore.Mirror(url).prune(grace=0)
    assert names(url) == []
    assert upload.publish("a", receipts, {"n": 1}) == host().publish("a", values).id
    assert host(mirrors=[url]).get("a", {"n": 1})["x"][-1] == 10**6 - 1


@pytest.mark.parametrize("end", ["abort", "expire"])
@EVERY_LAYOUT
def test_an_ended_upload_is_pruned_and_cannot_commit(url, end):
    mirror = casstore.Mirror(url)
    upload = mirror.upload(expires=0 if end == "expire" else "1h")
    receipt = upload.add(SHARED)
    if end == "abort":
        upload.abort()
    assert len(SHARED) <= mirror.prune(grace=0).freed_bytes < 1.01 * len(SHARED)
    with pytest.raises(casstore.Conflict, match="expired"):
        upload.publish("a", {"v": receipt})


@EVERY_LAYOUT
def test_prune_waits_for_the_grace_time_and_a_dry_run_agrees(host, url):
    writer, mirror = host(push_to=url), casstore.Mirror(url)
    writer.publish("gone", {"v": SHARED})
    writer.publish("kept", {"v": 1})
    opened = host(mirrors=[url]).get("gone")
    mirror.remove("gone")
    first = mirror.prune(grace="1h")
    assert (first.freed_bytes, first.condemned_bytes > len(SHARED)) == (0, True)
    assert opened["v"] == SHARED
    eventually(lambda: mirror.prune(grace=0.2, dry_run=True).freed_bytes == first.condemned_bytes)
    assert mirror.prune(grace=0.2).freed_bytes == first.condemned_bytes
    assert (names(url), mirror.verify().ok, mirror.prune(grace=0).freed_bytes) == (
        ["kept"],
        True,
        0,
    )


def test_a_stalled_pruners_delete_cannot_hit_content_that_was_pushed_again(store, host, tmp_path):
    mirror = casstore.Mirror(tmp_path / "m")
    store.publish("a", {"v": SHARED})
    store.push(mirror.url)
    condemned = objects(mirror.url)
    mirror.remove("a")
    mirror.prune(grace="1h")
    store.push(mirror.url)
    for path in condemned:
        path.unlink()
    assert host(mirrors=[mirror.url]).get("a")["v"] == SHARED


def test_a_push_that_prune_overtakes_sends_its_files_again(store, tmp_path):
    mirror = casstore.Mirror(tmp_path / "m")
    store.publish("old", {"v": SHARED})
    store.push(mirror.url)
    mirror.remove("old")
    store.publish("new", {"v": SHARED, "w": 1})
    prunes, first = [], threading.Lock()

    class Pruner:
        def begin(self, *_):
            pass

        def advance(self, _):
            with first:
                prunes.append(prunes or mirror.prune(grace=0))

    with casstore.reporting(Pruner()):
        store.push(mirror.url, "new")
    assert prunes[0].freed_bytes > len(SHARED)
    assert (names(mirror.url), mirror.verify().ok) == (["new"], True)


def test_a_transaction_that_the_store_refuses_is_not_pushed(host, tmp_path):
    store = host(push_to=tmp_path / "m")
    with pytest.raises(casstore.Miss), store.transaction() as transaction:
        transaction.publish("a", {"v": 1})
        transaction.remove("nothing")
    assert store.refs(mirrors=True) == []


def test_uploaded_npy_bytes_are_an_array_or_are_refused(store, host, tmp_path):
    data = store.publish("a", {"x": np.arange(3)}).path("x").read_bytes()
    upload = casstore.Mirror(tmp_path / "m").upload()
    with pytest.raises(casstore.InvalidInput, match="truncated"):
        upload.publish("a", {"x.npy": upload.add(data[:-1])})
    upload.publish("a", {"x.npy": upload.add(data)})
    assert host(mirrors=[tmp_path / "m"]).get("a")["x.npy"].sum() == 3


def test_a_commit_links_only_within_one_folder(host, tmp_path, monkeypatch):
    def link_as_beegfs_does(source, target, real=os.link, **options):
        if os.path.dirname(source) != os.path.dirname(target):
            raise OSError(errno.EPERM, os.strerror(errno.EPERM), source, None, target)
        real(source, target, **options)

    store = host(push_to=tmp_path / "m")
    monkeypatch.setattr(os, "link", link_as_beegfs_does)
    store.get_or_build("a", None, lambda: {"v": 1})
    assert host(mirrors=[tmp_path / "m"]).get("a")["v"] == 1

    left = [tmp_path / "m" / name / f"{'0' * 16}.tmp" for name in ("generations/000000", "claims")]
    for path in left:
        path.touch()
    casstore.Mirror(tmp_path / "m").prune(grace=0)
    assert not any(path.exists() for path in left)
