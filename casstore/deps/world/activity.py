"""What one build has done to files, variables, sockets and programs, gathered from the tap."""

import itertools
import os
import re
import stat
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from glob import escape

from ...posix.interrupts import guard
from ..known import is_incidental
from ..patterns import base_of, split_at_base
from . import refs, tap
from .links import OwnLinks, prefixes
from .network import Traffic
from .tap import Event, Kind, Mark
from .zones import Zone, Zones

Status = tuple[int, int, int, int]
"""A file's type, inode, size and modification time. All are 0 if there is none."""

NOTHING: Status = 0, 0, 0, 0

_WRITES = frozenset({
    Kind.UPDATE, Kind.APPEND, Kind.CREATE, Kind.EMPTIED, Kind.MKDIR, Kind.REMOVE, Kind.MOVE_FROM,
    Kind.MOVE_TO,
})  # fmt: skip
_READ, _CWD = Kind.READ.value, Kind.CWD.value
_PACKAGE = re.compile(
    r"(.*/(?:site|dist)-packages)/(?:__pycache__/)?(\w+)(?:/|\.(?:py$|.*\.(?:pyc|so)$))"
)

_numbers = itertools.count(1)


def status_of(path: str, *, follow: bool = True) -> Status:
    with suppress(OSError, ValueError):
        found = os.stat(path, follow_symlinks=follow)
        return stat.S_IFMT(found.st_mode), found.st_ino, found.st_size, found.st_mtime_ns
    return NOTHING


class Touch:
    """What has been done with one path. Each `..._at` is the number of an event, or 0.

    `made_at` is -1 for a folder that the build would have made, and that was there.
    """

    others: tuple[str, ...] = ()
    """More spellings than its `name`."""
    read: Status | None = None
    """What it was when it was first read, before the build wrote it."""
    opened: Status | None = None
    """The same, when it was opened to be changed."""
    listed_at = made_at = removed_at = 0
    is_tested = is_probed = is_a_link_asked = is_followed = is_walked = False
    is_a_link_read = is_appended = is_read_back = is_moved_in = False
    permissions = 0
    """As they were before, if the tap has said."""
    is_foreign = False
    """Whether a bystander has written it."""
    is_direct = False
    """Whether the project's own code has asked for it."""
    is_native = False
    """Whether something has asked for it with no Python stack to show on whose behalf."""
    by_a_program = by_a_native_thread = False
    by_a_callback = False
    """Whether Python code has written it on a native library's thread, which serves any caller."""

    def __init__(self, name: str, zone: Zone, before: Status) -> None:
        self.name, self.zone, self.before = name, zone, before
        """`name` is relative if it was given so, in the build's own working folder."""


@dataclass
class Family:
    """A child process, with its descendants."""

    programs: dict[str, None] = field(default_factory=dict)
    """The paths that were run, as a `Touch` is named."""
    images: set[str] = field(default_factory=set)
    packages: set[tuple[str, str]] = field(default_factory=set)
    variables: set[str] = field(default_factory=set)
    is_a_bystander: bool = False


