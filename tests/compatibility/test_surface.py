"""The working tree offers every signature, flag, exit code and JSON field that a release did."""

import re
from pathlib import Path

import pytest

from tests.kit import python

from .surface import facts, integrations

HERE = Path(__file__).parent
RELEASES = sorted(HERE.glob("release-*"))
FIXTURES = ["signatures.json", "integrations.json", "commands.json", "outputs.json"]

# These edits are made to the imported casstore before the freezer runs.
EDITS = """
    import functools, inspect, json, typer.core
    from casstore import Error, Miss, Store

    def edit_parameters(function, edit):
        signature = inspect.signature(function)
        function.__signature__ = signature.replace(
            parameters=edit(list(signature.parameters.values()))
        )

    def keyword(name, **default):
        return inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, **default)

    # These break a promise.
    del casstore.Mirror.refs
    casstore.__all__.remove("reporting")
    edit_parameters(Store.gc, lambda old: [each for each in old if each.name != "older_than"])
    edit_parameters(Store.push, lambda old: [*old, keyword("token")])
    edit_parameters(Store.usage, lambda old: [old[0], old[1].replace(default="all")])

    def without_a_flag(self, *args, init=typer.core.TyperOption.__init__, **options):
        init(self, *args, **options)
        self.opts = [spelling for spelling in self.opts if spelling != "-i"]

    def without_a_field(value, dumps=json.dumps, **options):
        if isinstance(value, dict) and "removed" in value and "name" in value:
            value = {"name": value["name"], "a new field": 1}
        return dumps(value, **options)

    typer.core.TyperOption.__init__, json.dumps = without_a_flag, without_a_field

    # These keep every promise.
    edit_parameters(Miss.__init__, lambda old: [*old, keyword("a_new_option", default=None)])
    Store.pin = functools.wraps(Store.pin)(lambda *args, pin=Store.pin, **more: pin(*args, **more))
    Store.a_new_method = lambda self, argument: None
    casstore.Store.__module__ = casstore.Ref.__module__ = Error.__module__ = "casstore"
"""


def freeze(folder, edits=""):
    run = '\n    import runpy; runpy.run_module("surface", run_name="__main__")'
    python(edits + run, folder, cwd=HERE)
    return folder


def broken(release, current, name):
    return facts.broken(facts.read(release / name), facts.read(current / name))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_everything_that_a_release_offered_is_still_there(release, tmp_path):
    current = freeze(tmp_path / "current")
    lines = [line for name in FIXTURES for line in broken(release, current, name)]
    assert not lines, "\n".join(lines)


def test_a_removed_name_argument_flag_or_field_is_noticed_and_an_addition_is_allowed(tmp_path):
    edited = freeze(tmp_path / "edited", EDITS)
    assert {line for name in FIXTURES for line in broken(RELEASES[0], edited, name)} == {
        "Mirror: lost `has refs`",
        "Mirror.refs(): is gone",
        "casstore: lost `exports reporting`",
        "reporting(): is gone",
        "Store.gc(): lost `takes older_than=`",
        "Store.gc(): lost `older_than defaults to None`",
        "Store.push(): now needs token",
        "Store.usage(): lost `prefix defaults to ''`",
        *(
            f"casstore {command}: lost `-i {fact}`"
            for command in ("run", "why")
            for fact in ("takes a value", "means --input", "may repeat")
        ),
        "casstore rm latest --json: lost `$.removed is integer`",
        "casstore mirror rm mirror made --json: lost `$.removed is integer`",
    }


def test_an_argument_that_an_integration_loses_is_noticed(tmp_path, monkeypatch):
    (package := tmp_path / "casstore/integrations").mkdir(parents=True)
    (package / "huggingface.py").write_text("def read_dataset(): ...")
    monkeypatch.setattr(integrations, "INSTALLED", tmp_path)
    lines = facts.broken(facts.read(RELEASES[0] / "integrations.json"), integrations.record())
    assert "huggingface.read_dataset(): lost `argument 0 is artifact`" in lines
    assert "ray.write_dataset(): is gone" in lines


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_the_fixtures_hold_the_json_of_every_command_and_an_item_of_every_list(release):
    outputs, empty = facts.read(release / "outputs.json"), set()
    for command, options in facts.read(release / "commands.json").items():
        if "--json is a flag" in options:
            runs = [line for line in outputs if f"{bare(line)} ".startswith(f"{command} ")]
            types = {tuple(fact.split(" is ")) for line in runs for fact in outputs[line][1:]}
            assert types, command
            paths = {path for path, _ in types}
            lists = {path for path, kind in types if kind == "array"}
            empty |= {f"{command} {path}" for path in lists if f"{path}[]" not in paths}
    # The runs of `gc` and `verify` print the same reports, with these lists filled.
    assert empty == {
        "casstore mirror prune $.evicted",
        "casstore mirror prune $.failures",
        "casstore mirror verify $.awaiting_rebuild",
    }


def bare(line):
    return re.sub(r" --store \S+", "", line)


def test_the_fixtures_hold_every_documented_exit_code():
    codes = {run[0] for run in facts.read(RELEASES[0] / "outputs.json").values()}
    assert codes == {f"exits with {code}" for code in (0, 1, 2, 3, 4, 5, 130, 143)}
