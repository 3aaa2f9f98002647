"""Checks, made from inside a live process, that its calls have left nothing behind."""

import contextlib
import gc
import os
import signal
import threading
from pathlib import Path

from tests.kit import eventually


def descriptors():
    """Return what each open descriptor of this process leads to."""
    found = {}
    for fd in os.listdir("/proc/self/fd"):
        with contextlib.suppress(FileNotFoundError):  # the listing's own descriptor
            found[fd] = os.readlink(f"/proc/self/fd/{fd}")
    return found


def locked_files():
    """Return the files on which the kernel says that this process has a lock or a lease."""
    return sorted(
        path
        for fd, path in descriptors().items()
        if "\nlock:" in Path(f"/proc/self/fdinfo/{fd}").read_text()
    )


def handlers():
    return {number: signal.getsignal(number) for number in signal.valid_signals()}


def check_idle(folder, expected_handlers):
    """Require that no lock, lease or thread is left, and that the signal handlers are back.

    Call this while the stores are still open, because closing a descriptor ends its locks.
    """
    gc.collect()
    assert not (locked := locked_files()), f"a lock or lease is stranded on {locked}"
    assert not (claims := list(folder.glob("*/claims/*"))), f"a build lock is stranded: {claims}"
    others = set(threading.enumerate()) - {threading.current_thread()}
    assert not others, f"a thread outlived its call: {others}"
    assert handlers() == expected_handlers, "a signal handler was not put back"


@contextlib.contextmanager
def nothing_leaked():
    """Require that the block closes its descriptors and ends its threads, native ones too."""
    before, threads = descriptors(), len(os.listdir("/proc/self/task"))
    yield
    gc.collect()
    leaked = descriptors().items() - before.items()
    assert not leaked, f"a descriptor leaked: {leaked}"
    eventually(lambda: len(os.listdir("/proc/self/task")) <= threads)
