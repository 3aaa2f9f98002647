"""This makes a mirror a `Repository`. What only writers need is imported when it is used."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, NoReturn

from ..core.repository import OpenArtifact
from ..core.versions import log_of, pin_address, version_in
from ..errors import Corrupt, Error, Miss
from ..local.staging import Supply
from ..local.store import LocalStore
from ..model.attestation import NOTHING, Attestation
from ..model.ids import ObjectId, short
from ..model.manifest import Manifest
from ..model.policy import Policy
from ..model.records import BY_NAME, pins_of
from ..model.refs import NO_DESCRIPTION, Address, Change, Ref, Sign, Version, label
from ..model.reports import Finding, GcReport, Transfer, VerifyReport
from .index import Index, reserve
from .index.btree import LostNode
from .index.generation import Generation
from .index.ref_record import RefRecord
from .object_record import ObjectRecord
from .read.fetched import FetchedArtifact
from .read.mapped import MappedArtifact, has_members

if TYPE_CHECKING:
    from ..core.trust import Trust

_CHECKED_AT_ONCE = 64 << 20
"""Under trust, an artifact up to this size is fetched as it is opened, so that an altered member is
a miss. In a larger one it is `Corrupt` when it is read, and a miss from then on."""
_LONGEST_PROVENANCE = 64 << 20


class MirrorRepository:
    """`workspace` returns the store that a remote mirror's members are fetched into.

    With `may_be_new`, a folder that does not exist yet reads as an empty mirror. `for_refs` says
    that what is fetched is about to get refs in that store, and `optional` that callers go on
    without this mirror if it is unavailable.
    """

    def __init__(
        self,
        location: str,
        workspace: Callable[[], LocalStore] | None = None,
        *,
        may_be_new: bool = False,
        claim_timeout: float = 30.0,
        for_refs: bool = False,
        optional: bool = False,
        signer: Callable[[], Sign | None] = lambda: None,
        trust: Trust | None = None,
    ) -> None:
        self.location = location
        self.index = Index(location, may_be_new=may_be_new, optional=optional)
        self._workspace, self._claim_timeout = workspace, claim_timeout
        self._for_refs, self._signer, self._trust = for_refs, signer, trust

    def close(self) -> None:
        return None

    # Reading

    @property
    def is_remote(self) -> bool:
        return not self.index.backend.folder or self._is_fetched(self.index.head(for_reading=True))

    def _is_fetched(self, head: Generation) -> bool:
        """Under trust a folder's files are copied too, as a writer could change a mapped one."""
        return not self.index.backend.folder or head.is_packed or self._trust is not None

    def open(self, address: Address, *, touch: bool = False) -> OpenArtifact:
        found: RefRecord | None = None

        def attempt(head: Generation) -> OpenArtifact:
            nonlocal found
            found = None  # so that a damaged index is not taken for a damaged ref
            if (found := self.index.ref(head, address)) is None:
                raise Miss(f"there is no ref {address}")
            if not self._trust:
                return self._open(head, found.id, found)
            self._trust.admit(found.ref(address), found.attestation)
            opened = self._open(head, found.id, found)
            if opened.manifest.size <= _CHECKED_AT_ONCE and not self._for_refs:
                opened.locate(opened.manifest.members)
            return opened

        try:
            opened = self.index.reading(attempt)
            opened.provenance = (
                found.attestation.provenance.encode(errors="replace") if found else b""
            )
            return opened
        except Corrupt as error:
            if found is None:
                raise
            raise Miss(
                f"{address} is damaged: {error.reason}", found.ref(address), advice=error.advice
            ) from None

    def open_id(self, id: ObjectId, *, again: bool = False) -> OpenArtifact:
        def attempt(head: Generation) -> OpenArtifact:
            head = self.index.holding(head, id)
            record = self.index.object(head, id)
            if not record or not record.is_manifest:
                raise Miss(f"there is no artifact {short(id)}")
            return self._open(head, id, None)

        try:
            return self.index.reading(attempt)
        except Corrupt as error:
            raise Miss(
                f"cannot open {short(id)}: {error.reason}", gone=True, advice=error.advice
            ) from None

    def _open(self, head: Generation, id: ObjectId, ref: RefRecord | None) -> OpenArtifact:
        index = self.index
        if not self._is_fetched(head):
            manifest = index.manifest(head, id, ref)
            return MappedArtifact(self, index, head, manifest, lambda: self.open_id(id))
        assert self._workspace
        store = self._workspace()
        manifest = store.objects.manifest_if_any(id) or index.manifest(head, id, ref)
        return FetchedArtifact(self, index, head, manifest, store, for_refs=self._for_refs)

    def ref(self, address: Address) -> Ref | None:
        return self.index.reading(lambda head: self.index.current(head, address))

    def is_whole(self, ref: Ref) -> bool:
        try:
            if self._trust:
                self.open(ref.address).close()
            elif self._workspace:  # an earlier download may have found a member damaged
                self.open_id(ref.id).close()
        except Miss:
            return False
        return has_members(self.index, ref.id)

    def refs(self, prefix: str = "", *, exact: bool = False) -> Iterator[Ref]:
        return (ref for _, ref, _ in self.index.listed(prefix + "\0" if exact else prefix))

    def news(self, name: str, since: object = None) -> tuple[list[Ref], object]:
        """The bookmark is the leaves that held the name's refs. A commit replaces only a few."""
        index, prefix = self.index, name + "\0"
        old = since if isinstance(since, frozenset) else frozenset()

        def changed(head: Generation) -> tuple[list[Ref], object]:
            leaves = index.trees.leaves(head.refs, prefix)
            records = () if leaves == old else index.records(head, prefix, seen=set(old))
            return [index.as_ref(head, *each) for each in records], leaves

        try:
            return index.consistently(changed, for_reading=True)
        except LostNode:
            return list(self.refs(name, exact=True)), None

    def versions(self, prefix: str = "", key: str | None = None) -> Iterator[Version]:
        """An overwritten version whose files prune has condemned has that as its `damage`."""
        for head, ref, record in self.index.listed(f"{prefix}\0{key}" if key else prefix):
            yield Version(ref, self._whole(head, record.attestation), True)
            for id, size, created, replaced, attestation in record.older:
                has = self.index.reading(partial(self.index.object, id=id), head)
                damage = None if has else "pruned"
                old = Ref(ref.name, ref.key, id, size, created, replaced, False, damage, ref.text)
                yield Version(old, self._whole(head, attestation), False)

    def _whole(self, head: Generation, attestation: Attestation) -> Attestation:
        """Read a provenance that is kept apart, unless it is lost."""

        def read(head: Generation) -> bytes:
            record = self.index.existing(head, attestation.apart)
            return self.index.read(attestation.apart, record, _LONGEST_PROVENANCE)

        with suppress(Corrupt, UnicodeDecodeError):
            if attestation.apart:
                text = self.index.reading(read, head).decode("ascii")
                return attestation._replace(provenance=text, apart="")
        return attestation

    def manifest(self, id: ObjectId) -> Manifest:
        return self.index.reading(lambda head: self.index.manifest(head, id))

    def ids(self, prefix: str) -> list[ObjectId]:
        def listed(head: Generation) -> list[ObjectId]:
            items = head.items(self.index.trees, "objects", prefix)
            return [
                ObjectId(id) for id, value in items if ObjectRecord.parse(value, id).is_manifest
            ]

        return self.index.reading(listed)

    # Writing

    def require_writable(self, action: str) -> None:
        return None  # only an attempt to write can tell

    def commit(self, changes: Sequence[Change], supply: Supply) -> Transfer:
        from .chunks import nearby
        from .write import commit as write

        memos = nearby.Memos(self._workspace) if self._workspace else None
        done = write.commit(self.index, changes, supply, memos, self._trust)
        if done.objects:
            self._keep_reserve()
        if self._trust and done.refs:  # what we have written, we have seen
            with suppress(Error):
                head = self.index.head()
                for address in (change.address for change in changes if change.sign):
                    if record := self.index.ref(head, address):
                        self._trust.admits(record.ref(address), record.attestation)
        return done

    def _keep_reserve(self) -> None:
        if (root := self.index.backend.folder) and reserve.is_getting_full(root):
            reserve.fill(root)

    def open_committed(self, manifest: Manifest) -> OpenArtifact:
        return self.open_id(manifest.id)

    def build_lock(self, address: Address, timeout: float | None) -> AbstractContextManager[None]:
        from .write import build_lock

        def is_built() -> bool:
            with suppress(Miss):
                self.open(address).close()
                return True
            return False

        self.index.create()
        return build_lock.held(self.index.backend, address, is_built, self._claim_timeout, timeout)

    # History and pins

    def history(self, address: Address) -> list[Ref]:
        refs = [each.ref for each in log_of(self, *address.identity) if not each.ref.damage]
        if not refs:
            raise Miss(f"there is no ref {address}")
        return refs

    def rollback(self, address: Address) -> OpenArtifact:
        from ..core.publisher import supply_from

        self.require_writable(f"roll back {address}")
        versions = list(self.versions(*address.identity))
        if not versions:
            raise Miss(f"there is no ref {address}")
        if len(versions) < 2 or versions[1].ref.damage:
            raise Miss(f"{address} has no earlier version; gc keeps them for keep_history")
        (current, *_), (older, attestation, _), *_ = versions
        if why := self._trust and self._trust.objection(older, attestation):
            raise Miss(f"the version before {address} is not trusted: {why}")
        opened = self.open_id(older.id)
        change = Change(address, opened.manifest, expect=current.id, attestation=attestation)
        self.commit([change._replace(sign=self._signer())], supply_from([opened]))
        return opened

    def set_pinned(self, address: Address, pinned: bool) -> None:
        """Pin the current version, or unpin every version."""
        self.require_writable(f"{'pin' if pinned else 'unpin'} {address}")
        ref, pins = self.ref(address), list(self.refs(pins_of(*address.identity)))
        if not ref and (pinned or not pins):
            raise Miss(f"there is no ref {address} in {self.location}")
        if ref and pinned:
            self.pin_versions([(ref.name, ref.key, ref.id)], BY_NAME)
        elif pins:
            self.commit([Change(pin.address, None) for pin in pins], Supply())

    def pin_versions(self, wanted: Sequence[tuple[str, str, ObjectId]], holder: str) -> None:
        """Pin all these versions, each given by its name, key and id, or none of them."""

        def gone(*_: object) -> NoReturn:
            raise Miss(f"nothing was pinned, as {self.location} has lost a member of one of them")

        changes = []
        for name, key, id in wanted:
            try:
                manifest = self.manifest(id)
            except Corrupt:
                raise Miss(
                    f"nothing was pinned: {self.location} lacks {short(id)} of {label(name, key)}",
                    advice="push it first",
                ) from None
            version = version_in(self, name, key, id)
            text = version.ref.text if version else NO_DESCRIPTION
            attestation = version.attestation if version else NOTHING
            address = pin_address(name, key, id, holder, text)
            changes.append(Change(address, manifest, attestation=attestation))
        self.commit(changes, Supply(gone))

    # Maintenance

    def collect(self, policy: Policy, *, dry_run: bool) -> GcReport:
        """`keep_history` is the grace time too."""
        from .upkeep.expiry import drop_superseded, evict
        from .upkeep.prune import Keeping, prune

        if not dry_run:
            self.require_writable("collect garbage")
        removals, has_room = [drop_superseded(self.index, policy, dry_run=dry_run)], True
        if policy.max_size is not None or policy.older_than is not None:
            removal, has_room = evict(self.index, policy, dry_run=dry_run)
            removals.append(removal)
        without = {each for removal in removals for each in removal.identities} if dry_run else ()
        keeping = Keeping(policy.keep_history * has_room, without)
        evicted = [each for removal in removals for each in removal.evicted()]
        report = prune(self.index, policy.keep_history, keeping, dry_run=dry_run)
        if not dry_run:
            self._keep_reserve()
        return replace(report, evicted=evicted)

    def verify(self, *, repair: bool) -> VerifyReport:
        from .upkeep.verify import verify

        if repair:
            self.require_writable("repair")
        return verify(self.location, repair=repair)

    def findings(self) -> list[Finding]:
        from ..core.doctor import check_mirror

        return [check_mirror(self)]
