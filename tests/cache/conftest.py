import logging
import sys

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
    """An empty working folder. Python would miss a quick edit to a module that it has compiled."""
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    (folder := tmp_path / "here").mkdir()
    monkeypatch.chdir(folder)
    return folder
