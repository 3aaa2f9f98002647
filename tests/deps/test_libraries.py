"""Another version of a library whose code ran is a miss, and so is another of its settings."""

import decimal
import shutil
import subprocess
import sys
import sysconfig

import pandas as pd
import pytest

from tests.rigs.edits.table import edit, library
from tests.rigs.edits.trial import CASSTORE, Trial, write
from tests.support.needs import need


def soup(factor, record=None, **more):
    files = {"../site-packages/soup/__init__.py": f"def fix(x): return x * {factor}"}
    info = {"RECORD": f"soup/__init__.py,sha256={factor},1\n", **more} if record else {}
    return files | {f"../site-packages/{record}.dist-info/{k}": text for k, text in info.items()}


SHIM = {"../site-packages/soup-0.0.2.dist-info/RECORD": "soup-0.0.2.dist-info/RECORD,,\n"}
FROM_GIT = {"direct_url.json": '{"url": "file:///src/soup", "vcs_info": {}}'}
GONE = {"../site-packages/real-1.0.dist-info": None}
TOP = "import sys; sys.path.append('../site-packages'); import soup"


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (soup(2, "real-1.0") | SHIM, GONE | soup(3, "real-2.0")),
        (soup(2), soup(3)),
        (soup(2, "real-1.0", **FROM_GIT), soup(3, "real-1.0", **FROM_GIT)),
    ],
    ids=["behind a shim", "without a record", "from git"],
)
def test_a_library_that_is_installed_again_misses(tmp_path, before, after):
    trial = Trial(edit("again", "return soup.fix(x)", after, top=TOP), tmp_path)
    write(trial.project, before)
    assert [trial.run().built for _ in range(2)] == [True, False]
    trial.apply()
    assert trial.run().result.strip() == "9"


@pytest.mark.parametrize("own_version", ["", "\n__version__ = '1.0'"])
def test_a_library_counts_as_it_was_imported(tmp_path, own_version):
    upgrade = """
if os.path.exists(old := '../site-packages/real-1.0.dist-info'):
    cached(lambda: 0), time.sleep(0.05)
    os.rename(old, old.replace('1.0', '2.0'))
    open(soup.__file__, 'w').write('def fix(x): return x * 3')
"""
    trial = Trial(edit("late", "return soup.fix(x)", top=f"{TOP}, os, time{upgrade}"), tmp_path)
    write(trial.project, soup(f"2{own_version}", "real-1.0"))
    assert [trial.run().result.strip() for _ in range(2)] == ["6", "9"]


@pytest.mark.parametrize(("name", "misses"), [("inner", True), ("tqdm", False)])
def test_a_librarys_own_dependency_counts_unless_it_is_a_bystander(tmp_path, name, misses):
    upgrade = {f"../site/{name}-1.0.dist-info": None, **library(name, "2.0", 2)}
    trial = Trial(edit("inner", "return ftfy.fix(x)", upgrade, top="import ftfy"), tmp_path)
    write(trial.project, library(name, "1.0", 2))
    write(
        trial.project, {"../site/ftfy/__init__.py": f"import {name}\nfix = lambda x: {name}.fix(x)"}
    )
    trial.run()
    trial.apply()
    assert trial.run().built == misses


def test_numpy_and_python_are_libraries(store):
    import numpy as np

    store.cached("ones")(lambda: np.ones(2))()
    [ref] = store.refs()
    assert f'"library numpy":"{np.__version__}"' in ref.text
    assert '"library python":"{}.{}"'.format(*sys.version_info) in ref.text


EXTENSION = """
#include <Python.h>
long factor(void) { return %d; }
static PyObject *get(PyObject *self, PyObject *none) { return PyLong_FromLong(factor()); }
static PyMethodDef methods[] = {{"factor", get, METH_NOARGS, 0}, {0}};
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "fast", 0, -1, methods};
PyMODINIT_FUNC PyInit_fast(void) { return PyModule_Create(&module); }
"""


@pytest.mark.parametrize(
    ("top", "body"),
    [
        ("import fast", "return fast.factor()"),
        ("from fast import factor", "return factor()"),
        ("", "import fast\nreturn fast.factor()"),
        ("import ctypes\nLIB = ctypes.CDLL('./fast.so')", "return LIB.factor()"),
    ],
    ids=["by module", "by name", "imported in the function", "by ctypes"],
)
def test_the_projects_compiled_module_counts_by_its_content(tmp_path, top, body):
    need(shutil.which("gcc"), "needs gcc")
    trial = Trial(edit("compiled", body, top=top), tmp_path, CASSTORE)
    for factor in (2, 30):
        command = ["gcc", "-shared", "-fPIC", "-I", sysconfig.get_path("include"), "-xc", "-"]
        subprocess.run(
            [*command, "-o", trial.project / "fast.so"],
            input=EXTENSION % factor,
            text=True,
            check=True,
        )
        runs = [trial.run(), trial.run()]
        assert [(int(each.result), each.built) for each in runs] == [
            (factor, True),
            (factor, False),
        ]
        assert "WARNING" not in runs[0].log


def test_an_option_of_pandas_counts_and_its_display_only_where_it_displays(store):
    kind = store.cached("kind")(lambda: pd.Series(["a"], dtype="string").dtype.storage)
    shown = store.cached("shown")(lambda: repr(pd.Series([1 / 3])))
    before = kind(), shown()
    with pd.option_context("display.precision", 2):
        assert kind.explain().hit and shown() != before[1]
    with pd.option_context("mode.string_storage", "python"):
        assert "pandas options changed" in kind.explain().reason and kind() != before[0]


def test_the_decimal_context_counts(store):
    third = store.cached("third")(lambda: str(decimal.Decimal(1) / 3))
    third()
    with decimal.localcontext(prec=2):
        assert third() == "0.33"
