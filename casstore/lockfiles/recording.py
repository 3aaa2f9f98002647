"""With `record`, each use of a ref is added to a lock file, which any number of ranks may share."""

import errno
import os
import stat
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field

from ..errors import Error, Timeout, storage_errors
from ..events import STARTED, log
from ..model.ids import short
from ..posix import atomic, disk
from ..posix.backoff import Backoff
from ..posix.forks import LockFile
from ..posix.interrupts import uninterrupted
from . import lockfile
from .lockfile import Locked


@dataclass
class _Known:
    earlier: set[Locked] = field(default_factory=set)
    """These lines are from a run before this one, so a new use of the same ref replaces them."""
    lines: set[Locked] = field(default_factory=set)
    stamp: object = None
    """The file had those `lines` when it had this stamp."""


_files: dict[str, _Known] = {}


def begin(path: str) -> _Known:
    """Note the lines of an earlier run as a store is opened, before another rank adds to them."""
    if path not in _files:
        known = _Known()
        with suppress(Error, OSError):  # the first use reports a file that cannot be read
            lines = lockfile.read(path)
            known.earlier = set(lines) if os.stat(path).st_mtime_ns < STARTED else set()
        _files.setdefault(path, known)
    return _files[path]


@uninterrupted
def record(path: str, entry: Locked, timeout: float) -> None:
    known = begin(path)
    with storage_errors(f"write the lock file {path}"):
        if entry in known.lines and known.stamp == _stamp(path):
            return
        with _alone_with(real := os.path.realpath(path), timeout) as status:
            lines = set(lockfile.read(real))
            known.earlier -= {entry}
            outdated = {each for each in known.earlier if each.slot == entry.slot}
            for old in outdated:
                log.info("%s: %s was %s, and is %s", path, old, short(old.id), short(entry.id))
            if (wanted := lines - outdated | {entry}) != lines:
                _write(real, lockfile.text_of(wanted), stat.S_IMODE(status.st_mode))
            else:
                known.lines, known.stamp = lines - known.earlier, _stamp(path)


def _stamp(path: str) -> object:
    with suppress(FileNotFoundError):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_ctime_ns
    return None


@contextmanager
def _alone_with(path: str, timeout: float) -> Iterator[os.stat_result]:
    """Lock the file that is at the path now. Each write puts another there."""
    backoff = Backoff(0.001, 0.1, jitter=True)
    while backoff.waited <= timeout:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666))
        with closing(LockFile(path, os.O_RDWR)) as file:
            if disk.try_flock(file.fd, exclusive=True):
                try:
                    if os.path.samestat(status := os.fstat(file.fd), os.stat(path)):
                        yield status
                        return
                finally:
                    disk.unflock(file.fd)
        backoff.pause()
    raise Timeout(
        errno.ETIMEDOUT, f"another process keeps {path} locked", advice="resume or end that one"
    )


def _write(path: str, text: str, mode: int) -> None:
    def fill(temporary: str) -> None:
        with open(temporary, "x", encoding="utf-8", errors="backslashreplace") as file:
            file.write(text)
            file.flush()
            os.fchmod(file.fileno(), mode)
            disk.sync(file.fileno())

    atomic.place(path, fill, prefix=f"{path}.", sync=True)
