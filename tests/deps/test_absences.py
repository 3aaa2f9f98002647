"""That a path is absent is a fact, however much its name looks like a credential."""

import glob
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from casstore.deps.kinds import missing

pytestmark = pytest.mark.usefixtures("here")

NAME = "hushZrT2vXk0LmWn5YbJd3"


def opens(path):
    try:
        return Path(path).read_text() == ""
    except OSError:
        return False


def in_a_shell(path):
    return subprocess.run(["sh", "-c", 'test -e "$0"', path], check=False).returncode == 0


def in_a_pattern(path):
    return bool(glob.glob(f"{os.path.dirname(path)}/*.wav"))


def stored(store):
    return "".join(ref.text for ref in store.refs())


@pytest.mark.parametrize(
    ("path", "find"),
    [
        (f"clips/{NAME}.wav", os.path.exists),
        (f"clips/{NAME}.wav", opens),
        (f"clips/{NAME}.wav", in_a_shell),
        (f"clips/{NAME}/a.wav", in_a_pattern),
        (f"clips/new/{NAME}/a.wav", opens),
        (f"{{here}}/clips/{NAME}.wav", os.path.exists),
    ],
)
def test_it_hits_until_that_very_name_appears(store, path, find):
    path = Path(path.format(here=os.getcwd()))
    cached = store.cached("finds", strict=True)(lambda path: find(path))
    os.mkdir("clips")
    assert not cached(str(path))
    Path("clips/other.wav").touch()
    assert cached.explain(str(path)).hit and NAME not in stored(store)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.touch()
    assert "clips/ appeared" in str(cached.explain(str(path)))
    assert cached(str(path))


def test_a_folder_that_is_there_may_have_any_name(store):
    cached = store.cached("finds", strict=True)(lambda: os.path.exists(f"{NAME}/a.csv"))
    os.mkdir(NAME)
    assert not cached() and cached.explain().hit
    Path(NAME, "a.csv").touch()
    assert "a.csv appeared" in str(cached.explain())


def test_a_python_in_a_folder_with_a_random_name_is_cached(store, capfd):
    """As it starts, Python seeks its library in the folders above it."""
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", f"{NAME}/env"], check=True)
    code = "import os; print('ran'); open(os.environ['CASSTORE_OUT'] + '/a', 'w')"
    for _ in range(2):
        store.run("child", [os.path.abspath(f"{NAME}/env/bin/python"), "-c", code])
    assert "".join(capfd.readouterr()).split() == ["ran"]


def test_many_are_one_fact_that_has_none_of_their_names(store):
    @store.cached(strict=True)
    def count(start):
        return sum(opens(f"clips/{start}{number}") for number in range(500))

    os.mkdir("clips")
    assert count(NAME) == 0 and count.explain(NAME).hit
    assert "many clips missing " in stored(store) and "many clips file " not in stored(store)
    Path(f"clips/{NAME}250").touch()
    assert count(NAME) == 1


def test_a_folder_that_has_settled_is_listed_once_until_it_changes(store, monkeypatch):
    monkeypatch.setattr(missing, "COARSE_TICK", 20_000_000)
    cached = store.cached("finds", strict=True)(lambda path: os.path.exists(path))
    os.mkdir("clips")
    path = f"clips/{NAME}"
    assert not cached(path)
    time.sleep(0.03)
    before = missing._hashes_in.cache_info().misses
    assert [cached(path) for _ in range(3)] == [False] * 3
    assert missing._hashes_in.cache_info().misses == before + 1
    Path(path).touch()
    assert cached(path)


CHILD = """
import os, sys, casstore

@casstore.Store(sys.argv[1]).cached
def finds(name):
    return os.path.exists("clips/" + name)

print(finds(sys.argv[2]))
"""


@pytest.mark.parametrize("in_a_child", [False, True])
def test_the_caller_of_a_hit_depends_on_it_too(store, in_a_child):
    inner = store.cached("inner")(lambda name: os.path.exists(f"clips/{name}"))
    command = [sys.executable, "child.py", str(store.root), NAME]

    @store.cached
    def outer(name):
        return b"True" in subprocess.check_output(command) if in_a_child else inner(name)

    os.mkdir("clips")
    Path("child.py").write_text(CHILD)
    assert not outer.__wrapped__(NAME)
    assert not outer(NAME) and outer.explain(NAME).hit and NAME not in stored(store)
    Path("clips", NAME).touch()
    assert outer(NAME)


def test_a_program_that_is_named_like_a_credential_is_no_fact(store):
    cached = store.cached("runs")(lambda word: subprocess.call(["sh", "-c", word]))
    assert cached(NAME) == 127
    assert not cached.explain(NAME).hit and NAME not in stored(store)
