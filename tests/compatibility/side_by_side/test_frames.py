"""Frames that the release stored: the sound ones keep their ids, and the unreadable are rebuilt."""

import pytest

from tests.support.needs import need

SETUP = """
    import pandas as pd, pyarrow as pa

    days = pd.date_range("2025-01-01", periods=3, tz="Asia/Tokyo")
    SOUND = {
        "numbers": pd.DataFrame({"n": np.arange(3), "x": [0.5, np.nan, -0.0], "b": True}),
        "text": pd.DataFrame({"word": ["a", None, "é"]}, pd.Index(["x", "y", "z"], name="id")),
        "nullable": pd.DataFrame({"n": pd.array([1, None, 2**53 + 1])}),
        "categories": pd.DataFrame({"c": pd.Categorical(["b", "a", "b"])}),
        "times": pd.DataFrame({"t": days, "d": days - days[0]}),
        "levels": pd.DataFrame({"a": [1, 1], "b": [2, 3], "v": 0.5}).set_index(["a", "b"]),
        "filtered": pd.DataFrame({"n": np.arange(9)}).query("n in (1, 2, 7)"),
        "backed": pa.table({"n": [1, None]}).to_pandas(types_mapper=pd.ArrowDtype),
        "arrays": pd.DataFrame({"ids": [np.arange(2), np.arange(3)]}),
        "unnamed": pd.DataFrame(np.eye(3)),
        "table": pa.table({"ids": [[1], None], "word": ["a", "b"]}),
    }
    CUT = pd.DataFrame({"bin": pd.cut([1, 5], [0, 2, 9])})


    def bins():
        calls.append("bins")
        return pd.DataFrame({"bin": pd.cut([1, 5], [0, 2, 9])})


    def is_cut(frame):
        pd.testing.assert_frame_equal(frame, CUT)
        return True
"""
BUILDS = {
    "get_or_build": 'store.get_or_build("bins", {"n": 1}, lambda: {"t": bins()})["t"]',
    "cached": 'store.cached("bins")(bins)()',
}


@pytest.fixture(autouse=True)
def _make_the_frames(release, working):
    has_pandas = release('import importlib.util; bool(importlib.util.find_spec("pandas"))')
    need(has_pandas, "needs pandas beside the release: run `make test-release`")
    for version in (release, working):
        version(SETUP)
        version('store = Store("store")')


def test_frames_that_came_back_right_keep_their_ids_and_every_frame_its_key(release, working):
    ids = """
        artifact = store.publish("all", SOUND, overwrite=True)
        {name: artifact.path(name).name for name in SOUND}
    """
    assert release(ids) == working(ids)
    assert release('type(store.get("all")["unnamed"]).__name__') == "DataFrame"
    keys = "[casstore.describe(each).key for each in (*SOUND.values(), CUT)]"
    assert release(keys) == working(keys)


def test_an_unreadable_frame_is_a_miss_and_can_be_published_over(release, working):
    assert release.error('store.publish("bins", {"t": CUT})["t"]') == "Corrupt"
    assert working.error('store.get("bins")') == "Miss"
    working('store.publish("bins", {"t": CUT})')
    assert working('is_cut(store.get("bins")["t"])')


@pytest.mark.parametrize("build", BUILDS.values(), ids=BUILDS)
def test_an_unreadable_frame_is_rebuilt_once(release, working, build):
    assert release.error(build) == "Corrupt"
    for _ in range(2):
        assert working(f"is_cut({build}), calls") == [True, ["bins"]]


@pytest.mark.parametrize("root", ["store", "elsewhere"])
@pytest.mark.parametrize("build", BUILDS.values(), ids=BUILDS)
def test_a_rebuilt_frame_reaches_the_mirror_that_has_the_unreadable_one(
    release, working, build, root
):
    assert release.error(build) == "Corrupt"
    assert release('store.push("mirror").refs') == 1
    working(f'store = Store("{root}", mirrors=["mirror"], push_to="mirror")')
    assert working(f"is_cut({build}), calls") == [True, ["bins"]]
    working("store.close()")
    working('store = Store("fresh", mirrors=["mirror"])')
    assert working(f"is_cut({build}), calls") == [True, ["bins"]]
