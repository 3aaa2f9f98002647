"""Real libraries read `casstore://` URLs, and a cached function depends on what they read."""

import ctypes
import io
import multiprocessing
import pickle
import sys
import tempfile

import duckdb
import fsspec
import numpy as np
import pandas as pd
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest
import xarray as xr
import zarr

import casstore
from tests.kit import Tally

pytestmark = [
    pytest.mark.usefixtures("here"),
    pytest.mark.filterwarnings("ignore:Consolidated metadata"),
]

BUILDS = Tally()


@pytest.fixture(autouse=True)
def default(tmp_path, monkeypatch):
    BUILDS.clear()
    monkeypatch.setenv("CASSTORE_DIR", str(tmp_path / "default"))
    return casstore.Store()


@pytest.fixture
def fs(default):
    return fsspec.filesystem("casstore")


def publish(store, value, name="team/data"):
    """Each reader below finds numbers in this that add up to twice the value."""
    frame = pd.DataFrame({"v": [value]})
    members = {f"rows/{at}.parquet": frame.to_parquet() for at in range(2)}
    members["rows.csv"] = pd.concat([frame, frame]).to_csv().encode()
    with tempfile.TemporaryDirectory() as folder:
        cube = xr.Dataset({"v": ("x", [value, 0, value])})
        cube.to_zarr(folder, encoding={"v": {"chunks": 1}})  # which leaves the zero's chunk out
        files = fsspec.get_mapper(folder)
        members |= {f"cube.zarr/{each}": files[each] for each in files}
    store.publish(name, members, overwrite=True)


def with_duckdb(url):
    with duckdb.connect(config={"autoinstall_known_extensions": False, "threads": 4}) as database:
        database.register_filesystem(fsspec.filesystem("casstore"))
        return database.sql(f"select sum(v) from '{url}/rows/*.parquet'").fetchall()[0][0]


def with_arrow(url):
    path = f"{url}/rows".removeprefix("casstore://")
    dataset = pyarrow.dataset.dataset(path, filesystem=fsspec.filesystem("casstore"))
    return sum(dataset.to_table()["v"].to_pylist())


def with_a_glob(url):
    with fsspec.open_files(f"{url}/**/*.parquet") as files:
        return sum(pd.read_parquet(each).v[0] for each in files)


READERS = {
    "pandas, CSV": lambda url: pd.read_csv(f"{url}/rows.csv").v.sum(),
    "pandas, Parquet": lambda url: pd.read_parquet(f"{url}/rows").v.sum(),
    "pyarrow, by URL": lambda url: (
        2 * pq.read_table(f"fsspec+{url}/rows/0.parquet")["v"][0].as_py()
    ),
    "pyarrow": with_arrow,
    "DuckDB": with_duckdb,
    "zarr": lambda url: zarr.open_array(f"{url}/cube.zarr/v", mode="r")[:].sum(),
    "xarray": lambda url: xr.open_zarr(f"{url}/cube.zarr", chunks=None).v.values.sum(),
    "fsspec": with_a_glob,
}


def counted(store, read):
    @store.cached("total", strict=True)
    def total(url):
        BUILDS.append(url)
        return int(read(url))

    return total


@pytest.mark.parametrize("reader", READERS)
def test_a_library_reads_a_ref_which_is_then_a_dependency(default, reader):
    total = counted(default, READERS[reader])
    for builds, value in enumerate((1, 2), 1):
        publish(default, value)
        assert total("casstore://team/data") == 2 * value
        default.publish("team/other", {"v": value}, overwrite=True)
        assert total("casstore://team/data") == 2 * value and len(BUILDS) == builds


@pytest.mark.parametrize("reader", ["pyarrow", "DuckDB", "zarr"])
def test_so_it_does_from_a_mirror_for_a_function_of_another_store(
    store, nginx, tmp_path, monkeypatch, reader
):
    theirs = casstore.Store(tmp_path / "theirs", push_to=nginx.folder)
    monkeypatch.setenv("CASSTORE_MIRRORS", nginx.url)
    total = counted(store, READERS[reader])
    for builds, value in enumerate((1, 2), 1):
        publish(theirs, value)
        assert [total("casstore://team/data") for _ in range(2)] == [2 * value] * 2
        assert len(BUILDS) == builds


