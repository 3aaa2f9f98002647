"""Forks at awkward moments. tests/rigs/interrupts tries them at every point of a call."""

import subprocess

import pytest

from tests.kit import python

FORKING = """
        import signal, threading, warnings
        warnings.filterwarnings("ignore", ".*multi-threaded")
        os.dup2(1, 2)
        def in_child(function):
            if (child := os.fork()) == 0:
                try:
                    print(function(), flush=True)
                finally:
                    os._exit(0)
            watchdog = threading.Timer(30, os.kill, [child, signal.SIGKILL])  # in case it hangs
            watchdog.start()
            os.waitpid(child, 0)
            watchdog.cancel()
"""


def run(code, *args):
    return python(FORKING + code, *args, stdin=subprocess.DEVNULL)


@pytest.mark.parametrize("module", ["casstore.store", "casstore.core.publisher", "lmdb"])
def test_fork_while_another_thread_imports_for_its_first_call_works_silently(tmp_path, module):
    code = """
        importing = threading.Event()
        def linger(frame, event, _):
            if frame.f_globals.get("__name__") == sys.argv[2] and not importing.is_set():
                importing.set()
                time.sleep(0.2)
        def publish(name):
            return casstore.Store(sys.argv[1]).publish(name, {"v": name})["v"]
        threading.setprofile(linger)
        threading.Thread(target=publish, args=["thread"]).start()
        assert importing.wait(60)
        in_child(lambda: publish("child"))
    """
    assert run(code, tmp_path / "store", module) == "child"


def test_fork_while_another_thread_commits_gives_the_child_a_usable_store(store):
    code = """
        store, committing = casstore.Store(sys.argv[1]), threading.Event()
        def linger(event, arguments):
            if event == "open" and str(arguments[0]).endswith("refs.journal"):
                if not committing.is_set():
                    committing.set()
                    time.sleep(0.2)
        sys.addaudithook(linger)
        threading.Thread(target=store.publish, args=["thread", {"v": 1}]).start()
        assert committing.wait(60)
        in_child(lambda: store.publish("child", {"v": "child"})["v"])
    """
    assert run(code, store.root) == "child"
    assert len(store.refs()) == 2 and store.verify().ok


def test_fork_while_another_thread_builds_gives_the_child_no_build_lock(store):
    code = """
        from tests.support import leaks
        store, meeting = casstore.Store(sys.argv[1]), threading.Barrier(2, timeout=60)
        def build():
            meeting.wait()
            meeting.wait()
            return {"v": 1}
        def has_lock():
            return any(not path.endswith("/leases") for path in leaks.locked_files())
        threading.Thread(target=store.get_or_build, args=["a", 1, build]).start()
        meeting.wait()
        print(has_lock(), flush=True)
        in_child(has_lock)
        meeting.wait()
    """
    assert run(code, store.root).split() == ["True", "False"]


def test_child_has_the_real_handlers_wherever_the_main_thread_was(store):
    """Another thread forks each time that the main thread has replaced a handler."""
    code = """
        import _signal
        store = casstore.Store(sys.argv[1])
        store.refs()
        def is_real():
            return signal.getsignal(signal.SIGINT) is signal.default_int_handler
        def fork_after_swap(frame, event, function):
            if event == "c_return" and function is _signal.signal:
                thread = threading.Thread(target=in_child, args=[is_real])
                thread.start()
                thread.join()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        sys.setprofile(fork_after_swap)
        store.close()
    """
    assert set(run(code, store.root).split()) == {"True"}


def test_child_that_returns_into_a_copy_is_stopped_and_leaves_it_to_its_parent(store, tmp_path):
    data = bytes(range(256)) * (40 << 10)
    store.publish("a", {"data": data})
    code = """
        class Listener:
            def begin(self, *_, **__):
                signal.raise_signal(signal.SIGUSR1)
            def advance(self, *_):
                pass
        signal.signal(signal.SIGUSR1, lambda *_: os.fork() and os.wait())
        artifact = casstore.Store(sys.argv[1]).get("a")
        try:
            with casstore.reporting(Listener()):
                artifact.checkout(sys.argv[2])
            print("copied")
        except casstore.Unsupported:
            print("stopped")
    """
    assert run(code, store.root, tmp_path / "copy").split() == ["stopped", "copied"]
    assert (tmp_path / "copy/data").read_bytes() == data


def test_child_that_leaves_a_stage_does_not_write_its_parents_buffers(store):
    code = """
        with casstore.Store(sys.argv[1]).stage() as stage:
            stage.open("file").write(b"once")
            if os.fork() == 0:
                sys.exit()
            os.wait()
            print(stage.publish("a")["file"].decode())
    """
    assert run(code, store.root) == "once"


def test_child_that_returns_into_run_leaves_its_parents_command_alone(store, tmp_path):
    code = """
        def handler(*_):
            if child := os.fork():
                os.waitpid(child, 0)
                pathlib.Path(sys.argv[2]).touch()
        signal.signal(signal.SIGUSR1, handler)
        script = 'kill -USR1 $PPID; until [ -e "$0" ]; do sleep 0.01; done; : > "$CASSTORE_OUT/f"'
        try:
            print(*casstore.Store(sys.argv[1]).run("a", ["sh", "-c", script, sys.argv[2]]))
        except casstore.Unsupported:
            os._exit(0)
    """
    assert run(code, store.root, tmp_path / "child has ended") == "f"


def test_command_whose_status_a_handler_took_is_not_published(store):
    code = """
        signal.signal(signal.SIGUSR1, lambda *_: os.wait())
        try:
            script = "sleep 0.2; kill -USR1 $PPID; sleep 0.2; exit 3"
            casstore.Store(sys.argv[1]).run("a", ["sh", "-c", script])
        except casstore.CommandFailed as error:
            print(error)
    """
    assert "was lost" in run(code, store.root)
    assert not store.refs()


def test_timeout_that_a_handler_raises_is_not_taken_for_a_storage_error(store):
    code = """
        def alarm(*_):
            raise TimeoutError("mine")
        def write(emit):
            signal.raise_signal(signal.SIGALRM)
            for _ in range(64):
                emit(bytes(1 << 20))
        class Codec:
            kind, decode = "test.slow", print
            def accepts(self, value): return value is Codec
            def encode(self, value): return casstore.Encoded(write, {})
        signal.signal(signal.SIGALRM, alarm)
        casstore.register_codec(Codec())
        try:
            casstore.Store(sys.argv[1]).publish("a", {"a": Codec})
        except OSError as error:
            print(repr(error))
    """
    assert run(code, store.root) == "TimeoutError('mine')"


def test_a_fork_keeps_none_of_its_callers_variables_alive(store):
    """A DataLoader's iterator, for one, stops its workers only when it is dropped."""
    code = """
        import gc, weakref
        def fork():
            local = set()
            in_child(lambda: "forked")
            return weakref.ref(local)
        casstore.Store(sys.argv[1]).publish("name", {"v": 1})
        gc.disable()
        print(fork()())
    """
    assert run(code, store.root).split() == ["forked", "None"]
