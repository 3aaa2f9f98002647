"""Hugging Face datasets, cached and memory-mapped."""

import json
import os
import pickle
from pathlib import Path

import datasets
import pytest

import casstore
from casstore.integrations.huggingface import cached_dataset, read_dataset
from tests.support import users

from .kit import Forked, file_behind, paragraphs, run_example, snapshot

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork")

TEXTS = paragraphs()[:200]


def make():
    labels = datasets.ClassLabel(names=["even", "odd"])
    columns = {"text": TEXTS, "label": [n % 2 for n in range(len(TEXTS))]}
    return datasets.Dataset.from_dict(columns).cast_column("label", labels)


def never():
    raise AssertionError("a hit must not make the dataset")


def measure(row):
    return {"length": len(row["text"])}


def mapped_file(dataset):
    return file_behind(dataset.data.table["text"].chunk(0).buffers()[-1].address)


def test_a_dataset_is_made_once_and_comes_back_mapped(store):
    for maker in (make, never):
        dataset = cached_dataset(store, "texts", {"v": 1}, maker)
        assert (dataset.to_dict(), dataset.features) == (make().to_dict(), make().features)
        assert mapped_file(dataset).is_relative_to(store.root / "objects")


def test_stock_cannot_map_a_dataset_in_a_read_only_folder(public_path):
    make().save_to_disk(public_path / "shared")

    def transform():
        users.OUTSIDER.become()
        datasets.load_from_disk(public_path / "shared").map(measure)

    with pytest.raises(PermissionError):
        Forked(transform).result()


@pytest.mark.parametrize("user", [users.OUTSIDER, None], ids=["cannot write", "could write"])
def test_transforms_of_a_dataset_in_a_mirror_do_not_write_there(public_path, user):
    mirror = public_path / "mirror"
    cached_dataset(casstore.Store(public_path / "maker", push_to=mirror), "texts", {}, make)
    home = users.make_folder(public_path / "home", users.OUTSIDER)
    before = snapshot(mirror)

    def transform():
        if user:
            user.become()
        store = casstore.Store(home / "store", mirrors=[mirror])
        dataset = cached_dataset(store, "texts", {}, never)
        some = dataset.select(range(100)).filter(lambda row: row["label"] == 1)
        derived = [
            dataset.map(measure, num_proc=2),
            some.map(measure).sort("length"),
            dataset.shuffle(seed=0),
            dataset.train_test_split(test_size=20, seed=0)["test"],
        ]
        written = [Path(each.cache_files[-1]["filename"]) for each in derived]
        assert all(path.name.startswith("cache-") and not path.is_symlink() for path in written)
        assert all(path.is_relative_to(store.root) for path in written)
        assert not list((store.root / "objects").rglob("cache-*"))
        return mapped_file(dataset), list(derived[0]["length"]), list(map(len, derived))

    mapped, lengths, sizes = Forked(transform).result()
    assert mapped.is_relative_to(mirror)
    assert (lengths, sizes) == (list(map(len, TEXTS)), [200, 50, 200, 20])
    assert snapshot(mirror) == before


def test_a_later_process_finds_what_map_cached(store):
    def transform():
        (cached,) = cached_dataset(store, "texts", {}, make).map(measure).cache_files
        return cached["filename"], os.stat(cached["filename"]).st_mtime_ns

    assert Forked(transform).result() == Forked(transform).result()


def test_ids_and_fingerprints_follow_the_content_alone(store, tmp_path):
    def make_by_chance():
        return make().map(lambda row: row, new_fingerprint=os.urandom(8).hex())

    other = casstore.Store(tmp_path / "other")
    here, there = (cached_dataset(each, "texts", {}, make_by_chance) for each in (store, other))
    fewer = cached_dataset(store, "fewer", {}, lambda: make().select(range(10)))
    assert store.get("texts", {}).id == other.get("texts", {}).id
    assert here._fingerprint == there._fingerprint != fewer._fingerprint


def test_splits_shards_selections_and_formats_round_trip(store):
    splits = make().train_test_split(test_size=20, seed=0).with_format("numpy")
    cached = cached_dataset(store, "splits", {}, lambda: splits, max_shard_size="10KB")
    assert list(cached) == ["train", "test"]
    assert len(cached["train"].cache_files) > 1
    assert cached["train"]._fingerprint != cached["test"]._fingerprint
    for name, split in splits.items():
        assert (cached[name].to_dict(), cached[name].format) == (split.to_dict(), split.format)


def test_an_empty_dataset_round_trips(store):
    empty = cached_dataset(store, "empty", {}, lambda: make().select([]))
    assert (len(empty), empty.features) == (0, make().features)


def test_what_was_derived_survives_gc_until_the_process_ends(store):
    def use():
        derived = cached_dataset(store, "texts", {}, make).map(measure).select(range(3))
        store.remove("texts", {})
        store.gc(keep_history=0)
        return list(pickle.loads(pickle.dumps(derived))["text"])

    assert Forked(use).result() == TEXTS[:3]
    assert list(store.root.rglob("cache-*.arrow"))
    store.gc(keep_history=0)
    assert not list(store.root.rglob("*.arrow"))


def test_a_saved_folder_can_be_ingested_and_read(store, tmp_path):
    make().save_to_disk(tmp_path / "saved")
    assert read_dataset(store.ingest("saved", tmp_path / "saved")).to_dict() == make().to_dict()


def test_what_is_not_a_dataset_is_refused(store):
    with pytest.raises(casstore.InvalidInput, match="returned IterableDataset"):
        cached_dataset(store, "stream", {}, lambda: make().to_iterable_dataset())
    with pytest.raises(casstore.InvalidInput, match=r"neither state\.json"):
        read_dataset(store.publish("text", {"a": b"a"}))


def test_the_example_runs(tmp_path):
    outputs = [run_example("huggingface_dataset.py", CASSTORE_DIR=tmp_path) for _ in range(2)]
    assert ["making the dataset" in output for output in outputs] == [True, False]
    assert outputs[0].endswith(outputs[1])


@pytest.mark.parametrize("member", ["state.json", "dataset_dict.json"])
def test_a_dataset_that_names_a_file_outside_its_artifact_is_refused(store, tmp_path, member):
    make().save_to_disk(private := tmp_path / "private")
    state = json.loads((private / "state.json").read_text())
    state["_data_files"] = [{"filename": str(next(private.glob("*.arrow")))}]
    forged = {"state.json": state, "dataset_dict.json": {"splits": [str(private)]}}[member]
    members = {member: json.dumps(forged).encode(), "dataset_info.json": b"{}"}
    with pytest.raises(casstore.InvalidInput, match=r"private.*not one of its members"):
        read_dataset(store.publish("forged", members))
