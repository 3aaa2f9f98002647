"""A scratch store is a private one on this host's disk, for a user whose root cannot serve."""

import os

from ..model.formatfile import FORMAT_FILE
from ..model.ids import object_id
from ..posix.private import private_folder
from . import layout
from .reftable.table import TABLE
from .store import LocalStore


def scratch_store(
    root: str, *, rehash: bool, lock_timeout: float, cache_size: int | None = None
) -> LocalStore:
    """Open the scratch store for a root. It has no refs, so deleting it when idle loses nothing."""
    folder = f"{private_folder()}/{object_id(os.fsencode(os.path.realpath(root)))[:16]}"
    if not all(os.path.exists(f"{folder}/{name}") for name in (FORMAT_FILE, TABLE)):
        layout.create(folder, lock_timeout, sync=True, disposable=True)
    return LocalStore(folder, rehash=rehash, lock_timeout=lock_timeout, cache_size=cache_size)
