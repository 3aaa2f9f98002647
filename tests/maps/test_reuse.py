"""A map builds only the items that are new, or whose dependencies have changed."""

import functools
import os
import time
from pathlib import Path

import numpy as np
import pytest

from casstore import File, InvalidInput, Mirror, Miss, Nondeterministic, ReadOnly, Store
from tests.kit import objects

FACTOR = 2


def scale(n, calls, offset=0):
    calls.note(n)
    return np.arange(n % 5) * FACTOR + offset


def read(n, calls):
    calls.note(n)
    return Path(f"{n}.txt").read_text() if n % 2 else "even"


def size(shard: File, calls):
    calls.note(Path(shard).read_text())
    return len(Path(shard).read_text())


@pytest.fixture
def run(store, calls):
    """Map a function over items, and return which were built."""

    def run(items, function=scale, store=store, **kwargs):
        results = store.cached(function).map(items, {"calls": calls, **kwargs})
        built = calls.taken()
        assert (results.built, results.reused) == (len(built), len(items) - len(built))
        expected = [function(item, calls, **kwargs) for item in items]
        calls.taken()
        assert repr(list(results)) == repr(expected)
        return built

    return run


def test_adding_builds_the_new_items_and_reordering_or_removing_builds_none(run):
    assert run(range(2000)) == list(range(2000))
    assert run(range(2003)) == [2000, 2001, 2002]
    assert run([7, 3, 3, 1999]) == run([]) == []
    assert run([5000, 5000]) == [5000]


def test_another_argument_or_an_edit_builds_all_and_undoing_it_builds_none(run, monkeypatch):
    assert run([1, 2]) == run([1, 2], offset=1) == [1, 2]
    with monkeypatch.context() as patch:
        patch.setitem(globals(), "FACTOR", 3)
        assert run([1, 2]) == [1, 2]
    assert run([1, 2]) == []


def test_each_item_depends_on_its_own_files_only(run, here):
    for n in range(1, 20, 2):
        Path(f"{n}.txt").write_text("old")
    run(range(20), read)
    Path("7.txt").write_text("newer")
    assert run(range(20), read) == [7]


def test_items_that_are_files_count_by_content(run, here):
    for name in "abc":
        Path(name).write_text(name)
    assert run(["a", "b"], size) == ["a", "b"]
    Path("b").write_text("bb")
    assert run(["a", "b", "c"], size) == ["bb", "c"]


def test_a_variable_that_only_a_later_item_reads_counts(store, monkeypatch):
    cached = store.cached("mode")(lambda n: os.environ[f"MODE{n}"] if n == 50 else n)
    for mode in "ab":
        monkeypatch.setenv("MODE50", mode)
        assert cached.map(range(100))[50] == mode


class Shape:
    def area(self):
        return FACTOR


def test_items_that_bring_code_of_their_own_follow_it(store, monkeypatch):
    cached = store.cached("area")(lambda item: item if item == 1 else item.area())
    assert list(cached.map([1, Shape()])) == [1, 2]
    assert cached.explain(Shape()).hit
    monkeypatch.setitem(globals(), "FACTOR", 3)
    results = cached.map([1, Shape()])
    assert (list(results), results.built) == ([1, 3], 1)


@pytest.mark.parametrize(
    "item", [3, "text", (1.5, None), {"b": 1, "a": [2]}, np.arange(3)], ids=repr
)
def test_a_call_and_a_map_share_their_results(store, calls, item):
    def echo(item, size, calls):
        calls.note("built")
        return {"item": item, "data": np.arange(size)}

    cached = store.cached(echo)
    for size in (3, 100_000):
        mapped = cached.map([item], {"size": size, "calls": calls})
        assert repr(cached(item, size, calls)) == repr(mapped[0])
        called = cached(item, size + 1, calls)
        mapped = cached.map([item], {"size": size + 1, "calls": calls})
        assert (repr(called), mapped.reused) == (repr(mapped[0]), 1)
        assert calls.taken() == ["built"] * 2


def test_explain_and_no_build_name_the_edit(store, calls, run, monkeypatch):
    run(range(3))
    cached = store.cached(scale)
    assert cached.explain(2, calls).hit
    assert store.explain("scale", cached.describe(2, calls)).hit
    assert "offset: 0 → 1" in str(cached.explain(2, calls, 1))
    assert run(range(3), store=Store(store.root, no_build=True)) == []
    monkeypatch.setitem(globals(), "FACTOR", 3)
    with pytest.raises(Miss, match=r"3 of 3 items miss; item 0: .*FACTOR: 2 → 3"):
        run(range(3), store=Store(store.root, no_build=True))
    with pytest.raises(ReadOnly):
        run(range(3), store=Store(store.root, readonly=True))
    cached.accept(2, calls)
    assert cached(2, calls).tolist() == [0, 2]


def test_an_item_can_be_got_pinned_and_removed(store, calls, run):
    run(range(5))
    cached = store.cached(scale)
    assert store.get("scale", cached.describe(4, calls))["result"].tolist() == [0, 2, 4, 6]
    store.remove("scale", cached.describe(3, calls))
    assert run(range(5)) == [3]
    store.pin("scale", cached.describe(2, calls))
    store.gc(max_size=0)
    assert run(range(5)) == [0, 1, 3, 4]


def test_a_map_is_one_ref_which_keeps_its_items_while_it_is_open_or_pinned(store, calls, run):
    results = store.cached(scale).map(range(3000), {"calls": calls})
    calls.taken()
    assert [ref.name for ref in store.refs()] == ["scale"]
    store.gc(max_size=0)
    assert run(range(3000)) == []
    store.pin("scale", description := results.description)
    del results
    store.gc(max_size=0)
    assert run(range(3000)) == []
    store.unpin("scale", description)
    store.gc(max_size=0)
    assert (store.usage().total_bytes, store.refs("scale/.items/")) == (0, [])


