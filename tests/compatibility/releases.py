"""What a release stored, and the checks that it still opens. They need no pytest.

A release's folder has the `program.py` that wrote each repository in its `stored.tar.xz`. Beside
each repository NAME lie NAME.lock, the lock file of that run, and NAME.json, which lists every
version of every ref, with hashes that owe nothing to casstore.
"""

import contextlib
import hashlib
import importlib.util
import json
import os
import sys
import tarfile
from pathlib import Path
from unittest import mock

import casstore
from casstore.model.records import pins_of

RELEASES = sorted(Path(__file__).parent.glob("release-*"))
MIRRORS = ("first-push", "plain", "packed")
REPOSITORIES = ("store", "shared", *MIRRORS)
FOLDER = Path("/tmp/casstore-release")  # where all is frozen; provenance names it for ever


def program_of(release):
    """Import a release's program, always under one name, since that is in its keys."""
    spec = importlib.util.spec_from_file_location("program", release / "program.py")
    sys.modules["program"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def extract(archive, folder, *tops):
    """Unpack an archive, or only those of its top entries whose names start with one of `tops`."""
    with tarfile.open(archive) as frozen:
        chosen = [each for each in frozen if each.name.startswith(tops or "")]
        trusted = {"filter": "fully_trusted"} if hasattr(tarfile, "data_filter") else {}
        frozen.extractall(folder, chosen, **trusted)


def hashes(artifact):
    return {name: hashlib.sha256(artifact.path(name).read_bytes()).hexdigest() for name in artifact}


def reader(folder, kind, node="node", **options):
    """Open a repository as its users do. Nothing can be built through it."""
    if kind in MIRRORS:
        return casstore.Store(folder / node, mirrors=[folder / kind], no_build=True, **options)
    return casstore.Store(folder / kind, shared=kind == "shared", no_build=True, **options)


def check_versions(store, versions):
    for version in versions:
        with store.artifact(version["id"]) as artifact:
            assert hashes(artifact) == version["members"], version["name"]


def check_refs(store, versions):
    """The listing is the frozen one, and each ref's own description finds it.

    A map that lay in many batches has gained a ref that supersedes them, if it was run again.
    """
    refs = [ref for ref in store.refs(mirrors=True) if '"@supersedes":' not in ref.text]
    listed = [each for each in versions if each["role"] == "listed"]
    pins = [each["name"] for each in versions if each["role"] == "pins"]

    def is_pinned(version):
        """A store's listing did not use to show the pins of lock files."""
        prefix = pins_of(version["name"], version["key"], version["id"])
        return version["pinned"] or any(pin.startswith(prefix) for pin in pins)

    assert sorted((ref.name, ref.key, ref.id, ref.pinned) for ref in refs) == sorted(
        (each["name"], each["key"], each["id"], is_pinned(each)) for each in listed
    )
    for ref in refs:
        with store.get(ref.name, ref.description) as artifact:
            assert artifact.id == ref.id and artifact.provenance.how, ref.name


def check_calls_are_only_accepted(program, folder, kind, node):
    """Release 0.2.0 recorded too few facts for a hit. Another store adopts its results."""
    try:
        program.check_calls(reader(folder, kind, node))
    except casstore.Miss as miss:
        assert "too few to trust" in str(miss), miss
    else:
        raise AssertionError("a result with too few facts was a hit")
    adopter = casstore.Store(folder / f"adopting {node}", mirrors=[folder / kind], no_build=True)
    with mock.patch.dict(os.environ, CASSTORE_ACCEPT="index,lookup,bundled,lines,tokens,position"):
        program.check_calls(adopter)
    program.check_calls(casstore.Store(adopter.root, no_build=True))


def check_release(release, kind, folder):
    extract(release / "stored.tar.xz", folder, kind, "project", "allowed_signers")
    versions = json.loads((folder / f"{kind}.json").read_text())
    program, store = program_of(release), reader(folder, kind)
    owner = casstore.Mirror(folder / kind) if kind in MIRRORS else store

    def check_hits(node):
        program.check_descriptions(reader(folder, kind, node))
        check_calls_are_only_accepted(program, folder, kind, node)
        program.check_lock(reader(folder, kind, node, lock=folder / f"{kind}.lock"))

    with contextlib.chdir(folder / "project"):
        assert owner.verify().ok
        check_refs(store, versions)
        check_versions(store, versions)
        history = [each["id"] for each in versions if each["name"] == "versions"]
        assert [ref.id for ref in owner.history("versions")] == history
        check_hits("node")
        if kind in MIRRORS and importlib.util.find_spec("cryptography"):
            wary = reader(folder, kind, "wary node", trust=folder / "allowed_signers")
            program.check_descriptions(wary)
            assert wary.get("versions").signature

        report = owner.prune(grace=0) if kind in MIRRORS else owner.gc(keep_history=0)
        assert report.freed_bytes and owner.verify().ok
        store = reader(folder, kind, "later node")
        check_refs(store, versions)
        check_versions(store, [each for each in versions if each["role"] != "replaced"])
        check_hits("later node")
        program.check_each(store)


def check_journal(release, folder):
    """A store's journal alone gives its refs back, and its pins then hold against eviction."""
    extract(release / "stored.tar.xz", folder, "store", "project")
    (folder / "store/refs.mdb").unlink()
    store = reader(folder, "store")
    assert store.verify(repair=True).ok
    check_refs(store, json.loads((folder / "store.json").read_text()))
    assert store.gc(max_size=0, keep_history=0).evicted
    assert store.get("versions")["json"] == {"version": 2}
    with contextlib.chdir(folder / "project"):
        program_of(release).check_lock(reader(folder, "store", lock=folder / "store.lock"))
