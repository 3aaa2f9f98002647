"""`ingest`: wait for the marker, read one version, and remember what was read."""

from __future__ import annotations

import errno
import os
import re
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Protocol

from ..config.locations import absolute
from ..errors import InvalidInput, Timeout
from ..events import log
from ..model.manifest import Manifest
from ..posix.backoff import Backoff
from ..sources import memos
from ..sources.memos import Memo
from ..sources.snapshot import Tree, until_still
from ..sources.walk import Moving, stamp_of
from .artifact import Artifact
from .describe import Description
from .publisher import Publisher
from .resolver import Resolver

if TYPE_CHECKING:
    from ..local.staging import Staging


class Source(Protocol):
    root: str
    """For messages, so without credentials."""
    identity: str
    memo: Memo | None

    def read(self, staging: Staging | None) -> Manifest:
        """One attempt at one version. Raises `Moving`."""

    def marker(self, name: str) -> object:
        """The version of a marker in the folder, or beside the file; None while there is none."""


class _Local(Tree):
    def __init__(self, path: str, store_root: str | None) -> None:
        super().__init__(absolute(path), tolerate="nobody", skip=store_root)
        self.identity = f"ingest {self.root}"

    def marker(self, name: str) -> object:
        folder = os.path.dirname(self.root) if os.path.isfile(self.root) else self.root
        try:
            return stamp_of(os.stat(os.path.join(folder, name)))
        except (FileNotFoundError, NotADirectoryError):
            return None


def open_source(
    source: object, store_root: str | None, options: Mapping[str, Any] | None
) -> Source:
    if not isinstance(source, str | os.PathLike) or not os.fspath(source):
        raise InvalidInput(f"the source must be a path or a URL, not {source!r:.80}")
    text = os.fsdecode(source)
    if (
        isinstance(source, str)
        and re.match(r"[a-zA-Z][\w+.-]*(://|::)", text)
        and not os.path.lexists(text)
    ):
        if not text.startswith(("file://", "local://")):
            from ..sources.remote import Remote

            return Remote(text, options or {})
        text = text.partition("://")[2]
    return _Local(text, store_root)


class _Snapshot:
    def __init__(self, source: Source, ready: str | None, timeout: float, attempts: int) -> None:
        self._source, self._ready, self._attempts = source, ready, attempts
        self._timeout, self._deadline = timeout, time.monotonic() + timeout

    def manifest(self, staging: Staging | None) -> Manifest:
        return until_still(self._source.root, lambda: self._attempt(staging), self._attempts)

    def _attempt(self, staging: Staging | None) -> Manifest:
        if self._ready is None:
            return self._source.read(staging)
        before = self._wait_for(self._ready)
        try:
            manifest = self._source.read(staging)
        except InvalidInput:  # a missing or half-written file is to be expected in a rewrite
            if self._source.marker(self._ready) == before:
                raise
        else:
            if self._source.marker(self._ready) == before:
                return manifest
        raise Moving(f"its marker {self._ready} was removed or written again")

    def _wait_for(self, name: str) -> object:
        backoff = Backoff(0.02, 2.0)
        while (version := self._source.marker(name)) is None:
            left = self._deadline - time.monotonic()
            if left <= 0:
                raise Timeout(
                    errno.ETIMEDOUT,
                    f"the marker {name} of {self._source.root} did not appear within "
                    f"{self._timeout:g} s",
                    advice="check the job that writes it, or raise the timeout",
                )
            if not backoff.pauses:
                log.warning("waiting for the marker %s of %s", name, self._source.root)
            backoff.pause(left)
        return version


def ingest(
    resolver: Resolver,
    name: str,
    source: Source,
    description: Description,
    *,
    ready: str | None,
    timeout: float,
    attempts: int,
    overwrite: bool,
    expect: object,
) -> Artifact:
    if not isinstance(attempts, int) or attempts < 1:
        raise InvalidInput(f"attempts must be 1 or more, not {attempts!r}")
    if ready is not None and (not isinstance(ready, str | os.PathLike) or "\0" in str(ready)):
        raise InvalidInput(f"ready must name a marker, like '_SUCCESS', not {ready!r:.80}")
    store = resolver.memos()
    remembered = source.memo = memos.load(store, source.identity)
    snapshot = _Snapshot(source, ready, timeout, attempts)
    with Publisher(resolver) as publisher:
        artifact = publisher.publish(
            name, description, snapshot, overwrite=overwrite, expect=expect
        )
    if source.memo and source.memo is not remembered:
        memos.save(store, source.identity, source.memo)
    return artifact
