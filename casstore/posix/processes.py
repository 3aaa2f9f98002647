"""These functions ask the kernel about other processes, such as the holder of a lock."""

import glob
import os
import pwd
from contextlib import suppress


def _status(pid: int) -> dict[str, str]:
    try:
        with open(f"/proc/{pid}/status", errors="replace") as file:
            return {name: value.strip() for name, _, value in (n.partition(":") for n in file)}
    except OSError:
        return {}


def is_stopped(pid: int) -> bool:
    return _status(pid).get("State", "").startswith("T")


def descendants(pid: int) -> list[int]:
    children: list[int] = []
    for path in glob.glob(f"/proc/{pid}/task/*/children"):
        with suppress(OSError), open(path) as file:
            children += map(int, file.read().split())
    return [each for child in children for each in (child, *descendants(child))]


def user_name(uid: int) -> str:
    try:
        return pwd.getpwuid(uid).pw_name
    except KeyError:
        return f"uid {uid}"


def identify(pid: int) -> str:
    if pid == os.getpid():
        return f"another thread of this process (pid {pid})"
    status = _status(pid)
    if "Uid" not in status:
        return f"pid {pid}"
    facts = [status["Name"], user_name(int(status["Uid"].split()[0]))]
    if status["State"].startswith("T"):
        facts.append(f"stopped: `kill -CONT {pid}` resumes it")
    return f"pid {pid} ({', '.join(facts)})"


def flock_holders(*paths: str) -> str:
    """Name the holders of the first of these files that is locked."""
    with suppress(OSError), open("/proc/locks") as file:
        rows = [row for row in map(str.split, file) if row[1] == "FLOCK"]
        for path in paths:
            inode = f":{os.stat(path).st_ino}"
            if pids := {int(row[4]) for row in rows if row[5].endswith(inode)} - {os.getpid()}:
                return " and ".join(identify(pid) for pid in sorted(pids)[:4])
    return "another process or thread"
