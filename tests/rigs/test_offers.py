"""A waiting writer offers its ref, and another commits it, or dies at some point in doing so."""

import contextlib
import errno
import fcntl
import os
import sys

import pytest

import casstore
from casstore.local.offers import Offer, Taken
from casstore.local.staging import Staging
from casstore.model.manifest import Manifest
from casstore.model.refs import Address, Change

from .audit import check_verifies, observe
from .bench import during, nth
from .machinery.powerloss import PageCache
from .scenarios import STOCK, named, open_store, publish
from .settings import scaled, seeded

pytestmark = pytest.mark.parametrize("scenario", named("publish_small"), ids=str)

OFFERED = STOCK | {"c": ("c1",)}
BOTH = OFFERED | {"d": ("c2",)}


@contextlib.contextmanager
def table_busy(bench):
    with open(bench.folder / "store/locks/turnstile") as turnstile:
        fcntl.flock(turnstile, fcntl.LOCK_EX)
        yield


def offer(bench, victim, calls=None):
    """Bring the scenario's writer to where it has made its offer, and holds no lock."""
    calls = calls or victim
    next(call for call in calls if call.is_sync and call.path.startswith("store/objects/"))
    with table_busy(bench):
        next(call for call in calls if call.name == "write" and call.path.endswith(".offer"))
        next(call for call in victim if call.name == "lock")


def take(scenario, folder, name="d", **options):
    publish(open_store(folder, **options), name, "c2")


def take_without_syncs(scenario, folder):
    take(scenario, folder, durable=False)


def take_its_name(scenario, folder):
    take(scenario, folder, "c")


def state(scenario, folder):
    check_verifies(store := open_store(folder))
    return observe(store)


def look(bench):
    return bench.server.run(state, None, bench.folder)


def run(bench, job):
    with bench.start(job) as taker:
        taker.finish().unwrap()


def is_taken(bench):
    return any(bench.folder.glob("store/staging/*.taken"))


def test_a_taken_offer_needs_neither_the_lock_nor_a_sync(bench):
    bench.reset()
    with bench.start() as waiter:
        offer(bench, waiter)
        run(bench, take)
        with table_busy(bench):
            assert not any(call.is_sync for call in waiter)
            waiter.finish().unwrap()
    assert look(bench) == BOTH and not os.listdir(bench.folder / "store/staging")


def test_an_offer_is_durable_from_the_moment_that_it_is_marked_taken(bench, tally):
    bench.reset()
    with PageCache(bench.folder) as cache, bench.start() as waiter:
        offer(bench, waiter, cache.follow(waiter))
        cache.settle()
        with bench.start(take) as taker:
            assert any(is_taken(bench) for _ in cache.follow(taker)) or is_taken(bench)
            for disk in dict.fromkeys(cache.disks(seeded("offers"), scaled(4, 32))):
                assert bench.on_disk(disk, state) == BOTH
                tally["power loss: disks"] += 1


@pytest.mark.parametrize("fault", ["kill", "EIO"])
def test_the_waiter_commits_for_itself_if_the_taker_cannot(bench, fault, tally):
    def in_the_commit(call):
        return call.changes_disk and ("/refs." in call.path or call.path.endswith(".taken"))

    for point in range(100):
        bench.reset()
        with bench.start() as waiter:
            offer(bench, waiter)
            with bench.start(take) as taker:
                if not (call := nth(filter(in_the_commit, taker), point)):
                    break
                if fault == "EIO":
                    taker.fail(errno.EIO)
                    taker.finish()
            with during(f"{fault} at {call}"):
                waiter.finish().unwrap()
                assert look(bench) in (OFFERED, BOTH)
        tally[f"offers: a taker met {fault}"] += 1
    assert 5 < point < 99


def test_a_dead_writers_offer_is_not_taken(bench):
    bench.reset()
    with bench.start() as waiter:
        offer(bench, waiter)
    run(bench, take)
    assert look(bench) == STOCK | {"d": ("c2",)}


def test_an_offer_that_has_lost_an_object_is_not_taken(bench):
    bench.reset()
    before = set(bench.folder.glob("store/objects/*/*"))
    with bench.start() as waiter:
        offer(bench, waiter)
        for path in set(bench.folder.glob("store/objects/*/*")) - before:
            path.unlink()
        run(bench, take)
        assert not is_taken(bench)


def test_an_offer_does_not_replace_a_ref_that_came_first(bench):
    bench.reset()
    with bench.start() as waiter:
        offer(bench, waiter)
        run(bench, take_its_name)
        assert isinstance(waiter.finish().error, casstore.Conflict)
    assert look(bench) == STOCK | {"c": ("c2",)}


def test_a_writer_that_does_not_sync_takes_no_offer(bench):
    bench.reset()
    with bench.start() as waiter:
        offer(bench, waiter)
        run(bench, take_without_syncs)
        assert not is_taken(bench)
        waiter.finish().unwrap()
    assert look(bench) == BOTH


def test_no_offer_is_taken_in_a_sticky_folder(bench):
    bench.reset()
    (staging := bench.folder / "store/staging").chmod(staging.stat().st_mode | 0o1000)
    with bench.start() as waiter:
        offer(bench, waiter)
        run(bench, take)
        assert look(bench) == STOCK | {"d": ("c2",)}
        waiter.finish().unwrap()
    assert look(bench) == BOTH


def test_a_writer_that_gives_up_withdraws_its_offer(bench):
    bench.reset()
    store = open_store(bench.folder, lock_timeout=0.05)
    with store.stage() as stage:
        stage.add("x", 1)
        with pytest.MonkeyPatch.context() as patch, contextlib.ExitStack() as stack:
            rename = os.rename
            patch.setattr(os, "rename", lambda *paths: (rename(*paths), patch.undo(), hold()))
            hold = lambda: stack.enter_context(table_busy(bench))  # noqa: E731
            with pytest.raises(casstore.Timeout):
                stage.publish("late")
        run(bench, take)
    assert look(bench) == STOCK | {"d": ("c2",)}


def overwrite(scenario, folder):
    publish(open_store(folder), "c", "c1", overwrite=True)


def advance(scenario, folder):
    store = open_store(folder)
    if seen := store.refs("c"):
        publish(store, "c", "c2", expect=seen[0].id)
    return bool(seen)


def test_a_takers_death_does_not_let_an_overwrite_happen_twice(bench):
    bench.reset()
    with bench.start(overwrite) as waiter:
        next(call for call in waiter if call.is_sync and call.path.startswith("store/objects/"))
        with table_busy(bench):
            nth((call for call in waiter if call.name == "lock"), 20)
        with bench.start(take) as taker:
            next((call for call in taker if call.path.endswith(".taken")), None)
        has_advanced = bench.server.run(advance, None, bench.folder)
        waiter.finish().unwrap()
    assert look(bench)["c"][0] == ("c2" if has_advanced else "c1")


def test_a_child_that_returns_into_the_wait_does_not_claim_its_parents_commit(bench):
    bench.reset()
    local = open_store(bench.folder)._resolver.workspace()
    with Staging(local) as staging:
        waiting = Offer(local, staging, [Change(Address("c"), Manifest.of([]))])
        waiting()
        (path,) = bench.folder.glob("store/staging/*.offer")
        path.rename(path.with_suffix(".taken"))
        if not (pid := os.fork()):
            try:
                waiting()
            finally:
                os._exit(0 if sys.exc_info()[0] is casstore.InvalidInput else 1)
        assert os.waitpid(pid, 0)[1] == 0
        with pytest.raises(Taken):
            waiting()