class Activity:
    """It gets the events of the threads that `tap.own` its `id`, and of their children."""

    def __init__(self, root: str, cwd: str | None) -> None:
        self.id, self.cwd, self.zones = 2 * next(_numbers), cwd, Zones(root)
        """`id + 1` is for the threads that help it, and may help others too."""
        self.is_open = self.is_tapped = self.is_waiting = False
        self.also: list[Activity] = []
        """The builds that it is a part of, and that may end before it does."""
        self.takes_from_others = self.has_threads = self.has_workers = False
        self.touches: dict[str, Touch] = {}
        """By their paths, without links among the folders."""
        self.links = OwnLinks(self.key_of)
        self._written_in: set[str] = set()
        self.patterns: dict[tuple[str, bool], int] = {}
        """When each was matched, by its text and whether a wildcard matches hidden names."""
        self.began = time.time_ns()
        self.variables: set[str] = set()
        """Those that libraries have asked for."""
        self.families: dict[int, Family] = {}
        self.awaited: Counter[str] = Counter()
        """The programs that were announced, as they were spelt, less those that have arrived."""
        self.asked: set[str] = set()
        """The paths that it created only if absent, or cleared first, as a `Touch` is named."""
        self.sought: set[str] = set()
        self.commands: list[str] = []
        self.bystanders: set[str] = {"ldconfig"}
        """The names of programs that have no part in the build."""
        self.traffic = Traffic()
        self.refs: dict[refs.Asking, str] = {}
        """What its children have asked of stores, each with the first answer."""
        self.import_folders: dict[str, int] = {}
        """Those that a child's `import` has listed, each with its modification time then."""
        self.uses_cwd = self.has_lost = False
        self.changes = 0
        """This grows whenever there is something new."""
        self.losses = 0
        """How many events the tap had lost when it began."""
        self._count = 0
        self._probes: dict[int, tuple[str, int]] = {}
        self._start = os.path.join(cwd, "") if cwd else None

    @property
    def has_own_programs(self) -> bool:
        """Whether any child is more than a pool's worker, whose code counts as the build's does."""
        return bool(self.commands or (self.families and not self.has_workers))

    def add(self, event: Event) -> None:
        family = self._family(event) if event.family else None
        if family and family.is_a_bystander:
            return
        if event.kind >= _CWD:
            return self._add_other(event, family)
        if self.links and event.kind != Kind.GLOB:
            if (path := self.links.follow(event)) != event.text:
                self.uses_cwd |= bool(event.given)
                event = event._replace(text=path, given=0)
            for each in self.links.targets_under(path) if event.kind == Kind.TREE else ():
                self.note(Kind.READ if os.path.isfile(each) else Kind.PROBE, each)
                self._note_all_in(each)
        self._add_path(event, family)

    def note(self, kind: Kind, path: str, mark: Mark = Mark.NONE) -> None:
        """Add an event that the tap has not reported."""
        folder = "" if path.startswith("/") else os.path.join(os.getcwd(), "")
        mode, inode, size, mtime = status_of(path, follow=kind not in (Kind.LINK, Kind.REMOVE))
        fields = kind, mark, len(folder), self.id, 0, 0, mode, 0, inode, size, mtime, 0
        with guard:
            self.add(Event(*fields, folder + path))

    def note_pattern(self, pattern: str, *, has_hidden: bool) -> None:
        if self.links.targets:
            base, rest = base_of(pattern) or ".", "/".join(split_at_base(pattern)[1])
            if (folder := self.reached(base)) != base:
                pattern = everything_in(folder, rest)
            if "/" in rest or "**" in rest:  # a wildcard may lead through a link
                for each in self.links.targets_under(os.path.abspath(folder)):
                    self._note_all_in(each)
        self.patterns.setdefault((pattern, has_hidden), self._next())
        self.changes += 1

    def _note_all_in(self, path: str) -> None:
        if os.path.isdir(path):
            self.patterns.setdefault((everything_in(path, "**"), True), self._next())

    def note_absent(self, path: str) -> None:
        """An inner call is making this. It is noted as an output only when it is there."""
        key = self.key_of(path := self.reached(path))
        zone = self.zones.folder(os.path.dirname(key).rstrip("/")).zone
        if zone <= Zone.DOUBTFUL and not self.zones.is_no_data(key):
            with guard:
                self.touches.setdefault(key, Touch(path, zone, NOTHING))

    def note_output(self, path: str) -> None:
        """An inner call has made this, and any folder on the way that was absent."""
        self.note(Kind.MKDIR if os.path.isdir(path) else Kind.CREATE, path, Mark.PROJECT)
        for touch in filter(None, map(self.touches.get, prefixes(self.key_of(path)))):
            if touch.before == NOTHING and touch.made_at <= 0:
                touch.made_at = self._next()

    def reached(self, path: str) -> str:
        """Return a path as it is without the build's own links."""
        whole = os.path.join(self.cwd or "/", path)
        if not self.links.targets or (found := self.links.resolved(whole)) == whole:
            return path
        self.uses_cwd |= whole != path
        return tidy(found)

    def has_a_hand_in(self, folder: str) -> bool:
        """Say whether the build has written in a folder, or has made a link on the way to it."""
        real = self.zones.folder(os.path.join(self.cwd or "/", folder).rstrip("/")).real
        return real[:-1] in self._written_in or self.reached(folder) != folder

    def key_of(self, path: str) -> str:
        """Return a path as `touches` has it."""
        folder, name = os.path.split(os.path.join(self.cwd or "/", path))
        return (self.zones.folder(folder.rstrip("/")).real + name).rstrip("/")

    def has_decided(self, path: str) -> bool:
        """Say whether a path is, by now, as the build has made it, whatever it was before."""
        touch = self.touches.get(key := self.key_of(path))
        above = filter(None, map(self.touches.get, prefixes(key)))
        return bool(touch and touch.made_at > 0) or any(each.removed_at for each in above)

    def name_of(self, path: str, given: int) -> str:
        """Return a path as a look-up should spell it. `given` is as in an `Event`."""
        if given and given == len(self._start or "") and path.startswith(self._start or "\0"):
            path = path[given:] or "."
        elif given:
            self.uses_cwd = True
        return (
            tidy(path)
            if "/." in path or "//" in path or path[0] in ".~" or path[-1] == "/"
            else path
        )

    def _family(self, event: Event) -> Family:
        if (family := self.families.get(event.family)) is None:
            family = self.families[event.family] = Family()
        if event.kind in (Kind.ANNOUNCED, Kind.ARRIVED) and not family.programs:
            family.is_a_bystander |= os.path.basename(event.text) in self.bystanders
        return family

    def _add_other(self, event: Event, family: Family | None) -> None:
        kind, text, name = event.kind, event.text, os.path.basename(event.text)
        if kind == Kind.VARIABLE:
            known = family.variables if family else self.variables
            if text in known or is_incidental(text):
                return
            known.add(text)
        elif kind == Kind.CWD:
            self.uses_cwd = True
            return
        elif kind in (Kind.HOST, Kind.CONNECT, Kind.TRAFFIC):
            self.traffic.add(event)
        elif kind == Kind.REFS:
            self.refs.setdefault(*refs.parsed(text))
        elif kind == Kind.TARGET:
            self.links.announced[event.inode] = text
        elif kind == Kind.LOST:
            self.has_lost = True
        elif name in self.bystanders and not (family and family.programs):
            return
        elif kind == Kind.IMAGE and family:
            family.images.add(text)
        else:
            is_searched = kind == Kind.ARRIVED and self.awaited[text[event.given :]] < 1
            self.awaited[name if is_searched else text[event.given :]] += (
                1 if kind == Kind.ANNOUNCED else -1
            )
            if kind == Kind.ARRIVED and family:
                family.programs[self.name_of(text, event.given)] = None
            elif kind == Kind.CANCELLED:
                self.sought.add(text)
        self.changes += 1

    def _add_path(self, event: Event, family: Family | None) -> None:
        kind, mark, given, owner, _, _, mode, _, inode, size, mtime, _, path = event
        above, _, last = path.rpartition("/")
        if last in ("", ".", "..") or mode & 0o170000 == stat.S_IFDIR:
            folder = self.zones.folder(path.rstrip("/"))
            key, zone = folder.real[:-1] or "/", folder.zone
            if last not in ("", ".", ".."):
                key = self.zones.folder(above).real + last
        else:
            folder = self.zones.folder(above)
            key, zone = folder.real + last, folder.zone
            if not zone and last[0] in ".p" and self.zones.is_of_software(folder, last):
                zone = Zone.DOUBTFUL
        if zone > Zone.DOUBTFUL or (mark == Mark.BYSTANDER and kind not in _WRITES):
            if family and kind == _READ and (found := _PACKAGE.match(path)):
                family.packages.add((found[1], found[2]))
            return
        status = mode & 0o170000, inode, size, mtime
        if family and self._is_of_an_import(event, key):
            return
        if kind == Kind.GLOB:
            self.note_pattern(self.name_of(path, given), has_hidden=False)
            return
        if (touch := self.touches.get(key)) is None:
            is_a_lock_file = key.endswith(".lock") and kind == _READ and size
            if self.zones.is_no_data(key) and not is_a_lock_file:
                return
            touch = self.touches[key] = Touch(self.name_of(path, given), zone, status)
            touch.permissions = mode & 0o777
        elif kind not in (Kind.HANDLE, Kind.EMPTIED) and (given < len(path) or kind != Kind.LIST):
            name = self.name_of(path, given)
            if name != touch.name and name not in touch.others:
                touch.others += (name,)
        self.changes += 1
        if mark == Mark.BYSTANDER:
            touch.is_foreign = True
            return
        if mark == Mark.PROJECT:
            touch.is_direct = True
        elif not mark:
            touch.by_a_program |= family is not None
            touch.is_native |= kind == _READ or touch.read is None
            touch.by_a_native_thread |= owner == tap.NATIVE_THREAD
        if kind in _WRITES:
            touch.by_a_callback |= bool(mark) and owner == tap.NATIVE_THREAD
            self._write(touch, kind, status)
            if (written_in := key.rpartition("/")[0]) not in self._written_in:
                self._written_in.update(prefixes(written_in))
        elif kind == _READ and not touch.made_at:
            touch.read = touch.read or status
        else:
            self._ask(touch, kind, mark, status)

    def _ask(self, touch: Touch, kind: int, mark: int, status: Status) -> None:
        if kind == Kind.LIST:
            touch.listed_at = touch.listed_at or self._next()
        elif touch.made_at:
            touch.is_read_back |= kind in (Kind.READ, Kind.HANDLE)
        elif kind == Kind.HANDLE:
            touch.read = touch.read or touch.opened or status
        elif kind == Kind.PROBE or (kind == Kind.LINK and mark):
            touch.is_tested |= mark != Mark.NONE
            touch.is_probed |= mark == Mark.NONE
        else:
            touch.is_a_link_asked |= kind in (Kind.LINK, Kind.READ_LINK)
            touch.is_a_link_read |= kind in (Kind.READ_LINK, Kind.RESOLVE) and not touch.removed_at
            touch.is_followed |= kind == Kind.RESOLVE
            touch.is_walked |= kind == Kind.TREE

    def _write(self, touch: Touch, kind: int, status: Status) -> None:
        if kind in (Kind.REMOVE, Kind.MOVE_FROM):
            is_taken = kind == Kind.MOVE_FROM and not touch.made_at and status[0] != stat.S_IFDIR
            touch.read = touch.read or (status if is_taken and not touch.opened else None)
            touch.removed_at = touch.removed_at or self._next()
        elif status == NOTHING and touch.removed_at and kind in (Kind.APPEND, Kind.UPDATE):
            touch.made_at = max(touch.made_at, 0) or self._next()
        elif kind == Kind.APPEND:
            touch.is_appended |= not touch.made_at
        elif kind == Kind.UPDATE:
            touch.opened = touch.opened or (None if touch.made_at else status)
        elif kind == Kind.MKDIR and status != NOTHING:
            touch.made_at = touch.made_at or -1
        else:
            touch.made_at = max(touch.made_at, 0) or self._next()
            touch.is_moved_in |= kind == Kind.MOVE_TO
        if status[0] == stat.S_IFLNK:
            self.zones.forget_links()

    def _next(self) -> int:
        self._count += 1
        return self._count

    def _is_of_an_import(self, event: Event, key: str) -> bool:
        """Recognise the listings of a child's `import`, which no stack shows.

        Python probes a folder three times as it first lists it, and once if it has changed since.
        """
        path, count = self._probes.get(event.pid, ("", 0))
        count *= path == event.text and not event.given
        self._probes[event.pid] = event.text, count + 1 if event.kind == Kind.PROBE else 0
        if event.kind != Kind.LIST or not count:
            return False
        then = self.import_folders.get(key, 0 if event.text in sys.path_importer_cache else None)
        if count >= 3 or then not in (None, event.mtime):
            self.import_folders[key] = event.mtime
            return True
        return False


def tidy(path: str) -> str:
    """Return a path's shortest spelling. `link/..` is not `.`, and `./~` is not `~`."""
    parts = [each for each in path.split("/") if each not in ("", ".")]
    text = "/" * path.startswith("/") + "/".join(parts)
    return f"./{text}" if text.startswith(("~", "<")) else text or "."


def everything_in(folder: str, depth: str = "*") -> str:
    return depth if folder == "." else f"{escape(folder).rstrip('/')}/{depth}"
