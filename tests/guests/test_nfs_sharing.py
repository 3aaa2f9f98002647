"""Three NFS clients share a root, or a folder mirror."""

import itertools
import os
import time
from functools import cache
from pathlib import Path

import numpy as np
import pytest

import casstore
from casstore.mirror.backends.folder import FolderBackend
from tests.rigs.contents import description, members, read
from tests.rigs.settings import scaled

from .cluster import costly, secondary, together
from .inside import agent, nfs

KINDS = ("shared root", "push_to")


@cache
def store(kind="shared root"):
    """Return this process's one `Store`, so that what it has cached may go stale."""
    if kind == "shared root":
        return casstore.Store("team")
    return casstore.Store(f"/var/tmp/store-{os.getpid()}", push_to=os.path.abspath("team"))


def publish(name, label, kind="shared root"):
    store(kind).publish(name, members(label), description(name), overwrite=True).close()


def label_of(name, kind="shared root"):
    try:
        with store(kind).get(name, description(name)) as artifact:
            return read(artifact)
    except casstore.Miss:
        return None


def names():
    return [ref.name for ref in casstore.Mirror("team").refs()]


def verifies():
    return casstore.Mirror("team").verify().ok


def is_shared_and_has_no_table():
    return store().shared and not list(Path("team").rglob("*.mdb"))


def remove(name):
    store().remove(name, description(name))


def test_each_host_sees_the_others_changes_to_a_shared_root_at_once(cluster, tally):
    with cluster.hosts(nfs.FROZEN) as hosts:
        assert together(hosts, label_of, "a") == [None] * 3  # they also race to create the root
        for host, label in zip(hosts, ("first", "large", "third"), strict=True):
            host(publish, "a", label)
            assert together(hosts, label_of, "a") == [label] * 3
            tally["NFS: reads of a ref after a change"] += 3
        hosts[0](remove, "a")
        assert together(hosts, label_of, "a") == [None] * 3
        assert hosts[1](is_shared_and_has_no_table)
        assert hosts[2](verifies)


def create_mirror(packed):
    casstore.Mirror("team").create(packed=packed)


def label_in_mirror(name):
    reader = casstore.Store(f"/var/tmp/reader-{os.getpid()}", mirrors=["team"])
    try:
        return read(reader.get(name, description(name)))
    except (casstore.Miss, casstore.Unavailable):
        return None


@pytest.mark.parametrize("packed", scaled([False, True], [False, True], brief=[False]))
@costly
def test_a_miss_in_a_mirror_is_not_remembered(cluster, packed, tally):
    with cluster.hosts(nfs.FROZEN) as (first, second, reader):
        assert reader(label_in_mirror, "a") is None  # nor is it that there was no mirror
        first(create_mirror, packed)
        for pusher, name, label in (first, "a", "large"), (second, "b", "edited"):
            assert reader(label_in_mirror, name) is None
            pusher(publish, name, label, "push_to")
            assert reader(label_in_mirror, name) == label
            tally["NFS: reads of a ref after a change"] += 1
        assert first(names) == ["a", "b"]
        assert first(verifies)


def lose_a_member(name):
    store().get(name, description(name)).path("array").unlink()


@secondary
def test_a_publish_does_not_rely_on_an_object_that_only_its_hosts_cache_still_has(cluster):
    with cluster.hosts(nfs.FROZEN) as (writer, cleaner, reader):
        writer(publish, "a", "a")
        assert writer(label_of, "a") == "a"
        cleaner(lose_a_member, "a")
        writer(publish, "a", "a")
        assert reader(label_of, "a") == "a"


@secondary
def test_a_root_that_another_host_has_made_anew_is_noticed(cluster):
    with cluster.hosts(nfs.FROZEN) as (old, new, reader):
        old(publish, "a", "withdrawn")
        new(os.rename, "team", "team.old")
        new(publish, "b", "b")
        assert old(label_of, "a") is None
        old(publish, "c", "c")
        assert reader(names) == ["b", "c"]


def believe_that_names_are_missing():
    FolderBackend._revalidate = lambda *_: None


def publish_and_leave_the_hint(name, label):
    """Leave the root as a writer does that is killed straight after its commit."""
    hint = Path("team/latest").read_bytes()
    publish(name, label)
    Path("hint").write_bytes(hint)
    os.rename("hint", "team/latest")


@pytest.mark.parametrize(("revalidates", "found"), [(True, "new"), (False, "old")])
@secondary
def test_only_revalidation_finds_a_generation_that_was_missing(cluster, revalidates, found):
    with cluster.hosts(nfs.FROZEN) as (writer, reader, _):
        writer(publish, "a", "old")
        if not revalidates:
            reader(believe_that_names_are_missing)
        assert reader(label_of, "a") == "old"
        writer(publish_and_leave_the_hint, "a", "new")
        assert reader(label_of, "a") == found


def build_once(kind):
    built = []

    def build():
        built.append(True)
        time.sleep(1)
        return {"host": os.uname().nodename}

    return store(kind).get_or_build("once", {}, build)["host"], len(built)


