"""A mirror holds a call's result under a forged list of facts, and a fresh process calls it."""

import ast
import json
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import casstore
from casstore.deps.dependencies import Dependencies
from casstore.deps.kinds import KINDS
from casstore.deps.reader import CODE_KINDS
from casstore.model.calls import TRACED
from casstore.model.decoding import text_of

from ..edits.runner import runner
from ..edits.trial import write
from ..settings import SEED, hypothesis_settings
from . import sandbox

SCRIPT = f"""
import os, signal, sys, casstore, sandboxed

signal.alarm(20)  # a look-up that hangs ends the process

@casstore.Store(os.environ["STORE"], mirrors=os.environ["MIRRORS"].split(), durable=False).cached
def f():
    print("BUILT")
    return sandboxed.read()

f.explain()
print("RESULT", (f(), [name for name in {sandbox.UNIMPORTED} if name in sys.modules]))
"""


class Victim:
    def __init__(self, run_script, folder):
        self._run_script, self._folder = run_script, folder
        sandbox.create(folder)
        write(folder, {"project/main.py": SCRIPT})
        self._run(folder / "honest", "")
        self._honest = casstore.Store(folder / "honest")
        (self._ref,) = self._honest.refs("f")
        self.honest_facts = json.loads(self._ref.text)[TRACED]

    def _run(self, store, mirrors):
        variables = {"STORE": str(store), "MIRRORS": str(mirrors)}
        return self._run_script(self._folder / "project", self._folder / "site", variables)

    def call_with(self, facts):
        """Require the right result and no foreign import. Return whether the call hit."""
        forged = casstore.Description(text_of(json.loads(self._ref.text) | {TRACED: facts}))
        with tempfile.TemporaryDirectory(dir=self._folder) as path:
            mirror = Path(path, "mirror")
            with casstore.Store(Path(path, "forger"), durable=False) as forger:
                forger.publish("f", self._honest.artifact(self._ref.id), forged)
                forger.push(mirror)
            run = self._run(Path(path, "victim"), mirror)
        assert ast.literal_eval(run.result.strip()) == ("a b", [])
        return not run.built


@pytest.fixture
def victim(scratch):
    with runner() as run_script:
        yield Victim(run_script, scratch)


def asking(question="value x", answer="wrong"):
    return {"answers": {question: answer}, "catches": False, "unseen": []}


def test_a_name_that_would_be_written_back_as_a_tag_is_malformed():
    assert Dependencies.of(json.dumps(asking("value x"))) and not Dependencies.of(
        json.dumps(asking("$value x"))
    )


def test_a_forged_list_is_really_answered(victim):
    assert victim.call_with(victim.honest_facts)
    assert victim.call_with(asking("file nothing.txt", "absent"))
    assert not victim.call_with(asking("file vocab.txt", "absent"))


TRAPS = {
    "a FIFO": asking("file corpus/fifo"),
    "a link to a FIFO": asking("file link"),
    "a pattern that matches a FIFO": asking("list corpus/*"),
    "a pattern deeper than the stack": asking("glob " + "*/" * 3000),
    "a pattern that goes round and round": asking("glob " + "corpus/" + "../*/" * 40 + "nothing"),
    "a library's code": asking("code decoy_library:fix"),
    "a library's inner module": asking("module decoy_library.inner:"),
    "a library by a relative name": asking("import .decoy_library:"),
    "a part of Python": asking("value colorsys:ONE_THIRD"),
    "a library's version": asking("library decoy_library.inner"),
    "a module that exits": asking("import broken:"),
    "a module as deep as the stack": asking("module " + "package." * 3000 + "inner:"),
    "a question of no kind": asking("nothing at all", "no question"),
}


@pytest.mark.parametrize("trap", TRAPS)
def test_a_trap_is_only_a_miss(victim, trap):
    assert not victim.call_with(TRAPS[trap])


def joined(separator, *words):
    return st.lists(st.sampled_from(words), max_size=4).map(separator.join)


names = ("corpus", "fifo", "link", "loop", "dangling", "vocab.txt", "[odd]", "[[]odd]", "x" * 300)
paths = joined("/", *names, "<project>", ".", "*", "**", "?", "[", "[z-a]", "[!]", "é", "\0", " ")
modules = joined(".", *sandbox.DECOYS, "spare", "broken", "package", "inner", "os", "é", "", " ")
members = st.sampled_from(
    [
        "",
        ":",
        ": *",
        ":f __subclasses__",
        ":LIMIT",
        ":Cleaner",
        ":os",
        ":__builtins__",
        ":f",
        ":*",
        "::",
    ]
)
questions = st.builds("{} {}".format, st.sampled_from([*KINDS, "value"]), paths | modules)
code = st.builds("{} {}{}".format, st.sampled_from(CODE_KINDS), modules, members)
# A look-up stops at the first answer that differs, so most are "absent", which is often right.
answers = st.sampled_from(["absent", "absent", "unreadable", "file", "", "1 by stat"])
well_formed = st.fixed_dictionaries(
    {
        "answers": st.dictionaries(questions | code, answers, max_size=3),
        "catches": st.booleans(),
        "unseen": st.lists(st.sampled_from(["%s", "{}", ""]), max_size=1),
    }
)
any_json = st.recursive(
    st.none() | st.integers(-9, 9) | questions,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(questions, inner, max_size=2),
    max_leaves=4,
)
malformed = any_json | st.builds(
    lambda facts, field, value: facts | {field: value},
    well_formed,
    st.sampled_from(["answers", "catches", "unseen", "more"]),
    any_json,
)


def test_no_list_of_facts_raises_hangs_or_imports_a_module(victim, tally):
    @seed(SEED)
    @settings(hypothesis_settings(100, 3000), suppress_health_check=list(HealthCheck))
    @given(st.integers(0, 4).flatmap(lambda n: well_formed if n else malformed))
    def check(facts):
        victim.call_with(facts)
        tally["parsers: forged lists of facts"] += 1

    check()
