"""Cached functions in a real IPython shell, which is what a notebook's kernel runs."""

import importlib.util
import json
import os
import subprocess
import sys
import textwrap
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from tests.support.needs import need

need(importlib.util.find_spec("IPython"), "needs ipython")

KERNEL = """
import json, sys
from IPython.core.interactiveshell import InteractiveShell
from IPython.utils.capture import capture_output
from traitlets.config import Config

shell = InteractiveShell.instance(config=Config(HistoryManager={"enabled": False}))
for line in sys.stdin:
    with capture_output() as output:
        done = shell.run_cell(json.loads(line), store_history=True)
    print(json.dumps([done.success, done.result, output.stdout, output.stderr]), flush=True)
"""
FIRST_CELL = "import casstore\nstore = casstore.Store('../store', durable=False)"
AUTORELOAD = "%load_ext autoreload\n%autoreload 2"


def cached(body):
    return f"@store.cached\ndef f(x):\n    print('BUILT')\n    {body}\n"


class Outcome(NamedTuple):
    result: object
    was_built: bool


def built(result):
    return Outcome(result, was_built=True)


def hit(result):
    return Outcome(result, was_built=False)


class Notebook:
    """A kernel in a process of its own, whose working folder holds the project's modules."""

    def __init__(self, folder, stack):
        self._folder, self._stack, self._clock = folder, stack, 2_000_000_000
        folder.mkdir()
        self.restart()

    def restart(self):
        self._stack.close()
        self._kernel = self._stack.enter_context(
            subprocess.Popen(
                [sys.executable, "-B", "-c", KERNEL],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                text=True,
                cwd=self._folder,
                env={**os.environ, "IPYTHONDIR": str(self._folder.parent / "ipython")},
            )
        )
        self._stack.callback(self._kernel.kill)
        self.run(FIRST_CELL)

    def run(self, *cells):
        """Run cells, none of which may fail or warn, and return the outcome of the last."""
        for cell in cells:
            print(json.dumps(textwrap.dedent(cell)), file=self._kernel.stdin, flush=True)
            succeeded, result, printed, warned = json.loads(self._kernel.stdout.readline())
            assert succeeded, printed
            assert not warned
        return Outcome(result, "BUILT" in printed)

    def why(self, function="f"):
        return self.run(f"str({function}.explain(3))").result

    def save(self, name, text):
        """Write a module, and date it after the last one, since `%autoreload` goes by that."""
        (path := self._folder / name).write_text(text)
        self._clock += 10
        os.utime(path, (self._clock, self._clock))


@pytest.fixture
def notebook(tmp_path):
    with ExitStack() as stack:
        yield Notebook(tmp_path / "project", stack)


def test_a_helper_that_a_later_cell_redefines_misses_until_that_is_undone(notebook):
    helper = "def clean(x): return x + 1"
    assert notebook.run(helper, cached("return clean(x)"), "f(3)") == built(4)
    notebook.run(helper.replace("1", "2"))
    assert "clean was edited" in notebook.why()
    assert notebook.run("f(3)") == built(5)
    assert notebook.run(helper, "f(3)") == hit(4)


def test_a_constant_that_a_later_cell_sets_misses_until_that_is_undone(notebook):
    assert notebook.run(cached("return x + MIN_LEN"), "MIN_LEN = 10", "f(3)") == built(13)
    notebook.run("MIN_LEN = 200")
    assert "MIN_LEN: 10 → 200" in notebook.why()
    assert notebook.run("f(3)") == built(203)
    assert notebook.run("MIN_LEN = 10", "f(3)") == hit(13)


def test_a_list_that_a_later_cell_changes_in_place_misses(notebook):
    assert notebook.run("sizes = [1]", cached("return x + sum(sizes)"), "f(3)") == built(4)
    assert notebook.run("sizes.append(10)", "f(3)") == built(14)


def test_an_instance_keeps_the_methods_of_the_class_that_made_it(notebook):
    kind, instance = "class Cleaner:\n    def apply(self, x): return x + 1", "cleaner = Cleaner()"
    assert notebook.run(kind, instance, cached("return cleaner.apply(x)"), "f(3)") == built(4)
    assert notebook.run(kind.replace("1", "2"), "f(3)").result == 4
    assert notebook.run("f(3)") == hit(4)
    assert notebook.run(instance, "f(3)") == built(5)


