"""The support code as pytest fixtures."""

import contextlib
import subprocess
import time
import uuid
from dataclasses import dataclass
from pathlib import Path
from types import SimpleNamespace

import pytest

from . import azurite, servers, users
from .cloud_storage import CloudStorage, GcsPrefix
from .needs import need_isolation, need_program
from .proxy import FaultyProxy
from .webhdfs import WebHdfs


@dataclass(frozen=True)
class ServedFolder:
    folder: Path
    url: str


@pytest.fixture
def public_path():
    """Like `tmp_path`, but other uids can reach it."""
    with users.public_folder() as path:
        yield path


@pytest.fixture
def replace_sleep(monkeypatch):
    """Replace `time.sleep`, but not in `subprocess`, which polls a git that is slow to exit."""
    monkeypatch.setattr(subprocess, "time", SimpleNamespace(sleep=time.sleep))
    return lambda sleep: monkeypatch.setattr(time, "sleep", sleep)


@pytest.fixture
def nginx(tmp_path_factory):
    """An empty `.folder` that nginx serves at `.url`."""
    folder = tmp_path_factory.mktemp("served")
    with servers.nginx(folder) as url:
        yield ServedFolder(folder, url)


@pytest.fixture
def tls(tmp_path):
    """A key, and a certificate for this machine."""
    key, certificate = tmp_path / "key", tmp_path / "certificate"
    request = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test"
    names = ["-addext", "subjectAltName=IP:127.0.0.1", "-keyout", key, "-out", certificate]
    subprocess.run([need_program("openssl"), *request.split(), *names], check=True)
    return key, certificate


@pytest.fixture(scope="session")
def s3_server():
    with servers.s3() as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    """An empty `S3Prefix`, with the AWS environment variables leading to its server."""
    for name, value in s3_server.environment().items():
        monkeypatch.setenv(name, value)
    return s3_server.new_prefix()


@pytest.fixture
def gs(monkeypatch, tmp_path_factory):
    """An empty `GcsPrefix`, with the environment leading to its server and to a service account."""
    need_isolation()
    with CloudStorage() as server:
        (key := tmp_path_factory.mktemp("google") / "key.json").write_text(server.key_file())
        monkeypatch.setenv("GOOGLE_APPLICATION_CREDENTIALS", str(key))
        yield _led_to(GcsPrefix(server, uuid.uuid4().hex[:12]), server.endpoint, monkeypatch)


@pytest.fixture(scope="session")
def azure_server():
    with azurite.azurite() as server:
        yield server


@pytest.fixture
def az(azure_server, monkeypatch):
    """An empty `AzurePrefix`, with the environment leading to its server."""
    place = azure_server.new_prefix()
    yield _led_to(place, azure_server.endpoint, monkeypatch)
    place.remove()


@pytest.fixture(params=["s3", "gs", "az"])
def bucket(request):
    """An empty prefix in each cloud. It has `url`, `put(name, data)` and `keys()`."""
    return request.getfixturevalue(request.param)


def _led_to(place, endpoint, monkeypatch):
    for name, value in place.leading_to(endpoint).items():
        monkeypatch.setenv(name, value)
    return place


@pytest.fixture
def start_proxy():
    """`start_proxy(url, **settings)` gives a running `FaultyProxy`."""
    with contextlib.ExitStack() as stack:
        yield lambda url, **settings: stack.enter_context(FaultyProxy(url, **settings))


@pytest.fixture
def proxy_for(start_proxy, monkeypatch):
    """`proxy_for(prefix)` gives a proxy, faultless so far, that its cloud's clients go through."""

    def start(place):
        proxy = start_proxy(place.server.endpoint)
        _led_to(place, proxy.url, monkeypatch)
        return proxy

    return start


@pytest.fixture
def s3_proxy(s3, proxy_for):
    return proxy_for(s3)


@pytest.fixture
def bucket_proxy(bucket, proxy_for):
    return proxy_for(bucket)


@pytest.fixture
def webhdfs():
    need_isolation()
    with WebHdfs() as server:
        yield server
