"""What a root folder holds, how to recognise one, and how to create one under any fault."""

from __future__ import annotations

import json
import os
from contextlib import suppress

from ..errors import Corrupt, Error, InvalidInput, Unsupported
from ..model.formatfile import FORMAT_FILE, MIRROR, STORE, check_format, format_line
from ..posix import disk
from ..posix.forks import LockFile
from ..posix.locks import Wait
from ..posix.modes import Modes
from .reftable import journal, table

LOCKS = ("table", "turnstile", "leases", "work")
FOLDERS = ("locks", "objects", *(f"objects/{shard:x}" for shard in range(16)), "staging")
VIEWS, MEMOS, DOWNLOADS = "views", "memos", "downloads"  # made when first needed

_UNFINISHED = "casstore.json.new"
_HARMLESS = {"lost+found", ".DS_Store"}


def kind_of(root: str) -> str | None:
    """Return STORE, MIRROR, or None for a folder without a format file."""
    path = f"{root}/{FORMAT_FILE}"
    try:
        with open(os.open(path, os.O_RDONLY | os.O_NONBLOCK), "rb") as file:
            return check_format(json.loads(file.read(1 << 16)), path)
    except FileNotFoundError:
        return None
    except NotADirectoryError:
        raise InvalidInput(f"{root} is not a folder", advice="choose another root") from None
    except (ValueError, RecursionError) as error:
        if isinstance(error, Unsupported):
            raise
        raise _lost_format(root, "damaged") from None


def is_root(folder: str) -> bool:
    """Say whether a folder is a store or a mirror, of any format."""
    try:
        return kind_of(folder) is not None
    except (Error, OSError) as error:
        return isinstance(error, Unsupported)


def _lost_format(root: str, how: str) -> Corrupt:
    kind = MIRROR if os.path.isdir(f"{root}/generations") else STORE
    return Corrupt(
        f"{root}/{FORMAT_FILE} is {how}, so the format is unknown",
        advice="if this version of casstore wrote the folder, put back the line "
        f"{format_line(kind).decode().strip()}",
    )


def check_unused(root: str, ours: set[str] | frozenset[str] = frozenset()) -> None:
    """Refuse a folder that has no format file and holds anything but an unfinished creation."""
    try:
        found = set(os.listdir(root)) - _HARMLESS
    except FileNotFoundError:
        return
    # A listing is not atomic, so ask again about the two names that a creator swaps.
    if not found - ours or any(os.path.lexists(f"{root}/{n}") for n in (_UNFINISHED, FORMAT_FILE)):
        return
    if {"objects", "locks"} <= found and found & {table.TABLE, table.JOURNAL}:
        raise _lost_format(root, "missing")
    raise InvalidInput(
        f"{root} is not empty and is not casstore's (it holds {min(found - ours)!r})",
        advice="choose a new or empty folder",
    )


def make_root(root: str, *, sync: bool) -> None:
    """Like `makedirs`, and the new entries survive a power cut."""
    parent = os.path.dirname(root)
    if not os.path.isdir(parent):
        make_root(parent, sync=sync)
    with suppress(FileExistsError):
        os.mkdir(root)
    if sync and os.access(parent, os.R_OK):  # also if a killed creator made it
        disk.sync_path(parent)


def create(root: str, timeout: float, *, sync: bool, disposable: bool = False) -> None:
    """Create a store, or finish one that another process began or is creating now.

    The format file is written first under another name, which tells our leftovers from someone's
    files. It is renamed last, which is the moment the store exists. A `disposable` store that has
    lost files to a cleaner of temporary folders is started afresh.
    """
    if not disposable:
        check_unused(root)
    make_root(root, sync=sync)
    lock = LockFile(root)
    try:
        wait = Wait(f"the creation of {root}", timeout, root)
        while not disk.try_flock(lock.fd, exclusive=True):
            wait.pause()
        if kind_of(root) is None or (disposable and not os.path.exists(f"{root}/{table.TABLE}")):
            _fill(root, Modes(os.fstat(lock.fd)), lock.fd, sync)
    finally:
        lock.close()


def _fill(root: str, modes: Modes, folder: int, sync: bool) -> None:
    for name in ("locks", "objects", "staging", table.TABLE, table.JOURNAL):
        disk.remove_all(f"{root}/{name}")
    if os.path.lexists(f"{root}/{_UNFINISHED}"):
        if sync:
            # Sync the removals first: without that file, leftovers would look like someone's own.
            disk.sync(folder)
        os.unlink(f"{root}/{_UNFINISHED}")
    modes.write(f"{root}/{_UNFINISHED}", format_line(STORE), modes.mutable, sync=sync)
    if sync:
        disk.sync(folder)
    for name in FOLDERS:
        modes.mkdir(f"{root}/{name}")
    for name in LOCKS:
        modes.write(f"{root}/locks/{name}", b"", modes.mutable, sync=False)
    table.build(f"{root}/{table.TABLE}", modes, (), 0, sync=sync)
    modes.write(f"{root}/{table.JOURNAL}", journal.start(0, 0).pack(), modes.mutable, sync=sync)
    if sync:
        disk.sync_paths(["locks", "objects", "."], folder)
    disk.rename(f"{root}/{_UNFINISHED}", f"{root}/{FORMAT_FILE}")  # the first commit syncs this
