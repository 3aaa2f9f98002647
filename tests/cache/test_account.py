"""What the cache says of itself: its counts, and why it has built."""

import os
import pty
import subprocess
import sys
import time
from pathlib import Path

import pytest

from casstore import File, Store
from casstore.cache import account
from casstore.core.stats import last_build
from casstore.local import uses
from tests.kit import fingerprint, python


def slow(n, seconds=0.2):
    time.sleep(seconds)
    return n


def counts(store):
    return {each.name: (each.hits, each.builds) for each in store.stats()}


def test_stats_count_calls_items_commands_and_described_builds(store):
    f = store.cached(slow)
    for _ in range(3):
        f(1)
        store.cached("items")(slow).map(range(4), {"seconds": 0.05})
        store.get_or_build("described", 1, lambda: {"v": 1})
        store.run("command", ["sh", "-c", 'echo > "$CASSTORE_OUT/x"'])
    f.explain(1)
    assert counts(store) == {
        "slow": (2, 1),
        "items": (8, 4),
        "described": (2, 1),
        "command": (2, 1),
    }
    [found] = store.stats("sl")
    built = store.get("slow", f.describe(1)).provenance.seconds
    assert found.seconds_saved < 2 * built and found.size == store.usage("slow").names[0].size


@pytest.mark.parametrize("use", ["call", "item", "map"])
@pytest.mark.parametrize("where", ["store", "mirror"])
def test_a_hit_saves_the_time_of_its_build(tmp_path, monkeypatch, use, where):
    builder = Store(tmp_path / "store", push_to=tmp_path / "team")
    user = builder if where == "store" else Store(tmp_path / "user", mirrors=[tmp_path / "team"])
    builder.cached(slow)(1) if use == "call" else builder.cached(slow).map([1, 2])
    saved = []
    monkeypatch.setattr(account.Account, "hit", lambda _, __, seconds: saved.append(seconds))
    user.cached(slow).map([1]) if use == "map" else user.cached(slow)(1)
    assert len(saved) == 1 and saved[0] >= 0.19


def test_processes_add_up_and_a_fork_does_not_count_its_parents_hits(store):
    code = """
        f = casstore.Store(sys.argv[1]).cached("f")(lambda n: n)
        for _ in range(50):
            f(1)
        if not os.fork():
            f(1)
            sys.exit()
        os.wait()
    """
    for _ in range(2):
        python(code, store.root)
    assert counts(store) == {"f": (101, 1)}


def test_a_read_only_store_hits_and_writes_nothing(store):
    store.cached(slow)(1, 0)
    before = fingerprint(store.root)
    assert Store(store.root, readonly=True).cached(slow)(1, 0) == 1
    assert counts(store) == {"slow": (0, 1)} and fingerprint(store.root) == before


def test_the_log_is_folded_and_loses_no_count(store, monkeypatch):
    monkeypatch.setattr(uses, "_LARGEST", 2000)
    monkeypatch.setattr(uses, "_AT_ONCE", 10**6)
    f = store.cached(slow)
    for _ in range(200):
        f(1, 0)
    assert counts(store) == {"slow": (199, 1)} and (store.root / "uses/log").stat().st_size < 4000


def test_each_build_has_its_reason_and_stats_the_usual_one(store, here, monkeypatch):
    monkeypatch.setattr(account, "_BURST", 60)

    @store.cached(max_age="1h")
    def read(path: File, threshold=0.5):
        return Path(path).read_text()

    def reason(call, *args):
        call("a", *args)
        return last_build(store._resolver, "read").reason

    Path("a").write_text("0")
    assert reason(read) == "nothing has been published under that name"
    assert reason(read, 0.7) == "threshold: 0.5 → 0.7"
    assert reason(read.refresh) == "a refresh was asked for"
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + 4000)
    assert reason(read).startswith("it has expired (it is 4,0")
    store.gc(max_size=0)
    assert reason(read).startswith("it was evicted by gc")
    for text in ("1", "22"):
        Path("a").write_text(text)
        assert reason(read) == "path: content changed"
    assert store.stats()[0].reason == "path changed"


def test_only_a_terminal_is_told_why_a_slow_step_is_built_again(store, here):
    def run(body, slow, stderr):
        Path("job.py").write_text(
            "import time, casstore, casstore.cache.account as account\n"
            f"account._SLOW = {slow}\n"
            f"@casstore.Store({str(store.root)!r}).cached\n"
            f"def step(): return time.sleep(0.01) or {body}\n"
            "step(), step()"
        )
        return subprocess.run([sys.executable, "job.py"], stderr=stderr, check=True).stderr

    ours, theirs = pty.openpty()
    run(1, 0.005, theirs)
    run(2, 60, theirs)
    assert run(3, 0.005, subprocess.PIPE) == b""
    run(4, 0.005, theirs)
    [line] = os.read(ours, 1000).decode().strip().splitlines()
    os.close(ours), os.close(theirs)
    assert line.startswith("rebuilding step (took ") and "): the function was edited" in line


def test_hits_that_cost_more_than_builds_are_mentioned_once(store, monkeypatch, warnings):
    monkeypatch.setattr(account, "_WASTE", 0.1)

    class SlowToDescribe:
        def __casstore_describe__(self):
            time.sleep(0.05)

    monkeypatch.setattr(account, "_seconds_to_build", lambda _: 0.001)
    f = store.cached("quick")(lambda value: 1)
    for _ in range(8):
        f(SlowToDescribe())
    [message] = warnings()
    assert message.startswith("quick: a hit takes") and "a build only 1.0 ms" in message
