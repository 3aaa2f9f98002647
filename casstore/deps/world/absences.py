"""Keeps credentials out of the facts about absent paths.

A setting may hold either a key's path or the key itself, and code tells which by testing for the
file. A name that is on the disk is no secret, so only the part of a path that is not is judged.
"""

import os
from collections.abc import Callable, Iterable
from functools import cached_property

from ...model.credentials import Hint, hint_of, is_credential
from ..kinds import Dependency
from ..kinds.files import (
    Executable,
    Existence,
    FileContent,
    FileSize,
    FileTime,
    Glob,
    Link,
    Listing,
    Names,
    Permissions,
    VisibleNames,
)
from ..kinds.missing import Missing
from ..patterns import base_of

_OF_A_PATH = {Existence, FileContent, FileSize, FileTime, Permissions, Link}
_OF_A_PATTERN = {Names, VisibleNames, Glob, Listing}


class Absences:
    """`values` gives the build's strings, each with the name that it goes by."""

    def __init__(self, values: Callable[[], Iterable[tuple[str, str | None]]]) -> None:
        self._values = values

    def stand_in_for(self, it: Dependency) -> Missing | None:
        """Return what to store in the place of a fact, if its path may be a credential."""
        if type(it) in _OF_A_PATTERN:
            path = base_of(it.subject)
        elif type(it) in _OF_A_PATH or (type(it) is Executable and "/" in it.subject):
            path = it.subject
        else:
            return None
        folder, names = _split(path)
        is_secret = names and self.may_be_a_credential("/".join(names), path)
        return Missing.from_folder(folder, names[0]) if is_secret else None

    def may_be_a_credential(self, text: str, *spellings: str) -> bool:
        hint = max(self._hints.get(it, Hint.HASH) for it in (text, *text.split("/"), *spellings))
        return is_credential(text.replace(":/", "://"), hint)  # a path loses one of a URL's slashes

    @cached_property
    def _hints(self) -> dict[str, Hint]:
        hints: dict[str, Hint] = {}
        for text, name in (*self._values(), *((value, k) for k, value in os.environ.items())):
            if (hint := hint_of(name or "")) > Hint.NONE or "/" not in text:
                hints[text] = max(hint, hints.get(text, Hint.HASH))
        return hints


def _split(path: str) -> tuple[str, list[str]]:
    """Return the longest start of a path that is on the disk, and the names that follow it."""
    names: list[str] = []
    while path and not os.path.lexists(path):
        path, name = os.path.split(path)
        names[:0] = [name] * bool(name)
    return path, names
