"""Stores and mirrors share this interface, and `commit` is the one way to write to either."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, closing
from typing import TYPE_CHECKING, Protocol

from ..errors import REPAIR, Conflict, Corrupt, Miss
from ..model.ids import ObjectId
from ..model.policy import Policy
from ..model.refs import Address, Change, Ref, Version

if TYPE_CHECKING:  # listing refs needs none of these, and should start quickly
    from ..local.leases import Lease
    from ..local.staging import Supply
    from ..model.manifest import Entry, Manifest
    from ..model.reports import Finding, GcReport, Transfer, VerifyReport


FetchRanges = Callable[[Sequence[range]], bytearray | None]
"""This returns checked ranges of one member, joined. They must be in order, and not overlap.

It returns None if the member is on this host already, or can only be fetched whole.
"""


class Remote(Protocol):
    """An artifact that is fetched as it is used has these ways to fetch and keep less."""

    @property
    def is_bounded(self) -> bool:
        """Say whether members go to a cache that has a bound."""

    def ranges(self, entry: Entry) -> FetchRanges: ...

    def lend(self, entry: Entry) -> tuple[str, Lease] | None:
        """Return a path that only the lease keeps valid, or None if the cache has no bound."""


class OpenArtifact(Protocol):
    """An open artifact is in one repository, which keeps it as well as it can until `close`."""

    provenance: bytes
    """That of the ref through which it was opened for use, unparsed, where that came for free."""

    @property
    def manifest(self) -> Manifest: ...

    @property
    def repository(self) -> Readable: ...

    @property
    def path_of(self) -> Callable[[ObjectId], str] | None:
        """This stands in for `locate` where nothing needs fetching. It saves a tenth of a hit."""

    @property
    def remote(self) -> Remote | None: ...

    def locate(self, entries: Sequence[Entry]) -> list[str]:
        """Return these members' local paths, or raise `Corrupt` or `Unavailable`."""

    def is_whole(self) -> bool:
        """Say whether the members are there. Opening skips that where each costs a request."""

    def close(self) -> None: ...


class Readable(Protocol):
    """This is the reading half of a repository, which is all that a look-up needs of a mirror."""

    @property
    def location(self) -> str: ...

    def open(self, address: Address, *, touch: bool = False) -> OpenArtifact:
        """Open a ref, or raise `Miss` if it is missing or damaged. `touch` counts this as a use."""

    def open_id(self, id: ObjectId, *, again: bool = False) -> OpenArtifact:
        """Open an artifact, or raise `Miss`.

        `again` says that it was found whole before, so its members may be checked as they are used.
        """

    def ref(self, address: Address) -> Ref | None:
        """Return the ref's current version, whether or not it is whole."""

    def refs(self, prefix: str = "", *, exact: bool = False) -> Iterator[Ref]:
        """Yield the refs by name and key. With `exact`, `prefix` is the whole name."""

    def news(self, name: str, since: object = None) -> tuple[list[Ref], object]:
        """Return the refs of this name that have come since a bookmark, and the next bookmark.

        Older ones may be among them, and all are if there is no bookmark that suits.
        """

    def versions(self, prefix: str = "", key: str | None = None) -> Iterator[Version]:
        """Yield each ref's current version and then its overwritten ones, newest first.

        With `key`, `prefix` is the whole name.
        """

    def ids(self, prefix: str) -> list[ObjectId]:
        """Return the ids of the artifacts that start with `prefix`."""


class Repository(Readable, Protocol):
    """A repository holds refs and their objects. It is a store or a mirror."""

    @property
    def is_remote(self) -> bool:
        """Say whether its members must be fetched before they can be read."""

    def is_whole(self, ref: Ref) -> bool:
        """Say whether every object of this version is there, with the right size."""

    def require_writable(self, action: str) -> None: ...

    def commit(self, changes: Sequence[Change], supply: Supply) -> Transfer:
        """Durably apply all the changes or none, as `Change.moves` decides. See `commit` below."""

    def open_committed(self, manifest: Manifest) -> OpenArtifact:
        """Open an artifact that the caller has just committed, and whose supply is still open."""

    def build_lock(self, address: Address, timeout: float | None) -> AbstractContextManager[None]:
        """Wait until no other host is building this ref, and keep them waiting in turn."""

    def history(self, address: Address) -> list[Ref]:
        """Return the current version, and then the overwritten ones, newest first."""

    def rollback(self, address: Address) -> OpenArtifact:
        """Make the version before the current one current, as a new entry in the history."""

    def set_pinned(self, address: Address, pinned: bool) -> None: ...

    def collect(self, policy: Policy, *, dry_run: bool) -> GcReport: ...

    def verify(self, *, repair: bool) -> VerifyReport: ...

    def findings(self) -> list[Finding]:
        """Check the set-up rather than the data, for `doctor`."""

    def close(self) -> None:
        """Give back descriptors early. The repository stays usable."""


def commit(
    repository: Repository, changes: Sequence[Change], supply: Supply, *, rehash: bool = False
) -> Transfer:
    """Commit the changes. A damaged ref counts as missing, so it is never a conflict.

    Damage is looked for only after a conflict, because looking costs a request for each member.
    """
    try:
        return repository.commit(changes, supply)
    except Conflict:
        healing = [_healing(repository, change, rehash) for change in changes]
        if healing == list(changes):
            raise
    return repository.commit(healing, supply)


def _healing(repository: Repository, change: Change, rehash: bool) -> Change:
    """Return the change, and mark the ref's current version as `broken` if it is damaged."""
    ref = repository.ref(change.address)
    if not ref or not change.manifest or ref.id == change.manifest.id:
        return change
    whole = repository.is_whole(ref)
    if whole and (rehash or not repository.is_remote):
        try:
            open_checked(repository, change.address, rehash=rehash).close()
        except Miss as miss:
            whole = not ref.is_version(miss.broken)
    return change if whole else change._replace(broken=ref)


def open_checked(
    repository: Readable, address: Address, *, touch: bool = False, rehash: bool = False
) -> OpenArtifact:
    """Open a ref. With `rehash`, raise `Miss` if a member does not match its hash."""
    opened = repository.open(address, touch=touch)
    manifest = opened.manifest
    try:
        if rehash:
            require_hashes(manifest.members, opened.locate(manifest.members))
    except Corrupt as error:
        with closing(opened):
            ref = repository.ref(address)
        reason = f"{address} is damaged: {error.reason}"
        broken = ref if ref and ref.id == manifest.id else None
        raise Miss(reason, broken, advice=error.advice) from None
    return opened


def require_hashes(entries: Sequence[Entry], paths: Sequence[str]) -> None:
    from ..local.hashing import hash_file

    for entry, path in zip(entries, paths, strict=True):
        if hash_file(path)[0] != entry.id:
            raise Corrupt(
                f"the member {entry.name!r} does not match its hash ({path})", advice=REPAIR
            )
