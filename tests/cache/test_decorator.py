import dataclasses
import enum
import functools
import inspect
import json
import pathlib
import runpy
import typing

import numpy as np
import pytest

import casstore
from tests.kit import Tally, python


class Split(enum.Enum):
    TRAIN = "train"


class Span(typing.NamedTuple):
    start: int
    end: int


@dataclasses.dataclass(frozen=True)
class Tokens:
    ids: np.ndarray
    spans: "list[Span]"
    split: Split


def test_every_spelling_of_one_call_is_one_entry(store):
    calls = Tally()

    @store.cached("f", ignore=["workers"])
    def f(x: int = 1, *, workers: int = 1) -> int:
        """Doubles."""
        calls.append(x)
        return 2 * x

    assert [f(1), f(x=1), f(), f(workers=8), f(2)] == [2, 2, 2, 2, 4]
    assert (calls, len(store.refs())) == ([1, 2], 2)
    assert (f.__doc__, inspect.signature(f)) == ("Doubles.", inspect.signature(f.__wrapped__))
    assert "x: 2 → 3" in str(f.explain(3))
    assert store.get("f", f.describe(2))["result"] == 4


RESULTS = [
    None,
    b"bytes",
    "x" * 1000,
    list(range(100)),
    (1, [2.0, (True, None)], {"z": b"", "a": ()}),
    {2: "a", (1, 2): "b", "../odd/name.npy": b"not an array"},
    {f"key{n}": n for n in range(50, 0, -1)},
    [np.float32(1.5), np.arange(3, dtype="u1"), float("inf")],
]


@pytest.mark.parametrize("result", RESULTS, ids=range(len(RESULTS)))
def test_a_hit_has_the_structure_of_the_build(store, result):
    results = Tally([result])

    @store.cached
    def f():
        return results.pop()

    assert repr(f()) == repr(f()) == repr(result)


def test_dataclasses_are_rebuilt_from_the_return_annotation(store):
    @dataclasses.dataclass
    class Local:
        n: int

        def __post_init__(self):
            self.n *= 2

    @store.cached("t")
    def f() -> "dict[str, tuple[Tokens, Local]]":
        return {"a": (Tokens(np.arange(2), [Span(0, 2)], Split.TRAIN), Local(1))}

    assert repr(f()) == repr(f()) == repr(f.__wrapped__())
    assert f()["a"][0].ids.flags.writeable
    assert __name__ not in json.dumps(store.get("t", f.describe()).manifest.result)


def test_a_class_that_neither_the_code_nor_the_annotation_names_needs_pickle(store):
    store = casstore.Store(store.root, pickle=False)
    assert store.cached("f")(lambda: Span(1, 2))() == Span(1, 2)
    with pytest.raises(casstore.InvalidInput, match="-> Span"):
        store.cached("g", ignore=["kind"])(lambda kind: kind(1, 2))(Span)


def test_an_argument_annotated_file_is_keyed_by_content(store, tmp_path):
    @store.cached("f")
    def read(one: casstore.File, more: "list[casstore.File] | None" = None) -> str:
        return "".join(pathlib.Path(path).read_text() for path in (one, *(more or ())))

    a, b = tmp_path / "a", tmp_path / "b"
    for text in ("1", "2"):
        a.write_text("a")
        b.write_text(text)
        assert (read(str(b)), read(a, [str(b)])) == (text, f"a{text}")
    assert read.explain(casstore.File(b)).hit


MODULE = """
import casstore
@casstore.Store(root).cached("f", version={version})
def f(x):
    {body}
"""


def test_editing_the_code_misses_and_editing_anything_else_hits(store, tmp_path):
    def load(body, version=1, prefix=""):
        path = tmp_path / f"module{len(list(tmp_path.iterdir()))}.py"
        path.write_text(prefix + MODULE.format(body=body, version=version))
        return runpy.run_path(str(path), {"root": store.root})["f"]

    load("return f'{x:>4}' + 'a'")(1)
    same = load('"""Now documented."""\n    return (f"{x:>4}"  # why\n + "a")', prefix="\n\n")
    others = [
        load("return f'{x:>5}' + 'a'"),
        load("return f'{x:>4}' + 'b'"),
        load("return f'{x:>4}' + 'a'", 2),
    ]
    assert [each.explain(1).hit for each in (same, *others)] == [True, False, False, False]


