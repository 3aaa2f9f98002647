"""The cluster is what the other tests take it for."""

import os
from pathlib import Path

from .cluster import together
from .inside import nfs


def owner_of_a_new_file():
    Path("by root").touch()
    return os.stat("by root").st_uid


def test_the_hosts_are_separate_clients(cluster, hosts):
    assert len({each.nodename for each in together(hosts, os.uname)}) == 3
    assert len({each.st_dev for each in together(hosts, os.stat, ".")}) == 3
    assert cluster.server(nfs.known_clients) == (0 if cluster.version == "3" else 3)


def test_root_is_squashed(cluster, hosts):
    hosts[0](os.chmod, ".", 0o777)
    root = cluster.log_in(1, hosts[0](os.getcwd), user=0)
    assert root(owner_of_a_new_file) == 65534
    root.kill()


def test_the_server_delegates_only_where_it_should(cluster, hosts):
    hosts[0](Path("file").write_text, "text")
    for _ in range(2):
        assert together(hosts[1:], Path("file").read_text) == ["text"] * 2
    assert bool(cluster.server(nfs.granted_delegations)) == cluster.has_delegations
