"""`map` on a real Dask cluster, which has more workers than this host has cores."""

import os
import signal
import time

import pytest

from tests.kit import eventually

distributed = pytest.importorskip("distributed")

THREADS = 2 * (os.cpu_count() or 1) + 2


@pytest.fixture(scope="module")
def client():
    with (
        distributed.LocalCluster(
            n_workers=2,
            threads_per_worker=THREADS // 2,
            host="127.0.0.1",
            dashboard_address="127.0.0.1:0",
        ) as cluster,
        distributed.Client(cluster) as client,
    ):
        yield client


def meet(n, folder):
    """Ends only once so many calls are running at the same time."""
    open(f"{folder}/{n}", "w").close()
    eventually(lambda: len(os.listdir(folder)) >= THREADS)
    return n


def fragile(numbers, folder):
    if 13 in numbers and not os.listdir(folder):
        open(f"{folder}/killed", "w").close()
        os.kill(os.getpid(), signal.SIGKILL)
    time.sleep(0.01)
    return [n * n for n in numbers]


def test_a_map_keeps_every_thread_of_the_cluster_busy(store, client, tmp_path):
    (folder := tmp_path / "running").mkdir()
    f, items = store.cached(ignore=["folder"])(meet), range(3 * THREADS)
    results = f.map(items, {"folder": str(folder)}, executor=client.get_executor())
    assert list(results) == list(items)
    assert f.map(items, {"folder": str(folder)}).built == 0


def test_a_worker_that_is_killed_costs_no_item(store, client, tmp_path):
    (folder := tmp_path / "marks").mkdir()
    f, kwargs = store.cached(ignore=["folder"])(fragile), {"folder": str(folder)}
    results = f.map(range(200), kwargs, executor=client.get_executor(), batch_size=4)
    assert list(results) == [n * n for n in range(200)] and os.listdir(folder) == ["killed"]
    assert f.map(range(200), kwargs, batch_size=4).built == 0


def test_an_item_that_kills_every_worker_fails_alone(store):
    def deadly(n):
        time.sleep(0.5)  # so that the next item is sent to this worker too
        return n if n != 1 else os.kill(os.getpid(), signal.SIGKILL)

    import dask

    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 0}),
        distributed.Client(
            n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as client,
    ):
        results = store.cached(deadly).map(range(3), executor=client.get_executor(), errors="skip")
    assert (list(results), [each.item for each in results.failures]) == ([0, 2], [1])
