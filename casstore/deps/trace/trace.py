"""A trace is what one build has run and done, and says which threads are working for it."""

import os
import sys
import threading
from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from contextvars import ContextVar
from types import CodeType
from typing import NamedTuple

from ..kinds import Answers, Dependency
from ..kinds.refs import LastRefresh
from ..known import CLUSTERS, SETTINGS
from ..world import activities, tap
from ..world.activity import Activity
from .changes import IMPORTS
from .code import CodeCollector
from .draws import Draws


class Trace:
    """`code` has what it ran, `activity` what it did outside Python, and `draws` what it drew."""

    def __init__(
        self,
        code: CodeCollector,
        *,
        pauses: bool = False,
        max_age: float | None = None,
        root: str = "",
        generators: Mapping[str, str] | None = None,
    ) -> None:
        """With `pauses`, other code runs between its steps. `root` is that of its own store."""
        self.code, self.project, self.cwd = code, code.project, working_folder()
        self.is_open, self.loop_thread = False, loop_thread.get()
        self.max_age, self.pauses, self.root = max_age, pauses, root
        self.activity = Activity(code.project.root, self.cwd)
        self.draws = Draws(
            code.mentions, generators, is_interleaved=pauses or bool(self.loop_thread)
        )
        self.consumers: list[Trace] = []
        self.own_thread = self.loop_thread or threading.get_ident()
        """An event loop's thread runs other tasks too, and a generator's runs its consumer."""
        self.has_helpers = False
        """Whether it has given work to another thread."""
        self.has_forked = False
        self.is_waiting = False
        """Whether it waits for an inner build, and has nothing else running."""
        self.is_alone = True
        """Whether no other build has been running beside it."""
        self.is_blind = False
        """Whether some of its code may have run unheard."""
        self.fault: str | None = None
        """Why its facts are incomplete, if they are."""
        self.heard: dict[int, CodeType] = {}
        self.held: defaultdict[int, set[str]] = defaultdict(set)
        """For each function that fills something, the paths and variables read for that."""
        self.variables: set[str] = set()
        """Those that the project's own code has asked for."""
        self.listed_environment = tap.Mark.NONE
        self.set_variables: set[str] = set()
        self.has_odd_patterns = self.returns_a_figure = False
        self.questions: dict[Dependency, str | None] = {}
        """What inner calls and the like depended on, with absolute paths, and any known answer."""
        self.settings: dict[str, str] = {}
        self.unseen: set[str] = set()
        self._outer: list[tuple[object, int, int]] = []

    def __enter__(self) -> None:
        """What this thread does from here on is the build's doing."""
        if self.pauses:
            self.own_thread = threading.get_ident()
            self.consumers = [each for each in listeners() if each is not self]
            self.activity.also = [each.activity for each in self.consumers]
        base, serving.owner = serving.owner, self.activity.id
        self._outer.append((innermost.set(self), base, tap.own(self.activity.id)))

    def __exit__(self, *_: object) -> None:
        token, serving.owner, owner = self._outer.pop()
        tap.own(owner)
        innermost.reset(token)  # type: ignore[arg-type]

    @property
    def has_workers(self) -> bool:
        return self.activity.has_workers

    @property
    def has_files(self) -> bool:
        """Whether it has facts about files that another item of a map may well not have."""
        activity = self.activity
        found = activity.touches, activity.patterns, activity.families
        is_asking = any(type(each) is not LastRefresh for each in list(self.questions))
        return any(found) or is_asking or activity.traffic.has_files

    @property
    def size(self) -> object:
        """This changes whenever something new is noted."""
        activities.drain()
        code, activity = self.code, self.activity
        sets = self.heard, self.variables, self.unseen, self.questions, code.answers, code.inner
        flags = activity.has_workers, self.is_blind, self.fault, self.listed_environment
        return *map(len, sets), *flags, activity.changes, activity.traffic.size, self.draws.size

    def hold(self, name: str) -> str:
        """Note a path or a variable for each function on the stack that is filling something."""
        if self.code.is_importing():
            self.held[IMPORTS].add(name)
        for function in self.code.filling_functions() if self.code.holders else ():
            self.held[function].add(name)
        return name

    def note_costly_settings(self) -> None:
        """Look at those that the code has come to name, before it can change them."""
        for name in _COSTLY - self.settings.keys():
            if not self.code.mentions.attributes.isdisjoint(SETTINGS[name].names):
                self.settings[name] = Answers(self.project, None)[f"setting {name}"]

    def on_class(self, module: str, name: str) -> None:
        """A pickle names a class, of which no method need run."""
        if (scope := self.project.scope_of(module)) is None:
            self.code.pending[module, (name.partition(".")[0],)] = None
        else:
            self.code.follow(scope, (name.partition(".")[0],))


