"""A library is imported only when one of its values appears."""

import pandas as pd

from tests.kit import python

HEAVY = "PIL datasets pandas polars pyarrow pydantic pytz scipy torch transformers xarray"
CALLS = """
    import collections, datetime
    store = casstore.Store(sys.argv[1])
    step = store.cached("step")(lambda array, day: (array + 1, collections.Counter([day])))
    array, _ = step(np.arange(1000), datetime.date.min)
    with store.get_or_build("a", {"in": array}, lambda: {"array": array, "set": {1}}) as artifact:
        dict(artifact)
    if sys.argv[3] == "read the frame":
        store.get("frame")["t"]
    print(*sorted(sys.modules.keys() & sys.argv[2].split()))
"""


def test_a_build_and_a_hit_of_plain_values_import_no_other_library(store):
    store.publish("frame", {"t": pd.DataFrame({"a": [1]})})
    for _ in ("build", "hit"):
        assert python(CALLS, store.root, HEAVY, "") == ""
    assert "pandas" in python(CALLS, store.root, HEAVY, "read the frame")
