"""A bucket or an archive allows names that no folder could hold. None is dropped or renamed."""

import http.server
import threading
import zipfile
from urllib.parse import parse_qs, unquote, urlsplit

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import casstore
from tests.support.needs import need_isolation


class Bucket(http.server.BaseHTTPRequestHandler):
    """As much of S3 as a read needs. MinIO keeps objects as files, and so refuses these keys."""

    def do_GET(self):
        url, objects = urlsplit(self.path), self.server.objects
        key, query = unquote(url.path).removeprefix("/bucket/"), parse_qs(url.query)
        status, data = (200, objects[key]) if key in objects else (404, b"")
        if "list-type" in query:
            rows = [
                f"<Contents><Key>{key}</Key><Size>{len(data)}</Size><ETag>e</ETag></Contents>"
                for key, data in sorted(objects.items())
                if key.startswith(query["prefix"][0])
            ]
            listing = f"<ListBucketResult>{''.join(rows)}</ListBucketResult>".encode()
            status, data = (200, listing) if self.server.may_list else (403, b"")
        self.send_response(status)
        self.send_header("Content-Length", str(len(data)))
        self.send_header("ETag", "e")
        self.end_headers()
        self.wfile.write(data if self.command == "GET" else b"")

    do_HEAD = do_GET


@pytest.fixture
def ingest(store):
    need_isolation()
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Bucket) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        options = {"anon": True, "endpoint_url": f"http://127.0.0.1:{server.server_port}"}

        def ingest(objects, may_list=True):
            server.objects, server.may_list = objects, may_list
            return store.ingest("a", "s3://bucket/data", storage_options=options)

        yield ingest
        server.shutdown()


@pytest.mark.server
@pytest.mark.parametrize(
    ("odd", "other"),
    [
        ("data/train", "data/train/part"),
        ("data/train", "data/train/deep/er/part"),
        ("data/train", "data/train/"),
        ("data", "data/part"),
        ("data//part", "data/part"),
        ("data//part", "data/other"),
        ("data/a//part", "data/a/part"),
        ("data/part/", "data/other"),
        ("data/", "data/other"),
        ("data/./part", "data/part"),
        ("data/a/../part", "data/part"),
    ],
)
def test_a_key_that_no_folder_could_hold_is_refused_by_name(ingest, store, odd, other):
    with pytest.raises(casstore.InvalidInput, match=f"'bucket/{odd}'"):
        ingest({odd: b"content", other: b"" if other.endswith("/") else b"more"})
    assert store.refs() == []


@pytest.mark.server
def test_the_markers_of_folders_are_folders(ingest):
    artifact = ingest({"data/": b"", "data/a/": b"", "data/a/b/c": b"1", "data/empty/": b""})
    assert list(artifact.manifest.entries) == ["a/b/c", "empty"]


@pytest.mark.server
@pytest.mark.parametrize("may_list", [True, False])
def test_one_object_needs_no_right_to_list(ingest, may_list):
    assert dict(ingest({"data": b"1", "data2/a": b"2"}, may_list)) == {"data": b"1"}


def test_an_archive_with_a_file_and_a_folder_of_one_name_is_refused(store, tmp_path):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("data/train", "1")
        archive.writestr("data/train/part", "2")
    with pytest.raises(casstore.InvalidInput, match="'data/train' and 'data/train/part'"):
        store.ingest("a", f"zip://data::{tmp_path}/a.zip")


def test_a_listing_with_a_file_and_a_folder_of_one_name_is_refused(store, tmp_path, monkeypatch):
    def ls(self, path, real=MemoryFileSystem.ls, **options):
        listed = real(self, path, **options)
        return listed + [{**each, "type": "file"} for each in listed if each["type"] == "directory"]

    fsspec.filesystem("memory").pipe(f"/{tmp_path.name}/train/part", b"1")
    monkeypatch.setattr(MemoryFileSystem, "ls", ls)
    with pytest.raises(casstore.InvalidInput, match=r"both '.*/train' and"):
        store.ingest("a", f"memory://{tmp_path.name}")
