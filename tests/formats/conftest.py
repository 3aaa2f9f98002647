import pytest

pytest.register_assert_rewrite("tests.formats.kit", "tests.formats.strict")


@pytest.fixture(scope="module")
def trips(tmp_path_factory):
    from .kit import Trips

    return Trips(tmp_path_factory.mktemp("trips") / "store")
