import os

import pytest

from tests.cache.conftest import here, warnings  # noqa: F401


class Calls:
    """A log of the items that were really built, by this process or any other."""

    def __init__(self, path):
        self.path = path

    def note(self, item):
        os.write(
            fd := os.open(self.path, os.O_WRONLY | os.O_APPEND | os.O_CREAT), f"{item}\n".encode()
        )
        os.close(fd)

    def taken(self):
        """Return those since the last call, sorted."""
        lines = self.path.read_text().split() if self.path.exists() else []
        self.path.unlink(missing_ok=True)
        return sorted(int(line) if line.isdigit() else line for line in lines)

    def __casstore_describe__(self):
        return None


@pytest.fixture
def calls(tmp_path):
    return Calls(tmp_path / "calls.log")