def test_a_dataset_that_is_open_already_counts(default, fs, s3, tmp_path, monkeypatch):
    theirs = casstore.Store(tmp_path / "theirs", push_to=s3.url)
    monkeypatch.setenv("CASSTORE_MIRRORS", s3.url)
    publish(theirs, 1)
    opened = pyarrow.dataset.dataset("team/data/rows", filesystem=fsspec.filesystem("casstore"))

    @default.cached(strict=True, ignore=["dataset"])
    def total(dataset):
        return sum(dataset.to_table()["v"].to_pylist())

    assert total(opened) == 2 and total.explain(opened).hit
    publish(theirs, 2)
    assert "the ref team/data" in str(total.explain(opened)) and total(opened) == 4


def on_a_native_thread(function):
    """No library leaves every read to its own threads, so this does."""
    found, libc, thread = [], ctypes.CDLL(None), ctypes.c_ulong()
    start = ctypes.CFUNCTYPE(None, ctypes.c_void_p)(lambda _: found.append(function()))
    assert libc.pthread_create(ctypes.byref(thread), None, start, None) == 0
    libc.pthread_join(thread, None)
    return found[0]


def test_what_a_native_thread_reads_counts(store, nginx, tmp_path, monkeypatch):
    theirs = casstore.Store(tmp_path / "theirs", push_to=nginx.folder)
    monkeypatch.setenv("CASSTORE_MIRRORS", nginx.url)

    @store.cached(strict=True)
    def read():
        fs = fsspec.filesystem("casstore")
        return on_a_native_thread(lambda: fs.cat_file("a/v"))

    for value in (b"old", b"new"):
        theirs.publish("a", {"v": value}, overwrite=True)
        assert read() == value and read.explain().hit


def test_a_long_lived_filesystem_sees_an_overwrite_and_an_open_file_does_not(default, fs):
    read = default.cached("read", strict=True)(lambda: fs.cat_file("a/v"))
    default.publish("a", {"v": b"old"})
    with fs.open("a/v") as file:
        assert read() == b"old" and read.explain().hit
        default.publish("a", {"v": b"new"}, overwrite=True)
        assert (read(), file.read()) == (b"new", b"old")


def test_a_long_lived_duckdb_sees_an_overwrite(default, fs):
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.register_filesystem(fs)
        for value in (1, 2):
            publish(default, value)
            query = "select v from 'casstore://team/data/rows/0.parquet'"
            assert database.sql(query).fetchall() == [(value,)]


def test_a_glob_over_names_is_a_dependency(default, fs):
    found = default.cached("found", strict=True)(lambda: fs.glob("casstore://days/*/v"))
    assert found() == []
    for day in ("1", "2"):
        default.publish(f"days/{day}", {"v": b"", "other": b""})
        assert not found.explain().hit and found()[-1] == f"days/{day}/v"
    default.publish("elsewhere", {})
    assert found.explain().hit


def test_an_absent_ref_is_a_dependency(default, fs):
    exists = default.cached("exists", strict=True)(lambda: fs.exists("a/b/v"))
    assert not exists() and exists.explain().hit
    default.publish("a/b", {"v": b""}, {"seed": 1})
    assert exists() and exists.explain().hit
    default.publish("a/b", {"v": b""}, {"seed": 2})
    with pytest.raises(casstore.InvalidInput, match="could be in 2 refs"):
        exists()


def test_a_teammate_hits_who_has_the_ref_in_a_mirror_only(default, tmp_path, monkeypatch):
    publish(default, 1)
    assert counted(default, READERS["zarr"])("casstore://team/data") == 2
    default.push(tmp_path / "team")
    monkeypatch.setenv("CASSTORE_DIR", str(tmp_path / "teammate"))
    monkeypatch.setenv("CASSTORE_MIRRORS", str(tmp_path / "team"))
    assert counted(casstore.Store(), READERS["zarr"]).explain("casstore://team/data").hit


def read_bytes(url):
    with fsspec.open(url) as file:
        return file.read()


@pytest.mark.filterwarnings("ignore:.*fork")
def test_what_a_worker_or_a_command_reads_counts_too(default):
    @default.cached(strict=True)
    def in_a_worker():
        with multiprocessing.get_context("fork").Pool(1) as pool:
            return pool.apply(read_bytes, ["casstore://a/v"])

    script = "import fsspec, sys; fsspec.filesystem('casstore').get_file('a/v', sys.argv[1])"
    command = ["sh", "-c", '"$0" -c "$1" "$CASSTORE_OUT/v"', sys.executable, script]
    for value in (b"old", b"new"):
        default.publish("a", {"v": value}, overwrite=True)
        assert in_a_worker() == default.run("copy", command)["v"] == value
        assert in_a_worker.explain().hit
        assert casstore.Store(no_build=True).run("copy", command)["v"] == value


