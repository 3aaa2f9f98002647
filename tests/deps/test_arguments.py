"""Two arguments that a function could tell apart never share a result."""

import argparse
import collections
import copy
import dataclasses
import datetime
import enum
import functools
import gzip
import io
import os
import random
import re
import typing
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pydantic
import pytest
from hypothesis import given
from hypothesis import strategies as st

import casstore
from casstore import File, InvalidInput


def show(value):
    return repr(value)


@pytest.fixture
def key(store):
    function = store.cached(show)
    return lambda value: function.describe(value).key


class Plain:
    def __init__(self, hidden):
        self._hidden = hidden


class Bag:
    def __init__(self, **attributes):
        vars(self).update(attributes)


class Tagged(list):
    __init__ = Bag.__init__


class Reopened:
    def __init__(self):
        self.handle, self.address = "open", "here"

    def __getstate__(self):
        return {"address": self.address}

    def __setstate__(self, state):
        vars(self).update(state, handle="open")


class Lazy:
    low = functools.cached_property(lambda self: 1)
    high = functools.cached_property(lambda self: 2)


@dataclasses.dataclass
class Sizes:
    width: int
    depth: int


class Open(pydantic.BaseModel, extra="allow"):
    pass


def in_both_orders(kind, **more):
    return lambda: (kind(a=1, b=2, **more), kind(b=2, a=1, **more))


class Slotted:
    __slots__ = ("size",)

    def __init__(self, size):
        self.size = size


class Model(pydantic.BaseModel):
    size: int = 1
    _hidden: int = 0

    def hiding(self, value):
        self._hidden = value
        return self


class Text(str):
    pass


class Colour(enum.StrEnum):
    RED = "red"


def one():
    @dataclasses.dataclass
    class Config:
        size: int = 1

    return Config()


def other():
    @dataclasses.dataclass
    class Config:
        size: int = 1

    return Config()


def adder(n):
    return lambda x: x + n


def zoned(hours):
    zone = datetime.timezone(datetime.timedelta(hours=hours))
    return datetime.datetime(2020, 1, 1, 12 + hours, tzinfo=zone)


def cyclic(n):
    (items := [n]).append(items)
    return items


Point = collections.namedtuple("Point", "x y")

PAIRS = {
    "dict order": lambda: ({"a": 1, "b": 2}, {"b": 2, "a": 1}),
    "a namespace's order": in_both_orders(SimpleNamespace),
    "parsed arguments' order": in_both_orders(argparse.Namespace),
    "an object's order": in_both_orders(Bag),
    "the order of a list's attributes": in_both_orders(Tagged),
    "a model's extras' order": in_both_orders(Open),
    "order beside an attribute called so": in_both_orders(Bag, **{"@order": 1}),
    "an attribute called so": lambda: (Bag(b=1, a=1, **{"@order": n}) for n in (1, 2)),
    "tuple and list": lambda: ((1, 2), [1, 2]),
    "named tuple and tuple": lambda: (Point(1, 2), (1, 2)),
    "set and frozenset": lambda: ({1}, frozenset({1})),
    "ordered dict and dict": lambda: (collections.OrderedDict(a=1), {"a": 1}),
    "default factories": lambda: (collections.defaultdict(int), collections.defaultdict(list)),
    "namespace and dict": lambda: (argparse.Namespace(a=1), {"a": 1}),
    "two kinds of namespace": lambda: (argparse.Namespace(a=1), SimpleNamespace(a=1)),
    "path and string": lambda: (Path("a"), "a"),
    "string and its subclass": lambda: (Text("a"), "a"),
    "enum and its value": lambda: (Colour.RED, "red"),
    "numpy and Python integers": lambda: (np.int8(3), 3),
    "bytes and bytearray": lambda: (b"a", bytearray(b"a")),
    "one moment in two zones": lambda: (zoned(0), zoned(1)),
    "folds": lambda: (datetime.time(1), datetime.time(1, fold=1)),
    "views of one memory": lambda: (memoryview(b"abcd"), memoryview(b"abcd").cast("i")),
    "huge integers": lambda: (1 << 10**5, 2 << 10**5),
    "flags of a pattern": lambda: (re.compile("a"), re.compile("a", re.IGNORECASE)),
    "private state": lambda: (Plain(1), Plain(2)),
    "slots": lambda: (Slotted(1), Slotted(2)),
    "a model's private state": lambda: (Model().hiding(1), Model().hiding(2)),
    "a model's given fields": lambda: (Model(), Model(size=1)),
    "classes of one short name": lambda: (one(), other()),
    "classes": lambda: (Plain, Slotted),
    "builtins": lambda: (str.lower, str.upper),
    "ufuncs": lambda: (np.sin, np.cos),
    "lambdas on one line": lambda: (lambda x: x + 1, lambda x: x + 2),
    "closures": lambda: (adder(1), adder(2)),
    "partials": lambda: (functools.partial(adder, 1), functools.partial(adder, 2)),
    "bound methods": lambda: ("a".join, "b".join),
    "cycles": lambda: (cyclic(1), cyclic(2)),
    "long lists": lambda: ([1] * 5000, [1] * 4999 + [True]),
}


