"""The two versions take turns on one store on a local disk."""

from pathlib import Path

import pytest

from tests.kit import flip, need_remembered_hashes


@pytest.fixture(autouse=True)
def _open_the_store(turns):
    for version in turns:
        version('store = Store("store")')


def test_each_reads_overwrites_and_rolls_back_what_the_other_published(turns):
    one, other = turns
    first = one('store.publish("a", members(1), {"n": 1}, meta={"m": 1}).id')
    assert other('seeds(store), store.get("a", {"n": 1}).meta') == [{"a": 1}, {"m": 1}]
    assert other('store.publish("a", members(1), {"n": 1}, meta={"m": 1}).id') == first
    assert other.error('store.publish("a", members(2), {"n": 1})') == "Conflict"
    second = other('store.publish("a", members(2), {"n": 1}, overwrite=True).id')
    assert one("seeds(store)") == {"a": 2}
    assert one('[ref.id for ref in store.history("a", {"n": 1})]') == [second, first]
    assert one('seed_of(store.rollback("a", {"n": 1}))') == 1
    assert other("seeds(store), store.verify().ok") == [{"a": 1}, True]


def test_a_transaction_appears_whole_to_the_other(turns):
    one, other = turns
    other('store.publish("old", members(1))')
    one("""
        transaction = store.transaction().__enter__()
        transaction.publish("a", members(2))
        transaction.publish("b", members(3))
        transaction.remove("old")
    """)
    assert other("store.gc(keep_history=0).freed_bytes, seeds(store)") == [0, {"old": 1}]
    one("transaction.__exit__(None, None, None)")
    assert other("seeds(store)") == {"a": 2, "b": 3}


def test_what_one_built_is_a_hit_for_the_other(turns, texts):
    one, other = turns
    one('store.get_or_build("a", {"in": File("texts")}, lambda: members(1))')
    assert other('seed_of(store.get_or_build("a", {"in": File("texts")}, never))') == 1


def test_the_releases_cached_call_hits_and_each_keeps_hitting_its_own(release, working, texts):
    """The release cannot find a newer result, whose key holds facts, and so builds its own."""
    call = 'rows, info = store.cached("tokens")(tokenize)("texts/a"); rows.tolist(), info, calls'
    assert release(call) == [[[97, 97], [97, 97]], {"width": 2}, [2]]
    assert working(call) == [[[97, 97], [97, 97]], {"width": 2}, []]
    (texts / "a").write_bytes(b"cc")
    for _ in range(2):
        assert working(call) == [[[99, 99]], {"width": 2}, [2]]
        assert release(call) == [[[99, 99]], {"width": 2}, [2, 2]]
        release("store.gc()")


def test_a_command_that_one_ran_is_a_hit_for_the_other(turns, texts, tmp_path):
    command = ["sh", "-c", 'echo >> runs; cp texts/a "$CASSTORE_OUT"']
    for version in turns:
        assert version(f'store.run("copy", {command}, inputs=["texts"])["a"].decode()') == "aaaa"
    assert (tmp_path / "runs").read_text() == "\n"


@pytest.mark.parametrize(
    "call",
    [
        'store.ingest("texts", "texts", overwrite=True)',
        'store.get_or_build("a", File("texts"), lambda: members(1))',
    ],
    ids=["ingest", "File"],
)
def test_a_file_that_one_hashed_is_not_read_again_by_the_other(turns, texts, call):
    need_remembered_hashes(texts)
    one, other = turns
    read = f"files_read(lambda: {call})"
    assert (one(read), other(read)) == (["a", "b"], [])
    (texts / "b").write_bytes(b"changed")
    assert (other(read), one(read)) == (["b"], [])
    assert one(f"{call}.id") == other(f"{call}.id")


def test_a_folder_that_one_ingested_is_checked_out_and_viewed_by_the_other(turns, texts, tmp_path):
    one, other = turns
    one('store.ingest("texts", "texts")')
    view = other('store.get("texts").checkout("copy"); str(store.get("texts").view())')
    assert one('store.gc(); str(store.get("texts").view())') == view
    for folder in (tmp_path / "copy", Path(view)):
        assert {each.name: each.read_text() for each in folder.iterdir()} == {
            "a": "aaaa",
            "b": "bbbb",
        }


