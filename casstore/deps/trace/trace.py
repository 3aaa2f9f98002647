"""A trace is what one build has opened, listed, read from the environment, and run."""

import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from glob import escape
from types import CodeType
from typing import Any
from urllib.parse import unquote, urlsplit

from ...model.secret import Secret
from ...sources.listing import Stamp, stamp
from .. import unseen
from ..code.project import Project


class Trace:
    """What one build did. Paths are as it gave them, unless it has changed folder."""

    def __init__(
        self, project: Project, *, pauses: bool = False, max_age: float | None = None
    ) -> None:
        """With `pauses`, other code runs between its steps, as it does for a generator."""
        self.is_open, self.is_running, self.loop_thread = False, False, loop_thread.get()
        self.deaf_to = None if pauses else self.loop_thread
        """The thread that `may_use` always refuses."""
        self.max_age, self._pauses = max_age, pauses
        self.consumers: list[Trace] = []
        self._consumer_thread: int | None = None
        self.project, self.cwd = project, working_folder()
        self.read: dict[str, Stamp | None] = {}
        """Each file's stamp when it was first opened, or None if there was none."""
        self.direct: set[str] = set()
        """The paths that the project's code opened itself, and not through a library."""
        self.handled: dict[str, tuple[Stamp | None, str]] = {}
        """The paths that a library was given, each with its stamp at the time, and that library."""
        self.tested: set[str] = set()
        self.measured: set[str] = set()
        self.listed: set[tuple[str, str]] = set()
        """Each is `glob`, or `list` if hidden names match too, and a pattern."""
        self.written: set[str] = set()
        """The absolute paths that it wrote to or created."""
        self.read_back: set[str] = set()
        """The paths that it read after writing them."""
        self.variables: set[str] = set()
        self.started: dict[CodeType, str] = {}
        """The project's code that ran, with the name of its module."""
        self.named: set[tuple[str, str]] = set()
        """The modules and names that pickles referred to."""
        self.asked: set[tuple[str, str, str]] = set()
        """The code questions of inner cached calls, each as its kind, its module and the rest."""
        self.questions: set[str] = set()
        """What inner cached calls depended on, with absolute paths."""
        self.unseen: set[str] = set()
        self.listed_environment = False
        self._generators, self._processes = _generator_states(), _process_count()
        if pauses or self.loop_thread:
            self._generators = {}
        self.forked = False

    def may_use(self, thread: int) -> bool:
        """Say whether a thread that is inside no build may be working for this one.

        An event loop's thread runs other tasks, and a paused generator's runs its consumer.
        """
        if self.is_running:
            return thread != self.loop_thread
        return self._consumer_thread not in (None, thread)

    @contextmanager
    def running(self) -> Iterator[None]:
        if self._pauses:
            self._consumer_thread = threading.get_ident()
            self.consumers = [each for each in listeners() if each is not self]
        token, self.is_running = _innermost.set(self), True
        try:
            yield
        finally:
            self.is_running = False
            _innermost.reset(token)

    @property
    def has_files(self) -> bool:
        paths = self.read, self.tested, self.measured, self.listed, self.handled, self.read_back
        return any(paths) or bool(self.questions)

    @property
    def size(self) -> object:
        """This changes whenever something new is noted."""
        sets = self.started, self.variables, self.named, self.asked, self.unseen
        return *map(len, sets), self.has_files, self.forked, self.listed_environment

    @property
    def had_workers(self) -> bool:
        return self.forked or _process_count() != self._processes

    def drew_from(self) -> list[str]:
        """Return the modules whose global random generators have moved since the build began."""
        now = _generator_states()
        return [name for name, state in self._generators.items() if now[name] != state]

    def note_input(self, path: str) -> None:
        """Note a `File` of an inner call, which a hit there does not open."""
        if os.path.isdir(path):
            self.on_path_rglob(True, path, "*")
        else:
            self.on_open(True, path, None, os.O_RDONLY)

    def _path(self, path: Any) -> str:
        """Raise for what must not be stored, which drops the event."""
        text = os.fsdecode(path)
        if isinstance(path, Secret):
            self.unseen.add(unseen.hidden("it uses a Secret as a path"))
        if isinstance(path, Secret) or "://" in text:
            raise ValueError("it may hold a password")
        text = text if ".." in text else os.path.normpath(text)
        return text if working_folder() == self.cwd else os.path.abspath(text)

    def on_open(self, direct: bool, path: Any, _: object, flags: int) -> None:
        access, absolute = flags & os.O_ACCMODE, os.path.abspath(os.fsdecode(path))
        if (
            access != os.O_WRONLY
            and not flags & (os.O_TRUNC | os.O_EXCL)
            and absolute not in self.written
        ):
            self.on_read(direct, path)
        elif access == os.O_RDONLY:
            self.read_back.add(self._path(path))
        if access != os.O_RDONLY:
            self.written.add(absolute)

    def on_read(self, direct: bool, path: Any) -> None:
        if (name := self._path(path)) not in self.read:
            self.read[name] = stamp(name)
        self.direct.update([name] if direct else [])

    def on_write(self, direct: bool, path: Any, *_: object) -> None:
        self.written.add(os.path.abspath(os.fsdecode(path)))

    def on_mkdir(self, direct: bool, path: Any, *_: object) -> None:
        if stamp(path) is None:
            self.on_write(direct, path)

    def on_move(self, direct: bool, source: Any, target: Any, *_: object) -> None:
        self.on_write(direct, target)

    def on_list(self, direct: bool, path: Any) -> None:
        self.on_glob(direct, os.path.join(escape(os.fsdecode(path or ".")), "*"), "list")

    def on_glob(self, direct: bool, pattern: str, kind: str) -> None:
        self.listed.add((kind, name := self._path(pattern)))
        self.direct.update([name] if direct else [])

    def on_module_glob(
        self, direct: bool, pattern: Any, recursive: bool, root: Any, _: object
    ) -> None:
        text = os.fsdecode(pattern) if recursive else os.fsdecode(pattern).replace("**", "*")
        self.on_glob(direct, os.path.join(escape(os.fsdecode(root or "")), text), "glob")

    def on_path_glob(self, direct: bool, folder: Any, pattern: Any, deep: str = "") -> None:
        self.on_glob(direct, os.path.join(escape(os.fsdecode(folder)), deep, str(pattern)), "list")

    def on_path_rglob(self, direct: bool, folder: Any, pattern: Any) -> None:
        self.on_path_glob(direct, folder, pattern, "**")

    def on_stat(self, direct: bool, path: Any, is_test: bool) -> None:
        if direct and os.path.abspath(os.fsdecode(path)) not in self.written:
            (self.tested if is_test else self.measured).add(name := self._path(path))
            self.direct.add(name)

    def on_variable(self, direct: bool, name: str | None) -> None:
        if direct and name is None:
            self.listed_environment = True
        elif direct and name and not self.listed_environment:
            self.variables.add(name)

    def on_program(self, direct: bool, program: Any, *_: object) -> None:
        if direct:
            self.unseen.add(unseen.PROGRAMS)

    def on_connect(self, direct: bool, connection: Any, address: Any) -> None:
        if isinstance(address, tuple):
            self.unseen.add(unseen.NETWORK)

    def on_get(self, direct: bool, name: str) -> None:
        self.unseen.add(unseen.REFS)

    def on_database(self, direct: bool, database: Any) -> None:
        path = os.fsdecode(database)
        if path.startswith("file:"):
            path = unquote(urlsplit(path).path)
        if path not in ("", ":memory:"):
            self.on_read(direct, path)
            if (log := stamp(f"{path}-wal")) and log.size:  # commits that are not in the file yet
                self.on_read(direct, f"{path}-wal")

    def on_path(self, direct: bool, path: Any, library: str) -> None:
        if (name := self._path(path)) not in self.handled:
            self.handled[name] = stamp(name), library
        self.direct.update([name] if direct else [])

    def on_class(self, direct: bool, module: str, name: str) -> None:
        self.named.add((module, name.partition(".")[0]))


