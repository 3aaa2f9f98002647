"""Signal handlers during a wait in a library's code, which may mishandle what they raise."""

from tests.kit import python

WAITS = """
        import contextlib, gc, queue, signal, weakref
        from casstore.posix.interrupts import interruptibly, uninterrupted
        signal.signal(signal.SIGINT, signal.default_int_handler)
        def outcome(wait):
            try:
                return uninterrupted(interruptibly)(wait)
            except KeyboardInterrupt:
                return "interrupted"
"""


def test_exception_that_a_wait_swallows_is_raised_after_it():
    code = """
        def swallow(*_):
            with contextlib.suppress(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
        signal.signal(signal.SIGUSR1, swallow)  # a handler may catch what another raises in it
        print(outcome(swallow), outcome(lambda: signal.raise_signal(signal.SIGUSR1)))
    """
    assert python(WAITS + code) == "interrupted None"


def test_ctrl_c_in_a_wait_does_not_strand_a_queues_lock():
    code = """
        connections = queue.Queue()
        def strike(frame, event, _):
            if frame.f_code.co_name == "__exit__":
                sys.setprofile(None)
                signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)
        def wait():
            sys.setprofile(strike)
            connections.put(1)
        print(outcome(wait), connections.mutex.locked())
    """
    assert python(WAITS + code) == "interrupted False"


def test_handler_that_is_installed_during_a_wait_is_held_back_after_it():
    code = """
        heard = []
        def install(*_):
            signal.signal(signal.SIGUSR2, lambda *_: heard.append("handler"))
        signal.signal(signal.SIGUSR1, install)
        @uninterrupted
        def call():
            interruptibly(signal.raise_signal, signal.SIGUSR1)
            signal.raise_signal(signal.SIGUSR2)
            heard.append("call")
        call()
        print(*heard, signal.getsignal(signal.SIGUSR1) is install)
    """
    assert python(WAITS + code) == "call handler True"


def test_library_cannot_take_a_handlers_timeout_for_its_own():
    code = """
        def give_up(*_):
            raise TimeoutError("mine")
        def connect():
            for address in ("first", "second"):
                with contextlib.suppress(OSError):
                    print(address)
                    signal.raise_signal(signal.SIGUSR1)
        signal.signal(signal.SIGUSR1, give_up)
        try:
            outcome(connect)
        except TimeoutError as error:
            print(error, error.__context__)
    """
    assert python(WAITS + code) == "first\nmine None"


def test_handler_in_a_wait_sees_the_real_handlers():
    code = """
        def look(*_):
            print(signal.getsignal(signal.SIGINT) is signal.default_int_handler)
        signal.signal(signal.SIGUSR1, look)
        outcome(lambda: signal.raise_signal(signal.SIGUSR1))
    """
    assert python(WAITS + code) == "True"


def test_exceptions_of_two_handlers_are_chained_and_keep_no_local_alive():
    """The local might be an artifact, whose lease would then last until a collection."""
    code = """
        def give_up(*_):
            raise TimeoutError
        def wait():
            with contextlib.suppress(KeyboardInterrupt):
                signal.raise_signal(signal.SIGINT)
            signal.raise_signal(signal.SIGUSR1)
        def job():
            local = set()
            weakref.finalize(local, print, "freed")
            outcome(wait)
        signal.signal(signal.SIGUSR1, give_up)
        gc.disable()
        try:
            job()
        except TimeoutError as error:
            print(repr(error.__context__))
        print("end")
    """
    assert python(WAITS + code).split() == ["KeyboardInterrupt()", "freed", "end"]


def test_ctrl_c_at_any_step_of_a_wait_is_raised_and_the_handlers_are_put_back():
    code = """
        import itertools
        heard = []
        def note(*_):
            heard.append(1)
        def strike(frame, event, _):
            is_ours = frame.f_globals["__name__"] == "casstore.posix.interrupts"
            if is_ours and event in ("call", "c_return") and next(calls) == point:
                sys.setprofile(None)
                signal.getsignal(signal.SIGINT)(signal.SIGINT, frame)
        signal.signal(signal.SIGUSR1, note)
        for point in itertools.count():
            calls = itertools.count()
            sys.setprofile(strike)
            ended = outcome(lambda: signal.getsignal(signal.SIGUSR1)(signal.SIGUSR1, None))
            sys.setprofile(None)
            assert signal.getsignal(signal.SIGINT) is signal.default_int_handler, point
            assert signal.getsignal(signal.SIGUSR1) is note, point
            if next(calls) <= point:
                break
            assert ended == "interrupted", point
        print(point > 50, bool(heard))
    """
    assert python(WAITS + code) == "True True"


def test_library_can_chain_to_a_handler_and_restore_it():
    code = """
        def wait():
            def chained(*arguments):
                print("library")
                previous(*arguments)
            previous = signal.signal(signal.SIGUSR1, chained)
            signal.raise_signal(signal.SIGUSR2)
            signal.raise_signal(signal.SIGUSR1)
            signal.signal(signal.SIGUSR1, previous)
        def ours(*_):
            print("ours")
        signal.signal(signal.SIGUSR1, ours)
        signal.signal(signal.SIGUSR2, lambda *_: None)
        outcome(wait)
        print(signal.getsignal(signal.SIGUSR1) is ours)
    """
    assert python(WAITS + code).split() == ["library", "ours", "True"]
