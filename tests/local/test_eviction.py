"""What gc takes first, and a store that keeps its own size."""

import os
import shutil
import socket
import threading
import time
from pathlib import Path

import numpy as np
import pytest

from casstore import File, Store
from casstore.local.gc import keeper
from casstore.model.calls import SUPERSEDED
from tests.cache.conftest import here, warnings  # noqa: F401
from tests.kit import objects, python

MB = 1_000_000


def noise(n, size=MB):
    return np.random.default_rng(n).bytes(size)


def size_of(store):
    for thread in threading.enumerate():
        if thread.name == "casstore-evict":
            thread.join()
    return sum(path.stat().st_size for path in objects(store.root))


def flood(store, count=30):
    """Build far more than fits, and return the sizes that the store had."""
    f, sizes = store.cached("flood")(noise), []
    for n in range(1000, 1000 + count):
        f(n, MB // 2)
        sizes.append(size_of(store))
    return sizes


@pytest.fixture
def bounded(tmp_path):
    return Store(tmp_path / "store", max_size=8 * MB, durable=False)


@pytest.fixture
def later(monkeypatch):
    def travel(seconds, now=time.time):
        monkeypatch.setattr(time, "time", lambda: now() + seconds)

    return travel


def test_a_store_keeps_its_size_and_the_newest_results(bounded):
    sizes = flood(bounded, 40)
    assert max(sizes) <= 8 * MB and min(sizes[20:]) > 5 * MB
    f = bounded.cached("flood")(noise)
    assert f.explain(1039, MB // 2).hit and "was evicted" in f.explain(1000, MB // 2).reason


def test_without_a_limit_nothing_is_evicted(store):
    assert flood(store, 6)[-1] > 3 * MB and len(store.refs()) == 6


def test_only_what_can_be_built_again_is_evicted(bounded, here):  # noqa: F811
    store = bounded

    @store.cached
    def read(path: File):
        return Path(path).read_bytes()

    @store.cached
    def read_all(folder):
        return b"".join(each.read_bytes() for each in Path(folder).glob("*.bin"))

    @store.cached
    def derived():
        return store.get("source")["v"][::-1]

    def fill(name, n):
        Path(name).parent.mkdir(exist_ok=True)
        Path(name).write_bytes(noise(n, MB // 4))
        return name

    store.publish("published", {"v": noise(1, MB // 4)})
    store.publish("published", {"v": noise(2, MB // 4)}, overwrite=True)
    store.ingest("ingested", fill("raw/a", 3))
    store.get_or_build("described", {"n": 1}, lambda: {"v": noise(4, MB // 4)})
    f = store.cached(noise)
    assert f(5) and f(6) and f(7)
    store.pin("noise", f.describe(5))
    opened = store.get("noise", f.describe(6))
    read(fill("raw/b", 8))
    read.map([fill("raw/c", 9)])
    read_all(os.path.dirname(fill("many/d.bin", 10)))
    store.publish("source", {"v": noise(11, MB // 4)})
    derived()
    store.remove("source")
    shutil.rmtree("raw")
    os.remove("many/d.bin")
    before = {str(ref) for ref in store.refs()}
    Path("stays").write_bytes(noise(12))
    read("stays")
    flood(store)
    assert before - {str(ref) for ref in store.refs()} == {f"noise@{f.describe(7).key[:8]}"}
    assert not read.explain("stays").hit
    assert store.rollback("published")["v"] == noise(1, MB // 4) and opened.id


def test_a_result_from_the_network_stays_until_it_has_expired(bounded, later):
    with socket.create_server(("127.0.0.1", 0), backlog=8) as server:
        port = server.getsockname()[1]

        def ask(n):
            socket.create_connection(("127.0.0.1", port)).close()
            return noise(n, MB // 2)

        hourly = bounded.cached("hourly", max_age="1h")(ask)
        forever = bounded.cached("forever", max_age="forever")(ask)
        assert hourly(1) and hourly.map([2]).built and forever(3) and forever.map([4]).built
    flood(bounded, 20)
    assert len(bounded.refs("hourly")) == len(bounded.refs("forever")) == 2
    later(3700)
    flood(bounded, 20)
    assert (len(bounded.refs("hourly")), len(bounded.refs("forever"))) == (0, 2)


def test_a_map_that_is_larger_than_the_store_finishes(bounded, monkeypatch):
    monkeypatch.setattr("casstore.maps.writer.SECONDS", 0.001)
    results = bounded.cached(noise).map(range(20))
    assert list(results) == list(map(noise, range(20)))
    del results
    assert flood(bounded, 4)[-1] <= 8 * MB


def test_gc_frees_expired_results_and_their_history(store, later):
    f = store.cached(max_age=60)(lambda n: np.random.default_rng().bytes(MB))
    for turn in range(3):
        later(100 * turn)
        assert f(1) and f(2 + turn)
    report = store.gc()
    assert [each.why for each in report.evicted] == ["older than its max_age"] * 2
    assert 2 * MB < report.kept_bytes < 3 * MB and f.explain(1).hit


def test_a_longer_max_age_keeps_its_results_from_gc(store, later):
    store.cached(max_age=60)(noise)(1)
    store.cached(max_age="1d")(noise)(2)
    store.cached(max_age=60)(noise)(3)
    later(100)
    assert store.gc().evicted == []


@pytest.mark.parametrize("use", ["call", "map", "get"])
def test_gc_knows_what_another_process_has_just_used(store, use):
    code = """
        store = casstore.Store(sys.argv[1])
        f = store.cached("f")(lambda n: np.full(1_000_000, n, np.uint8))
        use = {
            "call": f,
            "map": lambda n: f.map([n]),
            "get": lambda n: store.get_or_build("f", n, lambda: {"v": f.__wrapped__(n)}),
        }[sys.argv[2]]
        time.time = lambda now=time.time: now() - int(sys.argv[3])
        for n in sys.argv[4:]:
            use(int(n))
        os._exit(0)
    """
    python(code, store.root, use, 600, 1, 2, 3)
    python(code, store.root, use, 0, 1)
    first = min(store.refs(), key=lambda ref: ref.created)
    store.gc(max_size=1.5 * MB)
    assert [ref.key for ref in store.refs()] == [first.key]


def test_what_is_slow_to_build_or_small_outlasts_what_was_used_a_little_later(store, later):
    @store.cached
    def make(n, size, seconds):
        time.sleep(seconds)
        return noise(n, size)

    calls = [(1, 4 * MB, 0.6), (2, MB // 10, 0), (3, 4 * MB, 0)]
    for call in calls:
        make(*call)
    later(600)
    store.gc(max_size=5 * MB)
    assert [make.explain(*call).hit for call in calls] == [True, True, False]


@pytest.mark.parametrize("edited", ["function", "helper"])
def test_older_code_goes_first_and_on_request(store, here, edited):  # noqa: F811
    job = """
        def helper(n): return np.random.default_rng(n + {helper}).bytes(100_000)
        @casstore.Store(sys.argv[1]).cached
        def f(n): return helper(n + {function})
        @casstore.Store(sys.argv[1]).cached
        def g(n): return helper(n + {function} + 50)
        print(len([f(n) for n in range({calls})]), g.map(range(2)).built)
    """

    def run(calls, **edits):
        text = job.format(**{"helper": 0, "function": 0, "calls": calls, **edits})
        Path("job.py").write_text("import sys, casstore, numpy as np\nif True:" + text)
        return python("import runpy; runpy.run_path('job.py', run_name='__main__')", store.root)

    store.cached(noise)(0, 100_000 + 1)
    run(3)
    run(2, **{edited: 100})
    assert {each.why for each in store.gc().evicted} == {SUPERSEDED}
    older = store.gc(older_code=True, dry_run=True).evicted
    assert sorted(each.name for each in older if "/" not in each.name) == ["f", "f", "g"]
    assert {it.key for it in store.gc(max_size=650_000).evicted} == {it.key for it in older}
    assert run(2, **{edited: 100}) == "2 0" and len(store.refs()) == 5


def test_a_disk_that_is_nearly_full_gets_one_message(store, monkeypatch, warnings):  # noqa: F811
    status = os.statvfs(store.root)
    full = os.statvfs_result((*status[:3], 1000, 1000, *status[5:]))
    monkeypatch.setattr(keeper.os, "statvfs", lambda _: full)
    flood(store, 3)
    [message] = warnings()
    assert f"run `casstore --store {store.root} gc --older-code`" in message


@pytest.mark.parametrize("name", ["log", "size"])
@pytest.mark.parametrize("junk", [b"", b"\xff" * 24, b'\n[["used",1]]\n[[[]]]\n7\n[["hits","f'])
def test_damage_to_the_log_or_the_gauge_costs_nothing(bounded, name, junk):
    flood(bounded, 2)
    (bounded.root / "uses" / name).write_bytes(junk)
    assert max(flood(bounded, 18)) <= 8 * MB and bounded.stats()[0].builds >= 16


def test_a_folder_that_keeps_only_its_notes_and_a_removed_item_are_gone(bounded, here):  # noqa: F811
    @bounded.cached
    def parsed(folder: File):
        return noise(len(os.listdir(folder)))

    (here / "raw").mkdir()
    for name in (".gitkeep", "README", "data"):
        (here / "raw" / name).touch()
    parsed("raw")
    bounded.cached("derived")(lambda it: noise(it["n"])).map([bounded.publish("source", {"n": 7})])
    (here / "raw/data").unlink()
    bounded.remove("source")
    flood(bounded)
    assert {ref.name for ref in bounded.refs()} == {"parsed", "derived", "flood"}


def test_a_refreshed_result_stays_while_a_mirror_may_have_the_old_one(tmp_path):
    def drawn():
        return np.random.default_rng().bytes(MB)

    Store(tmp_path / "theirs", push_to=tmp_path / "team").cached(drawn)()
    store = Store(tmp_path / "mine", mirrors=[tmp_path / "team"], max_size=4 * MB, durable=False)
    new = store.cached(drawn).refresh()
    flood(store, 16)
    assert store.cached(drawn)() == new


def test_small_results_count_with_their_blocks_and_rows(tmp_path):
    store = Store(tmp_path / "store", max_size=3 * MB, durable=False)
    f = store.cached(noise)
    for n in range(500):
        f(n, 10)
    size_of(store)
    room = sum(path.stat().st_size + 2048 for path in store.root.rglob("*") if path.is_file())
    assert room <= 3.3 * MB and f.explain(499, 10).hit
