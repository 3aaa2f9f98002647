"""`refresh`, `clear`, `keep` and `enabled`."""

import asyncio
import os
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import casstore
from casstore import InvalidInput, ItemsFailed, Store
from tests.kit import Tally


def drawn(n, builds):
    builds.append(n)
    return f"{n} {os.urandom(8).hex()}"


@pytest.fixture
def builds():
    return Tally()


def test_a_refresh_replaces_the_result_and_keeps_the_old_one_as_history(store, builds):
    f = store.cached(drawn)
    old, other = f(1, builds), f(2, builds)
    assert (new := f.refresh(1, builds)) != old
    assert (f(1, builds), f(2, builds), builds) == (new, other, [1, 2, 1])
    assert store.cached(drawn)(1, builds) == new
    store.rollback("drawn", f.describe(1, builds))
    assert f(1, builds) == old


def test_a_refresh_that_fails_or_is_not_kept_leaves_the_old_result(store):
    answers = Tally([1, None])

    @store.cached(keep=bool)
    def ask():
        return answers.pop(0)

    assert (ask(), ask.refresh(), ask()) == (1, None, 1)
    with pytest.raises(IndexError):
        ask.refresh()
    assert ask() == 1


def test_every_map_gets_a_refreshed_item_through_later_runs_and_gc(store, builds):
    f, kwargs = store.cached(drawn), {"builds": builds}
    maps = [range(8), range(3, 40), [3]]
    for items in maps:
        f.map(items, kwargs)
    for _ in range(3):
        new = f.refresh(3, builds)
        for items in [*maps, range(2, 42), *maps]:
            assert f.map(items, kwargs)[list(items).index(3)] == new
            store.gc(keep_history=0)
        assert f(3, builds) == new
    assert builds.count(3) == 4


def test_eviction_never_brings_back_what_a_refresh_has_replaced(store):
    @store.cached
    def noise(n):
        return np.random.default_rng().bytes(4 << 20 if n == 0 and sizes else 10)

    sizes = Tally()
    store.pin("noise", (first := noise.map([0, 1])).description)
    del first
    sizes.append("large")
    new = noise.refresh(0)
    store.gc(max_size=0)
    assert noise(0) == noise.map([0, 1])[0] == new


@pytest.mark.parametrize("by_a_map", [False, True])
def test_a_teammate_gets_the_refreshed_result_as_a_call_and_in_a_map(
    tmp_path, builds, monkeypatch, by_a_map
):
    def function(name):
        return Store(tmp_path / name, push_to=tmp_path / "team").cached(drawn)

    mine, theirs, kwargs = function("mine"), function("theirs"), {"builds": builds}
    old = mine(1, builds)
    assert mine.map([1, 2], kwargs)[0] == theirs(1, builds) == old
    if by_a_map:
        with monkeypatch.context() as patch:
            patch.setenv("CASSTORE_REFRESH", "drawn")
            new = mine.map([1], kwargs)[0]
    else:
        new = mine.refresh(1, builds)
    assert new != old
    for f in (theirs, function("new"), mine):
        assert f(1, builds) == f.map([1, 2], kwargs)[0] == f.map([3, 1], kwargs)[1] == new


def test_a_refresh_outranks_a_mirror_that_it_cannot_write(tmp_path, builds):
    kwargs = {"builds": builds}
    Store(tmp_path / "theirs", push_to=tmp_path / "team").cached(drawn).map(range(5), kwargs)
    f = Store(tmp_path / "mine", mirrors=[tmp_path / "team"]).cached(drawn)
    new = f.refresh(2, builds)
    assert f(2, builds) == f.map(range(5), kwargs)[2] == f.map(range(6), kwargs)[2] == new


def test_a_refresh_removes_another_result_that_holds_too(store, here):
    paths = Tally(["a", "b"])

    @store.cached
    def read():
        with open(paths.pop(0)) as file:
            return file.read()

    for name in paths:
        (here / name).write_text(name)
    assert (read(), read.refresh(), read()) == ("a", "b", "b")
    assert len(store.refs("read")) == 1


