"""Eight processes build ten times a store's `max_size`, beside readers and under kills."""

import os
import random
import shutil
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest

from casstore import File, Store
from tests.kit import objects, running

pytestmark = pytest.mark.rig

MB = 1 << 20
LIMIT, RESULT, BUILDERS = 48 * MB, MB // 4, 8

COMMON = f"""
    store = casstore.Store(sys.argv[1], max_size={LIMIT})

    @store.cached
    def noise(n):
        return np.random.default_rng(n).integers(0, 256, {RESULT}, np.uint8)

    def check(n, found):
        assert np.array_equal(found, noise.__wrapped__(n)), n
"""
BUILDER = f"""{COMMON}
    for first in range(int(sys.argv[2]), 10**9, 4):
        numbers = range(first, first + 4)
        results = noise.map(numbers) if first % 12 == 0 else map(noise, numbers)
        for n, found in zip(numbers, results):
            check(n, found)
        os.write(os.open(sys.argv[3], os.O_WRONLY | os.O_APPEND), b"....")
"""
READER = f"""{COMMON}
    opened = store.get("noise", noise.describe(1)) if noise(1) is not None else None
    print(flush=True)
    while True:
        for n in range(2, 6):
            check(n, noise(n))
        check(1, np.load(opened.path("result")))
        assert len(store.get("published")["v"]) == {MB}
        time.sleep(0.05)
"""


def test_the_size_holds_and_nothing_protected_is_lost(tmp_path):
    store, done = Store(tmp_path / "store"), tmp_path / "done"
    (source := tmp_path / "raw").mkdir()
    (source / "a").write_bytes(os.urandom(MB))
    read = store.cached("read")(lambda path: Path(path).read_bytes()[::-1])
    pinned = store.cached("pinned")(lambda: np.random.default_rng(0).bytes(MB))
    store.publish("published", {"v": os.urandom(MB)})
    store.ingest("ingested", source)
    assert read(File(source / "a")) and pinned()
    store.pin("pinned", pinned.describe())
    shutil.rmtree(source)
    protected, sizes, dice = store.refs(), [], random.Random(0)
    done.touch()

    def size():
        """What was there both before and after is a lower bound on the size at some instant."""
        first = {path: _size(path) for path in objects(store.root)}
        return sum(each for path, each in first.items() if path.exists())

    with ExitStack() as stack:
        starts = iter(range(10**6, 10**9, 10**6))

        def builder():
            return stack.enter_context(running(BUILDER, store.root, next(starts), done))

        readers = [stack.enter_context(running(READER, store.root)) for _ in range(2)]
        assert [each.stdout.readline() for each in readers] == ["\n"] * 2
        builders, kills = [builder() for _ in range(BUILDERS)], 0
        while (built := done.stat().st_size * RESULT) < 10 * LIMIT:
            assert [each.poll() for each in (*builders, *readers)] == [None] * (BUILDERS + 2)
            if built > (kills + 1) * LIMIT // 2:
                builders[victim := dice.randrange(BUILDERS)].kill()
                builders[victim], kills = builder(), kills + 1
            sizes.append(size())
            time.sleep(0.02)
        assert len([ref for ref in store.refs("noise") if ref.description.get("n") == 1]) == 1
    print(f"peak {max(sizes) / LIMIT:.3f}, median {np.median(sizes) / LIMIT:.3f} of max_size")
    assert kills >= 10 and [ref for ref in store.refs() if ref.name != "noise"] == protected
    assert store.verify().ok
    # On a crowded machine, the writers may give up waiting for one eviction.
    assert np.quantile(sizes, 0.9) <= 1.1 * LIMIT and max(sizes) < 2 * LIMIT


def _size(path):
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0
