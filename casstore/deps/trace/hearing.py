"""Tells the open traces which code starts, and on whose behalf each thread is working."""

import importlib.util
import inspect
import os
import queue
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import lru_cache
from types import CodeType, FrameType
from typing import Any
from weakref import WeakKeyDictionary

from ...errors import is_handlers
from ...events import log
from ...posix.interrupts import uninterrupted
from ..code.project import name_of
from ..code.uses import uses_of
from ..known import BYSTANDERS, COMPILERS, WORKERS, is_translated
from ..libraries import OURS, generated, is_exempt, is_installed, package_of
from ..loading import Scope, is_newer_than_the_process
from ..world import activities, tap
from . import chosen, starts
from .mentions import packages_named_by
from .starts import Wish
from .trace import (
    Sender,
    Trace,
    delegating,
    innermost,
    listeners,
    open_traces,
    owner_for,
    sender,
    senders,
    serving,
)

_FEW = 16  # builds; to ask more whether they all know a function costs more than to hear it again
_QUEUEING = {"put", "put_nowait", "notify", "notify_all"}

_owners: WeakKeyDictionary[object, list[Trace]] = WeakKeyDictionary()
"""For each thread and each future, the builds that have made it."""


def _on_start(code: CodeType, scope: Scope, first: Any, second: Any, third: Any) -> Wish:
    """This runs inside the build's own calls, so a fault here costs a hit and never the call."""
    traces: list[Trace] = []
    try:
        name, file = scope.get("__name__"), scope.get("__file__")
        is_chosen = code.co_qualname in _CHOSEN and _tell(str(name), code, first, second, third)
        if type(name) is str and _is_of_no_interest(name, file if type(file) is str else None):
            return Wish.AGAIN if is_chosen else Wish.NEVER
        traces = listeners()
        is_done = all([id(code) in each.heard or _hear(each, code, scope) for each in traces])
        if is_chosen or not is_done:
            return Wish.AGAIN
    except Exception as error:
        if is_handlers(error):
            raise
        for each in traces or listeners():
            each.fault = f"{type(error).__name__} at {code.co_qualname}"
    if hook.is_per_context:
        return Wish.AFTER_RESTART if traces else Wish.AGAIN
    running = [each for each in open_traces[: _FEW + 1] if not each.is_waiting]
    is_known = len(open_traces) <= _FEW and all(id(code) in each.heard for each in running)
    return Wish.AFTER_RESTART if is_known else Wish.AGAIN


def _tell(module: str, code: CodeType, *arguments: Any) -> bool:
    """Give the arguments of a chosen function to its handler, and say whether it is one."""
    names = (module, code.co_qualname), (package_of(module), code.co_qualname)
    if own := _OWN.get(names[0]) or _OWN.get(names[1]):
        own(*arguments[:2])
    elif handler := chosen.HANDLERS.get(names[0]) or chosen.HANDLERS.get(names[1]):
        for each in listeners():
            handler(each, caller(), *arguments)
    return bool(own or handler)


@lru_cache(maxsize=8192)
def _is_of_no_interest(module: str, file: str | None) -> bool:
    package = package_of(module)
    if package in OURS:
        return True
    if not (is_exempt(package) or package in BYSTANDERS) or WORKERS.match(module):
        return False
    return file is None or is_installed(file)


@tap.muted
def _hear(trace: Trace, code: CodeType, scope: Scope) -> bool:
    """Note a function for one build, and say whether that need not hear of it again."""
    if code.co_name == "<module>" and trace.project.owns(scope) and _is_generated(trace, scope):
        generated.add(name_of(scope))
    if is_translated(code):
        trace.is_blind = True
    elif trace.project.owns(scope):
        if not _hear_ours(trace, code, scope):
            return False
    elif code.co_flags & inspect.CO_OPTIMIZED and not _hear_a_library(trace, code, scope):
        return False
    trace.heard[id(code)] = code
    return True


def _is_generated(trace: Trace, scope: Scope) -> bool:
    """Say whether the import of a library has written this module, and is now importing it."""
    folder, frame = os.path.dirname(str(scope.get("__file__"))), caller()
    if "." in name_of(scope) or trace.project.relative(folder) != folder:
        return False
    while frame and frame.f_code.co_name != "<module>" and not trace.project.owns(frame.f_globals):
        frame = frame.f_back
    is_for_a_library = frame is not None and not trace.project.owns(frame.f_globals)
    return is_for_a_library and is_newer_than_the_process(folder)


def _hear_a_library(trace: Trace, code: CodeType, scope: Scope) -> bool:
    if code.co_name in ("find_spec", "find_module"):  # each import asks every library's finder
        return True
    module, mentions = name_of(scope), trace.code.mentions
    if "seed" in code.co_name and "seed" in code.co_names:
        trace.draws.on_start(code, scope)
    packages = packages_named_by(code, scope) | {package_of(module)}
    has_workers = not trace.has_workers and WORKERS.match(module)
    is_blind = not trace.is_blind and COMPILERS.match(module)
    if has_workers or is_blind or module not in mentions.modules or packages - mentions.packages:
        if _is_for_casstore(trace):
            return False
        mentions.modules.add(module)
        mentions.packages |= packages
        if (has_workers or is_blind) and not _is_importing():
            trace.activity.has_workers |= bool(has_workers)
            trace.is_blind |= bool(is_blind)
        if module == "multiprocessing.pool":
            _delegate(trace)
    return True


