"""With `record`, each use of a ref is added to a lock file, which any number of ranks may share.

A short file is replaced whole, and so is always sorted. That would make a long run quadratic, so a
long one is appended to, and sorted as the process exits. A kill leaves it unsorted, and right.
"""

import errno
import os
import stat
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field

from ..config.documents import read_lines
from ..errors import Error, Timeout, storage_errors
from ..events import STARTED, log
from ..model.ids import short
from ..posix import atomic, disk
from ..posix.backoff import Backoff
from ..posix.forks import LockFile
from ..posix.interrupts import uninterrupted
from . import lockfile
from .lockfile import Locked

_SHORT = 100  # entries


@dataclass
class _Known:
    """What this process knows of a lock file. It changes only under the file's lock."""

    earlier: dict[tuple[str, str], set[Locked]] = field(default_factory=dict)
    """An earlier run's entries by slot, which the first use of that slot replaces."""
    entries: dict[Locked, None] = field(default_factory=dict)
    stamp: object = None
    """The file had those `entries` when it had this stamp."""
    size: int = 0
    last_line: bytes = b""
    """What the file then ended with, if that is a whole line to which another can be appended."""
    sorter: int = 0
    """The process that will sort the file as it exits."""


_files: dict[str, _Known] = {}


def begin(path: str) -> _Known:
    """Note the lines of an earlier run as a store is opened, before another rank adds to them."""
    if path not in _files:
        known = _Known()
        with suppress(Error, OSError):  # the first use reports a file that cannot be read
            entries = lockfile.read(path)
            for entry in entries if os.stat(path).st_mtime_ns < STARTED else ():
                known.earlier.setdefault(entry.slot, set()).add(entry)
        _files.setdefault(path, known)
    return _files[path]


@uninterrupted
def record(path: str, entry: Locked, timeout: float) -> None:
    known = begin(path)
    with storage_errors(f"write the lock file {path}"):
        stamp, is_listed = known.stamp, entry in known.entries and entry.slot not in known.earlier
        if is_listed and stamp and stamp == _stamp(path):
            return
        with _alone_with(real := os.path.realpath(path), timeout) as fd:
            is_current, known.stamp = known.stamp and known.stamp == _stamp(real), None
            if not is_current:
                _catch_up(known, real, fd)
            outdated = known.earlier.get(entry.slot, set()) - {entry}
            for old in outdated:
                log.info("%s: %s was %s, and is %s", path, old, short(old.id), short(entry.id))
            is_news = entry not in known.entries or any(old in known.entries for old in outdated)
            is_rewritten = is_news and (len(known.entries) < _SHORT or not known.last_line)
            if is_rewritten:
                _replace(real, fd, known.entries.keys() - outdated | {entry})
            elif is_news:
                _append(known, fd, lockfile.appended_line(entry, outdated))
            known.earlier.pop(entry.slot, None)
            if not is_rewritten:  # our lock is not on the new file, which may have changed already
                known.stamp = _stamp(real)
                if known.last_line.startswith(b" "):
                    _sort_at_exit(known, real, timeout)


def _catch_up(known: _Known, path: str, fd: int) -> None:
    """Read what other ranks have appended, or the whole file if more has happened to it."""
    size, line = os.fstat(fd).st_size, known.last_line
    if size > known.size and line.startswith(b" "):  # which no rewritten file would have
        start = known.size - len(line)
        first, *added = os.pread(fd, size - start, start).splitlines(keepends=True)
        if first == line and all(_take(known, each) for each in added):
            return
    known.last_line = b""
    known.entries, known.size = dict.fromkeys(lockfile.read(path)), size
    # An editor may have left another encoding, and a kill half a line.
    lines = os.pread(fd, size, 0).splitlines(keepends=True)
    if lines and lines[-1].endswith(b"}\n"):
        known.last_line = lines[-1]


def _take(known: _Known, line: bytes) -> bool:
    """Take the file's next line into account, and say whether it is a whole and proper one."""
    fields = lockfile.parsed(line.decode(errors="replace"))
    if not (line.endswith(b"\n") and lockfile.apply(fields, known.entries)):
        return False
    known.size, known.last_line = known.size + len(line), line
    return True


def _append(known: _Known, fd: int, line: bytes) -> None:
    disk.write_at(fd, line, known.size)
    disk.sync(fd)
    _take(known, line)


def _sort_at_exit(known: _Known, path: str, timeout: float) -> None:
    if known.sorter != os.getpid():
        from multiprocessing.util import Finalize  # unlike `atexit`, it runs in a pool's workers

        known.sorter = os.getpid()
        Finalize(None, _sort, (path, timeout), exitpriority=0)


@uninterrupted
def _sort(path: str, timeout: float) -> None:
    with suppress(Error, OSError):  # it is right as it is
        if any(map(lockfile.is_appended, read_lines(path))):
            with _alone_with(path, timeout) as fd:
                _replace(path, fd, lockfile.read(path))


def _stamp(path: str) -> object:
    with suppress(FileNotFoundError):
        status = os.stat(path)
        return status.st_ino, status.st_size, status.st_ctime_ns
    return None


@contextmanager
def _alone_with(path: str, timeout: float) -> Iterator[int]:
    """Lock the file that is at the path now, and give its descriptor. Rewrites replace it."""
    backoff = Backoff(0.001, 0.1, jitter=True)
    while backoff.waited <= timeout:
        os.close(os.open(path, os.O_WRONLY | os.O_CREAT, 0o666))
        with closing(LockFile(path, os.O_RDWR)) as file:
            if disk.try_flock(file.fd, exclusive=True):
                try:
                    if os.path.samestat(os.fstat(file.fd), os.stat(path)):
                        yield file.fd
                        return
                finally:
                    disk.unflock(file.fd)
        backoff.pause()
    raise Timeout(
        errno.ETIMEDOUT, f"another process keeps {path} locked", advice="resume or end that one"
    )


def _replace(path: str, fd: int, entries: Iterable[Locked]) -> None:
    def fill(temporary: str) -> None:
        with open(temporary, "x", encoding="utf-8", errors="backslashreplace") as file:
            file.write(lockfile.text_of(entries))
            file.flush()
            os.fchmod(file.fileno(), stat.S_IMODE(os.fstat(fd).st_mode))
            disk.sync(file.fileno())

    atomic.place(path, fill, prefix=f"{path}.", sync=True)
