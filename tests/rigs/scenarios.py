"""The operations that the fault rigs interrupt, each with the refs before and after it.

A state maps each name to the labels in its history, newest first.
"""

import os
from collections.abc import Callable
from dataclasses import dataclass
from unittest import mock

import numpy as np

import casstore
from tests.mirror.samples import make_unchunked

from .contents import description, members, noise

MISS = ("a miss",)
"""In place of a history: the ref is listed, but has lost an object."""

UNREADABLE = {"the ref table": ("is refused as corrupt",)}


def open_store(folder, **options):
    return casstore.Store(folder / "store", **options)


def publish(target, name, label, **options):
    return target.publish(name, members(label), description(name), **options)


def stocked(store):
    publish(store, "a", "a1")
    publish(store, "b", "b1")
    publish(store, "b", "b2", overwrite=True)


STOCK = {"a": ("a1",), "b": ("b2", "b1")}


@dataclass(frozen=True)
class Scenario:
    act: Callable
    after: dict
    prepare: Callable | None = stocked
    before: dict | None = None
    atomic: bool = True
    """Whether all refs move together. If not, each is still wholly old or wholly new."""
    damaged: bool = False
    """Whether `verify` has something to find until the operation has finished."""
    reports_errors: bool = False
    """Whether it notes an error in its report and carries on, instead of raising."""
    on_mirror: bool = False
    """Whether the states are those of a folder mirror, instead of the store."""
    resumed: bool = False
    """Whether the refs do not show that it has finished, so that an audit always runs it again."""

    def __post_init__(self):
        if self.before is None:
            object.__setattr__(self, "before", STOCK)

    def __str__(self):
        return self.act.__name__

    def set_up(self, folder):
        if self.prepare:
            self.prepare(open_store(folder))

    def run(self, folder):
        self.act(open_store(folder))


def create(store):
    publish(store, "a", "a1")


def publish_small(store):
    publish(store, "c", "c1")


def publish_large(store):
    publish(store, "c", "large")


def publish_many(store):
    publish(store, "c", "many")


def publish_staged(store):
    wanted = members("large")
    with store.stage() as stage:
        stage.array("array", wanted["array"].shape, np.uint16)[:] = wanted["array"]
        stage.open("shared").write(wanted["shared"])
        stage.add("label", "large")
        stage.publish("c", description("c"))


def build(store):
    """A result that cannot be stored is returned with a warning. Here its cause is raised."""
    heard = []
    with mock.patch("casstore.cache.build.warn_once", lambda _, refusal: heard.append(refusal)):
        artifact = store.get_or_build("c", description("c"), lambda: members("c1"))
    for refusal in heard:
        assert all(np.array_equal(artifact[name], each) for name, each in members("c1").items())
        raise refusal


def overwrite(store):
    publish(store, "a", "a2", overwrite=True)


def transact(store):
    with store.transaction() as transaction:
        publish(transaction, "a", "a2", overwrite=True)
        publish(transaction, "c", "c1")
        transaction.remove("b", description("b"))


def remove(store):
    store.remove("b", description("b"))


def roll_back(store):
    store.rollback("b", description("b"))


def with_lost_object(store):
    stocked(store)
    os.unlink(store.get("a", description("a")).path("array"))


def heal(store):
    publish(store, "a", "a1")


def with_garbage(store):
    stocked(store)
    for _ in range(12):  # enough history in the journal for gc to compact it
        publish(store, "c", "c1")
        store.remove("c", description("c"))
    if (child := os.fork()) == 0:  # a writer that dies in mid-stage
        stage = store.stage().__enter__()
        stage.open("half").write(noise("half", 1 << 16))
        os._exit(0)
    os.waitpid(child, 0)


def collect(store):
    store.gc(keep_history=0)


def with_pin(store):
    stocked(store)
    publish(store, "c", "c1")
    store.pin("a", description("a"))


def evict(store):
    store.gc(max_size=0)


def without_table(store):
    stocked(store)
    os.unlink(table_of(store))


def with_garbled_table(store):
    stocked(store)
    with open(table_of(store), "r+b") as table:
        table.write(noise("garbage", 1 << 16))


def with_truncated_object(store):
    stocked(store)
    path = store.get("a", description("a")).path("array")
    path.chmod(0o644)
    os.truncate(path, 100)


def table_of(store):
    return os.path.join(store.root, "refs.mdb")


def repair_lost_table(store):
    store.verify(repair=True)


def repair_garbled_table(store):
    store.verify(repair=True)


def repair_object(store):
    store.verify(repair=True)


def without_empty_folders(store):
    """As git and some archivers copy a store."""
    stocked(store)
    for folder in (*store.root.glob("objects/*"), store.root / "staging"):
        if not any(folder.iterdir()):
            folder.rmdir()


def publish_in_copy(store):
    publish(store, "c", "c1")


def mirror_of(store):
    return store.root.with_name("mirror")


def push_first(store):
    store.push(mirror_of(store))


