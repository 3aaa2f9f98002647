"""The two versions take turns on one folder mirror, each with a store of its own."""

from pathlib import Path

import pytest

from tests.kit import flip

READ = 'seeds(Store("nowhere", mirrors=["mirror"], readonly=True))'


@pytest.fixture(autouse=True)
def _open_the_stores(turns):
    for root, version in zip(("one", "other"), turns, strict=True):
        version(f'store, mirror = Store("{root}"), Mirror("mirror")')


def test_each_reads_pulls_and_overwrites_what_the_other_pushed(turns):
    one, other = turns
    assert one('store.publish("a", members(1), {"n": 1}); store.push("mirror").refs') == 1
    assert other(READ) == {"a": 1}
    assert other('store.pull("mirror").refs, seeds(store)') == [1, {"a": 1}]
    assert other('sent = store.push("mirror"); sent.unchanged, sent.objects') == [1, 0]
    other('store.publish("a", members(2), {"n": 1}, overwrite=True)')
    other('store.publish("b", members(3))')
    assert other.error('store.push("mirror")') == "Conflict"
    assert other('store.push("mirror", overwrite=True).refs') == 2
    assert one('store.pull("mirror", overwrite=True); seeds(store)') == {"a": 2, "b": 3}
    assert one("mirror.verify().ok")


def test_both_edit_an_index_of_many_refs(turns):
    for start, version in enumerate(turns):
        version(f"""
            with store.transaction() as transaction:
                for n in range({start}, 1500, 2):
                    transaction.publish(f"ref/{{n:04}}", {{"n": n % 5}})
            store.push("mirror")
        """)
    for version in turns:
        version("mirror.prune(grace=0)")
        assert version("[ref.name for ref in mirror.refs()]") == [
            f"ref/{n:04}" for n in range(1500)
        ]


def test_with_push_to_both_agree_on_the_first_to_publish(turns):
    one, other = turns
    for version in turns:
        version('store = Store(store.root, push_to="mirror")')
    one('store.get_or_build("a", {}, lambda: members(1))')
    assert other('seed_of(store.get_or_build("a", {}, never))') == 1
    assert other.error('store.publish("a", members(2), {})') == "Conflict"
    other('store.publish("b", members(3))')
    assert one("seeds(store)") == {"a": 1, "b": 3}


def test_one_deletes_what_the_other_condemned_and_keeps_the_rest(turns):
    one, other = turns
    one('store.publish("a", members(1)); store.publish("b", members(2)); store.push("mirror")')
    one('held = Store("reader", mirrors=["mirror"]).get("a")')
    assert other('mirror.remove("a"); mirror.prune(grace="1h").condemned_bytes') > 300_000
    assert one('mirror.prune(grace="1h").freed_bytes, seed_of(held)') == [0, 1]
    assert one("mirror.prune(grace=0).freed_bytes") > 300_000
    assert other(f"{READ}, mirror.verify().ok") == [{"b": 2}, True]
    assert one('store.push("mirror").refs') == 1
    assert other(f"mirror.prune(grace=0); {READ}") == {"a": 1, "b": 2}


def test_an_upload_that_one_began_survives_prune_and_is_published_by_the_other(turns):
    one, other = turns
    one('upload = mirror.upload(); save((upload, {"bytes": upload.add(members(1)["bytes"])}))')
    other("""
        mirror.prune(grace=0)
        upload, receipts = load()
        receipts |= {name: upload.add(members(1)[name]) for name in ("array", "json")}
    """)
    one("mirror.prune(grace=0)")
    other('upload.publish("parts", receipts, {"run": 1})')
    assert one(f"upload.abort(); mirror.prune(grace=0); {READ}") == {"parts": 1}


def test_one_removes_a_damaged_object_and_the_others_push_replaces_it(turns):
    one, other = turns
    one('store.publish("a", members(1)); store.push("mirror")')
    flip(Path(other('str(Store("reader", mirrors=["mirror"]).get("a").path("bytes"))')))
    assert other("mirror.verify(repair=True).broken_refs") == ["a"]
    assert one('store.push("mirror").objects') == 1
    assert other(f"{READ}, mirror.verify().ok") == [{"a": 1}, True]
