"""A mirror holds a call's result under a forged list of facts, and a fresh process calls it."""

import ast
import json
import os
import shutil
import tempfile
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, seed, settings
from hypothesis import strategies as st

import casstore
from casstore.deps.dependencies import Dependencies
from casstore.deps.kinds import KINDS
from casstore.deps.kinds.files import Many
from casstore.deps.reader import CODE_KINDS
from casstore.model.calls import TRACED
from casstore.model.decoding import text_of
from casstore.model.ids import object_id

from ..edits.runner import runner
from ..edits.trial import write
from ..settings import SEED, hypothesis_settings
from . import sandbox

DATA = b"forged"
SCRIPT = f"""
import os, signal, sys, casstore, sandboxed

signal.alarm(20)  # a look-up that hangs ends the process

@casstore.Store(os.environ["STORE"], mirrors=os.environ["MIRRORS"].split(), durable=False).cached
def f():
    print("BUILT")
    if os.path.exists("writes"):
        with open("made", "wb") as file:
            file.write({DATA})
    return sandboxed.read()

f.explain()
print("RESULT", (f(), [name for name in {sandbox.UNIMPORTED} if name in sys.modules]))
"""


def tree(folder):
    return {path: path.lstat().st_ctime_ns for path in folder.rglob("*")}


class Victim:
    def __init__(self, run_script, folder):
        self._run_script, self._folder = run_script, folder
        sandbox.create(folder)
        write(folder, {"project/main.py": SCRIPT})
        self._run(folder / "honest", "")
        (self._ref,) = casstore.Store(folder / "honest").refs("f")
        self.honest_facts = json.loads(self._ref.text)[TRACED]
        write(folder, {"project/writes": ""})
        self._run(folder / "writer", "")
        self._result = (writer := casstore.Store(folder / "writer")).artifact(writer.refs()[0].id)
        """It holds `DATA`, for forged effects to name."""
        self.clean()

    def _run(self, store, mirrors, vouch=""):
        variables = {"STORE": str(store), "MIRRORS": str(mirrors), "CASSTORE_VOUCH": str(vouch)}
        variables["HOME"] = str(self._folder / "project/corpus")
        return self._run_script(self._folder / "project", self._folder / "site", variables)

    def clean(self):
        shutil.rmtree(self._folder / "project")
        sandbox.create(self._folder)
        write(self._folder, {"project/main.py": SCRIPT})

    def call_with(self, facts, *, is_vouched=False):
        """Require the right result and no foreign import. Return whether the call hit.

        A stranger's facts may change no file, and nobody's one outside the project.
        """
        forged = casstore.Description(text_of(json.loads(self._ref.text) | {TRACED: facts}))
        kept = self._folder / "site" if is_vouched else self._folder / "project"
        before = tree(kept), sorted(os.listdir(self._folder))
        with tempfile.TemporaryDirectory(dir=self._folder) as path:
            mirror = Path(path, "mirror")
            with casstore.Store(Path(path, "forger"), durable=False) as forger:
                forger.publish("f", self._result, forged)
                forger.push(mirror)
            run = self._run(Path(path, "victim"), mirror, mirror if is_vouched else "")
        assert (tree(kept), sorted(os.listdir(self._folder))) == before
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
    "a FIFO among many files": asking(Many.packing("file", "corpus", ["fifo"]).question),
    "many facts within many": asking(Many.packing("many", ".", ["corpus file x"]).question),
    "a FIFO as a program": asking("program corpus/fifo"),
    "a FIFO as an output": asking("output link", f"#{object_id(DATA)} 644"),
    "a stranger's output": asking("output new", f"#{object_id(DATA)} 644"),
    "a stranger's state of a generator": asking("leaves random", f"#{object_id(DATA)}"),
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
kinds = st.sampled_from([*KINDS, "value"])
packed = st.builds(Many.packing, kinds, paths, st.lists(paths, max_size=3))
questions = st.builds("{} {}".format, kinds, paths | modules) | packed.map(lambda it: it.question)
code = st.builds("{} {}{}".format, st.sampled_from(CODE_KINDS), modules, members)
# A look-up stops at the first answer that differs, so most are "absent", which is often right.
effects = st.sampled_from(
    [
        *(f"#{object_id(DATA)}{mode}" for mode in ("", " 644", " 000", " 7777")),
        *(f"#{object_id(b'missing')} 644", "folder", "as it was", "link to ", "link to ../site"),
    ]
)
answers = st.sampled_from(["absent", "absent", "unreadable", "file", "", "1 by stat"]) | effects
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


steps = joined("/", "new", "..", ".", "", "site", "fifo", "loop", "x" * 300, "*")
outputs = st.builds("output {}/{}".format, st.sampled_from(["<project>", "~"]), steps)
states = st.sampled_from(["leaves random", "leaves numpy.random", "leaves colorsys"])


def test_no_effect_that_is_vouched_for_raises_or_leaves_its_place(victim, tally):
    def facts(answers):
        return {"answers": dict(sorted(answers.items())), "catches": False, "unseen": []}

    assert victim.call_with(facts({"output made": f"#{object_id(DATA)} 644"}), is_vouched=True)

    @seed(SEED)
    @settings(hypothesis_settings(60, 2000), suppress_health_check=list(HealthCheck))
    @given(st.dictionaries(outputs | states, effects, min_size=1, max_size=3))
    def check(answers):
        try:
            victim.call_with(facts(answers), is_vouched=True)
        finally:
            victim.clean()
        tally["parsers: forged effects"] += 1

    check()
