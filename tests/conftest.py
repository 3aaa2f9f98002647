import compileall
import math
import os
import pathlib
import signal

import hypothesis
import pytest

import casstore

# OpenBLAS's idle threads double the processor time of each interpreter that imports numpy.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")

pytest_plugins = ["tests.support.fixtures"]

hypothesis.settings.register_profile(
    "casstore",
    deadline=None,
    database=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("casstore")

_SERVER_FIXTURES = {"nginx", "s3", "gs", "az", "bucket", "webhdfs"}
_VARIABLES = (
    *("DIR", "MIRRORS", "PUSH_TO", "NO_BUILD", "CHECK", "ACCEPT", "CONFIG", "VOUCH"),
    *("REFRESH", "ENABLED", "MAX_SIZE"),
    *("IF_UNAVAILABLE", "CACHE_SIZE", "PROVENANCE", "SIGN_WITH", "TRUST", "RECORD", "LOCK"),
)


def pytest_configure():
    """A background job ignores SIGINT, and so would every process that a test interrupts."""
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_sessionstart():
    """Tests start thousands of interpreters, and many of those may not save what they compile."""
    if "PYTEST_XDIST_WORKER" not in os.environ:
        for folder in ("casstore", "cli", "tests"):
            compileall.compile_dir(pathlib.Path(__file__).parents[1] / folder, quiet=2)


def pytest_collection_modifyitems(items):
    for item in items:
        if _SERVER_FIXTURES & set(getattr(item, "fixturenames", ())):
            item.add_marker(pytest.mark.server)


@pytest.fixture(scope="session", autouse=True)
def _no_settings_of_the_user(tmp_path_factory):
    """Keep the developer's own store, mirrors and settings out of every test."""
    home = tmp_path_factory.mktemp("home")
    with pytest.MonkeyPatch.context() as patch:
        for name in _VARIABLES:
            patch.delenv(f"CASSTORE_{name}", raising=False)
        patch.setenv("XDG_CONFIG_HOME", str(home))
        patch.setenv("CASSTORE_SITE_CONFIG", os.devnull)
        patch.setenv("CASSTORE_SCRATCH", str(home))
        patch.setattr("casstore.cache.account._WASTE", math.inf)  # it depends on the machine's load
        yield


@pytest.fixture
def store(tmp_path):
    return casstore.Store(tmp_path / "store")
