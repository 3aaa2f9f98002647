"""The interpreter exits at each call that changes the disk or takes a lock.

A victim would end with `os._exit`, so these call `Py_Exit`, as the end of a script does. That
joins the threads, runs the exit hooks, freezes the daemon threads and finalises the modules.
"""

import atexit
import contextlib
import ctypes
import faulthandler
import gc
import os
import signal
import sys
import threading

import pytest

import casstore
from tests.support import leaks

from ..scenarios import open_store
from .scenarios import SCENARIOS, audit_saved, changes_disk_or_locks, save

pytestmark = pytest.mark.parametrize("scenario", SCENARIOS, ids=str)


@contextlib.contextmanager
def script(folder):
    """Send all output to a file beside the folder, and exit at the end of the block."""
    output = os.open(folder.with_name("output"), os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
    for fd in (1, 2):
        os.dup2(output, fd)
    faulthandler.enable()
    yield
    ctypes.pythonapi.Py_Exit(0)


def save_at_exit(scenario, folder):
    def hook():
        saved = save(scenario, folder, "hook")
        leaks.check_idle(folder, handlers)
        print("saved" if saved else "unreadable")

    handlers = leaks.handlers()
    atexit.register(hook)


def act(scenario, folder, stores):
    stores.append(open_store(folder))  # kept open, so that a stranded lock would show
    scenario.act(stores[0])


def terminated(scenario, folder):
    stores = []
    with script(folder), contextlib.suppress(SystemExit):
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        save_at_exit(scenario, folder)
        act(scenario, folder, stores)
        print("the signal was lost", flush=True)


def act_in_thread_until_told(scenario, folder, stores, *, daemon):
    def work():
        act(scenario, folder, stores)
        os.kill(os.getpid(), signal.SIGTERM)  # in case this run had fewer calls than the first

    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
    threading.Thread(target=work, daemon=daemon).start()
    signal.sigwait([signal.SIGTERM])


def outlived_by_thread(scenario, folder):
    stores = []
    with script(folder):
        save_at_exit(scenario, folder)
        act_in_thread_until_told(scenario, folder, stores, daemon=False)


class Closer:
    """Closes an artifact from a finaliser, once the daemon threads are frozen."""

    def __init__(self, artifact):
        self.artifact, self.cycle = artifact, self

    def __del__(self, write=os.write):
        self.artifact.close()
        write(1, b"closed\n")


def outlived_by_daemon(scenario, folder):
    with script(folder):
        closers = [Closer(casstore.Store(folder.with_name("other")).publish("a", {"a": 1}))]
        gc.set_threshold(0)  # so that the first collection is the one at exit
        atexit.register(closers.clear)
        act_in_thread_until_told(scenario, folder, [], daemon=True)
        ctypes.CDLL(None).shim_attach(-1)  # the daemon stays in its call, and this thread goes on


def exit_at_each_point(bench, job, *, quick, finished=False, frozen=False):
    def strike(victim, call):
        if bench.scenario.on_mirror and bench.folder.with_name("output").read_text():
            return  # a mirror's names are random, and this run has ended a few calls sooner
        victim.signal(signal.SIGTERM)
        for _ in () if frozen else victim:
            pass
        victim.wait()
        output = bench.folder.with_name("output").read_text()
        assert output in (["closed\n"] if frozen else ["saved\n", "unreadable\n"]), output
        writers = ["hook"] if output == "saved\n" else []
        bench.server.run(audit_saved, bench.scenario, bench.folder, writers, finished, frozen)

    return len(bench.at_each(changes_disk_or_locks, strike, quick=quick, job=job))


def test_exit_hook_saves_a_checkpoint_after_sigterm(bench, tally):
    tally["interrupts: exit on SIGTERM"] += exit_at_each_point(bench, terminated, quick=3)


def test_thread_finishes_its_call_after_main_has_ended(bench, tally):
    points = exit_at_each_point(bench, outlived_by_thread, quick=2, finished=True)
    tally["interrupts: exit before a thread"] += points


def test_exit_is_silent_with_a_daemon_thread_in_mid_call(bench, tally):
    points = exit_at_each_point(bench, outlived_by_daemon, quick=3, frozen=True)
    tally["interrupts: exit before a daemon thread"] += points
