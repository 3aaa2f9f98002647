"""What a release pickled still loads, and works on the stores that it pickled them from."""

import io
import json
import pickle
import tomllib
import typing

import numpy as np
import pytest

import casstore

from . import pickles, releases, samples


@pytest.fixture(scope="module", params=releases.RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


@pytest.fixture(scope="module")
def fresh(tmp_path_factory):
    """The working tree's own samples."""
    return samples.make(tmp_path_factory.mktemp("fresh").resolve())


@pytest.fixture
def folder(release, tmp_path):
    releases.extract(release / "stored.tar.xz", tmp_path, "samples")
    return tmp_path.resolve() / "samples"


@pytest.fixture
def frozen(folder):
    return json.loads((folder / "pickles.json").read_text())


@pytest.fixture
def load(folder, frozen):
    return lambda label: pickles.load(frozen[label]["pickle"], folder)


@pytest.fixture
def attributes(release):
    return tomllib.loads((release / "reference.toml").read_text())["attributes"]


def test_each_pickle_loads_with_its_type_and_values_and_pickles_again(
    frozen, load, attributes, folder
):
    for label in frozen:
        loaded = load(label)
        for value in (loaded, pickle.loads(pickle.dumps(loaded))):
            assert type(value) is getattr(casstore, label.split()[0])
            assert pickles.values(value, attributes, folder) == frozen[label]["values"], label
            assert str(value) and repr(value)


def test_new_objects_have_the_documented_attributes(fresh, attributes):
    lacking = {
        f"{kind}.{name}"
        for kind, names in attributes.items()
        for name in names.split()
        if not hasattr(fresh[kind], name)
    }
    assert lacking == set()


@pytest.mark.parametrize("how", ["", " with a long description", " opened by id"])
def test_an_artifact_reads_its_members(how, load):
    with load(f"Artifact{how}") as artifact:
        assert artifact["array"].tolist() == [0, 1, 2]
        assert (artifact["json"], artifact["texts/a.txt"]) == ({"a": 1}, b"text\n")


def test_a_store_reads_writes_and_keeps_its_settings(load):
    assert load("Store").publish("new", {"n": 1}) == load("Store that is read-only").get("new")
    with pytest.raises(casstore.ReadOnly):
        load("Store that is read-only").publish("refused", {"n": 1})
    with pytest.raises(casstore.Miss, match="building is off"):
        load("Store with every setting").get_or_build("unbuilt", {}, dict)


def test_results_and_lazy_arrays_read_their_rows(load):
    assert [each.tolist() for each in load("Results")] == [[0], [0, 2]]
    assert load("Concatenated")[1:].tolist() == [0, 2]
    assert load("LazyArray")[1:].tolist() == [1, 2]


def test_refs_and_descriptions_find_their_artifact(load):
    store, artifact = load("Store"), load("Artifact")
    for description in (load("Description"), load("Ref").description, load("Address").description):
        assert store.get("short", description) == artifact
    assert load("Manifest").differing(artifact.manifest) == []
    assert artifact.locate([load("Entry")]) == [str(artifact.path("array"))]


def test_decoded_values_and_files_give_their_keys(load, folder):
    original = casstore.describe([samples.Config(), np.arange(2)])
    assert casstore.describe([load("Record"), load("Opaque")]) == original
    assert casstore.describe(load("File")) == casstore.describe(
        casstore.File(folder / "texts/a.txt", by="stat")
    )


def test_a_description_notices_that_its_files_are_not_the_ones_it_saw(frozen, load, folder):
    (folder / "texts/a.txt").write_text("changed")
    for label in [label for label in frozen if label.startswith("Description of")]:
        with pytest.raises(casstore.SourceChanged):
            load(label).check_sources()


def test_a_mirror_lists_and_an_upload_accepts_its_receipt(load):
    assert [ref.name for ref in load("Mirror").refs("short")] == ["short"]
    upload, receipt = load("Upload"), load("Receipt")
    assert upload.add(np.arange(3)) == receipt


def test_an_encoded_value_writes_its_bytes(load):
    load("Encoded").write((pieces := []).append)
    assert pieces == [b"data"]


def test_a_new_pickle_names_only_what_casstore_exports(frozen, load, fresh):
    named = set()

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            named.add((module, name))
            return super().find_class(module, name)

    for value in (*fresh.values(), *map(load, frozen)):
        Unpickler(io.BytesIO(pickle.dumps(value))).load()
    ours = {(module, name) for module, name in named if module.startswith("casstore")}
    assert ours
    outermost = {(module, name.partition(".")[0]) for module, name in ours}
    assert outermost <= {("casstore", name) for name in casstore.__all__}


def test_the_fields_of_exported_classes_keep_their_types():
    classes = [name for name in casstore.__all__ if name[0].isupper()]
    hints = {name: typing.get_type_hints(getattr(casstore, name)) for name in classes}
    assert hints["GcReport"]["freed"] == list[casstore.Freed]
