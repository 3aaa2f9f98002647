import contextlib
import itertools
import logging
import os
import threading
import time

import pytest

import casstore
from casstore.mirror.index import Edit, Index
from casstore.mirror.index.ref_record import ref_key
from casstore.model.refs import Address, key_of
from casstore.transport import patience
from tests.kit import eventually, objects, running
from tests.support import servers
from tests.support.proxy import Fault, Reply

pytestmark = pytest.mark.server

LARGE = 20 << 20


def fill(store):
    for n in range(8):
        store.publish(
            f"a{n}",
            {"large": os.urandom(1_500_000), "x": os.urandom(99), "n": n},
            {"d": "x" * 100 * n},
        )
    return [(ref.name, ref.id) for ref in store.refs()]


def downloads(proxy, artifact, member):
    id = artifact.manifest.entries[member].id
    return [exchange for exchange in proxy.log if id in exchange.path]


def with_layout(url, layout):
    if layout:
        casstore.Mirror(url).create(packed=layout == "packed")


OF_READS = [Fault.ERROR_500, Fault.ERROR_503, Fault.RESET, Fault.CUT, Fault.CORRUPT]
HALF_OF_READS = dict.fromkeys(OF_READS, 0.5 / 5)
HALF_OF_ALL = dict.fromkeys([*OF_READS, Fault.LOST_REPLY], 0.5 / 6)


def until_each_fault_has_struck(proxy):
    """Yield once, and again for as long as chance has spared the client one of the faults."""
    yield
    while proxy.rates.keys() - proxy.faults.keys():
        yield


@pytest.mark.parametrize(("layout", "seed"), [(None, 0), (None, 1), ("plain", 2), ("packed", 3)])
def test_a_pull_over_http_completes_with_half_of_all_requests_failing(
    store, host, nginx, start_proxy, layout, seed
):
    refs = fill(store)
    with_layout(nginx.folder, layout)
    store.push(nginx.folder)
    proxy = start_proxy(nginx.url, rates=HALF_OF_READS, seed=seed)
    for _ in until_each_fault_has_struck(proxy):
        (mine := host()).pull(proxy.url)
        assert [(ref.name, ref.id) for ref in mine.refs()] == refs
        assert mine.verify().ok


