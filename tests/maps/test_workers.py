"""Workers, failures, kills, and identical jobs that divide a map between them."""

import ctypes.util
import linecache
import multiprocessing
import os
import pickle
import pty
import signal
import subprocess
import sys
import threading
import time
import types
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import cloudpickle
import pytest

from casstore import ItemsFailed, Store
from casstore.maps import forking
from tests.kit import python
from tests.support.needs import need


def fragile(n, calls, how):
    calls.note(n)
    if n == 3 and how == "raise":
        raise ValueError("three")
    if n == 3 and how == "kill":
        os.kill(os.getpid(), signal.SIGKILL)
    if n == 3 and how == "real-time":
        os.kill(os.getpid(), signal.SIGRTMIN + 3)
    return iter(n for _ in ()) if n == 3 and how == "unstorable" else n * n


POOLS = {
    "alone": lambda: None,
    "threads": lambda: ThreadPoolExecutor(2),
    "spawned": lambda: ProcessPoolExecutor(2, multiprocessing.get_context("spawn")),
}


@pytest.mark.parametrize("worker_pool", [*POOLS, "forked"])
def test_a_failure_is_reported_by_item_and_only_that_runs_again(store, calls, worker_pool):
    cached, executor = store.cached(ignore=["how"])(fragile), POOLS.get(worker_pool, lambda: None)()
    options = {"executor": executor, "workers": 3 if worker_pool == "forked" else 1}
    try:
        with pytest.raises(ItemsFailed, match=r"item 1 \(3\): ValueError: three") as caught:
            cached.map(range(2, 40), {"calls": calls, "how": "raise"}, **options)
        [failure] = caught.value.failures
        assert (failure.index, failure.item, len(caught.value.results)) == (1, 3, 37)
        assert 'raise ValueError("three")' in failure.traceback
        assert calls.taken() == list(range(2, 40))
        results = cached.map(range(2, 40), {"calls": calls, "how": ""}, **options)
        assert (list(results), calls.taken()) == ([n * n for n in range(2, 40)], [3])
    finally:
        if executor:
            executor.shutdown()


@pytest.mark.parametrize(
    ("how", "error"),
    [("kill", "SIGKILL"), ("real-time", "killed by signal "), ("unstorable", "does not pickle")],
)
def test_a_worker_that_dies_fails_its_own_item_only(store, calls, how, error):
    results = store.cached(fragile).map(
        range(1100), {"calls": calls, "how": how}, workers=2, errors="skip"
    )
    [failure] = results.failures
    assert failure.index == 3 and error in failure.error
    assert list(results) == [n * n for n in range(1100) if n != 3]
    assert calls.taken().count(3) == 1
    assert not multiprocessing.active_children()


def test_an_executor_that_breaks_fails_the_items_that_it_cannot_run(store, calls):
    with POOLS["spawned"]() as executor:
        kwargs = {"calls": calls, "how": "kill"}
        results = store.cached(fragile).map(range(8), kwargs, executor=executor, errors="skip")
    assert 3 in [each.index for each in results.failures]
    assert len(results) + len(results.failures) == 8


JOB = """
import os, sys, time, casstore
store = eval(sys.argv[1], {"Store": casstore.Store, "pid": os.getpid()})

@store.cached(ignore=["gate", "file:calls"])
def work(n, gate):
    with open("calls", "a") as log:
        print(n, os.getpid(), file=log)
    while n in gate[1:] and len(open("calls").readlines()) < gate[0]:
        time.sleep(0.01)
    return [n, os.getpid()]

print(work.map(range(12), {"gate": eval(sys.argv[2])}, workers=int(sys.argv[3])).id)
"""


def start(store="Store('store')", gate=(0,), workers=1, **options):
    """The items in `gate[1:]` wait until `gate[0]` items have begun."""
    if not Path("job.py").exists():
        Path("job.py").write_text(JOB)
    command = [sys.executable, "job.py", store, repr(gate), str(workers)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, **options)


