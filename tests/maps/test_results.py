"""`Results` is a lazy sequence with one id, which goes to the next step by reference."""

import dataclasses
import multiprocessing
import pickle

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from casstore import InvalidInput, Store


@dataclasses.dataclass
class Shard:
    tokens: np.ndarray
    name: str


def tokens(n):
    return np.arange(n, dtype=np.uint32) + n


def shard(n):
    return Shard(tokens(n), f"shard {n}")


@pytest.mark.parametrize(
    "make",
    [
        lambda n: None,
        lambda n: b"x" * n,
        lambda n: {"b": {n}, "a": "é" * 300, "z": np.float32(n)},
        lambda n: pd.DataFrame({"n": range(n)}),
        lambda n: np.asfortranarray(np.ones((2, n))),
        shard,
    ],
)
def test_any_result_comes_back_as_from_a_call(store, make):
    sizes = [0, 3, 70_000]
    results = store.cached("make")(make).map(sizes)
    assert (
        repr(list(results)) == repr([results[n] for n in (0, 1, -1)]) == repr([*map(make, sizes)])
    )
    assert repr(list(results[1:])) == repr([*map(make, sizes[1:])])
    with pytest.raises(IndexError):
        results[3]


def test_the_id_depends_on_the_results_alone(tmp_path):
    sizes = [*range(300), 50_000]
    one, other, third = (Store(tmp_path / name).cached(tokens) for name in "abc")
    other.map(sizes[::-3], workers=2)
    third(5), third(50_000)
    assert len({one.map(sizes).id, other.map(sizes, workers=3).id, third.map(sizes).id}) == 1
    assert one.map(sizes[::-1]).id != one.map(sizes).id == third.map(sizes).id


def test_results_feed_the_next_call_and_the_next_map(store):
    first, total = store.cached(tokens), store.cached("total")(lambda each: sum(map(len, each)))
    assert total(first.map([1, 2, 3])) == 6
    assert total.explain(first.map([1, 2, 3], workers=2)).hit
    assert "each: content changed" in str(total.explain(first.map([1, 2])))
    assert total(first.map([1, 2])) == 3
    second = store.cached("sum")(lambda array: int(array.sum()))
    assert list(second.map(first.map([1, 2]))) == [1, 5]
    assert second.map(first.map([1, 2, 3])).built == 1


def lengths(results):
    return [len(each.tokens) for each in results], results.id, results.concatenated("tokens").shape


@pytest.mark.parametrize("published", [True, False])
def test_results_go_to_a_spawned_worker_by_reference(store, published):
    store.cached(shard).map([1, 200_000, 3, 4])
    reading = store if published else Store(store.root, readonly=True)
    results = reading.cached(shard).map([1, 200_000, 3])
    assert (results.description is not None) == published
    assert len(pickle.dumps(results)) < 4000
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        assert pool.apply(lengths, [results]) == ([1, 200_000, 3], results.id, (200_004,))


SIZES = [3, 0, 1, 20_000, 0, 5]
INDICES = st.integers(-sum(SIZES), sum(SIZES) - 1) | st.integers(-7, 7)


@pytest.fixture(scope="module")
def joined(tmp_path_factory):
    results = Store(tmp_path_factory.mktemp("store")).cached(tokens).map(SIZES)
    return results.concatenated(), np.concatenate([*map(tokens, SIZES)])


@given(
    INDICES
    | st.builds(slice, st.none() | INDICES, st.none() | INDICES, st.sampled_from([None, 1, 3, -2]))
    | st.lists(INDICES, min_size=1, max_size=5)
)
def test_concatenated_indexes_as_the_joined_array_does(joined, index):
    ours, truth = (each[index] for each in joined)
    assert (type(ours), ours.dtype, ours.tolist()) == (type(truth), truth.dtype, truth.tolist())


def test_a_scattered_index_of_concatenated_is_not_searched_once_for_each_result(store):
    class Counted(np.ndarray):
        """Counts the elements that go through comparisons and arithmetic."""

        seen = 0

        def __array_ufunc__(self, ufunc, method, *inputs, **options):
            Counted.seen += self.size
            result = getattr(ufunc, method)(*map(np.asarray, inputs), **options)
            return result.view(Counted) if ufunc is np.subtract else result

        def searchsorted(self, *args):
            return np.asarray(self).searchsorted(*args).view(Counted)

    rows = store.cached("pair")(lambda n: np.array([2 * n, 2 * n + 1])).map(range(200))
    rows, index = rows.concatenated(), np.random.default_rng(0).permutation(400)
    rows.starts = rows.starts.view(Counted)
    assert rows[index].tolist() == index.tolist()
    assert 0 < Counted.seen < 10 * len(index)
    assert rows[index < 0].shape == (0,)


def test_concatenated_copies_nothing_within_a_result_and_pickles_by_reference(joined):
    ours, truth = joined
    assert (len(ours), ours.shape, ours.dtype) == (len(truth), truth.shape, truth.dtype)
    assert np.shares_memory(ours[10:500], ours[400:900])
    assert np.array_equal(pickle.loads(data := pickle.dumps(ours)), truth)
    assert len(data) < 2000
    with pytest.raises(IndexError):
        ours[len(truth)]


def test_concatenated_takes_rows_and_refuses_what_does_not_fit(store):
    rows = store.cached("rows")(lambda n: np.full((n, 2), n))
    assert rows.map([1, 2]).concatenated()[1:, 0].tolist() == [2, 2]
    with pytest.raises(InvalidInput, match="cannot be concatenated"):
        store.cached("wide")(lambda n: np.ones((1, n))).map([1, 2]).concatenated()
    with pytest.raises(InvalidInput, match="name the field"):
        store.cached(shard).map([1]).concatenated()
