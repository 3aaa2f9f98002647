"""Random sequences of API calls against a model that fits on a page."""

import collections
import contextlib
import copy
import os
import pickle
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from hypothesis import seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

import casstore
from casstore import Conflict, Miss

from .audit import check_no_garbage
from .contents import noise
from .scenarios import table_of
from .settings import SEED, hypothesis_settings

LONG = "é" * 300  # too long for an LMDB key
ADDRESSES = [
    ("a", None),
    ("a", {}),
    ("a", {"n": 1}),
    ("a", {"n": 1.0}),
    ("a/b", None),
    (f"{LONG}1", None),
    (f"{LONG}2", {"n": 1}),
]
LABELS = ["v0", "v1", "v2", "v3"]

slots = st.integers(0, len(ADDRESSES) - 1)
labels = st.sampled_from(LABELS)
prefixes = st.sampled_from(["", "a", "a/", LONG, f"{LONG}1"])
flags = st.booleans()


def members(label):
    array = np.frombuffer(noise(label, 64), np.uint16)
    return {"array.npy": array, "label": label.encode(), "in/common": b"shared"}


def label_of(artifact):
    label = artifact["label"].decode()
    np.testing.assert_equal(dict(artifact), members(label))
    return label


def fill(stage, label):
    stage.array("array.npy", 32, np.uint16)[:] = members(label)["array.npy"]
    stage.open("label").write(label.encode())
    (stage.dir / "in").mkdir()
    (stage.dir / "in/common").write_bytes(b"shared")


@dataclass
class Model:
    """Methods raise what the store should raise."""

    history: dict = field(default_factory=dict)  # slot: labels, newest first
    pinned: set = field(default_factory=set)  # (slot, label)
    lost: set = field(default_factory=set)  # labels whose array someone has deleted
    mirror: dict = field(default_factory=dict)  # slot: label

    def current(self, slot):
        return self.history.get(slot, [None])[0]

    def whole(self, slot):
        return None if self.current(slot) in self.lost else self.current(slot)

    def require(self, slot):
        if slot not in self.history:
            raise Miss("")

    def publish(self, slot, label, overwrite=False, expect=None):
        found = self.whole(slot)
        if expect and expect != self.current(slot):
            raise Conflict("")
        if found not in (None, label) and not (overwrite or expect):
            raise Conflict("")
        if found != label:
            older = self.history.get(slot, [])
            self.history[slot] = [label, *(older if found else older[1:])]
            self.lost.discard(label)

    def remove(self, slot):
        self.require(slot)
        del self.history[slot]

    def rollback(self, slot):
        versions = self.history.get(slot, [])
        if len(versions) < 2 or versions[1] in self.lost:
            raise Miss("")
        versions.insert(0, versions[1])

    def pin(self, slot, pinned):
        held = {each for each in self.pinned if each[0] == slot}
        if pinned or not held:
            self.require(slot)
        self.pinned = self.pinned | {(slot, self.current(slot))} if pinned else self.pinned - held

    def is_pinned(self, slot):
        return (slot, self.current(slot)) in self.pinned

    def push(self, prefix, overwrite):
        for slot in under(prefix, self.history):
            if self.mirror.get(slot) not in (None, self.current(slot)) and not overwrite:
                raise Conflict("")
            self.mirror[slot] = self.current(slot)

    def pull(self, prefix, overwrite):
        for slot in under(prefix, self.mirror):
            self.publish(slot, self.mirror[slot], overwrite)


def under(prefix, slots):
    return [slot for slot in slots if ADDRESSES[slot][0].startswith(prefix)]


