"""Run a command in its own process group, and leave no member of that group behind.

The group is ended when the command exits, or our stdin is written to or closed. The kernel closes
it however the caller dies, so this covers `kill -9` too. A script, on the standard library alone.
"""

import contextlib
import os
import select
import signal
import subprocess
import sys
import time
from pathlib import Path

POLL_SECONDS = 0.05
GRACE_SECONDS = 5.0


def supervise(command: list[str]) -> int:
    """Return the command's exit status, as a shell would give it."""
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    leader = subprocess.Popen(command, stdin=subprocess.DEVNULL, process_group=0)
    with contextlib.suppress(KeyboardInterrupt):
        while not _has_exited(leader) and not select.select([sys.stdin], [], [], POLL_SECONDS)[0]:
            pass
    # SIGTERM first: multiprocessing's tracker outlives it, and unlinks the workers' semaphores.
    for number in (signal.SIGTERM, signal.SIGKILL):
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(leader.pid, number)
        deadline = time.monotonic() + GRACE_SECONDS
        while _is_running(leader.pid) and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS)
    status = leader.wait()
    return status if status >= 0 else 128 - status


def _has_exited(leader: "subprocess.Popen[bytes]") -> bool:
    if not hasattr(os, "waitid"):  # macOS before Python 3.13
        return leader.poll() is not None
    # Left unreaped, the leader keeps the group's number from being given to a stranger.
    return os.waitid(os.P_PID, leader.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is not None


def _is_running(group: int) -> bool:
    """Say whether the group has a live process. Zombies, which may never be reaped, don't count."""
    for pid in filter(str.isdigit, os.listdir("/proc") if os.path.isdir("/proc") else ()):
        with contextlib.suppress(OSError, ValueError):
            stat = Path("/proc", pid, "stat").read_bytes()
            state, _parent, its_group = stat.rpartition(b")")[2].split()[:3]
            if int(its_group) == group and state != b"Z":
                return True
    return False


if __name__ == "__main__":
    sys.exit(supervise(sys.argv[1:]))
