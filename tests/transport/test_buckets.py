"""What all three clouds must do alike: paging, garbled replies, retries, forks and secrets."""

import logging
import os
import re
import time
import urllib.parse

import pytest

import casstore
from casstore.mirror.backends import open_backend
from casstore.transport import patience
from casstore.transport.buckets import open_bucket
from casstore.transport.buckets.base import Listing
from casstore.transport.failures import Transient
from tests.support import servers
from tests.support.proxy import Fault, Reply

pytestmark = pytest.mark.server

NAMES = ["a b", "a%20b", "a&<b>", "a+b", "sub/x", "sub/y", "é?#"]


def is_listing(exchange):
    return "list-type=2" in exchange.path or "comp=list" in exchange.path


def listed(place, **options):
    bucket, prefix = open_bucket(place.url)
    found = bucket.list(Listing(f"{prefix}/", **options), "the bucket")
    return sorted(each.key.removeprefix(f"{prefix}/") for each in found)


def recorded_listing(place, proxy):
    """Return the XML of a listing with one file, as the server sends it."""
    place.put("name", b"12345")
    proxy.reset_counts()
    assert listed(place) == ["name"]
    return proxy.log[-1].reply.body


def test_a_listing_is_followed_from_page_to_page(bucket, bucket_proxy):
    for name in NAMES:
        bucket.put(name, b"x")
    assert listed(bucket, page_size=2) == NAMES
    assert sum(map(is_listing, bucket_proxy.log)) >= 4
    assert listed(bucket, deep=False, page_size=3) == [*NAMES[:4], "sub/", NAMES[6]]
    assert listed(bucket, after=f"{bucket.prefix}/sub/x", page_size=3) == NAMES[5:]


def test_any_name_is_written_and_read(bucket):
    backend = open_backend(bucket.url)
    for name in NAMES:
        backend.write(name, name.encode())
    assert bucket.keys() == NAMES
    assert [b"".join(backend.read(name)).decode() for name in NAMES] == NAMES


def test_a_name_that_a_url_would_change_is_refused(bucket):
    with pytest.raises(casstore.InvalidInput, match=r"use no `\.`"):
        open_backend(f"{bucket.url}/../other").size("a")


GARBLINGS = {
    "number": (rb">5<", rb">%<"),
    "negative number": (rb">5<", rb">-5<"),
    "time": (rb"(Last-?Modified>)[^<]{4}", rb"\1????"),
    "tag": (rb"</(Key|Name)>", rb"</Kez>"),
    "no size": (rb"<(Size|Content-Length)>5</[\w-]+>", b""),
    "no name": (rb"<(Key|Name)>[^<]*name</\w+>", b""),
    "no end": (rb"<IsTruncated>false</IsTruncated>|<NextMarker ?/>", b""),
    "name outside the prefix": (rb"(<Key>|<Name>)[^<]*name<", rb"\1elsewhere/name<"),
    "another document": (rb"ListBucketResult|EnumerationResults", rb"html"),
    "encoding": (rb"(?i)utf-8", rb"utf-9"),
    "nothing": (rb"(?s).+", b""),
}


def test_a_garbled_listing_is_asked_for_again(bucket, bucket_proxy):
    whole, replies = recorded_listing(bucket, bucket_proxy), []
    bucket_proxy.rule = lambda _: replies and replies.pop()
    for what, (pattern, replacement) in GARBLINGS.items():
        garbled, count = re.subn(pattern, replacement, whole)
        assert count, what
        replies.append(Reply(200, body=garbled))
        assert [each[:2] for each in open_backend(bucket.url).list("")] == [("name", 5)], what
        assert not replies
        replies.append(Reply(200, body=garbled))
        with pytest.raises(Transient, match="garbled"):
            listed(bucket)


