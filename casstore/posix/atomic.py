"""`place` is the one way to make a file or a folder appear whole or not at all."""

import errno
import os
from collections.abc import Callable
from contextlib import suppress

from . import disk


def place(
    path: str,
    fill: Callable[[str], object],
    *,
    prefix: str,
    if_absent: bool = False,
    sync: bool = False,
) -> bool:
    """Have `fill` create a temporary name that starts with `prefix`, and move that to `path`.

    Return False if the name is taken: by anything with `if_absent`, and otherwise by a folder
    that is not empty. `sync` makes the name durable; syncing the content is up to `fill`.
    """
    temporary, pid = f"{prefix}{os.urandom(8).hex()}.tmp", os.getpid()
    try:
        fill(temporary)
        placed = disk.link_if_absent(temporary, path) if if_absent else _rename(temporary, path)
        if sync:
            disk.sync_path(os.path.dirname(path))
        return placed
    finally:
        if os.getpid() == pid:  # a child that was forked meanwhile leaves it to its parent
            with suppress(OSError):
                disk.remove_all(temporary)


def _rename(temporary: str, path: str) -> bool:
    try:
        disk.rename(temporary, path)
    except OSError as error:
        if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
            raise
        return False
    return True
