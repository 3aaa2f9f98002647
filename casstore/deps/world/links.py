"""The symbolic links that a build has made itself.

Such a link is an output, or is gone by the end. So what is done through one counts for its target.
"""

import os
import stat
from collections.abc import Callable, Iterator

from .tap import Event, Kind

_OF_THE_LINK_ITSELF = {
    Kind.LINK, Kind.READ_LINK, Kind.MKDIR, Kind.REMOVE, Kind.MOVE_FROM, Kind.MOVE_TO,
}  # fmt: skip
_MOST_HOPS = 40  # as in Linux


def prefixes(path: str) -> Iterator[str]:
    """Yield a path, and then each folder that it spells out."""
    while path.strip("/"):
        yield path
        path = path.rpartition("/")[0]


class OwnLinks:
    """Paths are absolute. `key_of` takes the other links out of a path's folders."""

    def __init__(self, key_of: Callable[[str], str]) -> None:
        self._key_of = key_of
        self.targets: dict[str, str] = {}
        """By the key of each link that is there now."""
        self.announced: dict[int, str] = {}
        """By its inode, the target of a new link, whose path comes with the next event."""
        self._moving: dict[str, str] = {}

    def __bool__(self) -> bool:
        return bool(self.targets or self.announced or self._moving)

    def follow(self, event: Event) -> str:
        """Keep up with an event, and return the path that it reaches."""
        kind, is_a_link = event.kind, stat.S_ISLNK(event.mode)
        if not (is_a_link or kind in _OF_THE_LINK_ITSELF):
            return self.resolved(event.text)
        folder, name = os.path.split(event.text.rstrip("/"))
        key = self._key_of(path := os.path.join(self.resolved(folder), name))
        if kind == Kind.LINK and is_a_link and event.inode in self.announced:
            self.targets[key] = self.announced.pop(event.inode)
        elif kind == Kind.MOVE_FROM:
            moved = self._under(key) if stat.S_ISDIR(event.mode) else self.targets.keys() & {key}
            self._moving = {each[len(key) :]: self.targets.pop(each) for each in moved}
        elif kind in (Kind.REMOVE, Kind.MOVE_TO):
            self.targets.pop(key, None)
            if kind == Kind.MOVE_TO:
                self.targets |= {key + rest: each for rest, each in self._moving.items()}
                self._moving = {}
        return event.text if path == event.text.rstrip("/") else path

    def resolved(self, path: str) -> str:
        for _ in range(_MOST_HOPS):
            links = (it for it in reversed([*prefixes(path)]) if self._key_of(it) in self.targets)
            if (link := next(links, None)) is None:
                break
            path = self._target_of(self._key_of(link)) + path[len(link) :]
        return path

    def targets_under(self, folder: str) -> list[str]:
        return [self._target_of(each) for each in self._under(self._key_of(folder))]

    def _under(self, key: str) -> list[str]:
        return [each for each in self.targets if each.startswith(f"{key}/")]

    def _target_of(self, key: str) -> str:
        """The link's own folder may go, so no `..` may lead out of that."""
        folder, target = os.path.dirname(key), self.targets[key]
        while f"{target}/".startswith(("./", "../")):
            step, _, target = target.partition("/")
            folder, target = os.path.dirname(folder) if step == ".." else folder, target.lstrip("/")
        return os.path.join(folder, target).rstrip("/") or "/"
