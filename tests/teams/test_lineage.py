"""Lineage follows what builds have read, in both directions."""

import json
import os

import numpy as np
import pandas as pd
import pytest

import casstore


def names(tree):
    return [node.label.partition("@")[0] for node in tree.walk()]


def only(store, name):
    (ref,) = [ref for ref in store.refs(name, mirrors=True) if ref.name == name]
    return name, casstore.Description(ref.text)


def first(n):
    return np.arange(n)


def table(n):
    return pd.DataFrame({"n": range(n)})


def second(value):
    return len(repr(type(value)))


PASSED = {
    "whole": lambda f: f(5000),
    "small": lambda f: f(3),
    "slice": lambda f: f(5000)[10:20].reshape(2, 5),
    "nested": lambda f: {"parts": [(f(5000),)]},
    "repeated call": lambda f: [f(7) for _ in range(4)][-1],
    "results": lambda f: f.map([1, 2]),
    "an item of results": lambda f: f.map([1, 2])[1],
    "concatenated": lambda f: f.map([1, 2]).concatenated(),
}


@pytest.mark.parametrize("passed", PASSED)
def test_a_value_that_is_passed_on_joins_two_steps(store, passed):
    store.cached("second")(second)(PASSED[passed](store.cached("first")(first)))
    assert names(store.lineage(*only(store, "second"))) == ["second", "first"]
    assert names(store.lineage(*only(store, "first"), reverse=True)) == ["first", "second"]


def test_a_frame_joins_them_too_and_an_equal_array_of_ones_own_does_not(store):
    store.cached("second")(second)(store.cached("table")(table)(3))
    assert names(store.lineage(*only(store, "second"))) == ["second", "table"]
    store.cached("first")(first)(3)
    store.cached("third")(second)(np.arange(3))
    assert names(store.lineage(*only(store, "third"))) == ["third"]


def test_every_kind_of_build_notes_what_it_reads(store):
    corpus = store.publish("corpus", {"v": np.arange(3)})
    array, step = corpus["v"], store.cached("step")(first)
    store.get_or_build("by get", {}, lambda: {"n": len(store.get("corpus"))})
    store.get_or_build("by closure", {}, lambda: {"n": int(array.sum())})
    store.get_or_build("by description", {"of": corpus}, dict)
    store.run("by view", ["true"], inputs=[corpus.view()])
    store.publish("by member", {"w": array[1:]})
    store.publish("by tag", corpus)
    store.cached("by map")(second).map([array, array[:1]], workers=2)
    store.publish("unrelated", {"v": 1})
    ways = "closure", "description", "get", "map", "member", "tag", "view"
    assert {node.name for node in corpus.lineage(reverse=True).branches} == {
        f"by {w}" for w in ways
    }
    for _ in range(3):
        step(2)
    outer = store.get_or_build("outer", {}, lambda: {"n": len(step(2))})
    assert [parent.name for parent in outer.provenance.parents] == ["step"]


def count(corpus: casstore.File):
    return np.arange(len(os.listdir(corpus)))


def test_what_was_built_from_a_bad_corpus_is_found_through_a_mirror(host, url, here):
    (here / "texts").mkdir()
    (here / "texts/a").write_text("bad")
    builder = host(push_to=url)
    builder.ingest("corpus", "texts")
    tokens = builder.cached("tokens")(count)("texts")
    index = builder.publish("index", {"v": tokens})
    builder.get_or_build("model", {}, lambda: {"v": len(index["v"]) + len(tokens)})
    builder.publish("index", {"v": 0}, overwrite=True)

    auditor = host(mirrors=[url])
    tree = auditor.lineage("corpus", reverse=True)
    assert names(tree) == ["corpus", "tokens", "index", "model", "model"]
    lines = str(tree).splitlines()
    assert lines[2].startswith("    ├── index") and lines[2].endswith("(not current)")
    assert lines[3].startswith("    │   └── model") and lines[3].endswith("(repeated)")
    casstore.Mirror(url).remove("index")
    assert "(gone)" in str(auditor.lineage("model", {})).splitlines()[1]


def test_a_chain_of_any_length_and_a_circle_can_be_drawn(tmp_path):
    store = casstore.Store(tmp_path / "s", durable=False)
    last = store.publish("step/0", {"v": np.arange(1)})
    for n in range(1, 1100):
        last = store.publish(f"step/{n}", {"v": last["v"], "n": n})
    assert len(str(last.lineage()).splitlines()) == 1100
    store.publish("step/0", {"v": last["v"]}, overwrite=True)
    store.publish("step/0", store.get("step/1"), overwrite=True)
    assert len(names(store.lineage("step/1", reverse=True))) < 2300


def test_the_command_draws_it_and_gives_it_to_programs(cli, store):
    corpus = store.publish("corpus", {"v": np.arange(3)})
    store.publish('to"kens', {"v": corpus["v"][1:]})
    assert [line.split("  ")[0] for line in cli("lineage", 'to"kens').splitlines()] == [
        'to"kens',
        "└── corpus",
    ]
    graph = json.loads(cli("lineage", corpus.id[:8], "--reverse", "--json"))
    assert [node["name"] for node in graph["nodes"]] == ["corpus", 'to"kens']
    assert graph["edges"] == [{"from": 0, "to": 1}]
    dot = cli("lineage", 'to"kens', "--dot")
    assert 'label="to\\"kens\\n' in dot and "1 -> 0;" in dot
    assert "no ref" in cli.error(3, "lineage", "typo")


def test_a_global_counts_in_a_comprehension_and_not_for_an_attribute_of_its_name(store):
    scope = {
        name: store.publish(name, {"v": np.arange(3)}, meta=name)["v"] for name in ("ids", "real")
    }
    build = eval("lambda: {'v': sum(int(ids[at]) for at in range(3)).real}", scope)
    assert names(store.get_or_build("sum", {}, build).lineage()) == ["sum", "ids"]
