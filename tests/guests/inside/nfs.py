"""These functions run an NFS server and its clients, all in one kernel.

Each client has its own network, host name, mounts and local disk. Two mounts in one network would
not be two clients, because they would share their delegations.
"""

import ctypes
import os
import signal
import subprocess
import time
from pathlib import Path

from .system import mount, run

EXPORT = "/mnt/ext4"
USER = 1000

DEFAULT, FROZEN = "/mnt/default", "/mnt/frozen"
"""A client has two mounts: one with the default caching, and one whose caches last for an hour.

A default cache may last only three seconds, so on a slow guest a stale answer could go unnoticed.
"""

_CACHING = {DEFAULT: "", FROZEN: ",actimeo=3600"}
_NEW_MOUNTS, _NEW_NAME, _NEW_NETWORK = 0x20000, 0x4000000, 0x40000000
_libc = ctypes.CDLL(None, use_errno=True)
_mountd = None


def install_server(delegations):
    Path("/proc/sys/fs/leases-enable").write_text(str(int(delegations)))  # delegations are leases
    for folder in ("/var/lib/nfs/v4recovery", "/run/rpcbind"):
        os.makedirs(folder)
    for name in ("etab", "rmtab"):
        Path("/var/lib/nfs", name).touch()
    run("ip link set lo up")
    run("busybox mount -t nfsd nfsd /proc/fs/nfsd")
    subprocess.run(["rpcbind"], check=True)
    mount("ext4", new=True)
    for point in _CACHING:
        os.mkdir(folder := f"{EXPORT}/{os.path.basename(point)}")
        os.chown(folder, USER, USER)
    start_server()
    # No client has anything to reclaim, and nothing is delegated during either grace period.
    for switch in ("nfsd/v4_end_grace", "lockd/nlm_end_grace"):
        Path("/proc/fs", switch).write_text("Y")


def start_server():
    global _mountd
    if not os.path.ismount(EXPORT):
        mount("ext4")
    run(f"exportfs -i -o rw,sync,root_squash,no_subtree_check,fsid=0 10.0.0.0/16:{EXPORT}")
    _mountd = subprocess.Popen(["rpc.mountd", "--foreground", "--no-udp"])
    while "mountd" not in run("rpcinfo -p 127.0.0.1"):
        time.sleep(0.05)
    run("rpc.nfsd --grace-time 10 --lease-time 10 4")


def stop_server():
    """Stop the server and unmount its disk, so that it forgets its clients and its caches."""
    run("rpc.nfsd 0")
    _mountd.send_signal(signal.SIGKILL)
    _mountd.wait()
    run("exportfs -ua")
    run("exportfs -f")
    run(f"busybox umount {EXPORT}")


def granted_delegations():
    clients = Path("/proc/fs/nfsd/clients").iterdir()
    return sum((client / "states").read_text().count("type: deleg") for client in clients)


def known_clients():
    return len(os.listdir("/proc/fs/nfsd/clients"))


def become_host(number):
    """Move this process to a new host, which lasts as long as it does, and return its pid."""
    _check(_libc.unshare(_NEW_MOUNTS | _NEW_NAME | _NEW_NETWORK))
    name = f"host{number}".encode()
    _check(_libc.sethostname(name, len(name)))
    for folder in ("/mnt", "/var/tmp"):
        _check(_libc.mount(b"tmpfs", folder.encode(), b"tmpfs", 0, None))
    return os.getpid()


def plug_in(number, pid):
    """Give the server its end of a cable to a host."""
    run(f"ip link add host{number} up type veth peer name eth0 netns {pid}")
    run(f"ip address add 10.0.{number}.1/24 dev host{number}")


def mount_exports(number, version):
    run(f"ip address add 10.0.{number}.2/24 dev eth0")
    run("ip link set eth0 up")
    for point, caching in _CACHING.items():
        os.mkdir(point)
        # NFS 3's locks stay on the client with `nolock`, so nothing can come to rely on them.
        top, locks = (EXPORT, ",nolock,mountproto=tcp") if version == "3" else ("", "")
        source = f"10.0.{number}.1:{top}/{os.path.basename(point)}"
        run(f"mount.nfs {source} {point} -n -o vers={version}{locks}{caching}")


def log_in(pid, folder, user):
    """Move this process to the host that has the process `pid`, and into a folder there."""
    host = os.pidfd_open(pid)
    _check(_libc.setns(host, _NEW_MOUNTS | _NEW_NAME | _NEW_NETWORK))
    os.close(host)
    os.setgroups([])
    os.setgid(user)
    os.setuid(user)
    _check(_libc.prctl(4, 1))  # PR_SET_DUMPABLE: as after a login, its /proc entry is the user's
    os.makedirs(folder, exist_ok=True)
    os.chdir(folder)


def _check(result):
    if result:
        raise OSError(code := ctypes.get_errno(), os.strerror(code))
