"""Leases among processes that share their descriptors, as a fork's parent and child do."""

import contextlib
import os
import resource

import pytest

from casstore.local.leases import LeaseProbe, Leases
from casstore.model.ids import object_id

IDS = [object_id(b"%d" % number) for number in range(600)]  # enough for three descriptors


@pytest.fixture
def leases(tmp_path):
    (tmp_path / "leases").touch()
    return Leases(str(tmp_path / "leases"))


def leased(leases):
    prefixes = LeaseProbe(leases.path).artifacts()
    return [id for id in IDS if id[:15] in prefixes]


@contextlib.contextmanager
def child_that_has(done):
    """Fork a child, which lives until the block ends."""
    (ready, say_ready), (leave, say_leave) = os.pipe(), os.pipe()
    if not (pid := os.fork()):
        try:
            done()
            os.write(say_ready, b"1")
            os.read(leave, 1)
        finally:
            os._exit(0)
    try:
        os.close(say_ready)
        assert os.read(ready, 1)
        yield
    finally:
        os.write(say_leave, b"1")
        os.waitpid(pid, 0)
        for fd in (ready, leave, say_leave):
            os.close(fd)


@pytest.mark.parametrize("who", ["parent", "child", "both"])
def test_after_a_fork_each_process_ends_its_own_leases_only(leases, who):
    held = [leases.on_artifact(id) for id in IDS]

    def release_half(in_these):
        for lease in held[::2] if who in in_these else ():
            lease.release()

    with child_that_has(lambda: release_half(["child", "both"])):
        release_half(["parent", "both"])
        assert leased(leases) == (IDS[1::2] if who == "both" else IDS)
    assert leased(leases) == (IDS if who == "child" else IDS[1::2])


def test_a_lease_that_ends_during_a_fork_leaves_the_child_the_others(leases, monkeypatch):
    held = [leases.on_artifact(id) for id in IDS[:3]]
    before, after = leases.before_fork, leases.after_fork_in_parent
    # Another library's hook may end a lease on either side, and so may the garbage collector.
    monkeypatch.setattr(leases, "before_fork", lambda: (before(), held.pop().release()))
    monkeypatch.setattr(leases, "after_fork_in_parent", lambda: (held.pop().release(), after()))
    with child_that_has(lambda: None):
        held.pop().release()
        assert leased(leases) == IDS[:2]


def test_a_lease_taken_after_a_fork_ends_with_its_own_process(leases):
    held = [leases.on_artifact(IDS[0])]
    with child_that_has(lambda: held.append(leases.on_artifact(IDS[1]))):
        assert leased(leases) == IDS[:2]
    assert leased(leases) == IDS[:1]


def test_a_child_has_no_lease_on_its_parents_staging(leases):
    lease, probe = leases.on_staging("a" * 15), LeaseProbe(leases.path)
    with child_that_has(lambda: None):
        assert probe.staging("a" * 15)
        lease.release()
        assert not probe.staging("a" * 15)


def test_descriptors_go_with_their_leases(leases):
    before = len(os.listdir("/dev/fd"))
    held = [leases.on_artifact(id) for id in IDS]
    assert len(os.listdir("/dev/fd")) == before + 2
    held.clear()
    assert len(os.listdir("/dev/fd")) == before


def test_with_no_descriptor_to_spare_a_lease_ends_at_the_next_change(leases):
    held = [leases.on_artifact(id) for id in IDS[:3]]
    with child_that_has(lambda: None):
        limits = resource.getrlimit(resource.RLIMIT_NOFILE)
        resource.setrlimit(resource.RLIMIT_NOFILE, (0, limits[1]))
        try:
            held.pop().release()
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert leased(leases) == IDS[:3]
    held.pop().release()
    assert leased(leases) == IDS[:1]
