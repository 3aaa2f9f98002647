"""Results are found by their arguments, and shown so that they fit a terminal."""

import datetime
import enum
import os
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import pytest
from casstore_cli.where import Where

import casstore
from casstore.model.fields import differing
from tests.cache.conftest import here  # noqa: F401

SECRET = "hunter2-hunter2"
DATABASE = f"postgres://bob:{SECRET}@db.example/runs"
SCALE = 3


class Kind(enum.Enum):
    FAST = 1
    SLOW = 2


@dataclass
class Optimizer:
    learning_rate: float = 0.001
    name: str = "adam"


@dataclass
class Config:
    optimizer: Optimizer
    layers: list = field(default_factory=lambda: [64, 32])


def scaled(number):
    return number * SCALE


def tokens(width):
    return np.arange(width)


def train(data, config, threshold, database=DATABASE):
    Path("plot.txt").write_text(Path("words.txt").read_text() + os.environ.get("STYLE", ""))
    return f"{scaled(config.optimizer.learning_rate):.3f} {threshold}".encode()


def length(text, times=2):
    return len(text) * times


@pytest.fixture
def trained(store, here):  # noqa: F811
    Path("words.txt").write_text("the")
    data = store.cached(tokens)(8)
    for rate in (0.001, 0.01):
        for threshold in (0.5, 0.7):
            store.cached(train)(data, Config(Optimizer(rate)), threshold)


@pytest.mark.parametrize(
    ("value", "other", "conditions"),
    [
        (0.7, 0.07, ["x=0.7", "x = .70", "x=7e-1"]),
        (np.float32(0.7), np.float32(0.8), ["x=0.7"]),
        (1000, 1001, ["x=1000", "x=1_000", "x=1e3"]),
        (2**60, 2**60 + 1, [f"x={2**60}"]),
        (8.0, 8.5, ["x=8"]),
        (True, 1, ["x=true", "x=True"]),
        (1, True, ["x=1"]),
        (None, "", ["x=None", "x=null"]),
        ("8", 8, ["x='8'", 'x="8"']),
        ("a=b, é", "a", ["x=a=b, é"]),
        ("", "a", ["x="]),
        (Kind.FAST, Kind.SLOW, ["x=FAST", "x=Kind.FAST", "x=1"]),
        (datetime.date(2026, 1, 2), datetime.date(2026, 2, 1), ["x=2026-01-02"]),
        (Path("runs/a"), Path("runs/b"), ["x=runs/a", "x=./runs/a/"]),
        ((64, 32), (64, 16), ["x=64,32", "x=[64, 32]", "x[1]=32", "x.1=32"]),
        (["a", "b"], ["a"], ["x=a,b", 'x=["a", "b"]', "x=[a, b]"]),
        ({"b": 1, "a": {"c": 2}}, {"a": {"c": 3}}, ["x.a.c=2", "c=2", 'x={"a":{"c":2},"b":1}']),
        ({1: "a"}, {1: "b"}, ["x[1]=a"]),
        (Config(Optimizer(0.1)), Config(Optimizer()), ["x.optimizer.learning_rate=.1"]),
        (DATABASE, DATABASE.replace("bob", "eve"), [f"x={DATABASE}"]),
        ({"password": SECRET}, {"password": "another-one"}, [f"password={SECRET}"]),
    ],
)
def test_a_value_is_found_as_people_type_it(store, value, other, conditions):
    cached = store.cached("call")(lambda x: 0)
    cached(value), cached(other)
    wanted = [cached.describe(value).key, store.publish("plain", {}, {"x": value}).key]
    store.publish("plain", {}, {"x": other})
    for condition in conditions:
        assert [ref.key for ref in Where([condition]).among(store.refs())] == wanted, condition


def test_a_file_is_found_by_a_path_with_its_content(store, here):  # noqa: F811
    cached = store.cached("f")(lambda corpus: 0)
    for name in "ab":
        Path(name).write_text(name)
        cached(casstore.File(name))
    (found,) = Where(["corpus=./b"]).among(store.refs())
    assert found.key == cached.describe(casstore.File("b")).key


def test_a_field_that_could_be_two_is_refused(store):
    store.publish("a", {}, {"first": {"lr": 1}, "second": {"lr": 2}})
    with pytest.raises(casstore.InvalidInput, match=r"first\.lr, second\.lr"):
        list(Where(["lr=1"]).among(store.refs()))


