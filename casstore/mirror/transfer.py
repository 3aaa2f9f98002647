"""`push` and `pull`: copy refs, and the objects that the other side lacks."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ..config.settings import Settings
from ..core.artifact import Artifact
from ..core.content import Copy
from ..core.publisher import Publisher
from ..core.repository import OpenArtifact, Repository
from ..core.resolver import Resolver
from ..errors import Corrupt, Miss
from ..model.ids import ObjectId
from ..model.names import check_prefix
from ..model.refs import Address, Change, Ref
from ..model.reports import Transfer
from . import write
from .repository import MirrorRepository, open_repository


def _opened(source: Repository, prefix: str) -> Iterator[tuple[Address, OpenArtifact]]:
    check_prefix(prefix)
    for ref in source.refs(prefix):
        try:
            yield ref.address, source.open(ref.address)
        except Miss as miss:  # unless it is broken, it was removed since the listing
            if miss.broken:
                raise Corrupt(
                    f"nothing was copied: in {source.location}, {miss.reason}",
                    advice="rebuild or remove it",
                ) from None


def push(
    resolver: Resolver, settings: Settings, location: str, prefix: str, overwrite: bool
) -> Transfer:
    target = MirrorRepository(location, resolver.workspace, settings, may_be_new=True)
    held = list(_opened(resolver.home, prefix)) if resolver.home else []
    paths: dict[ObjectId, str] = {}
    changes = []
    for address, opened in held:
        members = opened.manifest.members
        paths.update(zip([entry.id for entry in members], opened.locate(members), strict=True))
        changes.append(
            Change(
                address, opened.manifest, overwrite, broken=_broken_there(target, address, opened)
            )
        )
    if not changes:
        target.index.create()
    return write.commit(target.index, changes, paths.__getitem__)


def _broken_there(target: MirrorRepository, address: Address, ours: OpenArtifact) -> Ref | None:
    """A different artifact that has lost objects is no conflict."""
    record = target.index.consistently(lambda head: target.index.ref(head, address))
    if record and record.id != ours.manifest.id:
        try:
            target.open(address).close()
        except Miss as miss:
            broken: Ref | None = miss.broken
            return broken
    return None


def pull(
    resolver: Resolver, settings: Settings, location: str, prefix: str, overwrite: bool
) -> Transfer:
    resolver.require_writable("pull")
    source = open_repository(location, resolver.workspace, settings)
    # The other mirrors stand by for damaged objects, but only our own refs can conflict.
    reading = replace(resolver, mirrors=[source, *resolver.mirrors])
    alone, store = resolver.alone(), resolver.workspace()
    moved = unchanged = 0
    travelled: dict[ObjectId, int] = {}
    with Publisher(alone) as publisher:
        for address, opened in _opened(source, prefix):
            with suppress(Miss):
                if alone.open(address).manifest.id == opened.manifest.id:
                    unchanged += 1
                    continue
            members = opened.manifest.members
            travelled.update(
                {e.id: e.size for e in members if not store.objects.can_reuse(e.id, e.size)}
            )
            publisher.add(address, None, Copy(Artifact(reading, opened)), overwrite=overwrite)
            moved += 1
        publisher.commit()
    return Transfer(moved, unchanged, len(travelled), sum(travelled.values()))