def test_the_variable_refreshes_each_call_once(store, builds, monkeypatch):
    f, g, kwargs = store.cached(drawn), store.cached("other")(drawn), {"builds": builds}
    old = f(1, builds), g(1, builds), *f.map([2, 3], kwargs)
    builds.clear()
    monkeypatch.setenv("CASSTORE_REFRESH", "nothing, drawn")
    new = f(1, builds), g(1, builds), *f.map([2, 3], kwargs)
    assert [a != b for a, b in zip(old, new, strict=True)] == [True, False, True, True]
    for _ in range(2):
        assert (*f.map([1, 2, 3], kwargs), f(3, builds)) == (new[0], *new[2:], new[3])
        monkeypatch.delenv("CASSTORE_REFRESH", raising=False)
    assert builds == [1, 2, 3]


def test_the_variable_refreshes_a_command(store, monkeypatch):
    command = ["sh", "-c", 'head -c 9 /dev/urandom > "$CASSTORE_OUT/x"']
    old = store.run("noise", command)["x"]
    monkeypatch.setenv("CASSTORE_REFRESH", "noise")
    assert old != store.run("noise", command)["x"] == store.run("noise", command)["x"]


def test_methods_generators_and_async_defs_are_refreshed(store, builds):
    class Source:
        @store.cached
        def read(self, n):
            return drawn(n, builds)

    @store.cached
    def items():
        yield drawn(0, builds)

    @store.cached
    async def fetch():
        return drawn(0, builds)

    for f, args, done in ((Source().read, [1], str), (items, [], list), (fetch, [], asyncio.run)):
        assert done(f(*args)) != done(f.refresh(*args)) == done(f(*args))
    Source().read.clear()
    assert not store.refs("read")


def test_a_refresh_is_refused_where_nothing_may_be_built(store, builds):
    store.cached(drawn)(1, builds)
    with pytest.raises(casstore.Miss, match="a refresh was asked for; building is off"):
        Store(store.root, no_build=True).cached(drawn).refresh(1, builds)


def test_clear_removes_calls_and_maps_under_any_code_but_not_pins(store, builds):
    f, kwargs = store.cached(drawn), {"builds": builds}
    store.cached(version=0)(drawn)(0, builds)
    store.cached("drawn/more")(drawn)(0, builds)
    store.publish("drawn", {"note": 1})
    for n in (1, 2):
        f(n, builds)
    f.map([3, 4], kwargs)
    store.pin("drawn", f.describe(2, builds))
    store.pin("drawn", f.map([5, 6], kwargs).description)
    f.clear()
    assert [f.explain(n, builds).hit for n in range(1, 7)] == [0, 1, 0, 0, 1, 1]
    assert len(store.refs("drawn")) == 4 and store.get("drawn")["note"] == 1


def test_a_result_that_keep_turns_down_is_returned_and_not_stored(store, builds, warnings):
    @store.cached(keep=lambda result: result["ok"])
    def ask(n):
        builds.append(n)
        return {"ok": n % 2, "data": np.full(100_000, n)}

    assert [ask(n)["data"][0] for n in (1, 2, 1, 2)] == [1, 2, 1, 2] and builds == [1, 2, 2]
    for workers, built in ((2, 5), (1, 3)):
        results = ask.map(range(6), workers=workers)
        assert [each["data"][0] for each in results] == list(range(6)) and results.built == built
    assert pickle.loads(pickle.dumps(results))[4]["data"][0] == 4
    assert warnings() == []


def test_a_script_sends_its_keep_to_an_executor(here):
    (here / "job.py").write_text(
        "import casstore, concurrent.futures as futures\n"
        "@casstore.Store('store').cached(keep=lambda n: n > 1)\n"
        "def same(n): return n\n"
        "if __name__ == '__main__':\n"
        "    with futures.ProcessPoolExecutor(1) as pool:\n"
        "        print([same.map(range(5), executor=pool).built for _ in 'ab'])"
    )
    assert subprocess.check_output([sys.executable, "job.py"]) == b"[5, 2]\n"


def test_keep_must_be_a_function_of_a_whole_result(store):
    with pytest.raises(InvalidInput, match="keep must be a function"):
        store.cached(keep=True)(drawn)
    with pytest.raises(InvalidInput, match="is a generator"):
        store.cached(keep=bool)(lambda: (yield))


