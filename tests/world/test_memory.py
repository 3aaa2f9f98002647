"""`casstore.Memory` does what programs and libraries ask of joblib's."""

import asyncio
import copy
import datetime
import functools
import pickle
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import joblib
import numpy as np
import pytest

from casstore import InvalidInput, Memory, Store
from tests.kit import Tally

pytestmark = pytest.mark.usefixtures("here")

BUILDS = Tally()


@pytest.fixture(params=[Memory, joblib.Memory], ids=["ours", "joblib's"])
def memory(request, tmp_path):
    """joblib's own passes these tests too, which shows that they restate its behaviour."""
    BUILDS.clear()
    return request.param(tmp_path / "cache", verbose=0)


def add(x, y=1, *more, verbose=0, **options):
    """Its own words."""
    BUILDS.append(x)
    return x + y


def test_a_call_is_built_once_however_it_is_spelt(memory):
    cached = memory.cache(add)
    assert [cached(1), cached(1, 1), cached(y=1, x=1), memory.eval(add, 1), cached(2)] == [
        2
    ] * 4 + [3]
    assert BUILDS == [1, 2] and isinstance(memory, joblib.Memory)
    assert (cached.func, cached.__name__) == (add, "add") and "own words" in cached.__doc__
    assert memory.cache(cached).func is add


def test_without_a_location_nothing_is_cached(memory):
    cached = type(memory)(None).cache(add)
    assert cached(1) == cached.call_and_shelve(1).get() == 2 and BUILDS == [1, 1]
    assert not cached.check_call_in_cache(1) and type(memory)().location is None


def test_arguments_can_be_ignored(memory):
    cached = memory.cache(ignore=["verbose", "*", "**"])(add)
    assert cached(1) == cached(1, 1, 7, verbose=2, other=3) and BUILDS == [1]
    with pytest.raises(ValueError, match="nothing"):
        memory.cache(lambda x: x, ignore=["nothing"])(1)


def test_clearing_forcing_and_checking(memory):
    cached = memory.cache(add)
    for clear in (cached.clear, memory.clear):
        assert not cached.check_call_in_cache(1) and cached(1) and cached.check_call_in_cache(1)
        clear(warn=False)
    cached(1)
    result, metadata = cached.call(1)
    assert result == 2 and metadata["duration"] >= 0 and BUILDS == [1] * 4


def test_an_error_is_raised_each_time(memory):
    for _ in range(2):
        with pytest.raises(TypeError):
            memory.cache(add)("a")
    assert BUILDS == ["a", "a"]


class Counter:
    step = 2

    def __call__(self, x):
        return x + self.step

    def method(self, x):
        return x * self.step


@pytest.mark.parametrize(
    "function",
    [np.square, np.vander, len, Counter(), Counter().method, functools.partial(add, y=2), list],
    ids=["ufunc", "numpy", "builtin", "instance", "method", "partial", "class"],
)
def test_anything_callable_is_cached(memory, function):
    cached, items = memory.cache(function), np.arange(3)
    assert np.array_equal(cached(items), function(items)) and cached.check_call_in_cache(items)


def test_a_changed_argument_and_a_generator_among_them_are_allowed(memory):
    cached = memory.cache(lambda items, rng: (items.sort(), rng.rand())[1])
    first = cached([2, 1], np.random.RandomState(0))
    assert cached.check_call_in_cache([2, 1], np.random.RandomState(0))
    assert cached([2, 1], np.random.RandomState(1)) != first


def test_a_shelved_result_pickles_and_can_be_cleared(memory):
    shelved = memory.cache(add).call_and_shelve(np.zeros(99_999))
    assert len(data := pickle.dumps(shelved)) < 9999 and pickle.loads(data).get().all()
    shelved.clear()
    with pytest.raises(KeyError):
        shelved.get()
    assert not memory.cache(add).check_call_in_cache(np.zeros(99_999))


