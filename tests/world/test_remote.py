"""Remote files are checked by their versions, and any other use of the network is unseen."""

import io
import os
import socket
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import urlsplit

import boto3
import fsspec
import httpx
import pandas as pd
import polars as pl
import pyarrow.dataset
import pyarrow.fs
import pyarrow.parquet as pq
import pytest
import requests
import s3fs

from casstore import File, InvalidInput, Store, describe
from tests.kit import Tally, everything_in
from tests.support import azurite, servers

pytestmark = pytest.mark.usefixtures("here")

BUILDS = Tally()


@pytest.fixture(autouse=True)
def _afresh():
    BUILDS.clear()
    s3fs.S3FileSystem.clear_instance_cache()


def parquet(value):
    return pd.DataFrame({"v": [value]}).to_parquet()


def first(data):
    return int(pd.read_parquet(io.BytesIO(data)).v[0])


def put(s3, name, value):
    s3.server.client().put_object(Bucket=s3.bucket, Key=f"{s3.prefix}/{name}", Body=parquet(value))


def serve(nginx, name, value):
    """nginx's tag is a file's size and its time in seconds."""
    (path := nginx.folder / name).write_bytes(parquet(value))
    os.utime(path, (value, value))
    return f"{nginx.url}/{name}"


def counted(read):
    def function(url):
        BUILDS.append(url)
        return read(url)

    return function


def by_boto3(url):
    bucket, _, key = url.removeprefix("s3://").partition("/")
    return first(boto3.client("s3").get_object(Bucket=bucket, Key=key)["Body"].read())


def by_fsspec(url):
    with fsspec.open(url) as file:
        return first(file.read())


def arrow_s3():
    return pyarrow.fs.S3FileSystem(
        endpoint_override=os.environ["AWS_ENDPOINT_URL"], region="us-east-1"
    )


def by_polars(url):
    return pl.scan_parquet(url, storage_options={"aws_allow_http": "true"}).collect()["v"].sum()


OF_OBJECTS = {
    "boto3": by_boto3,
    "fsspec": by_fsspec,
    "pandas": lambda url: int(pd.read_parquet(url, storage_options={"anon": False}).v[0]),
    "pyarrow": lambda url: pq.read_table(url[5:], filesystem=arrow_s3())["v"][0].as_py(),
    "polars": by_polars,
}
OF_PAGES = {
    "urllib": lambda url: first(urllib.request.urlopen(url).read()),
    "requests": lambda url: first(requests.get(url).content),
    "httpx": lambda url: first(httpx.get(url, follow_redirects=True).content),
    "pandas": lambda url: int(pd.read_parquet(url).v[0]),
    "fsspec": by_fsspec,
    "polars": lambda url: pl.scan_parquet(url).collect()["v"][0],
}
OF_PREFIXES = {
    "boto3": lambda url: boto3.client("s3").list_objects_v2(
        Bucket=urlsplit(url).netloc, Prefix=urlsplit(url).path[1:]
    )["KeyCount"],
    "fsspec": lambda url: len(
        fsspec.filesystem("s3", use_listings_cache=False).glob(f"{url}/*.parquet")
    ),
    "pyarrow": lambda url: pyarrow.dataset.dataset(url[5:], filesystem=arrow_s3()).count_rows(),
    "polars": lambda url: by_polars(f"{url}/*.parquet"),
}


@pytest.mark.parametrize("client", OF_OBJECTS)
def test_an_object_that_is_overwritten_misses(store, s3, client):
    cached = store.cached("f", strict=True)(counted(OF_OBJECTS[client]))
    for value in (1, 2, 1):
        put(s3, "a.parquet", value)
        assert [cached(f"{s3.url}/a.parquet") for _ in range(2)] == [value] * 2
    assert len(BUILDS) == 2


@pytest.mark.parametrize("client", OF_PREFIXES)
def test_a_prefix_that_grows_misses(store, s3, client):
    cached = store.cached("f", strict=True)(counted(OF_PREFIXES[client]))
    for count in (1, 2):
        put(s3, f"data/{count}.parquet", 1)
        assert [cached(f"{s3.url}/data") for _ in range(2)] == [count] * 2
    assert len(BUILDS) == 2


def in_a_pool(urls):
    with ThreadPoolExecutor(2) as pool:
        return sum(map(first, pool.map(fsspec.filesystem("s3").cat_file, urls)))


