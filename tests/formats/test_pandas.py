"""Frames, series, indexes and scalars. `make test-pandas` runs these on pandas 2."""

import datetime
import decimal
import os

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import strategies as st

import casstore

from .kit import cases, for_all
from .strict import assert_same

ROWS = 3
text, small = st.text(max_size=3), st.integers(-2, 2)
large = st.integers(-(2**63) + 1, 2**63 - 1)
days = st.datetimes(datetime.datetime(1990, 1, 1), datetime.datetime(2030, 1, 1))
messages = st.lists(
    st.dictionaries(st.sampled_from(["role", "tool"]), st.none() | text), max_size=2
)
CELLS = [text, large, st.floats(), st.booleans(), st.dates(), days, messages, st.binary(max_size=2)]


def column(dtype, items, *, holes=True):
    cells = st.lists(st.none() | items if holes else items, min_size=ROWS, max_size=ROWS)
    return cells.map(lambda each: pd.Series(each, dtype=dtype))


times = column("M8[us]", days)
labels = st.one_of(
    column("int64", large, holes=False),
    column("uint8", st.integers(0, 255), holes=False),
    column("bool", st.booleans(), holes=False),
    column("float64", st.floats()),
    column("float32", st.floats(width=32)),
    column("Int64", large),
    column("Float64", st.floats()),
    column("boolean", st.booleans()),
    *(column(dtype, text) for dtype in (None, "string[python]", "string[pyarrow]", "category")),
    column("m8[s]", small),
    times,
    times.map(lambda each: each.dt.tz_localize("UTC").dt.tz_convert("Europe/Paris")),
    times.map(lambda each: each.dt.to_period("M")),
    column("float64", small).map(lambda each: pd.cut(each, [-2, 0, 2])),
    column("int64[pyarrow]", large),
)
columns = st.one_of(
    labels,
    st.sampled_from([*CELLS, st.one_of(CELLS)]).flatmap(lambda cells: column(object, cells)),
    column("Sparse[float64]", small),
    column("complex128", st.complex_numbers(), holes=False),
    column(pd.ArrowDtype(pa.list_(pa.string())), st.lists(text, max_size=2)),
)
names = st.none() | text | small | st.tuples(text, small)
indexes = st.one_of(
    st.sampled_from(
        [
            pd.RangeIndex(ROWS),
            pd.RangeIndex(9, 0, -3, name="down"),
            pd.date_range("2025-03-29", periods=ROWS, tz="Europe/Paris"),
            pd.timedelta_range(0, periods=ROWS, freq="2h"),
            pd.interval_range(0, ROWS),
        ]
    ),
    st.builds(lambda each, name: pd.Index(each, name=name), labels, names),
    st.lists(labels, min_size=2, max_size=2).map(pd.MultiIndex.from_arrays),
)
attrs = st.dictionaries(text | small, text | st.tuples(small) | small.map(np.int64), max_size=1)


@st.composite
def frames(draw):
    parts = draw(st.lists(columns, max_size=ROWS))
    frame = pd.DataFrame(dict(enumerate(parts)), pd.RangeIndex(ROWS))
    frame.columns = draw(st.just(pd.Index(["a", "b", "c"])) | indexes)[: len(parts)]
    frame.index, frame.attrs = draw(indexes), draw(attrs)
    return frame.iloc[draw(st.sampled_from([slice(None), slice(1, None), slice(0)]))]


series = st.builds(lambda each, name, at: each.rename(name).set_axis(at), columns, names, indexes)


if wanted := os.environ.get("CASSTORE_TEST_PANDAS"):
    assert pd.__version__ == wanted, "another pandas was imported"


@for_all(frames(), examples=40)
def test_a_frame_comes_back_the_same(trips, frame):
    trips.check(frame)


@for_all(columns, examples=40)
def test_a_frame_of_one_column_comes_back_the_same(trips, cells):
    """Its plain labels make Arrow likelier to be chosen for it."""
    trips.check(cells.to_frame("a"))


@for_all(series | indexes)
def test_a_series_or_an_index_comes_back_the_same(trips, value):
    trips.check(value)


@for_all(columns, columns)
def test_different_frames_have_different_keys(trips, one, other):
    trips.check_keys(one.to_frame("a"), other.to_frame("a"))
    trips.check_keys(one.to_frame("a"), one.take([1, 0, 2]).set_axis(one.index).to_frame("a"))


@for_all(columns, st.integers(1, ROWS - 1))
def test_an_equal_frame_in_other_chunks_has_one_key_and_is_no_conflict(trips, cells, cut):
    frame = cells.to_frame("a")
    array = cells.array
    joined = type(array)._concat_same_type([array[:cut], array[cut:], array])[:ROWS]
    other = pd.Series(joined, dtype=cells.dtype).to_frame("a")
    assert_same(other, frame)
    trips.check_one_key(frame, other)
    name = f"equal-{trips.key(frame)}"
    assert trips.store.publish(name, {"t": frame}).id == trips.store.publish(name, {"t": other}).id


def objects(*cells):
    return pd.DataFrame({"c": pd.Series(cells, dtype=object)})


def noted(**attrs):
    frame = pd.DataFrame({"v": [1]})
    frame.attrs = attrs
    return frame


