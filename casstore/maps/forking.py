"""A fork has none of its parent's threads, and a library that counts on them waits for ever.

So a worker turns off the thread pools that it can, and the driver watches it for a deadlock.
"""

import ctypes
import multiprocessing
import os
import sys
import time
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ..deps.libraries import is_exempt, is_installed

_DEADLOCK = 1.5  # seconds for which each of a worker's threads must have waited for another
_LIKELY_DEADLOCK = 30.0  # the same, if one of those waits has a time limit, and so might end it
_FUTEX = {"x86_64": 202, "aarch64": 98, "riscv64": 98, "ppc64le": 221, "s390x": 238}
_FUTEX_PRIVATE = 128  # only a thread of the same process can end such a wait


def why_not_fork(libraries: Collection[str]) -> str | None:
    """Say why a fork of this process cannot be trusted to do work with these libraries."""
    if multiprocessing.current_process().daemon:
        return "this process is a daemon"
    torch = sys.modules.get("torch") if "torch" in libraries else None
    if torch and torch.cuda.is_initialized():
        return "CUDA has been started"
    for name in () if _can_see_deadlocks() else sorted(libraries):
        file = getattr(sys.modules.get(name), "__file__", None)
        if file and is_installed(file) and not is_exempt(name):
            return f"{name} may have started threads, which a fork would wait for unnoticed here"
    return None


def use_one_thread() -> None:
    """Keep torch, and each copy of OpenMP that is loaded, away from the parent's thread pools."""
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    with suppress(OSError):
        mapped = os.fsdecode(Path("/proc/self/maps").read_bytes()).splitlines()
        for path in {line.split(maxsplit=5)[-1] for line in mapped if " r-xp " in line}:
            with suppress(OSError, AttributeError):
                ctypes.CDLL(path, os.RTLD_NOLOAD).omp_set_num_threads(1)


class DeadlockWatch:
    """Tells whether a new fork of this process waits for a thread that was not copied.

    It does if its main thread stays in one wait that only its other threads can end, and they all
    wait likewise. A sleep, or a wait for a file, a socket or another process, never counts.
    """

    def __init__(self, pid: int) -> None:
        # Counted after the fork, for which a careful library such as OpenBLAS ends its threads.
        self._pid, self._lacks_threads = pid, len(_threads_of(os.getpid())) > 1
        self._wait: _Wait | None = None
        self._since = 0.0

    def is_deadlocked(self, timers: int) -> bool:
        """Ask repeatedly. `timers` counts casstore's threads there, which wake no other."""
        waits = [_wait_of(thread) for thread in _threads_of(self._pid)]
        main = waits[0] if self._lacks_threads and waits and all(waits) else None
        if not main or main.is_timed or main != self._wait:
            self._wait, self._since = main, time.monotonic()
        may_end = sum(each.is_timed for each in waits if each) > timers
        return time.monotonic() - self._since > (_LIKELY_DEADLOCK if may_end else _DEADLOCK)


class _Wait(NamedTuple):
    """A thread's wait for another thread of its process."""

    is_timed: bool
    turns: list[str]
    """How often the thread has had a processor, which tells one wait from the next."""


def _threads_of(pid: int) -> list[Path]:
    """Return the folders of a process's threads in /proc, the main thread's first."""
    with suppress(OSError):
        return sorted(Path(f"/proc/{pid}/task").iterdir(), key=lambda each: each.name != str(pid))
    return []


def _wait_of(thread: Path) -> _Wait | None:
    with suppress(OSError, ValueError):  # it has ended, or is in no system call
        call, _, operation, _, timeout, *_ = (thread / "syscall").read_text().split()
        if int(call) == _FUTEX.get(os.uname().machine) and int(operation, 16) & _FUTEX_PRIVATE:
            status = (thread / "status").read_text(errors="replace").splitlines()
            return _Wait(timeout != "0x0", [line for line in status if "ctxt_switches" in line])
    return None


def _can_see_deadlocks() -> bool:
    with suppress(OSError):  # from 2 up, a parent may not look at its child's system calls
        if int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text()) > 1:
            return False
    return os.uname().machine in _FUTEX and Path("/proc/self/syscall").exists()
