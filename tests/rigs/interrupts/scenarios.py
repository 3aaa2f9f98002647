"""The other rigs' scenarios and a few more, and their audit after checkpoints were saved."""

import os

import casstore

from .. import scenarios
from ..audit import audit
from ..contents import description, members
from ..scenarios import PUSHED, STOCK, UNREADABLE, Scenario, mirror_of, open_store, publish
from . import checkpoints

CLAIM_TIMEOUT = 0.5  # seconds; an exit can leave a build lock to expire, as a kill does


def open_shared(folder, **options):
    """Open the scenario's mirror as a shared root, with its scratch store under `folder`."""
    os.environ["CASSTORE_SCRATCH"] = str(folder / "scratch")
    return casstore.Store(folder / "mirror", shared=True, **options)


def pushed(store):
    scenarios.stocked(store)
    store.push(mirror_of(store))


def swap(store):
    """Increment the very counter that the handler increments."""
    checkpoints.save(store, "main")


def build_and_push(store):
    pushing = casstore.Store(store.root, push_to=mirror_of(store), claim_timeout=CLAIM_TIMEOUT)
    pushing.get_or_build("c", description("c"), lambda: members("c1"))


def publish_shared(store):
    publish(open_shared(store.root.parent), "c", "large")


def build_shared(store):
    shared = open_shared(store.root.parent, claim_timeout=CLAIM_TIMEOUT)
    shared.get_or_build("c", description("c"), lambda: members("c1"))


SWAP = Scenario(swap, STOCK)
SCENARIOS = [
    *scenarios.SCENARIOS,
    SWAP,
    Scenario(build_and_push, PUSHED | {"c": ("c1",)}, pushed, PUSHED, on_mirror=True),
    Scenario(publish_shared, PUSHED | {"c": ("large",)}, pushed, PUSHED, on_mirror=True),
    Scenario(build_shared, PUSHED | {"c": ("c1",)}, pushed, PUSHED, on_mirror=True),
]


def changes_disk_or_locks(call):
    return call.changes_disk or call.name == "lock"


def _places(scenario, folder):
    return [open_store(folder), *([open_shared(folder)] if scenario.on_mirror else [])]


def _is_readable(scenario, store):
    try:
        store.refs()
    except casstore.Corrupt:
        assert scenario.before == UNREADABLE, "the ref table is damaged"
        return False
    return True


def save(scenario, folder, writer):
    """Save a checkpoint wherever the scenario writes. Return False if the table awaits repair."""
    places = _places(scenario, folder)
    if not _is_readable(scenario, places[0]):
        return False
    for place in places:
        checkpoints.save(place, writer)
    return True


def audit_saved(scenario, folder, writers, finished, cut_short=False):
    """Check the writers' checkpoints and the journal, remove the former, and audit as usual.

    A commit that was `cut_short`, as by a kill, may have reached the journal and not the table.
    """
    if _is_readable(scenario, store := open_store(folder)):
        if scenario == SWAP and finished:
            writers = [*writers, "main"]
        if not cut_short:
            checkpoints.check_journal(store)
        for place in _places(scenario, folder) if writers else [store]:
            checkpoints.check_saved(place, dict.fromkeys(writers, 1))
            for ref in place.refs(checkpoints.PREFIX):
                place.unpin(ref.name)
                place.remove(ref.name)
    return audit(scenario, folder, scenario.after if finished else None)