def pivot(labels):
    return pd.crosstab(pd.Series([1, 2]), pd.Series(labels))


def backed(array):
    return pa.table({"a": array}).to_pandas(types_mapper=pd.ArrowDtype)


MORNING = datetime.datetime(2025, 1, 1, 9)
NUMBERS = pd.DataFrame(np.arange(12.0).reshape(4, 3), columns=["a", "b", "c"])
EVERYDAY = {
    "cut": pd.DataFrame({"bin": pd.cut([1, 5], [0, 2, 9])}),
    "pivot_on_categories": pivot(pd.Categorical(["a", "b"])),
    "pivot_on_dates": pivot([datetime.date(2025, 1, day) for day in (1, 2)]),
    "pivot_on_months": pivot(pd.period_range("2025-01", periods=2, freq="M")),
    "reset_pivot": pd.DataFrame([[1, 2]], columns=pd.Index([("id", ""), ("sum", 2024)])),
    "arrow_lists": backed([[1, 2]]),
    "arrow_fixed_binary": backed(pa.array([b"ab"], pa.binary(2))),
    "dicts": objects({"x": 1}, {"y": 2}),
    "chat": objects([{"role": "user"}, {"role": "bot", "tool": "add"}]),
    "list_with_none": objects([2**53 + 1, None]),
    "none_among_strings": objects("x", None, np.nan, pd.NA),
    "arrays": objects(np.arange(2), np.arange(3)),
    "decimals": objects(decimal.Decimal("1.0"), decimal.Decimal("1.00")),
    "naive_and_zoned": objects(MORNING, MORNING.replace(tzinfo=datetime.UTC)),
    "folded": objects(MORNING.replace(fold=1)),
    "attrs": noted(labels={0: "cat"}, rows=np.int64(1)),
    "nullable_index": pd.DataFrame({"v": [1, 2]}, pd.Index([2**53 + 1, None], "Int64")),
    "zoned_categories": pd.DataFrame({"v": pd.Categorical([pd.Timestamp(0, tz="Asia/Tokyo")])}),
    "no_columns": pd.DataFrame(index=range(3)),
    "no_rows": pd.DataFrame({"c": pd.Categorical([], ["a"])}),
    "empty": pd.DataFrame(),
    "same_labels": NUMBERS.set_axis(["a", "a", "b"], axis=1),
    "no_duplicates": NUMBERS.set_flags(allows_duplicate_labels=False),
    "numbers": NUMBERS,
    "numbered": pd.DataFrame(np.eye(3)),
    "integer_labels": pd.DataFrame(np.eye(3), columns=pd.Index(np.arange(3))),
    "product": pd.MultiIndex.from_product([range(2), ["a", None]]),
    "every_other_row": NUMBERS[::2],
    "grouped": NUMBERS.groupby("a").agg(["sum", "max"]),
    "described": NUMBERS.describe(),
    "dtypes": NUMBERS.dtypes,
    "array": pd.array([1, None]),
    "scalars": [
        pd.NA,
        pd.NaT,
        pd.Timestamp(1, tz="Asia/Tokyo"),
        pd.Timedelta(1),
        pd.Period("2025"),
    ],
    "interval": pd.Interval(0, 1.5, "both"),
}


@cases(**EVERYDAY)
def test_an_everyday_value_comes_back_the_same(trips, value):
    trips.check(value)


class Track(pd.DataFrame):
    _metadata = ["unit"]  # noqa: RUF012


def track(unit):
    made = Track({"v": [1]})
    made.unit = unit
    return made


def test_a_subclass_is_refused(trips):
    for trip in (trips.as_member, trips.as_result):
        with pytest.raises(casstore.InvalidInput, match="Track"):
            trip(track("km"))


def test_frames_that_arrow_would_confuse_have_different_keys(trips):
    trips.check_all_differ(
        *EVERYDAY.values(),
        *(objects([{"x": 1}, {"y": 2}]), objects([{"x": 1, "y": None}, {"y": 2}])),
        *(objects("x", None), objects("x", np.nan), objects([1]), objects((1,))),
        *(noted(), noted(labels={0: "cat"}), noted(labels={"0": "cat"}), track("km"), track("mi")),
    )


def test_how_a_frame_was_made_is_no_part_of_its_key(trips):
    words = pd.DataFrame({"word": ["aa", "b", "ccc", "d"]})
    hidden = pd.DataFrame({"n": pd.array([1, 5])})
    hidden.loc[1, "n"] = pd.NA
    repeated = pd.DataFrame({"n": [4, 4, 7]})
    for pair in [
        (pd.concat([words[:2], words[2:]], ignore_index=True), words),
        (words.head(2), pd.DataFrame({"word": ["aa", "b"]})),
        (hidden, pd.DataFrame({"n": pd.array([1, None])})),
        (repeated.drop_duplicates(ignore_index=True), pd.DataFrame({"n": [4, 7]})),
        (pd.DataFrame({name: NUMBERS[name].tolist() for name in NUMBERS}), NUMBERS),
    ]:
        trips.check_one_key(*pair)


def test_another_frame_is_a_conflict(store):
    store.publish("a", {"t": objects("x", None)})
    with pytest.raises(casstore.Conflict):
        store.publish("a", {"t": objects("x", np.nan)})