def test_rerun_cells_and_unrelated_ones_hit(notebook):
    cells = ["def clean(x): return x + 1", cached("return clean(x)")]
    assert notebook.run(*cells, "f(3)") == built(4)
    assert notebook.run(*cells, "f(3)") == hit(4)
    assert notebook.run(*(f"# A comment.\n{cell}" for cell in cells), "f(3)") == hit(4)
    assert notebook.run("def plot(): pass", "EPOCHS = 3", "f(3)") == hit(4)


def test_an_import_that_moves_into_the_functions_cell_hits(notebook):
    function = cached("return math.factorial(x)")
    assert notebook.run("import math", function, "f(3)") == built(6)
    assert notebook.run(f"import math\n{function}", "f(3)") == hit(6)


def test_a_restarted_kernel_hits_whatever_the_order_of_its_cells(notebook):
    cells = [
        "from dataclasses import dataclass\n@dataclass\nclass Config:\n    size: int = 2",
        "STOP = {'a', 'an', 'the'}",
        "count = lambda x: x + len(STOP)",
        cached("return count(x) * Config().size"),
    ]
    assert notebook.run(*cells, "f(3)") == built(12)
    notebook.restart()
    assert notebook.run("\n".join(reversed(cells)), "f(3)") == hit(12)


def test_a_file_that_a_cell_opens_is_followed(notebook):
    notebook.save("3.txt", "old")
    function = cached("with open(f'{x}.txt') as file: return file.read()")
    assert notebook.run(function, "f(3)") == built("old")
    notebook.save("3.txt", "new")
    assert "3.txt changed" in notebook.why()
    assert notebook.run("f(3)") == built("new")


@pytest.mark.parametrize(
    ("statement", "name"),
    [("import helpers", "helpers.clean"), ("from helpers import clean", "clean")],
)
def test_an_autoreloaded_helper_misses_until_the_edit_is_undone(notebook, statement, name):
    helper = "def clean(x):\n    return x + 1\n"
    notebook.save("helpers.py", helper)
    assert notebook.run(AUTORELOAD, statement, cached(f"return {name}(x)"), "f(3)") == built(4)
    notebook.save("helpers.py", helper.replace("1", "2"))
    assert "helpers.clean was edited" in notebook.why()
    assert notebook.run("f(3)") == built(5)
    notebook.save("helpers.py", helper)
    assert notebook.run("f(3)") == hit(4)


def test_an_autoreloaded_method_and_constant_miss_and_then_hit_after_a_restart(notebook):
    module = "WIDTH = 1\nclass Cleaner:\n    def apply(self, x):\n        return x + WIDTH\n"
    cells = ["import helpers\ncleaner = helpers.Cleaner()", cached("return cleaner.apply(x)")]
    notebook.save("helpers.py", module)
    assert notebook.run(AUTORELOAD, *cells, "f(3)") == built(4)
    notebook.save("helpers.py", module := module.replace("1", "5"))
    assert notebook.run("f(3)") == built(8)
    notebook.save("helpers.py", module.replace("+", "*"))
    assert notebook.run("f(3)") == built(15)
    notebook.restart()
    assert notebook.run(*cells, "f(3)") == hit(15)


@pytest.mark.parametrize(
    ("statement", "name"), [("import steps", "steps.f"), ("from steps import f", "f")]
)
def test_an_autoreloaded_cached_function_stores_each_result_under_its_own_code(
    notebook, statement, name
):
    module, call = f"{FIRST_CELL}\n{cached('return x + 1')}", f"{name}(3)"
    edited = module.replace("+ 1", "+ 2")
    notebook.save("steps.py", module)
    assert notebook.run(AUTORELOAD, statement, call) == built(4)
    notebook.save("steps.py", edited)
    assert "the function was edited" in notebook.why(name)
    assert notebook.run(call) == built(5)
    notebook.save("steps.py", module)
    assert notebook.run(call) == hit(4)
    notebook.save("steps.py", edited)
    notebook.restart()
    assert notebook.run(statement, call) == hit(5)


def test_an_edit_that_is_not_reloaded_counts_only_after_a_restart(notebook):
    cells = ["import helpers", cached("return helpers.clean(x)")]
    notebook.save("helpers.py", "def clean(x): return x + 1")
    notebook.run(*cells)
    notebook.save("helpers.py", "def clean(x): return x + 2")
    assert notebook.run("f(3)") == built(4)
    notebook.restart()
    assert notebook.run(*cells, "f(3)") == built(5)
