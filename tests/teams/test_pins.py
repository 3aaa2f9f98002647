"""A pin keeps one version, in a store as in a shared root."""

from dataclasses import replace

import pytest

import casstore
from casstore.local.gc import plan
from casstore.local.reftable import rows

SEED = {"seed": 1}


def pin_by_flag(store, name):
    """Pin as old stores did, in the ref's own row."""
    (ref,) = store.refs(name)
    with store._resolver.workspace().writing() as txn:
        rows.update(txn, replace(ref, pinned=True))


@pytest.fixture(params=["store", "store with a flag", "shared root"])
def pinned(request, tmp_path):
    """A home whose ref `a` has the versions 0 and 1, and the id of the second, which is pinned."""
    home = casstore.Store(tmp_path / "home", shared=request.param == "shared root")
    for value in (0, 1):
        id = home.publish("a", {"v": value}, SEED, overwrite=True).id
    pin_by_flag(home, "a") if "flag" in request.param else home.pin("a", SEED)
    return home, id


MOVES = {
    "overwrite": lambda home: home.publish("a", {"v": 2}, SEED, overwrite=True).close(),
    "rollback": lambda home: home.rollback("a", SEED).close(),
    "remove": lambda home: home.remove("a", SEED),
}


@pytest.mark.parametrize("move", MOVES)
@pytest.mark.parametrize("limit", [{}, {"older_than": 0}, {"max_size": 0}], ids=str)
def test_a_pinned_version_is_kept_until_it_is_unpinned(pinned, move, limit):
    home, id = pinned
    home.gc(keep_history="1d", older_than=0)
    assert [ref.pinned for ref in home.refs()] == [True]
    MOVES[move](home)
    home.gc(keep_history=0, **limit)
    assert not any(ref.pinned for ref in home.refs())
    assert [(r.id, r.description) for r in home.history("a", SEED) if r.pinned] == [(id, SEED)]
    with home.artifact(id) as artifact:
        assert artifact["v"] == 1
    assert home.verify().ok

    home.unpin("a", SEED)
    home.gc(keep_history=0)
    with pytest.raises(casstore.Miss):
        home.artifact(id)


def test_a_pinned_version_can_be_rolled_back_to_after_gc(pinned):
    home, id = pinned
    MOVES["overwrite"](home)
    home.gc(keep_history=0)
    home.rollback("a", SEED).close()
    home.gc(max_size=0)
    assert [(ref.id, ref.pinned) for ref in home.refs()] == [(id, True)]


@pytest.mark.parametrize("pinned", ["store", "store with a flag"], indirect=True)
def test_a_store_evicts_no_newer_version_of_a_pinned_ref(pinned):
    home, _ = pinned
    MOVES["overwrite"](home)
    assert home.gc(max_size=0, older_than=0, dry_run=True).evicted == []
    assert home.gc(max_size=0, older_than=0).evicted == []


def test_an_unpinned_ref_is_evicted(pinned):
    home, _ = pinned
    home.unpin("a", SEED)
    assert [ref.name for ref in home.gc(older_than=0).evicted] == ["a"]


def test_a_ref_that_is_pinned_after_gc_has_planned_is_spared(store, monkeypatch):
    store.publish("a", {"v": 1}).close()
    make_plan = plan.Planner.plan

    def plan_and_pin(planner):
        planned = make_plan(planner)
        store.pin("a")
        return planned

    monkeypatch.setattr(plan.Planner, "plan", plan_and_pin)
    assert store.gc(older_than=0).evicted == []
    assert store.get("a")["v"] == 1


def test_unpinning_a_name_leaves_a_lock_files_version_in_a_store(tmp_path):
    store = casstore.Store(tmp_path / "s", record=(lock := tmp_path / "run.lock"))
    store.get_or_build("a", None, lambda: {"v": 1}).close()
    store.pin(lock=lock)
    store.pin("a")
    store.unpin("a")
    store.remove("a")
    store.gc(keep_history=0)
    assert casstore.Store(store.root, lock=lock).get("a")["v"] == 1
