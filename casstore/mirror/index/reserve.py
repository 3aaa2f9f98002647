"""A folder keeps a little room back, since even removing a ref adds files to a mirror.

The reserve is many small files, so that it gives back inodes too, and a few at a time.
"""

import os
import shutil
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from ...errors import NO_ROOM
from ...posix.modes import Modes
from ..backends.base import Backend

T = TypeVar("T")

FOLDER = "reserve"

_FILES, _BYTES = 32, 16 << 10
_PLENTY = 1 << 30


def is_getting_full(root: str) -> bool:
    with suppress(OSError):
        return shutil.disk_usage(root).free < _PLENTY
    return False


def fill(root: str) -> None:
    """Top the reserve up, if there is room. It is only a help, so it is never synced."""
    with suppress(OSError):
        # It is spent from the last file down, so it is whole if that one is there.
        if not os.path.exists(f"{root}/{FOLDER}/{_FILES - 1:02}"):
            modes = Modes(os.stat(root))
            modes.ensure_folder(f"{root}/{FOLDER}", via=root)
            for number in range(_FILES):
                if not os.path.exists(path := f"{root}/{FOLDER}/{number:02}"):
                    modes.write(path, os.urandom(_BYTES), modes.immutable, sync=False)


def spending(backend: Backend, write: Callable[[], T]) -> T:
    """Call `write`, and again after giving up some of the reserve, for as long as it lacks room."""
    while True:
        try:
            return write()
        except OSError as error:
            if error.errno not in NO_ROOM or not (left := sorted(backend.list(FOLDER))):
                raise
            backend.delete(left[-1].name)