@pytest.mark.parametrize("kind", scaled(KINDS, KINDS, brief=KINDS[1:]))
@costly
def test_of_three_hosts_one_builds(hosts, kind):
    builders, builds = zip(*together(hosts, build_once, kind), strict=True)
    assert len(set(builders)) == sum(builds) == 1


def start_counter():
    store().publish("counter", {"n": 0})


def counter():
    return store().get("counter")["n"]


def increment():
    """Add one by compare-and-swap, and return the new value and how many races were lost."""
    for lost in itertools.count():
        old = store().get("counter")
        new = {"n": old["n"] + 1, "by": os.uname().nodename}
        try:
            return store().publish("counter", new, expect=old.id)["n"], lost
        except casstore.Conflict:
            continue


def increments(count):
    return [increment() for _ in range(count)]


def test_compare_and_swap_among_hosts_loses_no_update(hosts, tally):
    hosts[0](start_counter)
    values, lost = zip(*itertools.chain(*together(hosts, increments, 2)), strict=True)
    assert sorted(values) == list(range(1, 7))
    assert together(hosts, counter) == [6] * 3
    assert sum(lost), "the hosts never raced"
    tally["NFS: compare-and-swaps won"] += len(values)
    tally["NFS: compare-and-swaps lost"] += sum(lost)


def noisy(n):
    """Each build gives another result, so hosts agree only if they use the same one."""
    time.sleep(0.05)
    return np.frombuffer(n.to_bytes(8) + os.urandom(8), ">u8")


def run_map(kind, count):
    results = store(kind).cached("noisy")(noisy).map(range(count))
    assert [each[0] for each in results] == list(range(count)), "some item has another's result"
    return results.id, results.built


@pytest.mark.parametrize("kind", scaled(KINDS[:1], KINDS))
@costly
def test_hosts_divide_a_map_and_agree_on_its_results(hosts, kind, tally):
    ids, built = zip(*together(hosts, run_map, kind, 6), strict=True)
    assert len(set(ids)) == 1
    assert sum(built) == 6
    assert hosts[0](verifies)
    tally["NFS: items mapped"] += 6


def overwrite_and_prune(rounds):
    freed = 0
    for number in range(rounds):
        publish("moving", f"version {number}")
        freed += casstore.Mirror("team").prune(grace=0).freed_bytes
    return freed


def read_steadily():
    """Read a ref that stays, and look up one that moves, whose versions get no grace time."""
    for count in itertools.count(1):
        assert label_of("steady") == "steady", "a ref that nobody touched is gone"
        store().get("moving", description("moving")).close()
        if agent.is_interrupted():
            return count
        time.sleep(0.2)


@costly
def test_prune_beside_readers_spares_what_refs_need(hosts, tally):
    pruner, first, second = hosts
    pruner(publish, "steady", "steady")
    pruner(publish, "moving", "start")
    with (
        first.start(read_steadily).interrupted_afterwards(),
        second.start(read_steadily).interrupted_afterwards(),
    ):
        assert pruner(overwrite_and_prune, 2) > 0
    tally["NFS: reads beside prune"] += first.result() + second.result()
    assert together(hosts, label_of, "moving") == ["version 1"] * 3
    assert first(verifies)


def hold(name):
    """Open an artifact, pause, and only then read it."""
    with store().get(name, description(name)) as artifact:
        agent.pause()
        try:
            return read(artifact)
        except casstore.Corrupt:
            return "refused"


def prune(grace):
    casstore.Mirror("team").prune(grace=grace)


@pytest.mark.parametrize(("grace", "outcome"), [("1h", "old"), (0, "refused")])
@secondary
def test_a_replaced_version_is_whole_for_the_grace_time_and_then_refused(hosts, grace, outcome):
    pruner, reader, _ = hosts
    pruner(publish, "a", "old")
    with reader.start(hold, "a").paused():
        pruner(publish, "a", "new")
        pruner(prune, grace)
    assert reader.result() == outcome


def increment_until_interrupted():
    values = []
    while not agent.is_interrupted():
        values.append(increment()[0])
        agent.report(values[-1])
    return [*values, increment()[0]]


@costly
def test_a_server_restart_under_racing_writers_loses_nothing(cluster, hosts, tally):
    first, second, reader = hosts
    reader(start_counter)
    reader(publish, "a", "large")
    with (
        reader.start(hold, "a").paused(),
        first.start(increment_until_interrupted).interrupted_afterwards(),
        second.start(increment_until_interrupted).interrupted_afterwards(),
    ):
        first.await_report()
        cluster.server(nfs.stop_server)
        cluster.server(nfs.start_server)
    assert reader.result() == "large"
    values = sorted(first.result() + second.result())
    assert values == list(range(1, reader(counter) + 1))
    assert reader(verifies)
    tally["NFS: server restarts"] += 1
    tally["NFS: compare-and-swaps won"] += len(values)
