import logging

import pytest


@pytest.fixture
def warnings(caplog):
    """Call it for the warnings that casstore has logged since the last call."""

    def taken():
        messages = [each.getMessage() for each in caplog.records if each.levelno >= logging.WARNING]
        caplog.clear()
        return messages

    return taken


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working folder."""
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    return folder
