"""Keeps signal handlers out of casstore's own code, except at safe points.

Python runs a handler in the main thread between any two bytecodes. The handler may raise, as
Ctrl-C does, or call casstore again, as a checkpoint does. No code can be right at every bytecode
under both, so each public call is `uninterrupted`: it puts a stand-in in each handler's place,
which only notes the signal. The real handlers run when the call ends or reaches a *safe point*:

    checkpoint()        between the pieces of long work
    interruptibly(f)    round a sleep, or a wait for the network
    calling_out(f)      round the caller's own code, such as a builder

At a safe point the thread holds no lock but named ones, which it can tell are its own, and
everything that it has opened is inside a `with` or a `try`.
"""

import _signal  # type: ignore[import-not-found]  # `signal` wraps these in enums, at ten times the cost
import ctypes
import functools
import os
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from itertools import compress, islice
from types import FrameType, FunctionType
from typing import Any, ParamSpec, TypeVar

from ..errors import Unsupported, is_handler

P = ParamSpec("P")
T = TypeVar("T")

guard: Any = threading.RLock()
"""While a thread holds this it has no safe points, and a fork waits for it.

Hold it only over work that ends by itself: never wait, log or run a caller's code under it.
"""

cancellation: ContextVar[tuple[threading.Event, ...]] = ContextVar("casstore_stop", default=())
"""In a worker thread, the events that tell it to give up at its next safe point."""

_NUMBERS = range(1, _signal.NSIG)
_INSISTENT = 1.0  # seconds that a Ctrl-C has waited, after which another one does not wait
_LOCKING = (threading.Condition.__enter__.__code__, threading.Condition.__exit__.__code__)
"""An exception in these strands a lock, for which urllib3 then waits in its own clean-up."""
_sigaction = ctypes.PyDLL(None).sigaction
_Action = ctypes.c_char * 256  # room for any platform's `struct sigaction`


class Cancelled(Exception):
    """Ends a worker thread whose call has failed or was interrupted. Nobody sees it."""


class _StandIn:
    """Takes the place of the Python-level handlers for one stretch between safe points."""

    __slots__ = ("handlers", "pending", "raised")

    def __init__(self) -> None:
        self.handlers: dict[int, Any] = {}
        self.pending: dict[int, float] = {}  # when each signal first arrived
        self.raised: list[BaseException] | None = None  # by the handlers, during `relaying`

    def __call__(self, number: int, frame: FrameType | None) -> None:
        if self.raised is not None and _signal.getsignal(number) is self:
            must_wait = frame and frame.f_code in _LOCKING and number not in self.pending
            self.pending[number] = time.monotonic()
            if not must_wait:
                self._relay(self.raised)
            return
        if self is _current:
            waited = time.monotonic() - self.pending.setdefault(number, time.monotonic())
            if number != _signal.SIGINT or waited < _INSISTENT or guard._is_owned():
                return
            del self.pending[number]
        self.handlers[number](number, frame)

    def relaying(self, function: Callable[..., T], *args: object) -> T:
        """Call a function, and run the handlers at once. What one raises ends the call.

        A library would take a handler's `TimeoutError` for the socket's, so it gets only a
        `KeyboardInterrupt`. The finaliser of an HTTP reply drops even that. So the handler's own
        exception is kept here, and raised however the function ends.
        """
        global _current
        raised: list[BaseException] = []
        try:
            _current, self.raised = None, raised
            if self.pending:
                self._relay(raised)
            result = function(*args)
        except BaseException:
            if not raised:
                raise
        finally:
            _current, self.raised = self, None
            try:
                _raise_each(raised)
            finally:
                run_pending_handlers()  # for signals that were held, and handlers that have changed
        return result

    def _relay(self, raised: list[BaseException]) -> None:
        try:
            try:
                self.raised = None
                self.give_way()
            finally:
                self.install()
        except BaseException as error:
            raised += [error]  # a call here would let another handler raise
            raise KeyboardInterrupt from None
        finally:
            self.raised = raised

    def give_way(self) -> None:
        """Put the handlers back, and run those whose signals have arrived."""
        global _current
        try:
            _current = None  # not sooner, or a handler could raise before this `try`
            self.withdraw()
        except BaseException:  # from a handler that was back already
            self.withdraw()
            raise
        finally:
            if self.pending:
                numbers, self.pending = list(self.pending), {}
                _run_handlers(numbers)

    def install(self) -> None:
        """Leave a handler that has replaced this stand-in, as it may call or restore it."""
        for number in compress(_NUMBERS, map(callable, map(_signal.getsignal, _NUMBERS))):
            handler = _signal.getsignal(number)
            if self.handlers.setdefault(number, handler) is handler:  # for a signal during the swap
                self.handlers[number] = _swap(number, self)

    def withdraw(self) -> None:
        for number, handler in self.handlers.items():
            if _signal.getsignal(number) is self:
                _swap(number, handler)