@uninterrupted
def _hear_ours(trace: Trace, code: CodeType, scope: Scope) -> bool:
    try:
        is_done = trace.code.heard(code, scope)
        if not _QUEUEING.isdisjoint(uses_of(code).names if code.co_name != "<module>" else ()):
            _delegate(trace)
        if "seed" in code.co_names:
            trace.draws.on_start(code, scope)
        trace.note_costly_settings()
    except Exception as error:
        trace.fault, is_done = f"{type(error).__name__} at {code.co_qualname}", True
        log.debug("%s could not be followed", code.co_qualname, exc_info=True)
    return is_done


def caller() -> FrameType | None:
    """Return the frame that has called the function which is starting."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__package__") in (__package__, tap.__package__):
        frame = frame.f_back
    return frame.f_back if frame and hook.frames else frame


def _is_for_casstore(trace: Trace) -> bool:
    """Say whether casstore has made this call, as an inner cached call does for its look-up."""
    frame = caller()
    while frame and not trace.project.owns(frame.f_globals):
        if package_of(frame.f_globals.get("__name__")) in OURS:
            return True
        frame = frame.f_back
    return False


def _is_importing() -> bool:
    frame = caller()
    while frame and package_of(frame.f_globals.get("__name__")) not in OURS:
        if frame.f_code.co_name == "<module>" and frame.f_back:
            return True
        frame = frame.f_back
    return False


def _builds() -> list[Trace]:
    return [each for each in listeners() if not _is_for_casstore(each)]


# Threads


def _on_thread_made(thread: threading.Thread, _: object) -> None:
    _owners[thread] = traces = _builds()
    for each in traces:
        each.has_helpers = each.activity.has_threads = True


def _on_thread_begun(thread: threading.Thread, _: object) -> None:
    if thread in _owners:
        serving.starters = _owners.pop(thread)
        _tell_the_tap()


def _on_task_made(future: "Future[Any]", _: object) -> None:
    _owners[future] = traces = _builds()
    for each in traces:
        each.has_helpers = True
        each.is_blind |= not hook.reaches_every_thread
    if _is_for_an_event_loop():
        _on_sending()


def _on_sending(*_: object) -> None:
    """What this thread sends to an event loop gets a copy of its context."""
    if not senders(sender.get()):
        sender.set(Sender(threading.get_ident(), _builds()))


def _is_for_an_event_loop() -> bool:
    return package_of((frame := caller()) and frame.f_globals.get("__name__")) == "asyncio"


def _on_task_begun(future: "Future[Any]", _: object) -> None:
    if _is_for_an_event_loop():  # which says so when the task has ended
        return
    before, serving.traces = serving.traces, _owners.pop(future, [])
    if serving.traces != before:
        _tell_the_tap()
        if hook.is_per_context:
            hook.restart()


def _tell_the_tap() -> None:
    """Say whom this thread is helping, unless it is in a build of its own."""
    if not ((trace := innermost.get()) and trace.own_thread == threading.get_ident()):
        helped = serving.traces or serving.starters
        serving.owner = helped[0].activity.id + 1 if helped else tap.NOBODY
        tap.own(serving.owner)


def _on_callback(handle: Any, _: object) -> None:
    """An event loop runs each step of a task so, in that task's context."""
    context = handle._context or {}
    if (trace := context.get(innermost)) and trace.is_open:
        tap.own(trace.activity.id)
    elif helped := senders(context.get(sender)):
        tap.own(owner_for(helped))
        before, serving.senders = serving.senders, helped
        if helped != before and hook.is_per_context:
            hook.restart()
    else:
        tap.own(serving.owner)


def _on_put(*_: object) -> None:
    if any(each not in delegating for each in listeners()) and _is_callers_own_queue():
        for each in _builds():
            _delegate(each)


def _is_callers_own_queue() -> bool:
    """Logs go into queues, and so do idle connections."""
    frame = caller()
    while frame and frame.f_globals is vars(queue):
        frame = frame.f_back
    package = package_of(frame and frame.f_globals.get("__name__"))
    return package not in ("logging", "urllib3", *BYSTANDERS)


def _delegate(trace: Trace) -> None:
    if trace.is_open and trace not in delegating:
        delegating.append(trace)
        activities.take_from_others(trace.activity)
        trace.has_helpers = True
        trace.is_blind |= not hook.reaches_every_thread
        hook.restart()


# Imports and reflection


@tap.muted
def _on_import(name: Any, package: Any) -> None:
    frame = caller()
    for each in listeners():
        if frame and each.project.owns(frame.f_globals) and not each.code.is_importing():
            each.code.pending[importlib.util.resolve_name(name, package), ()] = None
            each.code.settle()


def _on_reflection(name: str) -> Callable[..., None]:
    def note(*_: object) -> None:
        for each in () if _is_importing() else _builds():
            each.code.mentions.reflecting.add(name)

    return note


_OWN: dict[tuple[str, str], Callable[[Any, Any], None]] = {
    ("threading", "Thread.start"): _on_thread_made,
    ("threading", "Thread._bootstrap_inner"): _on_thread_begun,
    ("threading", "Thread.run"): _on_thread_begun,
    ("concurrent", "Future.__init__"): _on_task_made,
    ("concurrent", "Future.set_running_or_notify_cancel"): _on_task_begun,
    ("queue", "Queue.put"): _on_put,
    ("asyncio", "Handle._run"): _on_callback,
    ("asyncio", "BaseEventLoop.call_soon_threadsafe"): _on_sending,
    ("importlib", "import_module"): _on_import,
    ("inspect", "getdoc"): _on_reflection("getdoc"),
    ("typing", "get_type_hints"): _on_reflection("get_type_hints"),
}
_CHOSEN = {name for _, name in (*_OWN, *chosen.HANDLERS)}

hook = starts.best()(_on_start, _CHOSEN, innermost)
