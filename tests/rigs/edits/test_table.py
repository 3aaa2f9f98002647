"""Each edit, in fresh processes, with the uncached function as the truth."""

import pytest

from .table import HARMLESS, STALE
from .trial import Trial, write


@pytest.mark.parametrize("edit", STALE, ids=str)
def test_an_edit_that_changes_the_result_misses_and_is_named(edit, tmp_path):
    trial = Trial(edit, tmp_path)
    before = trial.run()
    trial.apply()
    after, truth = trial.run(), trial.run("without")
    assert before.result != truth.result
    assert after.result == truth.result
    assert edit.says in after.log.rpartition("building: f@")[2]
    assert "WARNING" not in before.log + after.log


@pytest.mark.parametrize("edit", HARMLESS, ids=str)
def test_any_other_edit_hits(edit, tmp_path):
    trial = Trial(edit, tmp_path)
    before = trial.run()
    trial.apply()
    after = trial.run()
    assert (before.built, after.built) == (True, False), after.log
    assert after.result == trial.run("without").result
    assert "WARNING" not in before.log + after.log


@pytest.mark.parametrize("edit", STALE[::6], ids=str)
def test_undoing_an_edit_hits(edit, tmp_path):
    trial = Trial(edit, tmp_path)
    before = trial.run()
    trial.apply()
    assert trial.run().built
    write(tmp_path, {"project": None, "site": None})
    undone = Trial(edit, tmp_path).run()
    assert (undone.built, undone.result) == (False, before.result)