class Sender(NamedTuple):
    """This is a thread that helps some builds. A task that it sends to an event loop does too."""

    thread: int
    traces: list[Trace]


class _Serving(threading.local):
    starters: list[Trace] = []  # noqa: RUF012
    """The builds that have started this thread."""
    traces: list[Trace] = []  # noqa: RUF012
    """Those that have given it its task."""
    senders: list[Trace] = []  # noqa: RUF012
    """Those whose helpers have sent the last such task that its event loop ran."""
    copying: list[str] = []  # noqa: RUF012
    """The variables that a copy of the whole environment has yet to read, the next one last."""
    owner = tap.NOBODY
    """Whom the tap takes it to work for, apart from the tasks of an event loop."""


_COSTLY = {name for name, each in SETTINGS.items() if each.is_costly}

open_traces: list[Trace] = []
delegating: list[Trace] = []
"""Those that have put something in a queue, which any thread may be serving."""
innermost: ContextVar[Trace | None] = ContextVar("casstore_trace", default=None)
serving = _Serving()
sender: ContextVar[Sender | None] = ContextVar("casstore_sender", default=None)
loop_thread: ContextVar[int | None] = ContextVar("casstore_loop_thread", default=None)
"""In the call of an `async def`, the thread on which its body runs."""


def working_folder() -> str | None:
    with suppress(FileNotFoundError):  # it may have been deleted
        return os.getcwd()
    return None


def is_open() -> bool:
    return bool(open_traces)


def listeners() -> list[Trace]:
    """Return the builds that this thread is working for.

    A generator's build counts for its consumer's too, which may end before the generator does.
    """
    if (trace := innermost.get()) and trace.is_open:
        if trace.own_thread != threading.get_ident():
            _work_for([trace])
        return (
            [trace, *(each for each in trace.consumers if each.is_open)]
            if trace.consumers
            else [trace]
        )
    if not open_traces or loop_thread.get():
        return []
    found = _helped()
    if sent := senders(sender.get()):
        _work_for(sent)
    return [*found, *(each for each in sent if each not in found)]


def owner_for(helped: list[Trace]) -> int:
    return helped[0].activity.id + 1 if len(helped) == 1 else tap.NATIVE_THREAD


def _work_for(helped: list[Trace]) -> None:
    """Tell the tap, where only the context shows whom a thread works for, as under uvloop."""
    before = tap.own(owner_for(helped))
    if before in (tap.MUTED, tap.NATIVE_THREAD, helped[0].activity.id):
        tap.own(before)


def senders(sent: Sender | None) -> list[Trace]:
    """Return the builds for which another thread has sent a task to this one's event loop."""
    if not sent or sent.thread == threading.get_ident():
        return []
    return [each for each in sent.traces if each.is_open]


def _helped() -> list[Trace]:
    if submitters := [each for each in serving.traces if each.is_open]:
        return submitters
    thread = threading.get_ident()
    if _is_called_back(thread):  # a pool serves whoever is calling its library
        if tap.own(tap.NATIVE_THREAD) == tap.MUTED:
            tap.own(tap.MUTED)
        return [each for each in list(open_traces) if not each.is_waiting]
    starters = [each for each in serving.starters if each.is_open]
    # A build that has started no thread of its own may be using one that another has started.
    return starters + [
        each
        for each in list(delegating)
        if each.own_thread != thread
        and not (starters and each.activity.has_threads)
        and each not in starters
    ]


def _is_called_back(thread: int) -> bool:
    """Say whether this is a thread of a native library's pool, which has called Python.

    Ray and web servers start threads in native code too, but to run callers of their own.
    """
    known = threading._active.get(thread)  # type: ignore[attr-defined]
    if known and not isinstance(known, threading._DummyThread):
        return False
    first = sys._getframe()
    while first.f_back:
        first = first.f_back
    module = str(first.f_globals.get("__name__"))
    is_wsgi = "start_response" in first.f_code.co_varnames
    return not (is_wsgi or module == "threading" or CLUSTERS.match(module))