open_traces: list[Trace] = []
by_deaf_thread: dict[int | None, list[Trace]] = {}
"""The same traces, so that an event on a loop need not be offered to each of its many builds."""
_innermost: ContextVar[Trace | None] = ContextVar("casstore_trace", default=None)
loop_thread: ContextVar[int | None] = ContextVar("casstore_loop_thread", default=None)
"""In the call of an `async def`, the thread on which its body runs."""


def _process_count() -> str:
    """Return what moves when `multiprocessing` spawns a process, which raises no audit event."""
    module = sys.modules.get("multiprocessing.process")
    return repr(getattr(module, "_process_counter", "count(1)")).strip("'")


def _generator_states() -> dict[str, object]:
    states: dict[str, object] = {}
    if "random" in sys.modules:
        states["random"] = sys.modules["random"].getstate()
    if get_state := getattr(sys.modules.get("numpy.random"), "get_state", None):
        state = get_state(legacy=False)["state"]
        states["numpy.random"] = [
            bytes(each) if hasattr(each, "ndim") else each for each in state.values()
        ]
    return states


def working_folder() -> str | None:
    with suppress(FileNotFoundError):  # it may have been deleted
        return os.getcwd()
    return None


def is_open() -> bool:
    return bool(open_traces)


def listeners() -> list[Trace]:
    """Return the builds that this thread may be working for: its own, or else any that may use it.

    A generator's build counts for its consumer's too, which may end before the generator does.
    """
    if (trace := _innermost.get()) and trace.is_open:
        return [trace, *(each for each in trace.consumers if each.is_open)]
    thread = loop_thread.get() or threading.get_ident()
    groups = [traces for deaf_to, traces in by_deaf_thread.copy().items() if deaf_to != thread]
    return [each for traces in groups for each in traces if each.may_use(thread)]
