"""`cache_size` bounds what a store keeps from remote mirrors."""

import contextlib
import os
import signal
import threading
import time

import numpy as np
import pytest

import casstore
from casstore.local import cache
from tests.kit import flip, python, running
from tests.mirror.samples import MiB, noise
from tests.rigs.settings import scaled
from tests.support.users import ALICE, BOB, TEAM, make_folder

SHARD = MiB + 1000


def shards(count):
    return {f"{n:03}": np.frombuffer(noise(SHARD, n), np.uint8) for n in range(count)}


def disk_use(root):
    """Count every block under a store's root, and a file that moves meanwhile only once."""
    blocks = {}
    for folder, _, names in os.walk(root):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(f"{folder}/{name}")
                blocks[status.st_ino] = status.st_blocks
    return 512 * sum(blocks.values())


def still_disk_use(root, processes):
    """A walk takes time, in which it could see both an evicted file and the one in its place."""
    for process in processes:
        process.send_signal(signal.SIGSTOP)
    try:
        return disk_use(root)
    finally:
        for process in processes:
            process.send_signal(signal.SIGCONT)


READERS = {
    "members": "artifact[name]",
    "lazy": "artifact.lazy(name)[:]",
    "stream": "np.load(artifact.stream(name))",
}


@pytest.mark.parametrize("reader", READERS)
def test_processes_stream_ten_times_the_bound_and_stay_within_it(host, nginx, reader):
    bound, values = 12 * MiB, shards(120)
    mirror = casstore.Mirror(nginx.folder).create(packed=True)
    host(push_to=mirror.url, durable=False).publish("a", values)
    root = host().root
    code = f"""
        store = casstore.Store(sys.argv[1], mirrors=[sys.argv[2]], cache_size={bound})
        artifact = store.get("a")
        names = np.random.default_rng(os.getpid()).permutation(list(artifact)).tolist()
        print(sum(int({READERS[reader]}.sum()) for name in names))
    """
    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(running(code, root, nginx.url)) for _ in range(4)]
        peak = 0
        while any(each.poll() is None for each in readers):
            peak = max(peak, still_disk_use(root, readers))
            time.sleep(scaled(0.02, 0.02, brief=0.06))  # the readers stand still for each walk
        sums = {each.stdout.read() for each in readers}
    assert sums == {f"{sum(int(shard.sum()) for shard in values.values())}\n"}
    assert 0.5 * bound < peak < 1.1 * bound


@pytest.mark.parametrize("reader", READERS)
def test_a_second_epoch_that_fits_fetches_nothing(host, nginx, start_proxy, reader):
    host(push_to=casstore.Mirror(nginx.folder).create().url).publish("a", shards(8))
    proxy, root = start_proxy(nginx.url), host().root
    code = f"""
        artifact = casstore.Store(sys.argv[1], mirrors=[sys.argv[2]], cache_size="10M").get("a")
        print(sum(int({READERS[reader]}.sum()) for name in artifact))
    """
    first = python(code, root, proxy.url)
    proxy.reset_counts()
    assert python(code, root, proxy.url) == first
    assert proxy.bytes_down < 20_000


@pytest.fixture
def bounded(host, packed):
    host(push_to=packed.url, durable=False).publish("a", shards(12))
    return host(mirrors=[packed.url], cache_size="4M")


def cached(store, artifact):
    there = {path.name for path in store.root.glob("cache/*/*")}
    return [name for name, entry in artifact.manifest.entries.items() if entry.id in there]


def read_all(artifact, names=None):
    for name in names or artifact:
        assert artifact[name].tobytes() == noise(SHARD, int(name))


def test_the_least_recently_used_goes_first(bounded):
    read_all(artifact := bounded.get("a"), ["000", "001", "002", "000", "003"])
    assert cached(bounded, artifact) == ["000", "002", "003"]


def test_what_is_in_use_or_has_a_ref_is_never_evicted(bounded):
    bounded.publish("own", {"v": noise(5 * MiB)})
    with bounded.get("a") as holder:
        path, array = holder.path("000"), holder["001"]
        read_all(artifact := bounded.get("a"))
        bounded.gc(max_size=6 * MiB)
        assert cached(bounded, artifact) == ["000", "001"]
        assert np.array_equal(np.load(path), shards(1)["000"])
    del array
    read_all(artifact, ["005", "006", "007"])
    assert cached(bounded, artifact) == ["005", "006", "007"]
    assert bounded.get("own")["v"] == noise(5 * MiB)


def test_a_pull_is_kept_whatever_the_bound(bounded, packed):
    read_all(bounded.get("a"), ["000"])
    assert bounded.pull(packed.url).size < 11.1 * SHARD
    bounded.gc()
    read_all(casstore.Store(bounded.root).get("a"))


