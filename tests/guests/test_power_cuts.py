"""qemu is killed while casstore works on three filesystems, and the next guest audits the disks.

The guest that audits one cut goes on to do the work for the next, over that cut's leftovers.
"""

import itertools
import re
import time
from contextlib import ExitStack, suppress

import pytest

from tests.rigs.settings import scaled, seeded

from .inside import system, workload
from .inside.system import DEVICES
from .ledger import ACTIVITIES, Ledger, under_way
from .machine import Guest, GuestError, GuestHangs

AIMS = list(itertools.product(DEVICES, ACTIVITIES))
"""The cuts take turns to fall inside each activity on each filesystem."""

CUTS = 10  # in a series, which has its own disks
LAYOUTS = ("plain", "packed", "new")
ENDLESS = 60  # rounds, which is more than a guest gets through before its cut


def prepare(guest, filesystems, layout, *, durable=True):
    for process in [
        guest.process().start(workload.prepare, each, layout, durable) for each in filesystems
    ]:
        process.result()


def restarted(template, disks, tally):
    """Return a guest that has mounted the disks, and so replayed their journals.

    Now and then its kernel hangs in that, before casstore has run. It gets one more power cut.
    """
    for is_last in (False, True):
        with ExitStack() as stack, suppress(() if is_last else GuestHangs):
            guest = stack.enter_context(Guest(template, disks))
            for process in [guest.process().start(system.mount, each) for each in DEVICES]:
                process.result(patience=60)
            stack.pop_all()
            return guest
        tally["power cuts: mounts that hung"] += 1


def start_audit(guest, filesystem, ledger):
    mapped, interrupted = ledger.acknowledged.mapped, ledger.interrupted_items
    return guest.process().start(workload.audit, filesystem, mapped, interrupted)


def work_and_cut(guest, ledgers, aim, rng, tally):
    """Give every disk work, and cut the power at a random moment of the activity aimed at."""
    plans, workers = {}, {}
    for filesystem, ledger in ledgers.items():
        # A later sync could cover for one that is missing, so some disks fall idle before the cut.
        others = rng.choice(ACTIVITIES), rng.choice([1, 1, ENDLESS])
        plans[filesystem] = plan = ledger.plan(
            *((aim[1], ENDLESS) if filesystem == aim[0] else others)
        )
        workers[filesystem] = guest.process().start(workload.work, filesystem, plan, True)
    worker, plan = workers[aim[0]], plans[aim[0]]
    duration = time_one(worker, plan, aim[1])
    while True:
        time.sleep(rng.uniform(0, duration))
        worker.catch_up()
        assert len(worker.reports) < 2 * len(plan), "the work ran out before the cut"
        if kind_of(under_way(plan, worker.reports)) == aim[1]:
            break
    guest.cut_power()
    tally["power cuts"] += 1
    for filesystem, worker in workers.items():
        worker.catch_up()
        (ledger := ledgers[filesystem]).record(plans[filesystem], worker.reports)
        tally["power cuts: operations acknowledged"] += worker.reports.count("acknowledged")
        tally[f"power cuts: disks caught in {kind_of(ledger.interrupted) or 'no operation'}"] += 1


def time_one(worker, plan, activity):
    """Wait until one operation of this kind is acknowledged, and return how long it took."""
    while kind_of(under_way(plan, worker.reports)) != activity:
        worker.await_report()
    start = time.monotonic()
    worker.await_report()
    return max(time.monotonic() - start, 0.05)


def kind_of(operation):
    return operation and operation[0]


@pytest.mark.parametrize("series", range(scaled(3, 30)))
def test_a_power_cut_loses_nothing_that_was_acknowledged(template, disks, series, tally):
    rng = seeded("power cuts", series)
    ledgers = {filesystem: Ledger(rng) for filesystem in DEVICES}
    aims = [AIMS[(series * CUTS + cut) % len(AIMS)] for cut in range(CUTS)]
    for number, aim in enumerate([*rng.sample(aims, CUTS), None]):
        with restarted(template, disks, tally) if number else Guest(template, disks) as guest:
            if number == 0:
                prepare(guest, DEVICES, LAYOUTS[series % len(LAYOUTS)])
            else:
                audits = {each: start_audit(guest, each, ledgers[each]) for each in DEVICES}
                for filesystem, audit in audits.items():
                    ledgers[filesystem].reconcile(*audit.result())
                    tally[f"power cuts: audits of {filesystem}"] += 1
            if aim:
                work_and_cut(guest, ledgers, aim, rng, tally)


def test_a_store_that_is_not_durable_fails_the_audit_on_every_filesystem(template, disks, tally):
    ledgers = {filesystem: Ledger(seeded("not durable")) for filesystem in DEVICES}
    with Guest(template, disks) as guest:
        prepare(guest, DEVICES, "new", durable=False)
        for filesystem, ledger in ledgers.items():
            plan, worker = ledger.plan("publish", 2), guest.process()
            worker(workload.work, filesystem, plan, False)
            ledger.record(plan, worker.reports)
    with restarted(template, disks, tally) as guest:
        for filesystem, ledger in ledgers.items():
            loss = re.compile(r"lost or torn|does not verify|casstore\.(Corrupt|Miss)")
            with pytest.raises((AssertionError, GuestError), match=loss):
                ledger.reconcile(*start_audit(guest, filesystem, ledger).result())
