"""What must hold of a store after any fault. These run in a fresh process, as a restart would."""

import os
import sys
from pathlib import Path

import casstore

from . import mirror_audit
from .contents import description, read
from .scenarios import MISS, UNREADABLE, open_store, table_of


def observe(store):
    """The state of the refs, having read every byte of every version."""
    try:
        refs = store.refs()
    except casstore.Corrupt:
        return UNREADABLE
    return {ref.name: _history(store, ref) for ref in refs}


def _history(store, ref):
    assert ref.description == description(ref.name), f"{ref.name} has lost its description"
    try:
        with store.get(ref.name, ref.description) as artifact:
            assert artifact.id == ref.id, f"{ref.name} is listed with another id"
    except casstore.Miss:
        return MISS
    return tuple(read(store.artifact(old.id)) for old in store.history(ref.name, ref.description))


def audit(scenario, folder, expected=None):
    """Check the refs, finish the operation, and collect. Return the state that was found.

    With no state `expected`, the refs may be as before the operation or as after it.
    """
    checks = mirror_audit if scenario.on_mirror else sys.modules[__name__]
    store = open_store(folder)
    found = checks.observe(store)
    if expected is not None:
        assert found == expected, f"found {found}, not {expected}"
    else:
        assert is_old_or_new(scenario, found), f"{found} is neither the old state nor the new"
    if not scenario.damaged:
        checks.check_verifies(store)

    if found != scenario.after or scenario.damaged or scenario.resumed:
        scenario.act(store)  # over the leftovers, which it may reuse
    checks.collect(store)
    final = checks.observe(store)
    assert final == scenario.after, f"doing it again gave {final}"
    if MISS not in final.values():
        checks.check_verifies(store)
        checks.check_no_garbage(store)
    return found


def audit_journal(scenario, folder):
    """An acknowledged change survives even if the ref table is lost along with the power."""
    store = open_store(folder)
    os.unlink(table_of(store))
    store.verify(repair=True)
    found = observe(store)
    assert found == scenario.after, f"the journal brought back {found}"


def is_old_or_new(scenario, state):
    if scenario.atomic:
        return state in (scenario.before, scenario.after)
    old, new = scenario.before, scenario.after
    # Eviction may drop a ref's history before the ref.
    return all(
        state.get(name) in (old.get(name), new.get(name), old.get(name, ())[:1])
        for name in {*old, *new, *state}
    )


def collect(store):
    store.gc()


def check_verifies(store):
    report = store.verify()
    assert report.ok, f"verify fails: {report}"


def check_no_garbage(store):
    """Compare the files with what the refs need, without asking gc."""
    needed = set()
    for ref in store.refs():
        for version in store.history(ref.name, ref.description):
            with store.artifact(version.id) as artifact:
                needed |= {artifact.id, *(artifact.path(member).name for member in artifact)}
    root = Path(store.root)
    stray = {path.name for path in root.glob("objects/*/*")} - needed
    stray |= {f"staging/{path.name}" for path in root.glob("staging/*")}
    stray |= set(os.listdir(root)) - PERMANENT
    assert not stray, f"gc left {sorted(stray)}"


PERMANENT = {
    "cache",
    "casstore.json",
    "downloads",
    "locks",
    "memos",
    "objects",
    "quarantine",
    "refs.journal",
    "refs.mdb",
    "seen",
    "staging",
    "uses",
    "views",
}
