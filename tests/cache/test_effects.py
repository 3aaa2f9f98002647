"""A hit leaves the files and the random generators as the function would have."""

import ctypes
import os
import random
import shutil
import stat
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from casstore import File, ItemsFailed, Mirror, Store
from tests.kit import Tally, eventually, everything_in, python, tree

pytestmark = pytest.mark.usefixtures("here")

BUILDS = Tally()


@pytest.fixture(autouse=True)
def _afresh():
    BUILDS.clear()
    yield
    random.seed()
    np.random.seed()


def export(name):
    BUILDS.append(name)
    os.makedirs(f"out/{name}/empty", exist_ok=True)
    Path(f"out/{name}/data").write_text(name * 3)
    Path(f"out/{name}/tool").write_text("#!/bin/sh")
    os.chmod(f"out/{name}/tool", 0o755)
    os.symlink("data", f"out/{name}/latest")


def test_files_folders_and_links_come_back(store):
    cached = store.cached(strict=True)(export)
    cached("a")
    made = tree("out")
    shutil.rmtree("out")
    cached("a")
    Path("out/a/data").write_text("tampered")
    cached("a")
    assert (tree("out"), BUILDS) == (made, ["a"])


def test_an_output_that_is_in_place_is_not_written(store):
    (cached := store.cached(export))("a")
    before = os.stat("out/a/data")
    cached("a")
    assert os.stat("out/a/data")[:2] == before[:2]


def test_explain_writes_nothing(store):
    (cached := store.cached(export))("a")
    shutil.rmtree("out")
    assert cached.explain("a").hit and not os.path.exists("out")


def test_an_output_is_written_through_a_link_as_the_function_would(store):
    cached = store.cached("f")(lambda: Path("out").write_text("made"))
    cached()
    os.remove("out")
    os.symlink("elsewhere", "out")
    cached()
    assert os.path.islink("out") and Path("elsewhere").read_text() == "made"


def test_an_output_that_cannot_be_put_back_lets_the_function_meet_that(store):
    cached = store.cached("f")(lambda: Path("out").write_text("made"))
    cached()
    os.remove("out")
    os.mkdir("out")
    with pytest.raises(IsADirectoryError):
        cached()


def test_an_output_can_be_ignored(store):
    cached = store.cached(ignore=["output:out"])(export)
    cached("a")
    shutil.rmtree("out")
    cached("a")
    assert not os.path.exists("out") and BUILDS == ["a"]


def test_an_outer_call_has_the_outputs_of_an_inner_one_that_hit(store):
    inner = store.cached(export)
    outer = store.cached("outer", strict=True)(lambda: inner("a"))
    inner("a")
    outer()
    shutil.rmtree("out")
    store.remove("export", inner.describe("a"))
    outer()
    assert Path("out/a/data").read_text() == "aaa" and BUILDS == ["a"]


def test_a_file_that_an_inner_call_read_and_the_outer_one_rewrote_is_unseen(store, warnings):
    inner = store.cached("inner")(lambda: Path("n").read_text())
    outer = store.cached("outer")(lambda: Path("n").write_text(inner() + "1"))
    Path("n").write_text("1")
    inner(), outer(), outer()
    assert Path("n").read_text() == "111" and "changes the file n" in warnings()[0]


@pytest.mark.parametrize("workers", [1, 2])
def test_a_maps_outputs_come_back(store, workers):
    cached = store.cached(strict=True)(export)
    cached.map(["a", "b"], workers=workers)
    made = tree("out")
    shutil.rmtree("out")
    assert cached.map(["a", "b"]).built == 0 and tree("out") == made
    shutil.rmtree("out")
    cached("b")
    assert os.listdir("out") == ["b"] and len(BUILDS) == 2 * (workers == 1)


def test_of_items_that_write_one_file_the_last_wins(store):
    cached = store.cached("f")(lambda text: Path("out").write_text(text))
    for items in ("ab", "ba", "cab"):
        cached.map(list(items))
        assert Path("out").read_text() == items[-1]


def test_a_generators_outputs_come_back(store):
    @store.cached(strict=True)
    def rows():
        yield export("a")

    list(rows())
    shutil.rmtree("out")
    assert list(rows()) == [None] and Path("out/a/data").exists() and BUILDS == ["a"]


def test_a_lock_file_puts_outputs_back(store):
    Store(store.root, record="lock").cached(export)("a")
    shutil.rmtree("out")
    Store(store.root, lock="lock").cached(export)("a")
    assert Path("out/a/data").exists() and BUILDS == ["a"]


def secret(name):
    BUILDS.append(name)
    with open(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_TRUNC, 0o600), "w") as file:
        file.write("".join(["hu", "sh"]))