_current: _StandIn | None = None


def _swap(number: int, handler: object) -> Any:
    """Replace a Python-level handler, and leave the kernel's view of the signal as it was.

    `signal.signal` alone would drop a native library's handler, and the effect of `siginterrupt`.
    """
    action = _Action()
    _sigaction(number, None, action)
    try:
        return _signal.signal(number, handler)
    finally:
        if callable(handler) and _signal.getsignal(number) is handler:
            _sigaction(number, action, None)


def _on_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident


def defer() -> bool:
    """Hold the handlers back until `resume`. Return False if that is done already, or needless."""
    global _current
    if _current or not _on_main_thread():
        return False
    stand_in = _StandIn()
    try:
        stand_in.install()
        _current = stand_in
    except ValueError:  # an embedded interpreter, whose first thread is not the process's
        stand_in.withdraw()
    except BaseException:
        stand_in.withdraw()
        raise
    return _current is stand_in


def resume() -> None:
    """End what `defer` began."""
    if _current:
        _current.give_way()


def reset_in_child() -> None:
    """Put the handlers back after a fork, also if the parent's main thread was swapping them."""
    global _current
    _current = None
    for number in _NUMBERS:
        while isinstance(stand_in := _signal.getsignal(number), _StandIn):
            _swap(number, stand_in.handlers[number])


def _run_handlers(numbers: list[int]) -> None:
    try:
        if callable(handler := _signal.getsignal(numbers[0])):
            handler(numbers[0], sys._getframe())
    finally:
        if numbers[1:]:
            _run_handlers(numbers[1:])


def _raise_each(errors: list[BaseException]) -> None:
    """Each becomes the next one's context. One left in the list would keep its frames alive."""
    try:
        if errors:
            raise errors.pop(0)
    finally:
        if errors:
            _raise_each(errors)


def uninterrupted(function: Callable[P, T]) -> Callable[P, T]:
    """Make a function hold the handlers back while it runs. Such calls can nest."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        deferred = defer()
        try:
            if sys.is_finalizing() and not guard._is_owned():
                guard._at_fork_reinit()  # a daemon thread may have been frozen while it held this
            with guard:  # a fork that has found no thread in casstore lets none enter
                pass
            return function(*args, **kwargs)
        finally:
            if deferred:
                resume()

    return call


def uninterrupted_methods(cls: type[T]) -> type[T]:
    """Make a class's public methods, its constructor and its `__exit__` `uninterrupted`."""
    for name, method in list(vars(cls).items()):
        if isinstance(method, FunctionType) and (
            name[0] != "_" or name in ("__init__", "__exit__")
        ):
            setattr(cls, name, uninterrupted(method))
    return cls


def uninterrupted_items(items: Iterator[T]) -> Iterator[T]:
    """Advance an iterator `uninterrupted`, several items at a time to share the cost."""
    take = uninterrupted(lambda: list(islice(items, 64)))
    while batch := take():
        yield from batch


def calling_out(function: Callable[..., T], *args: object) -> T:
    """Call a function with the real handlers in place."""
    if not _can_resume():
        return function(*args)
    try:
        resume()
        return function(*args)
    finally:
        try:
            defer()
        except BaseException:  # the clean-up that follows needs its protection all the same
            defer()
            raise


def run_pending_handlers() -> None:
    """Run the handlers whose signals have arrived, and stand in for any that were set since."""
    calling_out(lambda: None)


def interruptibly(function: Callable[..., T], *args: object) -> T:
    """Let handlers run during a wait. A child that one of them forks must not carry on after it."""
    if any(event.is_set() for event in cancellation.get()):
        raise Cancelled
    pid = os.getpid()
    result = _current.relaying(function, *args) if _can_resume() and _current else function(*args)
    if os.getpid() != pid:
        raise Unsupported(
            "a signal handler forked during this call, which the parent goes on with",
            advice="end the child in the handler, or make the call again",
        )
    return result


def checkpoint() -> None:
    """Run the handlers whose signals have arrived, or end a worker thread that was cancelled."""
    if are_pending() or cancellation.get():
        interruptibly(bool)


def are_pending() -> bool:
    stand_in = _current
    return bool(stand_in and stand_in.pending and _on_main_thread())


def _can_resume() -> bool:
    return _current is not None and _on_main_thread() and not guard._is_owned()


def is_in_handler() -> bool:
    """Say whether a signal handler has begun since casstore last called out."""
    frame: FrameType = sys._getframe()
    while frame.f_back and frame.f_code is not calling_out.__code__:
        if is_handler(frame, frame.f_back):
            return True
        frame = frame.f_back
    return False
