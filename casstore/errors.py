"""These are the errors that casstore raises. Each says what happened, to what, and what to do."""

import errno
import os
from types import FrameType, TracebackType
from typing import Any

from .public import public


@public
class Error(Exception):
    """This is the base of every casstore error. They can all be pickled.

    `reason` says what happened, and `advice`, which may be empty, what to do about it. The
    message is the two together.
    """

    def __init__(self, *args: object, advice: str = "") -> None:
        *leading, last = args or ("",)  # an errno leads the reason of an `OSError`
        self.reason, self.advice = str(last), advice
        super().__init__(*((*leading, f"{last}; {advice}") if advice else args))


@public
class Miss(Error, KeyError):
    """There is no whole artifact, or no such member, under that name.

    `broken` is the `Ref` if it exists but has lost objects; a publish may replace it freely.
    `gone` says that it existed, and was removed or evicted.
    """

    elsewhere = ""
    """This part of the reason names the mirrors in which the ref is damaged or gone."""
    is_untrusted = False
    """Whether the ref is there, and `trust` refuses it."""

    def __init__(
        self, message: str, broken: Any = None, gone: bool = False, *, advice: str = ""
    ) -> None:
        super().__init__(message, advice=advice)
        self.broken = broken
        self.gone = gone

    def __str__(self) -> str:
        return str(self.args[0])  # KeyError would print its repr


@public
class Conflict(Error):
    """The ref points somewhere else than the caller allowed: to `current`, or to nothing."""

    def __init__(self, message: str, current: str | None = None, *, advice: str = "") -> None:
        super().__init__(message, advice=advice)
        self.current = current


@public
class Corrupt(Error):
    """Stored data is damaged."""


@public
class ReadOnly(Error):
    """The call needs to write, and this store or mirror cannot be written."""


@public
class InvalidInput(Error, ValueError):
    """An argument or a value cannot be used. Nothing was changed.

    If that is what a builder returned, `result` holds it, so that the work is not lost.
    """

    result: Any = None

    def carrying(self, result: object) -> "InvalidInput":
        self.result = result
        return self

    def __reduce__(self) -> Any:
        """Leave a result behind if it cannot be pickled, or it would hide this error."""
        import pickle

        try:
            pickle.dumps(self.result)
        except Exception:
            return type(self), self.args, {**vars(self), "result": None}
        return super().__reduce__()


@public
class Unsupported(InvalidInput):
    """This platform, format or kind of store does not offer what was asked for."""


@public
class SourceChanged(Error):
    """A source kept changing, so it could not be read as one version."""


@public
class Unavailable(Error):
    """A mirror or a remote source could not be reached."""


@public
class Nondeterministic(Error):
    """Check mode rebuilt a hit and got other content, in the `members` named."""

    def __init__(self, message: str, members: tuple[str, ...] = (), *, advice: str = "") -> None:
        super().__init__(message, advice=advice)
        self.members = members


@public
class CommandFailed(Error):
    """The program given to `Store.run` ended with `returncode`. Nothing was published."""

    def __init__(self, message: str, returncode: int = 1, *, advice: str = "") -> None:
        super().__init__(message, advice=advice)
        self.returncode = returncode


@public
class ItemsFailed(Error):
    """Some items of a `map` failed. `failures` lists them, and `results` has all the others."""

    failures: Any = ()
    results: Any = None


@public
class StorageError(Error, OSError):
    """The operating system refused; `errno` says how."""

    def __str__(self) -> str:
        return self.strerror or super().__str__()


@public
class Timeout(StorageError, TimeoutError):
    """A lock, a builder or a marker did not come in time. The message names it."""


SPELLING = {
    "overwrite": "overwrite=True",
    "readonly": "readonly=True",
    "shared": "shared=True",
    "lock_timeout": "lock_timeout",
    "if_unavailable": 'if_unavailable="build"',
}
"""Messages name each option like this. The command line puts its own flags here."""

REPAIR = "run `casstore verify --repair`"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT)

_ADVICE: dict[int | None, str] = {
    errno.ENOSPC: "free some space, for example with `casstore gc --max-size SIZE`",
    errno.EDQUOT: "free some of your quota, for example with `casstore gc --max-size SIZE`",
    errno.EACCES: "check the permissions; `casstore doctor` lists them",
    errno.EIO: "check the disk, then run `casstore verify`",
    errno.EMFILE: "raise the limit on open files with `ulimit -n`",
}


class storage_errors:
    """This context turns a bare `OSError` into a `StorageError` about `action`.

    Never wrap a caller's own code in it: their errors must reach them unchanged.
    """

    __slots__ = ("_action",)

    def __init__(self, action: str) -> None:
        self._action = action

    def __enter__(self) -> None:
        return None

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if isinstance(error, OSError) and not (isinstance(error, Error) or is_handlers(error)):
            reason = f"cannot {self._action}: {error.strerror or error}"
            if isinstance(error.filename, str | bytes):
                reason += f" ({os.fsdecode(error.filename)})"
            code = error.errno or errno.EIO
            raise StorageError(code, reason, advice=_ADVICE.get(error.errno, "")) from error


def is_handler(frame: FrameType, caller: FrameType | None) -> bool:
    """A signal handler is known by its last argument: the very frame that it was called from."""
    values = frame.f_locals.values()
    return any(caller is (each[-1] if type(each) is tuple and each else each) for each in values)


def is_handlers(error: BaseException) -> bool:
    """Say whether a signal handler raised this, as one for SIGALRM raises `TimeoutError`."""
    traceback = error.__traceback__
    while traceback and traceback.tb_next:
        if is_handler(traceback.tb_next.tb_frame, traceback.tb_frame):
            return True
        traceback = traceback.tb_next
    return False


def missing_extra(what: str, extra: str) -> Unsupported:
    return Unsupported(f"{what} needs an optional extra", advice=f"install casstore[{extra}]")


def opened_readonly(action: str, root: str) -> ReadOnly:
    return ReadOnly(f"cannot {action}: {root} was opened with {SPELLING['readonly']}")


def store_is_gone(root: str, advice: str = "open it again") -> StorageError:
    reason = f"the store {root} was moved or deleted while open"
    return StorageError(errno.ESTALE, reason, advice=advice)
