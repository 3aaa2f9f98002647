"""A simulated power cut at each call. machinery/powerloss.py says which disks that can leave."""

import contextlib
import errno
import os

import pytest

import casstore

from .audit import audit, audit_journal, check_verifies, observe
from .bench import during, nth
from .machinery.powerloss import PageCache
from .scenarios import (
    MISS,
    SCENARIOS,
    Scenario,
    named,
    open_store,
    publish,
    repair_object,
    table_of,
)
from .settings import SOAK, scaled, seeded

AT_RANDOM = scaled(1, 4)


def is_sync(call):
    return call.is_sync


def cut_point(call):
    """Unsynced edits pile up until a sync, so a cut there can leave what any earlier one could."""
    return call.is_sync or (SOAK and call.changes_disk)


def check_acknowledged(bench, cache, rng, tally, at_random=AT_RANDOM):
    for disk in dict.fromkeys(cache.disks(rng, at_random)):
        with during("a cut after the acknowledgement"):
            bench.on_disk(disk, audit, bench.scenario.after)
        tally["power loss: disks"] += 1
    tally["power loss: points"] += 1


@contextlib.contextmanager
def killed_then(bench, point, job=None):
    """Kill the operation at that `cut_point`, and run it again, or `job`, to its end."""
    bench.reset()
    with PageCache(bench.folder) as cache:
        with bench.start() as first:
            call = nth(filter(cut_point, cache.follow(first)), point, "its end")
            cache.cancel()
        with during(f"a kill before {call}"), bench.start(job) as second:
            list(cache.follow(second))
            second.finish().unwrap()
            yield cache


@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
def test_cut_at_any_call_leaves_old_or_new(bench, scenario, tally):
    rng = seeded(scenario)
    points = bench.points(cut_point, 8 if scenario.on_mirror else 14)
    seen = set()
    bench.reset()
    with PageCache(bench.folder) as cache, bench.start() as victim:
        for point, call in enumerate(filter(cut_point, cache.follow(victim))):
            if point not in points:
                continue
            for disk in cache.disks(rng, AT_RANDOM):
                if hash(disk) not in seen:
                    seen.add(hash(disk))
                    with during(f"a cut before {call}"):
                        bench.on_disk(disk, audit)
            tally["power loss: points"] += 1
        victim.finish().unwrap()
        check_acknowledged(bench, cache, rng, tally, scaled(2, 16))
    assert seen
    tally["power loss: disks"] += len(seen)


@pytest.mark.parametrize("scenario", named("create", "overwrite", "transact", "collect"), ids=str)
def test_journal_alone_restores_what_was_acknowledged(bench, tally):
    bench.reset()
    with PageCache(bench.folder) as cache, bench.start() as victim:
        assert list(cache.follow(victim))
        victim.finish().unwrap()
        for disk in dict.fromkeys(cache.disks(seeded("journal"), scaled(1, 8))):
            bench.on_disk(disk, audit_journal)
            tally["power loss: disks"] += 1


@pytest.mark.parametrize(
    "scenario",
    named(
        *("create", "publish_small", "publish_large", "heal", "publish_in_copy"),
        *("push_first", "push", "push_chunks"),
    ),
    ids=str,
)
def test_second_writer_syncs_what_it_reuses_from_a_killed_one(bench, scenario, tally):
    """The first writer's objects, folders and even its ref may be visible and not yet durable."""
    for point in bench.points(cut_point, 5 if scenario.on_mirror else 14):
        with killed_then(bench, point) as cache:
            check_acknowledged(bench, cache, seeded(scenario, point), tally)


@pytest.mark.parametrize("scenario", named("push_first"), ids=str)
def test_second_pusher_syncs_the_commit_of_a_killed_one(bench, tally):
    """Two points that a quick run must not leave to chance: the mirror's birth, and the commit."""
    for name, place in (("mkdir", "mirror"), ("link", "mirror/generations/000000/000000002")):
        bench.reset()
        with PageCache(bench.folder) as cache:
            with bench.start() as first:
                calls = cache.follow(first)
                assert any((call.name, call.path) == (name, place) for call in calls)
                assert next(calls).is_sync
                cache.cancel()
            with bench.start() as second:
                list(cache.follow(second))
                second.finish().unwrap()
            check_acknowledged(bench, cache, seeded(place), tally)


@pytest.mark.parametrize("scenario", named("create"), ids=str)
def test_cut_while_finishing_a_killed_creation_leaves_a_usable_folder(bench, scenario, tally):
    bench.reset()
    with PageCache(bench.folder) as cache:
        with bench.start() as first:
            next(call for call in cache.follow(first) if call.path == "store/casstore.json")
            cache.cancel()
        with bench.start() as second:
            for call in cache.follow(second):
                for disk in dict.fromkeys(cache.disks(seeded(call), 24) if call.is_sync else ()):
                    with during(f"a cut before {call}"):
                        bench.on_disk(disk, audit)
                    tally["power loss: disks"] += 1
                if call.name == "mkdir" and call.path == "store/locks":
                    break  # from here on it is an ordinary creation
    assert tally