@pytest.mark.parametrize(
    ("values", "shown"),
    [
        ([{"a": {"b": 1, "c": 2}}, {"a": {"b": 1, "c": 3}}], [["a.c=2"], ["a.c=3"]]),
        ([{"a": 1}, {"a": 1, "b": 2}, None], [["a=1"], ["b=2", "a=1"], []]),
        ([{"a": None}, {"a": {"b": 1}}], [["a=None"], ["a={'b': 1}"]]),
        ([{"a": [1, 2]}, {"a": [1, 3]}], [["a=[1, 2]"], ["a=[1, 3]"]]),
        ([{"a": [0] * 20 + [n]} for n in (1, 2)], [["a[20]=1"], ["a[20]=2"]]),
        ([{"\x1b": n} for n in (1, 2)], [["\\x1b=1"], ["\\x1b=2"]]),
    ],
)
def test_the_innermost_fields_that_differ_are_shown(values, shown):
    texts = [casstore.describe(each).text if each else "null" for each in values]
    assert differing(texts) == shown


def test_commands_select_by_arguments(cli, store, trained):
    where = "--where", "learning_rate=1e-2", "--where", "threshold=0.7"
    assert len(cli.json("ls", *where[:2])) == 2
    assert Path(cli("path", "train", "result", *where)).read_bytes() == b"0.030 0.7"
    assert "threshold=0.5" in cli.error(2, "show", "train", *where[:2])
    assert "did you mean threshold" in cli.error(3, "show", "train", "--where", "treshold=1")
    assert "FIELD=VALUE" in cli.error(2, "rm", "train", "--where", "threshold>0.5")
    refusal = cli.error(3, "rm", "train", "--where", f"database={DATABASE}/other")
    assert "db.example/runs" in refusal and SECRET not in refusal
    assert cli.json("rm", "train", *where[2:])["removed"] == 2
    assert all('"threshold":{"$float":"0.5"}' in ref.text for ref in store.refs("train"))


def test_of_one_calls_results_the_newest_is_taken_also_from_a_mirror(cli, tmp_path):
    theirs = casstore.Store(tmp_path / "theirs", push_to=tmp_path / "m")
    theirs.cached("f")(lambda x: b"old")(1)
    theirs.cached("f")(lambda x: b"new")(1)
    done = cli.run("--mirror", "m", "cat", "f", "--where", "x=1")
    assert done.stdout == b"new" and b"this is the newest" in done.stderr


def test_listings_fit_80_columns_and_conceal_credentials(cli, trained):
    where = "--where", "learning_rate=0.01", "--where", "threshold=0.7"
    listed, shown, drawn = (
        cli.on_a_terminal(*words, columns=80)
        for words in (["ls"], ["show", "train", *where], ["lineage", "tokens", "--reverse"])
    )
    for lines in (listed, shown, drawn):
        assert all(len(line) <= 80 or "/" in line.split()[-1] for line in lines)  # but for paths
        assert SECRET not in "".join(lines)
    fields = "config.optimizer.learning_rate=0.01, threshold=0.7"
    assert fields in map(str.strip, listed) and "layers" not in "".join(listed)
    assert "width=8" in drawn[0] and any(fields in line for line in drawn)
    rows = {line.split()[0]: line.split(None, 1)[-1] for line in shown if line}
    assert (rows["outputs"], rows["files"]) == ("plot.txt", "words.txt")
    assert "scaled" in rows["code"] and "SCALE=3" in rows["values"]
    assert rows["variables"] == "STYLE (absent)" and ".effects" not in "".join(shown)


def test_a_map_shows_its_items_and_each_can_be_selected(cli, store):
    cached = store.cached(length)
    cached.map(texts := ["a", "bb", "ccc"])
    lines = cli("show", "length").splitlines()
    assert [(each.split()[0], each.split()[-1]) for each in lines[-4:]] == [
        ("ITEM", "RESULT"), ("0", "2"), ("1", "4"), ("2", "6"),
    ]  # fmt: skip
    assert "objects/" not in "".join(lines)
    ids = [store.get("length", cached.describe(text)).id for text in texts]
    assert [each["id"] for each in cli.json("show", "length")["items"]] == ids
    assert cli("cat", "length", "--where", "text=bb") == "4"
    assert cli.json("rm", "length", "--where", "text=bb", "--where", "times=2")["removed"] == 1
    assert [cached.explain(text).hit for text in texts] == [True, False, True]
