"""What casstore does on filesystems that this machine lacks. `tests/guests` has real NFS."""

import errno
import fcntl
import os
import sys

import pytest

import casstore
from casstore.posix import disk, filesystems, fresh, libc
from casstore.sources.listing import walk


def refusing(command, code):
    """Return an `fcntl` that answers one command with an error."""
    real = fcntl.fcntl

    def answer(fd, asked, *args):
        if asked == command:
            raise OSError(code, os.strerror(code))
        return real(fd, asked, *args)

    return answer


@pytest.fixture
def mount(tmp_path, monkeypatch):
    """`mount(type)` returns a folder that the list of mounts shows to be of that type."""

    def mount(filesystem):
        (folder := tmp_path / "mounted").mkdir()
        mounts = [*filesystems._mounts(), (str(folder), filesystem)]
        monkeypatch.setattr(filesystems, "_mounts", lambda: mounts)
        return folder

    return mount


@pytest.mark.parametrize("kind", ["dvs", "vboxsf", "fuse", "fuse.sshfs", "fuse.new", "macfuse"])
def test_a_root_on_a_filesystem_that_may_have_other_hosts_is_shared(mount, kind):
    store = casstore.Store(mount(kind) / "store")
    assert store.publish("a", {"v": 1})["v"] == 1
    assert store.shared
    assert not list(store.root.rglob("*.mdb"))


@pytest.mark.parametrize("kind", ["xfs", "overlay", "fuseblk", "fuse.fuse-overlayfs"])
def test_a_root_on_a_local_disk_is_a_store_even_through_fuse(mount, kind):
    assert not casstore.Store(mount(kind) / "store").shared


@pytest.mark.parametrize("kind", ["nfs4", "cifs"])
def test_a_lease_that_a_server_refuses_is_no_sign_of_a_writer(store, mount, monkeypatch, kind):
    (source := mount(kind) / "a").write_bytes(b"1")
    monkeypatch.setattr(fcntl, "fcntl", refusing(fcntl.F_SETLEASE, errno.EAGAIN))
    assert store.ingest("a", source, attempts=1)["a"] == b"1"
    with source.open("ab"), pytest.raises(casstore.SourceChanged, match="open for writing"):
        casstore.Store(store.root.with_name("other")).ingest("a", source, attempts=1)


def test_a_lease_that_a_local_disk_refuses_is_a_sign_of_a_writer(store, tmp_path, monkeypatch):
    (source := tmp_path / "a").write_bytes(b"1")
    monkeypatch.setattr(fcntl, "fcntl", refusing(fcntl.F_SETLEASE, errno.EAGAIN))
    with pytest.raises(casstore.SourceChanged, match="open for writing"):
        store.ingest("a", source, attempts=1)


def sync_on_macos(monkeypatch, code, fsync):
    with monkeypatch.context() as patch:
        patch.setattr(sys, "platform", "darwin")
        patch.setattr(fcntl, "F_FULLFSYNC", 51, raising=False)
        patch.setattr(fcntl, "fcntl", refusing(51, code))
        patch.setattr(os, "fsync", fsync)
        disk.sync(7)


def test_macos_uses_fsync_where_a_full_sync_is_not_offered(monkeypatch):
    synced = []
    sync_on_macos(monkeypatch, errno.ENOTSUP, synced.append)
    assert synced == [7]


def test_macos_does_not_try_again_after_a_full_sync_has_failed(monkeypatch):
    synced = []
    with pytest.raises(OSError, match=os.strerror(errno.EIO)):
        sync_on_macos(monkeypatch, errno.EIO, synced.append)
    assert not synced


@pytest.mark.parametrize(("kind", "asked"), [("nfs", ["a", "b"]), ("btrfs", [])])
def test_a_walk_asks_about_each_file_only_on_a_network(mount, monkeypatch, kind, asked):
    (folder := mount(kind) / "source/deep").mkdir(parents=True)
    for path in (folder.parent / "a", folder / "b"):
        path.touch()
    calls = []
    monkeypatch.setattr(os, "major", lambda device: 0)
    monkeypatch.setattr(libc, "revalidate", lambda *call: calls.append(call) or True)
    walk(str(folder.parent))
    assert [name for name, folder in calls if folder is not None] == asked


def test_without_statx_files_and_folders_are_opened_and_a_fifo_is_not(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    os.mkfifo(tmp_path / "fifo")
    opened, real = [], os.open
    monkeypatch.setattr(fresh, "_has_statx", lambda: False)
    monkeypatch.setattr(
        os, "open", lambda path, *a, **k: opened.append(path) or real(path, *a, **k)
    )
    monkeypatch.chdir(tmp_path)
    for name in (".", "file", "fifo", "missing"):
        fresh.refresh(name)
    assert opened == [".", "file"]
