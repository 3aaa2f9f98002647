"""An `async def`'s call waits for locks and disks on a thread, and runs its body on the loop."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple, TypeVar
from weakref import WeakValueDictionary

from ..deps.trace import trace
from ..deps.trace.hearing import hook
from ..errors import Unsupported
from ..posix import locks, threads
from ..posix.interrupts import Cancelled, cancellation

T = TypeVar("T")
Body = Callable[[], Any]


class _Request(NamedTuple):
    body: Body
    context: Context


class _Outcome(NamedTuple):
    value: Any = None
    error: BaseException | None = None

    def get(self) -> Any:
        if self.error is not None:
            raise self.error
        return self.value


_turns: WeakValueDictionary[asyncio.AbstractEventLoop, asyncio.Semaphore] = WeakValueDictionary()


async def _in_turn(
    turns: asyncio.Semaphore, resume: Callable[[], object], messages: asyncio.Queue[T]
) -> T:
    """Wait for a turn at the store, `resume` a call's thread, and return its next message.

    Hundreds of threads that poll for the ref table's lock leave its holder no processor. A turn
    expires, since its call may be waiting for a mirror, or for a build that needs a turn. The more
    threads are polling, the longer it lasts, so a slow disk gathers no crowd either.
    """
    async with turns:
        resume()
        with suppress(TimeoutError):
            async with asyncio.timeout(0.01 + 0.05 * len(locks.waits)):
                return await messages.get()
    return await messages.get()


async def off_the_loop(work: Callable[[Callable[[Body], Any]], Any]) -> Any:
    """Call `work(on_the_loop)` on a thread, where `on_the_loop(body)` returns `await body()`.

    Each call has a thread of its own. In a pool, waiters could take every thread, and leave none
    for the inner call of the build that they wait for.
    """
    loop, loop_thread = asyncio.get_running_loop(), threading.get_ident()
    messages: asyncio.Queue[_Request | _Outcome] = asyncio.Queue()
    replies: SimpleQueue[_Outcome] = SimpleQueue()
    stop, turns = threading.Event(), _turns.setdefault(loop, asyncio.Semaphore(4))
    thread: threading.Thread | None = None
    outcome: _Outcome | None = None  # of the body

    def on_the_loop(body: Body) -> Any:
        loop.call_soon_threadsafe(messages.put_nowait, _Request(body, copy_context()))
        while not (is_abandoned() and replies.empty()):
            with suppress(Empty):  # however many wait, they wake 200 times a second in all
                return replies.get(timeout=max(0.1, threading.active_count() / 200)).get()
        raise Cancelled

    def is_abandoned() -> bool:
        """A loop can stop without cancelling its tasks, and Python's exit waits for this thread."""
        return loop.is_closed() or not (loop.is_running() or threading.main_thread().is_alive())

    def run() -> None:
        cancellation.set((stop,))
        trace.loop_thread.set(loop_thread)
        try:
            last = _Outcome(work(on_the_loop))
        except BaseException as error:
            last = _Outcome(error=error)
        with suppress(RuntimeError):  # the caller was cancelled, and its loop has closed
            loop.call_soon_threadsafe(messages.put_nowait, last)

    def resume() -> None:
        nonlocal thread
        if outcome is not None:
            replies.put(outcome)
        elif not (thread := threads.start("call", run)):
            raise Unsupported("no thread can be started for this call", advice="make fewer at once")

    try:
        while isinstance(message := await _in_turn(turns, resume, messages), _Request):
            outcome, task = None, loop.create_task(awaited(message.body), context=message.context)
            try:
                outcome = _Outcome(await task)
            except Exception as error:
                outcome = _Outcome(error=error)
                continue
            if task.cancelling():  # the body has caught that, and returned what it had so far
                replies.put(_Outcome(error=Cancelled()))
                return outcome.value
    except BaseException:
        if outcome is None or outcome.error:  # a finished result is still published
            stop.set()
            outcome = _Outcome(error=Cancelled())
        replies.put(outcome)
        raise
    if thread:
        thread.join()  # it has nothing left to do
    return message.get()


async def awaited(body: Body) -> Any:
    hook.follow_this_thread()
    if build := trace.innermost.get():  # only asyncio's own loop shows which task it is running
        build.activity.is_tapped &= isinstance(asyncio.get_running_loop(), asyncio.BaseEventLoop)
    return await value if inspect.isawaitable(value := body()) else value
