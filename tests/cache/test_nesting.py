"""An inner call's files count for its caller as they were then, be they few or packed."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from casstore import File
from casstore.deps.kinds import UNREADABLE
from casstore.deps.kinds.files import Many
from casstore.deps.world.facts import World

pytestmark = pytest.mark.usefixtures("here")

few_or_many = pytest.mark.parametrize("count", [3, 210])


def write(paths, text="1"):
    for path in map(Path, paths):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)


def total(count):
    return sum(int(Path(f"d/{number}").read_text()) for number in range(count))


def walked(count):
    return sum(len(files) for _, _, files in os.walk("d"))


def sizes(count):
    return sum(os.path.getsize(f"d/{number}") for number in range(count))


@few_or_many
@pytest.mark.parametrize("read", [total, sizes])
def test_a_file_that_the_caller_then_rewrites(store, count, read):
    inner = store.cached(read)

    @store.cached
    def outer():
        found = inner(count)
        Path("d/0").write_text("11")
        return found

    write(f"d/{number}" for number in range(count))
    assert outer() == count
    assert outer() == read(count) != count


@few_or_many
def test_a_folder_that_the_caller_then_adds_to(store, count):
    inner = store.cached(walked)

    @store.cached
    def outer():
        found = inner(count)
        Path("d/1/index").touch()
        return found

    write(f"d/{number}/a" for number in range(count))
    assert [outer(), outer()] == [count, count + 1] and outer.explain().hit


def test_a_folder_that_it_was_given_and_the_caller_then_adds_to(store):
    inner = store.cached("inner")(lambda folder: len(os.listdir(folder)))

    @store.cached
    def outer():
        found = inner(File("d"))
        Path("d/index").write_text("done")
        return found

    write(["d/a"])
    assert [outer(), outer()] == [1, 2] and outer.explain().hit


def exists(path):
    return os.path.exists(path)


def opens(path):
    try:
        return bool(Path(path).read_text())
    except FileNotFoundError:
        return False


@pytest.mark.parametrize("is_inner", [False, True])
@pytest.mark.parametrize("has", [exists, opens])
@pytest.mark.parametrize("path", ["a.txt", "hushZrT2vXk0LmWn5YbJd3"])
def test_a_file_that_is_made_only_if_absent_keeps_its_edit(store, path, has, is_inner):
    has = store.cached(has) if is_inner else has

    @store.cached
    def outer():
        os.makedirs("clips", exist_ok=True)
        if not has(f"clips/{path}"):
            Path("clips", path).write_text("first")
        return Path("clips", path).read_text()

    assert outer() == "first"
    Path("clips", path).write_text("edited")
    assert outer() == "edited"


def test_a_folder_that_the_caller_clears_first_is_no_input(store):
    inner = store.cached(exists)

    @store.cached(strict=True)
    def outer():
        shutil.rmtree("out", ignore_errors=True)
        os.mkdir("out")
        Path("out/a").write_text(str(inner("out/a")))

    outer(), outer()
    assert outer.explain().hit


@few_or_many
def test_the_caller_may_ignore_its_files(store, count):
    inner = store.cached(total)
    outer = store.cached("outer", ignore=["file:d"])(lambda: inner(count))
    write(f"d/{number}" for number in range(count))
    outer()
    write(["d/0"], "5")
    assert outer.explain().hit


JOB = """
import os, sys, pathlib, casstore

@casstore.Store(sys.argv[1]).cached
def size(beside):
    found = os.walk(pathlib.Path(__file__).parent / "d")
    paths = [beside, *(f"{folder}/{name}" for folder, _, names in found for name in names)]
    return sum(len(open(each).read()) for each in paths)

