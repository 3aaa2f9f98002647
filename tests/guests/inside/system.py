"""These functions look after the guest's kernel and disks."""

import fcntl
import os
import subprocess
import time

DEVICES = {"ext4": "/dev/vdc", "xfs": "/dev/vdd", "btrfs": "/dev/vde"}

_MKFS = {
    "ext4": "mke2fs -q -t ext4 -O has_journal -b 4096 -E nodiscard,lazy_journal_init",
    "xfs": "mkfs.xfs -q -K -m reflink=1",
    "btrfs": "mkfs.btrfs -q -K",
}
_MODULES = "crc32c_generic xxhash_generic xfs btrfs veth nfsd nfsv3 nfsv4"
_RNDRESEEDCRNG, _BLKFLSBUF = 0x5207, 0x1261


def run(command):
    done = subprocess.run(command.split(), capture_output=True, text=True)
    assert done.returncode == 0, f"`{command}` failed: {done.stdout}{done.stderr}"
    return done.stdout


def prepare_to_be_saved():
    """Load the modules, and forget the blank disks, since a restored guest gets other ones."""
    run(f"busybox modprobe -a {_MODULES}")
    for device in DEVICES.values():
        with open(device, "rb") as disk:
            fcntl.ioctl(disk, _BLKFLSBUF)


def wake(now, entropy):
    """Give a restored guest the time and randomness of its own, or all would draw equal names."""
    time.clock_settime(time.CLOCK_REALTIME, now)
    with open("/dev/urandom", "wb", buffering=0) as pool:
        pool.write(entropy)
        fcntl.ioctl(pool, _RNDRESEEDCRNG)


def mount(filesystem, *, new=False):
    """Mount a disk with the default options, which replays its journal, and return where."""
    device, folder = DEVICES[filesystem], f"/mnt/{filesystem}"
    if new:
        run(f"{_MKFS[filesystem]} {device}")
    os.makedirs(folder, exist_ok=True)
    run(f"busybox mount -t {filesystem} {device} {folder}")
    return folder
