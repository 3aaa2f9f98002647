import numpy as np
import pandas as pd
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from .kit import for_all, library

xr = library("xarray")

LABELS = [
    [3, 1],
    ["a", "bc"],
    np.float32([0.5, 1]),
    pd.date_range("2025-01-01", periods=2),
    pd.date_range("2025-01-01", periods=2, tz="Asia/Tokyo"),
    pd.CategoricalIndex(["b", "a"]),
    pd.interval_range(0, 2),
    pd.RangeIndex(2),
]
attrs = st.dictionaries(st.text(max_size=2), st.integers() | st.just(np.arange(2)), max_size=1)
arrays = st.builds(
    lambda items, labels, name, attrs: xr.DataArray(items, {"x": labels}, ("x", "y"), name, attrs),
    npst.arrays(st.sampled_from(["?", "i2", "f8", "U2"]), (2, 2)),
    st.sampled_from(LABELS),
    st.none() | st.sampled_from("ab"),
    attrs,
)


def with_encoding(array):
    array = array.copy()
    array.encoding = array.x.encoding = {"dtype": np.dtype("i2"), "chunksizes": (1, 2)}
    return array


SHAPES = [
    lambda array: array,
    lambda array: array.T,
    lambda array: array[0, 0],
    lambda array: array.x,
    lambda array: array.stack(z=("x", "y")),
    lambda array: array.assign_coords(depth=("y", [1.5, 2.5], {"unit": "m"})),
    lambda array: xr.Dataset({"b": array, "a": array[:, 0]}, attrs={"by": (1, 2)}),
    lambda array: array.drop_indexes("x"),
    lambda array: array.assign_coords(depth=("y", [1, 2])).set_xindex("depth"),
    with_encoding,
]


@for_all(arrays, st.sampled_from(SHAPES), examples=30)
def test_a_value_comes_back_the_same(trips, array, shape):
    trips.check(shape(array))


@for_all(arrays, arrays, examples=15)
def test_a_key_follows_the_value_and_not_its_layout(trips, one, other):
    trips.check_keys(one, other)
    trips.check_all_differ(one, one.rename(y="z"), one.assign_attrs(unit="m"), one.drop_vars("x"))
    trips.check_one_key(one, one.copy(data=np.asfortranarray(one.values)))
