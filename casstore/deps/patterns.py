"""The files that a glob pattern matches."""

import glob
import os
import re
import stat
from functools import cache
from itertools import islice

from ..local.layout import is_root
from ..model.ids import object_id
from ..model.manifest import FILE
from ..sources.files import LocalSource
from ..sources.listing import Item, Listing, stamp

KERNEL_FOLDERS = ("/proc/", "/sys/", "/dev/fd/")
"""What passes for a regular file in these may never end, or be changed by a read."""

_MOST_MATCHES = 10_000_000
_DEEPEST = 32  # parts of a pattern, after its base
_ESCAPED = re.compile(r"\[([*?[])\]")  # as `glob.escape` spells those characters


def base_of(pattern: str) -> str:
    """Return the folder that holds all that a pattern matches."""
    depth = re.split(r"[*?[]", _ESCAPED.sub("_", pattern))[0].count("/")
    base = _ESCAPED.sub(r"\1", "/".join(pattern.split("/")[:depth]))
    return base or ("/" if pattern.startswith("/") else "")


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
        if is_left_out(os.path.dirname(path)):
            return True
        return os.path.basename(path) == "__pycache__" or (os.path.isdir(path) and is_root(path))

    return [path for path in paths if not is_left_out(path)]


class Matches(LocalSource):
    """The regular files that a pattern matches. Members are named by a hash of their paths."""

    def __init__(self, pattern: str, hidden: bool) -> None:
        super().__init__(os.path.abspath(base_of(pattern)), tolerate="anybody", plain=True)
        self._pattern, self._hidden = pattern, hidden
        self.names: list[str] = []

    def _walk(self) -> Listing:
        paths, items = matches_of(self._pattern, self._hidden), []
        start = len(base_of(self._pattern))
        self.names = [path[start:] for path in paths]
        for name, path in zip(self.names, paths, strict=True):
            found = stamp(path)
            if (
                found
                and stat.S_ISREG(found.mode)
                and not os.path.abspath(path).startswith(KERNEL_FOLDERS)
            ):
                items.append(Item(object_id(os.fsencode(name))[:32], FILE, path, found))
        return Listing(True, items)
