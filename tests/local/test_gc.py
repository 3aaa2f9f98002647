import dataclasses
import os
import resource
import time

import pytest

import casstore
from tests.kit import fingerprint, flip, manifest_path, objects, running

DAY = 86400
SIZE = 100_000


@pytest.fixture
def travel(monkeypatch):
    """Moves the clock on by some seconds."""
    real, offset = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real() + offset[0])
    return lambda seconds: offset.__setitem__(0, offset[0] + seconds)


def names(store):
    return [ref.name for ref in store.refs()]


def fill(store, names):
    for name in names:
        store.publish(name, {"v": name.encode() * SIZE})


def test_gc_frees_exactly_the_orphans_and_no_ref(store):
    store.publish("a", {"shared": b"s" * SIZE, "own": b"a" * SIZE})
    store.publish("b", {"shared": b"s" * SIZE})
    before = sum(path.stat().st_size for path in objects(store.root))
    assert store.gc().freed_bytes == 0
    store.remove("a")
    report = store.gc()
    assert (
        report.kept_bytes
        == before - report.freed_bytes
        == sum(p.stat().st_size for p in objects(store.root))
    )
    assert SIZE < report.freed_bytes < 2 * SIZE
    assert store.get("b")["shared"] == b"s" * SIZE


def test_history_is_kept_from_the_time_it_was_replaced(store, travel):
    store.publish("a", {"v": 1})
    travel(30 * DAY)
    store.publish("a", {"v": 2}, overwrite=True)
    assert store.gc().freed_bytes == 0
    travel(8 * DAY)
    assert store.gc().dropped_versions == 1
    assert (len(store.history("a")), len(objects(store.root))) == (1, 2)


def test_an_open_artifact_survives_until_its_last_holder_closes(store):
    first, second = store.publish("a", {"v": 1}), store.get("a")
    store.remove("a")
    first.close()
    assert store.gc().freed_bytes == 0
    assert second["v"] == 1
    del second
    assert store.gc().freed_bytes > 0


def test_a_forked_child_keeps_its_own_lease(store):
    artifact = store.publish("a", {"v": 7})
    wait, go = os.pipe()
    if not (pid := os.fork()):
        try:
            os.read(wait, 1)
            os._exit(artifact["v"])
        finally:
            os._exit(0)
    artifact.close()
    store.remove("a")
    freed = store.gc().freed_bytes
    os.write(go, b".")
    assert (freed, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])) == (0, 7)


def test_an_orphan_that_a_writer_has_found_is_not_collected_under_it(store):
    data = os.urandom(3_000_000)
    store.publish("old", {"v": data})
    store.remove("old")
    with store.transaction() as transaction:
        transaction.publish("new", {"w": data})
        assert 0 < store.gc().freed_bytes < len(data)
    assert store.get("new")["w"] == data


def test_max_size_evicts_the_least_recently_used_unpinned_refs(store, travel):
    fill(store, "abcde")
    store.pin("b")
    travel(2 * 3600)
    store.get("a")
    report = store.gc(max_size=3.5 * SIZE)
    assert (names(store), [ref.name for ref in report.evicted]) == (["a", "b", "e"], ["c", "d"])
    store.unpin("b")
    store.gc(max_size="0")
    assert objects(store.root) == []


def test_older_than_goes_by_last_use_and_spares_what_is_open(store, travel):
    fill(store, "abc")
    held = store.get("c")
    travel(20 * DAY)
    store.get("a")
    travel(20 * DAY)
    store.gc(older_than="30d")
    assert names(store) == ["a", held.name]


def test_last_use_is_committed_at_most_hourly_and_only_where_writable(store, travel):
    fill(store, "a")
    refs = store.refs()
    travel(3500)
    store.get("a")
    before = fingerprint(store.root)
    assert store.refs() == refs
    travel(200)
    casstore.Store(store.root, readonly=True).get("a")
    assert fingerprint(store.root) == before
    store.get("a")
    (ref,) = store.refs()
    assert ref.used - ref.created > 3600


def test_a_dry_run_changes_nothing_and_says_what_a_real_one_does(store):
    fill(store, "abc")
    store.publish("c", {"v": 1}, overwrite=True)
    store.get("a").view()
    store.get("b")
    with running(
        "s = casstore.Store(sys.argv[1]).stage(); s.array('x', 999, 'u1'); print(); os._exit(0)",
        store.root,
    ) as child:
        child.wait()
    options = {"max_size": 1.5 * SIZE, "keep_history": 0}
    before = fingerprint(store.root)
    dry = store.gc(dry_run=True, **options)
    assert fingerprint(store.root) == before
    assert dataclasses.replace(dry, dry_run=False) == store.gc(**options)
    assert (len(dry.evicted), dry.dropped_versions, len(dry.freed)) == (1, 1, 3)


def test_gc_deletes_nothing_when_it_cannot_tell_what_a_ref_needs(store):
    fill(store, "ab")
    store.remove("b")
    flip(manifest_path(store.root, store.get("a")))
    before = objects(store.root)
    with pytest.raises(casstore.Corrupt, match="what a needs"):
        store.gc()
    assert objects(store.root) == before


def test_gc_compacts_the_journal_and_repair_still_works(store):
    for n in range(100):
        store.publish("a", {"v": n}, {"d": 1}, overwrite=True)
    journal = store.root / "refs.journal"
    before = journal.stat().st_size
    store.gc(keep_history=0)
    assert journal.stat().st_size < before / 10
    (store.root / "refs.mdb").unlink()
    assert store.verify(repair=True).ok
    assert store.get("a", {"d": 1})["v"] == 99


def test_gc_tells_apart_objects_whose_ids_begin_alike(store):
    artifact = store.publish("a", {"v": 1})
    strays = [
        path.with_name(path.name[:16] + digit * 48)
        for path in objects(store.root)
        for digit in "0f"
    ]
    for stray in strays:
        stray.write_bytes(b"stray")
    artifact.close()
    store.gc()
    assert not any(stray.exists() for stray in strays)
    assert store.get("a")["v"] == 1


@pytest.mark.parametrize("free", [12, 64, 66])
def test_gc_needs_few_descriptors(store, free):
    store.publish("a", {str(number): number for number in range(100)}).close()
    store.remove("a")
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + free, limits[1]))
    try:
        store.gc()
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert not objects(store.root)
