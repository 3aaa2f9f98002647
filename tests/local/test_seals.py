"""An object that was written to is a miss, and one that was only copied or touched is not."""

import json
import os
import shutil
import subprocess
import time

import numpy as np
import pytest

import casstore
from casstore.local import seals
from tests.kit import fingerprint, flip, never, objects, overwrite, python
from tests.support.needs import need_root

SMALL, LARGE = np.arange(1000), np.arange(seals.CHEAP // 8 + 1000)
SIZES = pytest.mark.parametrize("array", [SMALL, LARGE], ids=["small", "large"])
LONG_AGO = (1e9 + 0.123456789,) * 2

# Prints how many MiB a new process reads for a hit, and the last item.
READS = """
    def mebibytes():
        return int(open("/proc/self/io").read().split()[1]) >> 20

    store = casstore.Store(**__import__("json").loads(sys.argv[1]))
    store.explain("something else")  # its imports read files too
    before = mebibytes()
    last = store.get("a")["x"][-1]
    print(round((mebibytes() - before) / 16) * 16, last)
"""


def read_by_a_hit(**settings):
    size, last = python(READS, json.dumps(settings, default=str)).split()
    assert int(last) == LARGE[-1]
    return int(size)


@SIZES
def test_an_array_that_root_has_changed_through_a_map_is_built_again(store, array):
    need_root()
    mapped = np.load(store.get_or_build("a", {}, lambda: {"x": array}).path("x"), "r+")
    mapped[0] = 99
    with pytest.raises(casstore.Miss, match=r"'x' .* was written to"):
        store.get("a", {})
    assert store.get_or_build("a", {}, lambda: {"x": array})["x"][0] == 0
    assert store.get_or_build("a", {}, never)["x"][0] == 0
    assert store.verify().ok


def test_a_run_whose_folder_root_has_written_into_runs_again(store):
    need_root()
    command = ["sh", "-c", 'echo right > "$CASSTORE_OUT/lines"']
    folder = store.run("r", command).view()
    subprocess.run("echo WRONG > lines", shell=True, cwd=folder, check=True)
    assert (store.run("r", command).view() / "lines").read_text() == "right\n"


def test_an_object_that_is_open_for_writing_stays_unsealed(store):
    need_root()
    mapped = np.load(store.publish("a", {"x": SMALL}).path("x"), "r+")
    mapped[0] = 0  # from now on, writing to this page moves no time
    assert store.get("a")["x"][0] == 0
    mapped[0] = 99
    with pytest.raises(casstore.Miss):
        store.get("a")


def test_a_call_that_has_hit_many_times_notices_a_write(store):
    @store.cached
    def numbers(size):
        return np.arange(size)

    for _ in range(4):
        numbers(1000)
    overwrite(store.get("numbers", numbers.describe(1000)).path("result"))
    assert numbers(1000)[-1] == 999


def test_the_items_in_a_pack_that_was_written_to_are_built_again(store):
    @store.cached
    def numbers(size):
        return np.arange(size)

    numbers.map([2000, 3000])
    overwrite(max(objects(store.root), key=os.path.getsize), at=1000)
    results = numbers.map([2000, 3000])
    assert results.built and [each.tolist() for each in results] == [[*range(2000)], [*range(3000)]]


@SIZES
def test_no_new_ref_shares_an_object_that_was_written_to(store, array):
    overwrite(store.publish("a", {"x": array}).path("x"))
    assert store.publish("b", {"y": array})["y"][-1] == array[-1]


def test_another_objects_bytes_and_time_do_not_pass(store):
    ours, theirs = (store.publish(f"n{n}", {"x": LARGE + n}).path("x") for n in range(2))
    ours.chmod(0o644)
    shutil.copy2(theirs, ours)
    with pytest.raises(casstore.Miss):
        store.get("n0")


def test_a_hit_reads_no_sealed_object_and_an_unsealed_one_once(store):
    path = store.publish("a", {"x": LARGE}).path("x")
    assert time.time() - 19 * 3600 < path.stat().st_mtime < time.time()
    assert read_by_a_hit(root=store.root) == 0
    os.utime(path)
    assert [read_by_a_hit(root=store.root) for _ in range(2)] == [16, 0]


def test_a_reader_that_may_not_seal_hashes_a_large_object_once_and_writes_nothing(store):
    os.utime(store.publish("a", {"x": LARGE}).path("x"), LONG_AGO)
    before = fingerprint(store.root)
    assert [read_by_a_hit(root=store.root, readonly=True) for _ in range(2)] == [16, 0]
    assert fingerprint(store.root) == before


@pytest.mark.parametrize("seconds", [False, True], ids=["exact times", "whole seconds"])
def test_a_large_array_in_a_copied_store_is_mapped_unread(store, tmp_path, seconds):
    store.publish("a", {"x": LARGE})
    copy = shutil.copytree(store.root, tmp_path / "copy")
    for path in objects(copy) if seconds else ():
        os.utime(path, (0, path.stat().st_mtime_ns // 10**9))
    assert read_by_a_hit(root=copy) == 0


def test_a_small_artifact_that_a_copy_has_damaged_is_a_miss(store, tmp_path):
    name = store.publish("a", {"x": SMALL}).path("x").relative_to(store.root)
    flip(shutil.copytree(store.root, tmp_path / "copy") / name)
    copy = casstore.Store(tmp_path / "copy")
    assert copy.get_or_build("a", None, lambda: {"x": SMALL})["x"][-1] == 999


def test_a_large_copy_is_hashed_where_it_is_small_or_read_whole(store, tmp_path):
    artifact = store.publish("a", {"x": LARGE, "small": SMALL, "whole": LARGE.tobytes()})
    shutil.copytree(store.root, tmp_path / "copy")
    for member in ("small", "whole"):
        flip(tmp_path / "copy" / artifact.path(member).relative_to(store.root))
    copy = casstore.Store(tmp_path / "copy")
    opened = copy.get("a")
    for member in ("small", "whole"):
        with pytest.raises(casstore.Corrupt, match="does not match its hash"):
            opened[member]
    with pytest.raises(casstore.Miss):
        copy.get("a")
