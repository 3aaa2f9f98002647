"""A publish finds conflicts as early as it can, writes as little as it can, and commits once."""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from typing import NamedTuple, Self

from ..errors import (
    SPELLING,
    Conflict,
    Corrupt,
    InvalidInput,
    Miss,
    ReadOnly,
    StorageError,
    Unavailable,
    Unsupported,
    storage_errors,
)
from ..events import log
from ..local.staging import Staging, Supply
from ..model.attestation import NOTHING, Attestation
from ..model.calls import companions, has_a_private_output
from ..model.ids import ObjectId, is_id
from ..model.manifest import Entry, Manifest
from ..model.records import RefKind
from ..model.refs import Address, Change
from ..model.units import count, first_few
from .artifact import Artifact
from .batches.items import items_at
from .content import EMPTY, Content, Copy, Parts
from .describe import Description
from .provenance.recorder import ProvenanceRecorder
from .removal import going_with, without_items
from .repository import OpenArtifact, Repository, commit
from .resolver import Resolver
from .versions import version_in


class _Draft(NamedTuple):
    change: Change
    description: Description | None = None
    same: OpenArtifact | None = None
    """This is the ref's artifact if it equals the one being published. Then nothing was staged."""
    recorder: ProvenanceRecorder | None = None
    """A copy has none, and keeps the attestation that it came with."""
    is_pushed: bool = True


def expected_id(expect: object) -> ObjectId | None:
    id = expect.id if isinstance(expect, Artifact) else expect
    if id is not None and not is_id(id):
        raise InvalidInput(
            f"expect must be an artifact's whole id of 64 hex digits, not {id!r:.80}"
        )
    return None if id is None else ObjectId(str(id))


def _conflict(change: Change, ours: Manifest, theirs: Manifest) -> Conflict:
    names = ours.differing(theirs)
    if not names:
        return change.conflict(theirs.id, " (only meta differs)")
    total = count(len({**ours.entries, **theirs.entries}), "member")
    listed = first_few(names, 5)
    verb = "differs" if len(names) == 1 else "differ"
    return change.conflict(theirs.id, f" ({len(names):,} of {total} {verb}: {listed})")


