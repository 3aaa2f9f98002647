"""Publishing: decide as early as possible, write as little as possible, commit once."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Self

from ..errors import SPELLING, Conflict, InvalidInput, Miss, Unavailable, storage_errors
from ..events import log
from ..model.ids import ObjectId, is_id
from ..model.refs import Address, Change
from ..model.units import count, first_few
from .artifact import Artifact

if TYPE_CHECKING:
    from ..local.staging import Staging
    from ..model.manifest import Manifest
    from .content import Content
    from .describe import Description
    from .repository import OpenArtifact
    from .resolver import Resolver


@dataclass(frozen=True)
class _Draft:
    change: Change
    description: Description | None = None
    same: OpenArtifact | None = None
    """The ref's artifact, if that is what is being published. Then nothing was staged."""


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
    """Collects changes, and commits them together. Belongs to one thread."""

    def __init__(self, resolver: Resolver, *, tolerant: bool = False) -> None:
        self.resolver = resolver
        self._tolerant = tolerant  # of unreachable mirrors
        self._staging: Staging | None = None
        self._drafts: dict[tuple[str, str], _Draft] = {}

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
            self.resolver.require_writable(action)
            self._staging = self.resolver.workspace().staging()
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
        """Add one publish and commit it."""
        address = description.address(name)
        self._drafts.clear()
        self.add(address, description, content, overwrite=overwrite, expect=expect)
        (draft,) = self._drafts.values()
        manifest, own = draft.change.manifest, self.resolver.own
        assert manifest
        with storage_errors(f"publish {address}"):
            opened = draft.same or (own.lease(manifest) if own else None)
            self.commit()
            return Artifact(self.resolver, opened or self.resolver.open_id(manifest.id), address)

    def add(
        self,
        address: Address,
        description: Description | None,
        content: Content,
        *,
        overwrite: bool = False,
        expect: object = None,
    ) -> Manifest:
        """Stage what the ref needs. The files in `description` are checked at the commit."""
        change = Change(address, None, overwrite, expected_id(expect))
        with storage_errors(f"publish {address}"):
            if earlier := self._drafts.get(address[:2]):
                draft = self._revise(earlier.change, change, content)
            else:
                draft = self._draft(change, content)
        self._drafts[address[:2]] = _Draft(draft.change, description, draft.same)
        assert draft.change.manifest
        return draft.change.manifest

    def remove(self, address: Address) -> None:
        earlier = self._drafts.pop(address[:2], None)
        home = self.resolver.home
        if not earlier or (
            home and any(r.key == address.key for r in home.refs(address.name, exact=True))
        ):
            self._drafts[address[:2]] = _Draft(Change(address, None))

    def _draft(self, change: Change, content: Content) -> _Draft:
        resolver = self.resolver
        found = resolver.find(change.address, tolerant=self._tolerant)
        if isinstance(found, Miss):
            return _Draft(self._staged(change._replace(broken=found.broken), content))
        current = found.manifest
        if found.repository is not resolver.home:
            ours = resolver.alone().find(change.address)
            broken = ours.broken if isinstance(ours, Miss) else None
            change = change._replace(inherited=current.id, broken=broken)
        change.require_expected(current.id)
        manifest = content.manifest(None)
        if manifest.id == current.id:
            # Only what is in our own store can be committed again if the ref moves meanwhile.
            overwrite = change.overwrite and not change.inherited
            return _Draft(change._replace(manifest=manifest, overwrite=overwrite), same=found)
        if not change.overwrite and change.expect is None:
            raise _conflict(change, manifest, current)
        return _Draft(self._staged(change, content))

    def _revise(self, earlier: Change, change: Change, content: Content) -> _Draft:
        """A second change to one ref in one transaction sees the first."""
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
        changes = [draft.change for draft in self._drafts.values()]
        if not changes:
            return
        for draft in self._drafts.values():
            if draft.description:
                draft.description.check_sources()
        resolver = self.resolver
        with storage_errors(f"commit {changes[0].address}"):
            if resolver.push_to and resolver.own:  # what we would refuse must not be pushed
                for change in changes:
                    change.moves(resolver.own.ref(change.address))
            try:
                self._push()  # first, so that of two hosts the same one wins everywhere
            except Unavailable as error:
                self._commit_home(changes)
                message = f"{error}; {changes[0].address} is in {resolver.root}, to push later"
                if not resolver.build_if_unavailable:
                    raise Unavailable(message) from None
                log().warning("%s", message)
            else:
                self._commit_home(changes)

    def _commit_home(self, changes: list[Change]) -> None:
        resolver = self.resolver
        if resolver.own:
            resolver.own.commit(changes, self._staging)
        elif resolver.shared:
            resolver.shared.commit(changes, self._locate)
        elif any([change.moves(None) for change in changes]):
            resolver.require_writable(f"change {changes[0].address}")

    def _push(self) -> None:
        push_to = self.resolver.push_to
        if push_to is None or self.resolver.readonly:
            return
        changes = []
        for draft in self._drafts.values():
            change = draft.change
            if change.manifest and not (draft.same and change.inherited):
                found = self.resolver.only(push_to).find(change.address)
                broken = found.broken if isinstance(found, Miss) else None
                expect = None if isinstance(found, Miss) else change.expect
                changes.append(change._replace(broken=broken, expect=expect, inherited=None))
        if changes:
            try:
                push_to.commit(changes, self._locate)
            except Conflict as error:
                raise Conflict(
                    f"in {push_to.location}, {error.reason}",
                    error.current,
                    advice=f"to take that version, pull it with {SPELLING['overwrite']}",
                ) from None

    def _locate(self, id: ObjectId) -> str:
        if self._staging and (path := self._staging.locate(id)):
            return path
        if self.resolver.own:  # unstaged, so the same as an artifact that we hold there
            return self.resolver.own.objects.path(id)
        raise Conflict(
            "a ref moved while it was being published unchanged", advice="publish it again"
        )
