import fractions
import pathlib

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest

import casstore
from tests.kit import python


def test_json_values_and_bytes_round_trip(store):
    members = {
        "none": None,
        "n": 2**80,
        "s": "é\udc80",
        "d": {"a": [1.5, True]},
        "b": b"\0",
        "e": b"",
    }
    assert dict(store.publish("a", members, meta={"k": [1]})) == members
    assert store.get("a").meta == {"k": [1]}


@pytest.mark.parametrize("value", [object(), {"a": [print]}, casstore.Secret("a")])
def test_what_has_no_stored_form_is_refused_by_name(store, value):
    with pytest.raises(casstore.InvalidInput, match="'config'"):
        store.publish("a", {"config": value})


def test_an_arrow_table_is_a_mapped_ipc_stream(store):
    table = pa.table({"n": np.arange(300_000), "s": ["é", None, "x"] * 100_000})
    artifact = store.publish("a", {"t": table})
    allocated = pa.total_allocated_bytes()
    found = artifact["t"]
    assert pa.total_allocated_bytes() == allocated
    assert found.equals(table)
    assert pa.ipc.open_stream(artifact.open("t")).read_all().equals(table)


def test_a_frame_keeps_its_index_and_dtypes(store):
    frame = pd.DataFrame(
        {"n": [1, 2], "c": pd.Categorical(["a", "b"]), "t": pd.to_datetime(["2026-01-01", None])},
        index=pd.Index(["x", "y"], name="id"),
    )
    pd.testing.assert_frame_equal(store.publish("a", {"f": frame})["f"], frame)
    assert casstore.describe(frame).key != casstore.describe(frame.assign(n=[1, 3])).key


def test_integers_beside_nulls_stay_exact_and_no_library_version_is_stored(store):
    artifact = store.publish("a", {"f": pd.DataFrame({"n": [2**53 + 1, None]}, dtype=object)})
    assert artifact["f"]["n"].tolist() == [2**53 + 1, None]
    assert pd.__version__.encode() not in artifact.path("f").read_bytes()


@pytest.mark.parametrize("column", [[1, "a"], ["a", b"b"], [{"x": 1}, {"y": 2}], [2**70]])
def test_a_frame_that_arrow_would_change_is_kept_as_it_is(store, column):
    artifact = store.publish("a", {"f": pd.DataFrame({"mixed": column})})
    assert artifact["f"]["mixed"].tolist() == column


class Ratio(fractions.Fraction):
    pass


class RatioCodec:
    kind = "tests.ratio"

    def accepts(self, value):
        return isinstance(value, Ratio)

    def encode(self, value):
        return casstore.Encoded(lambda emit: emit(str(value).encode()), {})

    def decode(self, path, size, attributes):
        return Ratio(pathlib.Path(path).read_text())


def test_a_registered_kind_round_trips_and_reads_as_bytes_elsewhere(store):
    casstore.register_codec(RatioCodec())
    assert store.publish("a", {"r": Ratio(1, 3)})["r"] == Ratio(1, 3)
    assert python("print(casstore.Store(sys.argv[1]).get('a')['r'])", store.root) == "b'1/3'"
