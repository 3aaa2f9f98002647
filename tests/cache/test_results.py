"""How results are laid out as members, refused, and handed on to the next step."""

import datetime
import mmap
import multiprocessing
import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pydantic
import pytest

import casstore
from casstore import InvalidInput
from casstore.formats import arrays


def tokens(n):
    return np.arange(n)


def total(array):
    return int(array.sum())


def is_mapped(array):
    while isinstance(array, np.ndarray):
        array = array.base
    return isinstance(array, mmap.mmap)


def members(store):
    [ref] = store.refs()
    return store.artifact(ref.id)


@pytest.mark.parametrize(
    "make",
    [
        lambda: [np.arange(n % 7) for n in range(3000)],
        lambda: {f"key{n}": np.arange(n % 7) for n in range(3000)},
        lambda: {n: [np.arange(k) for k in range(30)] for n in range(100)},
        lambda: [{"text": f"{n}" * 300, "id": n} for n in range(3000)],
        lambda: tuple(f"{n}" * 300 for n in range(3000)),
    ],
    ids=["list", "dict", "nested", "messages", "strings"],
)
def test_a_long_container_is_one_member(store, make):
    cached = store.cached("long")(make)
    assert repr(cached()) == repr(cached()) == repr(make())
    assert len(members(store)) == 1


def test_the_plain_fields_of_a_result_are_members_too(store):
    result = {
        "starts": np.arange(3),
        "vocab_size": 7,
        "shape": (1, 3),
        "more": (b"a", {"depth": 2}),
    }
    store.cached("mixed")(lambda: result)()
    artifact = members(store)
    assert (artifact["vocab_size"], artifact["shape"]) == (7, [1, 3])
    assert repr(artifact.result) == repr(result)
    assert store.publish("plain", {"a": 1}).result is None


class Entry(pydantic.BaseModel, extra="allow"):
    day: datetime.date
    size: int = 1
    _hidden: int = 0

    @pydantic.field_validator("size")
    @classmethod
    def doubled(cls, size):
        return size * 2


class Report(pydantic.BaseModel):
    entries: list[Entry]


def test_a_model_comes_back_whole_and_is_not_validated_twice(store):
    @store.cached(ignore=["report"])
    def passing(report) -> Report:
        return report

    entry = Entry(day="2020-01-02", size=2, note="extra")
    entry._hidden = 5
    report = Report(entries=[entry, *[Entry(day="2020-01-03")] * 40])
    assert passing(report) == passing(None) == report
    assert passing(None).model_dump(exclude_unset=True) == report.model_dump(exclude_unset=True)
    assert members(store).result["entries"][0]["size"] == 4


class Fitted:
    pass


@pytest.mark.parametrize(
    "build",
    [
        lambda store, value: store.cached("fit", ignore=["value"])(lambda value: value)(value),
        lambda store, value: store.get_or_build("fit", None, lambda: value),
    ],
    ids=["cached", "get_or_build"],
)
def test_a_refusal_says_how_to_register_a_codec_and_carries_the_result(store, build):
    value = {"score": 1, "model": Fitted(), "unpicklable": lambda: 0}
    with pytest.raises(InvalidInput, match=r"model.*Fitted.*register_codec") as caught:
        build(casstore.Store(store.root, pickle=False), value)
    assert caught.value.result is value
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    assert not store.refs()


def test_twenty_megabytes_of_strings_go_from_one_step_to_the_next(store):
    texts = store.cached("texts")(lambda: [f"{n:010}" * 100 for n in range(20_000)])()
    assert store.cached("count")(lambda texts: len(texts))(texts) == 20_000
    assert all(len(ref.text) < 1000 for ref in store.refs())


def test_a_whole_result_is_keyed_as_its_copy_is_without_being_read(store, monkeypatch):
    array, step = store.cached(tokens)(10_000), store.cached(total)
    keys = [step.describe(each).key for each in (array.copy(), array[1:], array.view(np.uint64))]
    assert len({*keys, step.describe(array[::-1]).key}) == 4
    monkeypatch.setattr(arrays, "write_items", None)
    assert step.describe(array).key == keys[0]


def test_multiprocessing_sends_a_result_by_reference_and_pickle_does_not(store):
    array = store.cached(tokens)(100_000)
    assert len(ForkingPickler.dumps(array)) < 1000 < array.nbytes < len(pickle.dumps(array))
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        parts = [array, array[:10], np.ones(3)]
        assert pool.map(is_mapped, parts) == [True, False, False]
        assert pool.map(total, parts) == [*map(total, parts)]


@pytest.mark.parametrize("sent_before", [False, True])
def test_an_array_can_still_be_sent_after_its_ref_was_collected(store, sent_before):
    cached = store.cached(tokens)
    array = cached(100_000)
    early = ForkingPickler.dumps(array) if sent_before else None
    store.remove("tokens", cached.describe(100_000))
    store.gc(keep_history=0)
    assert np.array_equal(pickle.loads(early or ForkingPickler.dumps(array)), array)


def test_artifacts_explanations_and_reports_display_as_escaped_html(store):
    cached = store.cached("<b>")(lambda size: {"starts": np.arange(size), "size": size})
    cached(7)
    shown = store.get("<b>", cached.describe(7))._repr_html_()
    assert "array int64 (7,)" in shown and "&lt;b&gt;" in shown
    assert "size: 7 → 8" in cached.explain(8)._repr_html_()
    reports = store.usage(), store.verify(), store.doctor(), store.gc(max_size=0)
    assert all(type(report).__name__ in report._repr_html_() for report in reports)
    assert "&lt;b&gt;" in reports[0]._repr_html_()


class Opaque:
    pass


class UnreadableCodec:
    kind = "tests.unreadable"

    def accepts(self, value):
        return isinstance(value, Opaque)

    def encode(self, value):
        return casstore.Encoded(lambda emit: emit(b"data"), {})

    def decode(self, path, size, attributes):
        raise NotImplementedError


def test_a_result_that_its_codec_cannot_read_is_not_published(store):
    casstore.register_codec(UnreadableCodec())
    with pytest.raises(InvalidInput, match="NotImplementedError") as caught:
        store.cached("opaque", strict=True)(lambda: Opaque())()
    assert isinstance(caught.value.result, Opaque)
    assert not store.refs()
