"""Signals and interrupts at random moments, which fall between the system calls as well."""

import collections
import os

import pytest

import casstore
from tests.support import leaks

from ..audit import check_no_garbage, check_verifies
from ..contents import members, read
from ..scenarios import open_store
from ..settings import scaled, seeded
from . import checkpoints
from .scenarios import open_shared
from .storm import Storm
from .strikes import check_other_threads_get_in

HUGE = bytes(9 << 20)  # past the size at which a second thread does the hashing


class Job:
    """A process's stores, and the operations on them. Each takes a number that is new each time."""

    def __init__(self, folder):
        self.store, self.shared = open_store(folder), open_shared(folder)
        self.pushing = casstore.Store(self.store.root, push_to=self.shared.root)
        self.saved, self.swapped = collections.Counter(), 0
        self.store.publish("a", members("a"))

    def save(self, store, rng):
        writer = "child" if rng.random() < 0.1 else "handler"
        if writer == "child":
            checkpoints.in_child(checkpoints.save, store, writer)
        else:
            checkpoints.save(store, writer)
        self.saved[writer] += 1

    def hit(self, turn):
        for _ in range(5):
            assert self.store.get("a")["array"].size == members("a")["array"].size

    def publish_small(self, turn):
        assert read(self.store.publish("b", members(f"b{turn}"), overwrite=True)) == f"b{turn}"

    def publish_large(self, turn):
        self.store.gc(keep_history=0)
        self.store.publish("b", {"data": HUGE + b"%d" % turn}, overwrite=True)

    def swap(self, turn):
        count = checkpoints.increment(self.store, "main")
        assert count > self.swapped, "lost update: an acknowledged increment is gone"
        self.swapped = count

    def transact(self, turn):
        assert len({ref.id for ref in self.store.refs("pair/")}) <= 1, "half a transaction shows"
        with self.store.transaction() as transaction:
            for name in ("pair/1", "pair/2"):
                transaction.publish(name, members(f"b{turn}"), overwrite=True)

    def stage(self, turn):
        with self.store.stage() as stage:
            stage.array("array", 1000, "u4")[:] = turn
            stage.open("file").write(b"%d" % turn)
            artifact = stage.publish("b", overwrite=True)
        assert artifact["array"][-1] == int(artifact["file"]) == turn

    def build(self, turn):
        _build(self.store, turn)

    def collect(self, turn):
        self.publish_small(turn)
        self.store.gc(keep_history=0)

    def push_and_pull(self, turn):
        self.store.publish(f"{turn}/", members(f"b{turn}"))
        self.store.push(self.shared.root, f"{turn}/")
        self.store.remove(f"{turn}/")
        self.store.pull(self.shared.root, f"{turn}/")
        assert read(self.store.get(f"{turn}/")) == f"b{turn}"

    def build_and_push(self, turn):
        _build(self.pushing, turn)

    def build_shared(self, turn):
        _build(self.shared, turn)


def _build(store, turn):
    assert read(store.get_or_build("built", turn, lambda: members(f"b{turn}"))) == f"b{turn}"


def weather(folder, operation, signals):
    """Return what was delivered, the handlers' counts, and the last acknowledged swap."""
    rng = seeded(operation.__name__)
    with leaks.nothing_leaked():
        job = Job(folder)
        place = job.shared if operation is Job.build_shared else job.store
        storm = Storm(rng, folder, lambda: job.save(place, rng), lambda: look_up(job))
        storm.run(lambda turn: operation(job, turn), signals)
        check_other_threads_get_in(folder)
        result = storm.delivered, place.shared, job.saved, job.swapped
        job = place = storm = None
    return result


def look_up(job):
    job.store.get("a").close()
    job.shared.stage().close()


def rival(folder):
    """Increment the counter until told to stop, and return the count."""
    store, count = open_store(folder), 0
    while not count or not (folder / "stop").exists():
        count += 1
        checkpoints.save(store, "rival")
    return count


def audit(folder, shared, saved, swapped):
    store, mirror = open_store(folder), open_shared(folder)
    checkpoints.check_saved(mirror if shared else store, saved)
    assert checkpoints.counts(store).get("main", 0) >= swapped, "lost update: a swap is gone"
    checkpoints.check_journal(store)
    assert not (left := os.listdir(store.root / "staging")), f"a call left {left} in staging"
    check_verifies(store)
    check_verifies(mirror)
    store.gc()
    check_no_garbage(store)


SIGNALS = scaled(200, 1500, brief=100)
OPERATIONS = [
    Job.hit,
    Job.publish_small,
    Job.publish_large,
    Job.swap,
    Job.transact,
    Job.stage,
    Job.build,
    Job.collect,
    Job.push_and_pull,
    Job.build_and_push,
    Job.build_shared,
]


@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.__name__)
def test_random_signals_and_interrupts_lose_and_strand_nothing(server, scratch, operation, tally):
    delivered, *written = server.run(weather, scratch, operation, SIGNALS)
    server.run(audit, scratch, *written)
    tally.update({f"random signals: {kind}": count for kind, count in delivered.items()})


def test_random_signals_lose_no_update_against_a_rival_process(server, scratch, tally):
    with server.start(rival, scratch) as other:
        delivered, shared, saved, swapped = server.run(weather, scratch, Job.swap, SIGNALS)
        (scratch / "stop").touch()
        saved["rival"] = other.finish().unwrap()
    server.run(audit, scratch, shared, saved, swapped)
    tally.update({f"random signals: {kind}": count for kind, count in delivered.items()})
