"""Watching a build changes nothing, and each build hears its own code and files only."""

# ruff: noqa: E501

import json
import os
import queue
import shutil
import sys
import sysconfig
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from casstore import File
from casstore.deps.trace import code, starts
from tests.kit import python
from tests.rigs.edits.table import CLEAN, STALE, edit
from tests.rigs.edits.trial import CASSTORE, Trial
from tests.support.needs import need

BY_PROFILER = "import sys; sys.modules['casstore.deps.trace._starts'] = None\n" + CASSTORE
only_on_3_11 = pytest.mark.skipif(sys.version_info >= (3, 12), reason="it has sys.monitoring")

pytestmark = pytest.mark.usefixtures("here")


def facts(store, name):
    return [json.loads(ref.text)["@traced"]["answers"] for ref in store.refs(name, mirrors=False)]


def test_the_quickest_hook_is_there():
    need(shutil.which("gcc"), "needs a compiler at the install")
    need(os.path.exists(f"{sysconfig.get_path('include')}/Python.h"), "needs Python's headers")
    assert starts.best() is not starts.Starts


@only_on_3_11
@pytest.mark.parametrize("name", ["a helper's helper", "a method", "a variable that was not set"])
def test_the_fallback_gives_the_same_facts(name, tmp_path):
    [chosen] = (each for each in STALE if each.name == name)
    keys = []
    for folder, setup in (("compiled", CASSTORE), ("profiled", BY_PROFILER)):
        Trial(chosen, tmp_path / folder, setup).run()
        keys.append(
            python("print(casstore.Store(sys.argv[1]).refs()[0].key)", tmp_path / folder / "cache")
        )
    assert keys[0] == keys[1]


POOL = """
import helpers
from concurrent.futures import ThreadPoolExecutor
pool = ThreadPoolExecutor(1)
pool.submit(int).result()
"""
TOOLS = {
    "coverage": "import coverage; coverage.Coverage(data_file=None).start()",
    "pdb": "import io, pdb; pdb.Pdb(stdin=io.StringIO('b os.getenv\\nc\\n'), stdout=io.StringIO()).set_trace()",
    "cProfile": "import cProfile; cProfile.Profile().enable()",
}
SETUPS = [CASSTORE, BY_PROFILER][: 1 + (sys.version_info < (3, 12))]


@pytest.mark.parametrize("setup", SETUPS, ids=["hook", "fallback"][: len(SETUPS)])
@pytest.mark.parametrize(
    ("top", "body"),
    [
        *((f"import helpers, os\n{start}", "return helpers.outer(x)") for start in TOOLS.values()),
        ("import helpers", f"{TOOLS['cProfile']}\nreturn helpers.outer(x)"),
        (POOL, "return pool.submit(helpers.outer, x).result()"),
    ],
    ids=[*TOOLS, "a profiler that the build starts", "a pool from before the build"],
)
def test_it_works_beside(top, body, setup, tmp_path):
    trial = Trial(edit("tool", body, CLEAN, top=top), tmp_path, setup)
    assert [trial.run().built for _ in range(2)] == [True, False]
    trial.apply()
    after = trial.run()
    assert after.result.split()[0] == "10" and "WARNING" not in after.log


def test_recursion_that_python_allows_does_not_overflow_the_stack(tmp_path):
    top = """
import helpers, sys
sys.setrecursionlimit(200_000)
def down(n): return down(n - 1) if n else helpers.clean(1)
"""
    trial = Trial(edit("deep", "return down(100_000)", CLEAN, top=top), tmp_path)
    assert [trial.run().built for _ in range(2)] == [True, False]
    trial.apply()
    assert trial.run().result.strip() == "3"


def test_a_cached_function_recurses_as_deep_as_an_uncached_one(store):
    program = """
        @casstore.Store(sys.argv[1], durable=False).cached
        def total(n):
            return n and n + total(n - 1)
        sys.setrecursionlimit(150)
        print(total(100), sys.getrecursionlimit())
    """
    assert python(program, store.root) == "5050 150"


def read(name):
    return Path(f"{name}.txt").read_text()