def test_gc_spares_what_the_other_has_open_and_frees_it_afterwards(turns):
    one, other = turns
    one('store.publish("a", members(1)).close(); held = store.get("a")')
    assert other('store.remove("a"); store.gc(keep_history=0).freed_bytes') == 0
    assert one("seed_of(held)") == 1
    assert other("store.gc(keep_history=0).freed_bytes") > 300_000
    assert one("store.usage().total_bytes, store.verify().ok") == [0, True]


def test_gc_spares_the_others_unfinished_stage(turns):
    one, other = turns
    one("""
        stage, values = store.stage(), members(1)
        (stage.dir / "bytes").write_bytes(values["bytes"])
        stage.array("array", 1000, int)[:] = values["array"]
        stage.add("json", values["json"])
    """)
    assert other("store.gc(keep_history=0).freed_bytes") == 0
    one('stage.publish("a")')
    assert other("seeds(store)") == {"a": 1}


def test_gc_evicts_and_drops_history_but_honours_the_others_pins(turns):
    one, other = turns
    one("""
        for name, seed in (("pinned", 1), ("pinned", 2), ("loose", 3)):
            store.publish(name, members(seed), overwrite=True).close()
        store.pin("pinned")
    """)
    assert other("store.gc().freed_bytes") == 0
    assert other("[ref.name for ref in store.gc(max_size=0, keep_history=0).evicted]") == ["loose"]
    assert one('seeds(store), len(store.history("pinned"))') == [{"pinned": 2}, 1]
    assert "evicted" in one('store.explain("loose").reason')


def test_one_repairs_a_damaged_object_and_the_other_rebuilds_it(turns):
    one, other = turns
    flip(Path(one('str(store.publish("a", members(1), {}).path("bytes"))')))
    assert other("store.verify(repair=True).broken_refs") == one("[str(store.refs()[0])]")
    assert one("report = store.verify(); report.ok, len(report.awaiting_rebuild)") == [True, 1]
    assert one.error('store.get("a", {})') == "Miss"
    one('store.get_or_build("a", {}, lambda: members(1))')
    assert other("seeds(store), store.verify().awaiting_rebuild") == [{"a": 1}, []]


def test_one_rebuilds_the_ref_table_from_a_journal_that_both_wrote(turns, tmp_path):
    one, other = turns
    one('store.publish("a", members(1)); store.publish("gone", members(2)); store.pin("a")')
    other('store.publish("a", members(3), overwrite=True); store.remove("gone")')
    (tmp_path / "store/refs.mdb").unlink()
    assert one("store.verify(repair=True).ok")
    assert other("seeds(store), store.refs()[0].pinned") == [{"a": 3}, True]
    assert other('seed_of(store.rollback("a")), store.verify().ok') == [1, True]


def test_one_reads_the_others_live_store_as_a_mirror(turns):
    one, other = turns
    one('store.publish("a", members(1)).close()')
    other('held = Store("reader", mirrors=["store"]).get("a")')
    assert one('store.remove("a"); store.gc(keep_history=0).freed_bytes') == 0
    assert other("seed_of(held)") == 1


def test_the_releases_cached_call_is_unseen_until_it_is_edited_or_accepted(release, working):
    define = """
        FACTOR = 2
        def scale(x): calls.append(x); return x * FACTOR
        f = store.cached(scale)
    """
    for version in (release, working):
        version(define)
    assert release("f(1), f(2), f(3)") == [2, 4, 6]
    assert working("f(1), f(2), f(3), calls") == [2, 4, 6, []]
    assert working.log.read_text().count("stored by casstore 0.1.0") == 1
    working("f.accept(2); strict = store.cached(strict=True)(scale)")
    assert working("strict.explain(1).hit, strict(2), calls") == [False, 4, []]
    assert working("FACTOR = 3; f(3), calls") == [9, [3]]
    assert working('store.push("mirror"); Mirror("mirror").refs("scale/.noted/")') == []
