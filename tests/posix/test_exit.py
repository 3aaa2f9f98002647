"""The store at the interpreter's exit. tests/rigs/interrupts exits at every point of a call."""

import textwrap

import pytest

import casstore
from tests.kit import python

EXITING = """
        import atexit, threading
        os.dup2(1, 2)  # Python reports an error at exit there, and still exits with 0
        folder = pathlib.Path(sys.argv[1])
"""

WORK = """
        def work():
            members = {"large": np.ones(9 << 20, "u1"), "a": 1, "b": 2}
            store = casstore.Store(folder / "store")
            store.publish("pushed", members)
            store.push(folder / "mirror")
            casstore.Store(folder / "other").pull(folder / "mirror")
            pushing = casstore.Store(folder / "store", push_to=folder / "mirror")
            pushing.get_or_build("built", None, lambda: {"a": 3, "b": 4})
            shared = casstore.Store(folder / "mirror", shared=True)
            shared.get_or_build("shared", None, lambda: {"a": 5, "b": 6})
"""

WHEN = {
    "in an exit hook": "atexit.register(work)",
    "after main": """
        threading.Thread(target=lambda: (threading.main_thread().join(), work())).start()
    """,
    # This is how Python 3.12 treats every thread that is started at exit.
    "without threads": """
        def refuse(thread):
            raise RuntimeError("can't create new thread at interpreter shutdown")
        threading.Thread.start = refuse
        atexit.register(work)
    """,
    "in a finaliser": """
        class Saver:
            def __del__(self):
                work()
        import gc
        gc.set_threshold(0)  # so that the first collection is the one at exit
        saver = Saver()
        saver.cycle = saver
        del saver
    """,
}


def run(folder, *parts):
    return python("\n".join(map(textwrap.dedent, [EXITING, *parts])), folder)


@pytest.mark.parametrize("when", WHEN)
def test_publishing_pushing_and_building_work_at_exit(tmp_path, when):
    assert run(tmp_path, WORK, WHEN[when]) == ""
    mirror = casstore.Mirror(tmp_path / "mirror")
    assert [ref.name for ref in mirror.refs()] == ["built", "pushed", "shared"]
    assert mirror.verify().ok and not list(tmp_path.glob("mirror/claims/*"))
    assert casstore.Store(tmp_path / "other").get("pushed")["large"].all()


@pytest.mark.parametrize("when", ["in an exit hook", "without threads"])
def test_first_frame_is_published_at_exit(store, tmp_path, when):
    pytest.importorskip("pandas")
    code = """
        import pandas
        frame = pandas.DataFrame({"a": range(1000), "b": 0.5})  # long enough for Arrow's threads
        def work():
            casstore.Store(folder / "store").publish("frame", {"frame": frame})["frame"]
    """
    assert run(tmp_path, code, WHEN[when]) == ""
    assert store.get("frame")["frame"].shape == (1000, 2)


def test_exit_is_silent_when_things_outlive_the_modules(tmp_path):
    """A library such as torch keeps modules alive, so Python clears their names one by one."""
    code = """
        store = casstore.Store(folder / "store")
        store.cached("one")(lambda: 1)()
        os.kept = store, store.publish("a", {"v": 1}), store.stage(), list(sys.modules.values())
    """
    assert run(tmp_path, code) == ""


def test_exit_hook_publishes_while_a_daemon_thread_is_in_the_middle_of_calls(store, tmp_path):
    code = """
        store, busy = casstore.Store(folder / "store"), threading.Event()
        def churn():
            while True:
                store.publish("churn", {"v": os.urandom(8)}, overwrite=True)["v"]
                busy.set()
        atexit.register(store.publish, "last", {"v": 1})
        threading.Thread(target=churn, daemon=True).start()
        busy.wait()
    """
    assert run(tmp_path, code) == ""
    assert store.get("last")["v"] == 1 and store.verify().ok


def test_finaliser_does_not_wait_for_a_daemon_thread_that_is_frozen_in_a_commit(store, tmp_path):
    code = """
        import gc, signal
        store, committing = casstore.Store(folder / "store"), threading.Event()
        class Closer:
            def __del__(self):
                self.artifact.close()
                try:
                    store.get("a")
                except casstore.Unsupported as error:
                    print(error, flush=True)
        def stick(event, arguments):
            if event == "open" and str(arguments[0]).endswith("refs.journal"):
                committing.set()
                time.sleep(600)
        gc.set_threshold(0)  # so that the first collection is the one at exit
        closer = Closer()
        closer.artifact, closer.cycle = store.publish("a", {"v": 1}), closer
        del closer
        sys.addaudithook(stick)
        threading.Thread(target=store.publish, args=["b", {"v": 2}], daemon=True).start()
        committing.wait()
        signal.alarm(20)  # ends a process that hangs
    """
    assert "frozen a daemon thread" in run(tmp_path, code)
    assert [ref.name for ref in store.refs()] == ["a"] and store.verify().ok
