import numpy as np
import pytest

import casstore
from casstore.posix import filesystems
from tests.kit import never


@pytest.fixture
def node(tmp_path, monkeypatch):
    """`node(n)` opens the shared root as a host with a scratch disk of its own."""

    def open_on(number, **options):
        monkeypatch.setenv("CASSTORE_SCRATCH", str(tmp_path / f"node{number}"))
        store = casstore.Store(tmp_path / "shared", shared=True, **options)
        store.stage().close()
        return store

    return open_on


def test_every_host_sees_a_publish_and_an_overwrite_at_once(node, tmp_path):
    a, b = node(1), node(2)
    first = a.get_or_build(
        "x", {}, lambda stage: stage.array("v", 10**6, "i4").fill(1), staged=True
    )
    assert b.get_or_build("x", {}, never) == first
    b.publish("x", {"v": np.array([2])}, {}, expect=first.id)
    assert a.get("x", {})["v"][0] == 2
    with pytest.raises(casstore.Conflict):
        a.publish("x", {"v": 3}, {}, expect=first.id)
    assert not list(a.root.rglob("*.mdb"))
    assert len(list(tmp_path.glob("node*/**/refs.mdb"))) == 2


def test_listing_removing_and_collecting_act_on_the_shared_folder(node):
    a, b = node(1), node(2)
    with a.transaction() as transaction:
        transaction.publish("x", {"v": bytes(10**5)})
        transaction.publish("y", {"v": 1})
    b.remove("x")
    assert [ref.name for ref in a.refs()] == [each.name for each in a.usage().names] == ["y"]
    assert a.gc().condemned_bytes > 10**5
    assert a.gc(keep_history=0).freed_bytes > 10**5
    assert b.verify().ok
    assert casstore.Store(a.root).shared


def test_a_build_heals_a_ref_that_lost_an_object(node):
    node(1).publish("x", {"v": b"1"}).path("v").unlink()
    assert node(2).get_or_build("x", None, lambda: {"v": b"1"})["v"] == b"1"


def test_a_root_on_nfs_is_shared_unasked_and_a_table_there_is_never_opened(tmp_path, monkeypatch):
    casstore.Store(tmp_path / "nfs/old").publish("x", {})
    mounts = [*filesystems._mounts(), (str(tmp_path / "nfs"), "nfs4")]
    monkeypatch.setattr(filesystems, "_mounts", lambda: mounts)
    assert casstore.Store(tmp_path / "nfs/new").shared
    with pytest.raises(casstore.Unsupported, match="nfs4"):
        casstore.Store(tmp_path / "nfs/old")
    with pytest.raises(casstore.Unavailable, match="nfs4"):
        casstore.Store(tmp_path / "mine", mirrors=[tmp_path / "nfs/old"]).get("x")
