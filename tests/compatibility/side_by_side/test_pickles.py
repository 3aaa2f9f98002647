"""The working tree loads what the running release pickles, with the files that it refers to."""

import os

import pytest

DESCRIBE = {
    "alone": "casstore.describe({file})",
    "by a store": 'Store("store").cached("tokens")(tokenize).describe({file})',
}


@pytest.mark.parametrize("describe", DESCRIBE.values(), ids=DESCRIBE)
@pytest.mark.parametrize("by", ["content", "stat"])
@pytest.mark.parametrize("path", ["texts/a", "texts"], ids=["file", "folder"])
def test_a_description_passes_until_its_file_changes(release, working, texts, path, by, describe):
    describe = describe.format(file=f"File({path!r}, by={by!r})")
    key = release(f"save(described := {describe}); described.key")
    assert working("described = load(); described.key") == key
    # Only a cached call's own key has changed since the release: it now holds the call's facts.
    assert (working(f"{describe}.key") == key) == ("cached" not in describe)
    working("described.check_sources(); save(described); load().check_sources()")
    assert working('Store("store").publish("a", members(1), described).key') == key
    os.chmod(texts / "a", 0o600)  # This moves only the ctime, so the content is hashed again.
    working("described.check_sources()")
    (texts / "a").write_bytes(b"changed")
    assert working.error("described.check_sources()") == "SourceChanged"
    assert working.error("load().check_sources()") == "SourceChanged"


@pytest.mark.parametrize(
    "opening",
    ['Store("store")', 'Store("shared", shared=True)', 'Store("store", push_to="mirror")'],
    ids=["store", "shared", "push_to"],
)
def test_a_store_and_its_artifacts_work_on_arrival(release, working, opening):
    release(f"""
        store = {opening}
        save([store, store.publish("a", members(1), 1), store.publish("b", members(2), "x" * 1000)])
    """)
    working("store, *artifacts = load()")
    assert working("[(each.description, seed_of(each)) for each in artifacts]") == [
        [1, 1],
        ["x" * 1000, 2],
    ]
    working('store.publish("c", members(3))')
    assert release("seeds(store)") == {"a": 1, "b": 2, "c": 3}
