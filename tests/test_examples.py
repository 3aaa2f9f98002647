import re
import subprocess
import sys
from pathlib import Path

PROJECT = Path(__file__).parent.parent


def test_the_token_cache_survives_its_killed_builder():
    command = [sys.executable, PROJECT / "examples/token_cache.py", PROJECT / "casstore"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert (output.count(" built "), output.count(" hit ")) == (1, 6)
    for event in (
        "killed pid",
        "all 3 read equal",
        "all 4 read equal",
        "staging of dead writers",
        "verify: ok",
    ):
        assert event in output


def test_the_map_resumes_builds_only_what_is_new_and_explains_an_edit():
    command = [sys.executable, PROJECT / "examples/token_map.py", PROJECT / "casstore"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    counts = [tuple(map(int, each)) for each in re.findall(r"(\d+) built, (\d+) reused", output)]
    resumed, added, edited, collected = counts[-4:]
    assert resumed[1] > 0
    assert (added[0], edited[1], collected[0]) == (5, 0, 0)
    assert "helpers.clean was edited" in output
    assert "gc freed 0 " not in output and "verify: ok" in output


def test_the_decorator_and_the_command_follow_each_change_and_no_other():
    command = [sys.executable, PROJECT / "examples/never_stale.py"]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    assert (output.count("  built: "), output.count("  hit")) == (6, 2)
    for reason in ("helpers.clean was edited", "corpus.txt changed", "stop.txt changed"):
        assert reason in output
