"""A process that stops before each file system call, and the things that can be done to it.

with server.start(job, watch=root) as victim:
    for call in victim:
        if call.name == "rename":
            victim.kill()
"""

import contextlib
import os
import select
import signal
import struct
from dataclasses import dataclass

PATIENCE = 120
"""Seconds of silence after which a process counts as hung."""


@dataclass(frozen=True)
class Call:
    """A call that is about to be made. shim.c gives one `name` to each family of calls."""

    name: str
    path: str
    flags: int
    offset: int
    size: int
    inode: int | None
    """Of the file, if the call goes through a descriptor."""

    @property
    def changes_disk(self):
        if self.name == "open":
            return bool(self.flags & (os.O_CREAT | os.O_TRUNC))
        return self.name != "lock"

    @property
    def is_synchronous_write(self):
        return self.name == "write" and bool(self.flags & os.O_DSYNC)

    @property
    def is_sync(self):
        return self.name in ("sync", "syncfs") or self.is_synchronous_write

    def __str__(self):
        return f"{self.name} {self.path}" + f" ({self.size} bytes)" * bool(self.size)


@dataclass(frozen=True)
class Outcome:
    value: object = None
    error: BaseException | None = None
    trace: str = ""

    def unwrap(self):
        if self.error:
            self.error.add_note(f"In the child process:\n{self.trace}")
            raise self.error
        return self.value


class Victim:
    """Iterate over its calls. Each goes ahead when the next is asked for, unless told otherwise."""

    def __init__(self, pid, pipe, questions, watch):
        self.pid = pid
        self._handle = os.pidfd_open(pid)  # unlike a pid, never comes to mean another process
        self._pipe, self._questions, self._watch = pipe, questions, watch
        self._questions.settimeout(PATIENCE)
        self._answer = None
        self._killed = False

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.kill()
        self._pipe.close()
        self._questions.close()
        os.close(self._handle)

    def __iter__(self):
        return self

    def __next__(self):
        while not self._killed:
            if self._answer:
                self._questions.send(struct.pack("qq", *self._answer))
                self._answer = None
            if not (question := self._questions.recv(8192)):
                break
            call = self._parse(question)
            self._answer = (0, call.size)
            if not call.path.startswith("/"):
                return call
        raise StopIteration

    def fail(self, code):
        """The current call does nothing and reports this errno."""
        self._answer = (code, 0)

    def shorten(self, size):
        """The current write takes only its first bytes, and says so."""
        self._answer = (0, size)

    def signal(self, number):
        """Send a signal, which arrives before the current call goes ahead."""
        signal.pidfd_send_signal(self._handle, number)

    def kill(self):
        """SIGKILL. On return the kernel has closed its files and ended its locks."""
        self._killed = True
        with contextlib.suppress(ProcessLookupError):
            signal.pidfd_send_signal(self._handle, signal.SIGKILL)
        self.wait()

    def finish(self, patience=PATIENCE):
        """Let it run to its end, and return the `Outcome`."""
        self._questions.settimeout(patience)
        for _ in self:
            pass
        assert self._pipe.poll(patience), "the process hangs"
        try:
            outcome = self._pipe.recv()
        except EOFError:
            raise AssertionError("the process crashed") from None
        self.wait()
        return outcome

    def wait(self):
        """Wait for the process to end, without letting its current call go ahead."""
        assert select.select([self._handle], [], [], PATIENCE)[0], "the process does not end"

    def _parse(self, question):
        """Paths under the watched folder become relative to it."""
        name, *numbers, path = os.fsdecode(question).split(" ", 5)
        fd, flags, offset, size = map(int, numbers)
        link = f"/proc/{self.pid}/fd/{fd}" if fd >= 0 else f"/proc/{self.pid}/cwd"
        inode = None if path else os.stat(link).st_ino
        if not path.startswith("/"):
            path = os.path.join(os.readlink(link), path)
        path = os.path.normpath(path)
        if f"{path}/".startswith(f"{self._watch}/"):
            path = os.path.relpath(path, self._watch)
        return Call(name, path, flags, offset, size, inode)
