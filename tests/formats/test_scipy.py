import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as npst

from .kit import cases, for_all, library

sparse = library("scipy.sparse")

KINDS = [
    getattr(sparse, f"{layout}_{family}")
    for layout in ("csr", "csc", "bsr", "coo", "dia", "lil", "dok")
    for family in ("array", "matrix")
]
dense = npst.arrays(
    st.sampled_from(["?", "i1", "u8", "f4", "c16"]),
    npst.array_shapes(min_dims=2, max_dims=2, max_side=4),
)
matrices = st.builds(lambda kind, items: kind(items), st.sampled_from(KINDS), dense)
UNSORTED = sparse.csr_array(([1.0, 2.0, 0.0], np.int64([2, 0, 0]), np.int64([0, 3])), (1, 3))


@for_all(matrices, examples=50)
def test_a_matrix_comes_back_the_same(trips, matrix):
    trips.check(matrix)


@cases(
    unsorted=UNSORTED,
    vector=sparse.coo_array([0, 1]),
    no_rows=sparse.csr_array((0, 3)),
    wide=sparse.coo_array(([1], ([0], [2**40])), (1, 2**41)),
)
def test_a_rare_matrix_comes_back_with_its_entries(trips, value):
    copy = trips.as_result(value)
    assert repr(copy) == repr(value) and trips.key(copy) == trips.key(value)
    assert str(copy) == str(value)


@for_all(matrices, matrices)
def test_different_matrices_have_different_keys(trips, one, other):
    trips.check_keys(one, other)
    trips.check_keys(one, one.T)


def test_sorting_a_result_in_place_leaves_the_stored_one_as_it_was(store):
    artifact = store.publish("a", {"m": UNSORTED})
    artifact["m"].sum_duplicates()
    assert store.get("a")["m"].indices.tolist() == [2, 0, 0]
