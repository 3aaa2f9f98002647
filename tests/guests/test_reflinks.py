"""XFS and btrfs share a large file's blocks with its object, which no write to the file reaches."""

import fcntl
import mmap
import os
import struct
import tempfile
from pathlib import Path

import pytest

import casstore
from tests.rigs.contents import LARGE, noise

from .inside import system
from .machine import Guest

pytestmark = pytest.mark.xdist_group("reflinks")

SIZE = LARGE + 123  # the last block is not full

_FIEMAP, _SYNC_FIRST, _SHARED, _MOST = 0xC020660B, 1, 0x2000, 64
_HEAD, _EXTENT = struct.Struct("QQIIII"), struct.Struct("QQQ16xI12x")


@pytest.fixture(scope="module")
def guest(template):
    with (
        tempfile.TemporaryDirectory(dir=template.parent) as folder,
        Guest(template, Path(folder)) as guest,
    ):
        for filesystem in system.DEVICES:
            guest.process()(system.mount, filesystem, new=True)
        yield guest


def shared_blocks(path):
    """Return where on the disk those blocks of a file lie that the filesystem marks as shared."""
    request = bytearray(
        _HEAD.pack(0, 2**63, _SYNC_FIRST, 0, _MOST, 0) + bytes(_MOST * _EXTENT.size)
    )
    with open(path, "rb") as file:
        fcntl.ioctl(file, _FIEMAP, request)
    return {
        block
        for _, start, length, flags in _EXTENT.iter_unpack(request[_HEAD.size :])
        if flags & _SHARED
        for block in range(start, start + length, 4096)
    }


def make_twins(filesystem):
    """Ingest, check out and push one file, and return its store and the paths of its copies."""
    os.chdir(tempfile.mkdtemp(dir=f"/mnt/{filesystem}"))
    Path("source").write_bytes(noise("source", SIZE))
    store = casstore.Store("store")
    artifact = store.ingest("a", "source")
    artifact.checkout("checkout")
    store.push("mirror")
    pushed = casstore.Store("reader", mirrors=["mirror"]).get("a").path("source")
    return store, [artifact.path("source"), "source", "checkout/source", pushed]


def blocks_shared_by_all(filesystem):
    _, paths = make_twins(filesystem)
    assert len({os.stat(path).st_ino for path in paths}) == len(paths), "some are hard links"
    return len(set.intersection(*map(shared_blocks, paths)))


@pytest.mark.parametrize("filesystem", system.DEVICES)
def test_source_object_checkout_and_mirror_share_every_block_where_they_can(guest, filesystem):
    expected = 0 if filesystem == "ext4" else -(-SIZE // 4096)
    assert guest.process()(blocks_shared_by_all, filesystem) == expected


def overwrite(file):
    os.pwrite(file.fileno(), b"other", 5000)


def write_through_a_map(file):
    with mmap.mmap(file.fileno(), 0) as pages:
        pages[100_000:100_005] = b"other"
        pages.flush()


def append(file):
    os.pwrite(file.fileno(), b"more", SIZE)


def truncate(file):
    file.truncate(10)


def change_the_twins(filesystem):
    store, (stored, source, checkout, pushed) = make_twins(filesystem)
    original = noise("source", SIZE)
    for path in (source, checkout):
        assert shared_blocks(path) & shared_blocks(stored), f"{path} is a mere copy"
        for change in (overwrite, write_through_a_map, append, truncate):
            before = Path(path).read_bytes()
            with open(path, "r+b") as file:
                change(file)
                os.fsync(file)
            assert Path(path).read_bytes() != before, f"{change.__name__} did nothing"
            for each in (stored, pushed):
                with open(each, "rb") as file:  # from the disk, and not from the page cache
                    os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
                    assert file.read() == original, f"{change.__name__} of {path} reached {each}"
    return store.verify().ok, casstore.Mirror("mirror").verify().ok


@pytest.mark.parametrize("filesystem", ["xfs", "btrfs"])
def test_changing_the_source_or_the_checkout_leaves_the_object_as_it_was(guest, filesystem):
    assert guest.process()(change_the_twins, filesystem) == (True, True)


def ingest_from(source_filesystem, filesystem):
    (source := Path(f"/mnt/{source_filesystem}/foreign")).write_bytes(noise("foreign", SIZE))
    artifact = casstore.Store(f"/mnt/{filesystem}/store").ingest("a", source)
    return artifact["foreign"] == source.read_bytes(), shared_blocks(artifact.path("foreign"))


def test_a_source_on_another_filesystem_is_copied(guest):
    assert guest.process()(ingest_from, "xfs", "btrfs") == (True, set())
