"""Google's credentials, and the habits of Cloud Storage."""

import json
import os
import time

import pytest

import casstore
from casstore.mirror.backends import open_backend
from casstore.transport.buckets import open_bucket
from tests.support.proxy import Reply

pytestmark = pytest.mark.server


def test_one_token_serves_until_it_is_about_to_end(gs, round_trip):
    gs.server.token_seconds = 60
    assert round_trip(gs.url) and gs.server.issued == 2
    gs.server.token_seconds = 3600
    assert round_trip(gs.url) and round_trip(gs.url) and gs.server.issued == 3


def test_a_token_that_was_revoked_is_replaced(gs, round_trip):
    assert round_trip(gs.url)
    gs.server.tokens.clear()
    assert round_trip(gs.url) and gs.server.issued == 2


def test_a_broken_key_file_is_unavailable_until_it_is_written_again(gs, round_trip):
    with open(os.environ["GOOGLE_APPLICATION_CREDENTIALS"], "r+") as file:
        file.write("hush")
        file.flush()
        with pytest.raises(casstore.Unavailable, match="gcloud auth") as raised:
            round_trip(gs.url)
        assert "hush" not in str(raised.value)
        file.seek(0)
        file.write(gs.server.key_file())
    assert round_trip(gs.url)


def test_the_credentials_that_gcloud_has_left_are_found(gs, tmp_path, monkeypatch):
    (tmp_path / "application_default_credentials.json").write_text(gs.server.key_file())
    monkeypatch.setenv("CLOUDSDK_CONFIG", str(tmp_path))
    monkeypatch.setenv("GOOGLE_CLOUD_PROJECT", "dummy")  # or gcloud itself would be asked
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    monkeypatch.delenv("STORAGE_EMULATOR_HOST")
    bucket, _ = open_bucket(gs.url, {"endpoint_url": gs.server.endpoint})
    bucket.put("a", b"data")
    assert gs.server.objects["a"].data == b"data"


@pytest.mark.parametrize("form", ["path", "at home", "dict", "text"])
def test_a_token_is_taken_as_gcsfs_takes_it(gs, store, monkeypatch, tmp_path, form):
    path = os.environ["GOOGLE_APPLICATION_CREDENTIALS"]
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    gs.server.tokens["given"] = time.time() + 3600
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "key").write_text(key := gs.server.key_file())
    token = {"path": path, "at home": "~/key", "dict": json.loads(key), "text": "given"}[form]
    gs.put("a", b"1")
    with pytest.raises(casstore.Unavailable, match="without credentials"):
        store.ingest("a", gs.url)
    assert store.ingest("a", gs.url, storage_options={"token": token})["a"] == b"1"


def test_a_token_is_never_sent_in_the_clear(gs, start_proxy, monkeypatch, round_trip):
    proxy = start_proxy(gs.server.endpoint)
    assert round_trip(gs.url)
    monkeypatch.setenv("http_proxy", proxy.url)
    with pytest.raises(casstore.InvalidInput, match="plain HTTP"):
        round_trip(gs.url)
    assert not proxy.log


def test_a_public_bucket_is_read_past_googles_caches(gs, proxy_for, tmp_path, monkeypatch):
    casstore.Store(tmp_path / "writer", push_to=gs.url).publish("a", {"v": 1})
    gs.server.is_public, proxy = True, proxy_for(gs)
    monkeypatch.delenv("GOOGLE_APPLICATION_CREDENTIALS")
    for _ in range(2):
        assert casstore.Store(tmp_path / "reader", mirrors=gs.url).get("a")["v"] == 1
    assert len({each.path for each in proxy.log if "/latest" in each.path}) >= 2
    assert not any("Authorization" in each.headers for each in proxy.log)
    with pytest.raises(casstore.Unavailable, match="without credentials"):
        casstore.Store(tmp_path / "reader", push_to=gs.url).publish("b", {"v": 2})


def test_a_requester_pays_from_the_quota_project(gs, proxy_for, monkeypatch, round_trip):
    refusal = Reply(400, [], b"<Error><Code>UserProjectMissing</Code></Error>")
    proxy_for(gs).rule = lambda asked: asked.headers["x-goog-user-project"] != "ours" and refusal
    with pytest.raises(casstore.Unavailable, match="GOOGLE_CLOUD_QUOTA_PROJECT"):
        round_trip(gs.url)
    monkeypatch.setenv("GOOGLE_CLOUD_QUOTA_PROJECT", "ours")
    assert round_trip(gs.url)


def test_publishes_do_not_wait_for_the_one_write_a_second_to_the_hint(
    gs, tmp_path, replace_sleep, still_clock
):
    replace_sleep(lambda _: pytest.fail("it waited"))
    store = casstore.Store(tmp_path / "writer", push_to=gs.url)
    for n in range(10):
        store.publish("a", {"v": n}, overwrite=True)
    assert gs.server.too_soon == [f"{gs.prefix}/latest"] * 10
    assert casstore.Store(tmp_path / "reader", mirrors=gs.url).get("a")["v"] == 9


def test_any_other_write_waits_for_its_second(gs):
    backend = open_backend(gs.url)
    for data in (b"one", b"two"):
        backend.write("claims/a", data)
    assert [*backend.read("claims/a")] == [b"two"]