def on_arrows_threads(urls):
    table = pyarrow.dataset.dataset(urls, filesystem=fsspec.filesystem("s3")).to_table()
    return sum(table["v"].to_pylist())


@pytest.mark.parametrize("read", [in_a_pool, on_arrows_threads])
def test_what_a_builds_threads_ask_of_an_older_event_loop_counts(store, s3, read):
    fsspec.asyn.get_loop()
    cached, urls = store.cached("f", strict=True)(counted(read)), []
    for name in range(4):
        put(s3, f"{name}.parquet", 1)
        urls.append(f"{s3.url}/{name}.parquet")
    assert [cached(urls), cached(urls)] == [4, 4]
    for name in range(4):
        put(s3, f"{name}.parquet", 2)
        assert [cached(urls), cached(urls)] == [5 + name] * 2
    assert len(BUILDS) == 5


class Pages(fsspec.AbstractFileSystem):
    """It makes its requests on the thread that calls it."""

    def info(self, path):
        return {"name": path, "type": "file", "size": len(parquet(1))}

    def _open(self, path, *_, **__):
        return io.BytesIO(requests.get(path).content)


def test_a_request_on_a_native_librarys_thread_counts(store, nginx):
    def read(urls):
        table = pyarrow.dataset.dataset(urls, filesystem=Pages()).to_table()
        return sum(table["v"].to_pylist())

    cached = store.cached("f", strict=True)(counted(read))
    urls = [serve(nginx, name, 1) for name in "abc"]
    assert [cached(urls), cached(urls)] == [3, 3]
    serve(nginx, "c", 2)
    assert [cached(urls), cached(urls)] == [4, 4]
    assert len(BUILDS) == 2


def test_a_listing_that_s3fs_has_kept_counts(store, s3):
    cached = store.cached("f", strict=True)(lambda url: len(fsspec.filesystem("s3").ls(url)))
    put(s3, "data/1.parquet", 1)
    fsspec.filesystem("s3").ls(url := f"{s3.url}/data")
    assert cached(url) == 1 and cached.explain(url).hit
    put(s3, "data/2.parquet", 1)
    assert cached(url) == 1  # as the function itself returns
    fsspec.filesystem("s3").invalidate_cache()
    assert cached(url) == 2


@pytest.mark.parametrize("client", OF_PAGES)
def test_a_file_on_the_web_that_changes_misses(store, nginx, client):
    cached = store.cached("f", strict=True)(counted(OF_PAGES[client]))
    for value in (1, 2):
        url = serve(nginx, "a.parquet", value)
        assert [cached(url), cached(url)] == [value] * 2
    assert len(BUILDS) == 2


@pytest.mark.parametrize("client", ["fsspec", "boto3", "requests", "httpx"])
def test_a_client_gives_no_fact_that_a_teammate_would_lack(store, nginx, s3, client, monkeypatch):
    put(s3, "a", 1)
    url = f"{s3.url}/a" if client in OF_OBJECTS else serve(nginx, "a", 1)
    cached = store.cached("f", strict=True)((OF_PAGES | OF_OBJECTS)[client])
    monkeypatch.setenv("ANYTHING", "ours")
    cached(url)
    monkeypatch.setenv("ANYTHING", "theirs")
    assert cached.explain(url).hit


def test_a_file_that_is_rewritten_within_a_second_of_the_build_misses(store, nginx):
    cached = store.cached("f", strict=True)(lambda url: requests.get(url).text)
    time.sleep(1 - time.time() % 1)
    for text in "ab":
        (nginx.folder / "a").write_text(text)
        assert cached(f"{nginx.url}/a") == text


@pytest.mark.parametrize("client", ["urllib", "requests", "httpx", "fsspec"])
def test_a_redirect_counts_by_where_it_leads_now(store, tmp_path, client):
    cached = store.cached("f", strict=True)(counted(OF_PAGES[client]))
    with servers.nginx(tmp_path, "location = /latest { return 302 /a?sig=hush-1234567; }") as url:
        for value in (1, 2):
            (tmp_path / "a").write_bytes(parquet(value))
            os.utime(tmp_path / "a", (value, value))
            assert [cached(f"{url}/latest") for _ in range(2)] == [value] * 2
    assert len(BUILDS) == 2 and b"hush" not in everything_in(store.root)


