"""What kind of filesystem a path is on, and where this user has a local one to write to."""

import os
import re
import stat
import sys
from contextlib import suppress

from ..errors import ReadOnly

_NETWORK = re.compile(
    r"nfs4?|lustre|gpfs|beegfs|ceph|cifs|smb3|smbfs|afs|afpfs|webdav|9p|virtiofs|glusterfs|gfs2"
    r"|ocfs2|orangefs|pvfs2|panfs|wekafs|dvs|vboxsf|vmhgfs|prl_fs|(mac|osx)?fuse(\..*)?"
)
# Anything may be behind FUSE, so it counts as local only where it serves a disk or an image of one.
_LOCAL_FUSE = re.compile(r"fuse\.(fuse-overlayfs|fuse2fs|ext[234]|squashfuse(_ll)?|ntfs-3g)")


def type_of(path: str) -> str:
    """Return the type of the filesystem that holds `path`, or would hold it, or "unknown"."""
    return type_in(_mounts(), os.path.realpath(path))


def is_network(filesystem: str) -> bool:
    """Say whether other hosts may be using a filesystem of this type too."""
    return bool(_NETWORK.fullmatch(filesystem)) and not _LOCAL_FUSE.fullmatch(filesystem)


def is_on_network(path: str) -> bool:
    return is_network(type_of(path))


class Devices:
    """Remembers which devices are network filesystems, because each look-up reads every mount."""

    def __init__(self) -> None:
        self._known: dict[int, bool] = {}

    def is_network(self, status: os.stat_result, path: str) -> bool:
        if status.st_dev not in self._known:
            self._known[status.st_dev] = is_on_network(path)
        return self._known[status.st_dev]


def type_in(mounts: list[tuple[str, str]], path: str) -> str:
    found, length = "unknown", -1
    for point, filesystem in mounts:  # a later mount hides an earlier one
        prefix = point.rstrip("/") + "/"
        if f"{path}/".startswith(prefix) and len(prefix) >= length:
            found, length = filesystem, len(prefix)
    return found


def parse_mounts(text: str) -> list[tuple[str, str]]:
    """Return the mount points and their types, from text in the format of /proc/self/mounts."""
    rows = [line.split(" ") for line in text.split("\n")]
    return [(_unescape(row[1]), row[2]) for row in rows if len(row) > 2]


def _unescape(point: str) -> str:
    if "\\" not in point:
        return point
    return re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), point)


def _mounts() -> list[tuple[str, str]]:
    try:
        if sys.platform == "linux":
            with open("/proc/self/mounts", "rb") as file:
                return parse_mounts(os.fsdecode(file.read()))
        import subprocess

        listing = subprocess.run(["/sbin/mount"], capture_output=True, text=True, check=False)
        return re.findall(r" on (.+) \((\w+)", listing.stdout)
    except OSError:
        return []


def private_folder() -> str:
    """Return this user's own place on this host's disk, whatever the store's root."""
    # Not TMPDIR first: schedulers give each job its own, and then two jobs would both build.
    chosen = os.environ.get("CASSTORE_SCRATCH")
    for parent in (
        [chosen] if chosen else ["/var/tmp", "/tmp", os.environ.get("TMPDIR"), "/dev/shm"]
    ):
        if not parent or is_on_network(parent):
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