def test_a_function_without_source_is_keyed_by_its_bytecode(store):
    code = "f = casstore.Store(sys.argv[1]).cached('f')(lambda x: x + {})\nprint(f(1))"
    assert [python(code.format(n), store.root) for n in (1, 2, 1)] == ["2", "3", "2"]
    assert len(store.refs()) == 2


def test_closures_over_different_constants_do_not_share_an_entry(store):
    def adder(n):
        return store.cached("add")(lambda x: x + n)

    assert (adder(1)(1), adder(2)(1)) == (2, 3)


def test_a_method_is_keyed_by_its_instance(store):
    @dataclasses.dataclass
    class Scale:
        factor: int

        @store.cached("scale")
        def apply(self, x):
            return self.factor * x

    assert (Scale(2).apply(3), Scale(5).apply(3)) == (6, 15)


def test_mistakes_are_refused_when_decorating(store):
    with pytest.raises(casstore.InvalidInput, match="'wrokers'"):
        store.cached("f", ignore=["wrokers"])(lambda workers: 1)

    async def items():
        yield

    with pytest.raises(casstore.InvalidInput, match="plain generator"):
        store.cached("f")(items)


def test_closures_over_different_objects_do_not_share_an_entry(store):
    def showing(value):
        return store.cached("show")(lambda: repr(value))

    values = [pathlib.Path("a"), pathlib.Path("b"), np.int64(3), Span(1, 2), {"n": 2}, [1]]
    assert [showing(value)() for value in values] == list(map(repr, values))


def test_a_list_that_the_function_appends_to_is_a_change_and_is_not_in_the_key(store):
    calls = []
    for ignore in ([], [], ["unseen:changes"]):
        store.cached("f", ignore=ignore)(lambda: calls.append(1))()
    assert calls == [1, 1]


def test_decorators_under_the_cache_are_in_the_key(store):
    def scaled(factor, function):
        return functools.wraps(function)(lambda x: factor * function(x))

    def identity(x):
        return x

    assert [store.cached("f")(scaled(n, identity))(1) for n in (2, 3)] == [2, 3]


def test_code_that_was_edited_after_its_import_is_not_stored_under_the_new_text(store, tmp_path):
    path, functions = tmp_path / "module.py", []
    for result in (1, 222):
        path.write_text(f"def f():\n    return {result}\n")
        functions.append(runpy.run_path(str(path))["f"])
    assert [store.cached("f")(function)() for function in functions] == [1, 222]


def test_files_in_any_collection_are_keyed_by_content(store, tmp_path):
    @store.cached("f")
    def read(files: "dict[casstore.File, float] | set[casstore.File]") -> str:
        return "".join(pathlib.Path(path).read_text() for path in files)

    a, b = str(tmp_path / "a"), str(tmp_path / "b")
    for text in "12":
        for path in (a, b):
            pathlib.Path(path).write_text(text)
        assert [read({a: 0.5}), read({a}), read({a, b})] == [text, text, text * 2]


def test_a_dataclasss_attributes_beyond_its_fields_are_keyed_and_never_lost(store):
    @dataclasses.dataclass
    class Seeded:
        seed: dataclasses.InitVar[int]

        def __post_init__(self, seed):
            self.kept = seed

    @casstore.Store(store.root, pickle=False).cached("make")
    def make() -> Seeded:
        return Seeded(1)

    assert [store.cached("f")(lambda config: config.kept)(Seeded(n)) for n in (1, 2)] == [1, 2]
    with pytest.raises(casstore.InvalidInput, match="'kept'"):
        make()