def test_it_and_its_functions_can_be_copied_and_sent(memory):
    memory.cache(add)(1)
    twins = [copy.deepcopy(memory), pickle.loads(pickle.dumps(memory))]
    functions = [
        *(each.cache(add) for each in twins),
        pickle.loads(pickle.dumps(memory.cache(add))),
    ]
    with ThreadPoolExecutor() as pool:
        assert list(pool.map(lambda each: each(1), functions)) == [2] * 3 and BUILDS == [1]


def test_a_callback_decides_what_is_still_valid(memory):
    for seconds in (999, 999, 0):
        memory.cache(add, cache_validation_callback=joblib.expires_after(seconds=seconds))(1)
    assert BUILDS == [1, 1]


@pytest.mark.parametrize(
    ("limit", "kept"),
    [
        ({}, 3),
        ({"items_limit": 2}, 2),
        ({"bytes_limit": "200K"}, 2),
        ({"age_limit": datetime.timedelta(days=1)}, 3),
        ({"age_limit": datetime.timedelta(0)}, 0),
    ],
    ids=str,
)
def test_it_can_be_reduced(memory, limit, kept):
    cached = memory.cache(lambda value: np.full(10_000, value))
    list(map(cached, range(3)))
    memory.reduce_size(**limit)
    assert sum(map(cached.check_call_in_cache, range(3))) == kept


def test_a_coroutine_is_cached(memory):
    async def later(x):
        return add(x)

    assert [asyncio.run(memory.cache(later)(1)) for _ in range(2)] == [2, 2] and BUILDS == [1]


def test_it_takes_a_store_and_runs_what_it_cannot_key(tmp_path, warnings):
    memory = Memory(store := Store(tmp_path / "store"))
    assert memory.cache(add)(1) == 2 and store.refs()[0].name == f"{__name__}.add"
    assert memory.cache(lambda lock, items: next(items))(threading.Lock(), iter([7])) == 7
    assert "is not cached" in warnings()[0]
    with pytest.raises(InvalidInput, match="no backend"):
        Memory("cache", backend="s3")


SEARCH = """
    from sklearn.datasets import load_iris
    from sklearn.decomposition import PCA
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler
    from sklearn.svm import SVC

    pipeline = make_pipeline(StandardScaler(), PCA(2), SVC(), memory=memory)
    search = GridSearchCV(pipeline, {"svc__C": [1, 2]}, cv=2, n_jobs=2, error_score="raise")
    print(search.fit(*load_iris(return_X_y=True)).cv_results_["mean_test_score"])
"""
PARALLEL = """
    from joblib import Memory, Parallel, delayed

    @(memory or Memory()).cache
    def square(number):
        return number**2

    print(Parallel(2)(delayed(square)(each) for each in range(3)), square(2))
"""
MASKER = """
    import nibabel, numpy as np
    from nilearn.maskers import NiftiMasker

    image = nibabel.Nifti1Image(np.arange(500.0).reshape(5, 5, 5, 4), np.eye(4))
    mask = nibabel.Nifti1Image(np.ones((5, 5, 5), "i1"), np.eye(4))
    masker = NiftiMasker(mask, memory=memory, memory_level=2 * bool(memory), standardize=None).fit()
    masker._shelving = memory is not None
    signals = masker.transform(image)
    print((signals.get() if memory else signals).sum())
"""


@pytest.mark.parametrize("script", [SEARCH, PARALLEL, MASKER], ids=["sklearn", "joblib", "nilearn"])
def test_a_library_builds_once_in_all_its_processes(here, script):
    def run(memory):
        (here / "job.py").write_text(
            f"import casstore\nmemory = {memory}" + textwrap.dedent(script)
        )
        done = subprocess.run([sys.executable, "job.py"], capture_output=True, text=True)
        assert done.returncode == 0 and "not " not in done.stderr, done.stderr
        return done.stdout, Store("cache/casstore").refs()

    (truth, _), first = run("None"), run("casstore.Memory('cache')")
    again = run("casstore.Memory('cache')")
    assert truth == first[0] == again[0] and first[1]
    assert list(map(_identity, first[1])) == list(map(_identity, again[1]))


def _identity(ref):
    return ref.name, ref.key, ref.id, ref.created
