"""Cached functions beside torch's compiler, which has a hook of its own into Python's frames."""

import pytest

from tests.rigs.edits.table import CLEAN, edit, in_main
from tests.rigs.edits.trial import Trial, write

TOP = """
import helpers, torch
def step(t): return helpers.clean(t) * 2
class Model(torch.nn.Module):
    def forward(self, t): return step(t)
"""
COMPILED = {
    "before the build": ("fast = torch.compile(step, backend='eager')\nfast(torch.ones(1))", ""),
    "in the build": ("", "fast = torch.compile(Model(), backend='eager')\n"),
}


@pytest.mark.parametrize("when", COMPILED)
def test_an_edit_to_what_was_compiled_misses(tmp_path, when):
    top, inside = COMPILED[when]
    body = f"{inside}return fast(torch.ones(1)).item()"
    trial = Trial(edit(when, body, CLEAN, top=TOP + top), tmp_path)
    runs = [trial.run(), trial.run()]
    trial.apply()
    runs.append(trial.run())
    assert [(float(run.result), run.built) for run in runs] == [(4, True), (4, False), (6, True)]
    assert not [run.log for run in runs if "WARNING" in run.log]


def test_a_global_model_has_one_key_until_its_weights_or_the_default_dtype_change(tmp_path):
    top = "import torch\ntorch.manual_seed(1)\nMODEL = torch.nn.Linear(2, 1)"
    body = "torch.optim.SGD(MODEL.parameters())\nreturn MODEL(torch.ones(2).float()).item()"
    trial = Trial(edit("model", body, top=top, call="[f(1), f(1)]"), tmp_path)
    runs = [trial.run(), trial.run()]
    assert [run.built for run in runs] == [True, False] and "WARNING" not in runs[0].log
    write(trial.project, in_main("seed(1)", "seed(2)"))
    assert "MODEL changed" in trial.run().log
    write(trial.project, in_main("(2, 1)", "(2, 1)\ntorch.set_default_dtype(torch.float64)"))
    assert "torch default dtype changed" in trial.run().log
