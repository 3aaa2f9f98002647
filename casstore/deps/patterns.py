"""The files that a glob pattern matches."""

import glob
import os
import re
import stat
from functools import cache
from itertools import islice

from ..local.layout import is_root
from ..local.store import LocalStore
from ..model.ids import object_id
from ..model.manifest import FILE
from ..sources import memos
from ..sources.files import LocalSource
from ..sources.listing import Item, Listing, stamp
from ..sources.snapshot import Snapshot

KERNEL_FOLDERS = ("/proc/", "/sys/", "/dev/fd/")
"""What passes for a regular file in these may never end, or be changed by a read."""

_MOST_MATCHES = 10_000_000
_DEEPEST = 32  # parts of a pattern, after its base
_ESCAPED = re.compile(r"\[([*?[])\]")  # as `glob.escape` spells those characters


def base_of(pattern: str) -> str:
    """Return the folder that holds all that a pattern matches."""
    base = _ESCAPED.sub(r"\1", "/".join(split_at_base(pattern)[0]))
    return base or ("/" if pattern.startswith("/") else "")


def split_at_base(pattern: str) -> tuple[list[str], list[str]]:
    """Return the parts of a pattern that spell its base, and the others."""
    depth = re.split(r"[*?[]", _ESCAPED.sub("_", pattern))[0].count("/")
    parts = pattern.split("/")
    return parts[:depth], parts[depth:]


def is_bounded(pattern: str) -> bool:
    """Refuse a pattern that would roam the whole machine, or go round in circles."""
    base = base_of(pattern)
    rest, real = pattern[len(base) :].strip("/").split("/"), os.path.realpath(base or ".")
    if f"{real}/".startswith(KERNEL_FOLDERS) or ".." in rest or len(rest) > _DEEPEST:
        return False
    return real not in ("/", "/usr") or (len(rest) == 1 and "**" not in rest)


def matches_of(pattern: str, hidden: bool) -> list[str]:
    """Return the paths that match, without compiled Python files and without stores."""
    if not is_bounded(pattern):
        return []
    paths = sorted(
        islice(glob.iglob(pattern, recursive=True, include_hidden=hidden), _MOST_MATCHES)
    )
    base = base_of(pattern)

    @cache
    def is_left_out(path: str) -> bool:
        if len(path) <= len(base):
            return False
        return is_left_out(os.path.dirname(path)) or _is_left_out(path)

    return [path for path in paths if not is_left_out(path)]


def names_in(pattern: str, hidden: bool) -> list[str]:
    """Return what a pattern matches, from its base on. The name of a folder ends in a slash."""
    start = len(base := base_of(pattern))
    if (
        not hidden
        or pattern.rpartition("/")[2] != "*"
        or glob.escape(base).rstrip("/") != pattern[:-2]
    ):
        paths = matches_of(pattern, hidden)
        return [path[start:].strip("/") + "/" * os.path.isdir(path) for path in paths]
    with os.scandir(base or ".") as entries:  # twenty times as fast
        return [
            each.name + "/" * is_folder
            for each in entries
            if not (is_folder := each.is_dir()) or not _is_left_out(each.path)
        ]


def _is_left_out(path: str) -> bool:
    return os.path.basename(path) == "__pycache__" or (os.path.isdir(path) and is_root(path))


class Chosen(LocalSource):
    """The regular files among some names in a folder. `label` tells this choice from others."""

    def __init__(self, folder: str, names: list[str], label: str) -> None:
        super().__init__(os.path.abspath(folder), tolerate="anybody", plain=True)
        self._start, self.names = os.path.join(folder, ""), names
        self.identity = f"chosen {self.location} {label}"
        self.count = 0

    def _walk(self) -> Listing:
        items = []
        for name in self.names:
            if (found := stamp(path := self._start + name)) and stat.S_ISREG(found.mode):
                if not found.size % 4096 and os.path.realpath(path).startswith(KERNEL_FOLDERS):
                    continue  # the sizes that those give are all such
                member = object_id(os.fsencode(name))[:32]
                items.append(tuple.__new__(Item, (member, FILE, path, found, "", False)))
        return Listing(True, items)

    def hash(self, store: LocalStore | None) -> str:
        """Return a hash of the files' names and content, and `count` them."""
        snapshot = Snapshot(self, remembered := memos.load(store, self.identity))
        manifest, self.count = snapshot.manifest(None), len(self.listing.items)
        if snapshot.memo and snapshot.memo is not remembered:
            memos.save(store, self.identity, snapshot.memo)
        return manifest.id