def test_a_file_that_appears_misses(store, nginx):
    cached = store.cached("f", strict=True)(counted(lambda url: requests.get(url).ok))
    assert [cached(f"{nginx.url}/a") for _ in range(2)] == [False] * 2
    assert cached(serve(nginx, "a", 1)) and len(BUILDS) == 2


UNCHECKED = {
    "a POST": lambda url: requests.post(f"{url}/a").status_code,
    "a reply with no version": lambda url: requests.get(f"{url}/now").text,
    "a signed URL": lambda url: requests.get(f"{url}/a?token=hush-1234567890abcdef").ok,
    "a login that only the code has": lambda url: (
        requests.get(f"{url}/private", headers={"X-Key": "hush"}).ok
    ),
    "a program": lambda url: os.system(f"curl -s -o /dev/null {url}/a"),
    "a native reader that was given no URL": lambda url: pl.sql(
        f"select v from read_parquet('{url}/a')"
    ).collect()["v"][0],
}
RULES = """
    location = /now { return 200 $msec; }
    location = /private { if ($http_x_key != hush) { return 401; } try_files /a =404; }
"""


@pytest.mark.parametrize("use", UNCHECKED)
def test_any_other_use_is_not_reused_until_that_is_allowed(store, tmp_path, warnings, use):
    function = counted(UNCHECKED[use])
    (tmp_path / "a").write_bytes(parquet(1))
    with servers.nginx(tmp_path, RULES) as url:
        last = [store.cached("f")(function)(url) for _ in range(2)][-1]
        assert "it uses the network" in warnings()[0] and len(BUILDS) == 2
        for option in ({"max_age": "forever"}, {"max_age": "1h"}, {"ignore": ["unseen:network"]}):
            assert store.cached("f", strict=True, **option)(function)(url) == last
    assert len(BUILDS) == 2 and b"hush" not in everything_in(store.root)


def test_a_connection_from_before_the_call_counts(store, nginx):
    with socket.create_connection(("127.0.0.1", urlsplit(nginx.url).port)) as connection:

        @store.cached(strict=True, ignore=["global:connection"])
        def ask():
            connection.sendall(b"HEAD / HTTP/1.0\r\n\r\n")
            return connection.recv(8)

        with pytest.raises(InvalidInput, match="uses the network"):
            ask()


def test_a_server_that_is_down_is_a_miss(store, tmp_path):
    cached = store.cached("f")(lambda url: requests.get(url).text)
    (tmp_path / "a").write_text("a")
    with servers.nginx(tmp_path) as url:
        cached(f"{url}/a")
    with pytest.raises(requests.ConnectionError):
        cached(f"{url}/a")


# Cloud Storage and Azure Blob Storage


@pytest.fixture(params=["gs", "az"])
def cloud(request):
    """A prefix, and the options by which its cloud's fsspec filesystem reads it."""
    place = request.getfixturevalue(request.param)
    fsspec.get_filesystem_class(request.param).clear_instance_cache()
    if request.param == "az":
        return place, {"anon": False}
    place.server.is_public = True
    return place, {"token": "anon"}


def test_an_object_in_another_cloud_that_is_overwritten_misses(store, cloud):
    place, options = cloud
    read = counted(lambda url: int(pd.read_parquet(url, storage_options=options).v[0]))
    cached = store.cached("f", strict=True)(read)
    for value in (1, 2):
        place.put("a.parquet", parquet(value))
        fsspec.get_filesystem_class(place.url[:2]).clear_instance_cache()
        assert [cached(f"{place.url}/a.parquet") for _ in range(2)] == [value] * 2
    assert len(BUILDS) == 2


@pytest.mark.parametrize("is_kept", [False, True])
def test_a_listing_of_another_cloud_counts(store, cloud, is_kept):
    place, options = cloud
    url, scheme = f"{place.url}/data", place.url[:2]
    count = counted(lambda url: len(fsspec.filesystem(scheme, **options).ls(url)))
    cached = store.cached("f", strict=True)(count)
    for files in (1, 2):
        place.put(f"data/{files}", b"1")
        fsspec.filesystem(scheme, **options).invalidate_cache()
        if is_kept:
            fsspec.filesystem(scheme, **options).ls(url)
        assert [cached(url), cached(url)] == [files] * 2
    assert len(BUILDS) == 2


