import contextlib
import gzip
import os
import tarfile
import time

import aiohttp
import fsspec
import pytest

import casstore
from tests.support import servers
from tests.support.proxy import Fault, Reply
from tests.support.webhdfs import RemoteError

SIZE = 20 << 20  # several requests


def once(change):
    pending = [change]
    return lambda *_: pending and pending.pop()()


def test_any_fsspec_filesystem_is_a_source(store, tmp_path):
    memory, root = fsspec.filesystem("memory"), f"/{tmp_path.name}"
    memory.pipe({f"{root}/a": b"1", f"{root}/sub/b": b"2"})
    assert dict(store.ingest("a", f"memory://{root}")) == {"a": b"1", "sub/b": b"2"}
    with pytest.raises(casstore.InvalidInput, match="does not exist"):
        store.ingest("b", f"memory://{root}/nothing")
    with pytest.raises(casstore.InvalidInput, match="scheme"):
        store.ingest("b", "nonsense://a")


@pytest.fixture
def put(s3):
    client = s3.server.client()
    return lambda name, data: client.put_object(
        Bucket=s3.bucket, Key=f"{s3.prefix}/{name}", Body=data
    )


def test_an_s3_object_overwritten_in_mid_read_arrives_whole(store, s3, s3_proxy, put):
    put("f", b"1" * SIZE)
    overwrite = once(lambda: put("f", b"2" * SIZE))
    s3_proxy.mid_body = lambda exchange: exchange.path.endswith("/f") and overwrite()
    assert store.ingest("a", f"{s3.url}/f")["f"] == b"2" * SIZE
    assert 412 in [exchange.status for exchange in s3_proxy.log]


def test_an_s3_folder_is_read_once_and_waits_for_its_marker(store, s3, s3_proxy, put):
    put("d/a", b"1")
    put("d/sub/b", b"2")
    with pytest.raises(casstore.Timeout):
        store.ingest("a", f"{s3.url}/d", ready="_SUCCESS", timeout=0.1)
    put("d/_SUCCESS", b"")
    assert dict(store.ingest("a", f"{s3.url}/d", ready="_SUCCESS")) == {
        "a": b"1",
        "sub/b": b"2",
        "_SUCCESS": b"",
    }
    put("d/a", b"3")
    s3_proxy.reset_counts()
    assert store.ingest("a", f"{s3.url}/d/", overwrite=True)["a"] == b"3"
    s3_proxy.reset_counts()
    store.ingest("a", f"{s3.url}/d/")
    assert not [e.path for e in s3_proxy.log if e.method == "GET" and "?" not in e.path]


def test_an_s3_object_that_never_holds_still_is_refused(store, s3, s3_proxy, put):
    put("f", b"00")
    s3_proxy.mid_body = lambda exchange: exchange.path.endswith("/f") and put("f", os.urandom(8))
    with pytest.raises(casstore.SourceChanged):
        store.ingest("a", f"{s3.url}/f", attempts=2)
    assert store.refs() == []


def test_a_file_behind_nginx_rewritten_in_mid_read_arrives_whole(store, nginx, start_proxy):
    (path := nginx.folder / "f").write_bytes(b"1" * 2 * SIZE)

    def rewrite():  # in place and at the same size, which nginx's ETag sees only by the second
        with path.open("r+b") as file:
            file.write(b"2" * 2 * SIZE)

    proxy = start_proxy(nginx.url, mid_body=once(rewrite))
    assert store.ingest("a", f"{proxy.url}/f")["f"] == b"2" * 2 * SIZE
    proxy.reset_counts()
    store.ingest("a", f"{proxy.url}/f")
    assert proxy.bytes_down == 0


def test_http_failures_are_told_apart_and_keep_secrets(store, nginx, start_proxy):
    (nginx.folder / "f").write_bytes(b"1" * 1000)
    with pytest.raises(casstore.InvalidInput, match="does not exist"):
        store.ingest("a", f"{nginx.url}/nothing")
    for fault in (Fault.ERROR_503, Fault.CUT):
        proxy = start_proxy(nginx.url, rates={fault: 1})
        with pytest.raises(casstore.Unavailable) as raised:
            store.ingest("a", f"{proxy.url}/f?signature=hush")
        assert "hush" not in str(raised.value)


