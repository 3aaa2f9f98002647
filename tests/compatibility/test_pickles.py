"""What a release pickled still loads, and works."""

import io
import pickle
import typing
from pathlib import Path

import numpy as np
import pytest

import casstore

from .surface import facts, pickles, samples

FROZEN = facts.read(Path(__file__).parent / "release-0.1.0/pickles.json")


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("samples").resolve()


@pytest.fixture(scope="module")
def fresh(folder):
    """The working tree's own samples. Making them fills the store that the pickles refer to."""
    return samples.make(folder)


@pytest.fixture
def load(folder, fresh):
    return lambda label: pickles.load(FROZEN[label]["pickle"], folder)


def lost_values(label, value, folder):
    return facts.broken({label: FROZEN[label]["values"]}, {label: pickles.values(value, folder)})


@pytest.mark.parametrize("label", FROZEN)
def test_a_pickle_loads_with_its_type_and_values_and_pickles_again(label, load, fresh, folder):
    loaded = load(label)
    for value in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert type(value) is type(fresh[label])
        assert lost_values(label, value, folder) == []
        assert str(value) and repr(value)


def test_a_value_that_a_pickle_loses_is_noticed(load, folder):
    error = load("CommandFailed")
    error.returncode = 1
    assert lost_values("CommandFailed", error, folder) == ["CommandFailed: lost `$.returncode = 7`"]


def test_every_public_class_that_pickles_is_among_them():
    exported = facts.read(Path(__file__).parent / "release-0.1.0/signatures.json")["casstore"]
    classes = {name for fact in exported if (name := fact.split()[1])[0].isupper()}
    assert classes - FROZEN.keys() == {"Codec", "Progress", "Stage", "Transaction"}


@pytest.mark.parametrize("label", [label for label in FROZEN if label.startswith("Artifact")])
def test_an_artifact_reads_its_members(label, load):
    with load(label) as artifact:
        assert artifact["array"].tolist() == [0, 1, 2]
        assert (artifact["json"], artifact["texts/a.txt"]) == ({"a": 1}, b"text\n")


def test_a_store_reads_writes_and_keeps_its_settings(load):
    assert load("Store").publish("new", {"n": 1}) == load("Store that is read-only").get("new")
    with pytest.raises(casstore.ReadOnly):
        load("Store that is read-only").publish("refused", {"n": 1})
    with pytest.raises(casstore.Miss, match="building is off"):
        load("Store with every setting").get_or_build("unbuilt", {}, dict)


def test_refs_and_descriptions_find_their_artifact(load, fresh):
    store, artifact = fresh["Store"], fresh["Artifact"]
    for description in (load("Description"), load("Ref").description, load("Address").description):
        assert store.get("short", description) == artifact
    assert load("Manifest").differing(artifact.manifest) == []
    assert artifact.locate([load("Entry")]) == [str(artifact.path("array"))]


def test_decoded_values_and_files_give_their_keys(load, fresh):
    original = casstore.describe([samples.Config(), np.arange(2)])
    assert casstore.describe([load("Record"), load("Opaque")]) == original
    assert casstore.describe(load("File")) == casstore.describe(fresh["File"])


@pytest.mark.parametrize("label", [label for label in FROZEN if label.startswith("Description of")])
def test_a_description_notices_that_its_files_are_not_the_ones_it_saw(label, load):
    with pytest.raises(casstore.SourceChanged):
        load(label).check_sources()


def test_a_mirror_lists_and_an_upload_accepts_its_receipt(load):
    assert [ref.name for ref in load("Mirror").refs("short")] == ["short"]
    upload, receipt = load("Upload"), load("Receipt")
    assert upload.add(np.arange(3)) == receipt
    with pytest.raises(casstore.Conflict, match="expired"):  # It was opened in another mirror.
        upload.publish("parts", {"part": receipt})


def test_an_encoded_value_writes_its_bytes(load):
    load("Encoded").write((pieces := []).append)
    assert pieces == [b"data"]


@pytest.mark.parametrize("label", FROZEN)
def test_a_new_pickle_names_only_what_casstore_exports(label, load, fresh):
    named = set()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    for value in (fresh[label], load(label)):
        Unpickler(io.BytesIO(pickle.dumps(value))).load()
    ours = {(module, name) for module, name in named if module.startswith("casstore")}
    assert ours
    outermost = {(module, name.partition(".")[0]) for module, name in ours}
    assert outermost <= {("casstore", name) for name in casstore.__all__}


def test_the_fields_of_exported_classes_keep_their_types():
    classes = [name for name in casstore.__all__ if name[0].isupper()]
    hints = {name: typing.get_type_hints(getattr(casstore, name)) for name in classes}
    assert hints["GcReport"]["freed"] == list[casstore.Freed]