def test_a_blob_that_polars_is_given_counts(store, az):
    options = {"account_name": azurite.ACCOUNT, "account_key": azurite.KEY, "allow_http": "true"}
    options["azure_storage_endpoint"] = az.server.endpoint
    read = counted(lambda url: pl.scan_parquet(url, storage_options=options).collect()["v"][0])
    cached = store.cached("f", strict=True)(read)
    for value in (1, 2):
        az.put("a.parquet", parquet(value))
        assert [cached(f"{az.url}/a.parquet") for _ in range(2)] == [value] * 2
    assert len(BUILDS) == 2


def test_a_read_from_another_endpoint_sends_no_token_there(store, gs, start_proxy):
    gs.server.is_public, proxy = True, start_proxy(gs.server.endpoint)
    gs.put("a", b"1")
    options = {"token": "anon", "endpoint_url": proxy.url}
    cached = store.cached("f", strict=True)(lambda url: fsspec.filesystem("gs", **options).cat(url))
    with pytest.raises(InvalidInput, match="uses the network"):
        cached(f"{gs.url}/a")
    assert proxy.log and not any("hush" in str(each.headers) for each in proxy.log)


# File(URL)


def test_a_file_stands_for_an_object_or_a_prefix_and_keeps_its_login_out(store, s3, monkeypatch):
    options = {"key": servers.ACCESS_KEY, "secret": servers.SECRET_KEY, "use_listings_cache": False}
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")

    @store.cached(strict=True)
    def total(data: File):
        BUILDS.append(data)
        return int(pd.read_parquet(os.fspath(data), storage_options=data.storage_options).v.sum())

    put(s3, "data/1.parquet", 1)
    one, every = (
        File(s3.url + end, storage_options=options) for end in ("/data/1.parquet", "/data")
    )
    assert [total(one), total(every), total(one), total(every)] == [1] * 4
    put(s3, "data/2.parquet", 2)
    assert (total(one), total(every), len(BUILDS)) == (1, 3, 3)
    assert servers.SECRET_KEY.encode() not in everything_in(store.root) + repr(one).encode()
    with pytest.raises(InvalidInput, match="does not exist"):
        describe(File(f"{s3.url}/nothing", storage_options=options))


def test_a_file_covers_a_program_that_reads_it(store, nginx):
    @store.cached(strict=True)
    def size(url: File):
        with os.popen(f"curl -s {url} | wc -c") as pipe:
            return int(pipe.read())

    for text in ("a", "bb"):
        (nginx.folder / "a").write_text(text)
        assert size(f"{nginx.url}/a") == len(text) and size.explain(f"{nginx.url}/a").hit


def page(url):
    return requests.get(url).text


def page_of_a_file(url: File):
    return requests.get(url).text


@pytest.mark.parametrize("function", [page, page_of_a_file])
def test_a_map_over_many_urls_builds_only_those_that_changed(store, nginx, function):
    def write(number, text):
        (path := nginx.folder / str(number)).write_text(text)
        os.utime(path, (1, 1))

    cached, urls = store.cached(strict=True)(function), [f"{nginx.url}/{n}" for n in range(1000)]
    for number in range(1000):
        write(number, "old")
    assert cached.map(urls, workers=2).built == 1000
    for number in (3, 900):
        write(number, "newer")
    results = cached.map(urls)
    assert (results.built, results[3], results[4]) == (2, "newer", "old")


# Strangers


@pytest.mark.parametrize("is_named", [True, False])
def test_a_strangers_facts_may_name_only_hosts_that_the_call_does(
    tmp_path, nginx, start_proxy, monkeypatch, is_named
):
    proxy = start_proxy(nginx.url)
    (nginx.folder / "a").write_text("a")
    (where := tmp_path / "where").write_text(proxy.url)

    def fetch(base):
        return requests.get(f"{base or where.read_text()}/a").text

    base = proxy.url * is_named
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "theirs"))
    Store(tmp_path / "their store", push_to=tmp_path / "team").cached(fetch)(base)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "ours"))
    before = len(proxy.log)
    found = Store(tmp_path / "our store", mirrors=tmp_path / "team").cached(fetch).explain(base)
    assert found.hit == is_named == (len(proxy.log) > before)
    assert is_named or "a stranger's" in found.reason
    vouching = Store(tmp_path / "our store", mirrors=tmp_path / "team", vouch=tmp_path / "team")
    assert vouching.cached(fetch).explain(base).hit
