"""Signal handlers that use the store or raise. tests/rigs/interrupts tries them at every point."""

import signal

import numpy as np
import pytest

from tests.kit import python, running

SIGNALS = """
        import signal, threading
        store = casstore.Store(sys.argv[1], lock_timeout=30)
"""


def run(code, store, *args):
    return python(SIGNALS + code, store.root, *args)


def test_handlers_that_swap_during_commits_lose_no_update(store):
    store.publish("counter", {"n": 0})
    code = """
        won = []
        def swap(*_):
            old = store.get("counter")
            try:
                store.publish("counter", {"n": old["n"] + 1, "by": os.urandom(8)}, expect=old)
                won.append(old["n"])
            except casstore.Conflict:
                pass
        def handler(*_):
            swap()
            handled.append(1)
            if len(handled) < 40:
                signal.setitimer(signal.ITIMER_REAL, 0.0001 * len(handled))
        handled = []
        swap()
        signal.signal(signal.SIGALRM, handler)
        handler()
        while len(handled) < 40:
            swap()
        print(sorted(won) == list(range(store.get("counter")["n"])))
    """
    assert run(code, store) == "True"
    assert store.verify().ok


def test_ctrl_c_anywhere_in_a_look_up_strands_no_lock(store):
    """As in a notebook, or a Ray worker whose task is cancelled: the process carries on."""
    store.publish("a", {"v": 1})
    code = """
        import random
        from concurrent.futures import ThreadPoolExecutor
        sys.unraisablehook = lambda _: None
        other_thread, interrupted = ThreadPoolExecutor(1), 0
        store.get("a")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        while interrupted < 1000:
            try:
                signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-6, 2e-4))
                store.get("a")
                signal.setitimer(signal.ITIMER_REAL, 0)
            except KeyboardInterrupt:
                interrupted += 1
            store.get("a")
            other_thread.submit(store.get, "a").result(60)
        print(store.publish("b", {"v": 2})["v"])
    """
    assert run(code, store) == "2"


def test_ctrl_c_in_a_build_strands_no_lock_thread_or_descriptor(store, tmp_path):
    """It strikes each time that the build has opened a file, or starts or joins a thread."""
    code = """
        import gc, itertools
        from tests.support import leaks
        def count_down(frame, event, function):
            global left
            if (event == "c_return" and function is os.open) or (
                event in ("call", "return")
                and frame.f_code.co_qualname in ("Thread.start", "Thread.join")
            ):
                if (left := left - 1) == 0:
                    signal.raise_signal(signal.SIGINT)
        def build(turn):
            pushing = casstore.Store(store.root, push_to=sys.argv[2], durable=False)
            pushing.get_or_build("a", turn, lambda: {"turn": turn})
        signal.signal(signal.SIGINT, signal.default_int_handler)
        build(0)
        gc.freeze()  # the checks collect
        files, handlers = len(leaks.descriptors()), leaks.handlers()
        for turn in itertools.count(1):
            left = turn
            try:
                sys.setprofile(count_down)
                build(turn)
                break
            except KeyboardInterrupt:
                sys.setprofile(None)
            leaks.check_idle(store.root.parent, handlers)
            assert len(leaks.descriptors()) <= files, "a descriptor leaked"
        print(turn)
    """
    assert int(run(code, store, tmp_path / "mirror")) > 10


def test_lease_whose_finaliser_was_interrupted_ends_with_the_next_call(store):
    store.publish("a", {"v": 1})
    code = """
        from tests.support import leaks
        def ctrl_c_in_finaliser(frame, event, _):
            if event == "call" and frame.f_code.co_qualname == "Lease.__del__":
                raise KeyboardInterrupt
        sys.unraisablehook = lambda raised: print(raised.exc_type.__name__)
        artifact = store.get("a")
        sys.setprofile(ctrl_c_in_finaliser)
        del artifact
        store.get("a").close()
        print(leaks.locked_files())
    """
    assert run(code, store).split() == ["KeyboardInterrupt", "[]"]


