"""Answers a list of facts in the sandbox, in this process, as a look-up would."""

import contextlib
import functools
import importlib
import sys
import tempfile
from pathlib import Path

import casstore
from casstore.cache.current import CurrentState
from casstore.deps.code.project import ROOT

from . import sandbox


@functools.cache
def _sandbox():
    keeper = tempfile.TemporaryDirectory()
    sandbox.create(folder := Path(keeper.name))
    sys.path += [str(folder / "project"), str(folder / "site")]
    store = casstore.Store(folder / "store", durable=False)
    return keeper, folder / "project", store.cached(importlib.import_module("sandboxed").read)


def stays_inside(question):
    """Keep a fuzzer away from the machine's own files."""
    subject = question.partition(" ")[2]
    path = subject.removeprefix(f"{ROOT}/")
    return not path.startswith(("/", "~", ROOT)) and ".." not in path


def answered(traced):
    """Return today's answers to a list's questions, which must import nothing."""
    _, project, function = _sandbox()
    absent = set(sandbox.UNIMPORTED) - sys.modules.keys()
    with contextlib.chdir(project):
        key = (call := function._call((), {})).key
        now = CurrentState(call.resolver, key, key.now).answered(traced)
    assert absent.isdisjoint(sys.modules), "a list of facts imported a module"
    return now
