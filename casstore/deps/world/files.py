"""From the paths that a build has touched to its inputs and its outputs.

it was                                      so it is
read                                        an input, by its content
only tested for, probed or followed         an input, by its type, size or target
listed                                      an input, by its names before the build
created or truncated, and is still there    an output
changed, moved or deleted in any other way  unseen, since a hit never rolls a file back
"""

import os
import stat
import sys
import tempfile
from collections.abc import Collection
from dataclasses import dataclass, field

from ...posix import foreign
from ...sources.listing import stamp
from ...sources.writers import Writers
from .. import unseen
from ..dependencies import CHANGED
from ..kinds import ABSENT, Dependency
from ..kinds.effects import Output
from ..kinds.files import (
    Executable,
    Existence,
    Fetched,
    FileContent,
    FileSize,
    FileTime,
    Fresh,
    Journal,
    Link,
    Listing,
    Local,
    Names,
    Permissions,
    VisibleNames,
)
from ..known import JOURNALS
from ..loading import loaded
from ..patterns import base_of, is_bounded, names_in
from .activity import NOTHING, Activity, Status, Touch, everything_in, status_of
from .habits import Habits
from .links import prefixes
from .zones import Folder, Zone, counts_anyway

_TICK = 2 * 10**9  # nanoseconds, of the coarsest clock that stamps files
_PROBED = 256 << 20  # bytes that are hashed of files which were only probed


