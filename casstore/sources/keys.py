"""A bucket or an archive allows keys that no folder could hold. Such a source is refused."""

import posixpath
from collections.abc import Iterable

from ..errors import InvalidInput
from ..model.names import check_member_name


def members(location: str, top: str, paths: Iterable[tuple[str, bool]]) -> dict[str, str]:
    """Return the path of each file and empty folder under `top`, by its member's name.

    Each of `paths` comes with whether it is a folder.
    """
    start, found = len(top.strip("/")), dict[str, tuple[str, bool]]()
    for path, is_folder in paths:
        name = path.lstrip("/")[start:]
        name = name.removesuffix("/") if is_folder else name
        if not name and is_folder:
            continue
        try:
            name = check_member_name(name.removeprefix("/"))
        except InvalidInput as error:
            raise InvalidInput(
                f"{location} holds {path!r:.200}, which no folder could: {error.reason}",
                advice="rename or remove it, or ingest the other parts one by one",
            ) from None
        other, was_folder = found.setdefault(name, (path, is_folder))
        if other != path and not (was_folder and is_folder):
            raise clash(location, *sorted([other, path]))
    parents: set[str] = set()
    for name, (path, _) in found.items():
        while (name := posixpath.dirname(name)) and name not in parents:
            parents.add(name)
            if name in found and not found[name][1]:
                raise clash(location, found[name][0], path)
    return {name: path for name, (path, _) in found.items() if name not in parents}


def clash(location: str, file: str, inner: str) -> InvalidInput:
    return InvalidInput(
        f"{location} holds both {file!r:.200} and {inner!r:.200}, which no folder could",
        advice="rename or remove one of them",
    )
