"""Cached calls into real projects, as the user's own code. `make test-projects` installs them."""

import os
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from pathlib import Path

import pytest

from . import harmless
from .checkout import Checkout
from .table import EDITS

CHOSEN = os.environ.get("CASSTORE_TEST_PROJECTS", "").split() or list(EDITS)

pytestmark = pytest.mark.skipif(
    not Path(sys.prefix, "projects").is_dir(), reason="needs `make test-projects`"
)


@dataclass
class Tally:
    """How many cases were tried, and what went wrong in each that failed."""

    tried: int = 0
    failed: dict = field(default_factory=dict)

    def add(self, case, problem):
        self.tried += 1
        if problem:
            self.failed[case] = problem


class Trial:
    def __init__(self, project, scratch):
        self.project, self.checkout = project, Checkout(project, scratch)
        self.results, self.hits, self.harmless, self.table = Tally(), Tally(), Tally(), Tally()
        built = self.checkout.run("call")  # first, so that numba has compiled nothing yet
        self.plain = self.checkout.run("plain")
        self.expected, self.hitting = self.plain["results"], []
        self.try_fresh_processes(self.check("built", built))
        self.try_harmless_edits()
        self.try_edits_that_matter()

    def check(self, case, report):
        for entry, row in report.items():
            if "result" in row:
                right = row.get("uncached", self.expected[entry])
                wrong = row["result"] != right and f"{row['result']}, not {right}; {row['why']}"
                self.results.add(f"{self.project}.{entry}, {case}", wrong)
        return report

    def try_fresh_processes(self, built):
        """All were built in one process, and each must then hit without the others."""
        self.checkout.move()
        for entry in self.expected:
            row = self.check("moved", self.checkout.run("look", entry))[entry]
            problems = built[entry]["warnings"] + row["warnings"] + [row["why"]] * (not row["hit"])
            self.hits.add(f"{self.project}.{entry}", "; ".join(problems))
            self.hitting += [entry] * row["hit"]

    def try_harmless_edits(self):
        """All at once, and one by one only if that loses a hit."""
        together = self.look_after(harmless.KINDS)
        no_loss = all(together[entry]["hit"] for entry in self.hitting)
        for kind in harmless.KINDS:
            for entry, row in (together if no_loss else self.look_after([kind])).items():
                self.harmless.add(f"{self.project}.{entry}, {kind}", not row["hit"] and row["why"])

    def look_after(self, kinds):
        with self.checkout.edited(harmless.edited(self.checkout.folder, self.plain, kinds)):
            return self.check(" and ".join(kinds), self.checkout.run("look"))

    def try_edits_that_matter(self):
        unchanged = set(self.expected)
        for file, old, new in EDITS[self.project]:
            file = f"{self.project}/{file}"
            text = (self.checkout.folder / file).read_text()
            with self.checkout.edited({file: text.replace(old, new)}):
                report = self.check(f"{new} in {file}", self.checkout.run("compare"))
            changed = {name for name in report if report[name]["uncached"] != self.expected[name]}
            self.table.add(f"{new} in {file}", not changed and "it changes no result")
            unchanged -= changed
        self.table.add(self.project, unchanged and f"no edit changes {sorted(unchanged)}")


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    folders = [tmp_path_factory.mktemp(project) for project in CHOSEN]
    with ThreadPoolExecutor(min(4, len(os.sched_getaffinity(0)))) as pool:
        return list(pool.map(Trial, CHOSEN, folders))


@pytest.mark.parametrize(
    ("tally", "failure", "share"),
    [
        ("table", "edits in the table that prove nothing", 0),
        ("results", "stale or wrong results", 0),
        ("hits", "entry points that miss or warn in a fresh process", 0.05),
        ("harmless", "harmless edits that miss", 0.05),
    ],
)
def test_totals(trials, capsys, tally, failure, share):
    tallies = [getattr(trial, tally) for trial in trials]
    failed = [f"  {case}: {why:.400}" for each in tallies for case, why in each.failed.items()]
    tried = sum(each.tried for each in tallies)
    with capsys.disabled():
        print(f"\n{failure}: {len(failed)} of {tried}", *failed, sep="\n")
    assert len(failed) <= share * tried
