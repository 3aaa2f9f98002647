"""`depends`, `ignore`, `strict`, `accept`, `libraries` and `Secret` give the user the last word."""

import argparse
import os
import re
import time
from pathlib import Path

import pytest

from casstore import File, InvalidInput, Miss, Secret, Store
from tests.kit import everything_in
from tests.rigs.edits.table import CLEAN, UPGRADE, edit
from tests.rigs.edits.trial import CASSTORE, Trial

FACTOR = 2
API_KEY = "hush-global"
LINES = iter("abcdefgh")


def scale(x):
    return x * FACTOR


def test_depends_adds_values_and_files(store, here):
    def cached(value):
        return store.cached(depends=[value, File("vocab.txt")])(scale)

    Path("vocab.txt").write_text("a")
    cached(1)(3)
    assert cached(1).explain(3).hit
    assert "depends[0]: 1 → 2" in str(cached(2).explain(3))
    Path("vocab.txt").write_text("bb")
    assert "vocab.txt changed" in str(cached(1).explain(3))


def test_ignore_takes_a_field_a_global_a_variable_and_a_file(store, here, monkeypatch):
    @store.cached(ignore=["cfg.workers", "global:FACTOR", "env:RANK", "file:notes.txt"])
    def work(cfg):
        return scale(cfg.size), os.environ.get("RANK"), Path("notes.txt").read_text()

    Path("notes.txt").write_text("a")
    first = work(argparse.Namespace(size=1, workers=1))
    monkeypatch.setitem(globals(), "FACTOR", 3)
    monkeypatch.setenv("RANK", "1")
    Path("notes.txt").write_text("bb")
    assert work(argparse.Namespace(size=1, workers=8)) == first
    assert work(argparse.Namespace(size=2, workers=1)) == (6, "1", "bb")


def test_a_misspelt_ignore_is_refused(store):
    with pytest.raises(InvalidInput, match=r"ignore names 'FACTOR'.*global:"):
        store.cached(ignore=["FACTOR"])(scale)


@pytest.mark.parametrize(
    ("setup", "warns"),
    [
        (CASSTORE.replace("durable", "libraries='warn', durable"), True),
        (CASSTORE + "cached = cached(ignore=['library:ftfy'])", False),
    ],
    ids=["libraries", "ignore"],
)
def test_another_version_of_a_library_can_be_allowed(tmp_path, setup, warns):
    trial = Trial(
        edit("upgrade", "return ftfy.fix(x)", UPGRADE, top="import ftfy"), tmp_path, setup
    )
    trial.run()
    trial.apply()
    after = trial.run()
    assert not after.built
    assert ("ftfy: 5.8 → 6.3.1" in after.log) == warns


def next_line():
    return next(LINES)


def now():
    return time.time_ns()


@pytest.mark.parametrize(("function", "what"), [(next_line, "global LINES"), (now, "the clock")])
def test_what_is_unseen_is_said_once_and_refused_under_strict(store, warnings, function, what):
    cached = store.cached(function)
    assert cached() != cached()
    [warning] = warnings()
    assert what in warning and "\n" not in warning
    [unseen] = cached.explain().unseen
    assert what in unseen
    with pytest.raises(InvalidInput, match=f"is strict.*{what}"):
        store.cached(strict=True)(function)()


@pytest.mark.parametrize("function", [next_line, now])
def test_the_entry_that_a_warning_names_costs_no_rebuild(store, warnings, function):
    last = [store.cached(function)() for _ in range(2)][-1]
    [entry] = re.findall(r"ignore=\['(.*)'\]", warnings()[0])
    assert store.cached(strict=True, ignore=[entry])(function)() == last
    assert not warnings()


def test_a_result_that_was_built_with_an_entry_of_ignore_needs_it(store, monkeypatch):
    assert store.cached(ignore=["global:FACTOR"])(scale)(1) == 2
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert store.cached(scale)(1) == 3


def test_accept_keeps_one_calls_newest_result(store, monkeypatch):
    cached = store.cached(scale)
    assert (cached(1), cached(2)) == (2, 4)
    monkeypatch.setitem(globals(), "FACTOR", 3)
    assert cached(1) == 3
    monkeypatch.setitem(globals(), "FACTOR", 4)
    cached.accept(1)
    assert (cached(1), cached(2)) == (3, 8)
    with pytest.raises(Miss, match="no result to accept"):
        cached.accept(5)


def test_an_accepted_result_still_depends_on_its_files(store, here, monkeypatch):
    @store.cached
    def read(n):
        return scale(Path(f"{n}.txt").read_text())

    Path("1.txt").write_text("a")
    read(1)
    monkeypatch.setitem(globals(), "FACTOR", 3)
    read.accept(1)
    assert read(1) == "aa"
    Path("1.txt").write_text("bc")
    assert read(1) == "bcbcbc"


@pytest.mark.parametrize(("names", "results"), [("unknown, f", "[2, 4]"), ("other", "[3, 6]")])
def test_the_variable_gives_each_call_its_own_earlier_result(tmp_path, names, results):
    accepting = edit(
        "accept",
        "return helpers.clean(x) * SIZE",
        CLEAN,
        call="[globals().update(SIZE=size) or f(1) for size in (1, 2)]",
        environment=({"CASSTORE_ACCEPT": names},) * 2,
    )
    trial = Trial(accepting, tmp_path)
    assert trial.run().result.strip() == "[2, 4]"
    trial.apply()
    assert trial.run().result.strip() == results


def test_no_secret_global_or_variable_reaches_the_store_or_a_message(tmp_path, monkeypatch, caplog):
    store = Store(tmp_path / "store", push_to=tmp_path / "mirror")
    monkeypatch.setenv("KEY", "hush-variable")
    caplog.set_level("INFO")

    @store.cached
    def fetch(login, options):
        return len(login + options["login"] + API_KEY + os.environ["KEY"])

    fetch(Secret("hush-1"), {"login": Secret("hush-2")})
    assert fetch.explain(Secret("other"), {"login": Secret("other")}).hit
    monkeypatch.setenv("KEY", "hush-rotated")
    fetch(Secret("hush-1"), {"login": Secret("hush-2")})
    assert "KEY changed" in caplog.text
    assert b"hush" not in everything_in(tmp_path) + caplog.text.encode()


def test_an_argument_that_is_named_like_a_secret_is_hashed_and_warned_of(store, warnings):
    @store.cached
    def fetch(hf_token, pad_token):
        return len(hf_token)

    assert (fetch("hush", "<pad>"), fetch("hushed", "<pad>")) == (4, 6)
    [warning] = warnings()
    assert "casstore.Secret(hf_token)" in warning
    assert b"hush" not in everything_in(store.root)
