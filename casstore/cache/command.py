"""Any program as a builder. It runs in a process group that never outlives the call."""

from __future__ import annotations

import os
import signal
import subprocess
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from glob import glob
from typing import Any

from ..core.artifact import Artifact
from ..core.describe import Description
from ..core.resolver import Resolver
from ..core.stage import Stage
from ..errors import CommandFailed, InvalidInput, Miss
from ..events import log
from ..model.file import File
from ..model.names import several
from ..model.secret import Secret
from ..posix.interrupts import interruptibly, uninterrupted
from .build import Described

WROTE_NOTHING = "its command wrote nothing into $CASSTORE_OUT, and an empty result is not reused"

_GRACE = 5.0  # seconds between SIGTERM and SIGKILL

# Leads the group, and kills it when its input ends: that is, also if we are killed outright.
_WATCHDOG = ["/bin/sh", "-c", "trap '' HUP INT TERM; echo; read _; kill -s KILL 0"]


class Run(Described):
    """A ref that a command builds. An empty result is kept, and is never reused.

    Such a command most likely wrote somewhere else, and a hit would skip that work.
    """

    def __init__(
        self, resolver: Resolver, name: str, description: Description, command: list[str]
    ) -> None:
        super().__init__(resolver, name, description, partial(run, command), True, command)
        self._empty: Miss | None = None

    def look(self) -> Artifact | Miss:
        self._empty = None
        if isinstance(found := super().look(), Miss) or found.manifest.entries:
            return found
        found.close()
        self._empty = Miss(f"{self.address} misses: {WROTE_NOTHING}")
        return self._empty

    def why(self, miss: Miss) -> str:
        return miss.reason if miss is self._empty else super().why(miss)

    @contextmanager
    def built(self) -> Iterator[Callable[..., Artifact]]:
        with super().built() as publish:
            yield lambda: publish(overwrite=self._empty is not None)


def arguments_of(command: Sequence[str | os.PathLike[str]]) -> list[str]:
    if isinstance(command, str | bytes) or not isinstance(command, Iterable) or not command:
        raise InvalidInput("the command must be a list of words, like ['sh', '-c', 'make data']")
    words = list(command)
    if odd := [word for word in words if not isinstance(word, str | bytes | os.PathLike)]:
        raise InvalidInput(
            f"the command's word {odd[0]!r:.80} is not a string", advice="pass str() of it"
        )
    return [os.fspath(word) for word in words]


def description_of(
    command: list[str], inputs: Iterable[str | os.PathLike[str]], extra: object
) -> dict[str, Any]:
    inputs = several(inputs, "the paths of the command's inputs", str, bytes, os.PathLike)
    files = {_label(path): path if isinstance(path, File) else File(path) for path in inputs}
    described: dict[str, Any] = {"command": command, "inputs": files}
    return described if extra is None else {**described, "with": extra}


def _label(path: str | os.PathLike[str]) -> str:
    """Return an input's shortest spelling. `link/../a` is not `a`, and both may be inputs."""
    given, short = os.fspath(path), os.path.normpath(path)
    return short if given == short or os.path.realpath(given) == os.path.realpath(short) else given


@uninterrupted
def run(command: list[str], stage: Stage, item: str = "") -> None:
    """Run a command that fills a stage. Its output goes to stderr, and it gets no input."""
    environment, pid = {**os.environ, "CASSTORE_OUT": str(stage.dir)}, os.getpid()
    # Messages end up in logs, and any argument may be a credential.
    shown = repr(command[0]) if isinstance(command[0], Secret) else os.fsdecode(command[0])
    pipe = subprocess.PIPE
    with subprocess.Popen(_WATCHDOG, stdin=pipe, stdout=pipe, process_group=0) as watchdog:
        assert watchdog.stdout
        watchdog.stdout.readline()  # its trap is set
        try:
            child = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=2,
                process_group=watchdog.pid,
            )
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or error
            raise InvalidInput(
                f"cannot start {shown}: {reason}", advice="check its name and mode"
            ) from None
        try:
            status = interruptibly(_wait, child)
        finally:
            if os.getpid() == pid:  # and not in a child that a signal handler has forked
                _end(child, watchdog.pid, f"CASSTORE_OUT={stage.dir}")
    if status is None:
        raise CommandFailed(
            f"the exit status of `{shown:.200}` was lost, so nothing was published",
            1,
            advice="do not ignore SIGCHLD, or wait for every child, while a command runs",
        )
    if status:
        how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
        raise CommandFailed(f"`{shown:.200}` {how}; nothing was published", status)
    if stage.dir.is_dir() and not any(stage.dir.iterdir()):
        log.warning(
            "%s wrote nothing into $CASSTORE_OUT%s, so it will run again next time; write the "
            "result there, or an empty file if there is none",
            shown,
            f" for {item}" if item else "",
        )


def _wait(child: subprocess.Popen[bytes]) -> int | None:
    """Return the exit status, or None if other code has taken it. `Popen.wait` would say 0 then."""
    with suppress(ChildProcessError):
        child.returncode = os.waitstatus_to_exitcode(os.waitpid(child.pid, 0)[1])
    return child.returncode


def _end(child: subprocess.Popen[bytes], group: int, variable: str) -> None:
    try:
        if child.poll() is None:
            os.killpg(group, signal.SIGTERM)
            with suppress(subprocess.TimeoutExpired):
                interruptibly(child.wait, _GRACE)
    finally:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)
        child.kill()
        child.wait()
        for pid in _escaped(os.fsencode(variable)):
            with suppress(ProcessLookupError, PermissionError):
                os.kill(pid, signal.SIGKILL)


def _escaped(variable: bytes) -> Iterable[int]:
    """Descendants that left the group. They still carry this run's variable."""
    for process in glob("/proc/[0-9]*"):
        with suppress(OSError), open(f"{process}/environ", "rb") as file:
            if variable in file.read().split(b"\0"):
                yield int(os.path.basename(process))
