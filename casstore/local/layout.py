"""This module says what a root holds, recognises one, and creates a store under any fault."""

import os
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext

from ..errors import REPAIR, Corrupt, Error, InvalidInput, Unsupported, store_is_gone
from ..model.formatfile import FORMAT_FILE, MAX_BYTES, MIRROR, STORE, format_line, kind_in
from ..posix import disk
from ..posix.forks import LockFile
from ..posix.locks import Wait
from ..posix.modes import Modes, is_team_folder, make_folder
from .reftable import journal, table

LOCKS = ("table", "turnstile", "leases", "work")
FOLDERS = ("locks", "objects", *(f"objects/{shard:x}" for shard in range(16)), "staging")
ON_DEMAND = ("views", "memos", "downloads", "cache", "seen", "uses")
"""These folders are made when they are first needed."""
VIEWS, MEMOS, DOWNLOADS, CACHE, SEEN, USES = ON_DEMAND
_UNFINISHED = "casstore.json.new"
_HARMLESS = {"lost+found", ".DS_Store"}


def kind_of(root: str) -> str | None:
    """Return STORE, MIRROR, or None for a folder without a format file."""
    data = _read_format_file(root)
    if data is None:
        return None
    if (kind := kind_in(data, f"{root}/{FORMAT_FILE}")) is None:
        raise _lost_format(root, "damaged")
    return kind


def _open_without_blocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)  # a FIFO would wait for its writer


def _read_format_file(root: str) -> bytes | None:
    try:
        with open(f"{root}/{FORMAT_FILE}", "rb", opener=_open_without_blocking) as file:
            return file.read(MAX_BYTES)
    except FileNotFoundError:
        return None
    except NotADirectoryError:
        raise InvalidInput(f"{root} is not a folder", advice="choose another root") from None


def is_root(folder: str) -> bool:
    """Say whether a folder is a store or a mirror, of any format."""
    try:
        return kind_of(folder) is not None
    except (Corrupt, Unsupported):  # without objects beside it, it is only a file of that name
        return os.path.isdir(f"{folder}/objects")
    except (Error, OSError):
        return False


def apparent_kind(root: str) -> str | None:
    """Return what a folder's other files show it to be, in this format, if they show anything."""
    if os.path.isdir(f"{root}/generations"):  # each generation repeats the format file
        return MIRROR
    path = f"{root}/{table.JOURNAL}"
    return STORE if os.path.isfile(path) and next(journal.records(path), None) else None


def _lost_format(root: str, how: str) -> Corrupt:
    line = format_line(STORE if os.path.isdir(f"{root}/locks") else MIRROR).decode().strip()
    by_hand = f"if this version of casstore wrote the store, put back the line {line}"
    reason = f"{root}/{FORMAT_FILE} is {how}, so the format is unknown"
    return Corrupt(reason, advice=REPAIR if apparent_kind(root) else by_hand)


def require_present(root: str) -> None:
    if not os.path.isdir(root):
        raise store_is_gone(root)


def format_problem(root: str) -> str | None:
    """Say what is wrong with a store's format file, if anything is."""
    if (data := _read_format_file(root)) is None:
        return "is missing"
    return None if kind_in(data, f"{root}/{FORMAT_FILE}") else "is damaged"


def check_unused(root: str) -> None:
    """Refuse a folder that has no format file and holds anything but an unfinished creation."""
    try:
        found = set(os.listdir(root)) - _HARMLESS
    except FileNotFoundError:
        return
    # A listing is not atomic, so ask again about the two names that a creator swaps.
    if not found or any(os.path.lexists(f"{root}/{n}") for n in (_UNFINISHED, FORMAT_FILE)):
        return
    if "objects" in found and found & {table.TABLE, table.JOURNAL, "generations"}:
        raise _lost_format(root, "missing")
    raise InvalidInput(
        f"{root} is not empty and is not casstore's (it holds {min(found)!r})",
        advice="choose a new or empty folder",
    )


def make_root(root: str, *, sync: bool) -> None:
    """Create a folder and its parents, so that with `sync` they survive a power cut."""
    parent = os.path.dirname(root)
    if not os.path.isdir(parent):
        make_root(parent, sync=sync)
    make_folder(root)
    if sync and os.access(parent, os.R_OK):  # a killed creator may have left it unsynced
        disk.sync_path(parent)


def create(root: str, timeout: float, *, sync: bool, disposable: bool = False) -> None:
    """Create a store, or finish one that another process began or is creating now.

    The format file is written first under another name, which tells our leftovers from someone's
    files. It is renamed last, which is the moment the store exists. A `disposable` store that has
    lost files to a cleaner of temporary folders is started afresh.
    """
    if not disposable:
        check_unused(root)
    if not os.path.isdir(parent := os.path.dirname(root)):
        make_root(parent, sync=sync)
    # A root that replaced a rival's would leave the two creators with different locks.
    with _locked(parent, root, timeout) if is_team_folder(parent) else nullcontext():
        make_root(root, sync=sync)
    with _locked(root, root, timeout) as folder:
        if kind_of(root) is None or (disposable and not os.path.exists(f"{root}/{table.TABLE}")):
            _fill(root, Modes(os.fstat(folder)), folder, sync)


@contextmanager
def _locked(folder: str, root: str, timeout: float) -> Iterator[int]:
    """Lock a folder for the creation of `root`, and give its descriptor."""
    with closing(LockFile(folder)) as lock:
        wait = Wait(f"the creation of {root}", timeout, folder)
        while not disk.try_flock(lock.fd, exclusive=True):
            wait.pause()
        yield lock.fd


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
