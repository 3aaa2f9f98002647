"""A scratch store is a private one on this host's disk, for a user whose root cannot serve."""

import os
import stat
from contextlib import suppress

from ..errors import ReadOnly
from ..model.formatfile import FORMAT_FILE
from ..model.ids import object_id
from ..posix import filesystems
from . import layout
from .reftable.table import TABLE
from .store import LocalStore


def _private_folder() -> str:
    # Not TMPDIR first: schedulers give each job its own, and then two jobs would both build.
    chosen = os.environ.get("CASSTORE_SCRATCH")
    for parent in (
        [chosen] if chosen else ["/var/tmp", "/tmp", os.environ.get("TMPDIR"), "/dev/shm"]
    ):
        if not parent or filesystems.is_network(filesystems.type_of(parent)):
            continue
        folder = f"{os.path.abspath(parent)}/casstore-{os.geteuid()}"
        with suppress(OSError):
            os.makedirs(folder, 0o700, exist_ok=True)
            status = os.lstat(folder)  # anyone could have made it first
            if (
                stat.S_ISDIR(status.st_mode)
                and status.st_uid == os.geteuid()
                and not status.st_mode & 0o077
            ):
                return folder
    raise ReadOnly(
        "this needs a private folder on the node's own disk, and found none",
        advice="point CASSTORE_SCRATCH at a local folder that you can write to",
    )


def scratch_store(
    root: str, *, rehash: bool, lock_timeout: float, cache_size: int | None = None
) -> LocalStore:
    """Open the scratch store for a root. It has no refs, so deleting it when idle loses nothing."""
    folder = f"{_private_folder()}/{object_id(os.fsencode(os.path.realpath(root)))[:16]}"
    if not all(os.path.exists(f"{folder}/{name}") for name in (FORMAT_FILE, TABLE)):
        layout.create(folder, lock_timeout, sync=True, disposable=True)
    return LocalStore(folder, rehash=rehash, lock_timeout=lock_timeout, cache_size=cache_size)