def test_more_in_use_than_fits_warns_once_and_does_not_deadlock(bounded, caplog, monkeypatch):
    monkeypatch.setattr(cache, "_PATIENCE", 0.1)
    held = dict(artifact := bounded.get("a"))
    assert [record.message[:30] for record in caplog.records] == ["the members in use need more t"]
    assert len(held) == len(cached(bounded, artifact)) == 12
    del held
    bounded.gc()
    assert len(cached(bounded, artifact)) == 3


def test_a_killed_readers_members_can_be_evicted(bounded, packed):
    code = """
        artifact = casstore.Store(sys.argv[1], mirrors=[sys.argv[2]], cache_size="4M").get("a")
        print(*[artifact.path(name).name for name in ("000", "001", "002")], flush=True)
        input()
    """
    with running(code, bounded.root, packed.url) as reader:
        assert reader.stdout.readline()
    read_all(artifact := bounded.get("a"), ["005", "006", "007"])
    assert cached(bounded, artifact) == ["005", "006", "007"]


def test_users_share_one_cache(host, public_path):
    mirror = casstore.Mirror(public_path / "m").create(packed=True)
    host(push_to=mirror.url).publish("a", shards(8))
    root = make_folder(public_path / "team", ALICE, group=TEAM, mode=0o2775)
    code = """
        import os, sys, casstore
        os.umask(0o077)
        artifact = casstore.Store(sys.argv[1], mirrors=[sys.argv[2]], cache_size="4M").get("a")
        print(sum(len(artifact[name]) + len(artifact.lazy(name)[:9]) for name in artifact))
        print(sum(len(artifact.stream(name).read(9)) for name in artifact))
    """
    for user in (ALICE, BOB, ALICE):
        assert user.python(code, root, mirror.url).stdout == f"{8 * (SHARD + 9)}\n72\n"
        assert disk_use(root) < 4.4 * MiB


def test_gc_with_a_max_size_keeps_fetched_members_while_there_is_room(host, nginx, start_proxy):
    writer = host(push_to=nginx.folder)
    for name in ("old", "new"):
        writer.publish(name, {"v": noise(2 * MiB, int(name == "old"))})
    proxy = start_proxy(nginx.url)
    reader = host(mirrors=[proxy.url])

    def fetched(name):
        proxy.reset_counts()
        with reader.get(name) as artifact:
            assert len(artifact["v"]) == 2 * MiB
        return proxy.bytes_down > MiB

    assert [fetched("old"), fetched("new")] == [True, True]
    assert reader.gc(max_size="5M").freed_bytes < 1000
    assert [fetched("old"), fetched("new")] == [False, False]
    assert reader.gc(max_size="3M", dry_run=True).freed_bytes >= 2 * MiB
    assert reader.gc(max_size="3M").kept_bytes < 3 * MiB
    assert [fetched("new"), fetched("old")] == [False, True]
    reader.gc()
    assert fetched("new")


def test_without_a_bound_an_open_artifact_keeps_what_any_reader_fetched(host, packed):
    host(push_to=packed.url).publish("a", shards(2))
    reader = host(mirrors=[packed.url])
    with reader.get("a") as idle:
        with reader.get("a") as other:
            read_all(other)
        reader.gc()
        assert cached(reader, idle) == ["000", "001"]
    assert reader.gc(max_size="1G").freed_bytes < 1000
    assert cached(reader, idle) == ["000", "001"]
    reader.gc(max_size="1G", older_than=0)
    assert cached(reader, idle) == []


def test_gc_keeps_chunks_while_there_is_room_and_a_dry_run_agrees(host, packed):
    host(push_to=packed.url).publish("a", {"v": noise(4 * MiB)})
    reader = host(mirrors=[packed.url])
    assert reader.get("a").stream("v").read() == noise(4 * MiB)
    assert reader.gc(max_size="5M").freed_bytes < 1000
    promised = reader.gc(max_size="2M", dry_run=True)
    assert MiB < promised.kept_bytes <= 2 * MiB < 4 * MiB < disk_use(reader.root)
    assert reader.gc(max_size="2M").freed_bytes == promised.freed_bytes
    reader.gc()
    assert list(reader.root.glob("cache/*/*")) == []


def test_the_bound_comes_from_the_settings_and_a_bad_one_is_named(
    host, packed, tmp_path, monkeypatch
):
    host(push_to=packed.url).publish("a", shards(6))
    (tmp_path / "settings.toml").write_text('cache_size = "3M"')
    monkeypatch.setenv("CASSTORE_CONFIG", str(tmp_path / "settings.toml"))
    read_all(artifact := (store := host(mirrors=[packed.url])).get("a"))
    assert cached(store, artifact) == ["004", "005"]
    for bad in ("lots", -1, 1.5j):
        with pytest.raises(casstore.InvalidInput, match="size"):
            host(cache_size=bad)


def shard(n):
    return np.full(SHARD if n % 2 else 50_000, n, np.uint8)


