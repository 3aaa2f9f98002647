"""Keeps the list of mutants in step with the source. mutate.py runs them."""

import re
from pathlib import Path

import pytest

import casstore
from casstore.deps.kinds import KINDS

from .mutants import MUTANTS

SOURCE = Path(casstore.__file__).parent

NO_GUARANTEE_RESTS_ON = {
    # Only shortens the time for which the final sync holds the lock.
    ("local/gc/compaction.py", "disk.sync(fd)  # the bulk"),
    # Its two callers are mutated.
    ("local/staging.py", "disk.sync_paths(paths, self._fd)"),
}


@pytest.mark.parametrize("mutant", MUTANTS, ids=lambda mutant: mutant.name)
def test_mutant_still_applies(mutant):
    source = (SOURCE / mutant.file).read_text()
    assert compile(mutant.apply(source), mutant.file, "exec") != compile(
        source, mutant.file, "exec"
    )


def test_every_kind_of_fact_has_a_mutant():
    assert {f"kinds: {kind} always holds" for kind in KINDS} <= {each.name for each in MUTANTS}


def test_every_sync_has_a_mutant():
    unlisted = set()
    for package in ("posix", "local", "mirror"):
        for path in SOURCE.glob(f"{package}/**/*.py"):
            file, source = str(path.relative_to(SOURCE)), path.read_text()
            listed = {mutant.position(source) for mutant in MUTANTS if mutant.file == file}
            listed |= {source.index(text) for name, text in NO_GUARANTEE_RESTS_ON if name == file}
            syncs = re.finditer(r"disk\.sync\w*\(.*", source)
            unlisted |= {(file, sync[0]) for sync in syncs if sync.start() not in listed}
    assert not unlisted
