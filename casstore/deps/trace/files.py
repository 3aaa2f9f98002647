"""Which files and folders a build depends on.

The trace shows what Python opens, and the paths that some libraries are given. Other native code,
pool workers and warm memoizers read files where no trace sees it. So a string that names a file
also counts as a read of it, provided that the build leaves that file unchanged.
"""

import os
import stat
import sys
import tempfile
from collections.abc import Collection, Iterable, Iterator
from functools import cache
from glob import escape, iglob
from itertools import islice, product

from ...events import STARTED
from ...local.layout import is_root
from ...sources.listing import Stamp, stamp
from ..code.project import Project
from ..libraries import is_installed
from ..loading import loaded
from ..patterns import base_of, matches_of
from ..unseen import allowed_by, hidden
from .mentions import Mentions, Strings
from .trace import Trace

_FOLDER_READERS = {"pyarrow", "pandas", "polars", "xarray"}
_FROM_HERE = {"abspath", "absolute", "cwd", "getcwd"}
_TIMES = {"getmtime", "st_mtime", "st_mtime_ns"}
_NEVER = ("/proc/", "/sys/", "/dev/", "/run/")
_EXCEPT = ("/dev/shm/", "/run/media/")
_SYSTEM = ("/etc/", "/usr/", "/lib/", "/var/lib/", "/var/cache/")
_MANY = 10_000  # files; past that, their folders stand for them, and of joined paths none is tried

_opened: dict[str, Stamp | None] = {}
"""The state in which builds that may have filled a memoizer last opened each file."""


