"""A map that is run again and again, with a few other items each time, stays as one that is new."""

import os
import time

import numpy as np
import pytest

from casstore import Mirror, Miss, Store
from casstore.core.batches import table
from tests.kit import never, objects, python


def padded(n, size=2000):
    return (f"<item {n}>".encode() * size)[:size]


def on_disk(store):
    return sum(map(os.path.getsize, objects(store.root)))


@pytest.fixture(params=[False, True], ids=["store", "shared root"])
def root(request, tmp_path):
    return Store(tmp_path / "root", shared=request.param, durable=False, provenance=False)


@pytest.fixture
def indexes_read(monkeypatch):
    """Count the batches that a function reads, as if its process were new."""

    def count(function):
        real, read = table._read_index, []
        with monkeypatch.context() as patch:
            patch.setattr(table, "_indexes", {})
            patch.setattr(table, "_read_index", lambda batch: read.append(batch.id) or real(batch))
            function()
        return len(set(read))

    return count


@pytest.mark.parametrize("dropped", [0, 2], ids=["growing", "sliding"])
def test_after_many_runs_few_batches_are_read_and_gc_leaves_little(root, indexes_read, dropped):
    cached, runs = root.cached(padded), [range(dropped * n, 100 + 2 * n) for n in range(15)]
    assert [cached.map(each).built for each in runs] == [100] + [2] * 14
    for look in (lambda: cached(5), lambda: cached.map(runs[-1]), lambda: cached.explain(-1)):
        assert indexes_read(look) <= 2
    assert root.gc().evicted and len(root.refs()) == 15
    root.gc(keep_history=0), root.gc(keep_history=0)
    assert len(root.refs()) == 1
    everything = cached.map(range(128))
    assert (everything.built, list(everything)) == (0, [*map(padded, range(128))])
    assert root.shared or on_disk(root) < (2.4 if dropped else 1.2) * 128 * 2000


def test_a_single_call_reads_an_index_once_and_notices_a_removal(store, indexes_read):
    cached = store.cached(padded)
    for count in range(20, 32):
        last = cached.map(range(count)).description
    assert indexes_read(lambda: [cached(n) for n in range(31)]) == 1
    Store(store.root).remove("padded", last)
    assert cached.explain(29).hit and not cached.explain(30).hit


def test_the_batches_that_a_damaged_map_supersedes_stand_in_for_it(store):
    cached = store.cached(padded)
    cached.map(range(20))
    index = store.get("padded", cached.map(range(22)).description).path("index")
    index.unlink()
    assert cached.explain(3).hit and cached.map(range(22)).built == 0


def test_a_history_that_names_no_batches_is_superseded_by_the_next_run(
    store, indexes_read, monkeypatch
):
    cached = store.cached(padded)
    with monkeypatch.context() as patch:
        patch.setattr("casstore.maps.publishing._earlier", lambda *_: [])
        for count in range(20, 30):
            cached.map(range(count))
    assert indexes_read(lambda: cached.map(range(29))) > 20
    assert indexes_read(lambda: cached.map(range(29))) == 1


def test_gc_keeps_a_superseded_map_that_is_pinned_and_what_a_lock_file_names(tmp_path):
    store, lock = Store(tmp_path / "store"), tmp_path / "run.lock"
    store.pin("padded", pinned := store.cached(padded).map(range(20)).description)
    store.cached(padded).map(range(21))
    recording = Store(store.root, record=lock).cached(padded)
    recording(20), recording.map(range(22))
    store.cached(padded).map(range(23))
    store.gc(keep_history=0)
    locked = Store(store.root, lock=lock).cached(padded)
    assert (locked(20), len(locked.map(range(22)))) == (padded(20), 22)
    assert store.get("padded", pinned)


@pytest.mark.parametrize("size", [20_000, 200_000], ids=["packed", "large"])
def test_a_map_of_one_item_has_only_its_own_bytes(store, tmp_path, size):
    cached = store.cached(padded)
    cached.map(range(40), {"size": size})
    part = cached.map([20], {"size": size})
    assert store.push(tmp_path / "team", f"padded@{part.description.key}").size < 1.1 * size
    reader = Store(tmp_path / "reader", mirrors=tmp_path / "team", no_build=True)
    assert reader.cached(padded)(20, size) == padded(20, size)


@pytest.mark.parametrize("size", [100, 100_000], ids=["packed", "large"])
def test_a_removed_item_leaves_no_byte_in_any_map(store, size):
    cached = store.cached(padded)
    for count in (20, 21, 22):
        cached.map(range(count), {"size": size})
    with store.transaction() as transaction:
        transaction.remove("padded", cached.describe(7, size))
    store.gc(keep_history=0)
    assert not any(b"<item 7>" in path.read_bytes() for path in objects(store.root))
    assert cached.map(range(22), {"size": size}).built == 1


