import os

import fsspec
import pytest

import casstore
from tests.support.proxy import Fault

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