def test_a_private_output_comes_back_private_and_is_not_pushed(tmp_path):
    store = Store(tmp_path / "store", push_to=tmp_path / "team")
    store.cached(secret)("a")
    store.cached(secret).map(["b"])
    store.push(tmp_path / "team")
    os.remove("a")
    store.cached(secret)("a")
    assert stat.S_IMODE(os.stat("a").st_mode) == 0o600 and BUILDS == ["a", "b"]
    assert b"hush" not in everything_in(tmp_path / "team")
    assert [ref for ref in Mirror(tmp_path / "team").refs() if "@map" not in ref.text] == []


def test_a_store_that_others_can_read_keeps_no_private_output(public_path):
    cached = Store(public_path / "store").cached(secret)
    cached("a"), cached("a")
    os.remove("a")
    cached("a")
    assert BUILDS == ["a", "a"] and b"hush" not in everything_in(public_path)


# Random generators


def draw(n):
    BUILDS.append(n)
    return random.random(), np.random.normal()


def seeded(seed, function):
    random.seed(seed)
    np.random.seed(seed)
    return function(), function(), random.random(), np.random.normal()


def test_a_seeded_program_draws_what_it_would_uncached(store):
    cached = store.cached(strict=True)(draw)
    for seed in (1, 2, 1):
        assert seeded(seed, lambda: cached(0)) == seeded(seed, lambda: draw(1))
    assert BUILDS.count(0) == 4


def test_a_draw_before_a_seed_counts(store):
    @store.cached
    def late():
        first = np.random.rand(), random.random()
        np.random.seed(0)
        random.seed(0)
        return first

    assert seeded(1, late) == seeded(1, late.__wrapped__) != seeded(2, late)


def test_a_state_that_is_drawn_from_and_put_back_counts(store):
    @store.cached
    def peek():
        state, number = random.getstate(), random.random()
        random.setstate(state)
        return number

    assert [seeded(n, peek) for n in (1, 2)] == [seeded(n, peek.__wrapped__) for n in (1, 2)]


def test_a_result_of_an_unseeded_process_sets_no_state_and_serves_no_seeded_one(store):
    program = """
        import random
        if sys.argv[2]: random.seed(sys.argv[2])
        print(casstore.Store(sys.argv[1]).cached("f")(lambda: random.random())(), random.random())
    """
    first, second, third = (python(program, store.root, seed).split() for seed in ("", "", "1"))
    assert first[0] == second[0] != third[0] and first[1] != second[1]


def test_a_maps_items_draw_by_the_state_at_its_start_and_leave_it(store, tmp_path):
    def mapped(store, seed, workers):
        return seeded(seed, lambda: list(store.cached(draw).map(range(4), workers=workers)))

    first = mapped(store, 1, 1)
    assert len(set(first[0])) == 4 and first[0] == first[1] and len(BUILDS) == 4
    assert first[2:] == seeded(1, bool)[2:]
    assert mapped(Store(tmp_path / "other"), 1, 2) == first != mapped(store, 2, 1)
    assert seeded(1, lambda: store.cached(draw)(0)) == seeded(1, lambda: draw(0))


# What is unseen


def stamp(n):
    BUILDS.append(n)
    if n == 2 and os.path.exists("broken"):
        raise ValueError
    return time.time_ns()


def test_a_caller_that_has_waited_for_an_unseen_build_uses_it(store, caplog):
    caplog.set_level("INFO", "casstore")
    begun, ended = threading.Event(), threading.Event()

    @store.cached
    def slow():
        begun.set()
        ended.wait(30)
        return time.time_ns()

    with ThreadPoolExecutor(2) as pool:
        builder = pool.submit(slow)
        begun.wait(30)
        waiter = pool.submit(slow)
        eventually(lambda: "waiting for" in caplog.text)
        ended.set()
    assert builder.result() == waiter.result() != slow()


def test_an_unfinished_map_resumes_with_its_unseen_items_and_a_finished_one_does_not(store):
    cached = store.cached(stamp)
    Path("broken").touch()
    with pytest.raises(ItemsFailed):
        cached.map(range(3))
    os.remove("broken")
    assert [cached.map(range(3)).built for _ in range(3)] == [1, 3, 3]
    last = list(cached.map(range(3)))
    assert list(store.cached(max_age="forever")(stamp).map(range(3))) == last


def test_an_item_that_is_changed_is_not_reused(store):
    cached = store.cached("f")(lambda row: row.append(0))
    for _ in range(2):
        cached.map(rows := [[1], [2]])
        assert rows == [[1, 0], [2, 0]]