def test_a_maps_results_stream_through_the_cache(host, packed, caplog):
    host(push_to=packed.url, durable=False).cached(shard).map(range(24))
    reader = host(mirrors=[packed.url], cache_size="4M", no_build=True)
    results = reader.cached(shard).map(range(24))
    assert [int(each[-1]) for each in results] == list(range(24))
    joined = results.concatenated()
    assert joined[joined.starts[:-1]].tolist() == list(range(24))
    assert disk_use(reader.root) < 4.4 * MiB
    assert caplog.text == ""


def test_a_new_version_takes_its_chunks_from_the_cached_one(host, nginx, start_proxy):
    writer, data = host(push_to=casstore.Mirror(nginx.folder).create().url), noise(4 * MiB)
    proxy = start_proxy(nginx.url)
    reader = host(mirrors=[proxy.url], cache_size="10M")
    for value in (data, data + b"more"):
        writer.publish("a", {"v": value}, overwrite=True)
        proxy.reset_counts()
        assert reader.get("a")["v"] == value
    assert proxy.bytes_down < MiB / 2


@pytest.mark.parametrize("folder", ["cache", "downloads"])
def test_gc_does_not_fail_a_stores_first_fetch(bounded, monkeypatch, folder):
    artifact, rename, reports = bounded.get("a"), os.rename, []

    def collect_first(source, target):
        if os.path.basename(target) == folder and not reports:
            reports.append(bounded.gc())
        rename(source, target)

    monkeypatch.setattr(os, "rename", collect_first)
    assert artifact.path("000").exists() and reports


@pytest.mark.parametrize("room", [2.5 * MiB, 3.5 * MiB])
def test_a_nearly_full_disk_makes_the_cache_evict(bounded, monkeypatch, room):
    artifact, statvfs = bounded.get("a"), os.statvfs

    def small_disk(path):
        status = statvfs(path)
        blocks = int(room - disk_use(bounded.root / "cache")) // status.f_frsize
        return os.statvfs_result((*status[:3], blocks, blocks, *status[5:]))

    monkeypatch.setattr(os, "statvfs", small_disk)
    read_all(artifact, ["000", "001", "002", "003", "004"])
    assert cached(bounded, artifact)[-2:] == ["003", "004"]
    room = MiB
    with pytest.raises(OSError, match="would come from"):
        artifact["005"]


def test_small_members_between_large_ones_do_not_renew_the_wait(host, packed, caplog, monkeypatch):
    monkeypatch.setattr(cache, "_PATIENCE", 0.1)
    host(push_to=packed.url).publish("a", shards(4) | {f"{n:03}.json": [n] for n in range(4)})
    artifact = host(mirrors=[packed.url], cache_size="1.5M").get("a")
    for name in shards(4):
        assert artifact[f"{name}.json"] == [int(name)]
        held = artifact[name]  # as in any loop, the last one is held while the next is fetched
        assert len(held) == SHARD
    assert len(caplog.records) == 1


def test_many_paths_hold_only_their_own_members(host, packed, caplog):
    labels = {f"label{n}": b"%d" % n for n in range(300)}
    host(push_to=packed.url, durable=False).publish("a", labels | shards(5))
    store = host(mirrors=[packed.url], cache_size="4M", durable=False)
    artifact = store.get("a")
    paths = [artifact.path(name) for name in labels]
    read_all(artifact, shards(5))
    assert disk_use(store.root) < 4.4 * MiB and caplog.text == ""
    assert [path.read_bytes() for path in paths] == list(labels.values())


def test_repair_removes_a_member_that_is_damaged_in_the_cache(bounded):
    flip(bounded.get("a").path("000"))
    assert not bounded.verify().ok
    assert bounded.verify(repair=True).ok
    read_all(bounded.get("a"), ["000"])


def test_usage_counts_the_cache(bounded):
    read_all(artifact := bounded.get("a"), ["000"])
    artifact.stream("001").read()
    assert 2 * SHARD < bounded.usage().total_bytes < 2.1 * SHARD


def test_readers_of_different_small_members_do_not_wait_for_each_other(
    host, packed, caplog, monkeypatch
):
    host(push_to=packed.url).publish("a", {"slow": b"1", "quick": b"2"})
    artifact, rename = host(mirrors=[packed.url], cache_size="1M").get("a"), os.rename
    stalled, done = threading.Event(), threading.Event()

    def stall(source, target):
        if target.endswith(artifact.manifest.entries["slow"].id):
            stalled.set()
            done.wait(10)
        rename(source, target)

    monkeypatch.setattr(os, "rename", stall)
    (slow := threading.Thread(target=artifact.path, args=["slow"])).start()
    assert stalled.wait(10) and artifact["quick"] == b"2"
    done.set()
    slow.join()
    assert caplog.text == ""
