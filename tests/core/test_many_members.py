"""An artifact whose manifest is only skimmed must behave as any other does."""

import os
import pickle
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import casstore
from casstore.local.reftable import rows
from casstore.model.ids import object_id
from casstore.model.manifest import FILE, FOLDER, LINK, Entry, Manifest
from casstore.model.refs import Address
from casstore.model.skimming import LONG, SkimmedManifest

COUNT = 5000
ID = object_id(b"")


def name_of(number):
    return f"{number % 7}/{'x' * 150}{number}"


@pytest.fixture
def many(store):
    members = {name_of(number): b"%d" % (number % 10) for number in range(COUNT)}
    with store.publish("many", members | {"last": b"alone"}) as artifact:
        assert len(artifact.manifest.data) > LONG
    return store


def test_members_are_counted_found_and_missed_without_a_parse(many, monkeypatch):
    monkeypatch.delattr(Manifest, "parse")
    for artifact in (first := many.get("many"), pickle.loads(pickle.dumps(first))):
        assert artifact and len(artifact) == COUNT + 1 and "5001 members" in repr(artifact)
        assert [artifact[name_of(number)] for number in (0, 4321)] == [b"0", b"1"]
        assert artifact.path("last").read_bytes() == b"alone"
        assert artifact.get("absent") is None and "3" not in artifact
        with pytest.raises(casstore.Miss, match="'3' is a folder"):
            artifact["3"]
        with pytest.raises(casstore.Miss, match=r"it has '0/x+0', .*\.\.\.$"):
            artifact["zz"]


def test_it_can_be_read_whole(many, tmp_path):
    artifact = many.get("many")
    assert all(artifact[name_of(n)] == b"%d" % (n % 10) for n in range(COUNT))
    assert len(dict(artifact)) == len(artifact.manifest.members) == COUNT + 1
    assert pickle.loads(pickle.dumps(artifact.manifest)).entries == artifact.manifest.entries


@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 2)])
def test_damage_is_a_miss_and_an_unpickled_copy_refuses_that_member(many, damage):
    artifact = many.get("many")
    os.chmod(path := artifact.path("last"), 0o644)
    damage(path)
    for look_up in (lambda: many.get("many"), lambda: many.artifact(artifact.id)):
        with pytest.raises(casstore.Miss, match="the member 'last'"):
            look_up()
    copy = pickle.loads(pickle.dumps(artifact))
    assert copy[name_of(5)] == b"5"
    for read in (copy.__getitem__, copy.path, copy.open):
        with pytest.raises(casstore.Corrupt, match="the member 'last'"):
            read("last")


def test_a_changed_byte_in_the_manifest_is_a_miss(many):
    artifact = many.get("many")
    (path := many.root / "objects" / artifact.id[0] / artifact.id).chmod(0o644)
    path.write_bytes(artifact.manifest.data.replace(b"last", b"lost"))
    with pytest.raises(casstore.Miss, match="another hash"):
        many.get("many")


@pytest.mark.parametrize(
    "line", [f"{ID}\t0\tfile\t\t../up", '-\t0\tlink\t{"target":"/etc"}\t../up', "../up"]
)
def test_a_hostile_line_is_refused_when_it_is_used(line):
    data = f"casstore manifest 1\n{{}}\n{line}\n".encode()
    for use in (lambda m: m.entries, lambda m: m.members, lambda m: next(m.entries_from(""))):
        with pytest.raises(casstore.Corrupt, match="is damaged"):
            use(SkimmedManifest(data, object_id(data)))


paths = st.lists(st.text("a-\n\\é\udcff\U0001f600", min_size=1, max_size=2), min_size=1, max_size=3)


@given(st.lists(st.tuples(paths, st.sampled_from([FILE, FOLDER, LINK]))), paths)
def test_a_search_finds_what_a_parse_does(drawn, absent):
    entries = {}
    for parts, kind in drawn:
        name = "/".join(parts)
        if not any(f"{a}/".startswith(f"{b}/") for x in entries for a, b in [(x, name), (name, x)]):
            extra = {FILE: (ID, 7), FOLDER: (), LINK: ("-", 0, '{"target":"a"}')}[kind]
            entries[name] = Entry(name, kind, *extra)
    whole = Manifest.of(entries.values())
    skimmed = SkimmedManifest(whole.data, whole.id)
    assert list(skimmed.entries_from("")) == list(whole.entries.values())
    assert skimmed.names() == whole.names()
    assert list(skimmed.sizes()) == list(whole.sizes())
    assert skimmed.count == sum(whole.resolve(name) is not None for name in entries)
    for name in (*entries, "/".join(absent)):
        first = next(skimmed.entries_from(name), None)
        assert (first == entries[name]) if name in entries else not first or first.name != name
        holds = any(f"{each}/".startswith(f"{name}/") for each in entries)
        assert holds == bool(first and f"{first.name}/".startswith(f"{name}/"))


def test_a_hostile_manifest_is_not_copied_out_of_another_store(many, tmp_path):
    data = many.get("many").manifest.data.replace(b"\tlast\n", b"\t../up\n")
    many.publish("carrier", {"manifest": data})
    local = many._resolver.workspace()
    with local.writing() as txn:
        rows.update(txn, replace(rows.current(txn, Address("many")), id=object_id(data)))
    ours = casstore.Store(tmp_path / "ours")
    for copy in (
        lambda: ours.pull(many.root, "many"),
        lambda: many.push(tmp_path / "mirror", "many"),
        lambda: ours.publish("copy", many.get("many")),
    ):
        with pytest.raises(casstore.Error, match="is damaged"):
            copy()
    assert not ours.refs() and not ours.gc().failures
