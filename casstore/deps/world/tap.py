"""Python's side of the tap in `c/`: it says whom a thread works for, and reads the log.

Where the install could not compile it, `is_present` is false, and only muting works.
"""

import ctypes
import enum
import fcntl
import functools
import os
import resource
import struct
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any, NamedTuple, ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class Kind(enum.IntEnum):
    """An event's `status` is that of the path before it, unless something else is said."""

    READ = 0
    UPDATE = enum.auto()
    """Opened for writing, with its content kept."""
    APPEND = enum.auto()
    CREATE = enum.auto()
    """Created or truncated."""
    EMPTIED = enum.auto()
    """Truncated through a descriptor."""
    HANDLE = enum.auto()
    """Read through a descriptor that the build has not opened for reading."""
    PROBE = enum.auto()
    LINK = enum.auto()
    """Probed without following a link."""
    READ_LINK = enum.auto()
    RESOLVE = enum.auto()
    """Followed, so that later paths start from where it leads."""
    LIST = enum.auto()
    GLOB = enum.auto()
    TREE = enum.auto()
    MKDIR = enum.auto()
    REMOVE = enum.auto()
    MOVE_FROM = enum.auto()
    MOVE_TO = enum.auto()
    CWD = enum.auto()
    """Asked for the working folder. This and the following kinds name no file."""
    VARIABLE = enum.auto()
    HOST = enum.auto()
    CONNECT = enum.auto()
    TRAFFIC = enum.auto()
    ANNOUNCED = enum.auto()
    ARRIVED = enum.auto()
    IMAGE = enum.auto()
    """The executable of a program that has arrived. For a script, it is the interpreter."""
    CANCELLED = enum.auto()
    LOST = enum.auto()
    REFS = enum.auto()
    """A store was asked for something. `refs.py` has its text."""
    TARGET = enum.auto()
    """Where a new link leads. A `LINK` with the same status follows, and has its path."""


class Mark(enum.IntEnum):
    """Who caused an event, where Python's stack has shown that."""

    NONE = 0
    LIBRARY = 1
    PROJECT = 2
    BYSTANDER = 3


class Event(NamedTuple):
    kind: int
    mark: int
    given: int
    """Where the caller's own spelling begins in `text`. Before that is the folder it was in."""
    owner: int
    family: int
    """The child of this process that caused it, or whose descendant did. Otherwise it is 0."""
    pid: int
    mode: int
    """It is 0 if there is no such file."""
    device: int
    inode: int
    size: int
    mtime: int
    caller: int
    text: str


NOBODY, MUTED, OTHER_THREAD, NATIVE_THREAD = 0, -1, -2, -3

_RECORD = struct.Struct("=IBBHiiiIQQQqQ")
_SIZE = 256 << 20  # of address space; a page takes memory once it has been written
_PATIENCE = 1.0  # seconds; a writer that has not finished its record by then was killed
_ENCODING = sys.getfilesystemencoding()
_PATH = os.path.join(os.path.dirname(__file__), "_tap.abi3.so")


class _Header(ctypes.Structure):
    _fields_ = [
        *((name, ctypes.c_uint64) for name in ("head", "tail", "room")),
        *((name, ctypes.c_uint32) for name in ("is_on", "wants_others", "round", "losses")),
    ]


def _load() -> Any:
    """Return the copy that this process was started with, or else this installation's."""
    for path in (None, _PATH):
        with suppress(OSError, AttributeError):
            library = ctypes.PyDLL(path)  # which keeps the GIL, so that no thread forks meanwhile
            library.tap_open.argtypes = ctypes.c_int, ctypes.c_uint64, ctypes.c_void_p
            library.tap_open.restype = ctypes.POINTER(_Header)
            library.tap_mark.restype = library.tap_is_inherited.restype = ctypes.c_bool
            library.tap_take.argtypes = ctypes.c_void_p, ctypes.c_size_t
            library.tap_take.restype = ctypes.c_size_t
            return library
    return None


_library = _load()
is_present = _library is not None

_thread = threading.local()


def _own_without_the_tap(owner: int) -> int:
    before, _thread.owner = getattr(_thread, "owner", NOBODY), owner
    return before