class Files:
    """Begins before a build, with the files that `strings` and the code name, and ends after it.

    `covered` has the paths that are left to a `File` or to `ignore`.
    """

    def __init__(
        self, project: Project, mentions: Mentions, strings: Strings, covered: Iterable[str]
    ) -> None:
        self._project, self._mentions, self._strings = project, mentions, strings
        self.covered = set(map(os.path.abspath, covered))
        self._is_store, self._folders = cache(is_root), {""}
        self.named = {text: stamp(os.path.expanduser(text)) for text in self._candidates()}
        self._first: dict[str, Stamp | None] = {}
        self.unseen: set[str] = set()
        self.moved: set[str] = set()
        """The files that changed after the build had opened them."""
        self.guessed_files: set[str] = set()
        self.guessed = False
        """Whether some input is known only from a string that names it."""

    def note_names(self, texts: Iterable[str]) -> None:
        """Look at the files that more code names, before that code can write to them."""
        for text in texts:
            if not text.isidentifier() and text not in self._first and _may_be_a_path(text):
                self._first[text] = stamp(os.path.expanduser(text))

    def are_named_by(self, strings: Strings) -> bool:
        """Say whether one of these strings names something, alone or in a folder that is named."""
        return any(
            ("*" in text and "/" in text)
            or any(stamp(os.path.expanduser(each + text)) for each in self._folders)
            for text, _ in strings
            if _may_be_a_path(text)
        )

    def questions(self, trace: Trace, *, guess: bool, whole_folders: bool) -> set[str]:
        """Without `guess`, nothing could have read a file unseen, and only arguments count by name.

        With `whole_folders`, a folder that is only named counts too, with all that it holds.
        """
        read = self._read(trace)
        listed = {
            (kind, pattern)
            for kind, pattern in list(trace.listed)
            if self._counts(base_of(pattern), trace, direct=pattern in trace.direct)
        }
        folders, guessed_folders = [], []
        for path, (before, library) in list(trace.handled.items()):
            if (
                before
                and stamp(path) == before
                and self._counts(path, trace, direct=path in trace.direct)
            ):
                if stat.S_ISREG(before.mode):
                    read.add(path)
                elif stat.S_ISDIR(before.mode) and library in _FOLDER_READERS:
                    folders.append(path)
            elif not before and "*" in path and library in _FOLDER_READERS:
                listed.add(("glob", path))
        known = len(read) + len(listed)
        for text, now in self._still_named(trace):
            if not guess and (text, None) not in self._strings:
                continue
            if now is None:
                listed.add(("glob", text))
            elif stat.S_ISREG(now.mode):
                self.guessed_files.update([] if text in read else [text])
                read.add(text)
            elif whole_folders and stat.S_ISDIR(now.mode) and self._is_modest(text):
                guessed_folders.append(text)
        self.guessed = bool(guessed_folders) or len(read) + len(listed) > known
        # A folder is only a place, and no input, if it holds the project or something is written
        # in it. A guessed one is so too if something in it is known to be read.
        folders = _holding_none(folders, [*trace.written, self._project.root])
        used = [*read, *trace.written, *(base_of(each) for _, each in listed), self._project.root]
        folders += _holding_none(guessed_folders, used)
        listed |= {("glob", f"{escape(folder.rstrip('/'))}/**") for folder in folders}
        measured, tested = (
            {path for path in paths if self._counts(path, trace, direct=True)}
            for paths in (list(trace.measured), list(trace.tested))
        )
        # A variable may hold either a key's path or the key itself.
        if keys := {each for each in tested & set(os.environ.values()) if not stamp(each)}:
            tested -= keys
            self.unseen.add(hidden("it tests whether an environment variable names a file"))
        matched = {
            os.path.normpath(path)
            for kind, pattern in listed
            for path in matches_of(pattern, hidden=kind == "list")
        }
        single = {path for path in read | measured if os.path.normpath(path) not in matched}
        if len(single) > _MANY:
            listed |= {
                ("list", os.path.join(escape(os.path.dirname(each)), "*")) for each in single
            }
            single = set()
        return {
            *(f"{kind} {pattern}" for kind, pattern in listed),
            *(f"file {path}" for path in single | self.moved),
            *(f"time {path}" for path in measured if _TIMES & self._mentions.names),
            *(f"exists {path}" for path in tested if os.path.normpath(path) not in matched),
        }

    def doubt_what_caches_hold(self) -> None:
        """Count as moved each file that a warm cache may have read before its last change."""
        for text in self.guessed_files:
            path = os.path.abspath(os.path.expanduser(text))
            now = stamp(path)
            if now and now.ctime > STARTED and _opened.get(path) != now:
                self.moved.add(text)

    def remember_what_caches_hold(self, trace: Trace) -> None:
        _opened.update({os.path.abspath(path): then for path, then in list(trace.read.items())})

    def _is_modest(self, folder: str) -> bool:
        """Say whether a named folder is likely an input, and small enough to check on a guess."""
        if folder in self._mentions.literals and "/" not in folder:
            return False  # it may be any word
        if os.path.abspath(folder) in (tempfile.gettempdir(), os.path.expanduser("~")):
            return False
        if any(islice(iglob(f"{escape(folder)}/**", recursive=True), _MANY, None)):
            self.unseen.add(hidden(f"it may read {folder}, which is too large to check on a guess"))
            return False
        return True

    def _read(self, trace: Trace) -> set[str]:
        """Return the inputs that the build opened, or tried to."""
        read = set()
        for path, before in list(trace.read.items()):
            if not self._is_input(path, direct=path in trace.direct):
                continue
            if not _is_under(os.path.abspath(path), trace.written):
                read.add(path)
                if _content(stamp(path)) != _content(before):
                    self.moved.add(path)
            elif before and stamp(path) == before:
                read.add(path)  # it was opened for writing too, as `np.memmap` does by default
            elif before:
                self.unseen.add(allowed_by(f"file:{path}", f"it reads and also writes {path}"))
        # What it writes only where missing, such as a download, is an input from then on.
        for path in trace.tested & trace.read_back:
            read.update([path] if stamp(path) and self._is_input(path, direct=True) else [])
        return read

    def _still_named(self, trace: Trace) -> Iterator[tuple[str, Stamp | None]]:
        """Yield the named inputs that the build has left unchanged. A pattern has no stamp."""
        before = self._first | self.named
        for text in self._candidates() | self.named.keys():
            now = stamp(os.path.expanduser(text))
            if before.get(text, now) == now and self._counts(text, trace, direct=True):
                yield text, now

    def _candidates(self) -> set[str]:
        """Return the strings that name something, also as a folder's path joined to a literal."""
        every = (
            _readable(self._strings | self._mentions.strings, self._mentions)
            | self._mentions.literals
        )
        texts = {text for text in every if _may_be_a_path(text)}
        sources = self._mentions.sources & texts - self._mentions.literals  # `__file__`
        found = {t for t in texts - sources if t.strip("./~") and stamp(os.path.expanduser(t))}
        folders = list(filter(os.path.isdir, found))
        folders += map(os.path.dirname, sources)
        self._folders |= {f"{folder}/" for folder in folders}
        pairs = list(product(folders, texts)) if len(folders) * len(texts) <= _MANY else []
        joined = {f"{folder.rstrip('/')}/{text.strip('/')}": text for folder, text in pairs}
        joined = {path: text for path, text in joined.items() if os.path.isfile(path)}
        if self._mentions.names.isdisjoint(_FROM_HERE):
            # In `ROOT / "vocab.txt"`, the literal alone names that file only by coincidence.
            halves = {text for path, text in joined.items() if path == os.path.abspath(text)}
            found -= halves - {text for text, _ in self._strings}
        patterns = [text for text in texts if "*" in text and base_of(text).strip("./")]
        return {*found, *joined, *(text for text in patterns if os.path.isdir(base_of(text)))}

    def _counts(self, path: str, trace: Trace, *, direct: bool) -> bool:
        is_output = _is_under(os.path.abspath(path), trace.written)
        return not is_output and self._is_input(path, direct=direct)

    def _is_input(self, text: str, *, direct: bool) -> bool:
        """Say whether a path is the user's, and is left to neither a `File` nor `ignore`.

        `direct` says that the project's own code chose it, and not a library.
        """
        path, root = os.path.abspath(os.path.expanduser(text)), self._project.root
        is_ours = root != "/" and _is_under(path, {root})
        if is_installed(f"{path}/") and not (is_ours and is_installed(f"{root}/")):
            return False
        if f"{path}/".startswith(_NEVER) and not path.startswith(_EXCEPT):
            return False
        if not (direct or is_ours) and f"{path}/".startswith(_homes_of_libraries()):
            return False
        if path.endswith(".pyc") or "/__pycache__/" in path or _is_under(path, self.covered):
            return False
        if not direct and path.endswith(".py") and _is_a_module(path):
            return False  # a compiler has read it, and the code that matters is a fact
        return not any(map(self._is_store, _parents(path)))


