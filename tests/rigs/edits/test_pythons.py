"""Another minor version of Python misses. Where that is allowed it hits, and still sees edits.

CASSTORE_TEST_PYTHONS lists the other interpreters, which must be able to import casstore.
"""

import os
import sys

import pytest

from tests.support.needs import need

from .table import HARMLESS, STALE
from .trial import CASSTORE, Trial

COMPILED_DIFFERENTLY = (
    "a helper by getattr",
    "a constant by getattr",
    "a helper's closure",
    "a helper's decorator",
    "an inherited method",
    "a method of an argument",
    "a dataclass's default",
    "an enum's value",
    "a set of stop words",
    "a regular expression",
    "files that join a pattern",
    "a file that leaves a walked folder",
)
ALLOWING = CASSTORE + "cached = cached(ignore=['library:python'])"
BY_NAME = {edit.name: edit for edit in STALE}


@pytest.fixture
def pythons():
    others = os.environ.get("CASSTORE_TEST_PYTHONS", "").split()
    need(others, "needs other versions of Python, in CASSTORE_TEST_PYTHONS")
    return [sys.executable, *others]


def rebuilt_by(trial, pythons, result):
    runs = {python: trial.run(python=python) for python in pythons}
    assert {run.result for run in runs.values()} == {result}
    return {python: run.log for python, run in runs.items() if run.built or "WARNING" in run.log}


def test_another_python_misses(pythons, tmp_path):
    trial = Trial(HARMLESS[0], tmp_path)
    runs = [trial.run(python=python) for python in pythons * 2]
    assert [run.built for run in runs] == [True] * len(pythons) + [False] * len(pythons)
    assert "python: 3." in runs[1].log


@pytest.mark.parametrize("edit", HARMLESS[:25], ids=str)
def test_a_harmless_edit_hits_in_every_other_python(edit, pythons, tmp_path):
    builder = pythons.pop(HARMLESS.index(edit) % len(pythons))
    trial = Trial(edit, tmp_path, ALLOWING)
    built = trial.run(python=builder)
    trial.apply()
    assert built.built
    assert rebuilt_by(trial, pythons, built.result) == {}


@pytest.mark.parametrize("name", COMPILED_DIFFERENTLY)
def test_the_oldest_and_the_newest_python_share_results_and_see_edits(name, pythons, tmp_path):
    trial = Trial(BY_NAME[name], tmp_path, ALLOWING)
    before = trial.run(python=pythons[0])
    assert rebuilt_by(trial, pythons[1:], before.result) == {}
    trial.apply()
    after = trial.run(python=pythons[-1])
    assert after.result == trial.run("without").result != before.result
    assert rebuilt_by(trial, pythons[:-1], after.result) == {}
