"""The release notes a map of 64 GiB in each table that it makes. That must bind no later job."""

GROW = 'for n in range(10): store.publish(f"{name}/{n}", members(n), {"text": "x" * 200_000})'


def test_a_table_that_the_release_made_and_grows_is_used_in_little_address_space(release, working):
    release('store, name = Store("store"), "old"')
    working("""
        import resource
        taken = int(Path("/proc/self/statm").read_text().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (taken + (1 << 30),) * 2)
        store, name = Store("store"), "new"
        store.refs()
    """)
    release(GROW)
    assert len(working("seeds(store)")) == 10
    working(GROW)
    working('Path("store/refs.mdb").unlink(); store.verify(repair=True)')
    release(f'name = "again"\n{GROW}')
    assert len(working("seeds(store)")) == 30
    assert release("seeds(store)") == working("seeds(store)")
