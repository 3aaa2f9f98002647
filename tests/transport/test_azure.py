"""The ways to log in to an Azure storage account, and its hierarchical namespaces."""

import json
import logging
import sys
import time
from urllib.parse import parse_qs

import pytest

import casstore
from casstore.mirror.backends import open_backend
from casstore.transport.accounts.azure import Azure
from casstore.transport.accounts.base import Request
from tests.support import azurite
from tests.support.loopback import LoopbackServer
from tests.support.proxy import Fault, Reply

pytestmark = pytest.mark.server


@pytest.fixture
def settings(monkeypatch):
    """`settings(KEY=...)` sets `AZURE_STORAGE_KEY`, in the place of the connection string."""

    def put(**variables):
        monkeypatch.delenv("AZURE_STORAGE_CONNECTION_STRING", raising=False)
        for name, value in variables.items():
            monkeypatch.setenv(f"AZURE_STORAGE_{name}", value)

    return put


def test_a_key_needs_no_library(az, settings, monkeypatch, round_trip):
    monkeypatch.setitem(sys.modules, "azure", None)
    settings(ACCOUNT=azurite.ACCOUNT, SERVICE_ENDPOINT=az.server.endpoint)
    with pytest.raises(casstore.Unsupported, match=r"install casstore\[azure\]"):
        round_trip(az.url)
    settings(KEY=azurite.KEY)
    assert round_trip(az.url)
    settings(KEY="hush!")
    with pytest.raises(casstore.InvalidInput, match="not base64"):
        round_trip(az.url)


def test_a_sas_token_is_renewed_and_reaches_no_log_or_error(az, settings, round_trip, caplog):
    caplog.set_level(logging.DEBUG)
    ended, good = azurite.sas_token(expiry="2020-01-01T00:00:00Z"), azurite.sas_token()
    settings(SERVICE_ENDPOINT=az.server.endpoint, SAS_TOKEN=ended)
    with pytest.raises(casstore.Unavailable, match="AZURE_STORAGE_SAS_TOKEN") as raised:
        [*open_backend(az.url).read("a")]
    settings(SAS_TOKEN=f" ?{good} \r\n")
    assert round_trip(az.url) and [*open_backend(az.url).list("")]
    settings(
        CONNECTION_STRING=azurite.connection_string(
            az.server.endpoint, f"SharedAccessSignature={good}"
        )
    )
    assert round_trip(az.url)
    assert "sig=" not in caplog.text + str(raised.value)
    assert parse_qs(ended)["sig"][0] not in str(raised.getrepr())


def test_a_sas_token_for_reading_cannot_push(az, settings, round_trip):
    settings(SERVICE_ENDPOINT=az.server.endpoint, SAS_TOKEN=azurite.sas_token("rl"))
    with pytest.raises(casstore.ReadOnly):
        round_trip(az.url)


@pytest.mark.parametrize("anon", ["1", ""])
def test_a_public_container_is_read_without_credentials(az, settings, tmp_path, anon):
    public = az.server.new_prefix(is_public=True)
    casstore.Store(tmp_path / "writer", push_to=public.url).publish("a", {"v": 1})
    settings(SERVICE_ENDPOINT=az.server.endpoint, ANON=anon)
    assert casstore.Store(tmp_path / "reader", mirrors=public.url).get("a")["v"] == 1
    with pytest.raises(casstore.Unavailable, match="without credentials"):
        casstore.Store(tmp_path / "reader", mirrors=az.url).get("a")


def test_a_blob_that_is_damaged_on_its_way_up_is_not_stored(az, proxy_for):
    """Azure says `Md5Mismatch`, after which it is sent again. Azurite has another word."""
    proxy_for(az).rule = lambda _: Fault.CORRUPT_REQUEST
    with pytest.raises(casstore.Unavailable, match="InvalidOperation"):
        open_backend(az.url).write("a", b"data")
    assert az.keys() == []


class Identity(LoopbackServer):
    """The endpoint of a managed identity, as App Service has one."""

    issued, seconds = 0, 3600

    def respond(self, handler):
        self.issued += 1
        token = {"access_token": f"hush-{self.issued}", "token_type": "Bearer"}
        ends = {
            "expires_on": int(time.time() + self.seconds),
            "resource": "https://storage.azure.com",
        }
        body = json.dumps(token | ends).encode()
        handler.send_head(
            200, [("Content-Length", len(body)), ("Content-Type", "application/json")]
        )
        handler.wfile.write(body)


def test_a_managed_identity_is_found_and_renewed(az, settings, start_proxy, monkeypatch, caplog):
    caplog.set_level(logging.DEBUG)
    proxy = start_proxy(az.server.endpoint, rule=lambda _: Reply(201))
    settings(SERVICE_ENDPOINT=proxy.url)
    with Identity() as identity:
        monkeypatch.setenv("AZURE_TOKEN_CREDENTIALS", "ManagedIdentityCredential")
        monkeypatch.setenv("IDENTITY_ENDPOINT", f"http://127.0.0.1:{identity.port}")
        monkeypatch.setenv("IDENTITY_HEADER", "dummy")
        backend, now = open_backend(az.url), time.time
        for passed in (0, 0, 3500, 3500):
            monkeypatch.setattr(time, "time", lambda passed=passed: now() + passed)
            backend.write("a", b"")
    sent = [each.headers["Authorization"] for each in proxy.log]
    assert sent == ["Bearer hush-1"] * 2 + ["Bearer hush-2"] * 2 and "hush" not in caplog.text


@pytest.mark.parametrize(
    ("options", "url", "is_ours"),
    [
        ({}, "https://ours.blob.core.windows.net", True),
        ({"account_name": "ours"}, "https://ours.blob.core.windows.net", True),
        (
            {"endpoint_url": "https://ours.blob.core.windows.net"},
            "https://ours.blob.core.windows.net",
            True,
        ),
        ({"account_name": "theirs"}, "https://theirs.blob.core.windows.net", False),
        ({"account_host": "other.invalid"}, "https://other.invalid", False),
        (
            {"connection_string": "AccountName=cn;EndpointSuffix=core.chinacloudapi.cn"},
            "https://cn.blob.core.chinacloudapi.cn",
            False,
        ),
    ],
)
def test_the_environments_token_goes_only_to_its_own_account(az, settings, options, url, is_ours):
    """The request is signed, and not sent."""
    settings(ACCOUNT="ours", SAS_TOKEN="sig=hush")
    found, _ = Azure(options).sign("data", Request("GET", "a"))
    assert found == f"{url}/data/a" + "?sig=hush" * is_ours


@pytest.mark.parametrize("variables", [{}, {"CONNECTION_STRING": "hush"}, {"ACCOUNT": "a/b"}])
def test_an_account_must_be_named(store, settings, variables):
    settings(**variables)
    with pytest.raises(casstore.InvalidInput, match="account") as raised:
        store.pull("az://data/m")
    assert "hush" not in str(raised.value)


def test_the_folders_of_a_hierarchical_namespace_are_no_files(az, store):
    az.put("data", b"", hdi_isfolder="true")
    az.put("data/empty", b"", hdi_isfolder="true")
    az.put("data/a", b"1")
    assert [each.name for each in open_backend(az.url).list("")] == ["data/a"]
    assert list(store.ingest("a", f"{az.url}/data").manifest.entries) == ["a", "empty"]
    before = casstore.describe(casstore.File(f"{az.url}/data"))
    az.put("data/a", b"2")
    assert casstore.describe(casstore.File(f"{az.url}/data")) != before