@pytest.mark.parametrize("how", ["argument", "variable"])
def test_where_caching_is_off_a_function_just_runs(tmp_path, monkeypatch, how):
    if how == "variable":
        monkeypatch.setenv("CASSTORE_ENABLED", "0")
    store = Store(tmp_path / "store", enabled=False if how == "argument" else None)
    same, numbers = store.cached(lambda value: value), iter(range(3))
    assert same(numbers) is same.refresh(numbers) is same.map([numbers])[0] is numbers
    assert not store.root.exists()
    assert store.publish("a", {"v": 1})["v"] == 1


def test_turning_it_off_loses_nothing(store, builds, monkeypatch):
    old = (f := store.cached(drawn))(1, builds)
    monkeypatch.setenv("CASSTORE_ENABLED", "no")
    assert old != f(1, builds) != f(1, builds)
    assert Store(store.root, enabled=True).cached(drawn)(1, builds) == old


@pytest.mark.parametrize("options", [{}, {"workers": 2}, {"executor": ThreadPoolExecutor(2)}])
def test_an_uncached_map_has_batches_workers_and_failures(tmp_path, options):
    @Store(tmp_path / "store", enabled=False).cached
    def ranges(numbers):
        return [np.arange(6 // n) for n in numbers]

    with pytest.raises(ItemsFailed, match=r"item 1 \(0\): ZeroDivisionError") as caught:
        ranges.map([3, 0, 2, 3], batch_size=3, **options)
    results = caught.value.results
    assert (len(results), results.built, results.reused, results.description) == (3, 3, 0, None)
    assert results.concatenated()[1:6].tolist() == [1, 0, 1, 2, 0]
    assert results.concatenated().starts.tolist() == [0, 2, 5, 7]
    assert [len(each) for each in pickle.loads(pickle.dumps(results))[1:]] == [3, 2]


@pytest.mark.parametrize("how", ["call", "map"])
def test_a_refresh_reaches_the_functions_that_call_it(store, builds, monkeypatch, how):
    inner = store.cached(drawn)

    @store.cached
    def middle(n):
        return inner(n, builds) if how == "call" else inner.map([n], {"builds": builds})[0]

    @store.cached
    def outer(n):
        return middle(n)

    old = list(outer.map([1, 2]))
    new = inner.refresh(1, builds)
    assert "the last refresh of drawn changed" in middle.explain(1).reason
    assert [outer(1), outer(2)] == list(outer.map([1, 2])) == [new, old[1]]
    with monkeypatch.context() as patch:
        patch.setenv("CASSTORE_REFRESH", "drawn")
        newer = [outer(1), outer(2)]
    assert not {*newer} & {new, *old} and builds == [1, 2, 1, 1, 2]
    assert outer.explain(1).hit and [outer(1), outer(2)] == newer


def test_a_refreshed_function_that_calls_itself_hits(store, builds):
    @store.cached
    def chain(n):
        return (chain(n - 1) if n else "") + drawn(n, builds)

    assert chain(2) != chain.refresh(2) == chain(2) and builds == [0, 1, 2, 2]


@pytest.mark.parametrize("how", ["call", "map"])
def test_what_was_not_kept_is_not_reused_through_its_caller(store, warnings, how):
    answers = Tally([None, 7])
    ask = store.cached("ask", keep=bool)(lambda _: answers.pop(0))

    @store.cached
    def report():
        return [ask(0)] if how == "call" else list(ask.map([0]))

    assert [report() for _ in range(3)] == [[None], [7], [7]]
    assert "it calls ask, whose result was not kept" in warnings()[0]


def test_clear_spares_another_function_of_the_same_name(store):
    class One:
        load = staticmethod(store.cached("load")(lambda n: n + 1))

    class Other:
        load = staticmethod(store.cached("load")(lambda n: n + 2))

    for each in (One, Other):
        assert each.load(1) and each.load.map([2]).built
    assert store.gc(older_code=True, dry_run=True).evicted == store.gc(dry_run=True).evicted
    One.load.clear()
    assert [each.load.explain(n).hit for each in (One, Other) for n in (1, 2)] == [0, 0, 1, 1]
