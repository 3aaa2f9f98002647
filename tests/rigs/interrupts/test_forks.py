"""A fork at each call that changes the disk or takes a lock. test_signals.py forks rivals too."""

import gc
import os
import signal
import threading

import pytest

import casstore
from tests.support import leaks

from .checkpoints import in_child
from .scenarios import SCENARIOS, SWAP, save
from .strikes import at_each_point, checked


def with_forking_thread(scenario, folder):
    writers = []

    def use_store():
        inherited = [path for path in leaks.locked_files() if not path.endswith("/leases")]
        assert not inherited, f"the child has its parent's lock on {inherited}"
        assert leaks.handlers() == handlers, "the child lacks the real signal handlers"
        if save(scenario, folder, "child"):
            (folder / "saved").touch()

    def fork_when_told():
        signal.sigwait([signal.SIGUSR1])
        in_child(use_store)
        writers.append(["child"] if (folder / "saved").exists() else [])

    handlers = leaks.handlers()
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
    with checked(folder) as opened:
        thread = threading.Thread(target=fork_when_told)
        thread.start()
        scenario.act(opened())
        os.kill(os.getpid(), signal.SIGUSR1)  # in case this run had fewer calls than the first
        thread.join()
        assert writers, "the forked child failed"
    return writers[0], True


def with_returning_child(scenario, folder):
    """The parent waits, so the child's clean-up has every chance to harm it."""
    parent, statuses = os.getpid(), []

    def handler(number, frame):
        if child := os.fork():
            statuses.append(os.waitpid(child, 0)[1])

    def act(store):
        if os.getpid() == parent:
            scenario.act(store)

    signal.signal(signal.SIGUSR1, handler)
    with checked(folder) as opened:
        status = 1
        try:
            act(opened())
            status = 0
        except (casstore.Unsupported, casstore.InvalidInput):
            status = 0
            if os.getpid() == parent:
                raise
        finally:
            if os.getpid() != parent:
                gc.collect()
                os._exit(status)
        assert statuses == [0], "the child got another error"
    return [], True


@pytest.mark.parametrize("scenario", SCENARIOS, ids=str)
def test_child_of_another_thread_uses_the_store(bench, tally):
    points = at_each_point(bench, with_forking_thread, quick=4)
    tally["interrupts: a fork by another thread"] += points


# The swap is several calls, and a child that goes on to the next would rightly count twice.
@pytest.mark.parametrize("scenario", [each for each in SCENARIOS if each != SWAP], ids=str)
def test_child_that_returns_from_the_handler_does_not_harm_its_parent(bench, tally):
    points = at_each_point(bench, with_returning_child, quick=4)
    tally["interrupts: a child that returns into the call"] += points
