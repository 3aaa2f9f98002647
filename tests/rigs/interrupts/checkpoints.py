"""What a signal handler, a forked child or an exit hook does with a store, and its audit."""

import contextlib
import os
import shutil
import traceback

import casstore

from ..contents import members, read
from ..scenarios import table_of

PREFIX = "saved/"
"""Every ref that is written here starts with this, which sets it apart from a scenario's refs."""


def _name(store, what):
    # A push copies a store's refs to the shared root, where they must not replace its own.
    return f"{PREFIX}{'shared' if store.shared else 'local'}/{what}"


def counts(store):
    """Return how often each writer has incremented the store's one counter."""
    try:
        return store.get(_name(store, "counter"))["counts"]
    except casstore.Miss:
        return {}


def increment(store, writer):
    """Add one to a writer's count by compare-and-swap, and return the new count."""
    name = _name(store, "counter")
    while True:
        try:
            old = store.get(name)
        except casstore.Miss:
            old = None
        new = old["counts"] if old else {}
        new[writer] = new.get(writer, 0) + 1
        with contextlib.suppress(casstore.Conflict):
            store.publish(name, {"counts": new}, expect=old)
            return new[writer]


def save(store, writer):
    """Increment the counter, publish a checkpoint that is labelled by the count, and read it."""
    count = increment(store, writer)
    name, label = _name(store, writer), f"{writer} {count}"
    store.publish(name, members(label), overwrite=True)
    assert read(store.get(name)) == label, "a checkpoint does not read back"
    for each in () if store.shared else (name, _name(store, "counter")):
        store.pin(each)  # or the interrupted gc could evict it


def check_saved(store, writers):
    """Require the last checkpoint and every increment of each of `{writer: count}`."""
    for writer, count in writers.items():
        found = counts(store).get(writer)
        assert found == count, f"lost update: {writer} counted to {count}, and {found} is left"
        assert read(store.get(_name(store, writer))) == f"{writer} {count}", "a checkpoint is lost"


def check_journal(store):
    """Require that the journal alone restores the same refs, in a copy of the store."""

    def versions(store):
        return {
            ref.name: [(old.id, old.pinned) for old in store.history(ref.name, ref.description)]
            for ref in store.refs()
        }

    copy = casstore.Store(shutil.copytree(store.root, store.root.with_name("copy")))
    os.unlink(table_of(copy))
    copy.verify(repair=True)
    assert versions(copy) == versions(store), "the journal restores other refs"
    shutil.rmtree(copy.root)


def in_child(function, *args):
    """Fork, call the function in the child, and require that it succeeds."""
    if (child := os.fork()) == 0:
        try:
            function(*args)
            os._exit(0)
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0, "a forked child failed"
