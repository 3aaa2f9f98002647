"""An `async def`'s call waits for locks and disks on a thread, and runs its body on the loop."""

import asyncio
import inspect
import threading
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context, copy_context
from queue import Empty, SimpleQueue
from typing import Any, NamedTuple

from ..deps.trace import trace
from ..errors import Unsupported
from ..posix import threads
from ..posix.interrupts import Cancelled, cancellation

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


async def off_the_loop(work: Callable[[Callable[[Body], Any]], Any]) -> Any:
    """Call `work(on_the_loop)` on a thread, where `on_the_loop(body)` returns `await body()`.

    Each call has a thread of its own. In a pool, waiters could take every thread, and leave none
    for the inner call of the build that they wait for.
    """
    loop, loop_thread = asyncio.get_running_loop(), threading.get_ident()
    messages: asyncio.Queue[_Request | _Outcome] = asyncio.Queue()
    replies: SimpleQueue[_Outcome] = SimpleQueue()
    stop, has_result = threading.Event(), False

    def on_the_loop(body: Body) -> Any:
        loop.call_soon_threadsafe(messages.put_nowait, _Request(body, copy_context()))
        while not is_abandoned():
            with suppress(Empty):
                return replies.get(timeout=0.1).get()
        raise Cancelled

    def is_abandoned() -> bool:
        """A loop can stop without cancelling its tasks, and Python's exit waits for this thread."""
        return loop.is_closed() or not (loop.is_running() or threading.main_thread().is_alive())

    def run() -> None:
        cancellation.set((stop,))
        trace.loop_thread.set(loop_thread)
        try:
            outcome = _Outcome(work(on_the_loop))
        except BaseException as error:
            outcome = _Outcome(error=error)
        with suppress(RuntimeError):  # the caller was cancelled, and its loop has closed
            loop.call_soon_threadsafe(messages.put_nowait, outcome)

    if not (thread := threads.start("call", run)):
        raise Unsupported("no thread can be started for this call", advice="make fewer at once")
    try:
        while isinstance(message := await messages.get(), _Request):
            task = loop.create_task(_awaited(message.body), context=message.context)
            try:
                value = await task
            except Exception as error:
                replies.put(_Outcome(error=error))
                continue
            if task.cancelling():  # the body has caught that, and returned what it had so far
                replies.put(_Outcome(error=Cancelled()))
                return value
            replies.put(_Outcome(value))
            has_result = True
    except BaseException:
        if not has_result:  # a finished result is still published
            stop.set()
            replies.put(_Outcome(error=Cancelled()))
        raise
    thread.join()  # it has nothing left to do
    return message.get()


async def _awaited(body: Body) -> Any:
    return await value if inspect.isawaitable(value := body()) else value