def test_an_hdfs_file_overwritten_between_two_reads_arrives_whole(store, webhdfs):
    webhdfs.write("/day/part.gz", b"1" * SIZE)
    webhdfs.write("/day/_SUCCESS", b"")
    webhdfs.mkdirs("/day/empty")
    overwrite = once(lambda: webhdfs.write("/day/part.gz", b"2" * SIZE))
    webhdfs.on_read = lambda path, offset: offset and overwrite()
    artifact = store.ingest("a", webhdfs.url("/day"), ready="_SUCCESS")
    assert artifact["part.gz"] == b"2" * SIZE
    assert list(artifact.manifest.entries) == ["_SUCCESS", "empty", "part.gz"]


def test_an_hdfs_file_under_construction_is_not_copied(store, webhdfs):
    webhdfs.write("/f", b"1" * (webhdfs.block_size + 10), close=False)
    with pytest.raises(casstore.SourceChanged, match="still being written"):
        store.ingest("a", webhdfs.url("/f"), attempts=2)
    webhdfs.close_file("/f")
    assert len(store.ingest("a", webhdfs.url("/f"))["f"]) == webhdfs.block_size + 10


@pytest.mark.parametrize("size", [0, 1, 8 << 20, (8 << 20) + 1])
def test_an_hdfs_file_of_any_size_is_read_without_asking_past_its_end(store, webhdfs, size):
    webhdfs.write("/f", data := os.urandom(size))
    assert store.ingest("a", webhdfs.url("/f"))["f"] == data


def test_a_data_nodes_error_is_never_taken_for_content(store, webhdfs):
    def fail(*_):
        raise RemoteError(403, "java.io.IOException", "no block could be read")

    webhdfs.write("/f", data := os.urandom(100_000))
    webhdfs.on_read = fail
    with pytest.raises(casstore.Unavailable, match="HTTP 403"):
        store.ingest("a", webhdfs.url("/f"))
    webhdfs.on_read = once(fail)
    assert store.ingest("a", webhdfs.url("/f"))["f"] == data


@pytest.mark.parametrize("denied", ["/d", "/d/sub", "/d/sub/deep"])
@pytest.mark.parametrize("wrapper", ["", "simplecache::"])
def test_a_folder_that_cannot_be_listed_whole_is_not_published(store, webhdfs, denied, wrapper):
    for name in ("a", "sub/b", "sub/deep/c"):
        webhdfs.write(f"/d/{name}", b"1")
    webhdfs.denied = {denied}
    with pytest.raises(casstore.Unavailable, match="PermissionError"):
        store.ingest("a", wrapper + webhdfs.url("/d"))
    assert store.refs() == []


def test_a_data_nodes_error_does_not_get_in_through_a_cache(store, webhdfs):
    def fail(*_):
        raise RemoteError(403, "java.io.IOException", "no block could be read")

    webhdfs.write("/f", data := os.urandom(100_000))
    webhdfs.on_read = once(fail)
    with contextlib.suppress(casstore.Unavailable, casstore.SourceChanged):
        store.ingest("a", "simplecache::" + webhdfs.url("/f"), attempts=2)
    assert [store.get(ref.name)["f"] for ref in store.refs()] in ([], [data])


TEXT = b'{"text": "a line"}\n' * 1000


@pytest.mark.server
@pytest.mark.parametrize(
    ("name", "directives"),
    [
        ("x.jsonl.gz", "add_header Content-Encoding gzip;"),
        ("x.jsonl.gz", "gzip on; gzip_types *;"),
        ("x.jsonl", "gzip on; gzip_types *;"),
    ],
)
def test_a_download_has_the_files_own_bytes(store, tmp_path, name, directives):
    (tmp_path / name).write_bytes(data := gzip.compress(TEXT) if name.endswith("gz") else TEXT)
    with servers.nginx(tmp_path, directives) as url:
        assert store.ingest("a", f"{url}/{name}?v=1")[name] == data


def test_a_server_that_unpacks_unless_asked_or_packs_unasked_is_read_right(
    store, nginx, start_proxy
):
    packed = Reply(200, [("Content-Encoding", "gzip")], gzip.compress(TEXT))

    def serve(exchange):
        if exchange.path.endswith(".gz") and "gzip" not in exchange.headers["Accept-Encoding"]:
            return Reply(200, [("Connection", "close")], TEXT, is_sized=False)
        return packed

    url = start_proxy(nginx.url, rule=serve).url
    assert store.ingest("a", f"{url}/x.gz")["x.gz"] == packed.body
    assert store.ingest("b", f"{url}/x")["x"] == TEXT


