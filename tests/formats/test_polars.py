import datetime
import decimal
from contextlib import suppress

import pytest
from hypothesis import strategies as st

import casstore

from .kit import for_all, library

pl = library("polars")

text, small = st.text(max_size=14), st.integers(-9, 9)
kinds = st.sampled_from(
    [
        (pl.Null, st.none()),
        (pl.Boolean, st.booleans()),
        (pl.Int8, small),
        (pl.Int128, small),
        (pl.Float64, st.floats()),
        (pl.String, text),
        (pl.Binary, st.binary(max_size=2)),
        (pl.Categorical, text),
        (pl.Enum(["b", "a"]), st.sampled_from("ab")),
        (pl.Date, st.dates()),
        (pl.Time, st.times()),
        (pl.Datetime("ms", "Asia/Tokyo"), small),
        (pl.Duration("us"), small.map(datetime.timedelta)),
        (pl.Decimal(5, 2), small.map(decimal.Decimal)),
        (pl.List(pl.String), st.lists(text, max_size=2)),
        (pl.Array(pl.Int8, 2), st.lists(small, min_size=2, max_size=2)),
        (pl.Struct({"a": pl.Int8}), st.fixed_dictionaries({"a": st.none() | small})),
    ]
)


def series_of(pair):
    items = st.lists(st.none() | pair[1], max_size=4)
    return st.builds(pl.Series, st.sampled_from(["", "a"]), items, st.just(pair[0]))


series = kinds.flatmap(series_of)


@for_all(series, st.booleans(), examples=50)
def test_a_series_or_a_frame_comes_back_the_same(trips, column, as_frame):
    trips.check(column.to_frame() if as_frame else column)


@for_all(series, st.integers(0, 4), examples=40)
def test_chunks_are_no_part_of_a_key(trips, column, cut):
    chunked = pl.concat([column[:cut], column[cut:], column], rechunk=False)[: len(column)]
    trips.check_one_key(column.to_frame(), chunked.to_frame())


@for_all(kinds.flatmap(lambda pair: st.tuples(series_of(pair), series_of(pair))))
def test_different_series_have_different_keys(trips, pair):
    trips.check_keys(*pair)


def test_a_column_of_objects_and_a_lazy_frame_are_refused(trips):
    with pytest.raises(casstore.InvalidInput, match="Python objects"):
        trips.as_result(pl.Series([object()], dtype=pl.Object))
    with suppress(casstore.InvalidInput):
        trips.check_all_differ(*(pl.Series([{n}], dtype=pl.Object) for n in (1, 2)))
    with pytest.raises(casstore.InvalidInput, match="has not read its data"):
        trips.key(pl.LazyFrame({"a": [1]}))