@pytest.mark.parametrize("pushing", [False, True])
def test_handler_gets_the_very_ref_that_is_being_built(store, tmp_path, pushing):
    code = """
        store = casstore.Store(store.root, push_to=sys.argv[2])
        def handler(number, frame):
            print(store.get_or_build("a", None, lambda: {"by": "handler"}, timeout=5)["by"])
        def build():
            signal.raise_signal(signal.SIGUSR1)
            return {"by": "builder"}
        signal.signal(signal.SIGUSR1, handler)
        print(store.get_or_build("a", None, build)["by"])
    """
    assert run(code, store, tmp_path / "mirror" if pushing else "").split() == ["handler"] * 2
    assert not list(tmp_path.glob("mirror/claims/*"))


def during_gc(store, statement):
    """Run a statement in a handler, in the middle of a gc that has garbage to delete."""
    store.publish("kept", {"v": 1})
    store.publish("garbage", {"v": 2}).close()
    store.remove("garbage")
    code = f"""
        class Listener:
            def begin(self, *_, **__):
                if not sent:
                    sent.append(signal.raise_signal(signal.SIGUSR1))
            def advance(self, *_):
                pass
        def handler(*_):
            try:
                print({statement})
            except casstore.Error as error:
                print(type(error).__name__, error)
        sent = []
        signal.signal(signal.SIGUSR1, handler)
        with casstore.reporting(Listener()):
            print(store.gc().failures)
    """
    return run(code, store).splitlines()


def test_handler_runs_gc_during_gc(store):
    assert during_gc(store, "store.gc().failures") == ["[]", "[]"]
    assert store.verify().ok and store.get("kept")["v"] == 1
    assert store.gc().freed_bytes == 0


def test_handler_that_repairs_during_gc_gets_a_clear_error(store):
    refusal, failures = during_gc(store, "store.verify(repair=True)")
    assert "signal handler" in refusal and failures == "[]"


def test_handler_runs_while_a_call_waits_for_a_builder(store):
    """The builder ends only once the handler has run."""
    store.publish("old", {"v": "read"})
    builder = """
        store.get_or_build("a", None, lambda: {"v": input("building\\n")})
    """
    waiter = """
        import logging
        class SignalOnWaiting(logging.Handler):
            def emit(self, record):
                signal.raise_signal(signal.SIGUSR1)
        logging.getLogger("casstore").addHandler(SignalOnWaiting())
        signal.signal(signal.SIGUSR1, lambda *_: print(store.get("old")["v"], flush=True))
        print(store.get_or_build("a", None, dict, timeout=60)["v"])
    """
    with running(SIGNALS + builder, store.root) as building:
        assert building.stdout.readline() == "building\n"
        with running(SIGNALS + waiter, store.root) as waiting:
            assert waiting.stdout.readline() == "read\n"
            print("built", file=building.stdin, flush=True)
            assert waiting.stdout.read().split()[-1] == "built"


def test_handler_runs_while_a_call_waits_for_the_table(store):
    """Only the handler can end the wait, and it needs the turnstile that the waiter has."""
    store.publish("old", {"v": "read"})
    code = """
        import fcntl
        def is_taken(name):
            with open(f"{store.root}/locks/{name}") as file:
                try:
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except BlockingIOError:
                    return True
        def signal_the_waiter():
            seen = 0
            while seen < 5:  # a reader has the turnstile for a moment only
                seen = seen + 1 if is_taken("turnstile") else 0
                time.sleep(0.01)
            os.kill(os.getpid(), signal.SIGUSR1)
        def handler(*_):
            reader.close()
            print(store.get("old")["v"])
        signal.signal(signal.SIGUSR1, handler)
        reader = open(f"{store.root}/locks/table")
        fcntl.flock(reader, fcntl.LOCK_SH)
        threading.Thread(target=signal_the_waiter).start()
        print(store.publish("new", {"v": "written"})["v"])
    """
    assert run(code, store).split() == ["read", "written"]


@pytest.mark.parametrize("kind", ["TimeoutError", "RuntimeError"])
@pytest.mark.parametrize("member", ["json", "array"])
def test_handlers_exception_in_a_read_is_not_taken_for_a_lost_or_damaged_member(
    store, kind, member
):
    store.publish("a", {"json": [1], "array": np.arange(3)})
    code = f"""
        def give_up(*_):
            raise {kind}("mine")
        def strike(event, _):
            if event == "open" and not struck:
                struck.append(1)
                signal.raise_signal(signal.SIGUSR1)
        artifact, struck = store.get("a"), []
        artifact.path({member!r})
        signal.signal(signal.SIGUSR1, give_up)
        sys.addaudithook(strike)
        try:
            artifact[{member!r}]
        except Exception as error:
            print(repr(error))
    """
    assert run(code, store) == f"{kind}('mine')"


