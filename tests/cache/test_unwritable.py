"""Whatever becomes of the cache, the caller gets its result, and one warning."""

import shutil
import textwrap

import numpy as np
import pytest

from casstore import ReadOnly, Store
from tests.kit import PRELUDE, never, python
from tests.support.users import OUTSIDER, make_folder

PROGRAM = """
    import asyncio, logging, pickle, resource, shutil, signal

    logging.basicConfig(stream=sys.stdout, format="warning: %(message)s")
    store, SIZE = casstore.Store(sys.argv[1], shared=sys.argv[4] == "shared"), 300_000

    def numbers(first):
        if sys.argv[3] == "deleted by the build":
            shutil.rmtree(store.root, ignore_errors=True)
        return np.arange(first, first + SIZE)

    async def awaited(first):
        return numbers(first)

    def yielded(first):
        yield from np.split(numbers(first), 3)

    def built(first):
        artifact = store.get_or_build("b", first, lambda: {"x": numbers(first), "n": first})
        assert store.root.is_file() or pickle.loads(pickle.dumps(artifact))["n"] == first
        assert sys.argv[3] == "no room" or artifact.lazy("x")[0] == first
        return artifact["x"]

    def mapped(first, **options):
        results = cached(numbers).map([first, first + 1], **options)
        assert results.concatenated()[SIZE] == first + 1
        return results[0]

    cached = store.cached(ignore=["global:store"])
    call = {
        "call": cached(numbers),
        "async": lambda first: asyncio.run(cached(awaited)(first)),
        "generator": lambda first: np.concatenate(list(cached(yielded)(first))),
        "get_or_build": built,
        "map": mapped,
        "workers": lambda first: mapped(first, workers=2),
    }[sys.argv[2]]
    store.publish("earlier", {})
    if sys.argv[3] == "no room":
        signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, 1 << 20))
    elif sys.argv[3] == "deleted":
        shutil.rmtree(store.root)
    elif sys.argv[3] == "a file in its place":
        shutil.rmtree(store.root)
        store.root.touch()
    for first in (0, 10, 0):
        assert (call(first) == np.arange(first, first + SIZE)).all()
"""
KINDS = pytest.mark.parametrize(
    "kind", ["call", "async", "generator", "get_or_build", "map", "workers"]
)


def warnings_in(printed):
    return [line for line in printed.splitlines() if "is not reused" not in line]


@KINDS
@pytest.mark.parametrize(
    "fault", ["no room", "deleted", "deleted by the build", "a file in its place"]
)
def test_the_result_is_returned_with_one_warning(tmp_path, kind, fault):
    warning, *more = warnings_in(python(PROGRAM, tmp_path / "store", kind, fault, "local"))
    assert ("too large" if fault == "no room" else "deleted") in warning
    # A worker that finds the store gone before the driver does says so too.
    assert not more or (kind, fault) == ("workers", "deleted by the build")


@pytest.mark.parametrize("kind", ["call", "map"])
@pytest.mark.parametrize("fault", ["no room", "deleted"])
def test_a_shared_root_is_no_different(tmp_path, kind, fault):
    assert len(warnings_in(python(PROGRAM, tmp_path / "store", kind, fault, "shared"))) <= 1


@KINDS
def test_another_users_store_is_no_different(public_path, kind):
    Store(public_path / "store").publish("earlier", {})
    scratch = {"CASSTORE_SCRATCH": make_folder(public_path / "scratch", OUTSIDER)}
    code = PRELUDE + textwrap.dedent(PROGRAM)
    done = OUTSIDER.python(code, public_path / "store", kind, "", "local", env=scratch)
    (warning,) = warnings_in(done.stdout)
    assert "you may only read" in warning


def test_a_deleted_store_caches_again(store):
    store.get_or_build("a", None, lambda: {"n": 1})
    shutil.rmtree(store.root)
    assert store.get_or_build("a", None, lambda: {"n": 2})["n"] == 2
    assert Store(store.root).get_or_build("a", None, never)["n"] == 2


def test_a_result_that_the_mirror_refuses_is_kept_in_the_store(public_path):
    Store(public_path / "other", push_to=public_path / "team").publish("earlier", {})
    code = """
        import sys, casstore
        casstore.Store(sys.argv[1], push_to=sys.argv[2]).get_or_build("a", 1, lambda: {"n": 1})
    """
    own = make_folder(public_path / "store", OUTSIDER)
    assert "you may not write" in OUTSIDER.python(code, own, public_path / "team").stderr
    assert Store(own).get("a", 1)["n"] == 1


def test_a_store_that_was_opened_read_only_still_refuses_before_the_work(store):
    with pytest.raises(ReadOnly, match="readonly=True"):
        Store(store.root, readonly=True).get_or_build("a", None, never)


@pytest.mark.parametrize("taken", ["refs.mdb", "objects", "locks"])
def test_a_store_whose_deletion_is_under_way_costs_only_the_caching(store, taken):
    double = store.cached("double")(lambda n: np.full(2, n))
    double.map([1, 2]), double(3)
    path = store.root / taken
    shutil.rmtree(path) if path.is_dir() else path.unlink()
    assert [double(n)[0] for n in (1, 3, 4)] == [each[0] for each in double.map([1, 3, 4])]
    assert store.get_or_build("a", None, lambda: {"n": 1})["n"] == 1
