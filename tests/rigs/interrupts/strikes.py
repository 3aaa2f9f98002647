"""The two halves of a run: the victim's checked operation, and the signal that strikes it."""

import contextlib
import signal
import sys
import threading

import casstore
from tests.support import leaks

from ..scenarios import open_store
from .scenarios import audit_saved, changes_disk_or_locks


@contextlib.contextmanager
def checked(folder):
    """Give a function that opens the store. Afterwards, require that nothing is left behind."""
    stores, swallowed, handlers = [], [], leaks.handlers()
    sys.unraisablehook = lambda raised: swallowed.append(raised.exc_type)

    def opened():
        stores.append(open_store(folder))
        return stores[-1]

    with leaks.nothing_leaked():
        yield opened
        leaks.check_idle(folder, handlers)
        check_other_threads_get_in(folder)
        stores.clear()
    assert set(swallowed) <= {KeyboardInterrupt}, f"a finaliser raised {swallowed}"


def check_other_threads_get_in(folder):
    """Require that this thread has kept none of the locks that the kernel cannot show."""

    def look():
        with contextlib.suppress(casstore.Corrupt):
            open_store(folder).refs()
        done.set()

    done = threading.Event()
    thread = threading.Thread(target=look, daemon=True)
    thread.start()
    assert done.wait(30), "a lock between threads is stranded"
    thread.join()


def at_each_point(bench, job, *, quick, number=signal.SIGUSR1, repeat=False):
    """Signal the job at each point, and audit. Return how many points there were.

    The job returns the writers that saved a checkpoint, and whether the operation finished.
    With `repeat`, the signal also comes at every later call.
    """

    def strike(victim, call):
        victim.signal(number)
        for _ in victim if repeat else ():
            victim.signal(number)
        writers, finished = victim.finish().unwrap()
        bench.server.run(audit_saved, bench.scenario, bench.folder, writers, finished)

    return len(bench.at_each(changes_disk_or_locks, strike, quick=quick, job=job))
