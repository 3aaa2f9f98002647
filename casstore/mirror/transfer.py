"""`push` and `pull` copy refs, and the objects that the other side lacks."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

from ..config.settings import Settings
from ..core.artifact import Artifact
from ..core.content import Copy
from ..core.publisher import Publisher, supply_from
from ..core.repository import OpenArtifact, Readable, commit
from ..core.resolver import Resolver, trust_for
from ..core.trust import Untrusted
from ..core.versions import version_in
from ..errors import Corrupt, Miss
from ..lockfiles.keeping import keep_locked
from ..model.attestation import NOTHING, Attestation
from ..model.calls import companions, has_a_private_output
from ..model.concealing import concealed
from ..model.ids import ObjectId
from ..model.names import check_prefix
from ..model.records import RefKind
from ..model.refs import Address, Change, Version, key_of
from ..model.reports import Transfer
from .chunks import nearby
from .live_store import open_readable
from .read.fetched import FetchedArtifact
from .repository import MirrorRepository

_Version = tuple[Address, OpenArtifact, Attestation]


def _chosen(source: Readable, prefix: str) -> Iterator[Version]:
    """Yield the current versions under a prefix, or that of `NAME@KEYPREFIX` and its record."""
    check_prefix(prefix)
    name, at, key = prefix.partition("@")
    if not at:
        listed = source.versions(prefix)
    else:
        refs = [ref for ref in source.refs(name, exact=True) if ref.key.startswith(key.lower())]
        addresses = [each for ref in refs for each in (ref.address, *companions(ref.address))]
        listed = (version for each in addresses for version in source.versions(*each.identity))
    return (each for each in listed if each.is_current and RefKind.of(each.ref.name).is_copied)


def _opened(source: Readable, prefix: str, others: Resolver | None = None) -> Iterator[_Version]:
    """Open what is to be copied. `others` stand by with the same artifact, if one is damaged."""
    for ref, attestation, _ in _chosen(source, prefix):
        try:
            opened = source.open(ref.address)
        except Untrusted as miss:
            if not RefKind.of(ref.name).has_results:  # a trusted result brings its own record
                continue
            raise Miss(f"nothing was copied: in {source.location}, {miss.reason}") from None
        except Miss as miss:  # a ref that was removed since the listing is skipped
            if not miss.broken:
                continue
            try:
                opened = others.open_id(ref.id) if others else source.open(ref.address)
            except Miss:
                raise Corrupt(
                    f"nothing was copied: in {source.location}, {miss.reason}",
                    advice="rebuild or remove it",
                ) from None
        if opened.manifest.id != ref.id:  # it has just been overwritten
            version = version_in(source, ref.name, ref.key, opened.manifest.id)
            attestation = version.attestation if version else NOTHING
        yield ref.address, opened, attestation


def _concealed(versions: list[_Version]) -> Iterator[_Version]:
    """Move each ref that has a credential in clear to the key that has its hash."""
    moved, taken = {}, {address.identity for address, _, _ in versions}
    for old, _, _ in versions:
        if RefKind.of(old.name).has_results and (text := concealed(old.text)) != old.text:
            moved[old] = new = Address(old.name, key_of(text), text)
            moved.update(zip(companions(old), companions(new), strict=True))
    for address, opened, attestation in versions:
        if address not in moved:
            yield address, opened, attestation
        elif moved[address].identity not in taken:  # a signature covers the key, and so is void
            yield moved[address], opened, Attestation(attestation.provenance)


def push(resolver: Resolver, location: str, prefix: str, overwrite: bool) -> Transfer:
    trust, sign = trust_for(resolver.settings, resolver.workspace), resolver.signer()
    target = MirrorRepository(location, resolver.workspace, may_be_new=True, trust=trust)
    ours, changes = {}, []
    for address, opened, attestation in _concealed(list(_opened(resolver.home, prefix))):
        if has_a_private_output(address.text):
            continue
        ours[address] = opened
        # Someone else's signature stays, unless we are to answer for replacing a version.
        signs = sign if overwrite or not attestation.signature else None
        changes.append(
            Change(address, opened.manifest, overwrite, attestation=attestation, sign=signs)
        )
    if not changes and "@" in prefix and (done := _push_items(resolver, target, prefix)):
        return done
    if not changes:
        target.index.create()
    # Records travel with their results, and are no more counted than they are listed.
    are_there = [
        bool(target.ref(address)) for address in ours if RefKind.of(address.name).is_hidden
    ]
    done = commit(target, changes, supply_from(list(ours.values())), rehash=resolver.rehash)
    moved = max(0, done.refs - are_there.count(False))
    return replace(done, refs=moved, unchanged=len(changes) - len(are_there) - moved)


def _push_items(resolver: Resolver, target: MirrorRepository, label: str) -> Transfer | None:
    """Push the items of maps whose keys start so. They go as a batch of their own."""
    from ..core.batches.gathering import batch_of
    from ..core.batches.items import batches_of, call_keys
    from ..core.batches.table import table_at
    from ..local.staging import Staging

    (name, _, key), home, changes = label.partition("@"), resolver.alone(), []
    starts = call_keys(home, key.lower())
    with Staging(resolver.workspace()) as staging:
        for batch in batches_of(home, name):
            if table := table_at(home, batch):
                keys = (each.ljust(16, b"\0").hex() for each in table.rows["key"].tolist())
                if chosen := [at for at, each in enumerate(keys) if each.startswith(starts)]:
                    change = batch_of(table.select(chosen), batch, staging)
                    changes.append(change._replace(sign=resolver.signer()))
        return commit(target, changes, supply_from([], staging)) if changes else None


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
        for address, opened, attestation in _opened(source, prefix, resolver):
            with suppress(Miss):
                ours = alone.open(address).manifest
                if ours.id == opened.manifest.id:
                    unchanged += not RefKind.of(address.name).is_hidden
                    continue
                if overwrite and isinstance(opened, FetchedArtifact) and opened.has_recipes:
                    new = opened.manifest.objects()  # the old version is likely to be much like it
                    nearby.learn(store, [entry for entry in ours.members if entry.id not in new])
            members = opened.manifest.members
            lacking = [
                entry for entry in members if not store.objects.can_reuse(entry.id, entry.size)
            ]
            content = Copy(Artifact(reading, opened))
            publisher.add(address, None, content, overwrite=overwrite, attestation=attestation)
            spared = opened.spared if isinstance(opened, FetchedArtifact) else {}
            travelled.update({entry.id: entry.size - spared.get(entry.id, 0) for entry in lacking})
            moved += not RefKind.of(address.name).is_hidden
        publisher.commit()
    return Transfer(moved, unchanged, len(travelled), sum(travelled.values()))


def pull_locked(resolver: Resolver, location: str, lock: str, overwrite: bool) -> Transfer:
    resolver.home.require_writable("pull")
    source = open_readable(location, resolver.workspace, resolver.settings, for_refs=True)
    return keep_locked(replace(resolver, mirrors=[source]), lock, pin=False, overwrite=overwrite)
