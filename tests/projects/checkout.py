"""A copy of one installed project, with its entry points, and fresh processes that run in it."""

import itertools
import json
import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

from tests.support.bytecode import rewrite

ENTRIES = Path(__file__).with_name("entries")


class Checkout:
    """`environment` is a virtual environment that `make test-projects` has filled."""

    def __init__(self, project, scratch, environment=sys.prefix):
        self.project, self.environment = project, Path(environment)
        self.folder, self.store = scratch / "checkout", scratch / "store"
        self._seeds = itertools.count(1)
        shutil.copytree(self.environment / "projects" / project, self.folder / project)
        for name in ("driver.py", "timer.py", f"use_{project}.py"):
            shutil.copy(ENTRIES / name, self.folder)
        (self.folder / "pyproject.toml").touch()

    def move(self):
        self.folder = self.folder.rename(self.folder.with_name("moved"))

    def run(self, mode, *entries, script="driver.py"):
        """Each process has a hash seed of its own."""
        variables = {
            "PYTHONPATH": str(self.environment / "records"),
            "PYTHONHASHSEED": str(next(self._seeds)),
            "PYTHONDONTWRITEBYTECODE": "",
            "PROJECT_STORE": str(self.store),
            "OPENBLAS_NUM_THREADS": "1",
        }
        done = subprocess.run(
            [self.environment / "bin/python", script, mode, self.project, *entries],
            cwd=self.folder,
            env=os.environ | variables,
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise RuntimeError(f"{self.project}, {mode}: {done.stderr[-3000:]}")
        return json.loads(done.stdout.splitlines()[-1])

    @contextmanager
    def edited(self, texts):
        """Undoing restores the files' times too, by which numba knows what it has compiled."""
        paths = {self.folder / file: text for file, text in texts.items()}
        before = {path: (path.read_bytes(), path.stat()) for path in paths}
        for path, text in paths.items():
            rewrite(path, text.encode())
        try:
            yield
        finally:
            for path, (content, status) in before.items():
                rewrite(path, content)
                os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
