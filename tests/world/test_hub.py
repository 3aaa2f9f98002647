"""A model on a hub counts by the commit that its revision is at."""

import os
import subprocess
import sys

import pytest

from tests.support.hub import hub
from tests.support.needs import need_isolation

JOB = """
import sys, casstore
from huggingface_hub import hf_hub_download, snapshot_download

@casstore.Store("store").cached(strict=True)
def f():
    print("BUILT")
    return open({}).read()

print(f())
"""
FETCHES = {
    "a file": "hf_hub_download('acme/tiny', 'vocab.txt')",
    "a snapshot": "snapshot_download('acme/tiny') + '/vocab.txt'",
}


@pytest.mark.parametrize("fetch", FETCHES)
def test_a_new_commit_misses_and_the_last_one_hits_offline(here, fetch):
    need_isolation()
    (here / "job.py").write_text(JOB.format(FETCHES[fetch]))
    (model := here / "model").mkdir()

    def run(offline="0"):
        own = {"HF_ENDPOINT": url, "HF_HOME": str(here / "hf"), "HF_HUB_OFFLINE": offline}
        variables = os.environ | own
        return subprocess.check_output([sys.executable, "job.py"], env=variables, text=True).split()

    with hub(model) as url:
        for text in ("one", "two"):
            (model / "vocab.txt").write_text(text)
            assert [run(), run()] == [["BUILT", text], [text]]
    assert run(offline="1") == ["two"]
