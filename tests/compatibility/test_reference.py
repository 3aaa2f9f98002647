"""Every call, option, field and exit code that a release's user docs name is still there."""

import ast
import builtins
import inspect
import json
import operator
import subprocess
import sys
import tomllib

import pytest
import typer
from casstore_cli.main import app

import casstore
from tests.kit import flip

from .releases import RELEASES


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def reference(request):
    return tomllib.loads((request.param / "reference.toml").read_text())


def faults_of(call, function):
    """Say how `function` fails a program that follows `call`, a line of a reference."""
    documented = ast.parse(f"def f({call.partition('(')[2]}: ...").body[0].args
    signature = inspect.signature(function)
    offered = {name: each for name, each in signature.parameters.items() if name != "self"}
    positional = [each.arg for each in documented.posonlyargs + documented.args]
    defaults = dict(zip(reversed(positional), reversed(documented.defaults), strict=False))
    keywords = [each.arg for each in documented.kwonlyargs]
    defaults |= dict(zip(keywords, documented.kw_defaults, strict=True))

    signature = signature.replace(parameters=offered.values())
    by_position, by_name = documented.posonlyargs, positional[len(documented.posonlyargs) :]
    try:
        signature.bind(*positional, **dict.fromkeys(keywords))
        signature.bind(*by_position, **{name: 0 for name in by_name if name not in defaults})
    except TypeError as error:
        yield str(error)
        return
    if list(offered)[len(by_position) : len(positional)] != by_name:
        yield "its arguments have other names or another order"
    for name, default in defaults.items():
        value = ast.literal_eval(default)
        if value is not ... and name in offered and offered[name].default != value:
            yield f"{name} has another default"


def test_every_documented_call_still_binds(reference):
    faults = [
        f"{call}: {fault}"
        for call in reference["calls"]
        for fault in faults_of(call, operator.attrgetter(call.partition("(")[0])(casstore))
    ]
    assert faults == []


@pytest.mark.parametrize(
    ("function", "fits"),
    [
        (lambda name, size=1, more=0, *, dry=False, new=None: None, True),
        (lambda name, size=1: None, False),
        (lambda label, size=1, *, dry=False: None, False),
        (lambda name, more=0, size=1, *, dry=False: None, False),
        (lambda name, size=2, *, dry=False: None, False),
        (lambda name, size=1, *, dry=False, token: None, False),
    ],
    ids=["additions", "lost", "renamed", "moved", "another default", "newly required"],
)
def test_a_break_is_noticed_and_an_addition_is_allowed(function, fits):
    assert (not list(faults_of("f(name, size=1, *, dry=False)", function))) == fits


def test_every_documented_error_keeps_its_bases(reference):
    for name, base in reference["errors"].items():
        assert {casstore.Error, getattr(builtins, base)} < set(getattr(casstore, name).__mro__)


def test_every_documented_command_takes_its_options(reference):
    for line in reference["commands"]:
        command, words = typer.main.get_command(app), line.split()
        while words and not words[0].startswith("-"):
            command = command.get_command(None, words.pop(0))
            assert command, line
        offered = {name for each in command.params for name in each.opts + each.secondary_opts}
        assert set(words) <= offered, line


def test_the_exit_codes_and_the_fields_of_a_listing_are_the_documented_ones(reference, store):
    def run(line):
        words = [sys.executable, "-m", "casstore_cli", "--store", store.root, *line.split()]
        return subprocess.run(words, cwd=store.root.parent, capture_output=True)

    (store.root.parent / "texts").mkdir()
    store.publish("taken", {"a": b"one"})
    flip(store.publish("damaged", {"a": b"two"}).path("a"))
    assert set(reference["listing"].split()) <= json.loads(run("ls --json").stdout)[0].keys()
    assert {line: run(line).returncode for line in reference["exits"]} == reference["exits"]
