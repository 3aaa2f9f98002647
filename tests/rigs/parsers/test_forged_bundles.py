"""A forged bundle is read or refused. It imports nothing, fills no memory and crashes nothing."""

import io
import os
import re
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pytest

from casstore.errors import Corrupt
from casstore.formats import bundles, forms

from . import forgery

ELSEWHERE = {"torch", "transformers", "datasets"}  # tests/integrations has these libraries


def bundle(tree, *leaves, data=b""):
    return data + bundles.dumps({"leaves": leaves, "tree": tree})


def test_the_samples_use_every_form():
    used = {*re.findall(rb'"form","([\w.]+)"', b"".join(forgery.Seeds()))}
    libraries = {forms.STANDARD, *forms._LIBRARIES.values()} - ELSEWHERE
    every = [form for library in libraries for form in forms._forms_of(library).values()]
    assert {form.name.encode() for form in every if form.join} == used


def test_no_node_in_any_place_does_harm(tally):
    done = subprocess.run(
        [sys.executable, "-m", forgery.__name__],
        env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
        capture_output=True,
        text=True,
        timeout=300,
    )
    tried = done.stdout.splitlines()
    assert done.returncode == 0, f"{tried[-1:]}\n{done.stderr[-2000:]}"
    assert len(tried) > 1000
    tally["parsers: forged bundles"] += len(tried)


def test_a_leaf_cannot_be_read_again_and_again():
    leaf = ["file", 0, 1000, {}]
    assert forgery.read_bytes(bundle(["member", 0], leaf, data=bytes(1000))) == bytes(1000)
    with pytest.raises(Corrupt, match="overlap"):
        forgery.read_bytes(bundle(["list", [["member", 0]] * 2], leaf, data=bytes(1000)))


@pytest.mark.parametrize("form", ["namespace", "arguments"])
def test_a_namespace_cannot_give_numpy_an_address(form):
    fields = ["dict", [["__array_interface__", ["dict", []]]]]
    with pytest.raises(Corrupt, match="forbidden attribute"):
        forgery.read_bytes(bundle(["form", f"python.{form}", [fields]]))


@pytest.mark.parametrize(
    "array",
    [
        pa.array(["a" * 77, "b"]),
        pa.array([[1] * 77, [2]]),
        pa.array([{"a": ["a" * 77, "b"]}]),
        pa.DictionaryArray.from_arrays(pa.array([0, 77, 78], pa.int32()), pa.array(range(79))),
    ],
    ids=["strings", "lists", "nested", "dictionary"],
)
def test_an_arrow_index_out_of_bounds_is_refused(array):
    sound, wild = (np.int32([0, middle, 78]).tobytes() for middle in (77, 2**30))
    data = forgery.packed(array)
    assert data.count(sound) == 1
    with pytest.raises(Corrupt):
        forgery.read_bytes(data.replace(sound, wild))


@pytest.mark.parametrize("version", [pa.ipc.MetadataVersion.V4, pa.ipc.MetadataVersion.V5])
def test_a_compressed_table_is_not_unpacked(version):
    table = pa.table({"a": np.zeros(1000)})
    options = pa.ipc.IpcWriteOptions(compression="zstd", metadata_version=version)
    with pa.ipc.new_stream(file := io.BytesIO(), table.schema, options=options) as stream:
        stream.write_table(table)
    data = file.getvalue()
    with pytest.raises(Corrupt, match="compressed"):
        forgery.read_bytes(bundle(["member", 0], ["arrow", 0, len(data), {}], data=data))
