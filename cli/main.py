"""The entry point reads the global options, finds the command, and turns errors into exit codes."""

import contextlib
import errno
import importlib
import os
import signal
import sys
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

import casstore
from casstore.errors import SPELLING

from .context import Globals
from .output import fail

# A command's module is imported only when it runs, which keeps `casstore ls` quick.
_COMMANDS = {
    "put": "put",
    **dict.fromkeys(("get", "cat", "path"), "read"),
    "ls": "ls",
    **dict.fromkeys(("show", "diff"), "inspect"),
    **dict.fromkeys(("log", "lineage"), "history"),
    "du": "maintain",
    "stats": "stats",
    **dict.fromkeys(("run", "why"), "run"),
    **dict.fromkeys(("tag", "rollback", "pin", "unpin"), "refs"),
    "rm": "rm",
    **dict.fromkeys(("gc", "verify", "doctor"), "maintain"),
    **dict.fromkeys(("push", "pull"), "share"),
    "mirror": "mirror",
    "megatron": "megatron",
}
_GROUPS = ("mirror", "megatron")
_SPELLING = {
    "overwrite": "--overwrite",
    "readonly": "--readonly",
    "shared": "--shared",
    "max_age": "--max-age",
    "ignore": "--ignore",
    "lock_timeout": "--lock-timeout",
    "if_unavailable": "CASSTORE_IF_UNAVAILABLE=build",
}
_EXIT_CODES = (
    (casstore.InvalidInput, 2),
    (casstore.Miss, 3),
    (casstore.Conflict, 4),
    (casstore.Corrupt, 5),
)


class _Commands(TyperGroup):
    def list_commands(self, ctx: Any) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: Any, cmd_name: str) -> Any:
        for name in [cmd_name] if cmd_name in _COMMANDS else _COMMANDS:  # all, to suggest one
            if name not in self.commands:
                module = importlib.import_module(f".{_COMMANDS[name]}", __package__)
                group = typer.main.get_group(module.app)
                group.name = name
                self.commands[name] = group if name in _GROUPS else group.commands[name]
        return self.commands.get(cmd_name)


app = typer.Typer(
    cls=_Commands, no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False
)


def _version(asked: bool) -> None:
    if asked:
        print(f"casstore {casstore.__version__}")
        raise typer.Exit


@app.callback()
def options(
    context: typer.Context,
    store: Annotated[
        str | None,
        typer.Option(
            metavar="DIR", help="The store [default: $CASSTORE_DIR, else your cache folder]."
        ),
    ] = None,
    mirror: Annotated[
        list[str] | None,
        typer.Option(
            metavar="URL", help="Also look here; repeatable [default: $CASSTORE_MIRRORS]."
        ),
    ] = None,
    push_to: Annotated[
        str | None, typer.Option(metavar="URL", help="Also publish to this mirror.")
    ] = None,
    readonly: Annotated[bool, typer.Option("--readonly", help="Never write to the store.")] = False,
    shared: Annotated[
        bool, typer.Option("--shared", help="The store is a folder that several hosts use.")
    ] = False,
    lock_timeout: Annotated[
        str, typer.Option(metavar="AGE", help="How long to wait for a stopped process.")
    ] = "60s",
    version: Annotated[
        bool, typer.Option("--version", callback=_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """A content-addressed store for dataset caches: whole or absent, built once, mapped.

    \b
    Example:
      casstore put corpus ./texts && casstore get corpus ./copy
    """
    context.obj = Globals(store, mirror or None, push_to, readonly, shared, lock_timeout)


def _terminate(number: int, frame: object) -> None:
    """Unwind, so that staging is discarded and children are ended."""
    raise SystemExit(128 + number)


def _stand_in_for_closed_streams() -> None:
    """Keep a store's files off descriptors 0 to 2, where stray output would land in them."""
    for fd, name in enumerate(("stdin", "stdout", "stderr")):
        if getattr(sys, name) is None:
            # Results must not be lost in silence, so writing to this stdout fails.
            os.dup2(os.open(os.devnull, os.O_RDWR if name == "stderr" else os.O_RDONLY), fd)
            os.set_inheritable(fd, True)
            if name != "stdin":
                setattr(sys, name, open(fd, "w", closefd=False))  # noqa: SIM115


def main() -> None:
    _stand_in_for_closed_streams()
    SPELLING.update(_SPELLING)
    for number in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) == signal.SIG_DFL:  # leave `nohup` its choice
            signal.signal(number, _terminate)
    try:
        try:
            app(prog_name="casstore")
        finally:
            sys.stdout.flush()
    except KeyboardInterrupt:
        sys.exit(130)
    except casstore.Error as error:
        fail(str(error), next((code for kind, code in _EXIT_CODES if isinstance(error, kind)), 1))
    except OSError as error:
        with contextlib.suppress(OSError):
            sys.stdout.close()  # or Python would try the same write again on its way out
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        if error.errno == errno.EBADF and not error.filename:
            fail("cannot print the result: stdout is closed; redirect it to /dev/null instead", 1)
        fail(f"{error.filename}: {error.strerror}" if error.filename else str(error), 1)
    except Exception as error:
        fail(f"unexpected {type(error).__name__}: {error}; this is a bug, please report it", 1)
