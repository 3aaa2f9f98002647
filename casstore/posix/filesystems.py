"""These functions find out what kind of filesystem a path is on."""

import os
import re
import sys

_NETWORK = re.compile(
    r"nfs4?|lustre|gpfs|beegfs|ceph|cifs|smb3|smbfs|afs|afpfs|webdav|9p|virtiofs|glusterfs|gfs2"
    r"|ocfs2|orangefs|pvfs2|panfs|wekafs"
    r"|fuse\.(sshfs|glusterfs|ceph|ceph-fuse|juicefs|daos|mfs|gcsfuse|s3fs|rclone)"
)


def type_of(path: str) -> str:
    """Return the type of the filesystem that holds `path`, or would hold it, or "unknown"."""
    return type_in(_mounts(), os.path.realpath(path))


def is_network(filesystem: str) -> bool:
    return _NETWORK.fullmatch(filesystem) is not None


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