@pytest.mark.parametrize("reader", ["pandas", "DuckDB"])
def test_only_the_ranges_that_are_read_are_fetched(
    nginx, start_proxy, tmp_path, monkeypatch, reader
):
    frame = pd.DataFrame(np.random.default_rng(0).random((100_000, 16))).add_prefix("c")
    data = frame.to_parquet()
    casstore.Store(tmp_path / "theirs", push_to=nginx.folder).publish("a", {"t.parquet": data})
    monkeypatch.setenv("CASSTORE_MIRRORS", (proxy := start_proxy(nginx.url)).url)
    if reader == "pandas":
        found = pd.read_parquet("casstore://a/t.parquet", columns=["c7"]).c7.max()
    else:
        with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
            database.register_filesystem(fsspec.filesystem("casstore"))
            [(found,)] = database.sql("select max(c7) from 'casstore://a/t.parquet'").fetchall()
    assert found == frame.c7.max() and proxy.bytes_down < len(data) / 4


def test_if_two_refs_fit_it_says_so_and_a_key_chooses(default, fs):
    outer = default.publish("a", {"b/v": b"outer", "b/own": b"own", "x@2.png": b"at"})
    inner = default.publish("a/b", {"v": b"inner"})
    with pytest.raises(casstore.InvalidInput, match=f"a@{outer.key[:8]}, a/b@{inner.key[:8]}"):
        pd.read_csv("casstore://a/b/v")
    paths = [f"a@{outer.key[:4]}/b/v", f"a/b@{inner.key[:4]}/v", "a/b/own", "a/x@2.png"]
    assert list(map(fs.cat_file, paths)) == [b"outer", b"inner", b"own", b"at"]


def test_it_lists_names_members_and_folders(default, fs):
    default.publish("p/a", {"d/x": b"123", "d.txt": b"", "e": np.arange(3)})
    seeds = [default.publish("p/b", {"v": b""}, {"seed": n}).key[:8] for n in range(2)]
    assert fs.ls("casstore://", detail=False) == ["p"]
    assert fs.find("p") == ["p/a/d.txt", "p/a/d/x", "p/a/e", *(f"p/b@{k}/v" for k in sorted(seeds))]
    assert fs.ls("p/a/d", detail=False) == fs.ls("p/a/d/x", detail=False) == ["p/a/d/x"]
    assert (fs.size("p/a/d/x"), fs.cat_file("p/a/d/x", -2)) == (3, b"23")
    assert np.load(io.BytesIO(pickle.loads(pickle.dumps(fs)).cat_file("p/a/e")))[2] == 2
    for path, error in (("p/a/d", IsADirectoryError), ("p/a/y", FileNotFoundError)):
        with pytest.raises(error):
            fs.open(path)


def test_it_is_read_only(default, fs):
    default.publish("a", {"v": b"1"})
    for write in (lambda: pd.DataFrame().to_csv("casstore://a/v"), lambda: fs.rm("a/v")):
        with pytest.raises(PermissionError, match="read-only"):
            write()
    assert fs.cat_file("a/v") == b"1"


def test_an_untrusted_ref_is_an_error_and_not_an_empty_dataset(tmp_path, monkeypatch):
    casstore.Store(tmp_path / "theirs", push_to=tmp_path / "team").publish("a", {"v": b""})
    (tmp_path / "allowed").touch()
    monkeypatch.setenv("CASSTORE_MIRRORS", str(tmp_path / "team"))
    monkeypatch.setenv("CASSTORE_TRUST", str(tmp_path / "allowed"))
    with pytest.raises(OSError, match="not trusted"):
        fsspec.filesystem("casstore").glob("a/*")


def test_what_the_store_has_is_read_while_its_mirror_is_down(default, monkeypatch):
    default.publish("a/b", {"v": b"1"})
    monkeypatch.setenv("CASSTORE_MIRRORS", "http://127.0.0.1:9/down")
    assert read_bytes("casstore://a/b/v") == b"1"
