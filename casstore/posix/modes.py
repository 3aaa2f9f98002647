"""Permissions come from the root folder, not from each writer's umask."""

import os
import stat
import struct
from contextlib import suppress
from functools import partial

from . import atomic, disk


class Modes:
    """Whoever may read or write the root may read or write what is created under it."""

    def __init__(self, root: os.stat_result) -> None:
        access = root.st_mode & 0o777
        # Where the group may write, what tools create in our folders must be the group's too.
        shared = root.st_mode & (stat.S_ISGID | stat.S_IWGRP)
        self.folder = access | 0o700 | (stat.S_ISGID if shared else 0)
        self.mutable = self.folder & 0o666
        self.immutable = self.folder & 0o444
        self.group = root.st_gid
        # In a private store, what root writes would otherwise be lost to the owner.
        self.owner = root.st_uid if os.geteuid() == 0 else -1
        inherits_group = self.group == os.getegid() or root.st_mode & stat.S_ISGID
        self._must_chown = self.owner > 0 or not inherits_group

    def apply(self, fd: int, mode: int, *, foreign: bool = False) -> None:
        """Set a new entry's owner and mode. A `foreign` file may have any group so far."""
        if self._must_chown or foreign:
            with suppress(PermissionError):  # we write as "other", outside the group
                os.fchown(fd, self.owner, self.group)
        os.fchmod(fd, mode)

    def problem(self, status: os.stat_result, mode: int) -> str | None:
        if status.st_mode & 0o777 != mode & 0o777:
            return f"has mode {status.st_mode & 0o777:03o}, not {mode & 0o777:03o}"
        group_matters = (mode >> 3 ^ mode) & 7  # the group's rights differ from everyone else's
        if group_matters and status.st_gid != self.group:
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
        fd = self.create(path, mode)
        try:
            disk.write_all(fd, data)
            if sync:
                disk.sync(fd)
        finally:
            os.close(fd)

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
        fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            self.apply(fd, self.folder)
        finally:
            os.close(fd)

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
