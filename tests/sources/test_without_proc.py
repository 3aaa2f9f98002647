"""macOS has no leases and no /proc. Here both are hidden, and the real lsof is asked."""

import fcntl
import shutil
import subprocess

import pytest

import casstore
from casstore.sources import writers
from tests.kit import running
from tests.support.needs import need

WRITER = """
    file = open(sys.argv[1], sys.argv[2])
    print(flush=True)
    sys.stdin.read()
"""


@pytest.fixture
def path(tmp_path, monkeypatch):
    monkeypatch.delattr(fcntl, "F_SETLEASE")
    monkeypatch.setattr(writers, "glob", lambda pattern: [])
    (tmp_path / "data").write_text("first half")
    return tmp_path / "data"


@pytest.fixture
def _lsof():
    need(shutil.which("lsof"), "needs lsof")


@pytest.mark.usefixtures("_lsof")
@pytest.mark.parametrize("mode", ["a", "r+"])
def test_a_file_that_another_process_is_writing_is_refused(store, path, mode):
    with running(WRITER, path, mode) as writer:
        writer.stdout.readline()
        with pytest.raises(casstore.SourceChanged, match="open for writing"):
            store.ingest("a", path, attempts=1)
    assert store.refs() == []


@pytest.mark.usefixtures("_lsof")
def test_a_reader_is_no_obstacle_and_nor_is_our_own_writer_to_a_publish(store, path):
    with running(WRITER, path, "r") as reader:
        reader.stdout.readline()
        assert store.ingest("a", path)["data"] == b"first half"
    with path.open("a"):
        assert store.publish("b", {"data": path})["data"] == b"first half"


def test_where_nothing_can_tell_only_a_marker_will_do(store, path, monkeypatch):
    def absent(*args, **options):
        raise FileNotFoundError

    monkeypatch.setattr(subprocess, "run", absent)
    for attempt in (lambda: store.ingest("a", path), lambda: store.publish("a", {"data": path})):
        with pytest.raises(casstore.Unsupported, match=r"cannot tell whether .*data is still"):
            attempt()
    assert casstore.describe(casstore.File(path)).key
    path.with_name("_SUCCESS").touch()
    assert store.ingest("a", path, ready="_SUCCESS")["data"] == b"first half"