def test_an_argument_that_loads_lazily_is_not_changed(store):
    class Model:
        def __init__(self):
            self.weights = None

        @store.cached(strict=True)
        def total(self):
            if self.weights is None:
                self.weights = [1, 2]
            return sum(self.weights)

    assert Model().total() == 3 and Model().total.explain().hit


def test_a_ref_that_it_gets_counts_by_its_id(store):
    cached = store.cached("f", strict=True)(lambda: store.get("data")["v"])
    for value in (1, 2):
        store.publish("data", {"v": value}, overwrite=True)
        assert cached() == value and cached.explain().hit


@pytest.mark.parametrize(
    "count", [lambda it: len(it.refs("data/")), lambda it: len(it.history("data/a"))]
)
def test_a_listing_of_the_store_counts(store, count):
    cached = store.cached("f", strict=True)(lambda: count(store))
    for value, name in enumerate("abc", 1):
        store.publish(f"data/{name}", {"v": 0})
        store.publish("data/a", {"v": value}, overwrite=True)
        assert cached() == count(store)
        store.publish(f"other/{name}", {"v": 0})
        assert cached.explain().hit


def test_many_files_are_one_fact(store):
    cached = store.cached("f", strict=True)(
        lambda: [Path(f"d/{n}").read_text() for n in range(500)]
    )
    os.mkdir("d")
    for number in range(501):
        Path(f"d/{number}").write_text("a")
    cached()
    Path("d/500").write_text("not read")
    assert cached.explain().hit and len(store.refs()[0].text) < 3000
    Path("d/250").write_text("b")
    assert "what is in d changed" in str(cached.explain()) and cached()[250] == "b"


@pytest.mark.parametrize("count", [3, 300])
def test_a_listing_is_of_the_names_before_the_build_among_few_or_many(store, count):
    @store.cached(strict=True)
    def index():
        found = sum(len(files) for _, _, files in os.walk("d"))
        Path("d/1/index").write_text("done")
        return found

    for number in range(count):
        os.makedirs(f"d/{number}")
    assert [index(), index()] == [0, 1] and index.explain().hit


def test_a_folder_in_which_it_found_nothing_comes_back(store):
    @store.cached(strict=True)
    def resumes():
        os.makedirs("work", exist_ok=True)
        return os.path.exists("work/checkpoint.pt")

    resumes()
    os.rmdir("work")
    assert resumes.explain().hit and not resumes() and os.path.isdir("work")


@pytest.mark.parametrize(
    ("project", "source"),
    [("logs", "a"), ("wandb/p", "a"), ("pymp-x/p", "a"), ("p", "mlruns/0/scores")],
)
def test_a_folders_name_hides_no_file_of_the_project(store, project, source):
    def run():
        command = [sys.executable, "job.py", store.root, source]
        built = subprocess.check_output(command, cwd=project, text=True)
        return built, Path(project, "out.txt").read_text()

    (source_path := Path(project, source)).parent.mkdir(parents=True)
    Path(project, "job.py").write_text(
        "import casstore, pathlib, sys\n"
        "def copy(source):\n"
        "    print(end='built')\n"
        "    pathlib.Path('out.txt').write_text(open(source).read())\n"
        "casstore.Store(sys.argv[1]).cached(copy)(sys.argv[2])"
    )
    source_path.write_text("old")
    assert run() == ("built", "old")
    Path(project, "out.txt").unlink()
    assert run() == ("", "old")
    source_path.write_text("new")
    assert run() == ("built", "new")


def test_a_result_that_holds_the_projects_path_misses_in_another(store, tmp_path):
    for name in ("first", "second"):
        (folder := tmp_path / name).mkdir()
        (folder / "job.py").write_text(
            "import casstore, sys\n"
            "print(casstore.Store(sys.argv[1]).cached('f')(lambda: __file__ + '.txt')())"
        )
        printed = subprocess.check_output(
            [sys.executable, folder / "job.py", store.root], text=True
        )
        assert printed == f"{folder}/job.py.txt\n"


def test_a_variable_that_native_code_found_unset_counts(store, monkeypatch):
    cached = store.cached("f", strict=True)(lambda: bool(ctypes.CDLL(None).getenv(b"MODE".lower())))
    assert not cached()
    monkeypatch.setenv("mode", "a")
    assert cached()


def test_a_folder_that_an_inner_call_was_given_counts(store):
    inner = store.cached("inner")(lambda folder: len(os.listdir(folder)))
    outer = store.cached("outer", strict=True)(lambda: inner(File("DATA".lower())))
    os.mkdir("data")
    for count in (1, 2):
        Path(f"data/{count}").touch()
        assert outer() == count
