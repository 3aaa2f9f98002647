"""Closures, decorators, methods and partials, and sending a cached function to a worker."""

import functools
import multiprocessing
import pickle
import subprocess
import sys
import threading
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest

from casstore import InvalidInput


def times(x, factor):
    return x * factor


class Scaler:
    def __init__(self, factor):
        self._factor = factor

    def scale(self, x):
        return x * self._factor

    def through_a_closure(self, store, x):
        return store.cached("closure")(lambda x: self.scale(x))(x)


def test_a_closed_over_self_counts(store):
    assert [Scaler(n).through_a_closure(store, 5) for n in (2, 3, 2)] == [10, 15, 10]
    assert len(store.refs("closure")) == 2


def test_a_closed_over_function_counts(store):
    def make(step):
        return store.cached("step")(lambda x: step(x))

    assert [make(step)("Ab") for step in (str.upper, lambda x: x * 2, lambda x: x * 3)] == [
        "AB",
        "AbAb",
        "AbAbAb",
    ]


def test_a_variable_counts_as_it_is_at_the_call(store):
    @store.cached
    def total():
        return sum(items) + options["offset"]

    items, options = [1], {"offset": 0, "lock": threading.Lock()}
    assert total() == 1
    items.append(2)
    assert total() == 3
    options["offset"] = 10
    assert total() == 13


def test_the_arguments_of_a_decorator_count(store):
    def adding(extra):
        def decorate(function):
            @functools.wraps(function)
            def wrapper(x):
                return function(x) + extra

            return wrapper

        return decorate

    assert [store.cached(adding([n])(lambda x: [x]))(0) for n in (1, 2)] == [[0, 1], [0, 2]]


def test_the_instance_of_a_bound_method_and_the_arguments_of_a_partial_count(store):
    assert [store.cached(Scaler(n).scale)(5) for n in (2, 3)] == [10, 15]
    assert [store.cached(functools.partial(times, factor=n))(5) for n in (2, 3)] == [10, 15]


def test_a_cached_method_explains_itself_for_its_instance(store):
    class Cached(Scaler):
        scale = store.cached(Scaler.scale)

    two = Cached(2)
    assert two.scale(3) == 6
    assert two.scale.explain(3).hit
    assert not Cached(3).scale.explain(3).hit
    assert store.get("scale", two.scale.describe(3))


def test_a_decorator_on_top_keeps_explain(store):
    cached = store.cached(times)
    outer = functools.wraps(cached)(lambda *args: cached(*args))
    assert outer(2, 3) == 6
    assert outer.explain(2, 3).hit


def test_functions_of_one_name_and_body_keep_their_helpers_apart(store):
    def load_with(factor):
        scope = {"__name__": f"module{factor}"}
        exec(f"def helper(x): return x * {factor}\ndef load(x): return helper(x)", scope)
        return store.cached(scope["load"])

    assert [load_with(factor)(5) for factor in (2, 3)] == [10, 15]


def test_a_cached_function_that_calls_itself_hits_at_every_depth(store):
    @store.cached
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    assert fibonacci(12) == 144
    assert all(fibonacci.explain(n).hit for n in range(13))


def test_builds_in_threads_keep_their_files_apart(store, here):
    barrier = threading.Barrier(2)

    @store.cached
    def read(n):
        barrier.wait(30)
        with open(f"{n}.txt") as file:
            text = file.read()
        barrier.wait(30)
        return text

    for n in range(2):
        (here / f"{n}.txt").write_text("old")
    with ThreadPoolExecutor(2) as pool:
        assert list(pool.map(read, range(2))) == ["old", "old"]
    (here / "1.txt").write_text("newer")
    assert [read.explain(n).hit for n in range(2)] == [True, False]


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_function_that_was_wrapped_under_another_name_goes_to_workers(store, method):
    fast = store.cached("fast", version=2)(times)
    assert pickle.loads(pickle.dumps(fast)).describe(1, 2).key == fast.describe(1, 2).key
    with ProcessPoolExecutor(1, multiprocessing.get_context(method)) as pool:
        assert pool.submit(fast, 2, 3).result() == 6
    assert fast.explain(2, 3).hit


SCRIPT = """
import multiprocessing, subprocess, sys, casstore, cloudpickle
FACTOR = 3
def helper(x): return x * FACTOR
@casstore.Store(sys.argv[1]).cached
def scale(x): return helper(x)
if __name__ == "__main__":
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.map(scale, [1]), flush=True)
    load = "import pickle, sys; print(pickle.load(sys.stdin.buffer)(2))"
    subprocess.run([sys.executable, "-c", load], input=cloudpickle.dumps(scale), check=True)
    print(scale.explain(1).hit, scale.explain(2).hit)
"""


def test_what_a_scripts_workers_build_is_a_hit_for_the_script(store, here):
    (here / "script.py").write_text(SCRIPT)
    output = subprocess.check_output([sys.executable, "script.py", store.root], text=True)
    assert output.split() == ["[3]", "6", "True", "True"]


def test_what_is_no_function_is_refused(store):
    with pytest.raises(InvalidInput, match="only a function can be cached"):
        store.cached("name")(5)
