"""A signal at each call that changes the disk or takes a lock. Its handler saves, or raises."""

import signal
from functools import partial

import pytest

from .checkpoints import in_child
from .scenarios import SCENARIOS, save
from .strikes import at_each_point, checked

pytestmark = pytest.mark.parametrize("scenario", SCENARIOS, ids=str)


def with_saving_handler(scenario, folder, *, rival=False):
    handled = []

    def handler(number, frame):
        saved = save(scenario, folder, "handler")
        if saved and rival:
            in_child(save, scenario, folder, "rival")
        handled.append(["handler", "rival"][: 1 + rival] if saved else [])

    signal.signal(signal.SIGUSR1, handler)
    with checked(folder) as opened:
        scenario.act(opened())
        assert len(handled) == 1, f"the handler finished {len(handled)} times"
    return handled[0], True


def interrupted(scenario, folder):
    acting = True

    def handler(number, frame):
        if acting:
            raise KeyboardInterrupt

    for number in (signal.SIGINT, signal.SIGUSR1):
        signal.signal(number, handler)
    with checked(folder) as opened:
        with pytest.raises(KeyboardInterrupt):
            try:
                scenario.act(opened())
            finally:
                acting = False
        saved = save(scenario, folder, "survivor")
    return ["survivor"] if saved else [], False


def test_handler_saves_a_checkpoint_and_the_call_finishes(bench, tally):
    points = at_each_point(bench, with_saving_handler, quick=8)
    tally["interrupts: a handler that saves"] += points


def test_handler_waits_for_a_forked_rival_that_saves(bench, tally):
    points = at_each_point(bench, partial(with_saving_handler, rival=True), quick=4)
    tally["interrupts: a handler that forks a rival"] += points


def test_ctrl_c_strands_nothing_and_the_process_carries_on(bench, tally):
    points = at_each_point(bench, interrupted, quick=8, number=signal.SIGINT)
    tally["interrupts: Ctrl-C"] += points


def test_interrupts_all_through_the_clean_up_strand_nothing(bench, tally):
    """These are not SIGINTs, because one that is repeated after a second waits for nothing."""
    points = at_each_point(bench, interrupted, quick=3, repeat=True)
    tally["interrupts: at every call from one on"] += points
