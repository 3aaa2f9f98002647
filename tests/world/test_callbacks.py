"""A native library may call Python on threads of its own. What that code does is the build's."""

import _thread
import shutil
import threading
from pathlib import Path

import duckdb
import fsspec
import pyarrow.dataset
import pytest
from pyarrow.fs import FSSpecHandler, PyFileSystem

pytestmark = pytest.mark.usefixtures("here")

ROW_GROUP = 122_880  # DuckDB gives each to a thread


def test_a_file_that_a_function_in_a_query_reads_counts(store):
    def number_in(name: str) -> int:
        return int(Path(name).read_text())

    @store.cached(strict=True)
    def total():
        database = duckdb.connect(config={"threads": 4})
        database.create_function("number_in", number_in, side_effects=True)
        database.execute(f"create table t as select range as n from range({8 * ROW_GROUP})")
        query = f"select sum(number_in((n // {ROW_GROUP})::text)) from t where n % {ROW_GROUP} = 0"
        return database.execute(query).fetchone()[0]

    for name in range(8):
        Path(str(name)).write_text("1")
    assert total() == 8
    for name in range(8):
        assert total.explain().hit
        Path(str(name)).write_text("2")
        assert total() == 9 + name


def test_what_arrow_writes_through_a_python_filesystem_is_restored(store):
    @store.cached(strict=True)
    def write():
        table = pyarrow.table({"part": [1, 2], "v": [3, 4]})
        files = PyFileSystem(FSSpecHandler(fsspec.filesystem("file")))
        pyarrow.dataset.write_dataset(
            table, "out", format="parquet", partitioning=["part"], filesystem=files
        )

    write()
    shutil.rmtree("out")
    assert write.explain().hit
    write()
    assert sorted(pyarrow.dataset.dataset("out").to_table()["v"].to_pylist()) == [3, 4]


def test_a_web_servers_thread_has_no_part_in_a_build(store):
    begun, done = threading.Event(), threading.Event()

    def application(environ, start_response):
        begun.wait(30)
        Path("upload").write_text("a")
        done.set()

    @store.cached(strict=True)
    def pure():
        begun.set()
        return done.wait(30)

    _thread.start_new_thread(application, ({}, None))
    assert pure()
    Path("upload").write_text("b")
    assert pure.explain().hit and pure()
    assert Path("upload").read_text() == "b"
