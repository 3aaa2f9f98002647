"""A cached generator yields as it goes, and is published only if it comes to its end."""

import contextlib
import dataclasses
import inspect
import os
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from casstore import InvalidInput, Miss, Nondeterministic, Store
from tests.kit import Tally

MADE = Tally()


@dataclasses.dataclass
class Row:
    number: int


def count(n):
    for number in range(n):
        MADE.append(number)
        yield Row(number)
    return "end"


def drained(generator):
    items = []
    while True:
        try:
            items.append(next(generator))
        except StopIteration as end:
            return items, end.value


@pytest.fixture(autouse=True)
def _nothing_made():
    MADE.clear()


@pytest.mark.parametrize("n", [0, 3, 25_000])
def test_a_hit_yields_and_returns_what_the_build_did(store, n):
    cached = store.cached(count)
    assert inspect.isgeneratorfunction(cached)
    assert drained(cached(n)) == drained(cached(n)) == ([*map(Row, range(n))], "end")
    assert len(MADE) == n
    assert len(store.get("count", cached.describe(n))) <= 4


def test_one_that_is_abandoned_or_fails_leaves_nothing(store):
    def failing():
        yield 1
        raise KeyError("mine")

    before, items = os.stat, store.cached(count)(5)
    assert (next(items), MADE) == (Row(0), [0])
    items.close()
    with pytest.raises(KeyError, match="mine"):
        list(store.cached(failing)())
    assert not store.refs()
    assert not list((store.root / "staging").iterdir())
    assert os.stat is before


def test_two_iterators_of_one_call_can_take_turns(store):
    cached = store.cached(count)
    assert list(zip(cached(2), cached(2), strict=True)) == [(Row(0), Row(0)), (Row(1), Row(1))]
    assert cached.explain(2).hit


def test_an_item_is_stored_as_it_was_when_it_was_yielded(store):
    @store.cached
    def reusing():
        array, words = np.zeros(2), [""] * 20
        for number in range(3):
            array[:], words[0] = number, str(number)
            yield array, words

    list(reusing())
    assert [(array[0], words[0]) for array, words in reusing()] == [(0, "0"), (1, "1"), (2, "2")]


def test_memory_stays_bounded(tmp_path):
    @Store(tmp_path / "store", durable=False).cached
    def blocks():
        for number in range(200):
            yield np.full(1 << 20, number, np.uint8)

    tracemalloc.start()
    try:
        totals = [sum(int(block[0]) for block in blocks()) for _ in range(2)]
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert totals == [sum(range(200))] * 2
    assert peak < 40 << 20


def test_it_depends_on_what_it_reads_and_not_on_what_its_consumer_does(store, here):
    @store.cached
    def lines(n):
        yield "start"
        yield Path(f"{n}.txt").read_text()

    for n in range(2):
        Path(f"{n}.txt").write_text("a")
    assert [line + Path("1.txt").read_text() for line in lines(0)] == ["starta", "aa"]
    Path("1.txt").write_text("newer")
    assert lines.explain(0).hit
    Path("0.txt").write_text("newer")
    assert list(lines(0)) == ["start", "newer"]


def test_no_build_and_check_modes_apply(store):
    def random():
        yield os.urandom(8)

    with pytest.raises(Miss):
        list(Store(store.root, no_build=True).cached(count)(2))
    checking = Store(store.root, check=True)
    assert list(checking.cached(count)(2)) == list(checking.cached(count)(2))
    list(checking.cached(random)())
    with pytest.raises(Nondeterministic):
        list(checking.cached(random)())


def test_a_value_cannot_be_sent_in(store):
    next(items := store.cached(count)(2))
    with pytest.raises(InvalidInput, match="cannot be sent"):
        items.send(1)


def test_a_build_that_takes_only_its_first_items_depends_on_what_they_read(store, here):
    @store.cached
    def lines(n):
        yield from Path(f"{n}.txt").read_text()

    first = store.cached("first")(lambda n: next(lines(n)))
    Path("0.txt").write_text("ab")
    assert first(0) == "a"
    Path("0.txt").write_text("cde")
    assert first(0) == "c"


def test_what_its_threads_read_while_it_is_paused_counts(store, here):
    @store.cached(ignore=["paused"])
    def prefetching(paused):
        with ThreadPoolExecutor() as pool:
            later = pool.submit(
                lambda: (paused.wait(), Path(f"{0}.txt").read_text(), paused.wait())
            )
            yield "start"
            yield later.result()[1]

    Path("0.txt").write_text("a")
    next(items := prefetching(paused := threading.Barrier(2, timeout=30)))
    paused.wait(), paused.wait()
    assert list(items) == ["a"]
    Path("0.txt").write_text("newer")
    assert not prefetching.explain(None).hit


def test_items_of_an_argument_that_its_consumer_changed_are_not_used_again(store):
    doubled = store.cached("doubled")(lambda queue: (yield from (n * 2 for n in queue)))
    next(items := doubled(queue := [1]))
    queue.append(50)
    assert list(items) == [100]
    assert list(doubled([1])) == [2]


def test_of_two_runs_that_differ_the_first_to_finish_is_kept(store):
    noise = store.cached("noise")(lambda: (yield os.urandom(8)))
    pair = next(runs := zip(noise(), noise(), strict=True))
    assert list(runs) == []
    assert list(noise()) == [pair[0]]


def test_a_decorator_that_hides_a_generator_is_refused(store):
    with pytest.raises(InvalidInput, match="put @cached below it"):
        store.cached(contextlib.contextmanager(count))
