"""What the project's own code does with files, as far as its text shows.

The tap sees a `stat`, and not which of its fields is used. These say so.
"""

import re
from collections.abc import Callable, Collection
from typing import NamedTuple

_SIZES = {"stat", "lstat", "statx", "getsize", "getmtime"}
_TIMES = {"getmtime", "getctime", "st_mtime", "st_mtime_ns", "st_ctime", "st_ctime_ns"}
_PERMISSIONS = {"chmod", "X_OK", "S_IMODE", "filemode"}

_TESTING = re.compile(r"exists|is_?(file|dir)|(\[|test) !? ?-[defsr] |clobber|cp -\w*n|\bmake\b")
_TIMING = re.compile(r" -(newer|[no]t) |\bls -\w*t|\bstat -|getmtime|st_mtime")
_PERMITTING = re.compile(r"\bchmod\b|X_OK|(\[|test) (! )?-x | -(perm|executable)\b")
_CLEARING = re.compile(r"\b(rmtree|unlink|remove|rm)\b")
_MAKING_SURE = re.compile(
    r"^( *)if .*:\s+\S*(mkdir|makedirs)\(.*\)$(?!\s*?\n\1( |el))"
    r"|try:\s+\S*(mkdir|makedirs)\(.*\)\s+except.*:\s+pass"
    r"|(\[|test) .*((\|\||&&) mkdir [^;&|\n]*(;|$)|\sthen\s+mkdir [^;&|\n]*[;\s]+fi)",
    re.MULTILINE,
)


class Habits(NamedTuple):
    tests: bool = False
    """Whether a script tests for files. The stack shows that of the build's own code."""
    makes_sure_of_folders: bool = False
    catches_clashes: bool = False
    """Whether it goes on in another way where a path that it would create is there."""
    takes_sizes: bool = False
    takes_times: bool = False
    minds_permissions: bool = False
    has_native_code: bool = True
    is_alone: bool = True
    leads_to: Callable[[str], bool] = lambda path: False
    """Whether one of its strings names a path, or the folder that holds it."""

    def with_names(self, names: Collection[str]) -> "Habits":
        """Add those of Python code that mentions these globals and attributes."""
        return self._replace(
            catches_clashes="FileExistsError" in names,
            takes_sizes=not _SIZES.isdisjoint(names),
            takes_times=not _TIMES.isdisjoint(names),
            minds_permissions=not _PERMISSIONS.isdisjoint(names),
        )

    def with_scripts(self, texts: Collection[str]) -> "Habits":
        """Add those of commands and scripts, in any language."""
        makes_sure = any(map(makes_sure_of_a_folder, texts))
        return self._replace(
            tests=any(map(_TESTING.search, texts)),
            takes_times=self.takes_times or any(map(_TIMING.search, texts)),
            minds_permissions=self.minds_permissions or any(map(_PERMITTING.search, texts)),
            makes_sure_of_folders=self.makes_sure_of_folders or makes_sure,
        )


def makes_sure_of_a_folder(text: str) -> bool:
    """Say whether code asks for a folder only so as to make it, and then goes on either way."""
    return bool(_MAKING_SURE.search(text)) and not _CLEARING.search(text)
