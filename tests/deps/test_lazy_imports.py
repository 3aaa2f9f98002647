"""A `lazy import` counts as what it loads, and a look-up does not load it."""

import sys

import pytest

from tests.rigs.edits.trial import Edit, Trial, write

MAIN = """
import os, sys
lazy import helpers, json, unused
lazy import kit.inner
lazy from other import SIZE, scale
@cached
def f(x):
    RAN
    return json.dumps([helpers.BASE, scale(x), SIZE, kit.inner.N, kit.own.N, x or unused.N])
def calls():
    if os.environ.get("WARM"): helpers.BASE, SIZE, scale
    return [f(int(each)) for each in os.environ["CALLS"]][-1]
"""
FILES = {
    "helpers.py": "import sys\nprint('LOADED', file=sys.stderr)\nBASE = 1",
    "other.py": "SIZE, WIDTH = 2, 7\ndef scale(x): return 3 * x",
    "kit/__init__.py": "lazy from . import own",
    "kit/inner.py": "N = 4",
    "kit/own.py": "N = 5",
    "unused.py": "N = 6",
}
EDITS = {
    "helpers.py": ("1", "9"),
    "other.py": ("3 *", "9 *"),
    "kit/inner.py": ("4", "9"),
    "kit/own.py": ("5", "9"),
    "main.py": ("import SIZE", "import WIDTH as SIZE"),
}


def trial_in(folder, **later):
    environments = {"CALLS": "12"}, {"CALLS": "2", **later}
    trial = Trial(Edit("lazy", MAIN, files=FILES, call="calls()", environment=environments), folder)
    assert "WARNING" not in trial.run().log
    trial.apply()
    return trial


if sys.version_info >= (3, 15):  # older ones have no such statement

    @pytest.mark.parametrize("warm", ["", "1"])
    def test_it_hits_whether_it_is_loaded_or_not(tmp_path, warm):
        trial = trial_in(tmp_path, WARM=warm)
        write(trial.project, {"unused.py": ("6", "9")})
        run = trial.run()
        assert not run.built, run.log
        assert ("LOADED" in run.log) == bool(warm)

    @pytest.mark.parametrize("file", EDITS)
    def test_an_edit_behind_it_misses(tmp_path, file):
        trial = trial_in(tmp_path)
        write(trial.project, {file: EDITS[file]})
        run = trial.run()
        assert run.built and run.result == trial.run("without").result
