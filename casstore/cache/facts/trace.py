"""The trace: what a build really opens, lists, reads from the environment, and runs.

Files show in audit events. `os.stat` and `os.environ` raise none, so they are wrapped for as long
as a build is open. So is `os.fspath`, through which pyarrow, polars and h5py pass a path before
they open it natively. From Python 3.12 on, `sys.monitoring` reports each function once, at no cost.
"""

import atexit
import os
import pkgutil
import posix
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from functools import partial
from glob import escape
from types import CodeType, FrameType
from typing import Any
from urllib.parse import unquote, urlsplit

from ...model.secret import Secret
from ...posix.interrupts import guard
from ...sources.walk import Stamp, stamp_of
from ..source.project import Project, name_of, package_of
from . import unseen

_monitoring: Any = getattr(sys, "monitoring", None)
SEES_CODE = _monitoring is not None

_BYSTANDERS = {  # what these open on their way is their own affair
    *("importlib", "_frozen_importlib", "_frozen_importlib_external", "zipimport", "pkgutil"),
    *("linecache", "inspect", "traceback", "warnings", "logging", "tempfile", "multiprocessing"),
    *("casstore", "coverage", "bdb"),
}
_CONDUITS = {  # these act for whoever calls them
    *("os", "genericpath", "posixpath", "pathlib", "glob", "_collections_abc", "collections"),
    *("codecs", "gzip", "bz2", "lzma", "zipfile", "tarfile", "shutil", "configparser", "fileinput"),
    *("subprocess", "IPython", "omegaconf"),
}
_ON_BEHALF = ("multiprocessing.pool", "importlib.resources")
_NOT_ASKED = {
    "makedirs", "mkdir", "expanduser", "resolve", "realpath", "walk", "_walk", "get_exec_path",
}  # fmt: skip

_TESTS = {"exists", "lexists", "isfile", "isdir", "is_file", "is_dir"}
_NORMALISING = {"expanduser", "fsencode", "abspath"}
_READERS = {"numpy", "pandas", "pyarrow", "polars", "h5py", "PIL"}  # they open what they are told
_NATIVE_READERS = {"pyarrow", "pandas", "polars", "h5py", "xarray", "soundfile", "torch"}


class Trace:
    """What one build did. Paths are as it gave them, unless it has changed folder."""

    def __init__(
        self, project: Project, *, pauses: bool = False, max_age: float | None = None
    ) -> None:
        """With `pauses`, other code runs between its steps, as it does for a generator."""
        self.is_running, self.loop_thread = False, loop_thread.get()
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
            self._on_path_rglob(True, path, "*")
        else:
            self._on_open(True, path, None, os.O_RDONLY)

    def _path(self, path: Any) -> str:
        """Raise for what must not be stored, which drops the event."""
        text = os.fsdecode(path)
        if isinstance(path, Secret):
            self.unseen.add(unseen.hidden("it uses a Secret as a path"))
        if isinstance(path, Secret) or "://" in text:
            raise ValueError("it may hold a password")
        text = text if ".." in text else os.path.normpath(text)
        return text if working_folder() == self.cwd else os.path.abspath(text)

    def _on_open(self, direct: bool, path: Any, _: object, flags: int) -> None:
        access, absolute = flags & os.O_ACCMODE, os.path.abspath(os.fsdecode(path))
        if (
            access != os.O_WRONLY
            and not flags & (os.O_TRUNC | os.O_EXCL)
            and absolute not in self.written
        ):
            self._on_read(direct, path)
        elif access == os.O_RDONLY:
            self.read_back.add(self._path(path))
        if access != os.O_RDONLY:
            self.written.add(absolute)

    def _on_read(self, direct: bool, path: Any) -> None:
        if (name := self._path(path)) not in self.read:
            self.read[name] = stamp(name)
        self.direct.update([name] if direct else [])

    def _on_write(self, direct: bool, path: Any, *_: object) -> None:
        self.written.add(os.path.abspath(os.fsdecode(path)))

    def _on_mkdir(self, direct: bool, path: Any, *_: object) -> None:
        if stamp(path) is None:
            self._on_write(direct, path)

    def _on_move(self, direct: bool, source: Any, target: Any, *_: object) -> None:
        self._on_write(direct, target)

    def _on_list(self, direct: bool, path: Any) -> None:
        self._on_glob(direct, os.path.join(escape(os.fsdecode(path or ".")), "*"), "list")

    def _on_glob(self, direct: bool, pattern: str, kind: str) -> None:
        self.listed.add((kind, name := self._path(pattern)))
        self.direct.update([name] if direct else [])

    def _on_module_glob(
        self, direct: bool, pattern: Any, recursive: bool, root: Any, _: object
    ) -> None:
        text = os.fsdecode(pattern) if recursive else os.fsdecode(pattern).replace("**", "*")
        self._on_glob(direct, os.path.join(escape(os.fsdecode(root or "")), text), "glob")

    def _on_path_glob(self, direct: bool, folder: Any, pattern: Any, deep: str = "") -> None:
        self._on_glob(direct, os.path.join(escape(os.fsdecode(folder)), deep, str(pattern)), "list")

    def _on_path_rglob(self, direct: bool, folder: Any, pattern: Any) -> None:
        self._on_path_glob(direct, folder, pattern, "**")

    def _on_stat(self, direct: bool, path: Any, is_test: bool) -> None:
        if direct and os.path.abspath(os.fsdecode(path)) not in self.written:
            (self.tested if is_test else self.measured).add(name := self._path(path))
            self.direct.add(name)

    def _on_variable(self, direct: bool, name: str | None) -> None:
        if direct and name is None:
            self.listed_environment = True
        elif direct and name and not self.listed_environment:
            self.variables.add(name)

    def _on_program(self, direct: bool, program: Any, *_: object) -> None:
        if direct:
            self.unseen.add(unseen.PROGRAMS)

    def _on_connect(self, direct: bool, connection: Any, address: Any) -> None:
        if isinstance(address, tuple):
            self.unseen.add(unseen.NETWORK)

    def _on_get(self, direct: bool, name: str) -> None:
        self.unseen.add(unseen.REFS)

    def _on_database(self, direct: bool, database: Any) -> None:
        path = os.fsdecode(database)
        if path.startswith("file:"):
            path = unquote(urlsplit(path).path)
        if path not in ("", ":memory:"):
            self._on_read(direct, path)
            if (log := stamp(f"{path}-wal")) and log.size:  # commits that are not in the file yet
                self._on_read(direct, f"{path}-wal")

    def _on_path(self, direct: bool, path: Any, library: str) -> None:
        if (name := self._path(path)) not in self.handled:
            self.handled[name] = stamp(name), library
        self.direct.update([name] if direct else [])

    def _on_class(self, direct: bool, module: str, name: str) -> None:
        self.named.add((module, name.partition(".")[0]))


