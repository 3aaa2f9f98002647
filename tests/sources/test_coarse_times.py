"""A time whose tick may be a minute or more is no version, here or on a server."""

import datetime
import io
import os
import time

import fsspec
import pytest

import casstore
from casstore.sources import files, listing
from tests.kit import need_remembered_hashes

NOON = datetime.datetime(2026, 1, 2, 12, tzinfo=datetime.UTC)


@pytest.fixture
def server():
    class Server(fsspec.AbstractFileSystem):
        """One folder, whose files all show the same `times`, whatever is written to them."""

        protocol = "timed"
        files, times, opened = {"d/a": b"old", "d/b": b"old"}, {}, []
        on_open = staticmethod(lambda path: None)

        def ls(self, path, **_):
            return [self.info(name) for name in self.files]

        def info(self, path, **_):
            kind = "file" if path in self.files else "directory"
            return {"name": path, "type": kind, "size": 3, **self.times}

        def _open(self, path, **_):
            self.opened.append(path)
            self.on_open(path)
            return io.BytesIO(self.files[path])

    fsspec.register_implementation("timed", Server, clobber=True)
    return Server


@pytest.mark.parametrize(
    "times",
    [
        {"modify": "Dec 31 12:07"},
        {"modify": "Dec 31  2024"},
        {"modify": "20260102120700"},
        {"modify": "202601021207"},
        {"mtime": NOON},
        {"mtime": NOON.date()},
        {"mtime": NOON.timestamp()},
        {"modificationTime": int(NOON.timestamp()) * 1000},
        {"last_modified": "2026-01-02T12:07+01:30"},
        {"Last-Modified": "Fri, 02 Jan 2026 12:07:00 GMT"},
        {"created": NOON.timestamp() + 0.5},
    ],
    ids=str,
)
def test_a_file_with_a_coarse_time_is_read_again(store, server, times):
    server.times = times
    store.ingest("a", "timed://d")
    server.files["d/a"] = b"new"
    assert store.ingest("b", "timed://d")["a"] == b"new"


@pytest.mark.parametrize(
    ("times", "tick"),
    [
        ({"modify": "20260102120701"}, 1),
        ({"mtime": NOON.replace(second=2)}, 2),
        ({"mtime": NOON.timestamp() + 0.5}, 1),
        ({"Last-Modified": "Fri, 02 Jan 2026 12:07:09 GMT"}, 1),
    ],
    ids=str,
)
def test_a_file_with_a_fine_time_is_read_once_after_its_tick(
    store, server, replace_sleep, times, tick
):
    server.times = times
    replace_sleep(lambda seconds: server.opened.append(int(seconds)))
    assert store.ingest("a", "timed://d") == store.ingest("b", "timed://d")
    assert server.opened == [tick, "d/a", "d/b"]


def test_files_without_versions_come_from_one_moment(store, server):
    new = {"d/a": b"new", "d/b": b"new"}
    server.on_open = staticmethod(lambda path: path == "d/b" and server.files.update(new))
    assert dict(store.ingest("a", "timed://d")) == {"a": b"new", "b": b"new"}


@pytest.fixture
def stop_the_clock(tmp_path, monkeypatch):
    """Have `stat` give every file one time, as a mounted FTP server may. The files are a and b."""
    need_remembered_hashes(tmp_path)
    (tmp_path / "d").mkdir()
    for name in "ab":
        (tmp_path / "d" / name).write_bytes(b"old")

    def stop(seconds):
        def stamp_of(status, real=listing.stamp_of):
            return real(status)._replace(mtime=seconds * 10**9, ctime=seconds * 10**9)

        for module in (listing, files):
            monkeypatch.setattr(module, "stamp_of", stamp_of)

    monkeypatch.setattr(time, "sleep", lambda seconds: None)
    return stop


@pytest.mark.parametrize("tick", [60, 3600, 86_400, 10**12], ids=["minute", "hour", "day", "none"])
def test_a_local_file_with_a_coarse_time_is_read_again(store, tmp_path, stop_the_clock, tick):
    stop_the_clock(int(time.time()) // tick * tick)
    store.ingest("a", tmp_path / "d")
    store.publish("described", {}, casstore.File(tmp_path / "d"))
    (tmp_path / "d/a").write_bytes(b"new")
    assert store.ingest("b", tmp_path / "d")["a"] == b"new"
    assert not store.explain("described", casstore.File(tmp_path / "d")).hit


def test_a_local_file_whose_coarse_time_is_long_past_is_read_once(
    store, tmp_path, stop_the_clock, monkeypatch
):
    stop_the_clock(86_400)
    first = store.ingest("a", tmp_path / "d")
    monkeypatch.setattr(files.LocalSource, "read", None)
    assert store.ingest("b", tmp_path / "d") == first


def test_local_files_with_coarse_times_come_from_one_moment(
    store, tmp_path, stop_the_clock, monkeypatch
):
    def rewriting(path, *args, real=os.open, **options):
        for name in "ab" if path == f"{tmp_path}/d/b" else "":
            (tmp_path / "d" / name).write_bytes(b"new")
        return real(path, *args, **options)

    stop_the_clock(0)
    monkeypatch.setattr(os, "open", rewriting)
    assert dict(store.ingest("a", tmp_path / "d")) == {"a": b"new", "b": b"new"}
