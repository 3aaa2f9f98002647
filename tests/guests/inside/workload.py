"""These functions do the work that a power cut interrupts, and read what the cut has left."""

import os
import tempfile
from pathlib import Path

import numpy as np

import casstore
from tests.rigs.contents import description, members, read

from . import agent, system


def prepare(filesystem, layout, durable):
    """Make the filesystem, a store and a mirror, and get all three on to the disk."""
    folder = system.mount(filesystem, new=True)
    casstore.Store(f"{folder}/store", durable=durable)
    if layout != "new":  # that one is made by the first push
        casstore.Mirror(f"{folder}/mirror").create(packed=layout == "packed")
    os.sync()


def work(filesystem, operations, durable):
    """Run operations in order, and report each as it begins and as it is acknowledged."""
    store = casstore.Store(f"/mnt/{filesystem}/store", durable=durable)
    for kind, *arguments in operations:
        agent.report("begun")
        _OPERATIONS[kind](store, *arguments)
        agent.report("acknowledged")


def tokens(n):
    return np.arange(n % 7 * 300) + n


def _mirror_of(store):
    return Path(store.root).with_name("mirror")


def _publish(store, labels):
    if len(labels) == 1:
        [(name, label)] = labels.items()
        store.publish(name, members(label), description(name), overwrite=True).close()
        return
    with store.transaction() as transaction:
        for name, label in labels.items():
            transaction.publish(name, members(label), description(name), overwrite=True)


def _push(store):
    store.push(_mirror_of(store), "data/", overwrite=True)


def _map(store, items):
    results = store.cached("tokens")(tokens).map(items)
    for n, result in zip(items, results, strict=True):
        assert np.array_equal(result, tokens(n)), f"wrong hit: the item {n} has another result"
    return results


def _gc(store):
    assert not (failures := store.gc(keep_history=0).failures), failures
    if (_mirror_of(store) / "casstore.json").exists():
        casstore.Mirror(_mirror_of(store)).prune(grace=0)


_OPERATIONS = {"publish": _publish, "push": _push, "map": _map, "gc": _gc}


def audit(filesystem, mapped, interrupted):
    """Return the labels in a disk's store and in its mirror, after a cut.

    Every byte of those is read and checked, and both must verify. All the items in `mapped` must
    hit, and those in `interrupted` must give the right results, whether they hit or not.
    """
    store = casstore.Store(f"/mnt/{filesystem}/store")
    assert (report := store.verify()).ok, f"the store does not verify: {report}"
    in_store, in_mirror = _labels(store, store.refs("data/")), {}
    if (_mirror_of(store) / "casstore.json").exists():
        mirror = casstore.Mirror(_mirror_of(store))
        assert (report := mirror.verify()).ok, f"the mirror does not verify: {report}"
        with tempfile.TemporaryDirectory() as empty:
            in_mirror = _labels(casstore.Store(empty, mirrors=[_mirror_of(store)]), mirror.refs())
    if mapped:
        _map(casstore.Store(store.root, readonly=True, no_build=True), mapped)
    if interrupted:
        _map(store, interrupted)
    return in_store, in_mirror


def _labels(store, refs):
    labels = {}
    for ref in refs:
        with store.get(ref.name, description(ref.name)) as artifact:
            labels[ref.name] = read(artifact)
    return labels
