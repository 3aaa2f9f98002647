"""The release and the working tree, each in its own process, in the test's folder."""

import contextlib
import json
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import pytest

from tests.support.needs import need


class Version:
    """Call it with code, to run that code in player.py and get its last expression's value."""

    def __init__(self, process, log):
        self._process, self.log = process, log

    def __call__(self, code):
        self.start(code)
        return self.finish()

    def start(self, code):
        print(json.dumps(textwrap.dedent(code)), file=self._process.stdin, flush=True)

    def finish(self):
        reply = self._reply()
        assert "error" not in reply, reply["error"]
        return reply["value"]

    def error(self, code):
        """Run code that must fail, and return the name of its exception's class."""
        self.start(code)
        reply = self._reply()
        assert "error" in reply, f"{code} raised nothing"
        return reply["error"].partition(":")[0]

    def _reply(self):
        line = self._process.stdout.readline()
        assert line, self.log.read_text()
        return json.loads(line)


@contextlib.contextmanager
def playing(python, folder, name):
    """Each version has its own scratch folder, as it would on its own host."""
    log, pipe = folder / f"{name}.log", subprocess.PIPE
    with (
        log.open("w") as stderr,
        subprocess.Popen(
            [python, "-I", Path(__file__).with_name("player.py")],
            cwd=folder,
            env={**os.environ, "CASSTORE_SCRATCH": str(folder / f"{name}-scratch")},
            stdin=pipe,
            stdout=pipe,
            stderr=stderr,
            text=True,
        ) as process,
    ):
        try:
            yield Version(process, log)
        finally:
            process.kill()


@pytest.fixture
def release_venv():
    venv = os.environ.get("CASSTORE_TEST_RELEASE")
    need(venv, "needs the release installed: run `make test-release`")
    return Path(venv).resolve()


@pytest.fixture
def release(release_venv, tmp_path):
    with playing(release_venv / "bin/python", tmp_path, "release") as version:
        yield version


@pytest.fixture
def working(tmp_path):
    with playing(sys.executable, tmp_path, "working") as version:
        yield version


@pytest.fixture(params=["release first", "working tree first"])
def turns(request, release, working):
    """Both versions, in each order."""
    return (release, working) if request.param == "release first" else (working, release)


@pytest.fixture
def texts(tmp_path):
    (folder := tmp_path / "texts").mkdir()
    (folder / "a").write_bytes(b"aaaa")
    (folder / "b").write_bytes(b"bbbb")
    return folder
