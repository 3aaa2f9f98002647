from tests.cache.conftest import here, warnings  # noqa: F401