def begun():
    lines = Path("calls").read_text().splitlines() if Path("calls").exists() else []
    return [tuple(map(int, line.split())) for line in lines]


def wait_for(condition):
    end = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.02)


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


@pytest.mark.parametrize(
    "store",
    ["Store('store')", "Store(f'host{pid}', push_to='mirror')", "Store('shared', shared=True)"],
    ids=["one host", "push_to", "shared root"],
)
def test_identical_jobs_divide_the_items_and_end_with_the_same_results(here, store):
    jobs = [start(store, gate=(3, 0, 1)) for _ in range(3)]  # it takes all three to pass that gate
    ids = {job.communicate(timeout=100)[0] for job in jobs}
    assert [job.returncode for job in jobs] == [0] * 3
    assert len(ids) == 1
    assert sorted(n for n, _ in begun()) == list(range(12))
    assert len({pid for _, pid in begun()}) == 3


def test_a_job_takes_over_the_items_of_one_that_was_killed(here):
    first = start(gate=(99, 0))
    wait_for(begun)
    second = start()
    wait_for(lambda: len(begun()) == 12)
    first.kill()
    first.communicate()
    assert second.communicate(timeout=100)[0]
    assert [n for n, _ in begun()] == [*range(12), 0]


@pytest.mark.parametrize("workers", [1, 3])
@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["kill", "Ctrl-C"])
def test_a_run_that_is_ended_keeps_what_had_finished_and_leaves_no_process(here, number, workers):
    job = start(gate=(99, 11), workers=workers, start_new_session=True, stderr=subprocess.DEVNULL)
    wait_for(lambda: len(begun()) == 12)
    if (
        number == signal.SIGKILL or workers > 1
    ):  # the timer, and the other workers, may need a moment
        reader = Store("store")
        wait_for(lambda: committed(reader) == 11)
    os.killpg(job.pid, number) if number == signal.SIGINT else job.kill()
    job.communicate(timeout=100)
    wait_for(lambda: not any(is_running(pid) for _, pid in begun()))
    Path("calls").unlink()
    assert start().communicate(timeout=100)[0]
    assert [n for n, _ in begun()] == [11]


def committed(store):
    return sum(len(store.artifact(ref.id)["index"]) for ref in store.refs("work/.items/"))


def test_a_terminal_shows_the_progress(here):
    ours, theirs = pty.openpty()
    start(stderr=theirs).communicate(timeout=100)
    shown = os.read(ours, 1 << 16).decode()
    os.close(ours), os.close(theirs)
    assert "0 reused, 12 built, 0 failed, 0:00:00 left" in shown


def unpickled_and_called(data):
    function, args = pickle.loads(data)
    return function(*args)


class ByValue(ProcessPoolExecutor):
    """Sends functions as Ray, Dask and joblib do."""

    def submit(self, function, *args):
        return super().submit(unpickled_and_called, cloudpickle.dumps((function, args)))


CELL = """
import dataclasses
@dataclasses.dataclass
class Row:
    size: int = 1
def helper(n): return Row(n * 2)
@store.cached
def double(n): return helper(n)
"""


def test_a_notebooks_function_has_the_same_keys_in_a_worker_that_gets_it_by_value(
    store, monkeypatch
):
    lines, cell = CELL.splitlines(keepends=True), types.ModuleType("__main__")
    monkeypatch.setitem(linecache.cache, "<cell>", (len(CELL), None, lines, "<cell>"))
    cell.store = store
    with ByValue(1, multiprocessing.get_context("spawn")) as executor:
        executor.submit(int).result()
        monkeypatch.setitem(sys.modules, "__main__", cell)
        exec(compile(CELL, "<cell>", "exec"), vars(cell))
        assert list(cell.double.map([1, 2], executor=executor)) == [cell.Row(2), cell.Row(4)]


def square(n):
    return n * n


