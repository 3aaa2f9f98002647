"""Keeps credentials out of the facts about absent paths.

A setting may hold either a key's path or the key itself, and code tells which by testing for the
file. A name that is on the disk is no secret, so only the part of a path that is not is judged.
"""

import os
import re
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
    Fresh,
    Link,
    Names,
    Permissions,
)
from ..kinds.missing import Missing
from ..patterns import base_of, names_in, split_at_base

_OF_A_PATH = {Existence, FileContent, FileSize, FileTime, Permissions, Link}
_TELLING = 4  # characters; a shorter piece of a password may turn up in any name


class Absences:
    """`values` gives the build's strings, each with the name that it goes by."""

    def __init__(self, values: Callable[[], Iterable[tuple[str, str | None]]]) -> None:
        self._values = values

    def stand_in_for(self, it: Dependency) -> Dependency | None:
        """Return a fact to store in its place, if it finds nothing and may hold a credential.

        That one changes whenever this one would.
        """
        if isinstance(it, Names) and type(it) is not Fresh:
            return self._for_a_path(base_of(it.subject)) or self._for_a_pattern(it)
        is_a_path = type(it) in _OF_A_PATH or (type(it) is Executable and "/" in it.subject)
        return self._for_a_path(it.subject) if is_a_path else None

    def _for_a_path(self, path: str) -> Missing | None:
        folder, names = _split(path)
        is_secret = names and self.may_be_a_credential("/".join(names))
        return Missing.from_folder(folder, names[0]) if is_secret else None

    def _for_a_pattern(self, it: Names) -> Names | None:
        """No hash can be matched as a pattern, so a wider pattern stands in."""
        base, others = split_at_base(it.subject)
        rest = "/".join(others)
        if not rest.strip("*/") or not self.may_be_a_credential(rest):
            return None
        if names_in(it.subject, it.matches_hidden):
            return None
        return Names("/".join([*base, *map(_widened, others)]))

    def may_be_a_credential(self, text: str) -> bool:
        """A path may have lost slashes of the string that it was made from, or be cut at one."""
        names = text.split("/")
        if any(it in text if len(it) >= _TELLING else it in names for it in self._secret_pieces):
            return True
        hint = Hint.NONE if self._given.intersection([text, *names]) else Hint.HASH
        return is_credential(text.replace(":/", "://"), hint)

    @cached_property
    def _named(self) -> list[tuple[str, Hint]]:
        variables = ((value, name) for name, value in os.environ.items())
        return [(text, hint_of(name or "")) for text, name in (*self._values(), *variables)]

    @cached_property
    def _given(self) -> set[str]:
        """Hex digits are a file's ordinary name, unless they were given as they are."""
        return {text for text, hint in self._named if hint is not Hint.HASH}

    @cached_property
    def _secret_pieces(self) -> set[str]:
        return {
            piece
            for text, hint in self._named
            if hint > Hint.NONE and is_credential(text, hint)
            for piece in _split(text)[1]
        }


def _split(path: str) -> tuple[str, list[str]]:
    """Return the longest start of a path that is on the disk, and the names that follow it."""
    names: list[str] = []
    while path and not os.path.lexists(path):
        path, name = os.path.split(path)
        names[:0] = [name] * bool(name)
    return path, names


def _widened(part: str) -> str:
    """Two characters of a long name give nothing away, and keep most other names from matching."""
    if part == "**":
        return part
    return f"{part[:2]}*" if len(part) > 10 and re.match(r"\w\w", part) else "*"
