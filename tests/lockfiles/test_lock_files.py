"""A run records what it used, and a later one gets the same bytes."""

import contextlib
import json
import os
import pickle
import subprocess
import sys

import pytest

import casstore
from casstore.lockfiles import lockfile, recording
from tests.kit import never, python, running
from tests.mirror.conftest import kinds

JOB = """
import sys, numpy as np, casstore
store = casstore.Store(sys.argv[1], mirrors=[sys.argv[2]], push_to=sys.argv[3])
FACTOR = 2

@store.cached("inner")
def inner(n):
    return np.arange(n) * FACTOR

@store.cached("tokens")
def tokens(n, text: casstore.File):
    return inner(n) + len(open(text).read())

@store.cached("shard")
def shard(n):
    return np.full(20_000 if n == 1 else 2, n * FACTOR)

@store.cached("lines")
def lines():
    yield from range(FACTOR)

print(store.get("config")["v"], store.get_or_build("built", {}, lambda: {"v": FACTOR})["v"])
print(tokens(3, "text"), tokens(1, "text"), [int(each[0]) for each in shard.map(range(3))])
print(shard(2), list(lines()))
"""


@pytest.fixture
def job(here, tmp_path, url):
    (here / "text").write_text("four")
    casstore.Store(tmp_path / "admin", push_to=url).publish("config", {"v": "first"})

    def run(store, code=JOB, push=True, **variables):
        (here / "job.py").write_text(code)
        settings = [f"CASSTORE_{name.upper()}={value}" for name, value in variables.items()]
        command = ["env", *settings, sys.executable, "job.py", tmp_path / store, url, url * push]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.stdout if done.returncode == 0 else done.stderr.splitlines()[-1]

    return run


@pytest.mark.parametrize("url", kinds("folder", "s3"), indirect=True)
def test_a_lock_gives_the_same_bytes_after_overwrites_edits_and_expiry(job, here, host, url):
    output, lock = job("first", record="run.lock"), here / "run.lock"
    assert output == "first 2\n[4 6 8] [4] [0, 2, 4]\n[4 4] [0, 1]\n"
    lines = [json.loads(line) for line in lock.read_text().splitlines()[1:]]
    assert [line["name"] for line in lines] == [
        *("built", "config", "lines", "shard", "shard", "tokens", "tokens")
    ]
    assert lines[-1]["about"].startswith("n=3, text=<file ")
    assert job("warm", push=False, record="again.lock") == output
    assert (here / "again.lock").read_text() == lock.read_text()

    mirror, edited = casstore.Mirror(url), JOB.replace("FACTOR = 2", "FACTOR = 3")
    host(push_to=url).publish("config", {"v": "second"}, overwrite=True)
    (offline := host()).pull(url, lock=lock)
    mirror.pin(lock=lock)
    mirror.expire(older_than=0)
    mirror.prune(grace=0)
    assert job("later", edited, push=False, lock=lock) == output

    mirror.unpin(lock=lock)
    mirror.expire()
    assert mirror.prune(grace=0).kept_bytes < 1000
    assert "for config, and that is gone" in job("too late", push=False, lock=lock)
    offline.gc(keep_history=0)
    assert job(offline.root.name, edited, push=False, lock=lock) == output
    assert "tokens (n=4, text=" in job(offline.root.name, JOB.replace("(3, ", "(4, "), lock=lock)


@pytest.fixture
def lock(store, tmp_path):
    store.publish("a", {"v": 1}, {"n": 1})
    casstore.Store(store.root, record=tmp_path / "run.lock").get("a", {"n": 1})
    return tmp_path / "run.lock"


def test_nothing_else_is_looked_up_or_built_under_a_lock(store, lock):
    store.publish("b", {})
    locked = pickle.loads(pickle.dumps(casstore.Store(store.root, lock=lock)))
    for attempt in (
        lambda: locked.get("b"),
        lambda: locked.get_or_build("a", {"n": 2}, never),
        lambda: locked.cached("f")(never)(),
        lambda: locked.cached("f")(lambda n: never()).map([1]),
        lambda: locked.run("c", ["false"]),
    ):
        with pytest.raises(casstore.Miss, match="is not in the lock file"):
            attempt()
    assert "not in the lock file" in locked.explain("b").reason
    assert "as the lock file says" in locked.explain("a", {"n": 1}).reason


def test_a_pinned_lock_outlives_overwriting_removal_and_gc(store, lock):
    locked = casstore.Store(store.root, lock=lock)
    store.publish("a", {"v": 2}, {"n": 1}, overwrite=True)
    store.pin(lock=lock)
    store.remove("a", {"n": 1})
    store.gc(max_size=0, keep_history=0)
    with locked.get("a", {"n": 1}) as artifact:
        assert (artifact["v"], artifact.name, artifact.provenance.how) == (1, "a", "publish")
    assert store.refs() == []
    store.unpin(lock=lock)
    store.gc()
    with pytest.raises(casstore.Miss, match=r"are gone: a@"):
        store.pin(lock=lock)