@dataclass
class Files:
    """`covered` has the paths that are left to a `File` or to `ignore`."""

    activity: Activity
    habits: Habits
    covered: Collection[str]
    not_outputs: Collection[str]
    inputs: dict[Dependency, str | None] = field(default_factory=dict)
    """Each has its answer, unless that is the one which it would get now."""
    outputs: list[Output] = field(default_factory=list)
    unseen: set[str] = field(default_factory=set)
    native: set[str] = field(default_factory=set)
    """The inputs of which no stack has shown who asked for them."""
    written: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        self._touches, self._key_of = dict(self.activity.touches), self.activity.key_of
        self._zones = self.activity.zones
        self._expected: list[tuple[Status, Touch]] = []
        self._budget = _PROBED
        self._folders: list[Touch] = []
        self._fresh: set[str] = set()
        self._above = _ancestors(self.activity.cwd or "/", os.path.expanduser("~"))
        self._search = {each for each in os.get_exec_path() if os.path.isabs(each)}
        self._search = set(map(os.path.realpath, self._search)) - {self.activity.cwd or ""}
        self._modules: set[str] | None = None
        self._temporary = {
            key
            for key, each in self._touches.items()
            if each.made_at > 0 and each.before == NOTHING and not os.path.lexists(key)
        }
        self._foreign = {
            key for key, each in self._touches.items() if each.is_foreign and each.before == NOTHING
        }
        self._ways = _ancestors(*(key for key, it in self._touches.items() if it.made_at > 0))
        self._removed: dict[str, list[str]] = {}
        for key, touch in self._touches.items():
            if touch.removed_at and touch.before != NOTHING:
                self._removed.setdefault(key[: key.rindex("/") + 1], []).append(key)
        for key, touch in self._touches.items():
            self._sort(key, touch)
        for (pattern, has_hidden), at in list(self.activity.patterns.items()):
            if self._counts(folder := self._folder_of(pattern)) and not _is_under(
                folder.real[:-1], self.covered
            ):
                self._list(pattern, has_hidden, at)
        self._add_folders()

    def moved(self) -> set[str]:
        """Return the files that have changed since they were read. Ask after hashing them.

        They were hashed by name, and a link on the way may have come to lead elsewhere.
        """
        start = os.path.join(self.activity.cwd or "/", "")
        return {
            name
            for then, touch in self._expected
            for name in (touch.name, *touch.others)
            if status_of(name if name[0] == "/" else start + name) != then
        }

    def is_its_own(self, path: str) -> bool:
        """Say whether the build has written a path, or a folder that it is in."""
        return _is_under(self._key_of(path), self.written)

    def add_inner(self, it: Local, answer: str) -> None:
        """Add a fact as an inner call found it. The build's own answer is of a later moment."""
        if _is_under(key := self._key_of(it.subject), self.covered):
            return
        if not _is_under(key, self._temporary):
            self.inputs[it] = CHANGED if self.inputs.get(it) == CHANGED else answer
        elif type(it) is Fetched or (answer == ABSENT and not it.is_a_pattern):
            self._came_and_went(key, it.subject)

    def may_be_an_input(self, path: str) -> bool:
        """Say whether a path that the code names is the user's, and is left to nothing else."""
        key = self._key_of(path)
        folder = self._zones.folder(key if os.path.isdir(key) else os.path.dirname(key).rstrip("/"))
        is_left = _is_under(key, self.covered) or _is_under(key, self.not_outputs)
        return folder.zone <= Zone.DOUBTFUL and not (
            is_left or self._zones.is_no_data(key) or self.is_its_own(path)
        )

    def is_a_new_link(self, path: str) -> bool:
        """Say whether an output is a link itself, and was not written through one."""
        touch = self._touches.get(self._key_of(path))
        is_through = (
            touch
            and touch.before[0] == stat.S_IFREG
            and not (touch.removed_at or touch.is_moved_in)
        )
        return os.path.islink(path) and not is_through

    # Sorting

    def _sort(self, key: str, touch: Touch) -> None:
        is_written = touch.made_at or touch.removed_at or touch.is_appended or touch.opened
        if touch.by_a_native_thread and not self.habits.has_native_code:
            return
        if key.endswith("/__pycache__"):
            return
        if os.path.dirname(key) in self._search and not is_written and touch.read is None:
            if "." not in (name := os.path.basename(key)) and not self._is_ours(key):
                self.inputs[Executable(name)] = None
            return
        if touch.zone is Zone.DOUBTFUL and not (touch.is_direct or self.habits.leads_to(key)):
            if counts_anyway(key) and not is_written and touch.read:
                self._read(touch, touch.read)
            return
        if (is_written and touch.made_at >= 0) or touch.is_foreign:
            self.written.add(key)
        if self._temporary and _is_under(key, self._temporary):
            if self._is_tested(touch) and not _is_under(key, self.covered):
                self._came_and_went(key, touch.name)
            return
        is_foreign = touch.is_foreign or (self._foreign and _is_under(key, self._foreign))
        if (is_foreign and not touch.read) or (is_written and not self._is_data(key, touch)):
            return
        if is_written and key.endswith(JOURNALS):
            self._journal(key, touch)
        elif is_written:
            self._written(key, touch)
        if self.covered and _is_under(key, self.covered):
            return
        if touch.listed_at:
            for name in (touch.name, *touch.others):
                self._list(everything_in(name), True, touch.listed_at)
                self.native.update([everything_in(name)] * touch.is_native)
        if not is_written:
            self._asked(key, touch)

    def _came_and_went(self, key: str, name: str) -> None:
        """The build might have used what it found there, unless nobody could know the name."""
        top = min(self._temporary.intersection(prefixes(key)), key=len)
        if os.path.dirname(top) != self._zones.folder(tempfile.gettempdir()).real[:-1]:
            self.inputs[Existence(name)] = ABSENT

    def _is_ours(self, key: str) -> bool:
        return os.path.realpath(key) == os.path.realpath(sys.executable)

    def _is_data(self, key: str, touch: Touch) -> bool:
        is_a_log = self._zones.is_a_log(key, is_appended=touch.is_appended)
        return not (is_a_log or self._zones.is_no_data(key) or _is_under(key, self.not_outputs))

    def _add(self, kind: type[Dependency], touch: Touch, answer: str | None = None) -> None:
        for name in (touch.name, *touch.others):
            self.inputs[kind(name)] = answer
            if touch.is_native:
                self.native.add(name)

    # Inputs

    def _asked(self, key: str, touch: Touch) -> None:
        status = touch.read or touch.before
        if not touch.is_direct and self._is_for_an_import(key, touch, status):
            return
        if key.endswith(JOURNALS):
            self._add(Journal, touch)
        elif touch.read is not None:
            self._read(touch, touch.read)
        elif status[0] == stat.S_IFREG and (touch.is_probed or touch.is_a_link_asked):
            self._probed(key, touch, status)
        elif status[0] == stat.S_IFDIR and not touch.is_direct and key in self._ways:
            pass  # as by `makedirs`, whose work a hit does too
        elif key not in self._above and (touch.is_tested or touch.is_probed or touch.is_followed):
            self._add(Existence, touch, ABSENT if status == NOTHING else None)
        if status[0] == stat.S_IFREG and self.habits.takes_times and _is_looked_at(touch):
            self._add(FileTime, touch)
        if status[0] == stat.S_IFREG and self.habits.minds_permissions and _is_looked_at(touch):
            self._add(Permissions, touch)
        if touch.is_walked:
            self.inputs[Listing(everything_in(touch.name, "**"))] = None
        is_news = touch.read is None or touch.before[0] == stat.S_IFLNK
        if touch.is_a_link_asked and is_news and key not in self._above:
            self._add(Link, touch, ABSENT if touch.before == NOTHING else None)
        for name in (touch.name, *touch.others) if touch.is_followed else ():
            for each in prefixes(name):
                if os.path.islink(each) and os.path.abspath(each) not in self._above:
                    self.inputs[Link(each)] = None

    def _read(self, touch: Touch, status: Status) -> None:
        if status[0] in (stat.S_IFREG, 0):
            self._add(FileContent, touch)
            self._expected.append((status, touch))
        elif status[0] == stat.S_IFIFO:
            self.unseen.add(unseen.hidden(f"it reads the pipe {touch.name}"))

    def _probed(self, key: str, touch: Touch, status: Status) -> None:
        """A library or a tool may look at a file's time to decide that its own copy will do."""
        is_a_module = key.endswith(".py")
        if self.habits.takes_sizes and not touch.by_a_program:
            self._add(FileSize, touch)
        elif is_a_module or status[2] <= self._budget:
            self._budget -= status[2] * (not is_a_module)
            self._add(FileContent, touch)
        else:
            self._add(FileTime, touch)
        self._expected.append((status, touch))

    def _is_for_an_import(self, key: str, touch: Touch, status: Status) -> bool:
        """Say whether Python has looked at a path to load code, which counts in its own way."""
        name = os.path.basename(key)
        if name.startswith(("<", "__editable__")) or (
            name.startswith("__init__.") and status == NOTHING
        ):
            return True
        if status[0] != stat.S_IFREG:
            path = os.path.abspath(touch.name)
            return key in self.activity.import_folders or path in sys.path_importer_cache
        if not key.endswith((".py", ".so", ".zip")):
            return False
        if touch.by_a_program and self.activity.has_own_programs:
            return False
        if self._modules is None:
            files = ((loaded(each) or {}).get("__file__") for each in list(sys.modules))
            self._modules = {each for each in files if type(each) is str}
        return not self._modules.isdisjoint((key, touch.name, os.path.abspath(touch.name)))

    def _folder_of(self, pattern: str) -> Folder:
        return self._zones.folder(self._key_of(base_of(pattern) or "."))

    def _counts(self, folder: Folder) -> bool:
        return not folder.zone or (
            folder.zone is Zone.DOUBTFUL and self.habits.leads_to(folder.real)
        )

    def _list(self, pattern: str, has_hidden: bool, at: int) -> None:
        """Answer with the names as they were at the event `at`."""
        kind, start = Names if has_hidden else VisibleNames, self._folder_of(pattern).real
        if _is_under(start[:-1], self._temporary):
            return
        self.inputs[question := kind(pattern)] = None
        if not is_bounded(pattern) or not os.path.isdir(start):
            return
        names = set(names_in(pattern, has_hidden))
        has_changed = "**" in pattern or status_of(start)[3] >= self.activity.began - _TICK
        for name in list(names) if has_changed else ():
            touch = self._touches.get(key := start + name.rstrip("/"))
            if touch and touch.before == NOTHING:
                names.difference_update([name] * (not 0 < touch.made_at < at))
            elif (not touch or _is_told_late(key, touch, at)) and self._is_anothers(key):
                self.inputs[question] = CHANGED
                return
        for key in (
            self._removed.get(start, ())
            if pattern == everything_in(base_of(pattern) or ".")
            else ()
        ):
            if (touch := self._touches[key]).removed_at > at:
                names.add(key[len(start) :] + "/" * (touch.before[0] == stat.S_IFDIR))
        self.inputs[question] = kind.answer_for(names)

    def _is_anothers(self, key: str) -> bool:
        """Say whether a file may have come since the build has listed its folder."""
        found = stamp(key)
        is_new = bool(found and not stat.S_ISDIR(found.mode) and found.ctime > self.activity.began)
        return is_new and not (
            self._zones.is_a_log(key) or self._zones.is_no_data(key) or self._is_moved_in(key)
        )

    def _is_moved_in(self, key: str) -> bool:
        return any(
            each in self._touches and self._touches[each].is_moved_in for each in prefixes(key)
        )

    # Outputs

    def _journal(self, key: str, touch: Touch) -> None:
        """Even a reader of a database creates its write-ahead log."""
        now = status_of(key)
        database = self._touches.get(key.rsplit(key[-4], 1)[0])
        if now[2] and now != touch.before:
            self.unseen.add(unseen.changes(f"it changes the database beside {touch.name}"))
        elif not (database and database.before == NOTHING):
            self._add(Journal, touch)

    def _written(self, key: str, touch: Touch) -> None:
        now, was_there = status_of(key, follow=False), touch.before != NOTHING
        is_untouched = not touch.made_at and not touch.removed_at and status_of(key) == touch.before
        is_a_marker = touch.opened and not now[2] and not touch.before[2] and now != NOTHING
        if is_untouched and touch.permissions not in (0, (it := stamp(key)) and it.mode & 0o777):
            self.unseen.add(unseen.changes(f"it changes the permissions of {touch.name}"))
        elif is_untouched and not is_a_marker:
            if not _is_under(key, self.covered) and not (touch.is_appended and touch.read is None):
                self._read(touch, touch.before)
                if self.habits.minds_permissions:
                    self._add(Permissions, touch)
        elif touch.is_appended:
            self.unseen.add(unseen.changes(f"it appends to {touch.name}"))
        elif now == NOTHING:
            if was_there:
                self.unseen.add(unseen.changes(f"it moves or deletes {touch.name}"))
            elif not touch.made_at and not _is_under(key, self.covered):
                self._add(Existence, touch, ABSENT)
        elif now[0] == stat.S_IFDIR:
            self._made_a_folder(key, touch)
        elif touch.removed_at and not touch.read and self._is_moved_in(os.path.dirname(key)):
            pass  # its folder was replaced by another, whose files are outputs
        elif was_there and not is_a_marker and (touch.read or touch.made_at <= 0):
            if not _is_under(key, self.covered):
                self.unseen.add(unseen.changes(f"it changes the file {touch.name}"))
        elif touch.before[0] == stat.S_IFLNK and touch.is_a_link_read:
            self.unseen.add(unseen.changes(f"it reads and then replaces the link {touch.name}"))
        elif touch.by_a_callback or (touch.by_a_native_thread and not self.habits.is_alone):
            self.unseen.add(unseen.changes(f"it, or code beside it, wrote {touch.name}"))
        elif now[0] in (stat.S_IFREG, stat.S_IFLNK):
            self._output(key, touch.name)
            self._found_absent(touch, is_a_marker=bool(is_a_marker))

    def _is_tested(self, touch: Touch) -> bool:
        """Say whether the project's code or a script has tested for a path, and not a library."""
        is_by_a_script = touch.by_a_program and touch.is_probed and self.habits.tests
        return is_by_a_script or (touch.is_tested and touch.is_direct)

    def _would_clash(self, touch: Touch) -> bool:
        return self.habits.catches_clashes and touch.name in self.activity.asked

    def _found_absent(self, touch: Touch, *, is_a_marker: bool) -> None:
        """What the build made only because it was absent, it would not make again."""
        if touch.before != NOTHING or touch.removed_at:
            return
        if touch.opened and touch.made_at <= 0 and not is_a_marker:
            self._add(Existence, touch, ABSENT)
        elif touch.is_read_back and touch.is_tested:
            self._add(Fetched, touch)
        elif (self._is_tested(touch) and not touch.by_a_program) or self._would_clash(touch):
            self._add(Existence, touch, ABSENT)
        elif self._is_tested(touch) or touch.name in self.activity.asked:
            self._add(Fetched, touch)

    def _output(self, key: str, name: str) -> None:
        if os.path.isfile(key) and not os.path.islink(key) and _is_being_written(key):
            self.unseen.add(unseen.changes(f"it leaves {name} open for writing"))
        else:
            self.outputs.append(Output(name))

    def _made_a_folder(self, key: str, touch: Touch) -> None:
        self._folders.append(touch)
        if touch.before == NOTHING and not _is_under(key, self.covered):
            self._found_no_folder(key, touch)
        for folder, inner, files in os.walk(key) if touch.is_moved_in else ():
            for name in (*inner, *files):
                path = os.path.join(folder, name)
                if name in files or os.path.islink(path) or not os.listdir(path):
                    self._output(path, touch.name + path[len(key) :])

    def _found_no_folder(self, key: str, touch: Touch) -> None:
        is_cleared = touch.removed_at or (touch.by_a_program and touch.is_a_link_asked)
        if self.habits.makes_sure_of_folders and not is_cleared:
            return
        if self._would_clash(touch):
            self._add(Existence, touch, ABSENT)
        elif is_cleared or self._is_tested(touch) or touch.name in self.activity.asked:
            if not _is_under(key, self._fresh):
                self.inputs[Fresh(everything_in(touch.name, "**"))] = None
            self._fresh.add(key)

    def _add_folders(self) -> None:
        """A folder is an output of its own only if no other fact implies it."""
        if not self._folders:
            return
        present = (
            each.subject
            for each in (*self.outputs, *self.inputs)
            if os.path.lexists(base_of(each.subject) if isinstance(each, Names) else each.subject)
        )
        implied = _ancestors(*(os.path.dirname(self._key_of(it)) for it in present)) | self._above
        for touch in sorted(self._folders, key=lambda each: -len(each.name)):
            if (key := self._key_of(touch.name)) not in implied:
                self.outputs.append(Output(touch.name))
                implied |= _ancestors(key)


def _is_told_late(key: str, touch: Touch, at: int) -> bool:
    """Another process reports an inner call's output when it is there, whatever was before."""
    return touch.made_at > at and touch.before == status_of(key)


def _is_looked_at(touch: Touch) -> bool:
    return touch.is_probed or (touch.is_a_link_asked and touch.by_a_program)


def _is_being_written(path: str) -> bool:
    fd = foreign.open(path, os.stat(path).st_ino)
    try:
        return bool(Writers().any(fd, path))
    finally:
        foreign.close(fd)


def _ancestors(*paths: str) -> set[str]:
    return {"/", *(each for path in set(paths) for each in prefixes(path))}


def _is_under(path: str, folders: Collection[str]) -> bool:
    return bool(folders) and any(each in folders for each in prefixes(path))