def test_no_flipped_bit_in_a_listing_raises_anything_else(bucket, bucket_proxy, monkeypatch):
    whole, noticed = recorded_listing(bucket, bucket_proxy), 0
    client, prefix = open_bucket(bucket.url)
    for bit in range(8 * len(whole)):
        (garbled := bytearray(whole))[bit // 8] ^= 1 << bit % 8
        monkeypatch.setattr(client, "_send", lambda _, body=bytes(garbled): ({}, body))
        try:
            assert all(it.key.startswith(prefix) for it in client.list(Listing(prefix), "it"))
        except Transient:
            noticed += 1
    assert noticed > 4 * len(whole)


@pytest.mark.parametrize("fault", ["is unknown", "repeats"])
def test_a_listing_whose_token_is_wrong_is_transient(bucket, bucket_proxy, fault):
    for name in "abc":
        bucket.put(name, b"x")
    assert listed(bucket, page_size=1) == [*"abc"]
    first = bucket_proxy.log[0].reply
    reply = Reply(400) if fault == "is unknown" else Reply(200, body=first.body)
    bucket_proxy.rule = lambda asked: re.search("continuation-token|marker", asked.path) and reply
    with pytest.raises(Transient, match=r"token|circle"):
        listed(bucket, page_size=1)


@pytest.mark.parametrize("bucket", ["s3", "gs"], indirect=True)
def test_a_body_that_is_damaged_on_its_way_up_is_sent_again(bucket, bucket_proxy, tmp_path):
    (tmp_path / "large").write_bytes(large := os.urandom(17 << 20))
    damaged = set()

    def damage_once(exchange):
        if exchange.method == "PUT" and exchange.path not in damaged:
            damaged.add(exchange.path)
            return Fault.CORRUPT_REQUEST
        return None

    bucket_proxy.rule, backend = damage_once, open_backend(bucket.url)
    backend.write("objects/small", b"small")
    assert b"".join(backend.read("objects/small")) == b"small"
    backend.write("objects/large", str(tmp_path / "large"))
    assert b"".join(backend.read("objects/large")) == large
    assert [each.status for each in bucket_proxy.log].count(400) == len(damaged)


def error(status, code):
    return Reply(status, [], f"<Error><Code>{code}</Code></Error>".encode())


@pytest.mark.parametrize(
    ("bucket", "passing"),
    [
        ("s3", [(400, "ThrottlingException"), (409, "OperationAborted"), (400, "RequestTimeout")]),
        ("s3", [(409, "ConditionalRequestConflict"), (503, "SlowDown"), (400, "ExpiredToken")]),
        ("gs", [(408, ""), (429, "TooManyRequests"), (502, ""), (401, "AuthenticationRequired")]),
        ("az", [(503, "ServerBusy"), (500, "OperationTimedOut"), (400, "Md5Mismatch")]),
    ],
    indirect=["bucket"],
)
def test_a_refusal_that_passes_is_outlasted(bucket, bucket_proxy, round_trip, passing):
    left = [error(*each) for each in passing]
    bucket_proxy.rule = lambda _: left and left.pop()
    assert round_trip(bucket.url) and not left


@pytest.mark.parametrize(
    ("bucket", "code"),
    [("s3", "AccessDenied"), ("gs", "AccessDenied"), ("az", "AuthorizationPermissionMismatch")],
    indirect=["bucket"],
)
def test_a_reader_who_pushes_is_told_so(bucket, bucket_proxy, store, code):
    casstore.Mirror(bucket.url).create()
    store.publish("a", {"v": 1})
    bucket_proxy.rule = lambda asked: asked.method == "PUT" and error(403, code)
    with pytest.raises(casstore.ReadOnly, match="may not write"):
        store.push(bucket.url)


def test_a_bucket_that_does_not_exist_is_named(bucket, store):
    scheme = bucket.url.partition(":")[0]
    with pytest.raises(casstore.Unavailable, match=r"NoSuchBucket|ContainerNotFound"):
        store.pull(f"{scheme}://no-such-bucket/m")
    with pytest.raises(casstore.InvalidInput, match="must name a bucket"):
        store.pull(f"{scheme}:///m")


def test_a_bucket_is_reached_by_tls_only_with_its_authority(bucket, tls, tmp_path, monkeypatch):
    (key, certificate), (port,) = tls, servers.free_ports(1)
    plain = urllib.parse.urlsplit(bucket.server.endpoint)
    directives = f"""
        listen 127.0.0.1:{port} ssl; ssl_certificate {certificate}; ssl_certificate_key {key};
        location / {{ proxy_pass http://{plain.netloc}; proxy_set_header Host $http_host; }}
    """
    for name, value in bucket.leading_to(f"https://127.0.0.1:{port}{plain.path}").items():
        monkeypatch.setenv(name, value)
    for name in ("AWS_CA_BUNDLE", "REQUESTS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    variable = "AWS_CA_BUNDLE" if bucket.url.startswith("s3:") else "REQUESTS_CA_BUNDLE"
    backend, data = open_backend(bucket.url), os.urandom(300_000)
    with servers.nginx(tmp_path, directives):
        with pytest.raises(casstore.Unavailable, match="certificate verify failed"):
            backend.size("a")
        monkeypatch.setenv(variable, str(tmp_path / "typo"))
        with pytest.raises(casstore.Unavailable, match=f"typo.*{variable}"):
            backend.size("a")
        monkeypatch.setenv(variable, str(certificate))
        assert backend.write("a", data) and b"".join(backend.read("a")) == data


def test_a_process_keeps_its_connection(bucket, bucket_proxy, round_trip):
    assert round_trip(bucket.url) and listed(bucket)
    with pytest.raises(FileNotFoundError):
        [*open_backend(bucket.url).read("missing")]
    assert round_trip(bucket.url)
    assert len({exchange.connection for exchange in bucket_proxy.log}) == 1


def test_a_forked_child_has_its_own_connection(bucket, bucket_proxy, round_trip):
    assert round_trip(bucket.url)
    if not (pid := os.fork()):
        try:
            os._exit(7 if round_trip(bucket.url) else 1)
        finally:
            os._exit(1)
    assert os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]) == 7
    assert len({exchange.connection for exchange in bucket_proxy.log}) == 2