def _is_a_module(path: str) -> bool:
    return any((loaded(name) or {}).get("__file__") == path for name in list(sys.modules))


def _may_be_a_path(text: str) -> bool:
    return 0 < len(text) < 1024 and text.isprintable()


def _readable(strings: Strings, mentions: Mentions) -> set[str]:
    """Leave out the fields that the code never mentions, such as a configuration's log file."""
    texts = {text for text, _ in strings}
    if mentions.looks_up_members or {"items", "values", "asdict"} & mentions.names:
        return texts
    return {
        text for text, field in strings if not field or field in mentions.names or field in texts
    }


def _homes_of_libraries() -> tuple[str, ...]:
    """Return how the paths begin where libraries keep their own settings and caches."""
    caches = filter(None, map(os.environ.get, ("HF_HOME", "XDG_CACHE_HOME")))
    return *_SYSTEM, os.path.expanduser("~/."), *(f"{each}/" for each in (sys.prefix, *caches))


def _parents(path: str) -> Iterator[str]:
    """Yield an absolute path, and then each folder above it."""
    while path.strip("/"):
        yield path
        path = os.path.dirname(path)


def _holding_none(folders: list[str], paths: list[str]) -> list[str]:
    holders = {each for path in paths for each in _parents(os.path.abspath(path))} | {"/"}
    return [folder for folder in folders if os.path.abspath(folder) not in holders]


def _is_under(path: str, folders: Collection[str]) -> bool:
    return any(each in folders for each in _parents(path))


def _content(found: Stamp | None) -> object:
    """Return what changes with a regular file's content."""
    return found and stat.S_ISREG(found.mode) and (found.inode, found.size, found.mtime)
