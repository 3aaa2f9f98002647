"""Chunks in any order make one file, whose hash is that of what is on the disk."""

import errno
import os
import random
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

import casstore
from casstore.mirror.read import assembly, download
from casstore.mirror.read.assembly import BLOCK, Assembly
from casstore.model.ids import object_id

DATA = random.Random(0).randbytes(5 * BLOCK + 12345)
STARTS = range(0, len(DATA), 70_001)


def assemble(path, starts, there=(), threads=1):
    with open(path, "r+b" if there else "w+b") as file:
        made = Assembly(file.fileno(), len(DATA), durable=True, direct=None if there else str(path))

        def add(start):
            made.add(start, DATA[start : start + STARTS.step], is_in_file=start in there)

        with closing(made), ThreadPoolExecutor(threads) as pool:
            list(pool.map(add, starts))
        return made.id


@pytest.mark.parametrize("most", [0, 2, 40])
@pytest.mark.parametrize("order", ["forwards", "backwards", "shuffled"])
def test_any_order_gives_the_file_and_its_hash_in_bounded_memory(
    tmp_path, monkeypatch, order, most
):
    made, new = [], assembly.mmap.mmap
    monkeypatch.setattr(assembly, "_MOST_IN_MEMORY", most)
    monkeypatch.setattr(
        assembly.mmap,
        "mmap",
        lambda fd, *more, **options: made.append(fd) or new(fd, *more, **options),
    )
    shuffled = random.Random(0).sample(STARTS, len(STARTS))
    starts = {"forwards": STARTS, "backwards": STARTS[::-1], "shuffled": shuffled}[order]
    assert assemble(tmp_path / "a", starts, threads=4) == object_id(DATA)
    assert (tmp_path / "a").read_bytes() == DATA and made.count(-1) <= most


@pytest.mark.parametrize("there", [STARTS[::2], STARTS[1::2], STARTS])
def test_what_an_earlier_attempt_has_written_counts(tmp_path, there):
    with open(tmp_path / "a", "wb") as file:
        for start in there:
            os.pwrite(file.fileno(), DATA[start : start + STARTS.step], start)
    assert assemble(tmp_path / "a", STARTS, there) == object_id(DATA)
    assert (tmp_path / "a").read_bytes() == DATA


def test_a_gap_gives_another_hash(tmp_path):
    assert assemble(tmp_path / "a", [*STARTS[:50], *STARTS[51:]]) != object_id(DATA)


@pytest.mark.parametrize("refusal", [None, errno.EINVAL, errno.EIO])
def test_a_large_pull_goes_past_the_page_cache_if_it_can(store, host, packed, monkeypatch, refusal):
    store.publish("a", {"v": DATA})
    store.push(packed.url)
    direct, open_, pwrite = set(), os.open, os.pwrite

    def opening(path, flags, *more, **options):
        """The flag is left out, as the filesystem under the test may not know it."""
        fd = open_(path, flags & ~os.O_DIRECT, *more, **options)
        (direct.add if flags & os.O_DIRECT else direct.discard)(fd)
        return fd

    def writing(fd, data, offset):
        if fd in direct:
            blocks.append((offset % BLOCK, len(data)))
            if refusal:
                raise OSError(refusal, os.strerror(refusal))
        return pwrite(fd, data, offset)

    blocks, mine = [], host()
    monkeypatch.setattr(download, "_DIRECT", BLOCK)
    monkeypatch.setattr(os, "open", opening)
    monkeypatch.setattr(os, "pwrite", writing)
    if refusal == errno.EIO:
        with pytest.raises(casstore.StorageError, match="Input/output"):
            mine.pull(packed.url)
        assert mine.refs() == []
    else:
        mine.pull(packed.url)
        assert blocks == [(0, BLOCK)] * 5 and mine.verify().ok and mine.get("a")["v"] == DATA
