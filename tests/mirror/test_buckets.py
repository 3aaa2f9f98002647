"""Buckets as their owners set them up, and the AWS settings that users have."""

import json

import pytest

import casstore
from tests.support import servers
from tests.support.proxy import Reply

pytestmark = pytest.mark.server

DENIED = Reply(403, [], b"<Error><Code>AccessDenied</Code></Error>")


def forget_keys(monkeypatch):
    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"):
        monkeypatch.delenv(name)


def deny_as_aws_does(s3, proxy):
    """Without ListBucket, AWS answers 403 for a missing key. MinIO is kinder, and answers 404."""

    client = s3.server.client()

    def rule(exchange):
        key = exchange.path.removeprefix(f"/{s3.bucket}/")
        if exchange.method in ("GET", "HEAD"):
            listing = client.list_objects_v2(Bucket=s3.bucket, Prefix=key, MaxKeys=1)
            return "Contents" not in listing and DENIED

    proxy.rule = rule


@pytest.mark.parametrize("how", ["no keys", "wrong keys"])
def test_a_public_bucket_is_read_anonymously(host, s3, s3_proxy, monkeypatch, how):
    host(push_to=s3.url).publish("a", {"v": 1})
    resource = f"arn:aws:s3:::{s3.bucket}/{s3.prefix}/*"
    rule = {"Effect": "Allow", "Principal": "*", "Action": "s3:GetObject", "Resource": resource}
    policy = json.dumps({"Version": "2012-10-17", "Statement": [rule]})
    s3.server.client().put_bucket_policy(Bucket=s3.bucket, Policy=policy)
    deny_as_aws_does(s3, s3_proxy)
    if how == "no keys":
        forget_keys(monkeypatch)
    else:
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "another-accounts")
        with pytest.raises(casstore.Unavailable, match="AWS_NO_SIGN_REQUEST"):
            host(mirrors=[s3.url]).get("a")
        monkeypatch.setenv("AWS_NO_SIGN_REQUEST", "YES")

    reader = host(mirrors=[s3.url])
    assert reader.get("a")["v"] == 1
    with pytest.raises(casstore.Miss):
        reader.get("b")
    with pytest.raises(casstore.Unavailable, match="without credentials"):
        host(push_to=s3.url).publish("b", {"v": 2})
    with pytest.raises(casstore.Unavailable, match="without credentials"):
        host(mirrors=[f"{s3.url}-private"]).get("a")


def test_pushing_and_building_need_no_right_to_list(host, s3, s3_proxy):
    casstore.Mirror(s3.url).create()
    deny_as_aws_does(s3, s3_proxy)
    host(push_to=s3.url).get_or_build("a", None, lambda: {"v": 1})
    assert host(mirrors=[s3.url]).get("a")["v"] == 1
    with pytest.raises(casstore.Unavailable, match="AccessDenied"):
        casstore.Mirror(s3.url).prune()


def test_a_requester_who_agrees_to_pay_is_served(host, s3, s3_proxy, monkeypatch):
    s3_proxy.rule = lambda e: e.headers["x-amz-request-payer"] != "requester" and DENIED
    with pytest.raises(casstore.Unavailable, match="AWS_REQUEST_PAYER"):
        host(mirrors=[s3.url]).get("a")
    monkeypatch.setenv("AWS_REQUEST_PAYER", "requester")
    host(push_to=s3.url).get_or_build("a", None, lambda: {"v": bytes(17 << 20)})
    assert len(host(mirrors=[s3.url]).get("a")["v"]) == 17 << 20
    assert casstore.Mirror(s3.url).prune(grace=0).kept_bytes


def test_aws_region_comes_before_the_default_region(s3, s3_proxy, monkeypatch):
    monkeypatch.setenv("AWS_REGION", "eu-west-3")
    casstore.Mirror(s3.url).create()
    assert all("/eu-west-3/s3/" in exchange.headers["Authorization"] for exchange in s3_proxy.log)


def test_a_refreshed_credentials_file_is_read_again(host, s3, tmp_path, monkeypatch):
    def log_in(secret):
        keys = f"aws_access_key_id = {servers.ACCESS_KEY}\naws_secret_access_key = {secret}\n"
        (tmp_path / "credentials").write_text(f"[default]\n{keys}")

    host(push_to=s3.url).publish("a", {"v": 1})
    forget_keys(monkeypatch)
    monkeypatch.setenv("AWS_SHARED_CREDENTIALS_FILE", str(tmp_path / "credentials"))
    log_in("expired")
    reader = host(mirrors=[s3.url])
    with pytest.raises(casstore.Unavailable, match="SignatureDoesNotMatch"):
        reader.get("a")
    log_in(servers.SECRET_KEY)
    assert reader.get("a")["v"] == 1
