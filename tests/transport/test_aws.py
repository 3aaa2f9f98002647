"""The AWS settings that users have, and the ways in which S3 and its imitators differ."""

import json
import os
import sys
import time
from datetime import UTC, datetime

import pytest

import casstore
from casstore.mirror.backends import open_backend
from casstore.transport.accounts.aws import Aws
from casstore.transport.accounts.base import Request
from casstore.transport.buckets import open_bucket
from casstore.transport.buckets.base import Listing
from tests.support import servers
from tests.support.loopback import LoopbackServer
from tests.support.proxy import Reply

pytestmark = pytest.mark.server


def in_seconds(seconds):
    return datetime.fromtimestamp(time.time() + seconds, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def error(status, code, more="", headers=()):
    return Reply(status, headers, f"<Error><Code>{code}</Code>{more}</Error>".encode())


@pytest.fixture
def config(s3, tmp_path, monkeypatch):
    """The AWS config file, in an environment that has no keys."""
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_CONFIG_FILE", str(tmp_path / "config"))
    return tmp_path / "config"


@pytest.fixture
def log_in(config, tmp_path):
    """`log_in(seconds)` sets what the profile's `credential_process` prints."""
    config.write_text(f"[default]\ncredential_process = cat {tmp_path}/keys\n")

    def write(seconds, secret=servers.SECRET_KEY):
        keys = {"AccessKeyId": servers.ACCESS_KEY, "SecretAccessKey": secret}
        fields = {"Version": 1, "Expiration": in_seconds(seconds), **keys}
        (tmp_path / "keys").write_text(json.dumps(fields))

    return write


def test_a_profile_gives_the_keys_and_the_endpoint(s3, config, monkeypatch, round_trip):
    config.write_text(
        f"[profile team]\nendpoint_url = {s3.server.endpoint}\n"
        f"aws_access_key_id = {servers.ACCESS_KEY}\naws_secret_access_key = {servers.SECRET_KEY}\n"
    )
    monkeypatch.setenv("AWS_PROFILE", "team")
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    assert round_trip(s3.url)
    monkeypatch.setenv("AWS_PROFILE", "typo")
    with pytest.raises(casstore.Unavailable, match="ProfileNotFound"):
        round_trip(s3.url)


def test_a_profile_assumes_its_role(s3, s3_proxy, config, monkeypatch, round_trip):
    config.write_text(
        "[default]\nrole_arn = arn:aws:iam::123456789012:role/pusher\nsource_profile = user\n"
        f"[profile user]\naws_access_key_id = {servers.ACCESS_KEY}\n"
        f"aws_secret_access_key = {servers.SECRET_KEY}\n"
    )
    monkeypatch.setenv("AWS_ENDPOINT_URL_STS", s3.server.endpoint)
    assert round_trip(s3.url)
    assert all(each.headers["X-Amz-Security-Token"] for each in s3_proxy.log)


def test_without_a_region_requests_are_signed_for_the_first(s3, s3_proxy, monkeypatch, round_trip):
    for name in ("AWS_REGION", "AWS_DEFAULT_REGION"):
        monkeypatch.delenv(name)
    assert round_trip(s3.url)
    assert all("/us-east-1/s3/" in each.headers["Authorization"] for each in s3_proxy.log)


def test_keys_that_are_about_to_end_are_renewed(s3, log_in, round_trip):
    log_in(300, "of-another-session")
    with pytest.raises(casstore.Unavailable, match="SignatureDoesNotMatch"):
        round_trip(s3.url)
    log_in(3600)
    assert round_trip(s3.url)


@pytest.mark.parametrize("refusal", [error(400, "ExpiredToken"), error(403, "InvalidAccessKeyId")])
def test_keys_that_ended_early_are_replaced_when_only_a_version_is_asked_for(
    s3, s3_proxy, log_in, tmp_path, refusal
):
    """The reply to HEAD has no body to say what is wrong."""
    s3.put("a", b"1")
    log_in(3600)
    keys = (tmp_path / "keys").read_text()
    (tmp_path / "keys").write_text(json.dumps(json.loads(keys) | {"AccessKeyId": "ended"}))

    def rule(exchange):
        if "=ended/" not in exchange.headers.get("Authorization", ""):
            return None
        (tmp_path / "keys").write_text(keys)
        return Reply(refusal.status) if exchange.method == "HEAD" else refusal

    s3_proxy.rule = rule
    assert casstore.describe(casstore.File(f"{s3.url}/a"))


def test_an_expired_login_is_unavailable_until_it_is_renewed(s3, log_in, tmp_path, round_trip):
    log_in(-60)
    with pytest.raises(casstore.Unavailable, match="log in again"):
        round_trip(s3.url)
    store = casstore.Store(tmp_path / "store", mirrors=s3.url, if_unavailable="build")
    assert store.get_or_build("a", None, lambda: {"v": 1})["v"] == 1
    log_in(3600)
    assert round_trip(s3.url)


def test_an_sso_session_that_has_ended_is_unavailable(
    s3, config, tmp_path, monkeypatch, round_trip
):
    config.write_text(
        "[default]\nsso_start_url = https://sso.invalid\nsso_region = us-east-1\n"
        "sso_account_id = 1\nsso_role_name = reader\n"
    )
    with pytest.raises(casstore.Unavailable, match=r"SSO.*log in again"):
        round_trip(s3.url)


class Instance(LoopbackServer):
    """The service that gives an instance its role. It knows of none at first."""

    def __init__(self, misses):
        super().__init__()
        self.misses, self.searches = misses, 0

    def respond(self, handler):
        status, text = 200, "token"
        if handler.path.endswith("security-credentials/"):
            self.searches += 1
            status, text = (404, "") if self.searches <= self.misses else (200, "role")
        elif handler.path.endswith("/role"):
            keys = {"AccessKeyId": servers.ACCESS_KEY, "SecretAccessKey": servers.SECRET_KEY}
            text = json.dumps({**keys, "Token": "", "Expiration": in_seconds(3600)})
        handler.send_head(status, [("Content-Length", len(text))])
        handler.wfile.write(text.encode())


@pytest.mark.parametrize("misses", [1, 99])
def test_a_role_that_was_missed_is_looked_for_again_but_seldom(
    s3, config, monkeypatch, round_trip, still_clock, misses
):
    with Instance(misses) as instance:
        monkeypatch.setenv("AWS_EC2_METADATA_SERVICE_ENDPOINT", f"http://127.0.0.1:{instance.port}")
        monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "false")
        for _ in range(3):
            if misses == 1:
                assert round_trip(s3.url)
            else:
                with pytest.raises(casstore.Unavailable, match="without credentials"):
                    round_trip(s3.url)
    assert instance.searches == 2


