import json
import os
import shutil
import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress

import lmdb
import numpy as np
import pytest

import casstore
from casstore.posix import filesystems
from tests.kit import fingerprint, python


def test_someones_folder_is_refused_untouched(tmp_path):
    (tmp_path / "objects").mkdir()
    (tmp_path / "thesis.tex").touch()
    before = fingerprint(tmp_path)
    for options in ({}, {"shared": True}, {"readonly": True}):
        with pytest.raises(casstore.InvalidInput, match="not empty"):
            casstore.Store(tmp_path, **options)
    with pytest.raises(casstore.InvalidInput, match="not a folder"):
        casstore.Store(tmp_path / "thesis.tex")
    assert fingerprint(tmp_path) == before


@pytest.mark.parametrize("change", [{"format": 2}, {"requires": ["chunks"]}])
def test_a_newer_format_is_refused_untouched(store, change):
    marker = store.root / "casstore.json"
    marker.write_text(json.dumps(json.loads(marker.read_text()) | change))
    before = fingerprint(store.root)
    with pytest.raises(casstore.Unsupported, match="upgrade"):
        casstore.Store(store.root)
    assert fingerprint(store.root) == before


@pytest.mark.parametrize(
    "command",
    [
        "mv store new",
        "cp -r store new",
        "mkdir new && tar c -C store . | tar x -C new",
        "cp -r store new && find new -empty -delete",
    ],
)
def test_a_moved_or_copied_store_opens(store, tmp_path, command):
    store.publish("a", {"x": np.arange(3)}, {"n": 1}).view()
    subprocess.run(command, shell=True, cwd=tmp_path, check=True)
    new = casstore.Store(tmp_path / "new")
    assert new.get("a", {"n": 1})["x"].sum() == 3
    new.publish("b", {"v": 1})
    assert new.verify().ok
    stored = [
        os.readlink(p).encode() if p.is_symlink() else p.read_bytes()
        for p in new.root.rglob("*")
        if p.is_file()
    ]
    assert not any(bytes(tmp_path) in data for data in stored)


def test_a_store_deleted_while_open_says_so_and_can_be_opened_again(store):
    store.publish("a", {"v": 1})
    shutil.rmtree(store.root)
    again = casstore.Store(store.root)
    with pytest.raises(casstore.StorageError, match="open it again"):
        store.publish("b", {"v": 1})
    assert again.refs() == []


def test_a_table_that_another_process_grew_is_followed(store):
    store.publish("mine", {"v": 1})
    code = "[casstore.Store(sys.argv[1]).publish('big', {}, [n, 'x' * 2**20]) for n in range(8)]"
    python(code, store.root)
    store.publish("mine", {"v": 2}, overwrite=True)
    assert len(store.refs()) == 9


def test_the_lmdb_engine_is_pinned(tmp_path):
    python(
        "casstore.Store(sys.argv[1]).publish('a', {})",
        tmp_path,
        env={**os.environ, "LMDB_DEFAULT_LIB_VERSION": "1"},
    )
    with lmdb.open(str(tmp_path / "refs.mdb"), subdir=False, lock=False, readonly=True) as table:
        assert table.lib_version()[0] == 0


def test_the_root_comes_from_the_environment_and_survives_a_chdir(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    assert casstore.Store().root == tmp_path / "cache/casstore"
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CASSTORE_DIR", "relative")
    store = casstore.Store()
    monkeypatch.chdir("/")
    assert store.publish("a", {"v": 1}).path("v").is_relative_to(tmp_path / "relative")


def test_network_filesystems_are_recognised_by_the_nearest_mount():
    mounts = filesystems.parse_mounts(
        "/dev/a / ext4 rw 0 0\nx /home autofs rw 0 0\nhost:/h /home nfs4 rw 0 0\n"
        "/dev/b /home/local xfs rw 0 0\nmds:/s /big\\040data lustre rw 0 0\n"
    )
    paths = ("/homer", "/home/u/.cache", "/home/local/c", "/big data")
    assert [filesystems.is_network(filesystems.type_in(mounts, p)) for p in paths] == [
        False,
        True,
        False,
        True,
    ]


def test_windows_gets_a_clear_message():
    code = """
        del sys.modules["casstore"]
        sys.platform = "win32"
        try:
            import casstore
        except ImportError as error:
            print(error)
    """
    assert "WSL" in python(code)


def test_a_root_whose_name_is_not_utf8_works(tmp_path):
    store = casstore.Store(tmp_path / os.fsdecode(b"\xff"))
    assert store.publish("a", {"v": 1})["v"] == 1
    assert store.verify(repair=True).ok


CREATORS = {
    "store": lambda root: casstore.Store(root).publish("a", {"v": 1}),
    "shared root": lambda root: casstore.Store(root, shared=True).publish("a", {"v": 1}),
    "mirror": lambda root: casstore.Mirror(root).upload(),
}


@pytest.fixture
def set_umask():
    os.umask(before := os.umask(0))
    yield os.umask
    os.umask(before)


@pytest.mark.parametrize("kind", CREATORS)
@pytest.mark.parametrize(
    ("parent", "umask", "mode"),
    [
        (0o755, 0o077, 0o700),
        (0o755, 0o027, 0o750),
        (0o700, 0o022, 0o755),
        (0o2755, 0o077, 0o700),
        (0o3777, 0o077, 0o700),
        (0o2775, 0o077, 0o775),
        (0o2770, 0o022, 0o770),
    ],
    ids=oct,
)
def test_a_new_root_follows_the_umask_or_a_teams_folder(
    tmp_path, set_umask, kind, parent, umask, mode
):
    (folder := tmp_path / "parent").mkdir()
    folder.chmod(parent)
    set_umask(umask)
    CREATORS[kind](folder / "new/root")
    for path in folder.rglob("*"):
        found = path.stat().st_mode & 0o777
        assert found == mode if path.is_dir() else not found & ~mode, path


@pytest.mark.parametrize("kind", CREATORS)
def test_an_existing_folder_keeps_its_mode_in_a_teams_folder(tmp_path, kind):
    (root := tmp_path / "root").mkdir(0o700)
    tmp_path.chmod(0o2775)
    CREATORS[kind](root)
    assert not any(path.stat().st_mode & 0o077 for path in (root, *root.rglob("*")))


def test_two_creators_in_a_teams_folder_place_one_root(tmp_path, monkeypatch):
    tmp_path.chmod(0o2775)
    root, rename, both, placed = str(tmp_path / "root"), os.rename, threading.Barrier(2), []

    def rename_together(source, target):
        if target == root:
            placed.append(source)
            with suppress(threading.BrokenBarrierError):
                both.wait(0.5)
        rename(source, target)

    monkeypatch.setattr(os, "rename", rename_together)
    with ThreadPoolExecutor() as pool:
        list(pool.map(CREATORS["store"], [root, root]))
    assert len(placed) == 1
