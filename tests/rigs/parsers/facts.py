"""Answers a list of facts in the sandbox, in this process, as a look-up would."""

import contextlib
import functools
import importlib
import os
import sys
import tempfile
from pathlib import Path

import casstore
from casstore.cache.current import CurrentState
from casstore.deps.code.project import ROOT

from . import sandbox

_CHECKOUT = set(os.listdir(Path(__file__).parents[3])) - {"casstore"}


@functools.cache
def _sandbox():
    keeper = tempfile.TemporaryDirectory()
    sandbox.create(folder := Path(keeper.name))
    sys.path += [str(folder / "project"), str(folder / "site")]
    store = casstore.Store(folder / "store", durable=False)
    return keeper, folder / "project", store.cached(importlib.import_module("sandboxed").read)


def stays_inside(question):
    """Keep a fuzzer away from the machine's own files, and from running this checkout's code."""
    kind, _, subject = question.partition(" ")
    if kind in ("code", "module", "data"):
        return subject.partition(":")[0].partition(".")[0] not in _CHECKOUT
    path = subject.removeprefix(f"{ROOT}/")
    return not path.startswith(("/", "~", ROOT)) and ".." not in path


def answered(traced):
    """Return today's answers to a list's questions, which must import no decoy."""
    _, project, function = _sandbox()
    absent = set(sandbox.DECOYS) - sys.modules.keys()
    with contextlib.chdir(project):
        current = CurrentState(function._call((), {}).key)
        now = current.answered(traced.questions, traced.code, traced.unseen)
    assert absent.isdisjoint(sys.modules), "a list of facts imported a library"
    return now
