"""A mirror, and so a shared root, has history and pins, and is expired by name, age or size."""

import os
import sys
import time

import pytest

import casstore
from casstore.mirror.upkeep import expiry as housekeeping

MB = 1_000_000


@pytest.fixture
def days_ago(monkeypatch):
    """`days_ago(n)` sets the clock."""
    now = time.time
    return lambda days: monkeypatch.setattr(time, "time", lambda: now() - days * 86400)


def names(source):
    return [ref.name for ref in source.refs()]


def test_a_pinned_version_outlives_overwriting_removal_and_pruning(host, url):
    writer, mirror = host(push_to=url), casstore.Mirror(url)
    ids = [writer.publish("a", {"v": n}, {"d": "x" * 600}, overwrite=True).id for n in range(2)]
    described = {"d": "x" * 600}
    mirror.pin("a", described)
    assert [ref.pinned for ref in mirror.refs()] == [True]
    ids.append(writer.publish("a", {"v": 2}, described, overwrite=True).id)
    mirror.prune(grace=0)
    assert [(r.id, r.pinned, r.damage) for r in mirror.history("a", described)] == [
        (ids[2], False, None),
        (ids[1], True, None),
        (ids[0], False, "pruned"),
    ]
    mirror.remove("a", described)
    mirror.prune(grace=0)
    assert [ref.id for ref in mirror.history("a", described)] == [ids[1]]
    assert host(mirrors=[url]).artifact(ids[1])["v"] == 1
    assert (names(mirror), host().pull(url).objects, mirror.verify().ok) == ([], 0, True)
    mirror.unpin("a", described)
    assert mirror.prune(grace=0).kept_bytes == 0
    for call in (mirror.pin, mirror.unpin, mirror.history):
        with pytest.raises(casstore.Miss, match="no ref a"):
            call("a")


def test_a_ref_that_is_overwritten_for_ever_keeps_a_bounded_history(tmp_path):
    store = casstore.Store(tmp_path / "m", shared=True)
    ids = [store.publish("a", {"v": n}, overwrite=True).id for n in range(80)]
    kept = [ref.id for ref in store.history("a")]
    assert 5 < len(kept) < 80 and kept == ids[::-1][: len(kept)]


def cube(n):
    return n**3 + len(os.environ.get("NO_SUCH_VARIABLE", ""))


def test_expiry_takes_records_and_batches_along_and_spares_pins(host, url, days_ago):
    writer, mirror = host(push_to=url), casstore.Mirror(url)
    days_ago(40)
    for name in ("llm/old", "llm/pinned", "llm*", "other"):
        writer.publish(name, {"name": name})
    (function := writer.cached("llm/cube")(cube))(1)
    function.map([2, 3])
    days_ago(0)
    writer.publish("llm/new", {})
    mirror.pin("llm/pinned")

    listed = mirror.expire("llm/*", older_than="30d", dry_run=True)
    assert [ref.name for ref in listed] == ["llm/cube", "llm/cube", "llm/old"]
    assert len(names(mirror)) == 7
    assert mirror.expire("llm/*", older_than="30d") == listed
    assert [ref.name for ref in mirror.expire("llm[*]")] == ["llm*"]
    assert names(mirror) == ["llm/new", "llm/pinned", "other"]
    assert mirror.refs("llm/cube/.facts/") == mirror.refs("llm/cube/.items/") == []


def test_expiry_spares_what_is_published_or_pinned_while_it_runs(
    host, tmp_path, days_ago, monkeypatch
):
    writer, mirror = host(push_to=tmp_path / "m"), casstore.Mirror(tmp_path / "m")
    days_ago(40)
    for name in "abc":
        writer.publish(name, {"v": 1})
    days_ago(0)
    removal = housekeeping.Removal

    def meddling(refs, identities):
        if not refs:
            return removal(refs, identities)
        monkeypatch.setattr(housekeeping, "Removal", removal)
        writer.publish("a", {"v": 2}, overwrite=True)
        casstore.Mirror(mirror.url).pin("b")
        return removal(refs, identities)

    monkeypatch.setattr(housekeeping, "Removal", meddling)
    assert [ref.name for ref in mirror.expire(older_than="30d")] == ["c"]
    assert names(mirror) == ["a", "b"]


def test_usage_counts_each_name_with_its_pins(host, url):
    writer, mirror = host(push_to=url), casstore.Mirror(url)
    writer.publish("a", {"v": os.urandom(MB)})
    mirror.pin("a")
    for name in "ab":
        writer.publish(name, {"v": os.urandom(MB)}, overwrite=True)
    usage = mirror.usage()
    assert [(each.name, each.refs, each.size // MB) for each in usage.names] == [
        ("a", 1, 2),
        ("b", 1, 1),
    ]
    assert 3 * MB < usage.referenced_bytes < usage.total_bytes


@pytest.fixture
def shared(tmp_path):
    return casstore.Store(tmp_path / "shared", shared=True)


def test_a_shared_root_has_history_and_rollback(shared, days_ago):
    days_ago(10)
    ids = [shared.publish("a", {"v": n}, overwrite=True).id for n in range(2)]
    days_ago(1)
    ids.append(shared.publish("a", {"v": 2}, overwrite=True).id)
    days_ago(0)
    other = casstore.Store(shared.root)
    other.gc()
    assert [ref.id for ref in other.history("a")] == [ids[2], ids[1]]
    assert [other.rollback("a")["v"], shared.get("a")["v"], shared.rollback("a")["v"]] == [1, 1, 2]
    shared.gc(keep_history=0)
    with pytest.raises(casstore.Miss, match="no earlier version"):
        shared.rollback("a")
    with pytest.raises(casstore.ReadOnly):
        casstore.Store(shared.root, readonly=True).pin("a")


def test_a_shared_root_evicts_by_age_and_size_and_a_dry_run_agrees(shared, days_ago):
    for age, name in enumerate(["new", "recent", "middle", "old", "pinned"]):
        days_ago(10 * age)
        shared.publish(name, {"v": os.urandom(MB)})
    days_ago(0)
    shared.pin("pinned")
    assert [each.name for each in shared.gc(older_than="25d").evicted] == ["old"]
    promised = shared.gc(max_size=2.5 * MB, keep_history=0, dry_run=True)
    assert len(names(shared)) == 4
    done = shared.gc(max_size=2.5 * MB, keep_history=0)
    assert [each.name for each in done.evicted] == ["middle", "recent"]
    assert done.evicted == promised.evicted
    assert done.freed_bytes == pytest.approx(promised.freed_bytes, rel=0.01)
    assert (names(shared), done.kept_bytes // MB) == (["new", "pinned"], 2)
    shared.unpin("pinned")
    shared.gc(max_size=0)
    assert names(shared) == []


def test_the_longest_names_do_not_share_pins(host, tmp_path):
    writer, mirror = host(push_to=tmp_path / "m"), casstore.Mirror(tmp_path / "m")
    kept, released = ("n" * 1023 + last for last in "ab")
    for name in (kept, released):
        writer.publish(name, {"v": name})
        mirror.pin(name)
    mirror.unpin(released)
    assert [ref.name for ref in mirror.expire()] == [released]


def test_expiry_reports_batches_that_no_map_speaks_for(host, tmp_path):
    def f(n):
        return n if n < 3 else sys.exit()

    with pytest.raises(SystemExit):
        host(push_to=tmp_path / "m").cached(f).map([1, 2, 3])
    mirror = casstore.Mirror(tmp_path / "m")
    batches = mirror.refs("f/.items/")
    assert batches and mirror.expire("f", dry_run=True) == batches == mirror.expire("f")