own: Callable[[int], int] = _library.tap_own if _library else _own_without_the_tap
"""Say whom this thread works for, and return whom it did."""
mark: Callable[[int], bool] = _library.tap_mark if _library else lambda mark: False
"""Label this thread's next event about a file, and say whether the log should soon be read."""
is_inherited: Callable[[], bool] = _library.tap_is_inherited if _library else bool
"""Say whether this process is a part of another's build."""


def muted(function: Callable[P, T]) -> Callable[P, T]:
    """Keep what a function of casstore's does out of the build that has called it."""

    @functools.wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> T:
        before = own(MUTED)
        try:
            return function(*args, **kwargs)
        finally:
            own(before)

    return call


def is_muted() -> bool:
    own(before := own(MUTED))
    return before == MUTED


def tell_the_parent(kind: Kind, text: str) -> None:
    before = own(NOBODY)
    try:
        _library.tap_tell(kind, os.fsencode(text))
    finally:
        own(before)


class Log:
    """This process's log. It stays mapped for good, since any thread may be writing to it."""

    def __init__(self) -> None:
        """Raise `OSError` if there can be none."""
        if not _library:
            raise OSError("it was not compiled when casstore was installed")
        limits = (
            resource.getrlimit(each)[0] for each in (resource.RLIMIT_FSIZE, resource.RLIMIT_AS)
        )
        file_limit, space = (each if each > 0 else 64 * _SIZE for each in limits)
        size = min(_SIZE, file_limit, space // 64)
        fd = ctypes.CDLL(None, use_errno=True).memfd_create(b"casstore-tap", 3)  # with seals
        if fd < 0:
            raise OSError(ctypes.get_errno(), "there is no memfd")
        try:
            os.ftruncate(fd, size)
            fcntl.fcntl(fd, 1033, 6)  # F_ADD_SEALS, against shrinking and growing
            find_thread = ctypes.cast(
                ctypes.pythonapi.PyGILState_GetThisThreadState, ctypes.c_void_p
            )
            if not (header := _library.tap_open(fd, size, find_thread)):
                raise OSError("its log cannot be mapped")
        except OSError:
            os.close(fd)
            raise
        self.header, self._buffer = header.contents, ctypes.create_string_buffer(1 << 16)
        self.is_broken = False
        if not is_inherited():
            is_plain = not {" ", ":"} & set(_PATH)
            path = _PATH if is_plain else f"/proc/{os.getpid()}/fd/{os.open(_PATH, os.O_RDONLY)}"
            _library.tap_lies_at(os.fsencode(path))

    def begin_a_round(self) -> None:
        """Report anew what has been reported, and also from the libraries that are new."""
        _library.tap_patch()
        self.header.round += 1
        self.header.is_on = True

    def events(self) -> Iterator[Event]:
        """Yield and remove all that has been reported so far."""
        header, deadline = self.header, 0.0
        left = header.head - header.tail
        while left > 0 and header.head != header.tail and not self.is_broken:
            if size := _library.tap_take(self._buffer, len(self._buffer)):
                left, deadline = left - size, 0.0
                yield from _parsed(ctypes.string_at(self._buffer, size))
            elif time.monotonic() > (deadline := deadline or time.monotonic() + _PATIENCE):
                self.is_broken, header.is_on = True, False
            else:
                os.sched_yield()


def _parsed(data: bytes) -> Iterator[Event]:
    start, unpack, new = 0, _RECORD.unpack_from, tuple.__new__
    while start < len(data):
        fields = unpack(data, start)
        text = data[start + 64 : data.index(0, start + 64)]
        given = fields[3] if text.isascii() else len(os.fsdecode(text[: fields[3]]))
        name = text.decode(_ENCODING, "surrogateescape")
        yield new(Event, (fields[1], fields[2], given, *fields[4:], name))
        start += fields[0]


class _Place(ctypes.Structure):
    _fields_ = [("file", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3)]


@functools.lru_cache(maxsize=1024)
def library_at(address: int) -> str:
    """Return the file of the loaded code that has made a call."""
    found = ctypes.PyDLL(None).dladdr(ctypes.c_void_p(address), ctypes.byref(place := _Place()))
    return os.fsdecode(place.file or b"") if found else ""
