import time

import pytest

from casstore.mirror.backends import open_backend


@pytest.fixture
def still_clock(monkeypatch):
    """No time passes, however slow the machine."""
    now = time.monotonic()
    monkeypatch.setattr(time, "monotonic", lambda: now)


@pytest.fixture
def round_trip():
    """`round_trip(url)` writes a file to a mirror, and says whether it reads back."""
    names = iter(range(1000))

    def check(url):
        backend, name = open_backend(url), f"file-{next(names)}"
        return backend.write(name, b"data", if_absent=True) and [*backend.read(name)] == [b"data"]

    return check
