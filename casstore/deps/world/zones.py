"""Which paths are the user's, and which belong to installed software, the system or a store."""

import enum
import os
import re
import stat
import sys
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from ...local.layout import is_root
from .. import hub
from ..known import APPENDED_LOGS, LOGS, NO_DATA, SOFTWARE
from ..libraries import OURS, is_installed, normalised


class Zone(enum.IntEnum):
    USER = 0
    DOUBTFUL = 1
    """Software keeps its own files there. One counts if the project's code leads to it."""
    INSTALLED = 2
    NONE = 3


class Folder(NamedTuple):
    real: str
    """Its path without links, and with a slash at the end."""
    zone: Zone


_KERNEL = ("/proc/", "/sys/", "/dev/", "/run/", "/var/run/")
_OURS = {f"{Path(__file__).resolve().parents[3] / each}/" for each in OURS}
_OF_THE_USER = ("/dev/shm/", "/run/media/", "/usr/src/", "/run/user/", "/run/secrets/")
_SYSTEM = {"/etc/", "/usr/", "/var/cache/", "/nix/", "/System/", "/Library/", "/private/etc/"}
_PARTS_OF_A_PREFIX = {
    "bin", "sbin", "lib", "lib64", "libexec", "include", "share", "etc", "ssl", "conda-meta",
}  # fmt: skip
_SHARED = {".cache", ".config", ".local", "share", "state", "Caches", "cache", "lib"}
"""In the home folder or in /var, each program has a folder in these."""


class Zones:
    """Looks at each folder once. The project's `root` is the user's, wherever it lies."""

    def __init__(self, root: str) -> None:
        self._root = os.path.join(os.path.realpath(root), "") if root != "/" else ""
        self._folders = {"": Folder("/", Zone.USER)}
        caches = filter(None, map(os.environ.get, ("XDG_CACHE_HOME", "XDG_CONFIG_HOME")))
        self._shelves = {os.path.join(each, "") for each in caches}
        self._own = {
            os.environ.get(f"HF_{name}") for name in ("HOME", "HUB_CACHE", "DATASETS_CACHE")
        }
        self._home = os.path.join(_real(os.path.expanduser("~")), "")

    def folder(self, path: str) -> Folder:
        """`path` is absolute, with no slash at its end."""
        if (found := self._folders.get(path)) is None:
            found = self._folders[path] = self._look_at(path)
        return found

    def is_no_data(self, path: str) -> bool:
        return bool(NO_DATA.search(self._judged_part(path)))

    def is_a_log(self, path: str, *, is_appended: bool = False) -> bool:
        part = self._judged_part(path)
        return bool(LOGS.search(part) or (is_appended and APPENDED_LOGS.search(part)))

    def _judged_part(self, path: str) -> str:
        """A project may have any name, and lie in any folder."""
        return path[len(self._root) - 1 :] if self._root and path.startswith(self._root) else path

    def forget_links(self) -> None:
        self._folders = {"": self._folders[""]}

    def _look_at(self, path: str) -> Folder:
        above, _, name = path.rpartition("/")
        parent = self.folder(above)
        if name in ("", "."):
            return parent
        if name == "..":
            return self.folder(parent.real[:-1].rpartition("/")[0])
        real = f"{parent.real}{name}/"
        if parent.zone is Zone.NONE and real != self._root:
            return Folder(real, Zone.USER if real.startswith(_OF_THE_USER) else Zone.NONE)
        if parent.zone is Zone.INSTALLED and not self._root.startswith(real):
            return Folder(real, Zone.INSTALLED)
        with suppress(OSError, ValueError):
            if stat.S_ISLNK(os.lstat(real[:-1]).st_mode):
                end = os.path.realpath(real)
                if not os.path.islink(end):  # as one that loops is
                    return self.folder(end.rstrip("/"))
        return Folder(real, self._zone_of(real, parent, name, path))

    def _zone_of(self, real: str, parent: Folder, name: str, path: str) -> Zone:
        if real == self._root and not is_installed(real):
            return Zone.USER
        if real in _KERNEL or real in _OURS or self.is_no_data(real) or is_root(real):
            return Zone.NONE
        if is_installed(real) or name == "node_modules":
            return Zone.INSTALLED
        if real in _OF_THE_USER:
            return Zone.USER
        if real in _SYSTEM or path in self._own or self.is_of_software(parent, name):
            return Zone.DOUBTFUL
        return parent.zone

    def is_of_software(self, parent: Folder, name: str) -> bool:
        """Say whether a name is a part of an environment, or where a program keeps its things."""
        if name in _PARTS_OF_A_PREFIX or name == "pyvenv.cfg":
            return _is_a_prefix(parent.real)
        is_on_a_shelf = parent.real in self._shelves or (
            parent.real.startswith((f"{self._home}.", f"{self._home}Library/", "/var/"))
            and parent.real.rsplit("/", 2)[1] in _SHARED
        )
        if not is_on_a_shelf and not (parent.real == self._home and name.startswith(".")):
            return False
        owner = normalised(re.sub(r"^\.|(rc|config|\.conf|\.ini|\.toml|\.json|\.ya?ml)$", "", name))
        return bool(SOFTWARE.fullmatch(owner)) or owner in sys.modules


def counts_anyway(path: str) -> bool:
    return hub.is_a_cached_revision(path)


_real = lru_cache(maxsize=8)(os.path.realpath)


@lru_cache(maxsize=256)
def _is_a_prefix(folder: str) -> bool:
    if folder[:-1] in (_real(sys.prefix), _real(sys.base_prefix)):
        return True
    marks = ("pyvenv.cfg", "conda-meta", "bin/python3", "bin/node", "bin/java", "bin/Rscript")
    return any(os.path.lexists(folder + each) for each in marks)
