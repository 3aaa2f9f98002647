"""`push` and `pull` copy refs, and the objects that the other side lacks."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ..config.settings import Settings
from ..core.artifact import Artifact
from ..core.content import Copy
from ..core.publisher import Publisher, supply_from
from ..core.repository import OpenArtifact, Readable, commit
from ..core.resolver import Resolver
from ..errors import Corrupt, Miss
from ..model.ids import ObjectId
from ..model.names import check_prefix
from ..model.records import is_note, is_record
from ..model.refs import Address, Change
from ..model.reports import Transfer
from . import nearby
from .readable import open_readable
from .remote import FetchedArtifact
from .repository import MirrorRepository


def _opened(source: Readable, prefix: str) -> Iterator[tuple[Address, OpenArtifact]]:
    check_prefix(prefix)
    for ref in source.refs(prefix):
        if is_note(ref.name):
            continue
        try:
            yield ref.address, source.open(ref.address)
        except Miss as miss:  # a ref that was removed since the listing is skipped
            if miss.broken:
                raise Corrupt(
                    f"nothing was copied: in {source.location}, {miss.reason}",
                    advice="rebuild or remove it",
                ) from None


def push(resolver: Resolver, location: str, prefix: str, overwrite: bool) -> Transfer:
    target = MirrorRepository(location, resolver.workspace, may_be_new=True)
    ours = dict(_opened(resolver.home, prefix))
    changes = [Change(address, opened.manifest, overwrite) for address, opened in ours.items()]
    if not changes:
        target.index.create()
    # Records travel with their results, and are no more counted than they are listed.
    are_there = [bool(target.ref(address)) for address in ours if is_record(address.name)]
    done = commit(target, changes, supply_from(list(ours.values())), rehash=resolver.rehash)
    moved = max(0, done.refs - are_there.count(False))
    return replace(done, refs=moved, unchanged=len(changes) - len(are_there) - moved)


def pull(
    resolver: Resolver, settings: Settings, location: str, prefix: str, overwrite: bool
) -> Transfer:
    resolver.home.require_writable("pull")
    source = open_readable(location, resolver.workspace, settings, for_refs=True)
    # The other mirrors stand by for damaged objects, but only our own refs can conflict.
    reading = replace(resolver, mirrors=[source, *resolver.mirrors])
    alone, store = resolver.alone(), resolver.workspace()
    moved = unchanged = 0
    travelled: dict[ObjectId, int] = {}
    with Publisher(alone) as publisher:
        for address, opened in _opened(source, prefix):
            with suppress(Miss):
                ours = alone.open(address).manifest
                if ours.id == opened.manifest.id:
                    unchanged += not is_record(address.name)
                    continue
                if overwrite and isinstance(opened, FetchedArtifact) and opened.has_recipes:
                    new = opened.manifest.objects()  # the old version is likely to be much like it
                    nearby.learn(store, [entry for entry in ours.members if entry.id not in new])
            members = opened.manifest.members
            lacking = [
                entry for entry in members if not store.objects.can_reuse(entry.id, entry.size)
            ]
            publisher.add(address, None, Copy(Artifact(reading, opened)), overwrite=overwrite)
            spared = opened.spared if isinstance(opened, FetchedArtifact) else {}
            travelled.update({entry.id: entry.size - spared.get(entry.id, 0) for entry in lacking})
            moved += not is_record(address.name)
        publisher.commit()
    return Transfer(moved, unchanged, len(travelled), sum(travelled.values()))
