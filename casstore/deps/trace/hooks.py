"""Opens and closes traces. The process is watched for as long as any is open, and no longer."""

import atexit
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ...posix.interrupts import guard
from ..world import activities
from . import events
from .hearing import hook
from .trace import Trace, delegating, innermost, open_traces

_FRAMES = 16  # that casstore puts between a cached function and its caller


@contextmanager
def opened(trace: Trace) -> Iterator[None]:
    outer = innermost.get()
    outer = outer if outer and outer.is_open else None
    is_nested = bool(outer and outer.own_thread == threading.get_ident() and not trace.pauses)
    limit = _allow_recursion(_FRAMES * is_nested)
    try:
        with guard:
            _begin(trace, outer if is_nested else None)
        yield
    finally:
        with guard:
            _end(trace, outer if is_nested else None)
            if is_nested and sys.getrecursionlimit() == limit:
                _allow_recursion(-_FRAMES)


def _allow_recursion(frames: int) -> int:
    """A cached function that calls itself gets as deep as it would uncached."""
    if frames:
        with suppress(RecursionError):  # the stack is deeper than that
            sys.setrecursionlimit(sys.getrecursionlimit() + frames)
    return sys.getrecursionlimit()


def _begin(trace: Trace, outer: Trace | None) -> None:
    if outer and not (outer.has_helpers or outer.loop_thread or outer.pauses):
        outer.is_waiting = outer.activity.is_waiting = True
    for other in open_traces[-2:]:
        if not other.is_waiting:
            other.is_alone = trace.is_alone = False
    activities.begin(trace.activity)
    open_traces.append(trace)
    trace.is_open = True
    if len(open_traces) == 1:
        events.start()
        hook.start()
    hook.restart()


def _end(trace: Trace, outer: Trace | None) -> None:
    if trace.is_open:
        trace.is_open = False
        open_traces.remove(trace)
        activities.end(trace.activity)
        if trace in delegating:
            delegating.remove(trace)
    if outer and outer.is_waiting:
        outer.is_waiting = outer.activity.is_waiting = False
        hook.restart()
    if not open_traces:
        _stop()


def _stop() -> None:
    while open_traces:
        (trace := open_traces.pop()).is_open = False
        activities.end(trace.activity)
    delegating.clear()
    hook.stop()


atexit.register(_stop)  # a generator may be left unfinished
os.register_at_fork(after_in_child=_stop)  # a pool's worker has only the tap
