"""What a build does through a link of its own counts for the link's target."""

import glob
import os
import subprocess
import tempfile
from pathlib import Path

import pytest

from casstore import File

pytestmark = pytest.mark.usefixtures("here")


@pytest.fixture(autouse=True)
def _inputs(here):
    for name in ("in", "v2"):
        os.mkdir(name)
        Path(name, "a.txt").write_text(name)


def texts(folder):
    paths = glob.glob(f"{folder}/**/*.txt", recursive=True)
    return sorted(Path(each).read_text() for each in paths)


def to_a_file(folder):
    os.symlink(os.path.abspath("in/a.txt"), f"{folder}/a.txt")


def to_a_folder(folder):
    os.symlink(os.path.relpath("in", folder), f"{folder}/d")


def by_a_program(folder):
    subprocess.run(["ln", "-s", os.path.abspath("in"), f"{folder}/d"], check=True)


def by_a_rename(folder):
    os.mkdir(f"{folder}/first")
    to_a_file(f"{folder}/first")
    os.rename(f"{folder}/first/a.txt", f"{folder}/first/b.txt")
    os.rename(f"{folder}/first", f"{folder}/second")


def to_a_link(folder):
    os.symlink(os.path.abspath("in/a.txt"), f"{folder}/first")
    os.symlink("first", f"{folder}/a.txt")


@pytest.mark.parametrize("link", [to_a_file, to_a_folder, by_a_program, by_a_rename, to_a_link])
@pytest.mark.parametrize("given", [None, str, File])
def test_a_temporary_link_leads_to_an_input(store, link, given):
    inner = store.cached(texts)

    @store.cached(strict=True)
    def read():
        with tempfile.TemporaryDirectory() as folder:
            link(folder)
            return inner(given(folder)) if given else texts(folder)

    assert read() == ["in"] and read.explain().hit
    Path("in/a.txt").write_text("edited")
    assert read() == ["edited"]
    Path("in/b.txt").write_text("new")
    assert read() == ["edited", "new"][: 1 + (link in (to_a_folder, by_a_program))]


def test_so_does_one_that_is_an_output(store):
    @store.cached(strict=True)
    def read():
        Path("latest").unlink(missing_ok=True)
        os.symlink("in/a.txt", "latest")
        return Path("latest").read_text()

    read()
    os.remove("latest")
    assert read.explain().hit and read() == "in" and os.readlink("latest") == "in/a.txt"
    Path("in/a.txt").write_text("edited")
    assert read() == "edited"


def test_what_is_written_through_a_temporary_link_comes_back(store):
    @store.cached(strict=True)
    def write():
        with tempfile.TemporaryDirectory() as folder:
            to_a_folder(folder)
            Path(folder, "d/out").write_text("made")

    write()
    os.remove("in/out")
    assert write.explain().hit and write() is None and Path("in/out").read_text() == "made"


def target():
    return os.readlink("current")


def content():
    return Path("current/a.txt").read_text()


@pytest.mark.parametrize("read", [target, content])
@pytest.mark.parametrize("is_inner", [False, True])
def test_a_link_that_is_used_and_then_replaced_gives_no_stale_hit(store, read, is_inner):
    read = store.cached(read) if is_inner else read

    @store.cached
    def promote():
        found = read()
        os.symlink("v2", "next")
        os.replace("next", "current")
        return found

    os.symlink("in", "current")
    assert [promote(), promote()] == ["in", "v2"]


def test_one_that_is_only_tested_for_and_replaced_hits(store):
    @store.cached(strict=True)
    def promote():
        if os.path.islink("current"):
            os.remove("current")
        os.symlink(Path("v2").resolve(), "current")

    os.symlink("in", "current")
    promote()
    assert promote.explain().hit
