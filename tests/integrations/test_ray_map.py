"""`map` on a Ray cluster of two worker nodes, with real S3 as the mirror."""

import linecache
import os
import threading
import time

import numpy as np
import pytest
import ray

import casstore
from casstore.integrations.ray import executor

from . import ray_launcher
from .kit import wait_until

SIZE = 100_000


@pytest.fixture(scope="module")
def cluster(s3_server):
    with ray_launcher.launch(2, s3_server.environment()) as running:
        yield running


def defined_in_a_cell(store, source):
    """Return a cached function that no worker can import, or find the source of."""
    name = f"<cell {hash(source)}>"
    linecache.cache[name] = len(source), None, source.splitlines(keepends=True), name
    scope = {"__name__": "__main__", "store": store, "np": np, "os": os, "time": time}
    exec(compile(source, name, "exec"), scope)
    return scope["shard"]


CELL = f"""
def helper(n):
    return np.full({SIZE}, n)

@store.cached(ignore=["log", "env:CASSTORE_DIR"])
def shard(n, log):
    if n == -1:
        raise ValueError("no such shard")
    if n == -2:
        os._exit(1)
    open(f"{{log}}/{{n}} {{os.path.basename(os.environ['CASSTORE_DIR'])}}", "w").close()
    time.sleep(0.3)
    return helper(n)
"""


@pytest.fixture
def log(tmp_path):
    (folder := tmp_path / "log").mkdir()
    return folder


def stored_bytes(store):
    return sum(path.stat().st_size for path in store.root.glob("objects/*/*"))


def test_failures_are_reported_by_item(cluster, s3, tmp_path, log):
    store = casstore.Store(tmp_path / "driver", push_to=s3.url, claim_timeout=2)
    shard = defined_in_a_cell(store, CELL)
    results = shard.map([0, -1, -2, 3], {"log": str(log)}, executor=executor(), errors="skip")
    assert [each[0] for each in results] == [0, 3]
    raised, died = results.failures
    assert "no such shard" in raised.traceback and "worker died" in died.error


BATCHED = """
@store.cached
def shard(numbers):
    time.sleep(600 * (5 in numbers))
    return [(n, len(numbers)) for n in numbers]
"""


def test_batches_are_computed_on_the_workers_and_a_timeout_fails_one_item(cluster, s3, tmp_path):
    store = casstore.Store(tmp_path / "driver", push_to=s3.url, claim_timeout=2)
    results = defined_in_a_cell(store, BATCHED).map(
        range(12), executor=executor(), batch_size=4, timeout=3, errors="skip"
    )
    assert list(results) == [(n, 1 if n // 4 == 1 else 4) for n in range(12) if n != 5]
    assert "longer than timeout" in results.failures[0].error


def test_a_node_that_is_killed_loses_nothing_and_no_result_passes_through_the_driver(
    cluster, s3, tmp_path, log
):
    def kill_a_node():
        wait_until(lambda: len(list(log.glob("* store1"))) >= 4)
        cluster.kill(1)

    store = casstore.Store(tmp_path / "driver", push_to=s3.url, claim_timeout=2)
    shard, killer = defined_in_a_cell(store, CELL), threading.Thread(target=kill_a_node)
    killer.start()
    results = shard.map(range(40), {"log": str(log)}, executor=executor())
    killer.join()
    nodes = [path.name.split()[1] for path in log.iterdir()]
    assert set(nodes) == {"store0", "store1"}
    assert len(nodes) <= 40 + 4  # those in flight on its two CPUs, and their last second
    wait_until(lambda: sum(node["Alive"] for node in ray.nodes()) == 2)
    assert stored_bytes(store) < SIZE * 8
    assert [(each[0], len(each)) for each in results] == [(n, SIZE) for n in range(40)]

    reader = casstore.Store(tmp_path / "reader", mirrors=[s3.url], no_build=True)
    assert defined_in_a_cell(reader, CELL).map(range(40), {"log": ""}).id == results.id
    assert [ref.name for ref in casstore.Mirror(s3.url).refs()] == ["shard"]
