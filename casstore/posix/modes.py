"""A new root gets its mode from the umask or a team's folder. Its files get theirs from it."""

import errno
import os
import stat
import struct
from contextlib import suppress
from functools import cache, partial
from pathlib import Path

from . import atomic, disk

_UNCHANGED = -1
_ALL_IDS = 2**32 - 1


def _known(id: int, kind: str) -> int:
    """Return a "uid" or "gid" from `stat`, or `_UNCHANGED` if it stands for one that is hidden.

    In a user namespace, such as a rootless container's, every id without a mapping shows as the
    overflow id. To give a file to that id would fail, or would give the file to a stranger.
    """
    with suppress(OSError):
        if id == _overflow_id(kind):
            counts = Path(f"/proc/self/{kind}_map").read_text().split()[2::3]
            if sum(map(int, counts)) < _ALL_IDS:
                return _UNCHANGED
    return id


@cache
def _overflow_id(kind: str) -> int:
    try:
        return int(Path(f"/proc/sys/kernel/overflow{kind}").read_text())
    except OSError:
        return 65534


def is_team_folder(path: str) -> bool:
    """A team's folder is setgid, and writable by its group but not by everyone."""
    shared = stat.S_ISGID | stat.S_IWGRP
    return os.stat(path).st_mode & (shared | stat.S_IWOTH) == shared


def make_folder(path: str) -> None:
    """Create a root or one of its parents, if it is missing.

    It follows the umask, except in a team's folder. There it takes that folder's mode, and is
    renamed into place, which may replace the empty one of a rival creator.
    """
    if is_team_folder(parent := os.path.dirname(path)):
        mode, _, _, _, _, group, *_ = os.stat(parent)
        ours = os.stat_result((mode, 0, 0, 0, os.geteuid(), group, 0, 0, 0, 0))
        Modes(ours).ensure_folder(path, via=parent)
    else:
        with suppress(FileExistsError):
            os.mkdir(path)


class Modes:
    """Whoever may read or write the root may read or write what is created under it."""

    def __init__(self, root: os.stat_result) -> None:
        access = root.st_mode & 0o777
        # Where the group may write, what tools create in our folders must be the group's too.
        shared = root.st_mode & (stat.S_ISGID | stat.S_IWGRP)
        self.folder = access | 0o700 | (stat.S_ISGID if shared else 0)
        self.mutable = self.folder & 0o666
        self.immutable = self.folder & 0o444
        self.group = _known(root.st_gid, "gid")
        # In a private store, what root writes would otherwise be lost to the owner.
        self.owner = _known(root.st_uid, "uid") if os.geteuid() == 0 else _UNCHANGED
        inherits_group = self.group in (os.getegid(), _UNCHANGED) or root.st_mode & stat.S_ISGID
        self._must_chown = self.owner > 0 or not inherits_group

    def apply(self, fd: int, mode: int, *, foreign: bool = False) -> None:
        """Set a new entry's owner and mode. A `foreign` file may have any group so far."""
        if self._must_chown or foreign:
            try:
                os.fchown(fd, self.owner, self.group)
            except OSError as error:
                # We may write as "other", outside the group. EINVAL is for an id that the
                # filesystem cannot map, as on NFS 4.
                if error.errno not in (errno.EPERM, errno.EACCES, errno.EINVAL):
                    raise
        os.fchmod(fd, mode)

    def problem(self, status: os.stat_result, mode: int) -> str | None:
        if status.st_mode & 0o777 != mode & 0o777:
            return f"has mode {status.st_mode & 0o777:03o}, not {mode & 0o777:03o}"
        group_matters = (mode >> 3 ^ mode) & 7  # the group's rights differ from everyone else's
        if group_matters and self.group not in (status.st_gid, _UNCHANGED):
            return f"has group {status.st_gid}, not {self.group}"
        return None

    def create(self, path: str, mode: int) -> int:
        """Open a new file for writing and reading back."""
        fd = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, mode)
        try:
            self.apply(fd, mode)
        except BaseException:
            os.close(fd)
            raise
        return fd

    def write(
        self, path: str, data: bytes | bytearray | memoryview, mode: int, *, sync: bool
    ) -> None:
        with disk.closing(self.create(path, mode)) as fd:
            disk.write_all(fd, data)
            if sync:
                disk.sync(fd)

    def place(
        self,
        path: str,
        data: bytes,
        mode: int,
        *,
        via: str,
        if_absent: bool = False,
        sync: bool = False,
    ) -> None:
        """Put a whole file at `path`, through a temporary name in the folder `via`."""
        fill = partial(self.write, data=data, mode=mode, sync=sync)
        atomic.place(path, fill, prefix=f"{via}/", if_absent=if_absent, sync=sync)

    def mkdir(self, path: str) -> None:
        os.mkdir(path, self.folder)
        with disk.opened(path, os.O_DIRECTORY | os.O_NOFOLLOW) as fd:
            self.apply(fd, self.folder)

    def ensure_folder(self, path: str, *, via: str) -> None:
        """Create a folder if it is missing, so that nobody sees it without its mode."""
        for tries_left in reversed(range(10)):
            try:
                if not os.path.isdir(path):
                    atomic.place(path, self.mkdir, prefix=f"{via}/")
                return
            except OSError as error:
                # gc may have removed the temporary name, or another process have made the folder.
                may_retry = tries_left and isinstance(error, FileNotFoundError)
                if not may_retry and not os.path.isdir(path):
                    raise

    def share_with_tools(self, folder: str) -> None:
        """Override the umask of programs that write in `folder`, so the group can clean up.

        A default ACL with only the three classic entries does that, and adds no other right.
        """
        if self.folder & 0o022 and hasattr(os, "setxattr"):
            classes = ((0x01, 6), (0x04, 3), (0x20, 0))
            rules = [
                struct.pack("<HHi", tag, self.folder >> shift & 7, -1) for tag, shift in classes
            ]
            with suppress(OSError):
                os.setxattr(folder, "system.posix_acl_default", b"\2\0\0\0" + b"".join(rules))
