"""Checks an install that had no compiler. `.ci/installs` runs it, in a scratch folder."""

import subprocess
from pathlib import Path

import casstore
from casstore.deps.world import tap

store = casstore.Store("store")


class Tally(list):
    def __casstore_describe__(self):
        return None


builds = Tally()


@store.cached
def by_python():
    builds.append("python")
    return Path("data").read_text()


@store.cached
def by_a_program():
    builds.append("program")
    return subprocess.check_output(["cat", "data"], text=True)


assert not tap.is_present
for text in ("first", "second"):
    Path("data").write_text(text)
    assert [by_python(), by_python(), by_a_program(), by_a_program()] == [text] * 4
assert builds == ["python", "program", "program"] * 2, builds
