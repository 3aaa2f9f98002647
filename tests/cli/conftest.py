import contextlib
import json
import os
import pty
import subprocess
import sys
import termios

import pytest


class Cli:
    """The real command, in its own process, on the test's store and in its folder."""

    def __init__(self, store, folder):
        self.command = [sys.executable, "-m", "casstore_cli"]
        self.options = {"cwd": folder, "env": {**os.environ, "CASSTORE_DIR": str(store.root)}}

    def run(self, *args, code=0, input=b""):
        done = subprocess.run(
            [*self.command, *args], capture_output=True, input=input, timeout=120, **self.options
        )
        assert done.returncode == code, done.stderr
        assert b"Traceback" not in done.stderr
        assert b"this is a bug" not in done.stderr
        return done

    def __call__(self, *args, **options):
        return self.run(*args, **options).stdout.decode().strip()

    def error(self, code, *args, **options):
        done = self.run(*args, code=code, **options)
        assert done.stdout == b""
        return done.stderr.decode()

    def on_a_terminal(self, *args, columns=120):
        ours, theirs = pty.openpty()
        termios.tcsetwinsize(theirs, (24, columns))
        with subprocess.Popen([*self.command, *args], stdout=theirs, **self.options) as child:
            os.close(theirs)
            data = b""
            with open(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
                while piece := terminal.read(4096):
                    data += piece
        assert child.returncode == 0
        return data.decode().splitlines()

    def json(self, *args, **options):
        return json.loads(self(*args, "--json", **options))


@pytest.fixture
def cli(store, tmp_path):
    return Cli(store, tmp_path)