class Publisher:
    """A publisher collects changes, and commits them together. It belongs to one thread."""

    def __init__(
        self,
        resolver: Resolver,
        recorder: ProvenanceRecorder | None = None,
        *,
        tolerant: bool = False,
    ) -> None:
        self.resolver, self.recorder = resolver, recorder or ProvenanceRecorder()
        self._tolerant = tolerant  # whether an unreachable mirror counts as empty
        self._staging: Staging | None = None
        self._drafts: dict[tuple[str, str], _Draft] = {}
        self._removed: list[Address] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._drafts.clear()
        if self._staging:
            self._staging.close()

    def staging(self, action: str) -> Staging:
        if self._staging is None:
            self.resolver.home.require_writable(action)
            self._staging = Staging(self.resolver.workspace())
        return self._staging

    def publish(
        self,
        name: str,
        description: Description,
        content: Content,
        *,
        overwrite: bool = False,
        expect: object = None,
    ) -> Artifact:
        """Stage one artifact, commit its ref, and open it."""
        address = description.address(name)
        self._drafts.clear()
        manifest = self.add(address, description, content, overwrite=overwrite, expect=expect)
        self.commit()
        with storage_errors(f"publish {address}"):
            if same := self._drafts[address.identity].same:
                address = description.address_in(self.resolver.repositories, name)
            opened = same or self.resolver.home.open_committed(manifest)
        return Artifact(self.resolver, opened, address)

    def add(
        self,
        address: Address,
        description: Description | None,
        content: Content,
        *,
        overwrite: bool = False,
        expect: object = None,
        attestation: Attestation | None = None,
    ) -> Manifest:
        """Stage what the ref needs. The files in `description` are checked at the commit.

        `attestation` is that of the version that this is a copy of.
        """
        change = Change(address, None, overwrite, expected_id(expect))
        with storage_errors(f"publish {address}"):
            if earlier := self._drafts.get(address.identity):
                draft = self._revise(earlier.change, change, content)
            else:
                draft = self._draft(change, content, description)
        change = draft.change._replace(attestation=attestation or NOTHING)
        recorder = None if attestation else self.recorder
        is_pushed = not has_a_private_output(address.text)
        self._drafts[address.identity] = _Draft(
            change, description, draft.same, recorder, is_pushed
        )
        for companion in companions(address):
            if RefKind.of(companion.name).has_results:
                unsigned = attestation and Attestation(attestation.provenance)
                self.add(companion, None, content, attestation=unsigned)
            else:
                self.add(companion, None, EMPTY, attestation=attestation and NOTHING)
        assert draft.change.manifest
        return draft.change.manifest

    def remove(self, address: Address) -> None:
        """Remove a ref from the home, or a map's item from each of its batches."""
        home, earlier = self.resolver.alone(), self._drafts.pop(address.identity, None)
        for companion in companions(address):
            self._drafts.pop(companion.identity, None)
        gone = going_with(home.home, address)
        self._removed += [address, *gone]
        if home.home.ref(address) or not (earlier or any(items_at(home, address, every=True))):
            gone.insert(0, address)
        for each in gone:
            self._drafts[each.identity] = _Draft(Change(each, None), is_pushed=False)

    def _draft(self, change: Change, content: Content, description: Description | None) -> _Draft:
        resolver, address = self.resolver, change.address
        if description and description.in_clear:
            address = description.address_in(resolver.repositories, address.name)
        found = resolver.find(address, tolerant=self._tolerant)
        if isinstance(found, Miss):
            return _Draft(self._staged(change._replace(broken=found.broken), content))
        current = found.manifest
        # A ref under the key with credentials counts as a mirror's does: it is hidden, not moved.
        if found.repository is not resolver.home or address != change.address:
            ours = resolver.alone().find(change.address)
            change = change._replace(broken=ours.broken if isinstance(ours, Miss) else None)
            if not found.is_whole():
                return _Draft(self._staged(change, content))
            change = change._replace(inherited=current.id)
        change.require_expected(current.id)
        manifest = content.manifest(None)
        if manifest.id != current.id and isinstance(content, Parts) and not change.overwrite:
            with suppress(Corrupt, Unsupported):
                is_equal = content.is_equal(manifest, Artifact(resolver, found))
                manifest = current if is_equal else manifest
        if manifest.id == current.id:
            if found.repository is resolver.home and not found.is_whole():
                return _Draft(self._staged(change, content))
            # Only what is in our own store can be committed again if the ref moves meanwhile.
            overwrite = change.overwrite and not change.inherited
            return _Draft(change._replace(manifest=manifest, overwrite=overwrite), same=found)
        if not change.overwrite and change.expect is None:
            raise _conflict(change, manifest, current)
        return _Draft(self._staged(change, content))

    def _revise(self, earlier: Change, change: Change, content: Content) -> _Draft:
        """Merge a second change to one ref into the first, as if that had been committed."""
        pending = earlier.manifest
        change.require_expected(pending.id if pending else None)
        staged = self._staged(earlier._replace(overwrite=earlier.overwrite or not pending), content)
        assert staged.manifest
        if pending and pending.id != staged.manifest.id and not (change.overwrite or change.expect):
            raise _conflict(change, staged.manifest, pending)
        return _Draft(staged._replace(overwrite=staged.overwrite or change.overwrite))

    def _staged(self, change: Change, content: Content) -> Change:
        staging = self.staging(f"publish {change.address}")
        manifest = content.manifest(staging)
        staging.add_bytes(manifest.data)
        return change._replace(manifest=manifest)

    def commit(self) -> None:
        if self._removed:  # all at once, since one batch may have several of them
            with storage_errors(action := f"remove {self._removed[0]}"):
                staging = partial(self.staging, action)
                for change in without_items(self.resolver.alone(), self._removed, staging):
                    self._drafts.setdefault(
                        change.address.identity, _Draft(change, is_pushed=False)
                    )
        changes, resolver = [draft.change for draft in self._drafts.values()], self.resolver
        if not changes:
            return
        for draft in self._drafts.values():
            if draft.description:
                draft.description.check_sources()
        with storage_errors(f"commit {changes[0].address}"):
            if resolver.readonly:
                if self._would_move(changes):
                    resolver.home.require_writable(f"change {changes[0].address}")
                return
            changes = [self._attested(draft) for draft in self._drafts.values()]
            unpushed = None
            if resolver.push_to:
                self._would_move(changes)  # what our home would refuse must not be pushed
                try:
                    self._push(resolver.push_to, changes)  # first, so all hosts agree on the winner
                except Unavailable as error:
                    unpushed = f"{error}; {changes[0].address} is in {resolver.root}"
                except (ReadOnly, StorageError):
                    if self._tolerant:  # a build's work is kept, at least here
                        self._commit(resolver.home, changes)
                    raise
            self._commit(resolver.home, changes)
        if unpushed and not resolver.build_if_unavailable:
            raise Unavailable(unpushed, advice="push it later")
        if unpushed:
            log.warning("%s; push it later", unpushed)

    def _attested(self, draft: _Draft) -> Change:
        change, resolver = draft.change, self.resolver
        if not draft.recorder or not change.manifest:
            return change
        address, text = change.address, ""
        if draft.same and resolver.push_to:  # the mirror gets the first build's provenance
            first = version_in(draft.same.repository, *address.identity, change.manifest.id)
            text = first.attestation.provenance if first else ""
        elif (
            not draft.same and resolver.settings.provenance and RefKind.of(address.name).has_results
        ):
            checks = draft.description.witnesses if draft.description else ()
            text = draft.recorder.text(check.file for check in checks)
        return change._replace(attestation=Attestation(text), sign=resolver.signer())

    def _would_move(self, changes: list[Change]) -> bool:
        """Say whether a commit at home would write anything now, or raise what it would raise."""
        return any([change.moves(self.resolver.home.ref(change.address)) for change in changes])

    def _push(self, mirror: Repository, ours: list[Change]) -> None:
        changes = []
        for change, draft in zip(ours, self._drafts.values(), strict=True):
            if change.manifest and draft.is_pushed and not (draft.same and change.inherited):
                # `expect` binds in the mirror only if that has the ref.
                binds = change.expect and self.resolver.alone(mirror).find(change.address)
                expect = None if isinstance(binds, Miss) else change.expect
                changes.append(change._replace(expect=expect, broken=None, inherited=None))
        try:
            if changes:
                self._commit(mirror, changes)
        except Conflict as error:
            raise Conflict(
                f"in {mirror.location}, {error.reason}",
                error.current,
                advice=f"to take that version, pull it with {SPELLING['overwrite']}",
            ) from None

    def _commit(self, repository: Repository, changes: list[Change]) -> None:
        unchanged = [draft.same for draft in self._drafts.values() if draft.same]
        supply = supply_from(unchanged, self._staging)
        commit(repository, changes, supply, rehash=self.resolver.rehash)


def supply_from(artifacts: Sequence[OpenArtifact], staging: Staging | None = None) -> Supply:
    """Supply a commit with the members of open artifacts, and with what was staged."""
    members: dict[ObjectId, tuple[OpenArtifact, Entry]] = {}

    def locate(id: ObjectId) -> str:
        if staging and (path := staging.locate(id)):
            return path
        if not members:  # most commits never ask
            members.update({e.id: (each, e) for each in artifacts for e in each.manifest.members})
        artifact, entry = members[id]
        return artifact.locate([entry])[0]

    return Supply(locate, staging)


def give_own_ref(resolver: Resolver, artifact: Artifact) -> None:
    """Give an item of a map, or a map that is only in a mirror, a ref of its own."""
    assert artifact._address
    with Publisher(resolver) as publisher:
        version, _ = artifact._version() or (None, None)
        provenance = Attestation(version.attestation.provenance if version else "")
        copy = Change(artifact._address, artifact.manifest, attestation=provenance)
        signed = copy._replace(sign=resolver.signer()).attested()
        publisher.add(copy.address, None, Copy(artifact), attestation=signed)
        publisher.commit()
