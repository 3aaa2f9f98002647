"""Runs a cached function in a fresh process, where a crash or a preload harms no other test."""

import json
import os
import runpy
import shutil
import subprocess
import sys
import textwrap
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

from tests.support.needs import need_program

ROOT = Path(__file__).parents[3]
SOURCES = Path(__file__).parent / "c"
A, B = b"AB"
FOLLOWED = [["built", A], ["hit", A], ["built", B]]
NEVER_REUSED = [["built", A], ["built", A], ["built", B]]

_MAIN = """\
import ctypes, json, logging, os, subprocess, sys, casstore
from pathlib import Path

logging.basicConfig(level=logging.INFO)
TOOLS, calls = {tools!r}, []

class Tally(list):
    def __casstore_describe__(self):
        return None

builds = Tally()

def body():
{body}

@casstore.Store("../store", durable=False).cached
def f():
    builds.append(1)
    return body()

def call():
    before, result = len(builds), f()
    calls.append(["built" if len(builds) > before else "hit", result])

{steps}
Path(__file__).with_name("calls.json").write_text(json.dumps(calls))
"""
STEPS = """
call()
call()
Path("data").write_text("Bee")
call()
"""


@dataclass(frozen=True)
class Run:
    calls: list
    """For each, whether it built, and its result."""
    output: str
    log: str


class Project:
    """A folder with a file `data`. The `tools` are on its PATH."""

    def __init__(self, folder, tools):
        self.folder, self.tools = folder / "project", tools
        self.folder.mkdir()
        (self.folder / "data").write_text("A")

    def run(self, body, steps=STEPS, *, first="", **variables):
        """Cache `body`. The usual `steps` call it twice, change `data`, and call it again."""
        text = _MAIN.format(
            tools=str(self.tools),
            body=textwrap.indent(textwrap.dedent(body), "    "),
            steps=textwrap.dedent(first) + "\n" + textwrap.dedent(steps),
        )
        (self.folder / "main.py").write_text(text)
        path = f"{self.tools}:{os.environ['PATH']}"
        done = run(sys.executable, "main.py", cwd=self.folder, PATH=path, **variables)
        calls = json.loads((self.folder / "calls.json").read_text())
        print(done.stderr)
        return Run(calls, done.stdout, done.stderr)


def run(*command, cwd=None, **variables):
    done = subprocess.run(
        command,
        cwd=cwd,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}{done.stderr}"
    return done


def gcc(output, *arguments):
    run(need_program("gcc"), "-o", output, *arguments)
    return output


def compile_the_tap(output, before=(), after=()):
    """Combine the flags as setuptools does, which puts the user's `before` those of setup.py."""
    setuptools = mock.Mock()
    with mock.patch.dict(sys.modules, setuptools=setuptools):
        runpy.run_path(str(ROOT / "setup.py"))
    options = setuptools.Extension.call_args.kwargs
    sources = sorted((ROOT / "casstore/deps/world/c").glob("*.c"))
    libraries = [f"-l{each}" for each in options["libraries"]]
    flags = "-shared", "-fPIC", *before, *options["extra_compile_args"], *after
    return gcc(output, *flags, *sources, *options["extra_link_args"], *libraries)


def copy_the_package(folder):
    """Return the place of the tap in a copy, which a PYTHONPATH of `folder` selects."""
    shutil.copytree(ROOT / "casstore", folder / "casstore")
    return folder / "casstore/deps/world/_tap.abi3.so"
