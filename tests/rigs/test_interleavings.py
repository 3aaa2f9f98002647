"""Two processes in a chosen order: one runs part-way, the other part-way, then both finish.

A stress test finds a window of microseconds by luck. This rig opens each one in turn.
"""

import fcntl
from dataclasses import dataclass

import pytest

import casstore

from .audit import check_no_garbage, check_verifies, observe
from .bench import Bench, during, nth
from .contents import description, members, read
from .scenarios import Scenario, collect, open_store, publish, stocked
from .settings import scaled, seeded


def with_reusable_garbage(store):
    stocked(store)
    publish(store, "c", "c1")
    store.remove("c", description("c"))


def publish_again(store):
    """Its objects are all there already, as garbage. Afterwards only the ref keeps them."""
    publish(store, "c", "c1").close()


def transact_again(store):
    """A transaction takes no lease on its artifacts, so only its claims keep the objects."""
    with store.transaction() as transaction:
        publish(transaction, "c", "c1")


def transact_many_again(store):
    """A writer's first few claims are leases. This one has so many that they go in a file."""
    with store.transaction() as transaction:
        transaction.publish("withdrawn", {str(number): number for number in range(6)})
        transaction.remove("withdrawn")
        publish(transaction, "c", "c1")


def publish_new(store):
    publish(store, "c", "c2").close()


def roll_back(store):
    try:
        store.rollback("b", description("b")).close()
    except casstore.Miss:
        return "too late"


def read_later(store, artifact):
    store.root.with_name("opened").touch()  # a pause between opening and reading
    return read(artifact)


def read_ref(store):
    try:
        artifact = store.get("a", description("a"))
    except casstore.Miss as miss:
        assert not miss.broken, f"an open ref was collected: {miss}"
        return "too late"
    return read_later(store, artifact)


def read_history(store):
    try:
        artifact = store.artifact(store.history("b", description("b"))[1].id)
    except (casstore.Miss, IndexError):
        return "too late"
    return read_later(store, artifact)


def remove_and_collect(store):
    store.remove("a", description("a"))
    collect(store)


def swap(store, label):
    current = store.history("a", description("a"))[-1].id
    try:
        store.publish("a", members(label), description("a"), expect=current).close()
    except casstore.Conflict:
        return "too late"


def swap_to_a2(store):
    return swap(store, "a2")


def swap_to_a3(store):
    return swap(store, "a3")


@dataclass(frozen=True)
class Pair:
    """`endings` are the allowed (first's result, second's result, current labels)."""

    first: object
    second: object
    endings: list

    def __str__(self):
        return f"{self.first.__name__}-{self.second.__name__}"


BASE = {"a": "a1", "b": "b2"}
PAIRS = [
    Pair(collect, publish_again, [(None, None, BASE | {"c": "c1"})]),
    Pair(collect, transact_again, [(None, None, BASE | {"c": "c1"})]),
    Pair(collect, transact_many_again, [(None, None, BASE | {"c": "c1"})]),
    Pair(collect, publish_new, [(None, None, BASE | {"c": "c2"})]),
    Pair(collect, roll_back, [(None, None, BASE | {"b": "b1"}), (None, "too late", BASE)]),
    Pair(collect, read_history, [(None, "b1", BASE), (None, "too late", BASE)]),
    Pair(remove_and_collect, read_ref, [(None, got, {"b": "b2"}) for got in ("a1", "too late")]),
    Pair(
        swap_to_a2,
        swap_to_a3,
        [(None, "too late", BASE | {"a": "a2"}), ("too late", None, BASE | {"a": "a3"})],
    ),
]


def perform(act, folder):
    return act(open_store(folder))


def current_labels(folder):
    store = open_store(folder)
    labels = {name: history[0] for name, history in observe(store).items()}
    check_verifies(store)
    store.gc()
    check_no_garbage(store)
    return labels


def pauses(victim):
    """Stop wherever the process holds no `flock` and turns to another kind of work."""
    held, last = set(), None
    for call in victim:
        kind = (call.name, call.path.split("/")[:2])
        in_private = call.path.startswith("store/staging/") and call.name != "unlink"
        if not held and kind != last and not in_private and not call.is_sync:
            last = kind
            yield call
        if call.name == "lock":
            (held.discard if call.flags & fcntl.LOCK_UN else held.add)(call.path)
            last = None


def advance(victim, steps):
    """Run to the pause with that index, or to the end."""
    return nth(pauses(victim), steps, "its end")


@pytest.mark.parametrize("pair", PAIRS, ids=str)
def test_every_interleaving_ends_well(server, scratch, pair, tally):
    bench = Bench(server, scratch, Scenario(pair.first, {}, with_reusable_garbage))

    def start(act):
        return server.start(perform, act, bench.folder, watch=bench.folder)

    lengths = {}
    for act in (pair.first, pair.second):
        bench.reset()
        with start(act) as victim:
            lengths[act] = len(list(pauses(victim)))

    # With one switch the rival runs undisturbed; with two, it is overtaken in turn.
    orders = [(pair.first, pair.second), (pair.second, pair.first)]
    one_switch = [(a, i, b, 10**6) for a, b in orders for i in range(lengths[a])]
    two_switches = [
        (a, i, b, j) for a, b in orders for i in range(lengths[a]) for j in range(lengths[b])
    ]
    seen = []
    chosen = seeded(pair).sample(two_switches, min(len(two_switches), scaled(12, 400, brief=4)))
    if pair.second in (read_ref, read_history):  # gc always gets to overtake an open artifact
        last = lengths[pair.second] - 1
        chosen += [(pair.first, i, pair.second, last) for i in range(lengths[pair.first])]
    for a, i, b, j in one_switch + chosen:
        bench.reset()
        with start(a) as leader:
            where = f"{a.__name__} paused before {advance(leader, i)}"
            with start(b) as rival, during(f"{where}, {b.__name__} before {advance(rival, j)}"):
                results = {a: leader.finish().unwrap(), b: rival.finish().unwrap()}
                labels = server.run(current_labels, bench.folder)
                seen.append((results[pair.first], results[pair.second], labels))
                assert seen[-1] in pair.endings
        tally["races: chosen interleavings"] += 1
    assert all(ending in seen for ending in pair.endings), "some order was never tried"


def test_a_writer_waits_for_a_batch_of_deletions_that_is_under_way(server, scratch):
    """gc has made up its mind before the claim, so the writer must not yet trust what it finds."""
    bench = Bench(server, scratch, Scenario(publish_again, {}, with_reusable_garbage))
    bench.reset()
    reused = publish(open_store(scratch), "c", "c1").id
    with bench.start() as writer:
        next(call for call in writer if call.path == "store/staging")
        with server.start(perform, collect, bench.folder, watch=bench.folder) as gc:
            next(call for call in gc if call.name == "unlink" and call.path.endswith(reused))
            assert nth(writer, 100), "it did not wait"
            assert any(call.name == "lock" for call in gc)  # the batch is over
            next(gc)
            writer.finish().unwrap()
            gc.finish().unwrap()
    assert server.run(current_labels, bench.folder) == BASE | {"c": "c1"}