print(size(sys.argv[2]), size.explain(sys.argv[2]).hit)
"""


@few_or_many
@pytest.mark.parametrize("name", ["d/0/a", "d/0/new"])
def test_a_copy_of_the_project_checks_its_own_files(store, count, name):
    def run(project):
        command = [sys.executable, f"{project}/job.py", store.root, os.path.abspath("stop.txt")]
        return subprocess.check_output(command, text=True).split()

    write(["stop.txt", "one [v2]/pyproject.toml"], "")
    write(f"one [v2]/d/{number}/a" for number in range(count))
    write(["one [v2]/job.py"], JOB)
    assert run("one [v2]") == [str(count), "True"]
    write([f"{shutil.copytree('one [v2]', 'two')}/{name}"], "111")
    assert run("two") == [str(count + 2 + name.endswith("new")), "True"]


def convert(name):
    Path("out", name).write_text("converted")


@pytest.mark.parametrize("workers", [None, 0, 2])
@pytest.mark.parametrize("is_stored", [False, True])
def test_the_caller_lists_a_folder_that_it_then_fills(store, workers, is_stored):
    inner = store.cached(convert)

    @store.cached
    def resume():
        todo = sorted({"a", "b"} - set(os.listdir("out")))
        list(map(inner, todo) if workers is None else inner.map(todo, workers=workers or 1))
        return todo

    os.mkdir("out")
    for name in "ab" * is_stored:
        inner(name)
        os.remove(f"out/{name}")
    assert resume() == ["a", "b"]
    write(["out/a"], "edited")
    assert resume() == [] and Path("out/a").read_text() == "edited"


def test_its_listing_counts_though_the_caller_makes_a_later_one(store):
    inner = store.cached(walked)

    @store.cached
    def outer():
        found = inner(0)
        Path("d/b").touch()
        return found, len(os.listdir("d"))

    write(["d/a"])
    assert [outer(), outer()] == [(1, 2), (2, 2)]


@pytest.mark.parametrize("given", [File, str])
@pytest.mark.parametrize("folder", ["old", "new"])
def test_files_that_come_and_go_within_the_caller_are_no_input(store, given, folder):
    fill = store.cached("fill")(lambda: write([f"{folder}/1", f"{folder}/2"]))
    count = store.cached("count")(lambda path: len(os.listdir(path)))

    @store.cached(strict=True)
    def outer():
        fill()
        found = count(given(folder))
        os.remove(f"{folder}/1"), os.remove(f"{folder}/2")
        if folder == "new":
            os.rmdir(folder)
        return found

    os.mkdir("old")
    assert outer() == 2 and outer.explain().hit


def fetch():
    if not os.path.exists("d/raw"):
        write(["d/raw"], "fetched")
    return Path("d/raw").read_text()


@pytest.mark.parametrize("is_inner", [False, True])
def test_a_download_that_is_deleted_after_use_must_be_absent(store, is_inner):
    get = store.cached(fetch) if is_inner else fetch

    @store.cached
    def outer():
        found = get()
        os.remove("d/raw")
        return found

    assert outer() == "fetched" and outer.explain().hit
    write(["d/raw"], "by hand")
    assert outer() == "by hand"


@pytest.mark.parametrize("is_inner", [False, True])
def test_a_folder_that_is_filled_and_then_put_in_place_hits(store, is_inner):
    def fill():
        write(["out.new/a"], Path("in").read_text())

    fill = store.cached(fill) if is_inner else fill

    @store.cached(strict=True)
    def outer():
        fill()
        shutil.rmtree("out", ignore_errors=True)
        os.rename("out.new", "out")

    for text in ("first", "second"):
        write(["in"], text)
        outer()
        write(["out/a"], "edited")
        outer()
        assert outer.explain().hit and Path("out/a").read_text() == text
    write(["out/stray"])
    assert not outer.explain().hit


def test_a_malformed_packed_fact_of_an_inner_hit_raises_nothing(store, monkeypatch):
    """A stranger's may be anything, and holds if its answer is that it cannot be read."""
    inner, answers = store.cached("inner")(lambda: 1), World.answers
    forged = {Many.packing("unknown", "d", ["a"]).question: UNREADABLE}
    with monkeypatch.context() as patch:
        patch.setattr(World, "answers", lambda self, now: answers(self, now) | forged)
        inner()
    assert inner.explain().hit
    outer = store.cached("outer")(lambda: inner() + 1)
    assert outer() == 2 and not outer.explain().hit
