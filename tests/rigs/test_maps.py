"""A map that is killed at each call that changes the disk, and identical maps that race."""

import multiprocessing
import os
import shutil
import time

import numpy as np
import pytest

import casstore

from .bench import changes_disk, during, nth
from .settings import scaled, seeded

SIZES = [*range(8), 20_000]
OPTIONS = {"store": {}, "push_to": {"push_to": "mirror"}, "shared root": {"shared": True}}


def tokens(n):
    return np.arange(n) + n


def open_store(folder, kind):
    options = {k: folder / v if k == "push_to" else v for k, v in OPTIONS[kind].items()}
    return casstore.Store(folder / "store", claim_timeout=0.2, **options)


def run_map(folder, kind):
    results = open_store(folder, kind).cached(tokens).map(SIZES)
    assert all(np.array_equal(each, tokens(n)) for each, n in zip(results, SIZES, strict=True))
    return results.id, results.reused


def audit(folder, kind, id):
    """Finish the map, and return how many items had been kept."""
    store = open_store(folder, kind)
    assert store.verify().ok
    places = [
        store,
        *([casstore.Mirror(store.push_to)] if (folder / "mirror/latest").exists() else []),
    ]
    batches = {ref.id for place in places for ref in place.refs("tokens/.items/")}
    committed = {key for batch in batches for key in store.artifact(batch)["index"]["key"]}
    again, reused = run_map(folder, kind)
    assert again == id
    assert reused >= len(committed), "a committed item was built again"
    store.gc(keep_history=0)
    assert store.verify().ok
    assert run_map(folder, kind) == (id, len(SIZES))
    return reused


@pytest.mark.parametrize("kind", OPTIONS)
def test_a_kill_before_any_call_loses_no_committed_item(server, scratch, kind, tally):
    folder = scratch / "disk"

    def start():
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir()
        return server.start(run_map, folder, kind, watch=folder)

    with start() as victim:
        count = sum(map(changes_disk, victim))
        id, _ = victim.finish().unwrap()
    kept = []
    for point in seeded(kind).sample(range(count), scaled(20, count, brief=8)):
        with start() as victim:
            if call := nth(filter(changes_disk, victim), point):
                victim.kill()
                with during(f"point {point}, {call}"):
                    kept.append(server.run(audit, folder, kind, id))
    assert min(kept) < max(kept)
    tally["maps: kill points"] += len(kept)


def noisy(n):
    """Each build gives another result, so jobs agree only if they use the same one."""
    time.sleep(0.002)
    return [n, os.urandom(8).hex()]


def race(folder, kind, rounds, replies):
    cached = open_store(folder, kind).cached(noisy)
    for number in range(rounds):
        results = cached.map(range(number * 100, number * 100 + 150), workers=1 + number % 2)
        assert [n for n, _ in results] == list(range(number * 100, number * 100 + 150))
        (replies / f"{number}.{os.getpid()}.{results.id}").touch()


@pytest.mark.parametrize("kind", OPTIONS)
def test_racing_jobs_agree_under_kills_and_gc(scratch, kind, tally):
    rounds, rng = scaled(6, 60, brief=3), seeded(kind)
    context = multiprocessing.get_context("spawn")
    (replies := scratch / "replies").mkdir()
    store = open_store(scratch, kind)

    def start():
        (job := context.Process(target=race, args=(scratch, kind, rounds, replies))).start()
        return job

    jobs = [start() for _ in range(4)]
    for _ in range(rounds):
        time.sleep(rng.uniform(0.2, 0.8))
        jobs[victim := rng.randrange(2)].kill()
        jobs[victim].join()
        jobs[victim] = start()
        store.gc()
        tally["maps: jobs killed in a race"] += 1
    for job in jobs:
        job.join()
    assert [job.exitcode for job in jobs] == [0] * 4
    ends = {tuple(path.name.split(".")[::2]) for path in replies.iterdir()}
    assert len(ends) == rounds, "two jobs ended with different results"
    assert store.verify().ok
