"""A call is as right past each of the watcher's limits as it is within them."""

import os
import subprocess
from collections import deque
from pathlib import Path

import pytest

from tests.kit import python

pytestmark = pytest.mark.usefixtures("here")

SCORES, RECENT = [0] * 2000, deque(range(2000), maxlen=2000)


def sets_an_item(value):
    SCORES[1] = value


def pushes_one_out(value):
    RECENT.append(value)


def setter_of(scores):
    def sets_a_cell(value):
        scores[-1] = value

    return sets_a_cell


@pytest.mark.parametrize("change", [sets_an_item, pushes_one_out, setter_of(SCORES)])
def test_a_change_that_keeps_a_long_lists_length_is_not_skipped(store, change):
    scores = SCORES
    store.cached(change)(7)
    assert 7 in (scores[1], scores[-1], RECENT[-1])
    assert not store.cached(change).explain(7).hit


def test_a_long_list_may_hold_a_number_that_cannot_be_printed(store):
    cached = store.cached("last", strict=True)(lambda numbers: numbers[-1] % 7)
    for last in (10**5000, 10**5000 + 1):
        assert cached([1] * 1000 + [last]) == last % 7


@pytest.mark.parametrize(
    "rest", ["#" * 2**20 + "\necho $MODE", "echo $MODE; exit\n\0data"], ids=["long", "binary"]
)
def test_a_long_or_partly_binary_script_depends_on_its_variables(store, monkeypatch, rest):
    cached = store.cached("runs", strict=True)(lambda: subprocess.check_output(["sh", "job.sh"]))
    Path("job.sh").write_text(f"#!/bin/sh\n\n\n{rest}")
    for mode in "ab":
        monkeypatch.setenv("MODE", mode)
        assert cached() == f"{mode}\n".encode() and cached.explain().hit


CROWDED = """
import functools, pathlib, sys, casstore
cached = casstore.Store(sys.argv[1]).cached

@functools.cache
def load(number):
    return int(pathlib.Path("docs", str(number)).read_text())

@functools.cache
def scale():
    return int(open("scale.txt").read())

@cached
def largest():
    return scale() * max(map(load, range(70)))

@cached
def total():
    return scale() * sum(map(load, range(70)))

print(largest(), total())
"""


def test_a_warm_cache_of_many_files_gives_no_stale_hit(store):
    os.mkdir("docs")
    for path in ("scale.txt", *(f"docs/{number}" for number in range(70))):
        Path(path).write_text("1")
    Path("job.py").write_text(CROWDED)
    run = "import runpy; runpy.run_path('job.py', run_name='__main__')"
    assert python(run, store.root) == "1 70"
    Path("docs/5").write_text("31")
    assert python(run, store.root) == "31 100"