def test_a_download_may_take_longer_than_the_clients_default_limit(
    store, nginx, start_proxy, monkeypatch
):
    monkeypatch.setattr(aiohttp.client, "DEFAULT_TIMEOUT", aiohttp.ClientTimeout(total=0.2))
    (nginx.folder / "f").write_bytes(TEXT)
    proxy = start_proxy(nginx.url, mid_body=lambda _: time.sleep(0.5))
    assert store.ingest("a", f"{proxy.url}/f")["f"] == TEXT


def test_a_download_goes_through_the_proxy(store, nginx, start_proxy, monkeypatch):
    (nginx.folder / "f").write_bytes(TEXT)
    monkeypatch.setenv("http_proxy", (proxy := start_proxy(nginx.url)).url)
    assert store.ingest("a", f"{nginx.url}/f")["f"] == TEXT
    assert proxy.bytes_down == len(TEXT)


def test_a_signed_url_is_sent_as_it_was_written_also_after_a_redirect(store, nginx, start_proxy):
    (nginx.folder / "a b").write_bytes(TEXT)
    query = "?credential=key%2Fdate%2Fs3&signature=a%2Bb%3D"
    moved = Reply(302, [("Location", f"/a%20b{query}")])
    proxy = start_proxy(nginx.url, rule=lambda e: e.path.startswith("/old") and moved)
    assert store.ingest("a", f"{proxy.url}/old name{query}")["old name"] == TEXT
    assert {e.path for e in proxy.log} == {f"/old%20name{query}", f"/a%20b{query}"}


def test_a_compressed_file_of_no_stated_size_is_not_compressed_again(store, nginx, start_proxy):
    def serve(exchange):
        if "gzip" in exchange.headers["Accept-Encoding"]:
            return Reply(200, [("Content-Encoding", "gzip")], gzip.compress(data))
        return Reply(200, [("Connection", "close")], data, is_sized=False)

    data = gzip.compress(TEXT)
    assert store.ingest("a", f"{start_proxy(nginx.url, rule=serve).url}/x.gz")["x.gz"] == data


PAGE = b"<!DOCTYPE html>\n<html><body>Sign in</body></html>"


@pytest.mark.parametrize("wrapper", ["", "simplecache::"])
@pytest.mark.parametrize("status", [202, 204, 206, 300, 302, 304, 503])
def test_only_a_reply_that_says_it_is_the_file_is_published(
    store, nginx, start_proxy, status, wrapper
):
    body = b"" if status in (204, 304) else PAGE
    reply = Reply(status, [("Content-Range", f"bytes 0-{len(PAGE) - 1}/9999")], body)
    with pytest.raises(casstore.Unavailable, match=f"HTTP {status}"):
        store.ingest("a", f"{wrapper}{start_proxy(nginx.url, rule=lambda _: reply).url}/f")


def test_a_login_page_is_not_published_as_data(store, nginx, start_proxy):
    page, moved = Reply(200, [("Content-Type", "text/html")], PAGE), [("Location", "/login")]
    url = start_proxy(nginx.url, rule=lambda e: Reply(302, moved) if "csv" in e.path else page).url
    for name in ("x.csv", "x.tar.gz?v=1"):
        with pytest.raises(casstore.Unavailable, match="login page"):
            store.ingest("a", f"{url}/{name}")
    assert store.ingest("a", f"{url}/x.html")["x.html"] == PAGE


def test_a_slash_in_the_query_does_not_make_the_file_its_own_marker(store, nginx):
    (nginx.folder / "f").write_bytes(TEXT)
    with pytest.raises(casstore.Timeout):
        store.ingest("a", f"{nginx.url}/f?signature=a/b", ready="_SUCCESS", timeout=0.1)


def test_a_password_with_a_slash_is_not_quoted(store):
    with pytest.raises(casstore.Error) as raised:
        store.ingest("a", "http://me:hush/hush@127.0.0.1:1/f")
    assert "hush" not in str(raised.value)


@pytest.mark.parametrize("order", [1, -1])
def test_a_tar_with_a_file_and_a_folder_of_one_name_is_refused(store, tmp_path, order):
    with tarfile.open(tmp_path / "data.tar", "w") as archive:
        for name in ["d/train", "d/train/part"][::order]:
            archive.addfile(tarfile.TarInfo(name))
    with pytest.raises(casstore.InvalidInput, match="train"):
        store.ingest("d", f"tar://d::file://{tmp_path}/data.tar")
