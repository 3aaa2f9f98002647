"""Tells the open traces what their builds do to files.

Most of that shows in audit events. `os.stat` raises none, so it is wrapped for as long as a build
is open. So is `os.fspath`, once a build uses a library that passes a path through it, and then
opens that natively.
"""

import os
import pkgutil
import sys
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from types import BuiltinFunctionType, FrameType
from typing import Any

from ...posix.interrupts import guard
from ..code.project import Project
from ..known import NATIVE_READERS
from ..libraries import package_of
from .mentions import Mentions
from .trace import Trace, listeners, open_traces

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
_OF_LINKS = {"lstat", "lexists", "islink", "is_symlink"}
_NORMALISING = {"expanduser", "fsencode", "abspath"}
_READERS = {"numpy", "pandas", "pyarrow", "polars", "h5py", "PIL"}  # they open what they are told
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
    "os.fork": Trace.on_fork,
    "pickle.find_class": Trace.on_class,
}
_undo: list[Callable[[], object]] = []
_is_hooked = False


def start() -> None:
    global _is_hooked
    if not _is_hooked:  # an audit hook cannot be removed
        sys.addaudithook(_audit)
        _is_hooked = True
    _wrap("stat", _on_stat)
    _wrap("access", partial(_on_stat, is_test=True))


def follow(mentions: Mentions) -> None:
    """Wrap what a build is about to need. Other code minds: `rmtree` compares with `os.lstat`."""
    if not isinstance(os.fspath, _Wrapper) and not NATIVE_READERS.isdisjoint(mentions.packages):
        _wrap("fspath", _on_fspath)
    if not isinstance(os.lstat, _Wrapper) and not _OF_LINKS.isdisjoint(mentions.names):
        _wrap("lstat", _on_stat)


def stop() -> None:
    while _undo:
        _undo.pop()()


def credit(record: Callable[..., None], frame: FrameType | None, *args: Any) -> None:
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
        if (record is Trace.on_fork and package != "casstore") or (
            record is Trace.on_list and package == "pkgutil"  # as it finds a package's plugins
        ):
            pass
        elif _is_bystander(module, function) and record is not Trace.on_write:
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
        credit(_EVENTS[event], sys._getframe(1), *args)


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

    @property  # type: ignore[misc]
    def __class__(self) -> type:
        """A library that is imported meanwhile may insist on a function, as torch does."""
        return BuiltinFunctionType

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__wrapped__, name)

    def __eq__(self, other: object) -> bool:
        return other is self or other is self.__wrapped__

    def __hash__(self) -> int:
        return hash(self.__wrapped__)

    def __reduce__(self) -> tuple[Any, ...]:
        return pkgutil.resolve_name, (f"os.{self.__name__}",)


def _on_stat(frame: FrameType, path: Any, *, is_test: bool = False) -> None:
    names = frame.f_code.co_name, frame.f_back and frame.f_back.f_code.co_name
    credit(Trace.on_stat, frame, path, is_test or not _TESTS.isdisjoint(names))


def _on_fspath(frame: FrameType, path: Any) -> None:
    """Only a library counts, and only if it asks for the path itself or to have it expanded."""
    caller = frame.f_back if frame.f_code.co_name in _NORMALISING else frame
    scope = caller.f_globals if caller else {}
    if (package := package_of(scope.get("__name__"))) in NATIVE_READERS:
        credit(Trace.on_path, frame, path, package)


def _wrap(name: str, listener: Callable[[FrameType, Any], None]) -> None:
    with guard:
        if open_traces and not isinstance(real := getattr(os, name), _Wrapper):
            setattr(os, name, wrapper := _Wrapper(real, listener))
            _undo.append(partial(_unwrap, name, wrapper))


def _unwrap(name: str, wrapper: _Wrapper) -> None:
    if getattr(os, name) is wrapper:
        setattr(os, name, wrapper.__wrapped__)
