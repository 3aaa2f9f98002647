import importlib.util
import re

import pytest

from tests.support.needs import need

from ..machinery.forkserver import fork_server
from ..settings import SEED, scaled
from .launch import fuzz_in
from .targets import TARGETS

RUNS = scaled(3_000, 200_000, brief=1_000)

pytestmark = pytest.mark.parametrize("name", TARGETS)


def test_seeds_are_valid_input(name):
    """Or the fuzzer would start from the first check and seldom get past it."""
    assert [seed for seed in TARGETS[name].seeds if not TARGETS[name].accepts(seed)] == []


@pytest.fixture(scope="module")
def fuzzer():
    """Instrumenting the source takes longer than a quick run, so it is done once for all."""
    need(importlib.util.find_spec("atheris"), "needs atheris")
    with fork_server(f"{__package__}.fuzz") as server:
        yield server


def test_parser_survives_coverage_guided_fuzzing(fuzzer, name, tmp_path, tally):
    with fuzzer.start(fuzz_in, tmp_path, name, f"-runs={RUNS}", f"-seed={SEED + 1}") as process:
        status = process.finish(patience=None).unwrap()
    output = (tmp_path / "output").read_text(errors="replace")
    assert status == 0, output[-4500:]
    assert re.search(r"cov: \d+", output), "the parser was not instrumented"
    tally["parsers: fuzzed inputs"] += int(re.search(r"Done (\d+) runs", output)[1])