def test_a_map_that_is_removed_from_a_mirror_no_longer_hits(tmp_path):
    results = Store(tmp_path / "a", push_to=tmp_path / "team").cached(padded).map(range(5))
    Mirror(tmp_path / "team").remove("padded", results.description)
    assert Store(tmp_path / "b", mirrors=tmp_path / "team").cached(padded).map(range(5)).built == 5


def test_an_item_is_a_ref_like_any_other(store, tmp_path):
    cached = store.cached(padded)
    cached.map(range(5))
    description = cached.describe(3)
    artifact = store.get_or_build("padded", description, never)
    assert artifact.result == cached(3) == padded(3)
    assert [ref.id for ref in store.history("padded", description)] == [artifact.id]
    assert store.push(tmp_path / "team", f"padded@{description.key[:12]}").refs == 1
    reader = Store(tmp_path / "reader", mirrors=tmp_path / "team").cached(padded)
    assert [reader.explain(n).hit for n in (2, 3)] == [False, True]
    store.remove("padded", description)
    with pytest.raises(Miss):
        store.history("padded", description)


def test_a_reused_item_brings_no_parent_of_its_other_map(store):
    masks = store.cached("masks")(lambda n: [np.array([1, 2]), np.array([n, 5])])
    use = store.cached("use")(lambda mask: mask * 2 + store.get("offset")["n"])
    store.publish("offset", {"n": 1})
    use.map(masks(8))
    for results in (use.map(masks(7)), use.map(masks(7)[:1])):
        parents = store.lineage("use", results.description).branches
        assert sorted(each.name for each in parents) == ["masks", "offset"]
        assert masks.describe(7).key in {each.key for each in parents}


def test_a_map_needs_few_descriptors_and_no_room_if_all_hits(tmp_path):
    code = """
        import resource, signal
        cached = casstore.Store(sys.argv[1], durable=False).cached("same")(lambda n: n)
        resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
        assert len(cached.map(range(600))) == 600
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
        assert [*cached.map(range(3)), cached(5)] == [0, 1, 2, 5]
    """
    python(code, tmp_path)


def test_an_item_that_is_left_out_twice_is_kept(root):
    cached = root.cached(padded)
    for items in (range(20), range(1, 20), range(21), range(1, 21)):
        cached.map(items)
    root.gc(keep_history=0)
    assert cached.explain(0).hit


def test_gc_evicts_by_age_what_a_sliding_map_left_long_ago(store):
    cached = store.cached(padded)
    for start in range(0, 180, 20):
        cached.map(range(start, start + 100), {"size": 10})
    long_ago = time.time()
    cached.map(range(180, 280), {"size": 10})
    later = time.time()
    store._resolver.workspace().clock = lambda: later
    store.gc(older_than=later - long_ago)
    assert [cached.explain(n, 10).hit for n in (0, 170, 200)] == [False, True, True]


def test_a_rest_keeps_the_rebuild_of_an_item_that_had_expired(store, monkeypatch):
    cached, now = store.cached(max_age=1000)(padded), time.time
    with monkeypatch.context() as patch:
        patch.setattr(time, "time", lambda: now() - 2000)
        cached.map(range(20)), cached.map(range(2, 20))
    cached.map(range(1, 20)), cached.map(range(2, 20)[::-1])
    assert cached.explain(1).hit


def test_one_transaction_removes_several_items_of_a_batch(root):
    cached = root.cached(padded)
    cached.map(range(10))
    with root.transaction() as transaction:
        for n in (1, 2):
            transaction.remove("padded", cached.describe(n))
    assert [n for n in range(10) if not cached.explain(n).hit] == [1, 2]


def test_an_item_is_removed_after_gc_has_dropped_batches_that_a_call_listed(root):
    cached = root.cached(padded)
    for count in range(20, 26):
        cached.map(range(count))
    cached(3), root.gc(keep_history=0)
    root.remove("padded", cached.describe(3))
    assert cached.map(range(25)).built == 1


def test_a_removed_map_takes_the_items_that_later_maps_left_out(root):
    cached = root.cached(padded)
    first, *_ = [cached.map(range(start, 20)).description for start in range(4)]
    root.remove("padded", first)
    assert [n for n in range(20) if not cached.explain(n).hit] == [0]


@pytest.mark.parametrize("kind", [Store, Mirror])
def test_the_last_map_takes_what_was_left_of_the_earlier_ones(tmp_path, kind):
    store = Store(tmp_path / "root", shared=kind is Mirror)
    cached = store.cached(padded)
    *_, last = [cached.map(range(start, 20)).description for start in range(3)]
    other = cached.map(range(3), {"size": 10})
    store.gc(keep_history=0)
    kind(store.root).remove("padded", last)
    assert not any(cached.explain(n).hit for n in range(20))
    assert cached.map(range(3), {"size": 10}).reused == len(other)
