"""Runs a small project, edits it and runs it again, each time in a fresh process."""

import os
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass, field
from pathlib import Path

CASSTORE = """
import logging, os, casstore
logging.basicConfig(level=logging.INFO)
cached = casstore.Store(os.environ["CACHE"], durable=False).cached
"""
UNCACHED = "def cached(function): return function"


@dataclass(frozen=True)
class Edit:
    """`main` defines `f`, whose first line becomes a print that shows whether it ran.

    `change` maps a file to its new text, to an (old, new) pair, or to None to delete it. `says`
    is what the log must name. Without it the edit changes no result, and the call should hit.
    """

    name: str
    main: str
    change: dict = field(default_factory=dict)
    says: str | None = None
    files: dict = field(default_factory=dict)
    call: str = "f(3)"
    environment: tuple = ({}, {})
    moves: bool = False
    """Whether the project is moved to another folder."""
    elsewhere: bool = False
    """Whether the second run has another working folder."""

    def __str__(self):
        return self.name


@dataclass(frozen=True)
class Run:
    result: str
    built: bool
    log: str


def write(folder, files):
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            shutil.rmtree(path) if path.is_dir() else path.unlink()
        elif isinstance(text, tuple):
            assert text[0] in path.read_text(), f"{name} does not hold {text[0]!r}"
            path.write_text(path.read_text().replace(*text))
        else:
            path.write_text(textwrap.dedent(text))


class Trial:
    """`setup` is the code that defines `cached`. A folder `../site` stands for site-packages."""

    def __init__(self, edit, folder, setup=CASSTORE):
        self.edit, self.folder, self.project = edit, Path(folder), Path(folder) / "project"
        main = f"from caching import cached\n{textwrap.dedent(edit.main)}\n"
        main += f"if __name__ == '__main__':\n    print('RESULT', repr({edit.call}))\n"
        write(self.project, {"main.py": main.replace("RAN", "print('BUILT')"), **edit.files})
        write(self.folder, {"with/caching.py": setup, "without/caching.py": UNCACHED})
        self._cwd, self._environment = self.project, edit.environment[0]

    def run(self, caching="with", python=sys.executable):
        path = [self.folder / caching, self.folder / "site", os.environ.get("PYTHONPATH", "")]
        environment = {
            **os.environ,
            **self._environment,
            "CACHE": str(self.folder / "cache"),
            "PYTHONPATH": os.pathsep.join(map(str, filter(None, path))),
        }
        command = [python, "-B", self.project / "main.py"]
        done = subprocess.run(
            command, cwd=self._cwd, env=environment, capture_output=True, text=True, timeout=120
        )
        if done.returncode:
            raise RuntimeError(done.stderr)
        return Run(done.stdout.rpartition("RESULT")[2], "BUILT" in done.stdout, done.stderr)

    def apply(self):
        write(self.project, self.edit.change)
        if self.edit.moves:
            self.project = self._cwd = self.project.rename(self.folder / "moved")
        if self.edit.elsewhere:
            self._cwd = self.folder
        self._environment = self.edit.environment[1]
