"""A snapshot reads one whole version of a source that may be changing, or raises `SourceChanged`.

    wait for the marker → list → read what is not remembered → list again → look at the marker

A listing gives each file a version, which every write changes. So if the two listings are equal,
every file held the content that was read, at the moment between them.
"""

import errno
from collections.abc import Callable, Iterable, Iterator
from typing import Protocol, TypeVar

from ..errors import InvalidInput, SourceChanged, Timeout, Unavailable
from ..events import log
from ..local.staging import Staging
from ..model.ids import ObjectId
from ..model.manifest import NO_OBJECT, Entry, Manifest
from ..posix.backoff import Backoff
from .listing import Moving
from .memos import Memo

T = TypeVar("T")

ATTEMPTS = 5


class Source(Protocol):
    """A source is a file or a folder. Its methods raise `Moving` when they notice a change."""

    location: str
    """Messages name the source by this, so it holds no credentials."""
    identity: str
    """The source's memo is kept under this name."""

    def versions(self) -> dict[str, str]:
        """List it, and return the version of each file, link and empty folder by name."""

    def read(self, names: list[str], staging: Staging | None) -> Iterator[tuple[Entry, bool]]:
        """Hash, and with `staging` also copy, these items of the last listing.

        Yield each entry, and whether its content cannot change without its version.
        """

    def marker(self, name: str) -> object:
        """Return the version of a marker in the folder or beside the file, or None without one."""


def until_still(source: str, attempt: Callable[[], T], attempts: int = ATTEMPTS) -> T:
    """Repeat `attempt` for as long as it raises `Moving`, up to `attempts` times."""
    backoff = Backoff(0.025, 5.0, growth=3)  # five attempts take a second, as a save might
    while True:
        try:
            return attempt()
        except Moving as moving:
            if backoff.pauses + 1 >= attempts:
                raise SourceChanged(
                    f"{source} did not hold still in {attempts} attempts ({moving}); nothing was "
                    "published",
                    advice="try again when its writer has finished",
                ) from None
            backoff.pause()


class Snapshot:
    """A snapshot reads a source and keeps a `memo`, so that another pass reads only what changed.

    `ready` names a marker to wait for, for up to `timeout` seconds in all.
    """

    def __init__(
        self,
        source: Source,
        memo: Memo | None = None,
        *,
        ready: str | None = None,
        timeout: float = 0,
        attempts: int = ATTEMPTS,
    ) -> None:
        self._source, self.memo = source, memo
        self._ready, self._timeout, self._attempts = ready, timeout, attempts
        self._waiting = Backoff(0.02, 2.0)
        # Each entry that was read, with its version. A failed attempt's entries serve the next.
        self._read: dict[str, tuple[str, Entry]] = {}

    def manifest(self, staging: Staging | None) -> Manifest:
        """Return one version. With `staging`, every one of its objects ends up added or kept."""
        return until_still(self._source.location, lambda: self._marked(staging), self._attempts)

    def attempt(self, staging: Staging | None) -> Manifest:
        """Try once to return one version, and raise `Moving` if the source changes meanwhile."""
        versions, memo = self._list(), self.memo
        if (
            memo
            and memo.versions == versions
            and not (staging and _lacking(memo.manifest.members, staging))
        ):
            return memo.manifest  # each file has been as it is since then, so one listing will do
        entries, lasting = self._recall(versions, staging), dict(versions)
        try:
            unread = [name for name in versions if name not in entries]
            for entry, lasts in self._source.read(unread, staging):
                entries[entry.name] = entry
                if lasts:
                    self._read[entry.name] = versions[entry.name], entry
                else:
                    del lasting[entry.name]
        except (InvalidInput, Unavailable):  # a change is the likeliest cause of either
            self._require_same(versions)
            raise
        self._require_same(versions)
        self.memo = Memo(Manifest.of(entries.values()), lasting)
        return self.memo.manifest

    def _list(self) -> dict[str, str]:
        versions = self._source.versions()
        self._read = {
            name: (version, entry)
            for name, (version, entry) in self._read.items()
            if versions.get(name) == version
        }
        return versions

    def _require_same(self, before: dict[str, str]) -> None:
        if (after := self._list()) != before:
            name, _ = min(before.items() ^ after.items())
            raise Moving(f"{name!r} was written to, added or removed")

    def _recall(self, versions: dict[str, str], staging: Staging | None) -> dict[str, Entry]:
        """Return the entries that need no read, because they are unchanged and still stored."""
        entries = self.memo.recall(versions) if self.memo else {}
        entries |= {name: entry for name, (_, entry) in self._read.items()}
        lacking = _lacking(entries.values(), staging) if staging else ()
        return {name: entry for name, entry in entries.items() if entry.id not in lacking}

    def _marked(self, staging: Staging | None) -> Manifest:
        """Make one attempt, which counts only if the marker is the same before and after it."""
        if self._ready is None:
            return self.attempt(staging)
        before = self._wait_for(self._ready)
        try:
            manifest = self.attempt(staging)
        except InvalidInput:  # a missing or half-written file is to be expected in a rewrite
            if self._source.marker(self._ready) == before:
                raise
        else:
            if self._source.marker(self._ready) == before:
                return manifest
        raise Moving(f"its marker {self._ready} was removed or written again")

    def _wait_for(self, name: str) -> object:
        waiting, what = self._waiting, f"the marker {name} of {self._source.location}"
        while (version := self._source.marker(name)) is None:
            if (left := self._timeout - waiting.waited) <= 0:
                raise Timeout(
                    errno.ETIMEDOUT,
                    f"{what} did not appear within {self._timeout:g} s",
                    advice="check the job that writes it, or raise the timeout",
                )
            if not waiting.pauses:
                log.warning("waiting for %s", what)
            waiting.pause(left)
        return version


def _lacking(entries: Iterable[Entry], staging: Staging) -> set[ObjectId]:
    return staging.lacking({entry.id: entry.size for entry in entries if entry.id != NO_OBJECT})
