"""A disk that is really full: a small tmpfs, mounted where only one process can see it."""

import contextlib
import ctypes
import errno
import os
import shutil
import tempfile

import numpy as np
import pytest

import casstore
from tests.support.needs import need_root

from .audit import check_no_garbage, check_verifies, observe
from .contents import description
from .scenarios import STOCK, open_store, publish, stocked
from .settings import scaled

CLONE_NEWNS, MS_REC, MS_PRIVATE = 0x20000, 0x4000, 0x40000
PAGE = os.sysconf("SC_PAGE_SIZE")


@pytest.fixture
def on_small_disk(server, scratch):
    need_root()
    return lambda job, *args: server.run(mount_and_run, scratch, job, *args)


def mount_and_run(folder, job, *args):
    libc = ctypes.CDLL(None, use_errno=True)
    if (
        libc.unshare(CLONE_NEWNS)
        or libc.mount(None, b"/", None, ctypes.c_ulong(MS_REC | MS_PRIVATE), None)
        or libc.mount(b"tmpfs", bytes(folder), b"tmpfs", ctypes.c_ulong(0), b"size=8m,nr_inodes=2k")
    ):
        raise OSError(ctypes.get_errno(), "cannot mount a private tmpfs")
    return job(folder, *args)


def use_up_blocks(folder, leave=0):
    with open(folder / "ballast", "ab", buffering=0) as ballast:
        ballast.write(bytes(max(0, (os.statvfs(folder).f_bavail - leave) * PAGE)))
    assert os.statvfs(folder).f_bavail <= leave


def use_up_inodes(folder):
    for _ in range(os.statvfs(folder).f_favail):
        (folder / os.urandom(8).hex()).touch()
    assert os.statvfs(folder).f_favail == 0


@contextlib.contextmanager
def out_of_space():
    with pytest.raises(casstore.StorageError) as caught:
        yield
    assert caught.value.errno == errno.ENOSPC


def make_room(folder, use_up):
    store = open_store(folder)
    stocked(store)
    publish(store, "big", "large").close()
    for number in range(100):
        publish(store, f"small/{number}", "many").close()
    use_up(folder)
    with out_of_space():
        publish(store, "c", "c1")

    store = open_store(folder)
    for ref in store.refs("small/"):
        store.remove(ref.name, ref.description)
        use_up(folder)
    store.remove("big", description("big"))
    use_up(folder)
    assert store.gc().freed_bytes > 1 << 20
    publish(store, "c", "c1").close()
    check_verifies(store)
    return observe(store)


@pytest.mark.parametrize("use_up", [use_up_blocks, use_up_inodes])
def test_remove_and_gc_make_room_on_a_full_disk(on_small_disk, use_up):
    assert on_small_disk(make_room, use_up) == STOCK | {"c": ("c1",)}


def evict_to_make_room(folder):
    store = open_store(folder)
    stocked(store)
    publish(store, "big", "large").close()
    store.pin("a", description("a"))
    use_up_blocks(folder)
    store.gc(max_size=0)
    check_no_garbage(store)
    return observe(store)


def test_gc_evicts_on_a_full_disk(on_small_disk):
    assert on_small_disk(evict_to_make_room) == {"a": ("a1",)}


def publish_with_little_room(folder, pages):
    store = open_store(folder)
    stocked(store)
    use_up_blocks(folder, leave=pages)
    try:
        publish(store, "c", "c1").close()
        expected = STOCK | {"c": ("c1",)}
    except casstore.StorageError as error:
        assert error.errno == errno.ENOSPC
        expected = STOCK
    assert observe(store) == expected
    check_verifies(store)
    store.gc()
    check_no_garbage(store)
    return "c" in expected


def test_publish_succeeds_or_fails_cleanly_with_any_number_of_free_pages(on_small_disk, tally):
    amounts = [*range(scaled(10, 100)), 200]
    fitted = [on_small_disk(publish_with_little_room, pages) for pages in amounts]
    assert (fitted[0], fitted[-1]) == (False, True)
    tally["errors: really full disk"] += len(amounts)


def stage_too_much(folder):
    with open_store(folder).stage() as stage, out_of_space():
        stage.array("array", (16 << 20,), np.uint8)[:] = 1  # SIGBUS, unless it was preallocated
    return list(folder.glob("store/staging/*"))


def test_staged_array_that_does_not_fit_is_an_error_not_a_crash(on_small_disk):
    assert on_small_disk(stage_too_much) == []


def make_room_in_a_mirror(folder, use_up, kind):
    root, mirror = folder / "root", casstore.Mirror(folder / "root")
    with tempfile.TemporaryDirectory() as elsewhere:
        os.environ["CASSTORE_SCRATCH"] = elsewhere
        is_shared = kind == "shared root"
        if kind == "packed":
            mirror.create(packed=True)
        store = (
            casstore.Store(root, shared=True)
            if is_shared
            else casstore.Store(elsewhere, push_to=root)
        )
        store.publish("kept", {"v": 1})
        store.publish("big", {"v": os.urandom(2 << 20)})
        store.publish("many", {str(n): n for n in range(500)})
        use_up(folder)
        with out_of_space():
            store.publish("new", {"v": 2})
        for name in ("big", "many"):
            (store if is_shared else mirror).remove(name)
            use_up(folder)
        report = store.gc(keep_history=0) if is_shared else mirror.prune(grace=0)
        assert report.freed_bytes > 2 << 20
        store.publish("new", {"v": 2})
    assert mirror.verify().ok
    return [ref.name for ref in mirror.refs()]


@pytest.mark.parametrize("kind", ["shared root", "plain", "packed"])
@pytest.mark.parametrize("use_up", [use_up_blocks, use_up_inodes])
def test_remove_and_prune_make_room_in_a_mirror_on_a_full_disk(on_small_disk, use_up, kind):
    assert on_small_disk(make_room_in_a_mirror, use_up, kind) == ["kept", "new"]


def prune_with_a_few_free_pages(folder):
    """The index is larger than all the room that is left, so it cannot be copied at once."""
    mirror = casstore.Mirror(folder / "root").create(packed=False)
    with tempfile.TemporaryDirectory() as elsewhere:
        store = casstore.Store(elsewhere, push_to=mirror.url, durable=False)
        store.publish("kept", {str(n): n for n in range(1000)})
        store.publish("gone", {str(n): -n for n in range(1, 100)})
    mirror.remove("gone")
    shutil.rmtree(folder / "root" / "reserve")
    use_up_blocks(folder, leave=20)
    mirror.prune(grace=0)
    return mirror.verify()


def test_prune_frees_a_little_at_a_time_where_there_is_no_room_for_more(on_small_disk):
    report = on_small_disk(prune_with_a_few_free_pages)
    assert (report.ok, report.objects) == (True, 1001)
