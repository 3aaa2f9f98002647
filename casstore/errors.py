"""Everything casstore raises. Each message says what happened, to what, and what to do."""

from __future__ import annotations

from types import TracebackType
from typing import Any


class Error(Exception):
    """The base of every casstore error. They all pickle."""


class Miss(Error, KeyError):
    """There is no whole artifact, or no such member, under that name.

    `broken` is the `Ref` if it exists but has lost objects; a publish may replace it freely.
    `gone` says that it existed, and was removed or evicted.
    """

    def __init__(self, message: str, broken: Any = None, gone: bool = False) -> None:
        super().__init__(message)
        self.broken = broken
        self.gone = gone

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would print its repr


class Conflict(Error):
    """The ref points somewhere else than the caller allowed: to `current`, or to nothing."""

    def __init__(self, message: str, current: str | None = None) -> None:
        super().__init__(message)
        self.current = current


class Corrupt(Error):
    """Stored data is damaged."""


class ReadOnly(Error):
    """The call needs to write, and this store or mirror cannot be written."""


class InvalidInput(Error, ValueError):
    """An argument cannot be used. Nothing was changed."""


class Unsupported(InvalidInput):
    """This platform, format or kind of store does not offer what was asked for."""


class SourceChanged(Error):
    """A source did not hold still for long enough to be read as one version."""


class Unavailable(Error):
    """A mirror or a remote source could not be reached."""


class Nondeterministic(Error):
    """Check mode rebuilt a hit and got other content, in the `members` named."""

    def __init__(self, message: str, members: tuple[str, ...] = ()) -> None:
        super().__init__(message)
        self.members = members


class CommandFailed(Error):
    """The program given to `Store.run` ended with `returncode`. Nothing was published."""

    def __init__(self, message: str, returncode: int = 1) -> None:
        super().__init__(message)
        self.returncode = returncode


class StorageError(Error, OSError):
    """The operating system refused; `errno` says how."""

    def __str__(self) -> str:
        return self.strerror or super().__str__()


class Timeout(StorageError, TimeoutError):
    """A lock, a builder or a marker did not come in time. The message names it."""


_ADVICE = {
    "ENOSPC": "free some space, for example with `casstore gc --max-size SIZE`",
    "EDQUOT": "free some of your quota, for example with `casstore gc --max-size SIZE`",
    "EACCES": "check the permissions; `casstore doctor` lists them",
    "EIO": "check the disk, then run `casstore verify`",
    "EMFILE": "raise the limit on open files with `ulimit -n`",
}


class storage_errors:
    """A context that turns a bare `OSError` into a `StorageError` about `action`.

    Never wrap a caller's own code in it: their errors must reach them unchanged.
    """

    __slots__ = ("_action",)

    def __init__(self, action: str) -> None:
        self._action = action

    def __enter__(self) -> None:
        return None

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if isinstance(error, OSError) and not isinstance(error, Error):
            import errno
            import os

            message = f"cannot {self._action}: {error.strerror or error}"
            if isinstance(error.filename, str | bytes):
                message += f" ({os.fsdecode(error.filename)})"
            if advice := _ADVICE.get(errno.errorcode.get(error.errno or 0, "")):
                message += f"; {advice}"
            raise StorageError(error.errno or errno.EIO, message) from error


def missing_extra(what: str, extra: str) -> Unsupported:
    return Unsupported(f"{what} needs an optional extra; install casstore[{extra}]")
