"""A folder's files are mapped in place, so they can be written to, as a store's can."""

import os

import pytest

import casstore
from tests.kit import fingerprint, flip, never, objects, overwrite
from tests.local.test_seals import LARGE, LONG_AGO, SIZES, SMALL, read_by_a_hit


@pytest.mark.parametrize("role", ["mirror", "shared root"])
@SIZES
def test_a_build_heals_an_object_that_was_written_to(tmp_path, role, array):
    def host(name):
        if role == "mirror":
            return casstore.Store(tmp_path / name, push_to=tmp_path / "team")
        return casstore.Store(tmp_path / "team", shared=True)

    host("first").publish("a", {"x": array})
    overwrite(host("second").get("a").path("x"))
    with pytest.raises(casstore.Miss, match="was written to"):
        host("third").get("a")
    assert host("third").get_or_build("a", None, lambda: {"x": array})["x"][-1] == array[-1]
    assert host("fourth").get_or_build("a", None, never)["x"][-1] == array[-1]


def test_a_small_artifact_that_was_damaged_on_its_way_is_a_miss(store, tmp_path):
    store.publish("a", {"x": SMALL})
    store.push(tmp_path / "team")
    flip(max(objects(tmp_path / "team"), key=os.path.getsize))
    with pytest.raises(casstore.Miss):
        casstore.Store(tmp_path / "reader", mirrors=tmp_path / "team").get("a")


def test_a_large_array_is_mapped_unread_once_it_is_pushed_or_repaired(store, tmp_path):
    store.publish("a", {"x": LARGE})
    store.push(team := tmp_path / "team")
    reader = {"root": tmp_path / "reader", "mirrors": team}
    assert read_by_a_hit(**reader) == 0
    for seconds, is_repaired in ((0, False), (1, True)):
        os.utime(max(objects(team), key=os.path.getsize), (0, LONG_AGO[1] + seconds))
        if is_repaired:
            assert casstore.Mirror(team).verify(repair=True).ok
        before = fingerprint(team)
        assert [read_by_a_hit(**reader) for _ in range(2)] == [0 if is_repaired else 16, 0]
        assert fingerprint(team) == before
