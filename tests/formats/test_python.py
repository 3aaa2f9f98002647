"""The standard library's values, and the user's own classes."""

import argparse
import collections
import dataclasses
import datetime
import enum
import pathlib
import types
import typing
import zoneinfo

import pydantic
import pytest
from hypothesis import strategies as st

import casstore

from .kit import cases, for_all
from .strict import assert_same

text = st.text(st.characters() | st.characters(categories=["Cs"]), max_size=4)
zones = st.sampled_from(
    [
        None,
        datetime.UTC,
        datetime.timezone(datetime.timedelta(minutes=-90), "odd"),
        zoneinfo.ZoneInfo("Europe/Paris"),
    ]
)
keys = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(allow_nan=False),
    text,
    st.binary(max_size=3),
    st.dates(),
    st.datetimes(timezones=zones),
    st.times(timezones=zones),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.fractions(),
    st.uuids(),
    st.builds(range, st.integers(-9, 9), st.integers(-9, 9)),
    st.builds(pathlib.PurePosixPath, text),
    st.builds(pathlib.PureWindowsPath, st.sampled_from(["C:\\a", "b/c"])),
)
leaves = keys | st.floats() | st.complex_numbers() | st.decimals() | st.slices(5)


def containers(inner):
    lists, dicts = st.lists(inner, max_size=3), st.dictionaries(keys, inner, max_size=3)
    fields = st.dictionaries(st.sampled_from("abc"), inner)
    return st.one_of(
        lists,
        lists.map(tuple),
        lists.map(lambda items: items * 20),
        st.builds(collections.deque, lists, st.none() | st.integers(0, 3)),
        dicts,
        dicts.map(collections.OrderedDict),
        st.builds(collections.defaultdict, st.sampled_from([None, list, int]), dicts),
        st.lists(keys, max_size=4).map(collections.Counter),
        st.sets(keys, max_size=3),
        st.frozensets(keys, max_size=3),
        fields.map(lambda each: types.SimpleNamespace(**each)),
        fields.map(lambda each: argparse.Namespace(**each)),
    )


values = st.recursive(leaves, containers, max_leaves=5)


@for_all(values, examples=80)
def test_a_value_comes_back_the_same(trips, value):
    trips.check(value, member=False)


@for_all(values, examples=40)
def test_a_member_that_is_not_json_comes_back_the_same(trips, value):
    value = collections.deque([value])
    assert_same(trips.as_member(value), value)


@for_all(values, values, examples=40)
def test_different_values_have_different_keys(trips, one, other):
    trips.check_keys(one, other)


@cases(
    path=pathlib.Path("no/such/file"),
    bytearray=bytearray(b"ab"),
    not_finite=[float("nan"), float("inf"), -0.0],
    long_integer=[2**200],
)
def test_a_rare_result_comes_back_the_same(trips, value):
    trips.check(value, member=False)


def test_values_that_python_calls_equal_have_different_keys(trips):
    pairs = {"a": 1, "b": 2}
    trips.check_all_differ(
        *(0, 0.0, -0.0, False, [1], (1,), collections.deque([1]), {1}, frozenset([1])),
        *(kind(pairs) for kind in (dict, collections.Counter, collections.OrderedDict)),
        *(collections.defaultdict(kind, pairs) for kind in (int, list)),
        *(slice(1), slice(0, 1), slice(0, 1, 1), range(1), {"b": 2, "a": 1}),
    )


class Colour(enum.Enum):
    RED = 1


class Span(typing.NamedTuple):
    start: int
    label: object


class Turn(pydantic.BaseModel, extra="allow"):
    role: str = "user"
    span: Span | None = None


@dataclasses.dataclass
class Chat:
    turns: list[Turn]
    colour: Colour


@for_all(st.lists(st.builds(Turn, span=st.builds(Span, label=keys), more=keys), max_size=3))
def test_the_classes_that_an_annotation_names_come_back_the_same(trips, turns):
    chat = Chat(turns * 20, Colour.RED)

    @trips.store.cached(ignore=["box"])
    def relay(key, box) -> Chat:
        return box.pop()

    relay(key := trips.key(chat), [chat])
    assert_same(relay(key, []), chat)


@cases(
    factory=collections.defaultdict(lambda: 0),
    subclass=type("Tagged", (set,), {})(),
    address=types.SimpleNamespace(__array_interface__={}),
)
def test_what_would_not_come_back_is_refused_with_its_value(trips, value):
    with pytest.raises(casstore.InvalidInput) as caught:
        trips.as_result(value)
    assert caught.value.result is value
