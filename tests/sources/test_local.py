import collections
import itertools
import os
import shutil
import tempfile
import threading

import numpy as np
import pytest

import casstore
from tests.kit import eventually, need_remembered_hashes, python, running
from tests.support.needs import need

REWRITER = """
    import random
    path, dice = sys.argv[1], random.Random(0)
    print(flush=True)
    for version in range(10**9):
        with open(path, "r+b", buffering=0) as file:
            for _ in range(8):
                file.write(bytes([version % 256]) * 8192)
                time.sleep(0.0002)
        time.sleep(dice.choice([0, 0, 0.002, 0.03]))
"""


def test_1000_ingests_beside_a_rewriter_mix_nothing_where_a_plain_copy_does(tmp_path):
    store = casstore.Store(tmp_path / "store", durable=False)
    (source := tmp_path / "source").write_bytes(bytes(65536))
    outcomes = collections.Counter()
    with running(REWRITER, source) as writer:
        writer.stdout.readline()
        for _ in range(1000):
            shutil.copy(source, tmp_path / "copy")
            outcomes["mixed copy"] += len(set((tmp_path / "copy").read_bytes()[::8192])) > 1
            try:
                data = store.ingest("a", source, overwrite=True, attempts=1)["source"]
            except casstore.SourceChanged:
                outcomes["refused"] += 1
            else:
                assert data == data[:1] * 65536
                outcomes["whole"] += 1
    print(dict(outcomes))
    assert min(outcomes["mixed copy"], outcomes["refused"], outcomes["whole"]) > 0


class Interference:
    """A progress listener that changes the source, once, in the middle of the copy."""

    def __init__(self, change):
        self.changes = [change]

    def begin(self, task, total, unit):
        pass

    def advance(self, amount):
        if self.changes:
            self.changes.pop()()


def rewrite(folder):
    for name in "ab":
        with (folder / name).open("r+b") as file:
            file.write(b"2")


def append(folder):
    for name in "ab":
        with (folder / name).open("ab") as file:
            file.write(b"2")


def replace(folder):
    for name in "ab":
        (folder / "new").write_bytes(b"2")
        (folder / "new").rename(folder / name)


CHANGES = {
    "rewritten": rewrite,
    "appended": append,
    "replaced": replace,
    "added": lambda folder: (folder / "0").write_bytes(b"2"),
    "removed": lambda folder: (folder / "a").unlink(),
    "removed ahead": lambda folder: (folder / "b").unlink(),
}


@pytest.fixture
def folder(tmp_path):
    (folder := tmp_path / "source").mkdir()
    for name in "ab":
        (folder / name).write_bytes(b"1")
    return folder


@pytest.mark.parametrize("change", CHANGES)
def test_a_change_in_mid_copy_gives_the_new_version_whole(store, folder, change):
    with casstore.reporting(Interference(lambda: CHANGES[change](folder))):
        artifact = store.ingest("a", folder)
    assert dict(artifact) == {path.name: path.read_bytes() for path in folder.iterdir()}
    assert dict(artifact) != {"a": b"1", "b": b"1"}


def test_a_writer_that_pauses_with_the_file_open_is_not_copied(store, folder):
    with (folder / "a").open("wb", buffering=0) as file:
        file.write(b"the first half")
        with pytest.raises(casstore.SourceChanged, match="open for writing"):
            store.ingest("a", folder, attempts=2)
        assert store.publish("own", {"f": folder / "a"})["f"] == b"the first half"
    assert store.ingest("a", folder)["a"] == b"the first half"


def test_ingest_waits_for_the_marker(store, folder, caplog):
    def finish():
        eventually(lambda: "waiting for the marker" in caplog.text)
        (folder / "b").write_bytes(b"done")
        (folder / "_SUCCESS").touch()

    thread = threading.Thread(target=finish)
    thread.start()
    assert store.ingest("a", folder, ready="_SUCCESS")["b"] == b"done"
    thread.join()


def test_a_marker_that_goes_during_the_copy_is_waited_for_again(store, folder):
    (folder / "_SUCCESS").touch()
    with (
        casstore.reporting(Interference((folder / "_SUCCESS").unlink)),
        pytest.raises(casstore.Timeout, match="_SUCCESS"),
    ):
        store.ingest("a", folder / "a", ready="_SUCCESS", timeout=0.2)
    assert store.refs() == []


def test_only_changed_or_collected_files_are_read_again(store, folder):
    need_remembered_hashes(folder)
    code = """
        opened = []
        sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
        casstore.Store(sys.argv[1]).ingest("a", sys.argv[2], overwrite=True)
        print(*sorted({path[-1] for path in opened if path.startswith(sys.argv[2] + "/")}))
    """
    assert [python(code, store.root, folder) for _ in range(2)] == ["a b", ""]
    (folder / "b").write_bytes(b"2")
    assert python(code, store.root, folder) == "b"
    store.gc(max_size=0, keep_history=0)
    assert python(code, store.root, folder) == "a b"


def test_a_damaged_memo_costs_only_a_read(store, folder):
    need_remembered_hashes(folder)
    first = store.ingest("a", folder)
    for memo, cut in zip((store.root / "memos").iterdir(), itertools.repeat(50)):
        memo.chmod(0o644)
        os.truncate(memo, cut)
    assert store.ingest("b", folder) == first


def test_a_file_on_tmpfs_that_was_changed_through_a_map_is_read_again(store):
    need(os.path.isdir("/dev/shm"), "needs /dev/shm")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        np.save(path := f"{folder}/x.npy", np.zeros(3))
        store.ingest("a", path)
        np.load(path, mmap_mode="r+")[:] += 1  # which moves no timestamp there
        assert store.ingest("a", path, overwrite=True)["x.npy"].sum() == 3


def test_a_path_that_climbs_out_of_a_link_is_the_file_that_open_reads(store, tmp_path, folder):
    (folder / "sub").mkdir()
    (tmp_path / "link").symlink_to(folder / "sub")
    (tmp_path / "a").write_bytes(b"another file")
    assert store.ingest("a", tmp_path / "link/../a")["a"] == b"1"


@pytest.mark.parametrize("name", ["a b", "é#?", "100%", "a%20b", os.fsdecode(b"\xff")])
def test_a_file_url_names_its_file_whether_or_not_it_is_escaped(store, tmp_path, name):
    (path := tmp_path / name).write_bytes(b"text")
    urls = [path.as_uri(), path.as_uri().replace("file://", "file://localhost"), f"file://{path}"]
    for url in urls:
        assert dict(store.ingest("a", url)) == {name: b"text"}


def test_a_file_url_that_could_name_two_files_names_the_unescaped_one(store, tmp_path):
    (tmp_path / "a b").write_bytes(b"meant")
    (tmp_path / "a%20b").write_bytes(b"other")
    assert dict(store.ingest("a", (tmp_path / "a b").as_uri())) == {"a b": b"meant"}


def test_a_file_url_may_have_one_slash(store, tmp_path):
    (tmp_path / "a b").write_bytes(b"1")
    assert store.ingest("a", f"file:{tmp_path}/a%20b")["a b"] == b"1"


@pytest.mark.parametrize("url", ["file://", "file:///a%00b"])
def test_a_file_url_without_a_usable_path_is_refused(store, tmp_path, monkeypatch, url):
    monkeypatch.chdir(tmp_path)
    for call in (lambda: store.ingest("a", url), lambda: casstore.Store(url)):
        with pytest.raises(casstore.InvalidInput, match="expected a path in file://"):
            call()
