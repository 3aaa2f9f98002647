"""The patterns of `File(folder, exclude=...)`, which are written as in a `.gitignore`."""

import fnmatch
import re
from collections.abc import Collection

from ..errors import InvalidInput
from .names import several


def checked_patterns(given: object, folder: str) -> tuple[str, ...]:
    """Return them sorted, since their order and their repeats mean nothing."""
    patterns = several(given, "patterns to exclude, as strings", str)
    for each in patterns:
        if each.startswith("!"):
            raise InvalidInput(
                f"exclude cannot take {each[1:]!r:.80} back in",
                advice="name what to leave out; for a name that starts so, write ?" + each[1:80],
            )
        if not (parts := _parts_of(each)) or ".." in parts or each.startswith(f"{folder}/"):
            raise InvalidInput(
                f"the pattern {each!r:.200} names nothing inside {folder}",
                advice="write it from that folder on, as in 'logs/' or '*.tmp'",
            )
    return tuple(sorted(set(patterns)))


class Exclusions:
    """A pattern with a slash before its end starts at the top; any other matches at each depth.

    One that ends in a slash matches folders only, and `**` stands for any number of folders.
    """

    def __init__(self, patterns: Collection[str]) -> None:
        self._of_files = _Matcher([each for each in patterns if not each.endswith("/")])
        self._of_folders = _Matcher([each.rstrip("/") for each in patterns])

    def match(self, name: str, *, is_folder: bool) -> bool:
        """Say whether a pattern names this relative path itself."""
        return (self._of_folders if is_folder else self._of_files).match(name)

    def hide(self, file: str) -> bool:
        """Say whether a pattern names a file, or a folder that it is in."""
        folders = (file[: slash.start()] for slash in re.finditer("/", file))
        return self._of_files.match(file) or any(map(self._of_folders.match, folders))


class _Matcher:
    def __init__(self, patterns: list[str]) -> None:
        names = [fnmatch.translate(each) for each in patterns if "/" not in each]
        self._anywhere = re.compile("|".join(names) or "(?!)")
        self._from_the_top = [_parts_of(each) for each in patterns if "/" in each]

    def match(self, name: str) -> bool:
        parts = name.split("/")
        return bool(self._anywhere.match(parts[-1])) or any(
            _fits(parts, each) for each in self._from_the_top
        )


def _parts_of(pattern: str) -> list[str]:
    return [each for each in pattern.split("/") if each not in ("", ".")]


def _fits(parts: list[str], pattern: list[str]) -> bool:
    ends = {0}  # how many parts the pattern so far can stand for
    for step in pattern:
        if step == "**":
            ends = set(range(min(ends), len(parts) + 1))
        else:
            ends = {at + 1 for at in ends - {len(parts)} if fnmatch.fnmatchcase(parts[at], step)}
        if not ends:
            return False
    return len(parts) in ends