def ahead_of_mirror(store):
    stocked(store)
    store.push(mirror_of(store))
    publish(store, "a", "a2", overwrite=True)
    publish(store, "c", "c1")


def push(store):
    store.push(mirror_of(store), overwrite=True)


def with_mirror_garbage(store):
    ahead_of_mirror(store)
    push(store)
    casstore.Mirror(mirror_of(store)).remove("c", description("c"))


def prune(store):
    casstore.Mirror(mirror_of(store)).prune(grace=0)


def behind_mirror(store):
    ahead_of_mirror(store)
    push(store)
    store.remove("c", description("c"))
    store.gc()


def pull(store):
    store.pull(mirror_of(store), "c")


def with_large_pushed(store):
    publish(store, "a", "large")
    publish(store, "b", "b1")
    store.push(mirror_of(store))


def with_unchunked_mirror(store):
    make_unchunked(mirror_of(store))
    with_large_pushed(store)


def upgrade_to_plain(store):
    casstore.Mirror(mirror_of(store)).upgrade(packed=False)


def upgrade_to_packed(store):
    casstore.Mirror(mirror_of(store)).upgrade(packed=True)


def ahead_of_packed_mirror(store):
    casstore.Mirror(mirror_of(store)).create(packed=True)
    with_large_pushed(store)
    publish(store, "a", "edited", overwrite=True)
    publish(store, "c", "c1")


def push_chunks(store):
    push(store)


def with_thin_pack(store):
    ahead_of_packed_mirror(store)
    push(store)


def repack(store):
    prune(store)


def behind_packed_mirror(store):
    with_thin_pack(store)
    store.remove("a", description("a"))
    store.gc()
    publish(store, "a", "large")


def pull_chunks(store):
    store.pull(mirror_of(store), "a", overwrite=True)


UNEDITED = {"a": ("large",), "b": ("b1",)}
EDITED = {"a": ("edited",), "b": ("b1",), "c": ("c1",)}
PUSHED = {"a": ("a1",), "b": ("b2",)}
PRUNED = PUSHED | {"a": ("a2",)}
AHEAD = STOCK | {"a": ("a2", "a1")}
A_MISSES = STOCK | {"a": MISS}
REPAIR = {"damaged": True, "reports_errors": True}
MOVES = {"on_mirror": True, "resumed": True}
GC = {"atomic": False, "reports_errors": True}

SCENARIOS = [
    Scenario(create, {"a": ("a1",)}, prepare=None, before={}),
    Scenario(publish_small, STOCK | {"c": ("c1",)}),
    Scenario(publish_large, STOCK | {"c": ("large",)}),
    Scenario(publish_many, STOCK | {"c": ("many",)}),
    Scenario(publish_staged, STOCK | {"c": ("large",)}),
    Scenario(build, STOCK | {"c": ("c1",)}),
    Scenario(overwrite, STOCK | {"a": ("a2", "a1")}),
    Scenario(transact, {"a": ("a2", "a1"), "c": ("c1",)}),
    Scenario(remove, {"a": ("a1",)}),
    Scenario(roll_back, STOCK | {"b": ("b1", "b2", "b1")}),
    Scenario(heal, STOCK, with_lost_object, A_MISSES, damaged=True),
    Scenario(collect, {"a": ("a1",), "b": ("b2",)}, with_garbage, **GC),
    Scenario(evict, {"a": ("a1",)}, with_pin, STOCK | {"c": ("c1",)}, **GC),
    Scenario(repair_lost_table, STOCK, without_table, UNREADABLE, **REPAIR),
    Scenario(repair_garbled_table, STOCK, with_garbled_table, UNREADABLE, **REPAIR),
    Scenario(repair_object, A_MISSES, with_truncated_object, A_MISSES, **REPAIR),
    Scenario(publish_in_copy, STOCK | {"c": ("c1",)}, without_empty_folders),
    Scenario(push_first, PUSHED, stocked, {}, on_mirror=True),
    Scenario(push, PRUNED | {"c": ("c1",)}, ahead_of_mirror, PUSHED, on_mirror=True),
    Scenario(prune, PRUNED, with_mirror_garbage, PRUNED, on_mirror=True),
    Scenario(pull, AHEAD | {"c": ("c1",)}, behind_mirror, AHEAD),
    Scenario(upgrade_to_plain, UNEDITED, with_unchunked_mirror, UNEDITED, **MOVES),
    Scenario(upgrade_to_packed, UNEDITED, with_unchunked_mirror, UNEDITED, **MOVES),
    Scenario(push_chunks, EDITED, ahead_of_packed_mirror, UNEDITED, on_mirror=True),
    Scenario(repack, EDITED, with_thin_pack, EDITED, on_mirror=True),
    Scenario(
        pull_chunks,
        EDITED | {"a": ("edited", "large")},
        behind_packed_mirror,
        EDITED | {"a": ("large",)},
    ),
]


def named(*names):
    by_name = {str(scenario): scenario for scenario in SCENARIOS}
    return [by_name[name] for name in names]
