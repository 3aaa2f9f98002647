"""The log of uses says what was hit and built in a store, for `stats`, `why` and gc.

Nothing's being right depends on it. It is never synced, a line that is torn is skipped, and whoever
may not write it goes uncounted. Each line is a JSON list of `[kind, name, detail, number, ...]`:

    kind      detail          the rest
    hits      -               how many
    builds    -               how many
    saved     -               the seconds that the hits' builds had taken, less their own
    because   a reason        how many builds had it
    used      a key           when that ref was last opened
    built     a key           when it was last built, in how many seconds, and why
    max_age   CODE SECONDS    when a call last asked for that age of that code's results

Entries of the first four kinds add up. Of the others, the latest counts.
"""

import atexit
import json
import math
import os
import time
from collections import deque
from collections.abc import Iterable
from contextlib import suppress
from typing import Any

from ..posix import disk
from ..posix.forks import ForkAware
from ..posix.modes import Modes
from .layout import USES

HITS, BUILDS, SAVED, BECAUSE = _SUMS = "hits", "builds", "saved", "because"
USED, BUILT, MAX_AGE = "used", "built", "max_age"
DIGITS = 16
"""So much of a key is kept."""

Entry = tuple[Any, ...]
Totals = dict[tuple[str, str, str], Entry]
"""The rest of each entry, by its kind, name and detail."""

_AT_ONCE = 8  # notes in each second; further ones wait for the next second, or for the exit
_LARGEST = 2 << 20  # bytes, beyond which whoever writes folds the log into one line
_KEPT = {USED: 4000, BUILT: 1000, BECAUSE: 1000, MAX_AGE: 2000}  # entries, when it is folded
_FLAGS = os.O_NOFOLLOW | os.O_NONBLOCK


class UseLog(ForkAware):
    """A process has one for each root."""

    def __init__(self, root: str) -> None:
        self._root, self.path = root, f"{root}/{USES}/log"
        self.after_fork_in_child()
        super().__init__()

    def after_fork_in_child(self) -> None:
        self._pending: deque[Entry] = deque()
        self._second, self._notes = 0, 0

    def note(self, *entries: Entry, at_once: bool = False) -> None:
        self._pending.extend(entries)
        if (second := int(time.monotonic())) != self._second:
            self._second, self._notes = second, 0
        self._notes += 1
        if at_once or self._notes <= _AT_ONCE:
            self.flush()

    def flush(self) -> None:
        if totals := _folded(self._taken()):
            with suppress(OSError), disk.closing(self._open()) as fd:
                os.write(fd, _line(totals))
                if os.lseek(fd, 0, os.SEEK_CUR) > _LARGEST and disk.try_flock(fd, exclusive=True):
                    self._fold()

    def read(self) -> Totals:
        """Return all that has been noted, also what this process has yet to write."""
        return _folded([*_parsed(self._bytes()), *self._pending.copy()])

    def _taken(self) -> Iterable[Entry]:
        with suppress(IndexError):
            while True:
                yield self._pending.popleft()

    def _open(self) -> int:
        try:
            return os.open(self.path, os.O_WRONLY | os.O_APPEND | _FLAGS)
        except FileNotFoundError:
            self._place(b"", if_absent=True)
            return os.open(self.path, os.O_WRONLY | os.O_APPEND | _FLAGS)

    def _place(self, data: bytes, *, if_absent: bool = False) -> None:
        modes, folder = Modes(os.stat(self._root)), os.path.dirname(self.path)
        modes.ensure_folder(folder, via=f"{self._root}/staging")
        modes.place(self.path, data, modes.mutable, via=folder, if_absent=if_absent)

    def _bytes(self, start: int = 0) -> bytes:
        with suppress(OSError), disk.opened(self.path, _FLAGS) as fd:
            return os.pread(fd, 16 * _LARGEST, start)
        return b""

    def _fold(self) -> None:
        """What others append in the instant before the rename is lost."""
        totals = _folded(_parsed(data := self._bytes()))
        for kind, most in _KEPT.items():
            keys = sorted((key for key in totals if key[0] == kind), key=lambda key: totals[key][0])
            for key in keys[:-most]:
                del totals[key]
        self._place(_line(totals) + self._bytes(len(data)))


def _line(totals: Totals) -> bytes:
    """It begins with a newline, which ends whatever a full disk has left of the last one."""
    return b"\n" + json.dumps([key + rest for key, rest in totals.items()]).encode()


def _parsed(data: bytes) -> Iterable[Entry]:
    for line in data.split(b"\n"):
        with suppress(ValueError, TypeError, RecursionError):
            yield from filter(_is_entry, map(tuple, json.loads(line)))


def _is_entry(entry: Entry) -> bool:
    kinds = tuple(map(type, entry))
    return (
        kinds[:3] == (str, str, str)
        and kinds[3:] in ([(float, float, str)] if entry[0] == BUILT else [(float,), (int,)])
        and all(abs(each) < 1e18 for each in entry[3:5])
    )


def _folded(entries: Iterable[Entry]) -> Totals:
    totals: Totals = {}
    for entry in entries:
        key, rest = entry[:3], entry[3:]
        if (known := totals.get(key)) is None:
            totals[key] = rest
        elif entry[0] in _SUMS:
            totals[key] = (known[0] + rest[0],)
        elif rest[0] >= known[0]:
            totals[key] = rest
    return totals


def age_entry(name: str, code: str, max_age: float | None, now: float) -> Entry:
    return MAX_AGE, name, f"{code[:DIGITS]} {math.inf if max_age is None else max_age}", now


_logs: dict[str, UseLog] = {}


def log_of(root: str) -> UseLog:
    return _logs.get(root) or _logs.setdefault(root, UseLog(root))


@atexit.register
def _flush_all() -> None:
    for log in list(_logs.values()):
        log.flush()
