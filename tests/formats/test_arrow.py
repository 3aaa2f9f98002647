"""pyarrow's tables, batches, arrays and schemas."""

import decimal

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import strategies as st

import casstore

from .kit import cases, for_all

HAS_VIEWS = hasattr(pa, "string_view")  # from pyarrow 16 on
text, small = st.text(max_size=14), st.integers(-9, 9)
flat = st.sampled_from(
    [
        (pa.null(), st.none()),
        (pa.bool_(), st.booleans()),
        (pa.int8(), small),
        (pa.uint64(), st.integers(0, 2**64 - 1)),
        (pa.float64(), st.floats()),
        (pa.string(), text),
        (pa.large_string(), text),
        *([(pa.string_view(), text)] if HAS_VIEWS else []),
        (pa.binary(2), st.binary(min_size=2, max_size=2)),
        (pa.decimal128(5, 2), small.map(decimal.Decimal)),
        (pa.date32(), st.dates()),
        (pa.timestamp("us", "Asia/Tokyo"), small),
        (pa.duration("s"), small),
    ]
)


def nested(inner):
    def around(pair):
        kind, item = pair[0], st.none() | pair[1]
        items = st.lists(item, max_size=2)
        return st.sampled_from(
            [
                (pa.list_(kind), items),
                (pa.large_list(kind), items),
                *([(pa.list_view(kind), items)] if HAS_VIEWS else []),
                (pa.list_(kind, 2), st.lists(item, min_size=2, max_size=2)),
                (pa.struct({"a": kind}), st.fixed_dictionaries({"a": item})),
                (pa.map_(pa.int8(), kind), st.lists(st.tuples(small, item), max_size=2)),
            ]
        )

    return inner.flatmap(around)


kinds = flat | nested(flat) | nested(nested(flat))


def arrays_of(pair):
    return st.lists(st.none() | pair[1], max_size=4).map(lambda items: pa.array(items, pair[0]))


arrays = kinds.flatmap(arrays_of)
shapes = st.sampled_from(
    [
        lambda array: array,
        lambda array: array[1:],
        lambda array: pa.chunked_array([array[:1], array[1:]]),
        lambda array: pa.table({"a": array}, metadata={"by": "é"}),
        lambda array: pa.record_batch([array[1:]], ["a"]),
        lambda array: pa.schema({"a": array.type}),
    ]
)
CHOICES = pa.array([0, 1, 0], pa.int8())
RARE = {
    "dictionary": pa.array(["b", None, "a"]).dictionary_encode(),
    "sparse": pa.UnionArray.from_sparse(CHOICES, [pa.array([1, 2, 3]), pa.array(["a", "b", "c"])]),
    "dense": pa.UnionArray.from_dense(
        CHOICES, pa.array([0, 0, 1], pa.int32()), [pa.array([1, 2]), pa.array(["a"])]
    ),
    "map_of_nulls": pa.array([[("a", None)] * 5, [], None], pa.map_(pa.string(), pa.null())),
    "nested_nulls": pa.array([[{"a": "b", "c": None}] * 5, [], None]),
    "runs": pa.RunEndEncodedArray.from_arrays([2, 3], ["a", None]),
    "extension": pa.FixedShapeTensorArray.from_numpy_ndarray(np.arange(12).reshape(3, 2, 2)),
    "time_of_day": pa.array([[1], None, [2]], pa.list_(pa.int64())).view(pa.list_(pa.date64())),
}


@for_all(arrays, shapes, examples=60)
def test_a_value_comes_back_the_same(trips, array, shape):
    trips.check(shape(array))


@cases(**RARE)
def test_an_array_of_a_rare_type_comes_back_the_same_and_is_keyed_by_its_items(trips, value):
    for each in (value, value[1:], value[:0]):
        trips.check(each)
    trips.check_all_differ(value[:2], value[1:])
    trips.check_one_key(*map(pa.chunked_array, ([value], [value[:1], value[1:]])))


@for_all(arrays, st.integers(0, 4), examples=60)
def test_chunks_and_offsets_are_no_part_of_a_key(trips, array, cut):
    shifted = pa.concat_arrays([array, array])[len(array) :]
    layouts = [array], [shifted], [array[:cut], array[cut:]]
    trips.check_one_key(*(pa.table({"a": pa.chunked_array(each)}) for each in layouts))


@for_all(kinds.flatmap(lambda pair: st.tuples(arrays_of(pair), arrays_of(pair))), examples=60)
def test_different_arrays_of_one_type_have_different_keys(trips, pair):
    trips.check_keys(*pair)


def test_small_differences_give_different_keys(trips):
    ones = [pa.array([1], pa.int8()), pa.array([1], pa.int16())]
    trips.check_all_differ(
        *map(pa.array, (["ab", ""], ["a", "b"], ["ab", None], [0.0], [-0.0], [[1], []], [[], [1]])),
        *(pa.table({"a": [{"x" * 200 + end: 1}]}) for end in "ab"),
        *(pa.table({"a": [1]}, metadata={"x": "x" * 200 + end}) for end in "ab"),
        *(pa.UnionArray.from_sparse(pa.array([code], pa.int8()), ones) for code in (0, 1)),
    )


def test_a_table_with_another_zero_is_a_conflict(store):
    store.publish("a", {"t": pa.table({"x": [0.0]})})
    with pytest.raises(casstore.Conflict):
        store.publish("a", {"t": pa.table({"x": [-0.0]})})
