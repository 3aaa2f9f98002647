"""Maps whose items are cached singly, and computed in batches."""

import multiprocessing
import os
import signal
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from casstore import File, InvalidInput, ItemsFailed
from tests.kit import Tally, running


def squares(numbers, calls):
    calls.note("+".join(map(str, numbers)) + "+")
    if -1 in numbers:
        raise ValueError("minus one")
    if -2 in numbers:
        os.kill(os.getpid(), signal.SIGKILL)
    return np.array([[n, n * n] for n in numbers])


def batches(calls):
    return sorted([int(n) for n in each.split("+")[:-1]] for each in calls.taken())


@pytest.mark.parametrize("how", ["alone", "forked", "spawned"])
def test_new_items_among_many_are_computed_in_full_batches(store, calls, how):
    f, old = store.cached(squares), list(range(0, 2000, 2))
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as pool:
        options = {"forked": {"workers": 2}, "spawned": {"executor": pool}}.get(how, {})
        f.map(old, {"calls": calls}, batch_size=32, **options)
        assert sorted(map(len, batches(calls))) == [8] + [32] * 31
        new = [*range(1, 2000, 40), *range(2000, 2050)]
        results = f.map(every := sorted(old + new), {"calls": calls}, batch_size=32, **options)
    assert sorted(map(len, found := batches(calls))) == [4, 32, 32, 32]
    assert sorted(n for each in found for n in each) == new
    assert [each.tolist() for each in results] == [[n, n * n] for n in every]
    assert f.map(every[::-3], {"calls": calls}, batch_size=7).built == 0


def test_no_unbatched_call_has_an_items_key(store):
    f = store.cached(lambda value: [repr(value)] * len(value))
    assert (f([1]), f.map([[1]])[0]) == (["[1]"], ["[1]"])
    assert list(f.map([1, [1]], batch_size=1)) == ["[1]", "[[1]]"]
    assert (f([1]), f.map([[1]])[0], f([[1]])) == (["[1]"], ["[1]"], ["[[1]]"])


@pytest.mark.parametrize(("bad", "error"), [(-1, "minus one"), (-2, "killed by SIGKILL")])
def test_a_batch_that_fails_is_tried_singly(store, calls, bad, error):
    items = [0, 1, 2, 3, bad, 5, 6, 7, 8]
    results = store.cached(squares).map(
        items, {"calls": calls}, batch_size=3, workers=2, errors="skip"
    )
    assert [(each.index, error in each.error) for each in results.failures] == [(4, True)]
    assert [each[0] for each in results] == [0, 1, 2, 3, 5, 6, 7, 8]
    assert {(3, bad, 5), (3,), (bad,), (5,), (6, 7, 8)} <= set(map(tuple, batches(calls)))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        (lambda items: [*items, 0], "2 results for 1 item"),
        (lambda items: "a" * len(items), "a str for its batch"),
        (lambda items: dict.fromkeys(items), "a dict for its batch"),
        (lambda items: pd.DataFrame(np.eye(len(items))), "a DataFrame for its batch"),
        (lambda items: np.float32(1), "a float32 for its batch"),
    ],
)
def test_what_is_not_one_result_for_each_item_is_refused(store, function, message):
    with pytest.raises(ItemsFailed, match=f"2 items.*{message}"):
        store.cached("f")(function).map([1, 2], batch_size=2)


def test_a_batch_that_is_sorted_in_place_gives_no_item_anothers_result(store):
    @store.cached
    def lengths(texts):
        texts.sort(key=len)
        return list(map(len, texts))

    assert list(lengths.map(["three", "a", "to"], batch_size=3)) == [5, 1, 2]


def test_files_as_items_are_keyed_each_by_itself(store, here):
    seen = Tally()

    @store.cached
    def read(paths: list[File]):
        seen.append(paths)
        return [Path(each).read_text() + Path("suffix").read_text() for each in paths]

    for name in ("a", "b", "c", "suffix"):
        Path(name).write_text(name[0])
    assert list(read.map(["a", "b", "c"], batch_size=8)) == ["as", "bs", "cs"]
    Path("b").write_text("B")
    assert list(read.map(["a", "b", "c"], batch_size=8)) == ["as", "Bs", "cs"]
    Path("suffix").write_text("!")
    assert list(read.map(["a", "b", "c"], batch_size=8)) == ["a!", "B!", "c!"]
    assert seen == [["a", "b", "c"], ["b"], ["a", "b", "c"]]


def test_a_hit_puts_back_only_its_own_items_file(store, here, warnings):
    @store.cached
    def write(pairs):
        return [Path(f"{name}.out").write_text(text) for name, text in pairs]

    write.map([("a", "old"), ("b", "old")], batch_size=2)
    write.map([("a", "new"), ("b", "old")], batch_size=2)
    Path("b.out").unlink()
    assert write.map([("a", "new"), ("b", "old")], batch_size=2).built == 0
    assert (Path("a.out").read_text(), Path("b.out").read_text()) == ("new", "old")
    assert ["since it writes files" in each for each in warnings()] == [True]


def test_identical_jobs_divide_the_batches(store, here):
    code = """
        @casstore.Store(sys.argv[1]).cached
        def slow(numbers):
            time.sleep(0.01)
            return numbers

        print(flush=True)
        sys.stdin.readline()
        results = slow.map(range(320), batch_size=16)
        print(results.built if list(results) == list(range(320)) else "wrong")
    """
    with running(code, store.root) as one, running(code, store.root) as other:
        for each in (one, other):
            each.stdout.readline()
        for each in (one, other):
            print(file=each.stdin, flush=True)
        assert sum(int(each.stdout.read()) for each in (one, other)) == 320


@pytest.mark.parametrize(
    "options", [{"batch_size": 0}, {"batch_size": 2.0}, {"retries": -1}, {"timeout": 0}]
)
def test_a_bad_option_is_named(store, options):
    with pytest.raises(InvalidInput, match=next(iter(options))):
        store.cached(lambda n: n).map([1], **options)


def test_a_pair_of_columns_is_not_taken_for_two_results(store):
    with pytest.raises(ItemsFailed, match="2 results for 1 item"):
        store.cached("f")(lambda items: (items, np.array(items))).map([1, 2], batch_size=2)


@pytest.mark.parametrize("size", [None, 2])
def test_a_few_items_that_are_appended_to_many_are_shared_among_the_workers(store, size):
    f = store.cached("f")(lambda given: [os.getpid()] * len(given) if size else os.getpid())
    f.map(range(5120), batch_size=size)
    assert len(set(f.map(range(5126), batch_size=size, workers=3)[5120:])) == 3