def test_a_pushed_map_hits_elsewhere_also_in_part_and_without_writing(store, run, tmp_path):
    run(range(10))
    assert store.push(tmp_path / "mirror", "scale").refs == 1
    other = Store(tmp_path / "other")
    run(range(5, 15), store=other)
    other.push(tmp_path / "mirror")
    reader = Store(tmp_path / "reader", mirrors=[tmp_path / "mirror"], no_build=True)
    assert run(range(15), store=reader) == run([3], store=reader) == []
    assert (reader.refs(), reader.usage().total_bytes) == ([], 0)
    assert len(Mirror(tmp_path / "mirror").refs()) == 2


def test_the_items_of_a_damaged_batch_are_built_again(store, run):
    run(range(3))
    [ref] = store.refs()
    pack = store.artifact(ref.id).manifest.members[-1].id
    (store.root / "objects" / pack[0] / pack).unlink()
    assert run(range(3))
    assert run(range(3)) == []


def test_max_age_and_check_mode_apply(store, monkeypatch):
    def noise(n):
        return os.urandom(8)

    aging = store.cached(max_age="1h")(noise)
    first = aging.map(range(3))
    assert aging.map(range(3)).id == first.id
    with pytest.raises(Nondeterministic, match="item"):
        Store(store.root, check=True).cached(noise).map(range(3))
    real = time.time
    monkeypatch.setattr(time, "time", lambda: real() + 3601)
    assert not aging.explain(1).hit
    assert aging.map(range(3)).built == 3


def test_a_build_that_maps_depends_on_what_the_items_read(store, here):
    inner = store.cached("inner")(lambda n: Path(f"{n}.txt").read_text())
    outer = store.cached("outer")(lambda: "".join(inner.map(range(2))))
    for n in range(2):
        Path(f"{n}.txt").write_text("a")
    inner.map([1])
    assert outer() == "aa"
    Path("1.txt").write_text("newer")
    assert outer() == "anewer"


def test_a_method_maps_for_its_instance(store):
    class Scaler:
        def __init__(self, factor):
            self.factor = factor

        @store.cached
        def scale(self, n):
            return n * self.factor

    assert [list(Scaler(factor).scale.map([1, 2])) for factor in (2, 3)] == [[2, 4], [3, 6]]


@pytest.mark.parametrize(
    "arguments",
    [
        {"items": "abc"},
        {"items": 3},
        {"kwargs": [1]},
        {"workers": 0},
        {"errors": "ignore"},
        {"executor": 4},
    ],
    ids=str,
)
def test_a_bad_argument_is_refused(store, arguments):
    with pytest.raises(InvalidInput):
        store.cached("f")(lambda n: n).map(**{"items": [1], **arguments})


class Lazy:
    @functools.cached_property
    def text(self):
        return Path(f"{0}.txt").read_text()


def test_what_one_item_loads_into_a_shared_argument_counts_for_the_others(store, here, warnings):
    cached = store.cached("lazy")(lambda n, model: f"{n}{model.text}")
    for text in ("a", "bb"):
        Path("0.txt").write_text(text)
        assert list(cached.map(range(3), {"model": Lazy()})) == [f"{n}{text}" for n in range(3)]
    assert not warnings()


def test_removing_a_map_removes_the_items_that_no_other_map_has(store, calls, run):
    run(range(3))
    description = store.cached(scale).map(range(6), {"calls": calls}).description
    calls.taken()
    assert [(each.name, each.refs) for each in store.usage().names] == [("scale", 2)]
    store.remove("scale", description)
    assert run(range(6)) == [3, 4, 5]


def test_an_item_whose_file_is_missing_fails_alone(store, calls, here):
    Path("a").write_text("a")
    results = store.cached(size).map(["missing", "a"], {"calls": calls}, errors="skip")
    assert (list(results), [each.index for each in results.failures]) == ([1], [0])


def test_pinning_a_map_that_is_partly_in_the_mirror_fetches_it(run, calls, tmp_path):
    ours, theirs = (Store(tmp_path / name, push_to=tmp_path / "mirror") for name in "ab")
    run(range(3), store=theirs)
    ours.pin("scale", ours.cached(scale).map(range(6), {"calls": calls}).description)
    calls.taken()
    ours.gc(max_size=0)
    assert run(range(6), store=Store(ours.root, no_build=True)) == []


def test_an_item_can_map_its_own_function(store):
    @store.cached
    def fibonacci(n):
        return n if n < 2 else sum(fibonacci.map([n - 1, n - 2]))

    assert list(fibonacci.map(range(8))) == [0, 1, 1, 2, 3, 5, 8, 13]


TABLE = None


def failing_first(n):
    global TABLE
    if TABLE is None:
        TABLE = Path(f"{0}.txt").read_text()
    return TABLE * (6 // n)


def test_what_a_failed_item_has_loaded_counts_for_the_others(store, here, monkeypatch):
    for text in ("a", "bb"):
        monkeypatch.setitem(globals(), "TABLE", None)
        Path("0.txt").write_text(text)
        assert list(store.cached(failing_first).map([0, 6], errors="skip")) == [text]


def test_a_map_that_was_pinned_and_removed_can_be_unpinned(store):
    description = store.cached("double")(lambda n: 2 * n).map([1, 2]).description
    store.pin("double", description)
    store.remove("double", description)
    store.unpin("double", description)
    store.gc(keep_history=0)
    assert not objects(store.root)
