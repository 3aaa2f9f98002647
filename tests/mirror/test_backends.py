"""One conformance suite, which every backend passes."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest

import casstore
from casstore.mirror.backends import open_backend


def read(backend, name, *span, **options):
    return b"".join(backend.read(name, *span, **options))


@pytest.mark.parametrize("size", [0, 10, 20 << 20])
def test_what_is_written_reads_back_from_any_offset(place, tmp_path, size):
    (tmp_path / "source").write_bytes(data := os.urandom(size))
    writer, reader = open_backend(place.write), open_backend(place.read)
    for name, source in (("objects/a/bytes", data), ("objects/a/file", str(tmp_path / "source"))):
        assert writer.write(name, source)
        assert reader.size(name) == size
        for start in (0, size // 2, size):
            assert read(reader, name, start) == data[start:]
            for stop in (start + 1, start + size // 4 + 3, size + 7):
                assert read(reader, name, start, stop) == data[start:stop]


def test_a_missing_file_is_file_not_found(place):
    open_backend(place.write).write("other", b"")
    for call in (
        lambda backend: read(backend, "a/missing"),
        lambda backend: backend.size("missing"),
    ):
        with pytest.raises(FileNotFoundError):
            call(open_backend(place.read))


def test_a_fresh_read_sees_a_rewrite(place):
    writer, reader = open_backend(place.write), open_backend(place.read)
    for data in (b"one", b"two"):
        writer.write("latest", data)
        assert read(reader, "latest", fresh=True) == data


def test_of_racing_creators_exactly_one_wins(url):
    backend = open_backend(url)
    with ThreadPoolExecutor(8) as pool:
        for name in (f"generations/0/{n}" for n in range(5)):
            won = list(
                pool.map(
                    lambda n, name=name: backend.write(name, b"%d" % n, if_absent=True), range(8)
                )
            )
            assert [b"%d" % n for n in range(8) if won[n]] == [read(backend, name)]


def test_listing_and_deleting(url):
    backend = open_backend(url)
    for name in ("objects/a/1", "objects/b/2", "top"):
        backend.write(name, b"xy")
    assert sorted(each.name for each in backend.list("", deep=False)) == ["objects", "top"]
    for _ in range(2):
        backend.delete("objects/a/1")
    assert [each[:2] for each in backend.list("objects")] == [("objects/b/2", 2)]
    assert list(backend.list("claims")) == []


def test_http_is_read_only(nginx):
    with pytest.raises(casstore.ReadOnly):
        open_backend(nginx.url).write("a", b"")