@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_arguments_that_differ_have_keys_that_differ(key, pair):
    first, again = ([key(each) for each in pair()] for _ in range(2))
    assert first[0] != first[1]
    assert first == again


def test_order_does_not_count_for_declared_or_ignored_fields(store, key):
    assert key(Sizes(width=1, depth=2)) == key(Sizes(depth=2, width=1))
    ignoring = store.cached(show, ignore=["value.b"])
    assert len({ignoring.describe(each).key for each in in_both_orders(Bag)()}) == 1


def test_order_does_not_count_where_copying_or_reading_changes_it(key):
    original, first, second = Reopened(), Lazy(), Lazy()
    assert (first.low, first.high) == (second.high, second.low)[::-1]
    for one, same in [(original, copy.copy(original)), (first, second)]:
        assert list(vars(one)) != list(vars(same))
        assert key(one) == key(same)


@pytest.mark.parametrize("kind", [dict, argparse.Namespace])
def test_order_is_blamed_only_when_it_changed(store, kind):
    function = store.cached(show)
    function(kind(b=1, a=2, é=0))

    def blamed(**fields):
        return list(map(str, function.explain(kind(**fields, é=0)).nearest[0].differences))

    assert blamed(a=2, b=1) == ["value: a now comes before b"]
    assert blamed(b=1, c=3, a=2) == ["value.c: (absent) → 3"]


VALUES = st.recursive(
    st.none() | st.booleans() | st.integers(-1, 1) | st.sampled_from([1.0, "", "a", "$set", b"a"]),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.lists(inner, max_size=2).map(tuple)
        | st.dictionaries(st.sampled_from(["a", "b", "@order", "$tuple", 1]), inner, max_size=2)
    ),
    max_leaves=4,
)


@given(st.lists(VALUES, min_size=10, max_size=20))
def test_keys_are_equal_exactly_when_the_values_print_alike(tmp_path_factory, values):
    function = casstore.Store(tmp_path_factory.getbasetemp() / "keys").cached(show)
    pairs = {(repr(value), function.describe(value).key) for value in values}
    assert len(pairs) == len({text for text, _ in pairs}) == len({key for _, key in pairs})


@pytest.mark.parametrize("value", [iter([1]), random.Random(0), np.random.default_rng(0)])
def test_what_a_call_would_use_up_is_refused_by_name(store, value):
    with pytest.raises(InvalidInput, match="the argument value of show"):
        store.cached(show)(value)


def test_an_argument_that_names_a_file_stands_for_its_content(store, here):
    @dataclasses.dataclass
    class Job:
        source: File

    class Fields(typing.TypedDict):
        source: File

    @store.cached
    def read(weights: dict[File, list[int]], pair: tuple[File, str], job: Job, fields: Fields):
        return 0

    arguments = {"a": [1]}, ("b", "no such file"), Job("c"), {"source": "d"}
    for name in "abcd":
        Path(name).write_text("old")
    for name in "abcd":
        read(*arguments)
        assert read.explain(*arguments).hit
        Path(name).write_text("newer")
        assert not read.explain(*arguments).hit


def test_a_files_name_counts_only_if_the_function_uses_it(store, here):
    @store.cached
    def content(file: File):
        return Path(file).read_text()

    @store.cached
    def name(file: File):
        return Path(file).stem

    @store.cached
    def path(file: File):
        return str(file)

    Path("in").mkdir()
    for each in ("a.txt", "b.txt", "in/a.txt"):
        Path(each).write_text("same")
    assert (content("a.txt"), name("a.txt"), path("a.txt")) == ("same", "a", "a.txt")
    assert content.explain("b.txt").hit
    assert name.explain("in/a.txt").hit
    assert (name("b.txt"), path("in/a.txt")) == ("b", "in/a.txt")


def test_a_folder_that_gained_files_says_how_many(store, here):
    @store.cached
    def size(corpus: File):
        return len(list(Path(corpus).iterdir()))

    Path("corpus").mkdir()
    size("corpus")
    for number in range(5):
        Path(f"corpus/{number}").touch()
    assert "corpus: 5 files added" in str(size.explain("corpus"))


@pytest.mark.parametrize("is_closed", [True, False])
@pytest.mark.parametrize("opener", [open, gzip.open])
def test_a_file_that_cannot_be_read_stands_for_its_name(store, tmp_path, opener, is_closed):
    @store.cached
    def size(upload):
        return os.path.getsize(upload[0].name), os.path.basename(upload[0].name)

    for name in ("first", "second", "first"):
        with opener(tmp_path / name, "wb") as file:
            file.close() if is_closed else file.flush()
            assert size([file])[1] == name


def test_a_private_generator_or_a_closed_buffer_is_refused(store):
    @dataclasses.dataclass
    class Config:
        name: str

    config, buffer = Config("x"), io.BytesIO()
    config._rng = np.random.default_rng(1)
    buffer.close()
    for value in (config, buffer):
        with pytest.raises(InvalidInput, match="the argument value"):
            store.cached("draw")(lambda value: 1)(value)
