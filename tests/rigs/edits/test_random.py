"""Random edits to random projects, with the uncached function as the truth."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings

from ..settings import SEED, hypothesis_settings
from .histories import histories
from .projects import files, is_dynamic, meaning
from .runner import runner
from .workspace import Workspace

EDITS_EACH = 20

EDITS = "edits: random edits"
SHOULD_HIT = "edits: that left all that the call uses as it once was"
NEEDLESS = "edits: needless misses"
NEEDLESS_STATIC = "edits: needless misses of a call that looks nothing up by name"
SILENT = "edits: silent stale hits"
WARNED = "edits: stale hits with a warning"


@pytest.fixture
def run_script():
    with runner() as run:
        yield run


def listing(project):
    return "".join(f"--- {name}\n{text}\n" for name, text in files(project).items())


def play(history, workspace, tally):
    truths = {}
    for number, project in enumerate(history):
        workspace.show(project)
        run, truth = workspace.run(), workspace.run("without").result
        should_hit = meaning(project) in truths
        assert truths.setdefault(meaning(project), truth) == truth, "the rig's model is wrong"
        is_stale, is_warned = run.result != truth, "cannot be checked" in run.log
        tally[EDITS] += number > 0
        tally[SHOULD_HIT] += should_hit
        tally[NEEDLESS] += should_hit and run.built
        tally[NEEDLESS_STATIC] += should_hit and run.built and not is_dynamic(project)
        tally[WARNED] += is_stale and is_warned
        tally[SILENT] += is_stale and not is_warned
        assert is_warned or not is_stale, (
            f"a silent stale hit, after {set(project) - set(history[number - 1])} "
            f"in\n{listing(project)}"
        )


@pytest.mark.filterwarnings("ignore:Generating overly large repr")
def test_no_edit_gives_a_silent_stale_hit_and_few_miss_needlessly(run_script, scratch, tally):
    @seed(SEED)
    @settings(
        hypothesis_settings(40, 500, brief=15),
        phases=[Phase.generate],  # shrinking would take minutes, and a failure lists its project
        suppress_health_check=list(HealthCheck),
    )
    @given(histories(EDITS_EACH))
    def check(history):
        with tempfile.TemporaryDirectory(dir=scratch) as folder:
            play(history, Workspace(run_script, Path(folder)), tally)

    check()
    assert tally[SHOULD_HIT] > tally[EDITS] / 4
    assert tally[NEEDLESS] < 0.05 * tally[EDITS], f"too many needless misses: {tally}"
    assert tally[NEEDLESS_STATIC] < 0.05 * tally[SHOULD_HIT], f"too many without a reason: {tally}"
