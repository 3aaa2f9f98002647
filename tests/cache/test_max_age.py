"""Under `max_age`, an older result is built again."""

import time

import pytest

from casstore import InvalidInput, Store
from tests.kit import Tally

BUILDS = Tally()


def fetch():
    BUILDS.append(1)
    return "the same bytes"


@pytest.fixture
def wait(monkeypatch):
    """Call it to move the clock on by some minutes."""
    real, ahead = time.time, [0]
    monkeypatch.setattr(time, "time", lambda: real() + 60 * sum(ahead))
    BUILDS.clear()
    return ahead.append


def test_a_rebuild_starts_the_age_anew_even_if_it_gives_the_same_bytes(store, wait):
    cached, counts = store.cached(max_age="1h")(fetch), []
    for minutes in (0, 0, 0, 59, 2, 59, 2):
        wait(minutes)
        cached()
        counts.append(len(BUILDS))
    assert counts == [1, 1, 1, 1, 2, 2, 3]
    wait(61)
    assert "max_age is 3,600 s" in str(cached.explain())
    assert len(store.refs()) == 1


def test_adding_max_age_keeps_a_result_that_is_young_enough(store, wait):
    store.cached(fetch)()
    wait(30)
    assert store.cached(max_age="1h")(fetch).explain().hit
    assert not store.cached(max_age="20m")(fetch).explain().hit


def test_a_colleagues_newer_result_is_used_in_the_place_of_an_expired_one(tmp_path, wait):
    ours, theirs = (
        Store(tmp_path / name, push_to=tmp_path / "mirror").cached(max_age="1h")(fetch)
        for name in ("ours", "theirs")
    )
    ours()
    wait(61)
    theirs()
    ours()
    assert len(BUILDS) == 2


def test_a_caller_that_would_outlive_an_inner_result_is_warned_of(store, warnings):
    inner = store.cached(max_age="1h")(fetch)
    store.cached("bounded", max_age="1h")(lambda: inner())()
    assert not warnings()
    store.cached("longer", max_age="2h")(lambda: inner())()
    assert "it calls fetch, which has a shorter max_age" in warnings()[0]


def test_an_age_that_is_none_is_refused_when_decorating(store):
    with pytest.raises(InvalidInput, match="soon"):
        store.cached(max_age="soon")(fetch)
