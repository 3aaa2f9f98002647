"""A trace is what one build has opened, listed, read from the environment, and run."""

import os
import sys
import threading
from collections import defaultdict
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
from .changes import IMPORTS
from .code import CodeCollector


class Trace:
    """What one build did. Paths are as it gave them, unless it has changed folder."""

    def __init__(
        self, code: CodeCollector, *, pauses: bool = False, max_age: float | None = None
    ) -> None:
        """With `pauses`, other code runs between its steps, as it does for a generator."""
        self.code, self.project, self.cwd = code, code.project, working_folder()
        self.is_open, self.loop_thread = False, loop_thread.get()
        self.max_age, self.pauses = max_age, pauses
        self.consumers: list[Trace] = []
        self.own_thread = self.loop_thread or threading.get_ident()
        """An event loop's thread runs other tasks too, and a generator's runs its consumer."""
        self.has_threads = False
        self.has_helpers = False
        """Whether it has given work to another thread."""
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
        self.questions: set[str] = set()
        """What inner cached calls depended on, with absolute paths."""
        self.unseen: set[str] = set()
        self.listed_environment = False
        self._generators = {} if pauses or self.loop_thread else _generator_states()
        self.has_workers = False

    @contextmanager
    def running(self) -> Iterator[None]:
        if self.pauses:
            self.own_thread = threading.get_ident()
            self.consumers = [each for each in listeners() if each is not self]
        token = innermost.set(self)
        try:
            yield
        finally:
            innermost.reset(token)

    @property
    def has_files(self) -> bool:
        paths = self.read, self.tested, self.measured, self.listed, self.handled, self.read_back
        return any(paths) or bool(self.questions)

    @property
    def size(self) -> object:
        """This changes whenever something new is noted."""
        sets = self.heard, self.variables, self.unseen, self.code.answers, self.code.inner
        return (
            *map(len, sets),
            self.has_files,
            self.has_workers,
            self.is_blind,
            self.fault,
            self.listed_environment,
        )

    @property
    def sees_draws(self) -> bool:
        return bool(self._generators)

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
        return self.hold(text if working_folder() == self.cwd else os.path.abspath(text))

    def hold(self, name: str) -> str:
        """Note a path or a variable for each function on the stack that is filling something."""
        if self.code.is_importing():
            self.held[IMPORTS].add(name)
        for function in self.code.filling_functions() if self.code.holders else ():
            self.held[function].add(name)
        return name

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
            self.variables.add(self.hold(os.fsdecode(name)))

    def on_program(self, direct: bool, program: Any, *_: object) -> None:
        if direct:
            self.unseen.add(unseen.PROGRAMS)

    def on_fork(self, direct: bool) -> None:
        self.has_workers = True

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
        """A pickle names a class, of which no method need run."""
        if (scope := self.project.scope_of(module)) is None:
            self.code.pending[module, (name.partition(".")[0],)] = None
        else:
            self.code.follow(scope, (name.partition(".")[0],))


open_traces: list[Trace] = []
delegating: list[Trace] = []
"""Those that have put something in a queue, which any thread may be serving."""
innermost: ContextVar[Trace | None] = ContextVar("casstore_trace", default=None)
serving = threading.local()
"""`starters` has the builds that started this thread, and `traces` those that gave it its task."""
loop_thread: ContextVar[int | None] = ContextVar("casstore_loop_thread", default=None)
"""In the call of an `async def`, the thread on which its body runs."""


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
    """Return the builds that this thread is working for.

    A generator's build counts for its consumer's too, which may end before the generator does.
    """
    if (trace := innermost.get()) and trace.is_open:
        return [trace, *(each for each in trace.consumers if each.is_open)]
    if not open_traces or loop_thread.get():
        return []
    if submitters := [each for each in getattr(serving, "traces", ()) if each.is_open]:
        return submitters
    thread = threading.get_ident()
    starters = [each for each in getattr(serving, "starters", ()) if each.is_open]
    # A build that has started no thread of its own may be using one that another has started.
    return starters + [
        each
        for each in list(delegating)
        if each.own_thread != thread
        and not (starters and each.has_threads)
        and each not in starters
    ]