def test_32_threads_of_unlike_calls_keep_their_facts_apart(store):
    barrier, names = threading.Barrier(32), [f"step{n}" for n in range(32)]
    scope = {"__name__": __name__, "read": read, "barrier": barrier, "Pool": ThreadPoolExecutor}
    for name in names:
        Path(f"{name}.txt").write_text(name)
        source = f"""
def help_{name}():
    return read('{name}') + {name.upper()}
def {name}():
    barrier.wait(60)
    with Pool(1) as pool:
        text = pool.submit(help_{name}).result()
    barrier.wait(60)
    return text
{name.upper()} = "!"
"""
        exec(source, scope)
    with ThreadPoolExecutor(32) as pool:
        found = pool.map(lambda name: store.cached(f"{name}.", strict=True)(scope[name])(), names)
        assert list(found) == [f"{name}!" for name in names]
    for name in names:
        [answers] = facts(store, f"{name}.")
        own = {
            each for each in answers if "step" in each.lower() and not each.startswith("members")
        }
        assert own == {
            f"file {name}.txt",
            f"code :help_{name}",
            f"value :help_{name}",
            f"value :{name.upper()}",
        }


def test_a_thread_that_has_no_part_in_a_build_gives_it_nothing(store):
    begun, done = threading.Event(), threading.Event()
    Path("other.txt").write_text("a")

    def bystander():
        begun.wait(30)
        store.cached(read)("other")
        os.system("true")
        read("other")
        done.set()

    @store.cached(strict=True)
    def pure():
        begun.set()
        return done.wait(30)

    (thread := threading.Thread(target=bystander)).start()
    assert pure()
    thread.join()
    assert not [each for each in facts(store, "pure")[0] if "other" in each or "read" in each]


def test_a_thread_that_serves_a_builds_queue_counts(store):
    requests = queue.Queue()

    def serve():
        while request := requests.get():
            request.put(read("served"))

    @store.cached(ignore=["global:requests"])
    def ask():
        requests.put(reply := queue.Queue())
        return reply.get()

    (thread := threading.Thread(target=serve)).start()
    try:
        for text in ("a", "bb"):
            Path("served.txt").write_text(text)
            assert ask() == text
    finally:
        requests.put(None)
        thread.join()


def test_os_is_as_it_was_for_the_code_that_minds(store):
    def identities():
        return [id(vars(os)[name.lower()]) for name in ("LSTAT", "FSPATH")], id(type(os.environ))

    assert store.cached(identities)() == identities()


def test_a_fault_of_the_watcher_costs_the_hit_and_not_the_call(store, warnings, monkeypatch):
    Path("a.txt").write_text("a")
    cached = store.cached("faulty")(lambda: read("a"))
    with monkeypatch.context() as patch:
        patch.setattr(code.CodeCollector, "heard", lambda *_: 1 / 0)
        assert cached() == "a"
    assert "ZeroDivisionError" in warnings()[0]
    assert not cached.explain().hit


def test_a_handlers_exception_reaches_the_function(store):
    program = """
        import signal
        def ring(*_): raise TimeoutError
        signal.signal(signal.SIGALRM, ring)
        class Slow:
            def __casstore_describe__(self):
                os.kill(os.getpid(), signal.SIGALRM)
        SLOW = Slow()
        def helper(): return SLOW and "not interrupted"
        @casstore.Store(sys.argv[1]).cached
        def f():
            try: return helper()
            except TimeoutError: return "interrupted"
            finally: signal.signal(signal.SIGALRM, signal.SIG_IGN)
        print(f())
    """
    assert python(program, store.root) == "interrupted"


@pytest.mark.parametrize("how", ["call", "map", "workers", "missing File"])
def test_what_a_failed_inner_call_read_counts_for_the_outer_one(store, how):
    @store.cached
    def parse(n):
        return int(read(n))

    @store.cached
    def parse_file(path: File):
        return int(Path(path).read_text())

    @store.cached
    def outer(how):
        if how == "call":
            try:
                return [parse(0), parse(1)]
            except ValueError:
                return [5]
        if how == "missing File":
            return list(parse_file.map(["0.txt", "late.txt"], errors="skip"))
        return list(parse.map(range(2), errors="skip", workers=1 + (how == "workers")))

    Path("0.txt").write_text("5")
    Path("1.txt").write_text("broken")
    assert outer(how) == [5]
    for name in ("1.txt", "late.txt"):
        Path(name).write_text("77")
    assert outer(how) == [5, 77]
