"""Find the torn entries in a cache folder that stock Megatron wrote."""

import hashlib
import math
import os
import tokenize
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from numpy.lib import format as npy

import casstore

from . import layout


@dataclass(frozen=True)
class Entry:
    """The cache files of one dataset: `<stem>-*` in `folder`."""

    folder: Path
    stem: str
    problems: tuple[str, ...]

    @property
    def torn(self) -> bool:
        return bool(self.problems)


def check(folder: str | os.PathLike[str]) -> list[Entry]:
    """Return every entry in or below `folder`, each with its missing and truncated files.

    Reads headers and descriptions only, so damage that keeps a file's length goes unseen.
    """
    if not os.path.isdir(folder):
        raise casstore.InvalidInput(
            f"{os.fspath(folder)} is not a folder", advice="give Megatron's path_to_cache"
        )
    found: defaultdict[tuple[Path, str], set[str]] = defaultdict(set)
    for parent, _, names in os.walk(folder, onerror=_unreadable):
        for match in filter(None, map(layout.FILE_NAME.fullmatch, names)):
            found[Path(parent), match["stem"]].add(match["member"])
    return [
        Entry(parent, stem, tuple(_problems(parent, stem, members)))
        for (parent, stem), members in sorted(found.items())
    ]


def _unreadable(error: OSError) -> None:
    raise casstore.InvalidInput(
        f"cannot list {error.filename}: {error.strerror}", advice="run the check as a user who can"
    ) from error


def _problems(folder: Path, stem: str, present: set[str]) -> Iterator[str]:
    for member in [layout.DESCRIPTION, *map(layout.member_of, _arrays_of(stem, present))]:
        path = folder / f"{stem}-{member}"
        try:
            if member == layout.DESCRIPTION:
                problem = _description_problem(path, stem)
            else:
                problem = _array_problem(path)
        except FileNotFoundError:
            problem = "is missing"
        except OSError as error:
            problem = f"cannot be read: {error.strerror}"
        if problem:
            yield f"{member} {problem}"


def _arrays_of(stem: str, present: set[str]) -> tuple[str, ...]:
    """Subclasses put their own names in the stem, so go by its shape and by the files."""
    _, kind, *split = stem.split("-")
    if not split:
        return layout.MASKED_ARRAYS
    if kind == "BlendedDataset" or present & set(map(layout.member_of, layout.BLEND_ARRAYS)):
        return layout.BLEND_ARRAYS
    return layout.GPT_ARRAYS


def _description_problem(path: Path, stem: str) -> str | None:
    digest = hashlib.md5(path.read_bytes(), usedforsecurity=False).hexdigest()
    return None if stem.startswith(digest) else "does not match the hash in its name"


def _array_problem(path: Path) -> str | None:
    with path.open("rb") as file:
        try:
            old = npy.read_magic(file) == (1, 0)
            read_header = npy.read_array_header_1_0 if old else npy.read_array_header_2_0
            shape, _, dtype = read_header(file)
        except (ValueError, SyntaxError, tokenize.TokenError):
            return "has no whole .npy header"
        expected = file.tell() + math.prod(shape) * dtype.itemsize
        actual = os.fstat(file.fileno()).st_size
    return None if actual == expected else f"has {actual:,} bytes instead of {expected:,}"