class Machine(RuleBasedStateMachine):
    def __init__(self, scratch, ids, steps):
        super().__init__()
        self.temporary = tempfile.TemporaryDirectory(dir=scratch)
        self.scratch, self.ids, self.steps = scratch, ids, steps
        self.root = Path(self.temporary.name, "store")
        self.mirror = Path(self.temporary.name, "mirror")
        self.store = casstore.Store(self.root)
        self.model = Model()
        self.held = []

    def teardown(self):
        self.temporary.cleanup()

    @contextlib.contextmanager
    def agrees(self, change):
        """The block must fail as `change(model)` does. A failure moves no ref."""
        draft = copy.deepcopy(self.model)
        try:
            change(draft)
        except (Conflict, Miss) as error:
            refusal = type(error)
        else:
            self.model, refusal = draft, None
        try:
            yield
        except (Conflict, Miss) as error:
            assert type(error) is refusal
        else:
            assert refusal is None

    @rule(slot=slots, label=labels, overwrite=flags, expect=st.none() | labels)
    def publish(self, slot, label, overwrite, expect):
        name, description = ADDRESSES[slot]
        options = {"overwrite": overwrite, "expect": self.ids.get(expect)}
        reaches_the_commit = not self.model.whole(slot)
        with (
            self.agrees(lambda model: model.publish(slot, label, overwrite, expect)),
            self.store.publish(name, members(label), description, **options) as artifact,
        ):
            assert label_of(artifact) == label
        if reaches_the_commit:  # its objects are then in place, even if `expect` refuses the ref
            self.model.lost.discard(label)

    @rule(slot=slots, label=labels, overwrite=flags, abandon=flags)
    def stage(self, slot, label, overwrite, abandon):
        with (
            self.agrees(lambda model: abandon or model.publish(slot, label, overwrite)),
            self.store.stage() as stage,
        ):
            fill(stage, label)
            if not abandon:
                stage.publish(*ADDRESSES[slot], overwrite=overwrite).close()

    @rule(slot=slots, label=labels, overwrite=flags)
    def ingest(self, slot, label, overwrite):
        name, description = ADDRESSES[slot]
        with self.agrees(lambda model: model.publish(slot, label, overwrite)):
            self.store.ingest(name, self.scratch / label, description, overwrite=overwrite).close()

    @rule(slot=slots, label=labels, staged=flags)
    def get_or_build(self, slot, label, staged):
        hit, builds = self.model.whole(slot), []

        def build(*stage):
            builds.append(label)
            return fill(*stage, label) if staged else members(label)

        with self.store.get_or_build(*ADDRESSES[slot], build, staged=staged) as artifact:
            assert (label_of(artifact), builds) == ((hit, []) if hit else (label, [label]))
        self.model.publish(slot, hit or label)

    @precondition(lambda self: not self.model.lost)  # one change could heal the next one's ref
    @rule(changes=st.dictionaries(slots, st.none() | labels, max_size=3), overwrite=flags)
    def transact(self, changes, overwrite):
        # Conflicts show at once and missing refs at the commit, so publish first.
        changes = sorted(changes.items(), key=lambda change: change[1] is None)

        def apply(model):
            for slot, label in changes:
                model.publish(slot, label, overwrite) if label else model.remove(slot)

        with self.agrees(apply), self.store.transaction() as transaction:
            for slot, label in changes:
                name, description = ADDRESSES[slot]
                if label:
                    transaction.publish(name, members(label), description, overwrite=overwrite)
                else:
                    transaction.remove(name, description)

    @rule(slot=slots, label=labels)
    def abandon_transaction(self, slot, label):
        name, description = ADDRESSES[slot]
        with pytest.raises(KeyboardInterrupt), self.store.transaction() as transaction:
            transaction.publish(name, members(label), description, overwrite=True)
            raise KeyboardInterrupt

    @rule(slot=slots)
    def remove(self, slot):
        with self.agrees(lambda model: model.remove(slot)):
            self.store.remove(*ADDRESSES[slot])

    @rule(slot=slots)
    def rollback(self, slot):
        with self.agrees(lambda model: model.rollback(slot)):
            self.store.rollback(*ADDRESSES[slot]).close()

    @rule(slot=slots, pinned=flags)
    def pin(self, slot, pinned):
        with self.agrees(lambda model: model.pin(slot, pinned)):
            (self.store.pin if pinned else self.store.unpin)(*ADDRESSES[slot])

    @rule(slot=slots, pickled=flags)
    def hold(self, slot, pickled):
        if label := self.model.whole(slot):
            artifact = self.store.get(*ADDRESSES[slot])
            self.held.append((pickle.loads(pickle.dumps(artifact)) if pickled else artifact, label))

    @precondition(lambda self: self.held)
    @rule()
    def let_go(self):
        self.held.pop(0)[0].close()

    @rule(slot=slots)
    def explain(self, slot):
        explanation = self.store.explain(*ADDRESSES[slot])
        assert explanation.hit == bool(self.model.whole(slot))

    @rule(slot=slots)
    def view(self, slot):
        if label := self.model.whole(slot):
            with self.store.get(*ADDRESSES[slot]) as artifact:
                assert (artifact.view() / "label").read_text() == label

    @rule(prefix=prefixes)
    def list_prefix(self, prefix):
        names = [ADDRESSES[slot][0] for slot in under(prefix, self.model.history)]
        assert sorted(ref.name for ref in self.store.refs(prefix)) == sorted(names)

    @rule(evict=flags, keep_history=flags)
    def collect(self, evict, keep_history):
        options = {"older_than": 0 if evict else None, "keep_history": None if keep_history else 0}
        promised = self.store.gc(dry_run=True, **options)
        self.refs_match()
        report = self.store.gc(**options)
        assert (report.freed_bytes, report.evicted) == (promised.freed_bytes, promised.evicted)
        held = {label for _, label in self.held}
        for slot, versions in list(self.model.history.items()):
            has_pin = any(each == slot for each, _ in self.model.pinned)
            if evict and not has_pin and versions[0] not in held:
                self.model.remove(slot)
            elif not keep_history:
                versions[1:] = [old for old in versions[1:] if (slot, old) in self.model.pinned]
        if not self.held and not self.model.lost:
            check_no_garbage(self.store)

    @rule(slot=slots)
    def lose_object(self, slot):
        if label := self.model.whole(slot):
            with self.store.get(*ADDRESSES[slot]) as artifact:
                os.unlink(artifact.path("array.npy"))
            self.model.lost.add(label)

    @precondition(lambda self: not self.model.lost)
    @rule()
    def verify(self):
        assert self.store.verify().ok

    @rule(lose_table=flags)
    def repair(self, lose_table):
        if lose_table:
            os.unlink(table_of(self.store))
        self.store.verify(repair=True)
        for versions in self.model.history.values():
            versions[1:] = [label for label in versions[1:] if label not in self.model.lost]

    @rule(verify=st.sampled_from(["size", "full"]), durable=flags)
    def reopen(self, verify, durable):
        self.store.close()
        self.store = casstore.Store(self.root, verify=verify, durable=durable)

    @precondition(lambda self: not self.model.lost)
    @rule(prefix=prefixes, overwrite=flags)
    def push(self, prefix, overwrite):
        with self.agrees(lambda model: model.push(prefix, overwrite)):
            self.store.push(self.mirror, prefix, overwrite=overwrite)

    @precondition(lambda self: self.model.mirror and not self.model.lost)
    @rule(prefix=prefixes, overwrite=flags)
    def pull(self, prefix, overwrite):
        with self.agrees(lambda model: model.pull(prefix, overwrite)):
            self.store.pull(self.mirror, prefix, overwrite=overwrite)

    @invariant()
    def refs_match(self):
        self.steps["model: steps"] += 1
        listed = [(ref.name, repr(ref.description), ref.pinned) for ref in self.store.refs()]
        assert collections.Counter(listed) == {
            (ADDRESSES[slot][0], repr(ADDRESSES[slot][1]), self.model.is_pinned(slot)): 1
            for slot in self.model.history
        }
        for slot, versions in self.model.history.items():
            found = self.store.history(*ADDRESSES[slot])
            pinned = {label for each, label in self.model.pinned if each == slot} - {*versions}
            ids = [ref.id for ref in found]
            assert ids[: len(versions)] == [self.ids[label] for label in versions]
            assert sorted(ids[len(versions) :]) == sorted(self.ids[label] for label in pinned)

    @invariant()
    def hits_match(self):
        for slot, address in enumerate(ADDRESSES):
            assert lookup(self.store, address) == self.model.whole(slot)

    @invariant()
    def open_artifacts_stay_whole(self):
        for artifact, label in self.held:
            assert artifact.path("label").read_text() == label


def lookup(store, address):
    with contextlib.suppress(Miss), store.get(*address) as artifact:
        return label_of(artifact)


def test_store_behaves_as_the_model_does(scratch, tally):
    # However content comes in, it must get the id that it has in this other store.
    reference, ids = casstore.Store(scratch / "reference"), {}
    for label in LABELS:
        artifact = reference.publish(label, members(label))
        artifact.checkout(scratch / label)
        ids[label] = artifact.id
    run_state_machine_as_test(
        seed(SEED)(lambda: Machine(scratch, ids, tally)),
        settings=settings(hypothesis_settings(20, 500), stateful_step_count=60),
    )
