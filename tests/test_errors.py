import pickle

import pytest

import casstore


def failures(store):
    store.publish("a", {"v": 1})
    yield lambda: store.publish("a", {"v": 2})
    yield lambda: store.publish("b", {"v": object()})
    yield lambda: store.get("a", {"field": object()})
    yield lambda: store.ingest("b", store.root / "absent")
    yield lambda: store.ingest("b", store.root / "locks", ready="absent", timeout=0)
    yield lambda: store.pull(store.root.with_name("absent"))


def test_an_error_has_its_reason_and_its_advice_apart_also_after_pickling(store):
    for fail in failures(store):
        with pytest.raises(casstore.Error) as caught:
            fail()
        for error in (caught.value, pickle.loads(pickle.dumps(caught.value))):
            assert error.reason and error.advice
            assert str(error) == f"{error.reason}; {error.advice}"


def test_a_name_that_looks_like_part_of_a_message_is_not_taken_for_one(store):
    name = "a; in b; overwrite=True"
    store.publish(name, {"v": 1}, {"n": 1})
    explained = store.explain(name, {"n": 2})
    assert explained.reason.endswith(f"n: 1 → 2 (against {explained.nearest[0].ref})")
    with pytest.raises(casstore.Conflict) as caught:
        store.publish(name, {"v": 2}, {"n": 1})
    assert caught.value.advice == "pass overwrite=True to replace it"
