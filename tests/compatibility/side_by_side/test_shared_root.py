"""The two versions take turns on one shared root, as two hosts would."""

import pytest


@pytest.fixture(autouse=True)
def _open_the_root(turns):
    for version in turns:
        version('store = Store("shared", shared=True)')


def test_each_reads_overwrites_and_collects_what_the_other_published(turns):
    one, other = turns
    one('store.publish("a", members(1)).close(); store.publish("b", members(2)).close()')
    assert other("seeds(store)") == {"a": 1, "b": 2}
    assert other.error('store.publish("a", members(3))') == "Conflict"
    other("""
        with store.transaction() as transaction:
            transaction.publish("a", members(3), overwrite=True)
            transaction.remove("b")
    """)
    assert one("store.gc().condemned_bytes") > 600_000
    assert other("store.gc(keep_history=0).freed_bytes") > 600_000
    for version in turns:
        assert version("seeds(store), store.verify().ok") == [{"a": 3}, True]


def test_what_one_built_is_a_hit_for_the_other(turns):
    one, other = turns
    one('store.get_or_build("a", {"n": 1}, lambda: members(1))')
    assert other('seed_of(store.get_or_build("a", {"n": 1}, never))') == 1


def test_the_releases_cached_call_hits(release, working, texts):
    call = 'store.cached("tokens")(tokenize)("texts/a", width=4)[0].tolist(), calls'
    assert release(call) == [[[97] * 4], [4]]
    assert working(call) == [[[97] * 4], []]
    assert release(call) == [[[97] * 4], [4]]


def test_one_pulls_into_the_root_and_the_other_pushes_out_of_it(turns):
    one, other = turns
    other('Store("own", push_to="first").publish("a", members(1))')
    assert one('store.pull("first").refs') == 1
    assert other('store.push("second").refs') == 1
    assert one('seeds(Store("reader", mirrors=["second"]))') == {"a": 1}