REDIRECTS = {
    "by its header": error(
        301, "PermanentRedirect", headers=[("x-amz-bucket-region", "eu-west-3")]
    ),
    "in its body": error(400, "AuthorizationHeaderMalformed", "<Region>eu-west-3</Region>"),
    "only if asked": error(400, "IllegalLocationConstraintException"),
}


@pytest.mark.parametrize("how", REDIRECTS)
def test_a_bucket_that_names_another_region_is_asked_there(s3, s3_proxy, round_trip, how):
    def rule(exchange):
        if "/eu-west-3/" in exchange.headers["Authorization"]:
            return None
        return REDIRECTS["by its header" if exchange.path == f"/{s3.bucket}" else how]

    s3_proxy.rule = rule
    assert round_trip(s3.url) and round_trip(s3.url)
    assert sum(each.status >= 300 for each in s3_proxy.log) == 1 + (how == "only if asked")


def test_a_redirect_without_end_is_unavailable(s3, s3_proxy, round_trip):
    s3_proxy.rule = lambda _: REDIRECTS["by its header"]
    with pytest.raises(casstore.Unavailable, match="PermanentRedirect"):
        round_trip(s3.url)


@pytest.mark.parametrize(
    ("name", "settings", "url", "scope"),
    [
        ("team", {}, "team.s3.eu-west-3.amazonaws.com", "eu-west-3/s3"),
        ("a.b.c", {}, "s3.eu-west-3.amazonaws.com/a.b.c", "eu-west-3/s3"),
        (
            "team",
            {"AWS_REGION": "cn-north-1"},
            "team.s3.cn-north-1.amazonaws.com.cn",
            "cn-north-1/s3",
        ),
        (
            "team",
            {"AWS_USE_DUALSTACK_ENDPOINT": "true"},
            "team.s3.dualstack.eu-west-3.amazonaws.com",
            "eu-west-3/s3",
        ),
        (
            "team--euw3-az1--x-s3",
            {},
            "team--euw3-az1--x-s3.s3express-euw3-az1.eu-west-3.amazonaws.com",
            "eu-west-3/s3express",
        ),
    ],
)
def test_a_request_for_aws_is_addressed_by_its_rules(s3, monkeypatch, name, settings, url, scope):
    """It is signed, and not sent."""
    monkeypatch.delenv("AWS_ENDPOINT_URL")
    for variable, value in {"AWS_REGION": "eu-west-3", **settings}.items():
        monkeypatch.setenv(variable, value)
    found, headers = Aws({}).sign(name, Request("GET", "a b"))
    assert found == f"https://{url}/a%20b" and f"/{scope}/" in headers["Authorization"]


