"""Two writers of one mirror in a chosen order, while packs are borrowed from and rewritten."""

import pytest

import casstore

from . import mirror_audit
from .bench import Bench, during
from .contents import description
from .scenarios import (
    EDITED,
    UNEDITED,
    Scenario,
    mirror_of,
    open_store,
    prune,
    publish,
    upgrade_to_packed,
    with_thin_pack,
    with_unchunked_mirror,
)
from .settings import scaled, seeded
from .test_interleavings import advance, pauses, perform


def with_borrower(store):
    with_thin_pack(store)
    publish(store, "d", "edited again")


def with_newcomer(store):
    with_unchunked_mirror(store)
    publish(store, "d", "edited again")


def push_new(store):
    store.push(mirror_of(store), "d")


def drop_base(store):
    casstore.Mirror(mirror_of(store)).remove("a", description("a"))
    prune(store)


def prune_too(store):
    prune(store)


def read_all(store):
    assert mirror_audit.observe(store) == EDITED


NEW = {"d": ("edited again",)}


def without_a(refs):
    return {name: labels for name, labels in refs.items() if name != "a"}


RACES = {
    "repack-push": (with_borrower, prune, push_new, EDITED | NEW),
    "drop_base-push": (with_borrower, drop_base, push_new, without_a(EDITED) | NEW),
    "repack-repack": (with_thin_pack, prune, prune_too, EDITED),
    "repack-drop_base": (with_thin_pack, prune, drop_base, without_a(EDITED)),
    "repack-read": (with_thin_pack, prune, read_all, EDITED),
    "upgrade-prune": (with_unchunked_mirror, upgrade_to_packed, prune, UNEDITED),
    "upgrade-push": (with_newcomer, upgrade_to_packed, push_new, UNEDITED | NEW),
    "upgrade-remove": (with_unchunked_mirror, upgrade_to_packed, drop_base, without_a(UNEDITED)),
}


def final_refs(folder):
    store = open_store(folder)
    mirror_audit.check_verifies(store)
    casstore.Mirror(mirror_of(store)).upgrade()  # a push that began earlier sends whole files
    mirror_audit.collect(store)
    mirror_audit.check_verifies(store)
    mirror_audit.check_no_garbage(store)
    return mirror_audit.observe(store)


@pytest.mark.parametrize("race", RACES)
def test_every_interleaving_leaves_the_mirror_whole(server, scratch, race, tally):
    prepare, *acts, ending = RACES[race]
    bench, rng = Bench(server, scratch, Scenario(acts[0], {}, prepare)), seeded(race)

    def start(act):
        return server.start(perform, act, bench.folder, watch=bench.folder)

    commits, lengths = {}, {}
    for act in acts:
        bench.reset()
        with start(act) as victim:
            calls = list(pauses(victim))
        lengths[act] = len(calls)
        commits[act] = [at for at, call in enumerate(calls) if call.name == "link"]

    # A writer is always overtaken just before each of its commits, and elsewhere at random.
    orders = [acts, acts[::-1]]
    chosen = [(a, i, b, 10**6) for a, b in orders for i in commits[a]]
    for a, b in orders * scaled(3, 100, brief=1):
        chosen.append((a, rng.randrange(lengths[a]), b, 10**6))
        chosen.append((a, rng.randrange(lengths[a]), b, rng.randrange(lengths[b])))
    for a, i, b, j in chosen:
        bench.reset()
        with start(a) as leader:
            where = f"{a.__name__} paused before {advance(leader, i)}"
            with start(b) as rival, during(f"{where}, {b.__name__} before {advance(rival, j)}"):
                leader.finish().unwrap(), rival.finish().unwrap()
                assert server.run(final_refs, bench.folder) == ending
        tally["races: chosen interleavings"] += 1
