"""What `ignore` leaves out of a value."""

from collections.abc import Iterable
from typing import Any

Skip = dict[str, Any]
"""The fields to leave out of a value. Each maps to the fields to leave out of it, or to None."""


def add_field(skip: Skip, path: list[str]) -> None:
    """Leave out one more field, which is given as the attributes that lead to it."""
    for name in path[:-1]:
        if (skip := skip.setdefault(name, {})) is None:
            return
    skip[path[-1]] = None


def skipped(label: str, ignore: Iterable[str]) -> Skip | None:
    """Return the fields that `ignore` leaves out of a variable, or None if that is all of it."""
    skip: Skip = {}
    parts = label.split(".")
    for entry in ignore:
        if not entry.startswith("global:"):
            continue
        wanted = entry.removeprefix("global:").split(".")
        for start in range(len(parts)):  # an entry may leave out the variable's module
            shared = min(len(wanted), len(parts) - start)
            if wanted[:shared] == parts[start : start + shared]:
                if len(wanted) == shared:
                    return None
                add_field(skip, wanted[shared:])
    return skip


def fields_in(skip: Skip) -> list[str]:
    """Return the dotted name of each field that is left out."""
    return [
        f"{name}.{each}".rstrip(".")
        for name, inner in sorted(skip.items())
        for each in ([""] if inner is None else fields_in(inner))
    ]
