"""Runs a program, in a process group that never outlives the call."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from glob import glob
from pathlib import Path

from ..deps.world import tap
from ..errors import CommandFailed, InvalidInput
from ..model.secret import Secret
from ..posix.interrupts import interruptibly, uninterrupted

_GRACE = 5.0  # seconds between SIGTERM and SIGKILL

# Leads the group, and kills it when its input ends: that is, also if we are killed outright.
_WATCHDOG = ["/bin/sh", "-c", "trap '' HUP INT TERM; echo; read _; kill -s KILL 0"]


@uninterrupted
def run(command: list[str], folder: Path, owner: int) -> None:
    """Run a command that fills a folder, for the tap's `owner`.

    Its output goes to stderr, and it gets no input.
    """
    environment, pid = {**os.environ, "CASSTORE_OUT": str(folder)}, os.getpid()
    # Messages end up in logs, and any argument may be a credential.
    shown = repr(command[0]) if isinstance(command[0], Secret) else os.fsdecode(command[0])
    pipe = subprocess.PIPE
    with subprocess.Popen(_WATCHDOG, stdin=pipe, stdout=pipe, process_group=0) as watchdog:
        assert watchdog.stdout
        watchdog.stdout.readline()  # its trap is set
        before = tap.own(owner)
        try:
            child = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=2,
                process_group=watchdog.pid,
            )
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise InvalidInput(
                f"cannot start {shown}: {reason}", advice="check its name and mode"
            ) from None
        finally:
            tap.own(before)
        try:
            status = interruptibly(_wait, child)
        finally:
            if os.getpid() == pid:  # and not in a child that a signal handler has forked
                _end(child, watchdog.pid, f"CASSTORE_OUT={folder}")
    if status is None:
        raise CommandFailed(
            f"the exit status of `{shown:.200}` was lost, so nothing was published",
            1,
            advice="do not ignore SIGCHLD, or wait for every child, while a command runs",
        )
    if status:
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        raise CommandFailed(f"`{shown:.200}` {how}; nothing was published", status)


def _wait(child: subprocess.Popen[bytes]) -> int | None:
    """Return the exit status, or None if other code has taken it. `Popen.wait` would say 0 then."""
    with suppress(ChildProcessError):
        child.returncode = os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])
    return child.returncode


def _end(child: subprocess.Popen[bytes], group: int, variable: str) -> None:
    try:
        if child.poll() is None:
            os.killpg(group, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                interruptibly(child.wait, _GRACE)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
        child.kill()
        child.wait()
        for pid in _escaped(os.fsencode(variable)):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)


def _escaped(variable: bytes) -> Iterable[int]:
    """Descendants that left the group. They still carry this run's variable."""
    for process in glob("/proc/[0-9]*"):
        with suppress(OSError), open(f"{process}/environ", "rb") as file:
            if variable in file.read().split(b"\0"):
                yield int(os.path.basename(process))
