"""The hooks that tell open traces what their builds do.

Files show in audit events. `os.stat` and `os.environ` raise none, so they are wrapped for as long
as a build is open. So is `os.fspath`, through which pyarrow, polars and h5py pass a path before
they open it natively. From Python 3.12 on, `sys.monitoring` reports each function once, at no cost.
"""

import atexit
import os
import pkgutil
import sys
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from types import CodeType, FrameType
from typing import Any

from ...posix.interrupts import guard
from ..code.project import Project, name_of
from ..libraries import package_of
from .trace import Trace, by_deaf_thread, listeners, open_traces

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
_EVENTS: dict[str, Callable[..., None]] = {
    "open": Trace.on_open,
    "sqlite3.connect": Trace.on_database,
    "os.mkdir": Trace.on_mkdir,
    "os.remove": Trace.on_write,
    "os.truncate": Trace.on_write,
    "tempfile.mkdtemp": Trace.on_write,
    "tempfile.mkstemp": Trace.on_write,
    "os.rename": Trace.on_move,
    "os.link": Trace.on_move,
    "os.listdir": Trace.on_list,
    "os.scandir": Trace.on_list,
    "glob.glob/2": Trace.on_module_glob,
    "pathlib.Path.glob": Trace.on_path_glob,
    "pathlib.Path.rglob": Trace.on_path_rglob,
    "subprocess.Popen": Trace.on_program,
    "os.system": Trace.on_program,
    "socket.connect": Trace.on_connect,
    "casstore.get": Trace.on_get,
    "pickle.find_class": Trace.on_class,
}
_undo: list[Callable[[], object]] = []
_is_hooked = False
_projects: Counter[Project] = Counter()  # of the open traces
_FEW = 16  # builds; to ask more whether they all know a function costs more than to hear it again


def begin(trace: Trace, *, paths: bool) -> None:
    """With `paths`, also note those that libraries are given, and may open natively."""
    with guard:
        if not open_traces:
            _install()
        if paths and not isinstance(os.fspath, _Wrapper):
            _wrap("fspath", _on_fspath)
        open_traces.append(trace)
        by_deaf_thread.setdefault(trace.deaf_to, []).append(trace)
        _projects[trace.project] += 1
        trace.is_open = True
        if SEES_CODE:
            _monitoring.restart_events()


def end(trace: Trace) -> None:
    with guard:
        if trace.is_open:
            trace.is_open = False
            open_traces.remove(trace)
            by_deaf_thread[trace.deaf_to].remove(trace)
            _projects[trace.project] -= 1
            if not _projects[trace.project]:
                del _projects[trace.project]
        if not open_traces:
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
    if record is Trace.on_get and frame:  # only a call from outside casstore counts
        frame = frame.f_back and frame.f_back.f_back
    while frame and not project.owns(frame.f_globals):
        module, function = str(frame.f_globals.get("__name__")), frame.f_code.co_name
        package = package_of(module)
        if function == "exec_module" and frame.f_back and project.owns(frame.f_back.f_globals):
            return True  # it runs a file by its path, which no import names
        if _is_bystander(module, function) and record is not Trace.on_write:
            return None
        if record is Trace.on_list and (package == "glob" or "select" in function):
            return None  # the pattern has been noted, and says more
        if record in (Trace.on_stat, Trace.on_variable) and (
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
    if open_traces and event in _EVENTS:
        _credit(_EVENTS[event], sys._getframe(1), *args)
    elif open_traces and event == "os.fork":
        for trace in listeners():
            trace.forked = True


class _Wrapper:
    """Stands in for a function of `os` that takes a path, also in sets such as `os.supports_fd`."""

    def __init__(
        self, real: Callable[..., Any], listener: Callable[[FrameType, Any], None]
    ) -> None:
        self.__wrapped__, self.__name__, self._listener = real, real.__name__, listener

    def __call__(self, path: Any, *args: Any, **options: Any) -> Any:
        if open_traces:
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
    _credit(Trace.on_stat, frame, path, is_test or not _TESTS.isdisjoint(names))


def _on_fspath(frame: FrameType, path: Any) -> None:
    """Only a library counts, and only if it asks for the path itself or to have it expanded."""
    caller = frame.f_back if frame.f_code.co_name in _NORMALISING else frame
    scope = caller.f_globals if caller else {}
    if (package := package_of(scope.get("__name__"))) in _NATIVE_READERS:
        _credit(Trace.on_path, frame, path, package)


class _Environ(os._Environ):  # type: ignore[type-arg]
    def __getitem__(self, name: str) -> Any:
        if (
            len(open_traces) != 1 or name not in open_traces[0].variables
        ):  # it may be read in a hot loop
            _credit(Trace.on_variable, sys._getframe(1), name)
        return super().__getitem__(name)

    def __iter__(self) -> Iterator[str]:
        _credit(Trace.on_variable, sys._getframe(1), None)
        return super().__iter__()


def _started(code: CodeType, offset: int) -> object:
    scope = sys._getframe(1).f_globals
    with suppress(Exception):
        if not (owners := [project for project in list(_projects) if project.owns(scope)]):
            return _monitoring.DISABLE
        running = [t for t in by_deaf_thread.get(None, ()) if t.is_running and not t.loop_thread]
        for trace in (*listeners(), *running):
            if code not in trace.started and trace.project in owners:
                trace.started[code] = name_of(scope)
        # `DISABLE` holds for every thread, and a build that has not called it may do so yet.
        if len(open_traces) > _FEW or any(
            code not in trace.started and trace.project in owners for trace in list(open_traces)
        ):
            return None
    return _monitoring.DISABLE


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
    while open_traces:
        open_traces.pop().is_open = False
    by_deaf_thread.clear()
    _projects.clear()
    while _undo:
        _undo.pop()()


atexit.register(_uninstall)  # a generator may be left unfinished
os.register_at_fork(after_in_child=_uninstall)  # a pool's worker can tell its parent nothing