_EVENTS: dict[str, Callable[..., None]] = {
    "open": Trace._on_open,
    "sqlite3.connect": Trace._on_database,
    "os.mkdir": Trace._on_mkdir,
    "os.remove": Trace._on_write,
    "os.truncate": Trace._on_write,
    "tempfile.mkdtemp": Trace._on_write,
    "tempfile.mkstemp": Trace._on_write,
    "os.rename": Trace._on_move,
    "os.link": Trace._on_move,
    "os.listdir": Trace._on_list,
    "os.scandir": Trace._on_list,
    "glob.glob/2": Trace._on_module_glob,
    "pathlib.Path.glob": Trace._on_path_glob,
    "pathlib.Path.rglob": Trace._on_path_rglob,
    "subprocess.Popen": Trace._on_program,
    "os.system": Trace._on_program,
    "socket.connect": Trace._on_connect,
    "casstore.get": Trace._on_get,
    "pickle.find_class": Trace._on_class,
}

_open: list[Trace] = []
_innermost: ContextVar[Trace | None] = ContextVar("casstore_trace", default=None)
loop_thread: ContextVar[int | None] = ContextVar("casstore_loop_thread", default=None)
"""In the call of an `async def`, the thread on which its body runs."""
_undo: list[Callable[[], object]] = []
_is_hooked = False


def stamp(path: Any) -> Stamp | None:
    try:
        return stamp_of(posix.stat(path))
    except (OSError, ValueError):
        return None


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
    return bool(_open)


def listeners() -> list[Trace]:
    """Return the builds that this thread may be working for: its own, or else any that may use it.

    A generator's build counts for its consumer's too, which may end before the generator does.
    """
    if (trace := _innermost.get()) in _open and trace:
        return [trace, *(each for each in trace.consumers if each in _open)]
    thread = loop_thread.get() or threading.get_ident()
    return [each for each in _open if each.may_use(thread)]


def begin(trace: Trace, *, paths: bool) -> None:
    """With `paths`, also note those that libraries are given, and may open natively."""
    with guard:
        if not _open:
            _install()
        if paths and not isinstance(os.fspath, _Wrapper):
            _wrap("fspath", _on_fspath)
        _open.append(trace)
        if SEES_CODE:
            _monitoring.restart_events()


def end(trace: Trace) -> None:
    with guard:
        if trace in _open:
            _open.remove(trace)
        if not _open:
            _uninstall()


def _credit(record: Callable[..., None], frame: FrameType, *args: Any) -> None:
    """Pass an event on to the builds that caused it. This runs inside the caller's own calls."""
    for trace in listeners():
        with suppress(Exception):  # such as a descriptor in the place of a path
            if (direct := _is_direct(frame, trace.project, record)) is not None:
                record(trace, direct, *args)


