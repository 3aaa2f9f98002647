"""Runs one scenario again and again from the same starting disk."""

import contextlib
import functools
import itertools
import math
import re
import shutil

from .audit import audit
from .settings import SOAK, scaled, seeded


class Bench:
    def __init__(self, server, scratch, scenario):
        self.server, self.scenario = server, scenario
        self.folder = scratch / "disk"
        self._template = scratch / "template"
        self._spare = scratch / "after-the-cut"
        self._template.mkdir()
        server.run(scenario.set_up, self._template)

    def reset(self):
        shutil.rmtree(self.folder, ignore_errors=True)
        shutil.copytree(self._template, self.folder, symlinks=True)

    def start(self, job=None):
        """Start the operation, or `job(scenario, folder)`, on the disk as it is."""
        job = job or type(self.scenario).run
        return self.server.start(job, self.scenario, self.folder, watch=self.folder)

    @functools.cached_property
    def calls(self):
        """The calls of an undisturbed run, which must itself end in the right state."""
        self.reset()
        with self.start() as victim:
            calls = list(victim)
            victim.finish().unwrap()
        self.audit(self.scenario.after)
        return calls

    def points(self, which, quick):
        """Indexes among the calls that `which` accepts: all in a soak, else a varied few."""
        kinds = {}
        for index, call in enumerate(filter(which, self.calls)):
            place = re.sub(r"\b[0-9a-f]+\b", "", call.path)
            kinds.setdefault((call.name, place), []).append(index)
        rng = seeded(self.scenario, which.__name__)
        shuffled = [
            rng.sample(kind, len(kind)) for kind in rng.sample(list(kinds.values()), len(kinds))
        ]
        in_turns = [i for turn in itertools.zip_longest(*shuffled) for i in turn if i is not None]
        assert in_turns, f"no call {which.__name__}"
        return sorted(in_turns if SOAK else in_turns[:quick])

    def at_each(self, which, strike, *, quick, job=None):
        """For each point, from a fresh disk, call `strike(victim, call)`. Return the results."""
        results = []
        for point in self.points(which, scaled(quick, None, brief=math.ceil(quick / 3))):
            self.reset()
            with self.start(job) as victim:
                if call := nth(filter(which, victim), point):
                    with during(f"point {point}, {call}"):
                        results.append(strike(victim, call))
                else:  # a mirror's file names are random, so runs differ by a folder or two
                    assert self.scenario.on_mirror, "this run made fewer calls than the first"
        return results

    def audit(self, expected=None):
        return self.server.run(audit, self.scenario, self.folder, expected)

    def on_disk(self, disk, check, *args):
        """Run `check(scenario, folder, *args)` on a simulated disk."""
        shutil.rmtree(self._spare, ignore_errors=True)
        self._spare.mkdir()
        disk.write_to(self._spare)
        with during(f"a disk with {disk.story}"):
            return self.server.run(check, self.scenario, self._spare, *args)


def changes_disk(call):
    return call.changes_disk


def can_be_short(call):
    # LMDB's meta record lies within one page, which the kernel writes whole or not at all.
    return call.size > 1 and not call.is_synchronous_write


def nth(items, index, default=None):
    return next(itertools.islice(items, index, None), default)


@contextlib.contextmanager
def during(circumstance):
    try:
        yield
    except Exception as error:
        error.add_note(f"At {circumstance}")
        raise