def with_flipped_bit(store):
    path = publish(store, "a", "a1").path("array")
    path.chmod(0o644)
    with path.open("r+b") as file:
        os.pwrite(file.fileno(), bytes([file.read()[-1] ^ 1]), file.tell() - 1)
    path.chmod(0o444)


@pytest.mark.parametrize(
    "scenario", [Scenario(repair_object, {"a": MISS}, with_flipped_bit, damaged=True)], ids=str
)
def test_quarantined_object_does_not_come_back(bench, tally):
    bench.reset()
    with PageCache(bench.folder) as cache, bench.start() as victim:
        assert list(cache.follow(victim))
        victim.finish().unwrap()
        check_acknowledged(bench, cache, seeded("quarantine"), tally)
        for disk in dict.fromkeys(cache.disks(seeded("quarantine"), AT_RANDOM)):
            bench.on_disk(disk, check_no_object_is_damaged)


def check_no_object_is_damaged(scenario, folder):
    """A miss shows too little. These disks' files have no seal, which a rotten one keeps."""
    problems = open_store(folder).verify().problems
    assert not [each for each in problems if each.kind == "object"], "the damaged object is back"


def publish_regardless(scenario, folder):
    store = open_store(folder)
    try:
        publish(store, "z", "z1")
    except casstore.Corrupt:
        store.verify(repair=True)
        publish(store, "z", "z1")


def check_published(scenario, folder):
    store = open_store(folder)
    assert observe(store).get("z") == ("z1",), "the publish is lost"
    check_verifies(store)


@pytest.mark.parametrize("scenario", named("collect", "repair_lost_table"), ids=str)
def test_publish_after_killed_maintenance_is_durable(bench, scenario, tally):
    """It may commit to a table or journal whose name is not durable yet."""
    assert any(call.name == "rename" and "/refs." in call.path for call in bench.calls)
    for point in bench.points(cut_point, 14):
        with killed_then(bench, point, publish_regardless) as cache:
            for disk in dict.fromkeys(cache.disks(seeded(scenario, point), scaled(1, 4))):
                bench.on_disk(disk, check_published)
                tally["power loss: disks"] += 1
        tally["power loss: points"] += 1


def check_journal_has_it(scenario, folder):
    store = open_store(folder)
    os.unlink(table_of(store))
    store.verify(repair=True)
    check_published(scenario, folder)


@pytest.mark.parametrize("scenario", named("collect"), ids=str)
def test_compacted_journal_keeps_a_publish_made_meanwhile(bench, scenario, tally):
    bench.reset()
    with PageCache(bench.folder) as cache, bench.start() as gc:
        calls = cache.follow(gc)
        next(call for call in calls if call.is_sync and call.path.startswith("store/staging/"))
        with bench.start(publish_regardless) as writer:
            list(cache.follow(writer))
            writer.finish().unwrap()
        assert any(call.name == "rename" for call in list(calls))
        gc.finish().unwrap()
        for disk in dict.fromkeys(cache.disks(seeded("compaction"), scaled(2, 16))):
            bench.on_disk(disk, check_journal_has_it)
            tally["power loss: disks"] += 1


def run_twice_if_need_be(scenario, folder):
    """Return which attempt was acknowledged."""
    try:
        scenario.run(folder)
    except casstore.StorageError:
        scenario.run(folder)  # in here, the first attempt's handles are still alive
        return "second attempt"
    return "first attempt"


@pytest.mark.parametrize(
    "scenario",
    named(
        "publish_small",
        "publish_large",
        "publish_many",
        *scaled((), ("publish_staged", "transact")),
    ),
    ids=str,
)
def test_failed_sync_is_never_trusted(bench, scenario, tally):
    """After a sync fails, the next one succeeds without writing what the first one dropped."""
    for point in bench.points(is_sync, 14 if str(scenario) == "publish_small" else 7):
        bench.reset()
        with PageCache(bench.folder) as cache, bench.start(run_twice_if_need_be) as victim:
            calls = cache.follow(victim)
            with during(f"a failure of {nth(filter(is_sync, calls), point)}"):
                cache.abandon()
                victim.fail(errno.EIO)
                list(calls)
                assert victim.finish().unwrap() == "second attempt"
                check_acknowledged(bench, cache, seeded(scenario, point), tally)
        tally["errors: failed sync, retry, then power loss"] += 1