def test_what_only_a_workers_own_store_has_is_built_for_the_mirror(tmp_path, monkeypatch):
    Store(tmp_path / "node").cached(square).map(range(3))
    driver = Store(tmp_path / "driver", push_to=tmp_path / "mirror")
    with POOLS["spawned"]() as executor:
        with monkeypatch.context() as patch:
            patch.setenv("CASSTORE_DIR", str(tmp_path / "node"))
            list(executor.map(time.sleep, [0.5, 0.5]))
        assert list(driver.cached(square).map(range(4), executor=executor)) == [0, 1, 4, 9]


def test_a_map_goes_on_in_one_process_when_a_fork_waits_for_a_librarys_threads(store, warnings):
    import polars as pl

    @store.cached
    def groups(n):
        return pl.DataFrame({"n": range(200_000)}).group_by(pl.col("n") % n).len().height

    assert groups(2) == 2 and list(groups.map([3, 4, 5], workers=2)) == [3, 4, 5]
    assert ["in one process" in each for each in warnings()] == [True]
    assert not multiprocessing.active_children()
    assert os.getpid() not in store.cached("pid")(lambda n: os.getpid()).map([3, 4], workers=2)


def waiting(how, pool):
    if how == "the parent's pool":
        pool.submit(int).result()
    elif how == "a sleep":
        with ThreadPoolExecutor(1) as own:
            own.submit(time.sleep, 1).result()
    elif how == "a timer":
        threading.Timer(1, (done := threading.Event()).set).start()
        done.wait()
    else:
        threading.Event().wait(1)
    return os.getpid()


def test_only_a_wait_that_nothing_can_end_is_taken_for_a_deadlock(store, monkeypatch):
    need(forking._can_see_deadlocks(), "a /proc that shows system calls")
    monkeypatch.setattr(forking, "_DEADLOCK", 0.3)
    cached = store.cached(ignore=["pool"])(waiting)
    with ThreadPoolExecutor(1) as pool:
        pool.submit(int).result()
        hows = ["the parent's pool", "a sleep", "a timer", "a time limit"]
        pids = cached.map(hows, {"pool": pool}, workers=4)
    assert [pid == os.getpid() for pid in pids] == [True, False, False, False]


def test_where_a_deadlock_would_go_unseen_only_plain_python_and_numpy_are_forked(
    store, monkeypatch, warnings
):
    import polars as pl

    monkeypatch.setattr(forking, "Path", lambda _: Path("/no such folder"))
    pids = store.cached("polars")(lambda n: pl.Series([os.getpid()]).sum()).map([3, 4], workers=2)
    assert list(pids) == [os.getpid()] * 2 and "polars may have started" in warnings()[0]
    assert os.getpid() not in store.cached("pid")(lambda n: os.getpid()).map([3, 4], workers=2)


OPENMP = """
import ctypes, casstore, os

@casstore.Store("store").cached
def parallel(n):
    region = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: None)
    ctypes.CDLL("libgomp.so.1").GOMP_parallel(region, None, 0, 0)
    return os.getpid()

print(parallel(0) in parallel.map([1, 2], workers=2))
"""


def test_workers_still_work_once_openmp_has_started_its_threads(here, monkeypatch):
    need(ctypes.util.find_library("gomp"), "libgomp")
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    Path("job.py").write_text(OPENMP)
    assert python("import job") == "False"


@pytest.mark.parametrize("enabled", ["", "0"])
@pytest.mark.parametrize("seed", ["", "np.random.seed(0)"])
def test_forked_workers_do_not_repeat_each_others_draws(store, enabled, seed):
    code = f"""
        import numpy.random
        {seed}
        f = casstore.Store(sys.argv[1]).cached("f")(lambda n: np.random.random())
        print(len(set(f.map(range(16), workers=4))))
    """
    assert python(code, store.root, env=os.environ | {"CASSTORE_ENABLED": enabled}) == "16"
