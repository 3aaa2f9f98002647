"""The two versions work at the same moment, and each respects the other's locks and commits."""

import pytest

from tests.kit import eventually

STORE, SHARED = 'Store("store")', 'Store("shared", shared=True)'
PUSH_TO = 'Store(f"store-{host}", push_to="mirror")'


def open_both(turns, opening):
    for host, version in enumerate(turns):
        version(f"host = {host}; store = {opening}")


@pytest.mark.parametrize("opening", [STORE, SHARED, PUSH_TO], ids=["store", "shared", "push_to"])
def test_one_waits_for_the_others_build_and_does_not_build(turns, opening, tmp_path):
    one, other = turns
    open_both(turns, opening)
    one.start("""
        def build():
            Path("building").touch()
            wait_for("finish")
            return members(1)

        seed_of(store.get_or_build("a", {}, build))
    """)
    eventually((tmp_path / "building").exists)
    assert other.error('store.get_or_build("a", {}, never, timeout=0.1)') == "Timeout"
    told = other.log.read_text().count("waiting for")
    other.start('seed_of(store.get_or_build("a", {}, never))')
    eventually(lambda: other.log.read_text().count("waiting for") > told)
    (tmp_path / "finish").touch()
    assert (one.finish(), other.finish()) == (1, 1)


@pytest.mark.parametrize("opening", [STORE, SHARED], ids=["store", "shared"])
def test_racing_compare_and_swap_loses_no_update(turns, opening):
    one, other = turns
    open_both(turns, opening)
    one('store.publish("counter", {"n": 0})')
    other('stale = store.get("counter")')
    assert one("count(store, 1)") == [1]
    assert other.error('store.publish("counter", {"n": 1}, expect=stale)') == "Conflict"
    for version in turns:
        version.start("count(store, 50)")
    assert sorted(one.finish() + other.finish()) == list(range(2, 102))
    for version in turns:
        assert version('store.get("counter")["n"], store.verify().ok') == [101, True]


@pytest.mark.parametrize("opening", [STORE, SHARED], ids=["store", "shared"])
def test_one_collects_all_the_while_that_the_other_publishes(turns, opening):
    one, other = turns
    open_both(turns, opening)
    one('store.publish("a", members(0)).close()')
    other.start("""
        freed = 0
        while not Path("finish").exists():
            freed += store.gc(keep_history=0).freed_bytes
        freed + store.gc(keep_history=0).freed_bytes
    """)
    one("""
        for seed in [1, 2, 3] * 10:
            assert seed_of(store.publish("a", members(seed), overwrite=True)) == seed
        Path("finish").touch()
    """)
    assert other.finish() > 0
    assert other("seeds(store), store.verify().ok") == [{"a": 3}, True]