def _is_direct(frame: FrameType | None, project: Project, record: object) -> bool | None:
    """Say whether the project's code did this itself, or return None if it is not its doing."""
    direct = True
    if record is Trace._on_get and frame:  # only a call from outside casstore counts
        frame = frame.f_back and frame.f_back.f_back
    while frame and not project.owns(frame.f_globals):
        module, function = str(frame.f_globals.get("__name__")), frame.f_code.co_name
        package = package_of(module)
        if function == "exec_module" and frame.f_back and project.owns(frame.f_back.f_globals):
            return True  # it runs a file by its path, which no import names
        if _is_bystander(module, function) and record is not Trace._on_write:
            return None
        if record is Trace._on_list and (package == "glob" or "select" in function):
            return None  # the pattern has been noted, and says more
        if record in (Trace._on_stat, Trace._on_variable) and (
            package not in _CONDUITS
            or package in ("glob", "shutil", "subprocess")
            or function in _NOT_ASKED
            or "select" in function
        ):
            return None
        direct &= package in _CONDUITS or package in _READERS
        frame = frame.f_back
    return direct and frame is not None


def _is_bystander(module: str, function: str) -> bool:
    if function in ("get_data", "get_code") or module.startswith(_ON_BEHALF):
        return False  # their callers decide
    return package_of(module) in _BYSTANDERS


def _audit(event: str, args: tuple[Any, ...]) -> None:
    if _open and event in _EVENTS:
        _credit(_EVENTS[event], sys._getframe(1), *args)
    elif _open and event == "os.fork":
        for trace in listeners():
            trace.forked = True


class _Wrapper:
    """Stands in for a function of `os` that takes a path, also in sets such as `os.supports_fd`."""

    def __init__(
        self, real: Callable[..., Any], listener: Callable[[FrameType, Any], None]
    ) -> None:
        self.__wrapped__, self.__name__, self._listener = real, real.__name__, listener

    def __call__(self, path: Any, *args: Any, **options: Any) -> Any:
        if _open:
            self._listener(sys._getframe(1), path)
        return self.__wrapped__(path, *args, **options)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"os.{self.__name__}",)


def _on_stat(frame: FrameType, path: Any, *, is_test: bool = False) -> None:
    names = frame.f_code.co_name, frame.f_back and frame.f_back.f_code.co_name
    _credit(Trace._on_stat, frame, path, is_test or not _TESTS.isdisjoint(names))


def _on_fspath(frame: FrameType, path: Any) -> None:
    """Only a library counts, and only if it asks for the path itself or to have it expanded."""
    caller = frame.f_back if frame.f_code.co_name in _NORMALISING else frame
    scope = caller.f_globals if caller else {}
    if (package := package_of(scope.get("__name__"))) in _NATIVE_READERS:
        _credit(Trace._on_path, frame, path, package)


class _Environ(os._Environ):  # type: ignore[type-arg]
    def __getitem__(self, name: str) -> Any:
        if len(_open) != 1 or name not in _open[0].variables:  # it may be read in a hot loop
            _credit(Trace._on_variable, sys._getframe(1), name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        _credit(Trace._on_variable, sys._getframe(1), None)
        return super().__iter__()


def _started(code: CodeType, offset: int) -> object:
    scope, is_done = sys._getframe(1).f_globals, True
    for trace in list(_open):  # `DISABLE` holds for every thread, so every build must hear of it
        with suppress(Exception):
            if code not in trace.started and trace.project.owns(scope):
                if trace in listeners() or (trace.is_running and not trace.loop_thread):
                    trace.started[code] = name_of(scope)
                else:
                    is_done = False  # that build may yet call it too
    return _monitoring.DISABLE if is_done else None


def _install() -> None:
    global _is_hooked
    if not _is_hooked:  # an audit hook cannot be removed
        sys.addaudithook(_audit)
        _is_hooked = True
    _wrap("stat", _on_stat)
    _wrap("lstat", _on_stat)
    _wrap("access", partial(_on_stat, is_test=True))
    if type(environ := os.environ) is os._Environ:
        environ.__class__ = _Environ
        _undo.append(partial(setattr, environ, "__class__", os._Environ))
    # The other ids are those of debuggers, coverage tools, profilers and optimisers.
    for tool in (4, 3) if SEES_CODE else ():
        if _monitoring.get_tool(tool) is None:
            _monitoring.use_tool_id(tool, "casstore")
            _monitoring.register_callback(tool, _monitoring.events.PY_START, _started)
            _monitoring.set_events(tool, _monitoring.events.PY_START)
            _undo.append(partial(_monitoring.free_tool_id, tool))
            _undo.append(partial(_monitoring.set_events, tool, 0))
            break


def _wrap(name: str, listener: Callable[[FrameType, Any], None]) -> None:
    setattr(os, name, wrapper := _Wrapper(getattr(os, name), listener))
    _undo.append(partial(_unwrap, name, wrapper))


def _unwrap(name: str, wrapper: _Wrapper) -> None:
    if getattr(os, name) is wrapper:
        setattr(os, name, wrapper.__wrapped__)


def _uninstall() -> None:
    _open.clear()
    while _undo:
        _undo.pop()()


atexit.register(_uninstall)  # a generator may be left unfinished
os.register_at_fork(after_in_child=_uninstall)  # a pool's worker can tell its parent nothing
