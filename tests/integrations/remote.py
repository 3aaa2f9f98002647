"""A mirror behind nginx and a proxy that counts bytes, and a gauge of disk use."""

import contextlib
import multiprocessing
import os
import threading
from pathlib import Path

import casstore
from tests.support import servers
from tests.support.proxy import FaultyProxy


@contextlib.contextmanager
def served(folder, *, packed=True):
    """Yield a store that pushes to a new mirror, and the proxy through which that is read."""
    casstore.Mirror(folder / "mirror").create(packed=packed)
    with servers.nginx(folder / "mirror") as url, FaultyProxy(url) as proxy:
        yield casstore.Store(folder / "publisher", push_to=folder / "mirror"), proxy


def bytes_in(folder):
    """Return the disk space that the files below a folder took at one moment.

    A walk can see both a file and the one that later took its room, so only those count that two
    walks see. So do deleted files that this process or its workers still map.
    """
    first, second = _space_by_inode(folder), _space_by_inode(folder)
    return sum(size for inode, size in first.items() if inode in second)


def _space_by_inode(folder):
    found = {}
    for parent, _, names in os.walk(folder):
        for name in names:
            with contextlib.suppress(FileNotFoundError):
                status = os.lstat(os.path.join(parent, name))
                found[status.st_ino, name] = status.st_blocks * 512
    for process in [multiprocessing.current_process(), *multiprocessing.active_children()]:
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            for line in Path(f"/proc/{process.pid}/maps").read_text().splitlines():
                if line.endswith(" (deleted)") and f" {folder}/" in line:
                    span, _, _, _, inode, path, _ = line.split()
                    start, end = (int(bound, 16) for bound in span.split("-"))
                    found[int(inode), os.path.basename(path)] = end - start
    return found


def prefetchers():
    return [thread for thread in threading.enumerate() if thread.name == "casstore-prefetch"]
