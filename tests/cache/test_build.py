import concurrent.futures
import contextlib
import logging
import os
import signal
import threading
import time

import numpy as np
import pytest

import casstore
from tests.kit import eventually, never, running

STALLED_BUILDER = """
    def build(stage):
        stage.array("first", 10**6, "i8")[:] = 1
        stage.array("second", 10**6, "i8")[:1000] = 1
        if not os.fork():
            print(os.getpid(), flush=True)  # by now it has closed its copies of the locks
            time.sleep(120)
            os._exit(0)
        time.sleep(120)
    casstore.Store(sys.argv[1]).get_or_build("a", {}, build, staged=True)
"""


@contextlib.contextmanager
def stalled_builder(store):
    """In mid-write, with a forked worker that outlives it."""
    with running(STALLED_BUILDER, store.root) as builder:
        worker = int(builder.stdout.readline())
        try:
            yield builder
        finally:
            os.kill(worker, signal.SIGKILL)


def test_of_many_processes_and_threads_one_builds(store, tmp_path):
    code = """
        from concurrent.futures import ThreadPoolExecutor
        def build():
            with open(sys.argv[2], "a") as log:
                log.write("built\\n")
            time.sleep(0.3)
            return {"v": os.urandom(8)}
        store = casstore.Store(sys.argv[1])
        print(flush=True), input()
        print(*ThreadPoolExecutor(4).map(lambda _: store.get_or_build("a", {}, build).id, range(4)))
    """
    with contextlib.ExitStack() as stack:
        children = [
            stack.enter_context(running(code, store.root, tmp_path / "log")) for _ in range(4)
        ]
        for child in children:
            child.stdout.readline()
        for child in children:
            print(file=child.stdin, flush=True)
        ids = [id for child in children for id in child.stdout.readline().split()]
    assert ids == [store.get("a", {}).id] * 16
    assert (tmp_path / "log").read_text() == "built\n"


@pytest.mark.parametrize("death", [signal.SIGKILL, signal.SIGINT])
def test_a_waiter_names_the_builder_and_takes_over_when_it_dies(store, caplog, death):
    with concurrent.futures.ThreadPoolExecutor(1) as pool, stalled_builder(store) as builder:
        waiter = pool.submit(store.get_or_build, "a", {}, lambda: {"v": "mine"})
        eventually(lambda: f"waiting for pid {builder.pid}" in caplog.text)
        builder.send_signal(death)
        assert dict(waiter.result(60)) == {"v": "mine"}


def test_a_builder_killed_in_its_second_array_leaves_a_miss_and_garbage_that_gc_frees(store):
    with stalled_builder(store) as builder:
        assert store.gc().freed_bytes == 0
        builder.kill()
        builder.wait()
        with pytest.raises(casstore.Miss):
            store.get("a", {})
        assert store.gc().freed_bytes > 16 * 10**6
    assert list((store.root / "staging").iterdir()) == []


def test_a_wait_can_time_out(store):
    with stalled_builder(store) as builder, pytest.raises(casstore.Timeout, match=str(builder.pid)):
        store.get_or_build("a", {}, never, timeout=0.1)


def test_with_the_lock_broken_the_first_to_publish_wins(store):
    def build():
        store.publish("a", {"v": "first"}, {})
        return {"v": "second"}

    assert store.get_or_build("a", {}, build)["v"] == "first"


def test_a_build_may_ask_for_another_key_but_not_for_its_own(store):
    def inner():
        return dict(store.get_or_build("a", {"n": 2}, lambda: {"v": 2}))

    def itself():
        return store.get_or_build("a", {"n": 3}, itself)

    assert store.get_or_build("a", {"n": 1}, inner)["v"] == 2
    with pytest.raises(casstore.InvalidInput, match="itself"):
        itself()


def test_a_builders_own_error_reaches_the_caller_and_frees_the_lock(store):
    with pytest.raises(FileNotFoundError) as raised:
        store.get_or_build("a", {}, lambda: os.stat("/no/such/file"))
    assert not isinstance(raised.value, casstore.Error)
    assert store.get_or_build("a", {}, lambda: {"v": 1}, timeout=0)["v"] == 1


def test_a_build_that_mutates_its_config_is_published_under_the_original(store):
    config = {"sizes": [1]}
    store.get_or_build("a", config, lambda: {"v": config["sizes"].append(2)})
    assert [ref.description for ref in store.refs()] == [{"sizes": [1]}]


@pytest.mark.parametrize("final", ["new", "old"], ids=["changed", "changed back"])
def test_a_source_that_changes_during_the_build_is_not_published(store, tmp_path, final):
    (path := tmp_path / "corpus").write_text("old")

    def build():
        path.write_text("new")
        path.write_text(final)
        return {"v": "new"}

    with pytest.raises(casstore.SourceChanged, match="corpus"):
        store.get_or_build("a", {"corpus": casstore.File(path)}, build)
    assert store.refs() == []


def test_a_chmod_during_the_build_does_not_cost_the_build(store, tmp_path):
    (path := tmp_path / "corpus").write_text("old")
    assert (
        store.get_or_build("a", casstore.File(path), lambda: {"v": path.chmod(0o600)})["v"] is None
    )


def test_no_build_mode_fails_fast_with_the_explanation(store, monkeypatch):
    store.publish("a", {"v": 1}, {"seq_len": 2048})
    monkeypatch.setenv("CASSTORE_NO_BUILD", "1")
    assert store.get_or_build("a", {"seq_len": 2048}, never)["v"] == 1
    with pytest.raises(casstore.Miss, match="seq_len: 2048 → 4096"):
        store.get_or_build("a", {"seq_len": 4096}, never)


@pytest.mark.parametrize("staged", [False, True])
def test_check_mode_names_the_members_that_differ(store, staged):
    checking = casstore.Store(store.root, check=True)
    for name, noise in (("steady", lambda: 1), ("noisy", time.time_ns)):
        checking.get_or_build(
            name, {}, lambda *_, noise=noise: {"x": np.ones(2), "order": noise()}, staged=staged
        )
    checking.get_or_build("steady", {}, lambda *_: {"x": np.ones(2), "order": 1}, staged=staged)
    with pytest.raises(casstore.Nondeterministic) as raised:
        checking.get_or_build("noisy", {}, lambda *_: {"x": np.ones(2), "order": 0}, staged=staged)
    assert raised.value.members == ("order",)


def test_a_rebuild_logs_why(store, caplog):
    store.publish("a", {}, {"seq_len": 2048})
    with caplog.at_level(logging.INFO, "casstore"):
        store.get_or_build("a", {"seq_len": 4096}, dict)
    assert "seq_len: 2048 → 4096" in caplog.text


@pytest.mark.filterwarnings("ignore:.*fork")
def test_parent_and_child_both_work_after_forks_while_a_thread_holds_locks(store):
    stop = threading.Event()

    def churn():
        while not stop.is_set():
            store.get_or_build("busy", {"n": time.time_ns()}, lambda: {"v": 1})

    store.get_or_build("child", {"n": -1}, lambda: {"v": -1})["v"]
    thread = threading.Thread(target=churn)
    thread.start()
    try:
        for n in range(20):
            if not (pid := os.fork()):
                try:
                    os._exit(store.get_or_build("child", {"n": n}, lambda n=n: {"v": n})["v"] != n)
                finally:
                    os._exit(2)
            assert os.waitpid(pid, 0)[1] == 0
    finally:
        stop.set()
        thread.join()
    assert len(store.refs("child")) == 21
    assert store.verify().ok
