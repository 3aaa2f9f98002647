import dataclasses

import pytest

import casstore


def test_the_nearest_ref_comes_first_field_by_field(store):
    store.publish("a", {}, {"seq_len": 1, "model": {"heads": 1}, "seed": 1})
    store.publish("a", {}, {"seq_len": 2048, "model": {"heads": 8}, "seed": 0})
    explanation = store.explain("a", {"seq_len": 4096, "model": {"heads": 8}, "seed": 0})
    first, second = str(explanation).split("\n")
    assert not explanation.hit
    assert "seq_len: 2048 → 4096" in first
    assert "model.heads: 1 → 8" in second


@pytest.mark.parametrize(
    ("old", "new", "line"),
    [
        ({"a": 1}, {"a": 1.0}, "a: 1 → 1.0"),
        ({"a": 1}, {"a": True}, "a: 1 → True"),
        ({}, {"a": None}, "a: (absent) → None"),
        ({"a": [1, 2]}, {"a": [1, "2"]}, "a[1]: 2 → '2'"),
    ],
)
def test_differences_tell_near_equals_apart(old, new, line):
    assert casstore.differences(old, new) == [line]


def test_a_changed_file_is_named(store, tmp_path):
    (path := tmp_path / "corpus").write_text("old")
    store.publish("a", {}, {"corpus": casstore.File(path)})
    path.write_text("new")
    assert "corpus: content changed" in str(store.explain("a", {"corpus": casstore.File(path)}))


def test_an_eviction_says_when_and_by_what(store):
    store.publish("a", {"v": 1}, {})
    store.gc(max_size=0)
    with pytest.raises(casstore.Miss, match=r"evicted by gc .*max_size=0 B.* on \d{4}-") as raised:
        store.get("a", {})
    assert str(store.explain("a", {})) == str(raised.value)


def test_damage_hits_and_unknown_names_are_told(store):
    artifact = store.publish("a", {"tokens": b"x"}, {})
    assert store.explain("a", {}).hit
    artifact.path("tokens").unlink()
    assert "'tokens'" in str(store.explain("a", {}))
    assert "nothing has been published" in str(store.explain("b", {}))


def test_among_many_refs_only_a_sample_is_read_and_the_nearest_is_still_found(store, monkeypatch):
    monkeypatch.setattr("casstore.cache.nearest._SAMPLE", 3)
    with store.transaction() as transaction:
        for shard in range(300):
            transaction.publish("a", {}, {"shard": shard, "model": {"heads": 8, "of": shard}})
    for shard in (7, 150):
        for changed, reason in [
            ({"model": {"heads": 4, "of": shard}}, "misses: model.heads: 8 → 4 ("),
            ({"model": {"of": shard}}, "misses: model.heads: 8 → (absent) ("),
            ({"model": {"heads": 8, "of": shard}, "b": 1}, "misses: b: (absent) → 1 ("),
        ]:
            assert reason in store.explain("a", {"shard": shard, **changed}).reason


def test_among_many_refs_the_changed_field_of_a_dataclass_is_named(store, monkeypatch):
    monkeypatch.setattr("casstore.cache.nearest._SAMPLE", 3)
    config = dataclasses.make_dataclass("Config", ["shard", "heads"])
    for name, describe in {"top": config, "inner": lambda *each: {"c": config(*each)}}.items():
        with store.transaction() as transaction:
            for shard in range(100):
                transaction.publish(name, {}, describe(shard, 8))
        for shard in (7, 50):
            [difference] = store.explain(name, describe(shard, 4)).nearest[0].differences
            assert str(difference).endswith("heads: 8 → 4")


def test_among_many_calls_one_is_found_by_some_of_its_arguments(store, monkeypatch):
    monkeypatch.setattr("casstore.cache.nearest._SAMPLE", 3)

    @store.cached("scale")
    def scale(number, factor=2):
        return number * factor

    assert [scale(number) for number in range(40)]
    for number in (5, 17, 30):
        assert "has these arguments" in store.explain("scale", {"number": number}).reason


def test_among_many_calls_an_edit_or_a_changed_file_is_still_named(store, tmp_path, monkeypatch):
    monkeypatch.setattr("casstore.cache.nearest._SAMPLE", 3)
    monkeypatch.chdir(tmp_path)

    def cached(factor):
        def scale(number):
            return int((tmp_path / f"{number}.txt").read_text()) * factor

        return store.cached("scale")(scale)

    for number in range(40):
        (tmp_path / f"{number}.txt").write_text("1")
        cached(2)(number)
    for number in (5, 30):
        [difference] = cached(3).explain(number).nearest[0].differences
        assert "2 → 3" in str(difference)
        (tmp_path / f"{number}.txt").write_text("22")
        [difference] = cached(2).explain(number).nearest[0].differences
        assert f"{number}.txt changed" in str(difference)
