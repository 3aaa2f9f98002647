import pickle
import shutil

import numpy as np
import pytest

import casstore
from tests.kit import fingerprint, flip, never, objects
from tests.support.users import OUTSIDER

BIG = np.arange(500_000)


def file_of(folder, id):
    (path,) = folder.glob(f"objects/*/{id}.*")
    return path


@pytest.fixture
def pushed(store, place):
    artifact = store.publish("a", {"big": BIG, "small": b"s"}, {"long": "x" * 1000})
    store.push(place.write)
    return artifact


def test_a_store_looks_in_its_mirror_before_it_builds(pushed, place, host):
    reader = host(mirrors=[place.read])
    found = reader.get_or_build("a", pushed.description, never)
    assert (found.id, found["small"], found["big"][-1]) == (pushed.id, b"s", BIG[-1])
    assert pickle.loads(pickle.dumps(found)).description == pushed.description
    assert reader.artifact(pushed.id[:8]).view().joinpath("small").read_bytes() == b"s"
    assert reader.get_or_build("b", {}, lambda: {"v": 1}).path("v").is_relative_to(reader.root)
    assert [ref.name for ref in reader.refs(mirrors=True)] == ["a", "b"]


def test_publishing_what_a_mirror_holds_writes_no_ref_and_something_else_needs_overwrite(
    pushed, place, host
):
    mine = host(mirrors=[place.read])
    assert mine.publish("a", dict(pushed), pushed.description) == pushed
    assert mine.refs() == []
    with pytest.raises(casstore.Conflict):
        mine.publish("a", {"small": b"mine"}, pushed.description)
    mine.publish("a", {"small": b"mine"}, pushed.description, overwrite=True)
    assert mine.get("a", pushed.description)["small"] == b"mine"
    assert [ref.id for ref in casstore.Mirror(place.read).refs()] == [pushed.id]


def test_what_is_pulled_depends_on_no_mirror(pushed, place, host):
    mine = host()
    assert [mine.pull(place.read).objects, mine.pull(place.read).unchanged] == [2, 1]
    assert mine.gc().freed_bytes == 0
    assert mine.get("a", pushed.description)["big"][-1] == BIG[-1]
    assert mine.verify().ok


def test_a_pull_onto_a_different_ref_is_a_conflict(pushed, place, host):
    mine = host()
    mine.publish("a", {}, pushed.description)
    with pytest.raises(casstore.Conflict):
        mine.pull(place.read)
    assert mine.pull(place.read, overwrite=True).refs == 1


def test_a_folder_is_mapped_in_place_and_never_written(store, host, tmp_path):
    store.publish("a", {"x": BIG})
    store.push(folder := tmp_path / "m")
    before = fingerprint(folder)
    reader = host(mirrors=[folder])
    assert reader.get("a").path("x").is_relative_to(folder)
    assert (fingerprint(folder), objects(reader.root)) == (before, [])


def test_another_uid_with_nowhere_to_write_reads_a_mirror_and_a_live_store(store, public_path):
    store.publish("pushed", {"x": BIG})
    store.push(public_path / "m")
    casstore.Store(public_path / "live").publish("live", {"v": 1})
    code = """
        import sys, casstore
        store = casstore.Store(mirrors=sys.argv[1:], readonly=True)
        print(store.get("pushed")["x"][-1], store.get("live")["v"])
    """
    assert OUTSIDER.python(code, public_path / "m", public_path / "live").stdout == f"{BIG[-1]} 1\n"


def test_a_tag_of_a_mirrors_artifact_survives_the_mirror(store, host, tmp_path):
    store.publish("a", {"x": BIG})
    store.push(tmp_path / "m")
    mine = host(mirrors=[tmp_path / "m"])
    mine.publish("kept", mine.get("a"))
    shutil.rmtree(tmp_path / "m")
    assert mine.get("kept")["x"][-1] == BIG[-1]


def test_an_unreachable_mirror_is_never_taken_for_a_miss(store, host, tmp_path, caplog):
    store.publish("a", {"v": 1})
    mirrors = [tmp_path / "unmounted", store.root]
    assert host(mirrors=mirrors).get("a")["v"] == 1
    assert "unmounted" in caplog.text
    with pytest.raises(casstore.Unavailable, match="unmounted"):
        host(mirrors=mirrors).get_or_build("b", {}, never)
    assert host(mirrors=mirrors, if_unavailable="build").get_or_build(
        "b", {}, dict
    ) == store.publish("e", {})


def test_a_missing_object_falls_through_to_the_next_mirror_or_a_build(store, host, tmp_path):
    id = store.publish("a", {"x": BIG}).path("x").name
    for name in "12":
        store.push(tmp_path / name)
    file_of(tmp_path / "1", id).unlink()
    assert (
        host(mirrors=[tmp_path / "1", tmp_path / "2"])
        .get("a")
        .path("x")
        .is_relative_to(tmp_path / "2")
    )
    with pytest.raises(casstore.Miss, match="'x' is missing"):
        host(mirrors=[tmp_path / "1"]).get("a")


@pytest.mark.parametrize("member", ["big", "small"])
def test_a_flipped_bit_behind_http_falls_through_or_heals(store, host, nginx, member):
    artifact = store.publish("a", {"big": BIG, "small": np.arange(2)})
    for name in "12":
        store.push(nginx.folder / name)
    flip(file_of(nginx.folder / "1", artifact.path(member).name))
    both, alone = (
        host(mirrors=[f"{nginx.url}/1", f"{nginx.url}/2"]),
        host(mirrors=[f"{nginx.url}/1"]),
    )
    assert both.get("a")[member][-1] == artifact[member][-1]
    with pytest.raises(casstore.Corrupt):
        alone.get("a")[member]
    assert alone.get_or_build("a", None, lambda: dict(artifact))[member][-1] == artifact[member][-1]


def test_a_pull_from_a_folder_checks_what_it_copies(store, host, tmp_path):
    id = store.publish("a", {"x": BIG}).path("x").name
    store.push(tmp_path / "m")
    flip(file_of(tmp_path / "m", id))
    with pytest.raises(casstore.Corrupt):
        host().pull(tmp_path / "m")
    helped = host(mirrors=[store.root])
    helped.pull(tmp_path / "m")
    assert helped.verify().ok


@pytest.mark.parametrize("hint", [b"", b"garbage", "stale"])
def test_readers_probe_past_a_bad_hint(store, host, tmp_path, hint):
    for n in range(6):
        store.publish("a", {"v": n}, overwrite=True)
        store.push(tmp_path / "m", overwrite=True)
        hint = (tmp_path / "m/latest").read_bytes() if hint == "stale" else hint
    (tmp_path / "m/latest").unlink()
    (tmp_path / "m/latest").write_bytes(hint)
    assert host(mirrors=[tmp_path / "m"]).get("a")["v"] == 5


def test_a_mirrors_older_version_does_not_stand_in_for_a_damaged_one(store, host):
    store.publish("a", {"v": b"old"})
    mine = host(mirrors=[store.root])
    mine.publish("a", {"v": b"new"}, overwrite=True).path("v").unlink()
    with pytest.raises(casstore.Miss, match="damaged"):
        mine.get("a")