def test_no_secret_reaches_a_debug_log(bucket, bucket_proxy, round_trip, caplog):
    caplog.set_level(logging.DEBUG)
    assert round_trip(bucket.url)
    secret = re.split("[ :=]", bucket_proxy.log[0].headers["Authorization"].rstrip("="))[-1]
    assert len(secret) > 20 and secret not in caplog.text
    assert not [each for each in caplog.records if not each.name.startswith("casstore")]


def test_a_restart_long_after_the_last_request_is_outlasted(
    bucket, tmp_path, monkeypatch, replace_sleep
):
    """As when a build, or an item of a map, has taken an hour."""
    passed, now, sleep = [], time.monotonic, time.sleep

    def lead_to(endpoint):
        for name, value in bucket.leading_to(endpoint).items():
            monkeypatch.setenv(name, value)

    def pause(seconds):
        passed.append(seconds)
        sleep(0)
        if sum(passed) > 3600 + patience.OUTAGE / 2:
            lead_to(bucket.server.endpoint)

    def build():
        lead_to(f"http://127.0.0.1:9{urllib.parse.urlsplit(bucket.server.endpoint).path}")
        passed.append(3600)
        monkeypatch.setattr(time, "monotonic", lambda: now() + sum(passed))
        replace_sleep(pause)
        return {"v": 1}

    casstore.Store(tmp_path / "builder", push_to=bucket.url).get_or_build("a", None, build)
    assert sum(passed) > 3600 + patience.OUTAGE / 2
    assert casstore.Store(tmp_path / "reader", mirrors=bucket.url).get("a")["v"] == 1
