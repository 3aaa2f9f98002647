"""The release neither trips over provenance and pins, nor destroys what they keep."""


def test_provenance_outlives_the_releases_gc_push_and_prune(release, working):
    working('store = Store("both", push_to="mirror"); store.publish("a", members(1))')
    release("""
        store = Store("both", push_to="mirror")
        store.publish("b", members(2)), store.gc(), Mirror("mirror").prune(grace=0)
        assert store.verify().ok
    """)
    assert (
        working("""
        reader = Store("reader", mirrors=["mirror"])
        [[bool(each.get(name).provenance) for name in "ab"] for each in (store, reader)]
    """)
        == [[True, False]] * 2
    )


def test_a_version_that_the_release_writes_does_not_inherit_provenance(release, working):
    working('store = Store("both", push_to="mirror"); store.publish("a", members(1))')
    release("""
        store = Store("both", push_to="mirror")
        store.remove("a"), Mirror("mirror").remove("a"), store.publish("a", members(1))
    """)
    assert working('store.gc(); store.get("a").provenance') is None


def test_a_pinned_version_outlives_the_releases_overwrite_and_prune(release, working):
    id = working('Store("new", push_to="mirror").publish("a", members(1)).id')
    working('Mirror("mirror").pin("a")')
    release("""
        Store("old", push_to="mirror").publish("a", members(2), overwrite=True)
        Mirror("mirror").prune(grace=0)
    """)
    assert working(f'seed_of(Store("reader", mirrors=["mirror"]).artifact("{id}"))') == 1
