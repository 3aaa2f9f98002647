from tests.teams.conftest import alice, allowed, cli, here, host, mallory, url, warnings  # noqa: F401
