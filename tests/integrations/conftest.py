"""These tests import real frameworks, so only `tests/integrations/run` collects them."""

import os

import pytest

import casstore
from tests.support.needs import is_isolated

pytest.register_assert_rewrite("tests.formats.kit", "tests.formats.strict")

if "CASSTORE_TEST_SUITE" not in os.environ:
    collect_ignore_glob = ["test_*.py"]


def pytest_pycollect_makemodule():
    if not is_isolated():
        pytest.exit("frameworks may call home: run these tests with tests/integrations/run", 2)


@pytest.fixture
def store(tmp_path):
    return casstore.Store(tmp_path / "store")
