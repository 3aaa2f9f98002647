"""Objects and prefixes in Cloud Storage and Azure Blob Storage, as sources and as `File`s."""

import os

import numpy as np
import pytest

import casstore
from casstore import File, describe
from casstore.model.remote import Remote
from tests.kit import Tally, everything_in
from tests.support import azurite
from tests.support.proxy import Fault, Reply

pytestmark = pytest.mark.server

OURS = pytest.mark.parametrize("bucket", ["gs", "az"], indirect=True)
BUILDS = Tally()


def downloads(proxy):
    return [each for each in proxy.log if each.method == "GET" and "list" not in each.path]


@OURS
def test_a_prefix_is_read_once_and_waits_for_its_marker(store, bucket, bucket_proxy, tmp_path):
    np.save(tmp_path / "a.npy", np.arange(3))
    files = {"a.npy": (tmp_path / "a.npy").read_bytes(), "sub/b": b"2", "sub/": b"", "empty/": b""}
    for name, data in files.items():
        bucket.put(f"d/{name}", data)
    bucket.put("d2/other", b"")
    with pytest.raises(casstore.Timeout):
        store.ingest("a", f"{bucket.url}/d", ready="_SUCCESS", timeout=0.1)
    bucket.put("d/_SUCCESS", b"")
    artifact = store.ingest("a", f"{bucket.url}/d", ready="_SUCCESS")
    assert list(artifact.manifest.entries) == ["_SUCCESS", "a.npy", "empty", "sub/b"]
    assert list(artifact["a.npy"]) == [0, 1, 2]
    bucket.put("d/sub/b", b"3")
    bucket_proxy.reset_counts()
    assert store.ingest("a", f"{bucket.url}/d", overwrite=True)["sub/b"] == b"3"
    assert all("/sub/b" in each.path for each in downloads(bucket_proxy))
    with pytest.raises(casstore.InvalidInput, match="does not exist"):
        store.ingest("b", f"{bucket.url}/nothing")


@OURS
@pytest.mark.parametrize("is_overwritten", [False, True])
def test_a_cut_read_goes_on_only_in_the_same_version(store, bucket, bucket_proxy, is_overwritten):
    bucket.put("f", (old := os.urandom(1 << 20)))
    new, bucket_proxy.cut_at = os.urandom(1 << 20), 600_000

    def overwrite(exchange):
        if is_overwritten and downloads(bucket_proxy)[1:] == [exchange]:
            bucket.put("f", new)

    bucket_proxy.rule = overwrite
    assert store.ingest("a", f"{bucket.url}/f")["f"] == (new if is_overwritten else old)
    statuses = [each.status for each in downloads(bucket_proxy)]
    assert statuses == [200, 412] * is_overwritten + [200, 206]


@OURS
@pytest.mark.parametrize("content", [b"", b"0"])
def test_an_object_does_not_hide_the_folder_of_its_name(bucket, content):
    keys = set()
    for name, data in (("d", content), ("d/a", b"1"), ("d/a", b"2"), ("d", b"3")):
        bucket.put(name, data)
        keys.add(str(describe(File(f"{bucket.url}/d"))))
    assert len(keys) == 4


def test_a_file_of_an_object_needs_no_right_to_list(bucket, bucket_proxy):
    bucket.put("f", b"1")
    bucket.put("d/a", b"1")
    key = describe(File(f"{bucket.url}/f"))
    bucket_proxy.rule = lambda asked: asked.method == "GET" and Reply(403)
    assert describe(File(f"{bucket.url}/f")) == key
    with pytest.raises(casstore.Unavailable, match="cannot check"):
        describe(File(f"{bucket.url}/d"))


@OURS
def test_an_object_that_never_holds_still_is_refused(store, bucket, bucket_proxy):
    bucket.put("f", b"00")
    bucket_proxy.rule = lambda asked: asked.method == "GET" and bucket.put("f", os.urandom(8))
    with pytest.raises(casstore.SourceChanged):
        store.ingest("a", f"{bucket.url}/f", attempts=2)
    assert store.refs() == []


@OURS
@pytest.mark.parametrize("odd", ["data", "data/train"])
def test_a_key_that_is_also_a_folder_is_refused_by_name(store, bucket, odd):
    bucket.put(odd, b"1")
    bucket.put("data/train/part", b"2")
    with pytest.raises(casstore.InvalidInput, match=f"holds both '.*{odd}' and"):
        store.ingest("a", f"{bucket.url}/data")


@OURS
def test_a_build_that_ingests_a_prefix_depends_on_it(store, bucket):
    @store.cached(strict=True, ignore=["unseen:changes"])
    def count(url):
        BUILDS.append(url)
        return len(store.ingest("data", url, overwrite=True))

    BUILDS.clear()
    for n in (1, 2):
        bucket.put(str(n), b"")
        assert [count(bucket.url), count(bucket.url)] == [n, n]
    assert len(BUILDS) == 2


def test_a_file_stands_for_the_versions_of_an_object_or_a_prefix(bucket, bucket_proxy):
    def keys():
        return [describe(File(f"{bucket.url}/{end}")) for end in ("d/a", "d", "d/")]

    bucket.put("d/a", b"1")
    first = keys()
    faults = [Fault.ERROR_503, Fault.RESET]
    bucket_proxy.rule = lambda _: faults and faults.pop()
    assert keys() == first and not faults
    bucket.put("d/b", b"2")
    second = keys()
    assert [a == b for a, b in zip(first, second, strict=True)] == [True, False, False]
    bucket.put("d/a", b"3")
    assert not any(a == b for a, b in zip(second, keys(), strict=True))
    assert not downloads(bucket_proxy)
    with pytest.raises(casstore.InvalidInput, match="does not exist"):
        describe(File(f"{bucket.url}/nothing"))


def test_two_objects_that_were_written_at_one_time_have_two_keys(gs, nginx):
    gs.put("a/data", b"1")
    gs.server.objects[f"{gs.prefix}/b/data"] = gs.server.objects[f"{gs.prefix}/a/data"]
    for name in "ab":
        (nginx.folder / name).mkdir()
        (nginx.folder / name / "data").write_text(name)
        os.utime(nginx.folder / name / "data", (1, 1))
    for url in (gs.url, nginx.url):
        assert describe(File(f"{url}/a/data")) != describe(File(f"{url}/b/data"))


def test_storage_options_come_before_the_settings_and_are_not_stored(store, az, monkeypatch):
    options = {"connection_string": os.environ["AZURE_STORAGE_CONNECTION_STRING"]}
    monkeypatch.setenv(
        "AZURE_STORAGE_CONNECTION_STRING", azurite.connection_string("http://127.0.0.1:9")
    )
    az.put("a", b"1")
    source = File(az.url, storage_options=options)
    assert store.ingest("a", az.url, {"source": source}, storage_options=options)["a"] == b"1"
    assert azurite.KEY.encode() not in everything_in(store.root)


@pytest.mark.parametrize(
    "text",
    [
        "gs://data/a  https://example.invalid",
        "az://data/a  https://example.invalid",
        "az://data/a  http://team.blob.core.windows.net",
        "az://data/a  https://team.blob.core.windows.net.example.invalid",
    ],
)
def test_no_fact_can_send_a_token_outside_its_cloud(text):
    with pytest.raises(ValueError, match="endpoint"):
        Remote.parse(text)
    assert Remote.parse("az://data/a  https://team.blob.core.windows.net").endpoint
