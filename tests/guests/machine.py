"""A guest is a qemu process with no network card, and a `Process` is one process inside it.

Booting takes half a minute, so it happens once. The machine's state is then saved, before it has
mounted any disk that it may write to, and every guest starts from that state in about a second.
"""

import itertools
import json
import os
import queue
import shlex
import signal
import socket
import subprocess
import threading
import time
from collections import defaultdict
from contextlib import contextmanager, suppress

from . import image, wire
from .inside import system

QEMU = "qemu-system-x86_64"

_DISK_SIZE = 512 << 20
_PATIENCE = 300  # seconds of silence, after which a process is taken to hang
_KERNEL_OPTIONS = (
    "console=ttyS0 quiet panic=-1 "
    "apparmor=0 audit=0 cryptomgr.notests init_on_alloc=0 mitigations=off tsc=reliable"  # for speed
)


class GuestError(Exception):
    """A call in the guest has raised, or its process has ended or hangs."""


class GuestHangs(GuestError):
    pass


class Process:
    """A process in a guest runs calls in the order in which they are started.

    Functions travel by name, so they must be at the top level of a module in this package.
    """

    def __init__(self, guest, number):
        self._guest, self._number, self._replies = guest, number, guest.replies[number]
        self.reports = []
        """This has what the process has passed to `agent.report`, as far as it has been heard."""

    def __call__(self, function, *args, **options):
        return self.start(function, *args, **options).result()

    def start(self, function, *args, **options):
        self._guest.send(wire.encode(self._number, (function, args, options)))
        return self

    def result(self, patience=_PATIENCE):
        """Wait for the oldest unfinished call, and return its result."""
        while (reply := self._next(patience)).kind != wire.RETURN:
            pass
        return reply.value

    def await_report(self):
        """Wait until the running call reports something more, and return that."""
        if (reply := self._next()).kind != wire.REPORT:
            raise GuestError(f"the call returned {reply.value!r} without a report")
        return reply.value

    def catch_up(self):
        """Take in the reports that have arrived, without waiting for more."""
        while not self._replies.empty():
            self._next()

    @contextmanager
    def paused(self):
        """Wait until the running call is in `agent.pause`, and keep it there during the block."""
        self.await_report()
        with self.interrupted_afterwards():
            yield

    @contextmanager
    def interrupted_afterwards(self):
        """Let the running call go on during the block, and then make `is_interrupted` true."""
        yield
        self._guest.send(wire.encode(self._number, signal.SIGUSR1))

    def kill(self):
        self._guest.send(wire.encode(self._number, signal.SIGKILL))

    def _next(self, patience=_PATIENCE):
        try:
            reply = self._replies.get(timeout=patience)
        except queue.Empty:
            raise GuestHangs(f"the process hangs\n{self._guest.console()}") from None
        if reply.kind == wire.RAISE:
            raise GuestError(reply.value)
        if reply.kind == wire.EXIT:
            raise GuestError(f"the process ended with {reply.value}\n{self._guest.console()}")
        if reply.kind == wire.REPORT:
            self.reports.append(reply.value)
        return reply


class Guest:
    """A guest keeps its disks in `folder`, where the next guest finds them as they were left."""

    def __init__(self, template, folder, *, boot=False):
        self.replies = defaultdict(queue.SimpleQueue)
        self._numbers, self._log = itertools.count(1), folder / "console"
        self._is_cut = False
        self._port, port = socket.socketpair()
        self._monitor, monitor = socket.socketpair()
        with port, monitor, self._log.open("w") as log:
            fds = port.fileno(), monitor.fileno()
            command = _command(template, folder, *fds)
            if not boot:
                command += ["-incoming", f"exec:cat {shlex.quote(str(template / 'state'))}"]
            self._qemu = subprocess.Popen(
                command, pass_fds=fds, stdin=subprocess.DEVNULL, stdout=log, stderr=log
            )
        self._answers = self._monitor.makefile("rb")
        self._listener = threading.Thread(target=self._listen, daemon=True)
        try:
            self._start(boot)
        except BaseException:
            self.cut_power()
            raise

    def _start(self, boot):
        first = Process(self, 0)
        self._listener.start()
        self._ask("qmp_capabilities")
        if boot:
            first.result()
            first(system.prepare_to_be_saved)
            first.kill()
            assert self.replies[0].get(timeout=_PATIENCE).kind == wire.EXIT
        else:
            while self._ask("query-status")["status"] != "running":
                time.sleep(0.01)
            self.process()(system.wake, time.time(), os.urandom(64))

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.cut_power()

    def process(self):
        return Process(self, next(self._numbers))

    def cut_power(self):
        """Kill qemu, and with it the guest's page cache. All that it had sent can still be read."""
        self._is_cut = True
        self._qemu.kill()
        self._qemu.wait()
        self._listener.join()
        for each in (self._port, self._answers, self._monitor):
            each.close()

    def save(self, path):
        self._ask("migrate-set-parameters", **{"max-bandwidth": 1 << 40})
        self._ask("migrate", uri=f"exec:cat > {shlex.quote(str(path))}")
        while (status := self._ask("query-migrate")["status"]) != "completed":
            assert status != "failed", self.console()
            time.sleep(0.05)

    def send(self, line):
        self._port.sendall(line)

    def console(self):
        return self._log.read_text(errors="replace")[-4000:]

    def _listen(self):
        with suppress(ConnectionResetError), self._port.makefile("rb") as lines:
            for line in lines:
                if line.endswith(b"\n"):  # a cut may tear the last one
                    self.replies[wire.process_of(line)].put(wire.decode(line))
        if not self._is_cut:
            for replies in list(self.replies.values()):
                replies.put(wire.Reply(wire.EXIT, "the whole guest"))

    def _ask(self, command, **arguments):
        with suppress(ConnectionError):
            self._monitor.sendall(json.dumps({"execute": command, "arguments": arguments}).encode())
            for answer in map(json.loads, self._answers):
                assert "error" not in answer, answer
                if "return" in answer:
                    return answer["return"]
        raise GuestError(f"qemu has ended\n{self.console()}")


def make_template(folder):
    """Boot a guest, and leave in `folder` all that others need to start from its state."""
    (folder / "system").symlink_to(image.system())
    image.make_code_disk(folder / "code")
    with Guest(folder, folder, boot=True) as guest:
        guest.save(folder / "state")


def _command(template, folder, port, monitor):
    drives = [f"{template}/system/disk,readonly=on", f"{template}/code,readonly=on"]
    for filesystem in system.DEVICES:
        with open(folder / filesystem, "ab") as disk:
            disk.truncate(_DISK_SIZE)
        # The host outlives each cut, so it need not pass the guest's flushes on to its own disk.
        drives.append(f"{folder / filesystem},cache=unsafe")
    return [
        *(image.CHECKOUT / "tests/support/isolated", "setpriv", "--pdeathsig", "KILL", QEMU),
        *("-accel", "tcg", "-m", "768"),
        *("-cpu", "Nehalem"),  # the least that numpy needs; later features are slow to emulate
        *("-nodefaults", "-nic", "none", "-display", "none", "-no-reboot"),
        *("-kernel", template / "system/kernel", "-initrd", template / "system/initrd"),
        *("-append", _KERNEL_OPTIONS),
        *(word for drive in drives for word in ("-drive", f"if=virtio,format=raw,file={drive}")),
        *("-serial", "stdio"),
        *("-chardev", f"socket,id=port,fd={port}", "-serial", "chardev:port"),
        *("-chardev", f"socket,id=monitor,fd={monitor}", "-mon", "monitor,mode=control"),
    ]