@pytest.mark.parametrize("where", ["store", "mirror"])
def test_unpinning_a_run_leaves_another_that_shares_a_version(store, lock, tmp_path, where):
    store.publish("b", {"v": 2})
    recorder = casstore.Store(store.root, record=(other := tmp_path / "other.lock"))
    shared, own = recorder.get("a", {"n": 1}).id, recorder.get("b").id
    store.push(tmp_path / "m")
    keeper = store if where == "store" else casstore.Mirror(tmp_path / "m")
    keeper.pin(lock=lock)
    keeper.pin(lock=other)
    keeper.unpin(lock=other)
    with pytest.raises(casstore.Miss, match="pinned, but not by this lock file"):
        keeper.unpin(lock=other)

    keeper.remove("a", {"n": 1})
    keeper.remove("b")
    if keeper is store:
        store.gc(keep_history=0)
    else:
        keeper.prune(grace=0)
        store = casstore.Store(tmp_path / "reader", mirrors=[keeper.url])
    assert store.artifact(shared)["v"] == 1
    with pytest.raises(casstore.Miss):
        store.artifact(own)


def test_a_pull_gives_the_version_its_ref_unless_that_is_taken(store, host, lock, tmp_path):
    store.push(tmp_path / "m")
    fresh, taken = host(), host()
    taken.publish("a", {"v": "mine"}, {"n": 1})
    assert [each.pull(tmp_path / "m", lock=lock).refs for each in (fresh, taken, fresh)] == [
        1,
        1,
        0,
    ]
    taken.gc()
    assert [each.get("a", {"n": 1})["v"] for each in (fresh, taken)] == [1, "mine"]
    assert casstore.Store(taken.root, lock=lock).get("a", {"n": 1})["v"] == 1


def test_many_ranks_write_one_file(store, tmp_path):
    with store.transaction() as transaction:
        for n in range(40):
            transaction.publish(f"ref/{n:02}", {"n": n})
    code = """
        store = casstore.Store(sys.argv[1], record=sys.argv[2])
        for n in [0, *range(int(sys.argv[3]), 40, 4)]:
            store.get(f"ref/{n:02}")
    """
    (folder := tmp_path / "locks").mkdir()
    with contextlib.ExitStack() as stack:
        ranks = [stack.enter_context(running(code, store.root, folder / "l", n)) for n in range(4)]
        assert [rank.wait() for rank in ranks] == [0] * 4
    (path,) = folder.iterdir()
    lines = [json.loads(line) for line in path.read_text().splitlines()[1:]]
    assert [(line["name"], line["id"]) for line in lines] == [(r.name, r.id) for r in store.refs()]


def test_a_later_run_replaces_a_line_and_one_run_with_two_versions_is_refused(store, lock):
    code = "casstore.Store(sys.argv[1], record=sys.argv[2]).get('a', {'n': 1})"
    store.publish("a", {"v": 2}, {"n": 1}, overwrite=True)
    with running(code, store.root, lock) as later:
        assert later.wait() == 0
    assert casstore.Store(store.root, lock=lock).get("a", {"n": 1})["v"] == 2
    store.publish("a", {"v": 3}, {"n": 1}, overwrite=True)
    casstore.Store(store.root, record=lock).get("a", {"n": 1})
    with pytest.raises(casstore.Miss, match="has 2 versions of a@"):
        casstore.Store(store.root, lock=lock).get("a", {"n": 1})


def test_a_lock_file_survives_an_editor_and_a_bad_one_is_named(store, lock, tmp_path):
    text = lock.read_text()
    lock.write_bytes(f"\ufeff{text}\n\n{text}".replace("\n", " \r\n").encode("utf-16-le"))
    assert casstore.Store(store.root, lock=lock).get("a", {"n": 1})["v"] == 1
    for bad, why in {
        f"{text}<<<<<<< HEAD\n": "line 3 .* is a merge conflict",
        text[:-20]: "line 2 .* is malformed",
        "my notes\n": "is not a lock file",
        text.replace('"format": 1', '"format": 2'): "newer format",
    }.items():
        lock.write_text(bad)
        for option in ("lock", "record"):
            store.publish("b", {"v": bad}, overwrite=True)
            with pytest.raises(casstore.Error, match=why):
                casstore.Store(store.root, **{option: lock}).get("b")
        assert lock.read_text() == bad
    for option in ("lock", "record", "trust", "sign_with"):
        with pytest.raises(casstore.InvalidInput, match=f"{option} is set to .*typo"):
            casstore.Store(store.root, **{option: tmp_path / "typo/file"})


def test_a_file_that_is_deleted_and_recorded_again_lacks_nothing(store, tmp_path):
    recorder, texts = casstore.Store(store.root, record=(lock := tmp_path / "run.lock")), []
    for _ in range(2):
        for name in "abab":
            store.publish(name, {"v": name}), recorder.get(name)
        texts.append(lock.read_text())
        lock.unlink()
    assert texts[0] == texts[1]


