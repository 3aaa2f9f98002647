"""Each case, in fresh processes, with the uncached program as the truth."""

import pytest

from .cases import CASES


@pytest.mark.parametrize("case", CASES, ids=str)
def test_the_program_does_what_it_did(case, tmp_path):
    runs, truth = list(case.runs(tmp_path / "cached")), case.runs(tmp_path / "plain", "without")
    assert [each.result for each in runs] == [each.result for each in truth]
    first, again, changed = runs
    if case.unseen:
        assert again.built and case.unseen in first.log.partition("is not reused, since")[2]
        return
    assert not again.built, again.log
    assert "WARNING" not in first.log + again.log + changed.log * (not case.rebuilds)
    assert changed.built == bool(case.says or case.rebuilds), changed.log
    if case.says:
        assert changed.result != first.result
        assert case.says in changed.log.rpartition("misses")[2]
