"""SIGKILL at each call that changes the disk, and in the middle of each write."""

import pytest

from .bench import can_be_short, changes_disk
from .scenarios import SCENARIOS

pytestmark = pytest.mark.parametrize("scenario", SCENARIOS, ids=str)


def test_kill_before_any_call_leaves_old_or_new(bench, scenario, tally):
    def kill(victim, call):
        victim.kill()
        return bench.audit()

    states = bench.at_each(changes_disk, kill, quick=15 if scenario.on_mirror else 30)
    assert scenario.before in states
    tally["kills: before a call"] += len(states)


def test_kill_in_mid_write_leaves_old_or_new(bench, tally):
    def kill(victim, call):
        victim.shorten(call.size // 2)
        next(victim, None)
        victim.kill()
        return bench.audit()

    tally["kills: in mid-write"] += len(bench.at_each(can_be_short, kill, quick=3))