def test_each_rank_of_a_later_run_replaces_its_lines(store, lock):
    store.publish("a", {"v": 2}, {"n": 1}, overwrite=True)
    store.publish("b", {})
    code = """
        store = casstore.Store(sys.argv[1], record=sys.argv[2])
        if (rank := os.fork()) == 0:
            store.get("b")
            os._exit(0)
        os.waitpid(rank, 0)
        store.get("a", {"n": 1})
    """
    with running("        import os" + code, store.root, lock) as later:
        assert later.wait() == 0
    assert casstore.Store(store.root, lock=lock).get("a", {"n": 1})["v"] == 2


def inverse(n):
    return 1 / n


def test_a_locked_map_reports_the_failed_items_of_the_run(store, tmp_path):
    lock = tmp_path / "run.lock"
    casstore.Store(store.root, record=lock).cached(inverse).map([1, 0, 2], errors="skip")
    locked = casstore.Store(store.root, lock=lock).cached(inverse)
    results = locked.map([1, 0, 2], errors="skip")
    assert (list(results), [(f.index, f.item) for f in results.failures]) == ([1, 0.5], [(1, 0)])
    with pytest.raises(casstore.ItemsFailed, match="failed in the recorded run"):
        locked.map([1, 0, 2])


def test_the_command_line_finds_a_name_through_the_lock(store, lock, cli):
    store.pin(lock=lock)
    store.remove("a", {"n": 1})
    store.publish("a", {"v": 2}, {"n": 2})
    cli.options["env"]["CASSTORE_LOCK"] = str(lock)
    assert cli("cat", "a", "v") == "1"


def test_a_pinned_item_of_a_map_outlives_gc(store, tmp_path):
    lock = tmp_path / "run.lock"
    store.cached(inverse).map([1, 2])
    casstore.Store(store.root, record=lock).cached(inverse)(2)
    store.pin(lock=lock)
    store.gc(older_than=0, max_size=0, keep_history=0)
    assert casstore.Store(store.root, lock=lock).cached(inverse)(2) == 0.5


# Long files

RECORDING = """
from casstore.lockfiles.lockfile import Locked
from casstore.lockfiles.recording import begin, record
begin(sys.argv[1])
def use(numbers, version="a"):
    for n in numbers:
        record(sys.argv[1], Locked(f"ref/{n:04}", "é", version * 64, f"{n:064}"), 60)
"""


def entry(n, version="a"):
    return lockfile.Locked(f"ref/{n:04}", "é", version * 64, f"{n:064}")


@pytest.fixture
def long_lock(tmp_path):
    """An earlier run has left it."""
    (path := tmp_path / "long.lock").write_text(lockfile.text_of(map(entry, range(0, 300, 2))))
    os.utime(path, (1, 1))
    return path


def test_ranks_that_take_turns_at_a_long_file_parse_each_line_a_few_times(long_lock, monkeypatch):
    parsed, parse, inode = [], lockfile.parsed, long_lock.stat().st_ino
    monkeypatch.setattr(lockfile, "parsed", lambda line: parsed.append(line) or parse(line))
    ranks = str(long_lock), f"{long_lock.parent}/./{long_lock.name}"  # each name is known apart
    for rank in ranks:
        recording.begin(rank)
    for n in range(300):
        recording.record(ranks[n % 3 == 0], entry(n, "b"), 60)
        assert long_lock.stat().st_ino == inode
    assert len(parsed) < 6 * 300
    assert lockfile.read(ranks[0]) == [entry(n, "b") for n in range(300)]


def test_a_long_file_is_sorted_once_its_ranks_have_ended(long_lock):
    code = f"""{RECORDING}
import multiprocessing
fork = multiprocessing.get_context("fork")
ranks = [fork.Process(target=use, args=(range(n, 300, 4)[::-1], "b")) for n in range(4)]
[rank.start() for rank in ranks], [rank.join() for rank in ranks]
"""
    python(code, long_lock)
    assert long_lock.read_text() == lockfile.text_of(entry(n, "b") for n in range(300))


def test_a_kill_at_any_byte_of_a_line_leaves_the_old_version_or_the_new(long_lock):
    with running(f"{RECORDING}use([1]), use([2], 'b'), os.kill(os.getpid(), 9)", long_lock) as run:
        assert run.wait() == -9
    whole, old = long_lock.read_bytes(), {entry(1), *map(entry, range(0, 300, 2))}
    assert set(lockfile.read(str(long_lock))) == old - {entry(2)} | {entry(2, "b")}
    start = whole.rindex(b"\n", 0, -1) + 1
    for end in (start + 1, start + 2, start + 3, start + 200, len(whole) - 2):
        long_lock.write_bytes(whole[:end])
        assert set(lockfile.read(str(long_lock))) == old
    python(f"{RECORDING}use([3, 5])", long_lock)
    assert long_lock.read_text() == lockfile.text_of([*old, entry(3), entry(5)])


def test_a_long_file_that_is_changed_during_a_run_is_read_again(long_lock):
    recording.record(path := str(long_lock), entry(1), 60)
    others = [entry(n) for n in range(1000, 1200)]
    for encoding in ("utf-8", "utf-16"):
        long_lock.write_text(lockfile.text_of(others), encoding)
        recording.record(path, entry(1), 60)
        assert set(lockfile.read(path)) == {entry(1), *others}
