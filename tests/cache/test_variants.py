"""One call has a result for each state of its files, and a record that leads to each."""

import functools
import os
import tempfile
import threading
from pathlib import Path

import pytest

from casstore import Mirror, Miss, Store

VOCABULARY = {}
LOADED = None


def read(n):
    return Path(f"{n}.txt").read_text()


def save(text):
    Path("1.txt").write_text(text)


def records(store):
    return store.refs("read/.facts/")


pytestmark = pytest.mark.usefixtures("here")


def test_two_branches_share_a_mirror_and_a_job_that_cannot_build_hits_both(tmp_path):
    for branch in ("main", "feature"):
        save(branch)
        assert Store(tmp_path / branch, push_to=tmp_path / "mirror").cached(read)(1) == branch
    job = Store(tmp_path / "job", mirrors=[tmp_path / "mirror"], no_build=True).cached(read)
    for branch in ("main", "feature"):
        save(branch)
        assert job(1) == branch
    save("neither")
    with pytest.raises(Miss, match=r"1\.txt changed"):
        job(1)


def test_records_travel_with_their_results_and_are_neither_listed_nor_counted(store, tmp_path):
    save("a")
    store.cached(read)(1)
    other, mirror = Store(tmp_path / "other"), Mirror(tmp_path / "mirror")
    assert store.push(mirror.url, "read").refs == other.pull(mirror.url, "read").refs == 1
    assert store.push(mirror.url).unchanged == other.pull(mirror.url).unchanged == 1
    assert other.cached(read).explain(1).hit
    for each in (store, other, mirror):
        [ref] = each.refs()
        assert len(records(each)) == 1
        each.remove(ref.name, store.cached(read).describe(1) if each is store else ref.description)
        assert not records(each)


def test_a_pinned_result_still_hits_after_eviction(store):
    cached = store.cached(read)
    for text in ("a", "bb"):
        save(text)
        cached(1)
    store.pin("read", cached.describe(1))
    store.gc(max_size=0)
    assert cached.explain(1).hit
    assert len(store.refs()) == len([r for r in records(store) if "/.pins/" not in r.name]) == 1


def test_a_result_that_lost_its_record_is_found_again_by_the_next_build(store):
    cached = store.cached("read")(lambda n: [read(n), os.urandom(8)])
    save("a")
    first = cached(1)
    [record] = records(store)
    store.remove(record.name, record.description)
    assert cached(1) == cached(1) == first


def test_a_file_that_is_absent_misses_unless_that_is_allowed_and_only_one_result_fits(
    store, warnings
):
    cached, allowing = store.cached(read), store.cached(ignore=["unseen:absent"])(read)
    save("a")
    cached(1)
    os.remove("1.txt")
    with pytest.raises(FileNotFoundError):
        cached(1)
    assert allowing(1) == "a" and not warnings()
    assert Store(store.root, no_build=True).cached(read)(1) == "a"
    [warning] = warnings()
    assert "1.txt, which it used, is absent" in warning
    save("bb")
    cached(1)
    os.remove("1.txt")
    with pytest.raises(FileNotFoundError):
        allowing(1)


def test_a_result_whose_file_changed_during_the_build_is_returned_and_never_hit(store, warnings):
    turn = threading.Barrier(2)

    def overtake():  # a writer that the build knows nothing of
        for _ in range(2):
            turn.wait(30)
            save(read(1) + "!")
            turn.wait(30)

    @store.cached(ignore=["global:turn"])
    def overtaken(n):
        text = read(n)
        turn.wait(30)
        turn.wait(30)
        return text

    threading.Thread(target=overtake).start()
    save("a")
    assert overtaken(1) == "a"
    assert "1.txt changed after it was read" in warnings()[0]
    assert overtaken(1) == "a!"
    save("a")
    assert not overtaken.explain(1).hit


def test_state_that_a_build_reads_and_changes_is_unseen(store, warnings):
    @store.cached
    def number(word):
        return VOCABULARY.setdefault(word, len(VOCABULARY))

    assert [number(word) for word in "aba"] == [0, 1, 0]
    [warning] = warnings()
    assert "it changes VOCABULARY" in warning


def test_a_build_leaves_the_process_as_it_found_it(store):
    before = os.stat, os.access, type(os.environ)
    with pytest.raises(FileNotFoundError):
        store.cached(read)(1)
    assert (os.stat, os.access, type(os.environ)) == before


@functools.cache
def memoized():
    return Path("1.txt").read_text()


def lazy():
    global LOADED
    if LOADED is None:
        LOADED = read(1)
    return LOADED


@pytest.mark.parametrize("load", [memoized, lazy])
def test_what_a_process_loaded_before_an_edit_is_not_stored_for_the_new_file(store, load):
    def forget():
        memoized.cache_clear()
        globals()["LOADED"] = None

    cached = store.cached("load")(lambda n: load() * n)
    forget()
    save("a")
    assert (cached(1), cached(2)) == ("a", "aa")
    assert cached.explain(2).hit
    save("bc")
    assert cached(2) == "aa"  # as the function itself returns
    forget()
    assert cached(2) == "bcbc"


def test_a_build_that_ends_in_a_deleted_folder_returns_its_result(store, tmp_path):
    @store.cached
    def wander():
        text = read(1)
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
        return text

    save("a")
    assert wander() == "a"
