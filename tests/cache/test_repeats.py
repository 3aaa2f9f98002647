"""A call that is repeated in one process takes a quick path, which must notice all the same."""

import numpy as np
import pytest

from casstore import Nondeterministic, Store

SIZE = 2
CALLS = []


def work(items):
    CALLS.append(items)
    return {"array": np.arange(SIZE), "items": items * 20}


@pytest.fixture
def warm(store, monkeypatch):
    """A cached function whose next call with `[1]` takes the quick path."""
    cached = store.cached(work)
    for _ in range(3):
        cached([1])
    with monkeypatch.context() as patch:
        patch.setattr(type(cached), "_result", None)
        assert cached([1])["items"] == [1] * 20
    CALLS.clear()
    return cached


def test_a_result_that_the_caller_changed_is_not_handed_out_again(warm):
    warm([1])["items"].clear()
    assert warm([1])["items"] == [1] * 20


def test_equal_arguments_of_other_types_are_other_calls(warm):
    assert [type(warm([one])["items"][0]) for one in (1, True, 1.0)] == [int, bool, float]


def test_an_edit_is_noticed(warm, monkeypatch):
    monkeypatch.setitem(globals(), "SIZE", 3)
    assert len(warm([1])["array"]) == 3


def test_a_removal_by_another_handle_is_noticed(warm, store):
    Store(store.root).remove("work", warm.describe([1]))
    warm([1])
    assert CALLS == [[1]]


@pytest.mark.parametrize("victim", [0, 1, 2], ids=["manifest", "array", "JSON"])
@pytest.mark.parametrize("damage", ["deleted", "extended"])
def test_damage_is_noticed(warm, store, victim, damage):
    with store.get("work", warm.describe([1])) as artifact:
        id = [artifact.id, *(entry.id for entry in artifact.manifest.members)][victim]
    (path := store.root / "objects" / id[0] / id).chmod(0o644)
    path.unlink() if damage == "deleted" else path.write_bytes(path.read_bytes() + b" ")
    assert warm([1])["items"] == [1] * 20
    assert CALLS == [[1]]


def test_check_mode_builds_again(warm, monkeypatch):
    monkeypatch.setenv("CASSTORE_CHECK", "1")
    monkeypatch.setattr(np, "arange", np.ones)
    with pytest.raises(Nondeterministic):
        warm([1])


def test_a_build_depends_on_a_repeated_call_that_it_makes(warm, store, monkeypatch):
    outer = store.cached("outer")(lambda: len(warm([1])["array"]))
    assert outer() == 2
    monkeypatch.setitem(globals(), "SIZE", 3)
    assert outer() == 3