def test_builder_sees_the_real_handlers_and_one_that_it_installs_stays(store):
    def before(*_):
        pass

    def installed(*_):
        pass

    def build():
        return {"saw the real one": signal.signal(signal.SIGUSR1, installed) is before}

    original = signal.signal(signal.SIGUSR1, before)
    try:
        assert store.get_or_build("a", None, build)["saw the real one"] is True
        assert signal.getsignal(signal.SIGUSR1) is installed
    finally:
        signal.signal(signal.SIGUSR1, original)


def test_native_handler_survives_a_call(store):
    code = """
        import faulthandler
        signal.signal(signal.SIGUSR1, lambda *_: print("Python's handler"))
        faulthandler.register(signal.SIGUSR1, sys.stdout, chain=True)
        store.publish("a", {"v": 1})
        signal.raise_signal(signal.SIGUSR1)
    """
    output = run(code, store)
    assert "most recent call first" in output and "Python's handler" in output


def test_siginterrupt_survives_a_call(store):
    code = """
        import ctypes
        reading, writing = os.pipe()
        def signal_and_write():
            for _ in range(10):
                time.sleep(0.01)
                signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)
            os.write(writing, b"!")
        signal.signal(signal.SIGUSR1, lambda *_: None)
        signal.siginterrupt(signal.SIGUSR1, False)
        store.publish("a", {"v": 1})
        threading.Thread(target=signal_and_write).start()
        print(ctypes.CDLL(None).read(reading, ctypes.create_string_buffer(1), 1))
    """
    assert run(code, store) == "1"


def test_asyncio_gets_each_signal_once(store):
    code = """
        import asyncio
        class Signalling:
            def __casstore_describe__(self):
                signal.raise_signal(signal.SIGUSR1)
                return 1
        async def main():
            loop, seen, last = asyncio.get_running_loop(), [], asyncio.Event()
            loop.add_signal_handler(signal.SIGUSR1, seen.append, 1)
            loop.add_signal_handler(signal.SIGUSR2, last.set)
            for name in "abc":
                store.publish(name, {"v": 1}, Signalling())
            signal.raise_signal(signal.SIGUSR2)
            await last.wait()
            print(len(seen))
        asyncio.run(main())
    """
    assert run(code, store) == "3"


@pytest.mark.parametrize("call", ["{'v': Stuck()}", "{'v': 1}, Stuck()"], ids=["codec", "hook"])
def test_second_ctrl_c_gets_through_code_that_is_stuck(store, call):
    code = f"""
        def stick(*_):
            for _ in range(100):
                signal.raise_signal(signal.SIGINT)
                time.sleep(0.2)
            print("never got through")
        class Stuck:
            __casstore_describe__ = stick
        class Codec:
            kind = "test.stuck"
            accepts = staticmethod(lambda value: isinstance(value, Stuck))
            encode = staticmethod(lambda value: casstore.Encoded(stick, {{}}))
            decode = print
        casstore.register_codec(Codec())
        signal.signal(signal.SIGINT, signal.default_int_handler)
        try:
            store.publish("a", {call})
        except KeyboardInterrupt:
            print(store.publish("a", {{"v": "carried on"}})["v"])
    """
    assert run(code, store) == "carried on"


def test_finaliser_that_calls_the_store_in_mid_transaction_is_refused_and_harms_nothing(store):
    code = """
        import gc
        class Saver:
            def __del__(self):
                try:
                    store.publish("late", {"v": 2})
                except casstore.Unsupported as error:
                    print(error)
        def collect_in_commit(event, arguments):
            if event == "open" and str(arguments[0]).endswith("refs.journal"):
                savers.clear()
        savers = [Saver()]
        sys.addaudithook(collect_in_commit)
        store.publish("a", {"v": 1})
    """
    assert "called from a finaliser" in run(code, store)
    assert [ref.name for ref in store.refs()] == ["a"] and store.verify().ok
