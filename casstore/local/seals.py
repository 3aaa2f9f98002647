"""A seal is a modification time that says that an object's file still has the bytes of its hash.

A read-only mode does not stop root. But every write moves the file's time, so the `stat` that
checks an object's size can show a write too, and needs no table and no trusted clock for that.

    the milliseconds, modulo 18 hours    come from the object's hash
    the digits below them                come from the file's inode, if this host has hashed it

    the file's time    the file is                    so it is
    fits both          sealed                         believed
    fits the hash      a copy that kept its time      hashed if that is cheap, and else believed
    fits neither       written to, or never sealed    hashed, whatever its size

A file that passes is sealed, or where it may not be changed, remembered. A seal is the latest time
that fits, and no arbitrary one, because cleaners of scratch disks delete what looks old.
"""

import os
import stat
import time
from contextlib import suppress

from .. import events
from ..errors import ReadOnly
from ..model.ids import object_id
from ..posix import disk, filesystems
from ..posix.filesystems import private_folder
from . import hashing

CHEAP = 16 << 20
"""Hashing this many bytes takes a few milliseconds."""

_MILLISECOND, _SECOND = 10**6, 10**9
_TICKS = 65_536_000  # so where times are whole seconds, one write in 65,536 lands on its seal
_PERIOD = _TICKS * _MILLISECOND
_COARSEST = 2 * _SECOND  # a second write within this time may leave the file's times as they are
_REMEMBERED = 100_000

_verdicts: dict[tuple[object, ...], bool] = {}
"""Whether each file that this process has hashed, and could not seal, matched its hash."""


def _phase(id: str, inode: int) -> int:
    return int(id[:8], 16) % _TICKS * _MILLISECOND + inode % _MILLISECOND


def seal(fd: int, id: str, *, hashed_here: bool = True) -> None:
    """Seal a finished file. If the filesystem refuses, its readers hash it instead."""
    with suppress(OSError):
        phase, now = _phase(id, os.fstat(fd).st_ino + (not hashed_here)), time.time_ns()
        latest = now - _COARSEST
        os.utime(fd, ns=(now, latest - (latest - phase) % _PERIOD))


def seal_as_a_copy(path: str, id: str) -> None:
    """Seal a mirror's file that has just been verified, unless it is sealed or has a writer."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK | os.O_NOFOLLOW)
    try:
        if not is_copy(os.fstat(fd), id) and not _has_writer(fd, path):
            seal(fd, id, hashed_here=False)
    finally:
        os.close(fd)


def is_sealed(status: os.stat_result, id: str) -> bool:
    return status.st_mtime_ns % _PERIOD == _phase(id, status.st_ino)


def is_copy(status: os.stat_result, id: str) -> bool:
    """Say whether a file has the time of a sealed one, as far as its filesystem keeps times."""
    unit = _MILLISECOND if status.st_mtime_ns % _SECOND else _SECOND
    return status.st_mtime_ns % _PERIOD // unit == _phase(id, 0) // unit


def is_intact(
    path: str, id: str, status: os.stat_result, *, cheap: int = CHEAP, may_seal: bool = False
) -> bool:
    """Say whether a regular file has the bytes of `id`. A copy is hashed up to `cheap` bytes."""
    if is_sealed(status, id):
        return True
    if (known := _verdicts.get(_state(status, id))) is not None:
        return known
    if status.st_size > cheap and is_copy(status, id):
        return True
    if status.st_size > CHEAP and os.path.exists(_memo(status, id)):
        return True
    is_coarse = is_copy(status, id) and not status.st_mtime_ns % _SECOND  # no seal would hold
    return _matches(path, id, may_seal and not is_coarse)


def _matches(path: str, id: str, may_seal: bool) -> bool:
    """Hash a file. It is read and not mapped, since whoever wrote to it may also truncate it."""
    fd = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
    try:
        before = os.fstat(fd)
        if not stat.S_ISREG(before.st_mode):
            return False
        is_still = not _has_writer(fd, path)
        if before.st_size > 64 * CHEAP:
            events.log.info("hashing %s, which is not known to be as it was stored", path)
        with events.silenced():
            pieces = hashing.read_pieces(fd, 0, before.st_size)
            matches = hashing.hash_stream(hashing.stream_of(pieces))[0] == id
        if is_still and _state(os.fstat(fd), id) == _state(before, id):
            if matches and may_seal:
                seal(fd, id)
            _remember(before, os.fstat(fd), id, matches)
        return matches
    finally:
        os.close(fd)


def _has_writer(fd: int, path: str) -> bool:
    """A page that is mapped and dirty already can be written again without moving any time."""
    return bool(disk.has_writer(fd)) and not filesystems.is_network(filesystems.type_of(path))


def _remember(hashed: os.stat_result, now: os.stat_result, id: str, matches: bool) -> None:
    if is_sealed(now, id) or 0 <= time.time_ns() - now.st_mtime_ns < _COARSEST:
        return
    if now.st_mtime_ns != hashed.st_mtime_ns and not is_copy(now, id):
        return
    if len(_verdicts) >= _REMEMBERED:
        _verdicts.clear()
    _verdicts[_state(now, id)] = matches
    if matches and now.st_size > CHEAP and (memo := _memo(now, id)):
        with suppress(OSError):
            os.makedirs(os.path.dirname(memo), exist_ok=True)
            os.close(os.open(memo, os.O_WRONLY | os.O_CREAT, 0o600))


def _state(status: os.stat_result, id: str) -> tuple[object, ...]:
    return id, status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns


def _memo(status: os.stat_result, id: str) -> str:
    """Return the empty file that tells this user's other processes that a large file matched."""
    with suppress(ReadOnly):
        return f"{private_folder()}/hashed/{object_id(repr(_state(status, id)).encode())[:32]}"
    return ""
