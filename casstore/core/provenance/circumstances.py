"""These functions say who runs what, where, and on which code."""

import os
import re
import shlex
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from types import ModuleType
from typing import NamedTuple

from ...model.credentials import is_credential
from ...model.secret import Secret
from ...posix.processes import user_name

_HIDDEN = "..."
_WORDS = 40
_FREE_ASKS, _PATIENCE = 3, 100
"""After its first few answers, git is given no more than a hundredth of a process's time."""


def of_this_process(command: Iterable[str] | None) -> dict[str, str]:
    words = tuple(_HIDDEN if isinstance(each, Secret) else each for each in command or sys.argv)
    return _process(os.geteuid(), os.uname().nodename, words)


@lru_cache(maxsize=16)
def _process(uid: int, host: str, words: tuple[object, ...]) -> dict[str, str]:
    return {"user": user_name(uid), "host": host, "command": without_values(map(str, words))}


def without_values(words: Iterable[str]) -> str:
    """Return a command with its options' names. Any word after the first option may be a value."""
    shown: list[str] = []
    has_options = has_ended = False
    for word in words:
        name, equals, _ = word.partition("=")
        has_options |= word.startswith("-")
        if has_ended or not re.fullmatch(r"[\w./+-]*", name):
            word = _HIDDEN
        elif word.startswith("-") and (shown[-1:] != ["--"]):
            # What follows a short option's letter may be its value, and so may a negative number.
            option = name if word.startswith("--") else word[:2]
            is_name = re.fullmatch(r"-[a-zA-Z]?|--([a-z][a-z0-9_.-]{0,40})?", option)
            word = (
                option + ("=" * bool(equals) + _HIDDEN) * (option != word) if is_name else _HIDDEN
            )
        elif has_options or is_credential(name):
            word = _HIDDEN
        elif equals:
            word = f"{name}={_HIDDEN}"
        has_ended |= word == "--"
        if word != _HIDDEN or shown[-1:] != [_HIDDEN]:
            shown.append(word)
    return shlex.join(shown[:_WORDS])


def libraries() -> dict[str, str]:
    """Return the version of Python, and of each installed package that is imported."""
    return _libraries(len(sys.modules))


@lru_cache(maxsize=1)
def _libraries(modules: int) -> dict[str, str]:
    found = {"python": ".".join(map(str, sys.version_info[:3]))}
    for name, module in sorted(sys.modules.copy().items()):
        if "." not in name and not name.startswith("_") and issubclass(type(module), ModuleType):
            scope = object.__getattribute__(module, "__dict__")  # a lazy module stays unloaded
            is_installed = "-packages/" in str(scope.get("__file__")) or name == "casstore"
            if is_installed and isinstance(version := scope.get("__version__"), str):
                found[name] = str(version)[:40]
    return found


class _Answer(NamedTuple):
    fields: dict[str, object]
    head: object
    asks: int
    good_until: float


_answers: dict[str, _Answer] = {}


def of_the_code(file: str | None) -> dict[str, object]:
    """Return `commit` and `dirty` for the checkout of a file, the script or the working folder."""
    script = getattr(sys.modules.get("__main__"), "__file__", None)
    with suppress(OSError):
        if top := _checkout(file, script, os.getcwd()):
            known, head = _answers.get(top), _head_of(top)
            if known and known.head == head and time.monotonic() < known.good_until:
                return known.fields
            from .git import state_of

            began, fields, asks = time.monotonic(), state_of(top), known.asks + 1 if known else 1
            pause = _PATIENCE * (time.monotonic() - began) if asks >= _FREE_ASKS else 0
            _answers[top] = _Answer(fields, head, asks, time.monotonic() + pause)
            return fields
    return {}


@lru_cache(maxsize=64)
def _checkout(file: str | None, script: str | None, cwd: str) -> str | None:
    ours = [each for each in (file, script) if each and os.path.isfile(each)]
    ours = [each for each in map(os.path.realpath, ours) if not _is_installed(each)]
    folder = os.path.dirname(ours[0]) if ours else cwd
    while not os.path.exists(f"{folder}/.git"):
        if folder == (folder := os.path.dirname(folder)):
            return None
    return folder


def _is_installed(path: str) -> bool:
    return "-packages/" in path or os.path.dirname(path) == os.path.realpath(f"{sys.prefix}/bin")


def _head_of(top: str) -> object:
    """Return something that a commit or a checkout changes."""
    with suppress(OSError):
        return os.stat(f"{top}/.git/logs/HEAD").st_size
    return None
