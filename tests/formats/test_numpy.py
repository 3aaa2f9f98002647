"""The numpy values that are more than a plain array."""

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from .kit import cases, for_all

StringDType = getattr(np.dtypes, "StringDType", None)  # from numpy 2 on
shapes = npst.array_shapes(min_dims=0, min_side=0, max_side=3)
plain = npst.arrays(npst.scalar_dtypes() | npst.unicode_string_dtypes(max_len=3), shapes)
cells = st.none() | st.integers() | st.text(max_size=2) | st.lists(st.floats(), max_size=2)


@st.composite
def masked(draw):
    data = draw(plain)
    mask = draw(st.just(np.ma.nomask) | npst.arrays(bool, data.shape))
    return np.ma.MaskedArray(data, mask, hard_mask=draw(st.booleans()))


values = st.one_of(
    plain,
    plain.map(np.transpose),
    masked(),
    npst.scalar_dtypes().flatmap(npst.from_dtype),
    npst.scalar_dtypes(),
    st.lists(cells, max_size=3).map(lambda items: np.fromiter(items, object, len(items))),
    st.lists(st.text(max_size=20), max_size=3).map(
        lambda items: np.array(items, "T" if StringDType else "U")
    ),
)


@for_all(values, examples=60)
def test_a_value_comes_back_the_same(trips, value):
    trips.check(value, member=not isinstance(value, np.generic))  # such a member is JSON


@for_all(values, values)
def test_different_values_have_different_keys(trips, one, other):
    trips.check_keys(one, other)


def rare_strings():
    return {
        "missing": np.array([["a", None]], StringDType(na_object=None)),
        "not_a_number": np.array(["a", np.nan], StringDType(na_object=np.nan)),
        "strict": np.array(["a"], StringDType(coerce=False)),
    }


@cases(
    **(rare_strings() if StringDType else {}),
    records=np.rec.fromrecords([(1, "a")], names="n,s"),
    matrix=np.ones((1, 2)).view(np.matrix),
    fill=np.ma.MaskedArray(np.int8([1, 2]), [0, 1], fill_value=7),
    masked_objects=np.ma.MaskedArray(np.array([1, "a"], object), [0, 1], fill_value=0),
    masked_records=np.ma.MaskedArray(np.zeros(2, "i4,f8"), [(0, 1), (1, 0)]),
    ragged=[np.arange(n) for n in range(50)],
)
def test_a_rare_value_comes_back_the_same(trips, value):
    trips.check(value)


@for_all(plain)
def test_the_layout_of_an_array_is_no_part_of_its_key(trips, array):
    strided = np.stack([array, array], -1, dtype=array.dtype)[..., 0]
    trips.check_one_key(array, array.copy("F"), strided)


def test_the_same_bytes_with_another_meaning_have_another_key(trips):
    zeros = np.zeros(4, "i8")
    trips.check_all_differ(
        *(zeros, zeros.view("u8"), zeros.view("M8[s]"), zeros.reshape(2, 2), zeros.astype(object)),
        *(np.ma.MaskedArray(zeros, mask) for mask in ([0, 0, 0, 0], [1, 0, 0, 0])),
        *(0, np.int64(0), np.int32(0), np.array(0), np.longdouble(0), np.str_("a"), "a"),
    )
