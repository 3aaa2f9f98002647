"""Random damage to one file. Readers get right bytes or an error, and repair brings all back."""

import contextlib
import mmap
import os

import pytest

import casstore

from .audit import check_verifies, observe
from .bench import during
from .contents import description, members, read
from .scenarios import STOCK, named, open_store
from .settings import scaled, seeded

pytestmark = pytest.mark.parametrize("scenario", named("publish_small"), ids=str)

PAGE = 4096


def damage(path, rng):
    """Return what was done. Most of the table is empty, so aim at bytes that are in use."""
    data = bytearray(path.read_bytes())
    at = rng.choice([offset for offset, byte in enumerate(data) if byte])
    page = slice(at - at % PAGE, min(len(data), at - at % PAGE + PAGE))
    how = rng.choice(["deleted", "truncated", "flipped", "flipped", "zeroed", "garbled"])
    match how:
        case "truncated":
            del data[at:]
        case "flipped":
            data[at] ^= 1 << rng.randrange(8)
        case "zeroed":
            data[page] = bytes(len(data[page]))
        case "garbled":
            data[page] = rng.randbytes(len(data[page]))
    status = path.stat()
    os.unlink(path)
    if how != "deleted":  # a failing disk moves no time
        path.write_bytes(data)
        path.chmod(status.st_mode)
        os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    return how, at


def write_in_place(path, rng):
    """Change a byte as root can, and keep the file's size, inode and mode. Return how."""
    status, how = path.stat(), rng.choice(["written to", "written anew", "mapped"])
    data, at = bytearray(path.read_bytes()), rng.randrange(status.st_size)
    data[at] ^= 1 << rng.randrange(8)
    path.chmod(0o644)
    with path.open("wb" if how == "written anew" else "r+b", buffering=0) as file:
        if how == "mapped":
            with mmap.mmap(file.fileno(), 0) as pages:
                pages[at] = data[at]
        elif how == "written to":
            os.pwrite(file.fileno(), data[at : at + 1], at)
        else:
            file.write(data)
    path.chmod(status.st_mode)
    return how, at


def read_all(folder, verify):
    store = open_store(folder, verify=verify)
    for name, (label, *_) in STOCK.items():
        with contextlib.suppress(casstore.Miss, casstore.Corrupt):
            assert read(store.get(name, description(name))) == label, "a wrong hit"


def collect_and_repair(folder):
    store = open_store(folder)
    with contextlib.suppress(casstore.Corrupt):
        store.gc()  # it must delete nothing that repair will need
    store.verify(repair=True)
    check_verifies(store)
    return observe(store)


def rebuild(folder):
    store = open_store(folder)
    for name, (label, *_) in STOCK.items():
        store.get_or_build(name, description(name), lambda label=label: members(label))
    return {name: read(store.get(name, description(name))) for name in STOCK}


def repair_and_rebuild(folder):
    store = open_store(folder)
    store.verify(repair=True)
    rebuild(folder)
    check_verifies(store)
    return {name: history[0] for name, history in observe(store).items()}


@pytest.mark.parametrize("file", ["refs.mdb", "refs.journal"])
def test_repair_restores_every_ref_and_its_history(bench, file, tally):
    for trial in range(scaled(25, 1000, brief=10)):
        bench.reset()
        how, at = damage(bench.folder / "store" / file, seeded(file, trial))
        with during(f"{file} {how} at byte {at}"):
            # LMDB trusts its pages, so only a table of the wrong length is safe to read.
            if file != "refs.mdb" or how in ("deleted", "truncated"):
                bench.server.run(read_all, bench.folder, "size")
            assert bench.server.run(collect_and_repair, bench.folder) == STOCK
        tally["damage: files"] += 1


def test_damaged_object_is_never_read_and_is_rebuilt(bench, tally):
    for trial in range(scaled(25, 500, brief=10)):
        bench.reset()
        rng = seeded("object", trial)
        path = rng.choice(sorted(bench.folder.glob("store/objects/*/*")))
        how, at = damage(path, rng)
        with during(f"{path.name} {how} at byte {at}"):
            verify = "size" if how in ("deleted", "truncated") else "full"
            bench.server.run(read_all, bench.folder, verify)
            assert bench.server.run(repair_and_rebuild, bench.folder) == {"a": "a1", "b": "b2"}
        tally["damage: files"] += 1


def test_object_that_was_written_to_heals_unread(bench, tally):
    for trial in range(scaled(25, 500, brief=10)):
        bench.reset()
        bench.server.run(read_all, bench.folder, "size")  # the bench's copies are now sealed
        rng = seeded("write", trial)
        objects = sorted(bench.folder.glob("store/objects/*/*"))
        path = rng.choice([each for each in objects if each.stat().st_size])
        how, at = write_in_place(path, rng)
        with during(f"{path.name} {how} at byte {at}"):
            bench.server.run(read_all, bench.folder, "size")
            assert bench.server.run(rebuild, bench.folder) == {"a": "a1", "b": "b2"}
        tally["damage: files"] += 1
