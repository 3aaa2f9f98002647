"""A cluster is an NFS server and three clients, in one guest."""

import itertools
from contextlib import contextmanager

import pytest

from tests.rigs.settings import scaled

from .inside import nfs

VARIANTS = [
    pytest.param(name, marks=pytest.mark.xdist_group(f"nfs{name}"))  # a worker keeps its guest
    for name in ("3", "4.2", "4.2-without-delegations")
]


def _on_the_first(count):
    return pytest.mark.parametrize("cluster", VARIANTS[:count], indirect=True)


costly = _on_the_first(scaled(2, 3))
"""Only a soak runs a test with this mark without delegations too."""

secondary = _on_the_first(scaled(2, 3, brief=1))
"""This mark is like `costly`, and a brief run also leaves out NFS 4.2."""


class Cluster:
    def __init__(self, guest, variant):
        version = variant.removesuffix("-without-delegations")
        delegations = version == variant
        self.version, self.has_delegations = version, delegations and version != "3"
        self.server = guest.process()
        self.server(nfs.install_server, delegations)
        self._guest, self._folders, self._pids = guest, itertools.count(), []
        for number in range(3):
            host = guest.process()
            self._pids.append(pid := host(nfs.become_host, number))
            self.server(nfs.plug_in, number, pid)
            host(nfs.mount_exports, number, version)

    def log_in(self, host, folder, user=nfs.USER):
        """Return a new process on the host with this number."""
        process = self._guest.process()
        process(nfs.log_in, self._pids[host], folder, user)
        return process

    @contextmanager
    def hosts(self, mount=nfs.DEFAULT):
        """Yield one process on each host, all in the same new folder."""
        folder = f"{mount}/{next(self._folders)}"
        processes = [self.log_in(host, folder) for host in range(len(self._pids))]
        try:
            yield processes
        finally:
            for process in processes:
                process.kill()


def together(processes, function, *args):
    """Run one call in all these processes at once, and return their results."""
    return [each.result() for each in [each.start(function, *args) for each in processes]]
