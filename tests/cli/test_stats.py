"""`stats`, `why` and `gc --older-code`, on what a script has cached."""

import json
import subprocess
import sys

import pytest


@pytest.fixture
def job(cli, tmp_path):
    def run(factor, *thresholds):
        (tmp_path / "job.py").write_text(
            "import casstore\n"
            "@casstore.cached\n"
            f"def select(threshold_with_a_rather_long_name): return [{factor}] * 9\n"
            f"list(map(select, {thresholds}))"
        )
        subprocess.run([sys.executable, "job.py"], check=True, **cli.options)

    return run


def test_stats_show_each_names_counts_within_the_terminal(cli, job):
    assert "no call has been counted" in cli("stats")
    job(1, 0.5, 0.6, 0.7, 0.5)
    [found] = json.loads(cli("stats", "sel", "--json"))
    assert (found["name"], found["hits"], found["builds"]) == ("select", 1, 3)
    assert found["reason"] == "threshold_with_a_rather_long_name changed" and found["size"]
    lines = cli.on_a_terminal("stats", columns=70)
    assert max(map(len, lines)) <= 70 and lines[1].split()[:3] == ["select", "1", "3"]
    assert json.loads(cli("stats", "other", "--json")) == []


def test_why_says_why_the_last_build_happened_and_gc_takes_the_older_code(cli, job):
    job(1, 0.5, 0.6)
    job(2, 0.5)
    said = cli("why", "select")
    assert "the function was edited" in said.splitlines()[-1]
    assert " is stored, " in said and " hits " not in said
    refs = json.loads(cli("ls", "--json"))
    second = sorted(refs, key=lambda ref: ref["created"])[1]
    found = json.loads(cli("why", f"select@{second['key'][:8]}", "--json"))
    assert found["last_build"]["reason"].endswith("0.5 → 0.6")
    assert cli("gc", "--older-code").count("replaced by a result of newer code") == 1
    assert len(json.loads(cli("ls", "--json"))) == 2
