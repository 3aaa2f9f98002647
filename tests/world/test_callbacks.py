"""Python code that a native library's thread or an older event loop runs for a build."""

import _thread
import asyncio
import shutil
import threading
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import duckdb
import fsspec
import pyarrow.dataset
import pytest
import uvloop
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


def export(value):
    pyarrow.dataset.write_dataset(
        pyarrow.table({"v": [value]}),
        "out",
        format="parquet",
        filesystem=PyFileSystem(FSSpecHandler(fsspec.filesystem("file"))),
        existing_data_behavior="overwrite_or_ignore",
    )


def exported():
    return pyarrow.dataset.dataset("out").to_table()["v"].to_pylist()


def test_a_build_whose_callback_has_written_is_not_reused(store, warnings):
    cached = store.cached(export)
    cached(1)
    assert "out/part-0.parquet" in warnings()[0]
    shutil.rmtree("out")
    cached(1)
    assert exported() == [1]


def test_a_hit_restores_nothing_that_anothers_callback_wrote(store):
    begun, done = threading.Event(), threading.Event()

    def bystander():
        begun.wait(30)
        export(1)
        done.set()

    @store.cached
    def pure():
        begun.set()
        return done.wait(30)

    (thread := threading.Thread(target=bystander)).start()
    assert pure()
    thread.join()
    export(2)
    assert pure() and exported() == [2]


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


def copy(name):
    Path(f"{name}.out").write_text(text := Path(name).read_text())
    return text


def as_a_task(loop, name):
    async def task():
        return copy(name)

    return asyncio.run_coroutine_threadsafe(task(), loop).result()


def as_a_callback(loop, name):
    reply = Future()
    loop.call_soon_threadsafe(lambda: reply.set_result(copy(name)))
    return reply.result()


@pytest.mark.parametrize("is_pooled", [False, True])
@pytest.mark.parametrize(
    ("library", "send"), [(asyncio, as_a_task), (asyncio, as_a_callback), (uvloop, as_a_task)]
)
def test_what_each_build_sends_to_an_older_event_loop_counts(store, library, send, is_pooled):
    @store.cached(strict=True, ignore=["loop"])
    def copied(loop, name):
        with ThreadPoolExecutor(1) as pool:
            return pool.submit(send, loop, name).result() if is_pooled else send(loop, name)

    loop = library.new_event_loop()
    (thread := threading.Thread(target=loop.run_forever)).start()
    try:
        for name in "ab":
            for text in ("old", "new"):
                Path(name).write_text(text)
                assert copied(loop, name) == text
            Path(f"{name}.out").unlink()
            assert copied.explain(loop, name).hit and copied(loop, name) == "new"
            assert Path(f"{name}.out").read_text() == "new"
    finally:
        loop.call_soon_threadsafe(loop.stop)
        thread.join()
        loop.close()
