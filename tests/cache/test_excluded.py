"""`File(folder, exclude=...)` leaves files out of a key, and never out of what a build has read."""

import os
import pickle
import shutil
from pathlib import Path

import pytest

import casstore
from casstore import File
from tests.kit import Tally

BUILDS = Tally()


@pytest.fixture(autouse=True)
def data(here):
    BUILDS.clear()
    write("data/a.txt", "a")
    write("data/run.log", "1")
    return File("data", exclude=["*.log"])


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_text(text)


@pytest.mark.parametrize("by", ["content", "stat"])
@pytest.mark.parametrize(
    ("pattern", "out", "kept"),
    [
        ("*.tmp", ["x.tmp", ".tmp", "deep/er/x.tmp", "y.tmp/inside"], ["x.tmpl", "X.TMP"]),
        ("build/", ["build/x", "deep/build/x"], ["other/build"]),
        ("/top", ["top"], ["deep/top"]),
        ("./sub/*.csv", ["sub/x.csv"], ["sub/deep/x.csv", "deep/sub/x.csv"]),
        ("sub/**/x?", ["sub/x1", "sub/a/b/x2"], ["x1", "sub/x12"]),
    ],
)
def test_patterns_match_as_in_a_gitignore(pattern, out, kept, by):
    def key():
        return casstore.describe(File("data", by, exclude=pattern)).key

    for name in (*out, *kept):
        before = key()
        write(f"data/{name}", "new")
        assert (key() == before) == (name in out), name


def test_without_patterns_a_key_is_as_it_was(store):
    folder = store.ingest("data", "data").id
    for each in (File("data"), File("data", exclude=[])):
        assert casstore.describe(each).text == f'{{"$folder":"{folder}"}}'


@pytest.mark.parametrize(
    ("path", "exclude", "cause"),
    [
        ("data", ["!keep"], "back in"),
        ("data", [""], "nothing inside"),
        ("data", ["../x"], "nothing inside"),
        ("/data", ["/data/logs"], "nothing inside"),
        ("data", [1], "as strings"),
        ("s3://bucket/data", ["*.log"], "not for a URL"),
    ],
)
def test_what_cannot_be_excluded_is_refused(path, exclude, cause):
    with pytest.raises(casstore.InvalidInput, match=cause):
        File(path, exclude=exclude)


def test_it_pickles_and_may_hide_what_cannot_be_stored(data):
    os.mkfifo("data/pipe.log")
    assert casstore.describe(pickle.loads(pickle.dumps(data))) == casstore.describe(data)


def texts(folder):
    BUILDS.append("texts")
    return [each.read_text() for each in sorted(Path(folder).glob("*.txt"))]


def test_excluded_files_may_change_come_and_be_written_by_the_build(store, data):
    @store.cached(strict=True)
    def logging(folder):
        write(f"{folder}/own.log", "begun")
        return texts(folder)

    assert logging(data) == ["a"]
    write("data/run.log", "22"), write("data/new/more.log", "3")
    assert logging(data) == ["a"] and len(BUILDS) == 1
    assert "a.txt" not in store.refs()[0].text  # the key has it
    write("data/a.txt", "bb")
    assert logging(data) == ["bb"]


@pytest.mark.parametrize("name", ["run.log", "link.txt"])
def test_an_excluded_file_that_is_read_counts(store, data, name):
    os.symlink("run.log", "data/link.txt")
    cached = store.cached("f", strict=True)(lambda folder: Path(folder, name).read_text())
    assert cached(data) == "1" and cached.explain(data).hit
    shutil.copytree("data", "copy/data", symlinks=True)
    write("copy/data/run.log", "22")
    assert cached(File("copy/data", exclude=["*.log"])) == "22"
    write("data/run.log", "333")
    assert cached(data) == "333"


@pytest.mark.parametrize("patterns", [(), ["*.log"]])
def test_an_excluded_file_that_it_would_find_counts(store, data, patterns):
    cached = store.cached("f", strict=True)(lambda folder: sorted(os.listdir(folder)))
    os.remove("data/run.log")
    assert cached(File("data", exclude=patterns)) == ["a.txt"]
    write("data/run.log", "1")
    assert cached(data) == ["a.txt", "run.log"]


def test_a_command_depends_on_the_excluded_file_that_it_reads(store, data):
    for text in ("1", "22"):
        write("data/run.log", text)
        command = ["sh", "-c", 'cat data/run.log > "$CASSTORE_OUT/a"']
        assert store.run("copy", command, inputs=[data])["a"] == text.encode()


def test_an_outer_call_depends_on_what_remains(store):
    inner = store.cached(texts)
    outer = store.cached("outer", strict=True)(lambda: inner(File("data", exclude=["*.log"])))
    assert outer() == ["a"]
    write("data/run.log", "22")
    assert outer.explain().hit
    write("data/a.txt", "bb")
    assert "data changed" in str(outer.explain()) and outer() == ["bb"]