def test_a_server_that_refuses_md5_gets_another_checksum(s3, s3_proxy, tmp_path):
    s3_proxy.rule = lambda asked: "Content-MD5" in asked.headers and error(501, "NotImplemented")
    casstore.Mirror(s3.url).create(packed=False)
    store = casstore.Store(tmp_path / "store", push_to=s3.url)
    store.publish("a", {"v": (data := os.urandom(17 << 20))})
    assert casstore.Store(tmp_path / "reader", mirrors=s3.url).get("a")["v"] == data
    stored = [each for each in s3_proxy.log if each.method == "PUT" and each.status == 200]
    assert all(each.headers["x-amz-checksum-crc32"] for each in stored)
    assert any("partNumber" in each.path for each in stored)


def test_a_directory_bucket_gets_no_md5_and_no_place_to_start(s3, s3_proxy):
    empty = b"<ListBucketResult><IsTruncated>false</IsTruncated></ListBucketResult>"
    s3_proxy.rule = lambda _: Reply(200, body=empty)
    bucket, _ = open_bucket("s3://team--use1-az4--x-s3")
    bucket.put("a", b"data")
    assert not [*bucket.list(Listing("", after="a"), "it")]
    put, listing = s3_proxy.log
    assert "Content-MD5" not in put.headers and "start-after" not in listing.path


def test_a_server_without_conditional_writes_is_told_from_one_that_lacks_more(s3, s3_proxy):
    s3_proxy.rule = lambda _: error(501, "NotImplemented")
    with pytest.raises(casstore.Unsupported, match="conditional writes"):
        open_backend(s3.url).write("a", b"", if_absent=True)
    with pytest.raises(casstore.Unavailable, match="NotImplemented"):
        open_backend(s3.url).write("a", b"")


@pytest.mark.parametrize(
    ("step", "reply"),
    [
        (
            "uploads",
            "<InitiateMultipartUploadResult><UploadId>other</UploadId></InitiateMultipartUploadResult>",
        ),
        ("uploads", "<InitiateMultipartUploadResult></InitiateMultipartUploadResult>"),
        ("uploadId", "<Error><Code>InternalError</Code></Error>"),
        ("uploadId", " "),
    ],
    ids=["another id", "no id", "an error at the end", "no end"],
)
def test_an_upload_in_parts_outlasts_a_bad_reply_of_200(s3, s3_proxy, tmp_path, step, reply):
    (tmp_path / "large").write_bytes(data := os.urandom(17 << 20))
    left = [Reply(200, body=reply.encode())]
    s3_proxy.rule = lambda it: it.method == "POST" and step in it.path and left and left.pop()
    open_backend(s3.url).write("objects/large", str(tmp_path / "large"))
    assert not left and b"".join(open_backend(s3.url).read("objects/large")) == data


@pytest.mark.parametrize(
    ("url", "module", "extra"),
    [("s3://a/b", "botocore.session", "s3"), ("gs://a/b", "google.auth", "gcs")],
)
def test_a_missing_library_names_its_extra(store, monkeypatch, url, module, extra):
    for name in ("aws", "google"):
        monkeypatch.delitem(sys.modules, f"casstore.transport.accounts.{name}", raising=False)
    monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(casstore.Unsupported, match=rf"install casstore\[{extra}\]"):
        store.pull(url)
