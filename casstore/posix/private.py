"""The private folder is this user's own place on this host's disk, whatever the store's root."""

import os
import stat
from contextlib import suppress

from ..errors import ReadOnly
from . import filesystems


def private_folder() -> str:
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
