import concurrent.futures
import io
import mmap
import multiprocessing
import operator
import pathlib
import pickle

import ml_dtypes
import numpy as np
import pytest
from blake3 import blake3
from hypothesis import HealthCheck, given, settings
from hypothesis.extra import numpy as arrays

import casstore
from tests.kit import python, truncate

PADDED = np.dtype([("a", "u1"), ("b", "<f8")], align=True)
ARRAYS = {
    "fortran": np.asfortranarray(np.arange(24).reshape(2, 3, 4)),
    "strided": np.arange(100).reshape(10, 10)[::-3, 1::2],
    "large strided": np.arange(6_000_000).reshape(2, -1)[:, ::2],
    "broadcast": np.broadcast_to(np.arange(3), (4, 3)),
    "big-endian": np.arange(5, dtype=">i4"),
    "0-d": np.array(3.5),
    "empty": np.zeros((0, 3)),
    "datetime": np.array(["2026-01-01", "NaT"], "datetime64[ms]"),
    "strings": np.array(["é", "日本語"]),
    "long double": np.array([1.5], np.longdouble),
    "non-ASCII fields": np.array([(1, [2, 3])], [("größe", "i2"), ("名", "f4", (2,))]),
    "titled and nested": np.ones(2, [(("title", "x"), [("y", "u1")])]),
    "padded": np.ones(3, PADDED),
}


@pytest.mark.parametrize("name", ARRAYS)
def test_arrays_round_trip_and_numpy_opens_the_file(store, name):
    array = ARRAYS[name]
    artifact = store.publish("a", {"x": array})
    for found in (store.get("a")["x"], np.load(artifact.path("x"))):
        np.testing.assert_array_equal(found, array, strict=True)
    assert artifact["x"].flags.f_contiguous or name != "fortran"


@settings(max_examples=60, suppress_health_check=list(HealthCheck))
@given(
    arrays.arrays(
        arrays.nested_dtypes(max_itemsize=64), arrays.array_shapes(min_dims=0, min_side=0)
    )
)
def test_any_array_round_trips(store, array):
    found = store.publish("a", {"x": array}, overwrite=True)["x"]
    assert (found.dtype, found.shape, found.tobytes()) == (
        array.dtype,
        array.shape,
        array.tobytes(),
    )


def test_arrays_are_read_only_maps_of_the_object(store):
    artifact = store.publish("a", {"x": np.arange(10)})
    base = array = artifact["x"]
    while isinstance(base, np.ndarray):
        base = base.base
    assert isinstance(base, mmap.mmap)
    with pytest.raises(ValueError, match="WRITEABLE"):
        array.setflags(write=True)


@pytest.mark.parametrize("size", [10, 3_000_000])
def test_an_object_is_named_by_the_blake3_of_its_bytes(store, size):
    path = store.publish("a", {"x": np.arange(size)}).path("x")
    assert path.name == blake3(path.read_bytes()).hexdigest()


def test_padding_bytes_do_not_change_the_id(store):
    clean, dirty = np.zeros(4, PADDED), np.frombuffer(bytearray(b"\xff" * 64), PADDED)
    dirty["a"], dirty["b"] = 0, 0
    with store.stage() as stage:
        stage.array("x", 4, PADDED).view("u1")[:] = dirty.view("u1")
        staged = stage.publish("c")
    assert store.publish("a", {"x": clean}).id == store.publish("b", {"x": dirty}).id == staged.id
    assert b"\xff" in dirty.tobytes()


@pytest.mark.parametrize(
    ("array", "word"),
    [
        (np.ones(2, ml_dtypes.bfloat16), "bfloat16"),
        (np.ones(2, ml_dtypes.float8_e5m2), "float8"),
        (np.ones(2, [("a", "i4"), ("b", "i4")])[["b", "a"]], "out of order"),
    ],
)
def test_what_would_change_silently_is_refused_by_name(store, array, word):
    with pytest.raises(casstore.InvalidInput, match=f"'weights'.*{word}"):
        store.publish("a", {"weights": array})


def npy(array):
    np.save(buffer := io.BytesIO(), array)
    return buffer.getvalue()


def test_any_npy_member_reads_as_an_array(store, tmp_path):
    (tmp_path / "x.npy").write_bytes(data := npy(np.arange(5)))
    artifact = store.publish("a", {"path": tmp_path / "x.npy", "bytes.npy": data, "plain": data})
    assert artifact["path"].tolist() == artifact["bytes.npy"].tolist() == [0, 1, 2, 3, 4]
    assert artifact["plain"] == artifact.path("path").read_bytes() == data


def test_a_pickled_npy_stays_bytes(store):
    data = npy(np.array([{}], object))
    assert store.publish("a", {"x.npy": data})["x.npy"] == data


@pytest.mark.parametrize("kept", [0, 3, 40, 130, -1])
def test_a_truncated_npy_is_refused_on_the_way_in(store, tmp_path, kept):
    (tmp_path / "cut.npy").write_bytes(npy(np.arange(100))[:kept])
    with pytest.raises(casstore.InvalidInput, match=r"cut\.npy is a truncated"):
        store.ingest("a", tmp_path / "cut.npy")
    assert store.refs() == []


def test_a_truncated_array_is_a_miss_on_the_way_out_and_never_a_crash(store):
    opened = store.publish("a", {"x": np.arange(100_000)})
    truncate(opened.path("x"))
    with pytest.raises(casstore.Miss, match=r"'x'.*bytes"):
        store.get("a")
    with pytest.raises(casstore.Corrupt):
        opened["x"]


def test_an_artifact_travels_to_a_spawned_worker_by_reference(store):
    artifact = store.publish("a", {"x": np.arange(1_000_000), "n": 7}, {"long": "x" * 10_000})
    assert len(pickle.dumps(artifact)) < 600
    with concurrent.futures.ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(operator.getitem, artifact, "n").result() == 7
        assert pool.submit(getattr, artifact, "description").result() == {"long": "x" * 10_000}


def test_5000_artifacts_stay_open_with_1024_descriptors(tmp_path):
    code = """
        import resource
        resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
        store = casstore.Store(sys.argv[1], durable=False)
        with store.transaction() as transaction:
            for n in range(5000):
                transaction.publish(f"a{n}", {"x": np.array([n])})
        opened = [store.get(f"a{n}") for n in range(5000)]
        print(sum(array[0] for array in [artifact["x"] for artifact in opened]))
    """
    assert python(code, tmp_path) == str(sum(range(5000)))


def test_every_array_of_a_large_artifact_can_be_held_without_a_map_for_each(tmp_path):
    store = casstore.Store(tmp_path / "store", durable=False)
    artifact = store.publish("a", {f"{n:05}": np.array([n % 50]) for n in range(6000)})
    maps = pathlib.Path("/proc/self/maps")
    before, arrays = maps.read_text().count("\n"), list(artifact.values())
    assert maps.read_text().count("\n") < before + 100
    assert [int(each[0]) for each in arrays] == [n % 50 for n in range(6000)]
    assert not arrays[0].flags.writeable


def test_a_file_from_python_2_is_an_array(store, tmp_path):
    header = b"{'descr': [('1L', '<i8')], 'fortran_order': False, 'shape': (3L,), }".ljust(117)
    data = b"\x93NUMPY\x01\x00\x76\x00" + header + b"\n" + np.arange(3).tobytes()
    (tmp_path / "old.npy").write_bytes(data)
    assert store.ingest("old", tmp_path / "old.npy")["old.npy"]["1L"].tolist() == [0, 1, 2]
