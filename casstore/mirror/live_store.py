"""A location that a `Store` only reads is either a mirror or someone's live store."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from ..config.locations import is_url
from ..config.settings import Settings
from ..core.repository import OpenArtifact, Readable
from ..core.resolver import trust_for
from ..core.versions import version_in
from ..errors import REPAIR, Corrupt, Error, Miss, Unavailable
from ..local import layout
from ..local.repository import LocalRepository
from ..local.store import LocalStore
from ..model.formatfile import STORE
from ..model.ids import ObjectId
from ..model.refs import Address, Ref, Version
from ..posix import filesystems
from .repository import MirrorRepository

if TYPE_CHECKING:
    from ..core.trust import Trust


class _Folder:
    """This finds out what a folder holds at its first use, since it may not be mounted yet."""

    def __init__(self, mirror: MirrorRepository, lock_timeout: float, trust: Trust | None) -> None:
        self.location = mirror.location
        self._mirror, self._lock_timeout, self._trust = mirror, lock_timeout, trust
        self._found: Readable | None = None

    @contextmanager
    def _repository(self) -> Iterator[Readable]:
        try:
            self._found = self._found or self._recognise()
            yield self._found or self._mirror
        except OSError as error:
            self._found = None
            reason = error if isinstance(error, Error) else error.strerror
            raise Unavailable(f"cannot read the mirror {self.location}: {reason}") from None

    def _recognise(self) -> Readable | None:
        kind = layout.kind_of(self.location)
        if kind != STORE:
            return self._mirror if kind else None
        if filesystems.is_network(filesystem := filesystems.type_of(self.location)):
            raise Unavailable(
                f"{self.location} is another host's store, on {filesystem}, where its ref table "
                "cannot be read safely",
                advice="push it to a mirror",
            )
        store = LocalStore(self.location, readonly=True, lock_timeout=self._lock_timeout)
        return LocalRepository(store)

    def open(self, address: Address, *, touch: bool = False) -> OpenArtifact:
        with self._repository() as repository:
            if repository is self._mirror or not self._trust:
                return repository.open(address)
            opened = repository.open(address)
            if not (version := version_in(repository, *address.identity, opened.manifest.id)):
                raise Miss(f"there is no ref {address}")
            # A row holds its own name, which need not be the one that it is filed under.
            asked = replace(version.ref, name=address.name, key=address.key)
            self._trust.admit(asked, version.attestation)
            try:
                return _copied(opened, self._trust.workspace())
            except Corrupt as error:
                reason = f"{address} is damaged: {error.reason}"
                raise Miss(reason, asked, advice=error.advice) from None

    def open_id(self, id: ObjectId, *, again: bool = False) -> OpenArtifact:
        with self._repository() as repository:
            opened = repository.open_id(id, again=again)
            if self._trust and repository is not self._mirror:
                return _copied(opened, self._trust.workspace())
            return opened

    def ref(self, address: Address) -> Ref | None:
        with self._repository() as repository:
            return repository.ref(address)

    def refs(self, prefix: str = "", *, exact: bool = False) -> Iterator[Ref]:
        with self._repository() as repository:
            yield from repository.refs(prefix, exact=exact)

    def news(self, name: str, since: object = None) -> tuple[list[Ref], object]:
        with self._repository() as repository:
            return repository.news(name, since)

    def versions(self, prefix: str = "", key: str | None = None) -> Iterator[Version]:
        with self._repository() as repository:
            yield from repository.versions(prefix, key)

    def ids(self, prefix: str) -> list[ObjectId]:
        with self._repository() as repository:
            return repository.ids(prefix)


def _copied(opened: OpenArtifact, store: LocalStore) -> OpenArtifact:
    """Check a live store's members as they are copied, since its owner could change mapped ones."""
    from ..local.staging import Staging

    manifest = opened.manifest
    entries = {entry.id: entry for entry in manifest.members}
    with closing(opened), Staging(store) as staging:
        for id in staging.lacking({id: entry.size for id, entry in entries.items()}):
            with open(path := opened.locate([entries[id]])[0], "rb", buffering=0) as file:
                if staging.add_file(file.fileno(), entries[id].size)[0] != id:
                    raise Corrupt(
                        f"the member {entries[id].name!r} does not match its hash ({path})",
                        advice=REPAIR,
                    )
        staging.install([*entries, staging.add_bytes(manifest.data)])
        copy = LocalRepository(store).open_id(manifest.id)
        store.announce(manifest.id)
    copy.repository = cast(LocalRepository, opened.repository)  # its ref is still the other store's
    return copy


def open_readable(
    location: str,
    workspace: Callable[[], LocalStore],
    settings: Settings,
    *,
    for_refs: bool = False,
) -> Readable:
    trust = trust_for(settings, workspace)
    optional = settings.if_unavailable == "build" and not for_refs
    mirror = MirrorRepository(
        location, workspace, for_refs=for_refs, optional=optional, trust=trust
    )
    return mirror if is_url(location) else _Folder(mirror, settings.lock_timeout, trust)
