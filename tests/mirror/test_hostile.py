"""Mirrors whose every hash is right, written by someone who means harm."""

import json
import time

import pytest

import casstore
from casstore.mirror import blobs
from casstore.mirror.index import Edit, Index
from casstore.mirror.index.generation import Generation, file_of
from casstore.mirror.index.ref_record import RefRecord
from casstore.mirror.object_record import ObjectRecord
from casstore.model.ids import object_id
from casstore.model.refs import PLAIN_KEY

TOKEN = blobs.new_token(1)
DATA = b"12345678"
ID, SIZE = object_id(DATA), len(DATA)


def forge(folder, lines, *, size=SIZE, name="a"):
    manifest = b"casstore manifest 1\n{}\n" + "".join(line + "\n" for line in lines).encode()
    id, index = object_id(manifest), Index(str(folder), may_be_new=True)
    index.create()
    for data in (DATA, manifest):
        index.backend.write(blobs.file_name(object_id(data), TOKEN), data)
    ref = RefRecord(id, size, time.time(), "null", ObjectRecord(TOKEN, len(manifest), True))
    objects = {ID: ObjectRecord(TOKEN, size, False), id: ObjectRecord(TOKEN, len(manifest), True)}
    index.commit(lambda _: Edit({f"{name}\0{PLAIN_KEY}": ref}, objects))


def member(name, kind="file", attributes="", size=SIZE):
    return f"{ID}\t{size}\t{kind}\t{attributes}\t{name}"


def link(name, target):
    return f"-\t0\tlink\t{json.dumps({'target': target})}\t{name}"


def test_an_honest_forgery_reads_and_an_unknown_kind_is_bytes(host, tmp_path):
    forge(tmp_path / "m", [link("l", "x"), member("x", "future.kind")])
    assert dict(host(mirrors=[tmp_path / "m"]).get("a")) == {"l": DATA, "x": DATA}


MANIFESTS = {
    "parent": [member("../escaped")],
    "inner parent": [member("a/../../escaped")],
    "absolute": [member("/escaped")],
    "twice": [member("x"), member("x")],
    "absolute link": [link("l", "/etc")],
    "climbing link": [link("d/l", "../..")],
    "link through a link": [link("a", "."), link("b", "a/..")],
    "member under a link": [link("d", "."), member("d/x")],
    "huge member": [member("x", size=10**17)],
}


@pytest.mark.parametrize("case", MANIFESTS)
def test_a_hostile_manifest_is_refused(host, tmp_path, case):
    forge(tmp_path / "m", MANIFESTS[case])
    with pytest.raises(casstore.Miss, match="damaged"):
        host(mirrors=[tmp_path / "m"]).get("a")
    with pytest.raises(casstore.Corrupt):
        host().pull(tmp_path / "m")


@pytest.mark.parametrize(
    "attributes",
    [
        {"dtype": "|O", "shape": [1], "offset": 0},
        {"dtype": "<i8", "shape": [10**12], "offset": 0},
        {"dtype": "<i8", "shape": [2], "offset": -8},
        {"dtype": "[__import__('os')]", "shape": [1], "offset": 0},
        {"dtype": [], "shape": "x"},
    ],
)
def test_an_array_that_would_read_pointers_or_other_memory_is_refused(host, tmp_path, attributes):
    forge(tmp_path / "m", [member("x", "array", json.dumps(attributes))])
    with pytest.raises(casstore.Corrupt, match="'x'"):
        host(mirrors=[tmp_path / "m"]).get("a")["x"]


def test_an_object_that_is_a_link_to_the_readers_file_is_refused(host, tmp_path):
    forge(tmp_path / "m", [member("x")])
    (tmp_path / "secret").write_bytes(b"password")
    (path := tmp_path / "m" / blobs.file_name(ID, TOKEN)).unlink()
    path.symlink_to(tmp_path / "secret")
    with pytest.raises(casstore.Miss, match="link"):
        host(mirrors=[tmp_path / "m"]).get("a")


def test_a_huge_download_is_refused_before_it_starts(host, nginx):
    forge(nginx.folder, [member("x", size=10**17)], size=10**17)
    with pytest.raises(casstore.StorageError, match="is free"):
        host().pull(nginx.url)


def test_a_ref_name_with_terminal_escapes_is_refused(tmp_path):
    forge(tmp_path / "m", [], name="\x1b[2J")
    with pytest.raises(casstore.Corrupt, match="ref name"):
        casstore.Mirror(tmp_path / "m").refs()


def test_an_index_that_points_outside_or_unfolds_without_end_is_refused(tmp_path):
    def with_root(name, root_of):
        index = Index(str(tmp_path / name), may_be_new=True)
        index.create()

        def write(level, items):
            data = json.dumps({"level": level, "items": items}).encode()
            index.backend.write(blobs.file_name(object_id(data), TOKEN), data)
            return f"{object_id(data)}.{TOKEN}"

        index.backend.write(file_of(1), Generation(1, 0, TOKEN, root_of(write)).pack())
        return casstore.Mirror(tmp_path / name)

    def bomb(write):
        node = write(0, [[f"a\0{PLAIN_KEY}", [ID, 0, 0, "null", TOKEN, 0]]])
        for level in range(1, 10):
            node = write(level, [[f"a{n:03}", node] for n in range(100)])
        return node

    for name, root in (("out", lambda _: "../../../etc/passwd"), ("bomb", bomb)):
        with pytest.raises(casstore.Corrupt, match="do not trust"):
            with_root(name, root).refs()
