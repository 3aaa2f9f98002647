"""A walk lists a file or folder, with enough of each `stat` to tell later whether it changed.

A relative link that stays inside the folder is listed as a link. Any other link is followed,
because what it points to would not travel with the artifact.
"""

import errno
import os
import stat
import sys
from collections.abc import Callable
from operator import itemgetter
from typing import NamedTuple

from ..errors import InvalidInput
from ..model import names
from ..model.exclusions import Exclusions
from ..model.manifest import FILE, FOLDER, LINK, Entry, attributes_text
from ..posix import disk, filesystems, fresh
from ..posix.interrupts import checkpoint

LeaveOut = Callable[[str], bool]
"""A `LeaveOut` says whether a folder is no part of the source, because it is a store."""

_UTF8 = sys.getfilesystemencoding() == "utf-8"


class Moving(Exception):
    """The source changed while it was being read. The message says how."""


class Stamp(NamedTuple):
    """A stamp is what `stat` says of a file. Times are in ns, and nobody can set `ctime` back."""

    inode: int = 0
    size: int = 0
    mtime: int = 0
    ctime: int = 0
    mode: int = 0

    @property
    def is_executable(self) -> bool:
        return bool(self.mode & stat.S_IXUSR)


class Item(NamedTuple):
    name: str
    kind: str
    path: str
    stamp: Stamp = Stamp()
    target: str = ""
    followed: bool = False
    """If this is true, a link led to the item, which may therefore lie outside the folder."""

    def bare_entry(self) -> Entry:
        """Return the entry of a link or an empty folder."""
        attributes = {"target": self.target} if self.kind == LINK else {}
        return Entry(self.name, self.kind, attributes_text=attributes_text(attributes))


class Listing(NamedTuple):
    is_folder: bool
    items: list[Item]


def stamp_of(status: os.stat_result) -> Stamp:
    fields = status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_mode
    return tuple.__new__(Stamp, fields)  # twice as fast as calling the class


def _name(text: str) -> str:
    return text if _UTF8 else names.from_bytes(os.fsencode(text))


def _not_a_file(path: str, mode: int) -> InvalidInput:
    kind = {stat.S_IFIFO: "FIFO", stat.S_IFSOCK: "socket"}.get(stat.S_IFMT(mode), "device")
    return InvalidInput(
        f"{path} is a {kind}, and only files, folders and links can be stored",
        advice="leave it out, or pipe its data to `casstore put NAME -`",
    )


def walk(root: str, leave_out: LeaveOut | None = None, exclude: tuple[str, ...] = ()) -> Listing:
    """With `exclude`, no empty folder is listed, since excluded files may come and go in it."""
    try:
        status = fresh.stat(root)
    except (FileNotFoundError, NotADirectoryError, ValueError):
        raise InvalidInput(f"{root} does not exist", advice="check the path") from None
    if stat.S_ISREG(status.st_mode):
        return Listing(False, [Item(_name(os.path.basename(root)), FILE, root, stamp_of(status))])
    if not stat.S_ISDIR(status.st_mode):
        raise _not_a_file(root, status.st_mode)
    walker = _Walker(leave_out, Exclusions(exclude) if exclude else None)
    try:
        walker.pending.append(_Folder(root, "", "", (status,), followed=False))
        while walker.pending:
            checkpoint()
            walker.read(walker.pending.pop())
    except OSError as error:
        if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ESTALE, errno.EINVAL):
            raise Moving(f"{error.filename} was removed or replaced") from None
        raise
    walker.items.sort(key=itemgetter(0))
    return Listing(True, walker.items)


class _Folder(NamedTuple):
    path: str
    prefix: str
    """The names of the folder's members start with this."""
    within: str
    """This is `prefix` after the last followed link. A link is kept only if it stays inside."""
    parents: tuple[os.stat_result, ...]
    followed: bool


class _Walker:
    def __init__(self, leave_out: LeaveOut | None, excluded: Exclusions | None) -> None:
        self._leave_out, self._excluded = leave_out, excluded
        self.items: list[Item] = []
        self.pending: list[_Folder] = []
        self._devices = filesystems.Devices()

    def read(self, folder: _Folder) -> None:
        before = len(self.items) + len(self.pending)
        start, prefix, followed = os.path.join(folder.path, ""), folder.prefix, folder.followed
        own = folder.parents[-1]
        local = None if self._is_on_network(own, folder.path) else own.st_dev
        # Through the descriptor, the kernel need not resolve the folder for each file.
        with disk.opened(folder.path, os.O_DIRECTORY) as fd:  # which refreshes its names
            for child in os.listdir(fd):
                name = child if _UTF8 else _name(child)
                if self._excluded and _is_excluded(self._excluded, prefix + name, start + child):
                    continue  # before its `stat`, since it may be gone by now
                status = os.lstat(child, dir_fd=fd)
                if status.st_dev != local:
                    status = self._refreshed(status, start + child, fd)
                if stat.S_ISREG(status.st_mode):
                    fields = prefix + name, FILE, start + child, stamp_of(status), "", followed
                    self.items.append(tuple.__new__(Item, fields))
                else:
                    self._other(folder, name, start + child, status)
        is_empty = before == len(self.items) + len(self.pending)
        if folder.prefix and is_empty and not self._excluded:
            self.items.append(Item(folder.prefix[:-1], FOLDER, folder.path))
        names.check_count(len(self.items))

    def _is_on_network(self, status: os.stat_result, path: str) -> bool:
        return fresh.may_be_cached(status, path) and self._devices.is_network(status, path)

    def _refreshed(self, status: os.stat_result, path: str, folder: int) -> os.stat_result:
        """Ask the server about a file, because a write in place leaves its folder unchanged."""
        if not stat.S_ISREG(status.st_mode) or not self._is_on_network(status, path):
            return status
        fresh.refresh(name := os.path.basename(path), folder)
        return os.lstat(name, dir_fd=folder)

    def _other(self, folder: _Folder, name: str, path: str, status: os.stat_result) -> None:
        full, within, followed = folder.prefix + name, f"{folder.within}{name}/", folder.followed
        if stat.S_ISLNK(status.st_mode):
            target = _name(os.readlink(path))
            if names.stays_inside(folder.within + name, target):
                self.items.append(Item(full, LINK, path, target=target))
                return
            try:
                status, within, followed = fresh.stat(path), "", True
            except OSError as error:
                raise InvalidInput(
                    f"the link {path} leaves the folder, and {target} cannot be read in its place "
                    f"({error.strerror})",
                    advice="mend or remove the link",
                ) from None
        if stat.S_ISREG(status.st_mode):
            self.items.append(Item(full, FILE, path, stamp_of(status), "", followed))
        elif not stat.S_ISDIR(status.st_mode):
            raise _not_a_file(path, status.st_mode)
        elif any(os.path.samestat(status, parent) for parent in folder.parents):
            raise InvalidInput(
                f"{path} leads back to a folder that holds it", advice="remove the link"
            )
        elif not (self._leave_out and self._leave_out(path)):
            self.pending.append(
                _Folder(path, f"{full}/", within, (*folder.parents, status), followed)
            )


def _is_excluded(patterns: Exclusions, name: str, path: str) -> bool:
    return patterns.match(name, is_folder=True) and (
        patterns.match(name, is_folder=False) or os.path.isdir(path)
    )


def stamp(path: str) -> Stamp | None:
    try:
        return stamp_of(fresh.stat(path))
    except (OSError, ValueError):
        return None
