"""Reports each function that starts, in the cheapest way that this Python has.

    from 3.12   sys.monitoring
    3.11        the frame-evaluation function in `_starts.c`, if the install could compile it
    else        sys.setprofile, which is several times slower, and reaches no running thread

Debuggers, profilers and compilers use these too. Where one is in the way, `losses` grows, and the
build falls back on reading the code that it may have run.
"""

import enum
import importlib
import sys
import threading
from collections.abc import Callable, Container
from contextlib import suppress
from contextvars import ContextVar
from types import CodeType, FrameType
from typing import Any

from ..loading import Scope


class Wish(enum.IntEnum):
    """When a listener wants to hear of a function next. It may hear sooner."""

    AGAIN = 0
    AFTER_RESTART = 1
    NEVER = 2


Listener = Callable[[CodeType, Scope, Any, Any, Any], Wish]
"""It gets the code, its globals, and for functions of the `chosen` names three arguments."""


class Starts:
    """This base uses `sys.setprofile`."""

    is_per_context = True
    """Whether a wish holds only for the thread and the context in which it was made."""
    reaches_every_thread = False
    frames = 1
    """How many of the started function's frames are on the listener's stack."""

    def __init__(
        self, listener: Listener, chosen: Container[str], context: ContextVar[Any]
    ) -> None:
        self._listener, self._chosen, self._context = listener, chosen, context
        self._is_on, self._losses = False, 0
        self._never: dict[int, CodeType] = {}
        self._profiler = self._on_event

    def start(self) -> None:
        self._is_on = True
        if threading.getprofile() is None:
            threading.setprofile(self._profiler)

    def stop(self) -> None:
        self._is_on = False
        if threading.getprofile() is self._profiler:
            threading.setprofile(None)
        if sys.getprofile() is self._profiler:
            sys.setprofile(None)

    def restart(self) -> None:
        """Report again what has been heard."""

    def follow_this_thread(self) -> None:
        if self._is_on and sys.getprofile() is None:
            sys.setprofile(self._profiler)
        self._losses += self._is_on and sys.getprofile() is not self._profiler

    def losses(self) -> int:
        """Return a count that grows whenever a start may have gone unreported."""
        self._losses += self._is_on and threading.getprofile() is not self._profiler
        return self._losses

    def leave_this_thread(self) -> None:
        """Note if the build has put a profiler of its own in this one's place."""
        self._losses += self._is_on and sys.getprofile() is not self._profiler

    def _on_event(self, frame: FrameType, event: str, _: object) -> None:
        if event == "call" and id(code := frame.f_code) not in self._never:
            if not self._is_on:
                sys.setprofile(None)
            elif self._tell(code, frame) is Wish.NEVER:
                self._never[id(code)] = code

    def _tell(self, code: CodeType, frame: FrameType) -> Wish:
        if code.co_qualname not in self._chosen:
            return self._listener(code, frame.f_globals, None, None, None)
        names = code.co_varnames[: min(3, code.co_argcount)]
        arguments = *map(frame.f_locals.get, names), None, None, None
        return self._listener(code, frame.f_globals, *arguments[:3])


class _WholeProcess(Starts):
    reaches_every_thread = True

    def follow_this_thread(self) -> None:
        pass

    def leave_this_thread(self) -> None:
        pass


class _Compiled(_WholeProcess):
    frames = 0
    hook: Any = None

    def start(self) -> None:
        self.hook.start(self._listener, self._context)

    def stop(self) -> None:
        self.hook.stop()

    def restart(self) -> None:
        self.hook.restart()

    def losses(self) -> int:
        return int(self.hook.losses())


class _Monitored(_WholeProcess):
    is_per_context = False
    monitoring: Any = getattr(sys, "monitoring", None)
    _tool: int | None = None

    def start(self) -> None:
        monitoring, event = self.monitoring, self.monitoring.events.PY_START
        # The first two ids are free for any use. The others are meant for profilers and so on.
        for tool in (4, 3, 5, 2, 1, 0):
            if self._tool is None and monitoring.get_tool(tool) is None:
                monitoring.use_tool_id(tool, "casstore")
                monitoring.register_callback(tool, event, self._on_start)
                monitoring.set_events(tool, event)
                self._tool = tool

    def stop(self) -> None:
        if (tool := self._tool) is not None:
            self._tool = None
            self.monitoring.set_events(tool, 0)
            self.monitoring.free_tool_id(tool)

    def restart(self) -> None:
        self.monitoring.restart_events()

    def losses(self) -> int:
        self._losses += self._tool is None
        return self._losses

    def _on_start(self, code: CodeType, offset: int) -> object:
        return self.monitoring.DISABLE if self._tell(code, sys._getframe(1)) else None


def best() -> type[Starts]:
    if _Monitored.monitoring:
        return _Monitored
    with suppress(ImportError):
        _Compiled.hook = importlib.import_module(f"{__package__}._starts")
        return _Compiled
    return Starts