@pytest.mark.parametrize("layout", ["plain", "packed"])
def test_partial_reads_are_right_with_half_of_all_requests_failing(
    host, nginx, start_proxy, layout
):
    with_layout(nginx.folder, layout)
    host(push_to=nginx.folder).publish("a", {"v": (data := os.urandom(LARGE))})
    proxy = start_proxy(nginx.url, rates=HALF_OF_READS)
    for _ in until_each_fault_has_struck(proxy):
        file = host(mirrors=[proxy.url]).get("a").stream("v")
        for start in range(0, LARGE, LARGE // 20):
            file.seek(start)
            assert file.read(300_000) == data[start : start + 300_000]


def test_deltas_and_repacking_complete_with_half_of_all_requests_failing(host, s3, s3_proxy):
    data, mirror = os.urandom(LARGE), casstore.Mirror(url := s3.url).create()
    writer, mine = host(push_to=url), host()
    s3_proxy.rates = HALF_OF_ALL
    writer.publish("a", {"v": data})
    mine.pull(url)
    writer.publish("a", {"v": (edited := data[:999] + data[LARGE // 4 :])}, overwrite=True)
    assert mine.pull(url, overwrite=True).size < LARGE / 20
    assert mirror.prune(grace=0).kept_bytes < 1.02 * len(edited)
    assert mirror.verify().ok
    assert mine.get("a")["v"] == host(mirrors=[url]).get("a")["v"] == edited


@pytest.mark.parametrize(
    ("bucket", "layout"),
    [("s3", "packed"), ("s3", "plain"), ("gs", "plain"), ("az", "plain")],
    indirect=["bucket"],
)
def test_push_and_pull_complete_with_half_of_all_requests_failing(
    store, host, bucket, bucket_proxy, layout
):
    with_layout(bucket.url, layout)
    store.publish("parts", {"v": os.urandom(LARGE)})
    refs, bucket_proxy.rates = fill(store), HALF_OF_ALL
    store.push(bucket.url)
    for _ in until_each_fault_has_struck(bucket_proxy):
        (mine := host()).pull(bucket.url)
        assert [(ref.name, ref.id) for ref in mine.refs()] == refs
        assert mine.verify().ok


def test_a_commit_whose_reply_is_lost_counts_once(host, bucket, bucket_proxy):
    lost = set()

    def lose_first_reply(exchange):
        if exchange.method == "PUT" and exchange.path not in lost:
            lost.add(exchange.path)
            return Fault.LOST_REPLY
        return None

    bucket_proxy.rule = lose_first_reply
    store = host(push_to=bucket.url)
    store.publish("a", {"v": 2}, expect=store.publish("a", {"v": 1}).id)
    assert host(mirrors=[bucket.url]).get("a")["v"] == 2
    assert len([key for key in bucket.keys() if key.startswith("generations/")]) == 4  # noqa: SIM118


def test_a_connection_that_the_server_has_given_up_is_not_used_again(host, s3, s3_proxy):
    host(push_to=s3.url).publish("a", {"v": 1})
    given_up = {exchange.connection for exchange in s3_proxy.log}
    s3_proxy.rule = lambda exchange: Reply(499) if exchange.connection in given_up else None
    assert host(mirrors=[s3.url]).get("a")["v"] == 1
    assert 499 in [exchange.status for exchange in s3_proxy.log]


def test_a_stale_cache_hides_no_push(store, host, nginx, start_proxy):
    reader = host(mirrors=[start_proxy(nginx.url, rates={Fault.STALE: 1}).url])
    for n in range(3):
        store.publish("a", {"v": n}, overwrite=True)
        store.push(nginx.folder, overwrite=True)
        assert reader.get("a")["v"] == n


@pytest.mark.parametrize("bucket", ["s3", "gs"], indirect=True)
def test_a_server_that_ignores_conditional_writes_is_refused(store, bucket, bucket_proxy):
    store.publish("a", {})
    bucket_proxy.strip_conditions = True
    with pytest.raises(casstore.Unsupported, match="conditional writes"):
        store.push(bucket.url)
    assert bucket.keys() == ["casstore.json"]


def test_a_server_that_is_down_or_has_no_mirror_is_unavailable(host, nginx, s3):
    (port,) = servers.free_ports(1)
    for url in (f"http://127.0.0.1:{port}", f"{nginx.url}/typo", "s3://no-such-bucket/x"):
        with pytest.raises(casstore.Unavailable):
            host(mirrors=[url]).get("a")


def test_a_build_is_kept_when_its_push_fails(host, s3, s3_proxy, monkeypatch):
    monkeypatch.setattr(patience, "OUTAGE", 0.5)
    store = host(push_to=s3.url)

    def build():
        s3_proxy.rule = lambda exchange: Fault.ERROR_503 if exchange.method == "PUT" else None
        return {"v": "hours of work"}

    with pytest.raises(casstore.Unavailable, match="push it later"):
        store.get_or_build("a", {}, build)
    assert casstore.Store(store.root).get("a", {})["v"] == "hours of work"


def test_a_debug_log_has_no_session_token_but_has_the_programs_own_requests(
    host, s3, monkeypatch, caplog
):
    import botocore.session

    caplog.set_level(logging.DEBUG)
    monkeypatch.setenv("AWS_SESSION_TOKEN", "hush")
    with pytest.raises(casstore.Unavailable):
        host(mirrors=[s3.url]).get("a")
    assert "hush" not in caplog.text
    botocore.session.Session().create_client("s3")
    assert any(record.name.startswith("botocore.") for record in caplog.records)


def test_credentials_reach_no_log_error_pickle_or_file(store, host, s3, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    mine = host(push_to=s3.url)
    mine.publish("a", {"v": 1})
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", servers.SECRET_KEY + "-wrong")
    with pytest.raises(casstore.Unavailable, match="credentials") as raised:
        store.pull(s3.url)
    stored = b"".join(path.read_bytes() for path in mine.root.rglob("*") if path.is_file())
    assert (
        servers.SECRET_KEY
        not in f"{caplog.text} {raised.getrepr()} {mine.__reduce__()} {stored}".replace(
            "servers.SECRET_KEY", ""
        )
    )
    assert servers.ACCESS_KEY not in f"{raised.value} {stored}"


def test_members_are_fetched_on_first_use_and_once_for_a_host(store, host, nginx, start_proxy):
    artifact = store.publish("a", {"large": os.urandom(LARGE), "small": b"s", "unused": b"u"})
    store.push(nginx.folder)
    proxy, root = start_proxy(nginx.url), host().root
    code = """
        artifact = casstore.Store(sys.argv[1], mirrors=sys.argv[2:]).get("a")
        print(len(artifact["large"] + artifact["small"]))
    """
    with contextlib.ExitStack() as stack:
        readers = [stack.enter_context(running(code, root, proxy.url)) for _ in range(4)]
        assert {reader.stdout.readline() for reader in readers} == {f"{LARGE + 1}\n"}
    assert [len(downloads(proxy, artifact, name)) for name in ("large", "small", "unused")] == [
        1,
        1,
        0,
    ]


def test_fetched_members_stay_while_the_artifact_is_open(store, host, nginx):
    store.publish("a", {"v": b"1"})
    store.push(nginx.folder)
    reader = host(mirrors=[nginx.url])
    with reader.get("a") as artifact:
        path = artifact.path("v")
        reader.gc()
        assert path.exists()
    reader.gc()
    assert objects(reader.root) == list(reader.root.glob("cache/*/*")) == []


def test_a_killed_download_is_resumed(store, host, nginx, start_proxy):
    artifact = store.publish("a", {"large": os.urandom(LARGE)})
    store.push(nginx.folder)
    mine, stalled = host(), [True]
    proxy = start_proxy(
        nginx.url, mid_body=lambda e: e.reply_bytes > 2**20 and eventually(lambda: not stalled)
    )

    def arrived():
        return sum(path.stat().st_size for path in mine.root.glob("downloads/*"))

    with running("casstore.Store(sys.argv[1]).pull(sys.argv[2])", mine.root, proxy.url):
        eventually(lambda: arrived() > LARGE // 3)
    kept = arrived()
    stalled.clear()
    proxy.reset_counts()
    mine.pull(proxy.url)
    assert [e.headers["Range"] for e in downloads(proxy, artifact, "large")] == [f"bytes={kept}-"]
    assert mine.verify().ok


def test_a_killed_download_of_chunks_is_resumed(store, host, nginx, start_proxy):
    with_layout(nginx.folder, "packed")
    store.publish("a", {"large": os.urandom(LARGE)})
    store.push(nginx.folder)
    mine, stalled, packs = host(), [True], itertools.count()
    proxy = start_proxy(
        nginx.url,
        mid_body=lambda e: e.reply_bytes > 1e6 and next(packs) and eventually(lambda: not stalled),
    )
    with running("casstore.Store(sys.argv[1]).pull(sys.argv[2])", mine.root, proxy.url):
        eventually(
            lambda: sum(p.stat().st_blocks * 512 for p in mine.root.glob("downloads/*")) > 3 << 20
        )
    stalled.clear()
    assert mine.pull(proxy.url).size < LARGE - (2 << 20)
    assert mine.verify().ok


def test_a_server_without_ranges_still_gets_a_cut_download_through(
    store, host, tmp_path, start_proxy
):
    data = os.urandom(LARGE)
    store.publish("a", {"v": data})
    store.push(tmp_path / "m")
    with servers.nginx(tmp_path / "m", "max_ranges 0;") as url:
        proxy = start_proxy(
            url, rule=lambda e: None if "Range" in e.headers or "?" in e.path else Fault.CUT
        )
        assert host(mirrors=[proxy.url]).get("a")["v"] == data


def test_a_forked_worker_fetches_from_a_bucket(store, host, bucket):
    store.publish("a", {"one": 1, "two": 2})
    store.push(bucket.url)
    artifact = host(mirrors=[bucket.url]).get("a")
    assert artifact["one"] == 1
    if not (pid := os.fork()):
        try:
            os._exit(artifact["two"])
        finally:
            os._exit(0)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 2


def test_a_cold_look_up_among_a_million_refs_takes_six_requests(store, host, nginx, start_proxy):
    store.publish("seed", {"v": 1})
    store.push(nginx.folder)
    index = Index(str(nginx.folder))
    record = index.ref(index.head(), Address("seed"))
    texts = [f'{{"shard":{n}}}' for n in range(1000)]
    records = {
        key_of(text): record._replace(text=text, created=time.time(), more={}) for text in texts
    }
    refs = {
        ref_key(Address(f"team/dataset-{n}/index", key)): each
        for n in range(1000)
        for key, each in records.items()
    }
    index.commit(lambda _: Edit(refs))
    proxy = start_proxy(nginx.url)
    host(mirrors=[proxy.url]).get("team/dataset-567/index", {"shard": 890})
    print(f"{proxy.requests} requests, {proxy.bytes_down} bytes")
    assert proxy.requests <= 6
    assert proxy.bytes_down <= 1 << 20


def doubled(n):
    return 2 * n


def test_a_first_hit_through_a_bucket_takes_four_round_trips(host, bucket, proxy_for):
    """They are for the hint; its checks, with the roots; the manifest; and the result."""
    host(push_to=bucket.url).cached(doubled)(b"x" * 9999)
    index = Index(bucket.url)
    index.heads.leave_hint(index.head())  # in Cloud Storage it may have been left behind
    proxy, together = proxy_for(bucket), threading.Barrier(5, timeout=60)

    def hold(exchange):
        if any(exchange is each for each in proxy.log[1:6]):
            together.wait()

    proxy.rule = hold
    assert host(mirrors=[bucket.url], no_build=True).cached(doubled)(b"x" * 9999) == b"x" * 19998
    assert proxy.requests == 8 and not together.broken


def test_each_look_up_of_a_cached_call_sees_the_newest_push(host, bucket):
    cached = host(mirrors=[bucket.url], no_build=True).cached(doubled)
    casstore.Mirror(bucket.url).create()
    for n in range(3):
        with pytest.raises(casstore.Miss):
            cached(n)
        host(push_to=bucket.url).cached(doubled)(n)
        assert cached(n) == 2 * n
