"""The agent is the guest's first process. It imports everything once, and forks the others.

A process runs the calls that are sent to it, in order, and writes its replies straight to the port.
"""

import gc
import importlib
import os
import pkgutil
import selectors
import signal
import traceback
import tty
from contextlib import suppress

import casstore

from .. import wire

_NOT_NEEDED = ("casstore.integrations", "casstore.deps.world._tap", "tests.guests.conftest")

_port = _number = 0


def report(value):
    """Tell the test something, without waiting for the call to end."""
    _reply(_number, wire.REPORT, value)


def pause():
    """Wait here while the test is inside `Process.paused`."""
    report("paused")
    signal.sigwait([signal.SIGUSR1])


def is_interrupted():
    """Say whether the test has left `Process.interrupted_afterwards`."""
    return signal.sigtimedwait([signal.SIGUSR1], 0) is not None


def _reply(number, kind, value=None):
    os.write(
        _port, wire.encode(number, wire.Reply(kind, value))
    )  # a terminal keeps it in one piece


def _preload(name):
    """Import a package's modules. That takes seconds here, so no forked process should have to."""
    try:
        module = importlib.import_module(name)
    except (ModuleNotFoundError, casstore.Unsupported):  # it needs an extra
        return
    for child in pkgutil.iter_modules(getattr(module, "__path__", []), f"{name}."):
        if not child.name.startswith(_NOT_NEEDED):
            _preload(child.name)


def _serve(number, calls):
    global _number
    _number = number
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # on the console, a map would draw its progress
    for line in calls:
        try:
            function, args, options = wire.decode(line)
            _reply(number, wire.RETURN, function(*args, **options))
        except Exception:
            _reply(number, wire.RAISE, traceback.format_exc())


def _fork(number):
    """Start a process, and return its pid and the pipe that takes its calls."""
    reader, writer = os.pipe()
    if not (pid := os.fork()):
        try:
            _serve(number, open(reader, "rb"))  # noqa: SIM115
        finally:
            os._exit(0)
    os.close(reader)
    return pid, writer


def _route():
    """Pass each line on to its process, starting that if need be, and say when one has ended."""
    selector, running, pending = selectors.PollSelector(), {}, b""
    selector.register(_port, selectors.EVENT_READ)
    while True:
        for key, _ in selector.select():
            if key.fd != _port:
                pid, pipe = running.pop(key.data)
                os.close(selector.unregister(key.fd).fd)
                os.close(pipe)
                _reply(key.data, wire.EXIT, os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]))
                continue
            *lines, pending = (pending + os.read(_port, 4096)).split(b"\n")
            for line in lines:
                if (number := wire.process_of(line)) not in running:
                    running[number] = _fork(number)
                    selector.register(os.pidfd_open(running[number][0]), key.events, number)
                _deliver(line, *running[number])


def _deliver(line, pid, pipe):
    if isinstance(message := wire.decode(line), signal.Signals):
        os.kill(pid, message)
    else:
        with suppress(BrokenPipeError):
            os.write(pipe, line + b"\n")


def main():
    global _port
    os.umask(0o022)
    signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])  # it is waited for, not handled
    os.mkdir("/var/tmp")
    os.symlink("/run", "/var/run")
    _port = os.open("/dev/ttyS1", os.O_RDWR | os.O_NOCTTY)
    tty.setraw(_port)
    for package in ("casstore", "tests.guests"):
        _preload(package)
    gc.freeze()  # or each process's collector would copy every page
    _reply(0, wire.RETURN)
    _route()


if __name__ == "__main__":
    importlib.import_module(__spec__.name).main()  # in the module that the tests import
