"""A store that lies inside a source is no part of it."""

import os

import pytest

import casstore
from tests.kit import never


@pytest.fixture(params=["local", "shared", "pushing"])
def store(request, tmp_path, monkeypatch):
    (tmp_path / "project").mkdir()
    (tmp_path / "project/text").write_text("text")
    monkeypatch.chdir(tmp_path / "project")
    monkeypatch.setenv("CASSTORE_SCRATCH", "scratch")
    options = {"shared": {"shared": True}, "pushing": {"push_to": "team"}}
    store = casstore.Store("cache", **options.get(request.param, {}))
    store.publish("earlier", {"v": 1})
    return store


def test_it_is_left_out_however_the_folder_is_published(store):
    folder = store.root.parent
    with store.transaction() as transaction:
        transaction.publish("transaction", {"all": folder})
    with store.stage() as stage:
        stage.add("all", folder)
        stage.publish("stage")
    store.publish("publish", {"all": folder})
    store.get_or_build("build", None, lambda: {"all": folder})
    for name in ("transaction", "stage", "publish", "build"):
        assert list(store.get(name)) == ["all/text"]
    assert list(store.ingest("ingest", folder)) == ["text"]


def test_describe_and_the_store_give_a_folder_one_key(store):
    described = casstore.describe(casstore.File("."))
    assert store.get_or_build("a", described, lambda: {"v": 1}).key == described.key
    assert store.get_or_build("a", casstore.File("."), never)["v"] == 1
    assert casstore.describe(casstore.File(".")) == described


def test_ingest_keeps_other_stores_and_files_that_only_have_the_name(store):
    casstore.Store("other")
    (store.root.parent / "notes").mkdir()
    before = casstore.describe(casstore.File("."))
    (store.root.parent / "notes/casstore.json").write_text("{}")
    assert {"other/casstore.json", "notes/casstore.json"} < set(store.ingest("a", "."))
    assert casstore.describe(casstore.File(".")) != before


@pytest.mark.parametrize("text", ['{"format": 2}', '{"requires": ["numpy"]}'])
def test_a_folder_whose_own_file_looks_like_a_newer_format_counts_in_the_key(tmp_path, text):
    notes = tmp_path / "data/notes"
    notes.mkdir(parents=True)
    (notes / "casstore.json").write_text(text)
    before = casstore.describe(casstore.File(notes.parent))
    (notes / "more").touch()
    assert casstore.describe(casstore.File(notes.parent)) != before


def test_a_folder_named_like_the_format_file_leaks_no_descriptor(tmp_path):
    (tmp_path / "data/notes/casstore.json").mkdir(parents=True)
    first, before = casstore.describe(casstore.File(tmp_path / "data")), os.listdir("/dev/fd")
    assert casstore.describe(casstore.File(tmp_path / "data")) == first
    assert len(os.listdir("/dev/fd")) <= len(before)


def test_it_is_left_out_without_its_format_file(store):
    (store.root / "casstore.json").unlink()
    assert list(store.ingest("a", ".")) == ["text"]


def test_a_mirror_that_is_still_an_empty_folder_is_left_out(tmp_path):
    (tmp_path / "data/team").mkdir(parents=True)
    store = casstore.Store(tmp_path / "own", push_to=tmp_path / "data/team")
    assert store.ingest("a", tmp_path / "data") == store.ingest("a", tmp_path / "data")
