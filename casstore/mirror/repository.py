"""This makes a mirror a `Repository`. What only writers need is imported when it is used."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, suppress
from typing import NoReturn

from ..core.repository import OpenArtifact
from ..errors import Corrupt, Miss, Unsupported
from ..local.store import LocalStore
from ..local.supply import Supply
from ..model.ids import ObjectId, short
from ..model.manifest import Manifest
from ..model.policy import Policy
from ..model.refs import Address, Change, Ref
from ..model.reports import Finding, GcReport, Transfer, VerifyReport
from .index import Index
from .index.generation import Generation
from .index.records import RefRecord
from .places import ObjectRecord
from .read import MappedArtifact, has_members
from .remote import FetchedArtifact


class MirrorRepository:
    """`workspace` returns the store that a remote mirror's members are fetched into.

    With `may_be_new`, a folder that does not exist yet reads as an empty mirror. `for_refs` says
    that what is fetched is about to get refs in that store.
    """

    def __init__(
        self,
        location: str,
        workspace: Callable[[], LocalStore] | None = None,
        *,
        may_be_new: bool = False,
        claim_timeout: float = 30.0,
        for_refs: bool = False,
    ) -> None:
        self.location = location
        self.index = Index(location, may_be_new=may_be_new)
        self._workspace, self._claim_timeout = workspace, claim_timeout
        self._for_refs = for_refs

    def close(self) -> None:
        return None

    # Reading

    @property
    def is_remote(self) -> bool:
        return not self.index.backend.folder or self.index.head().is_packed

    def open(self, address: Address, *, touch: bool = False) -> OpenArtifact:
        found: RefRecord | None = None

        def attempt(head: Generation) -> OpenArtifact:
            nonlocal found
            found = None  # so that a damaged index is not taken for a damaged ref
            if (found := self.index.ref(head, address)) is None:
                raise Miss(f"there is no ref {address}")
            return self._open(head, found.id, found)

        try:
            return self.index.consistently(attempt)
        except Corrupt as error:
            if found is None:
                raise
            raise Miss(
                f"{address} is damaged: {error.reason}", found.ref(address), advice=error.advice
            ) from None

    def open_id(self, id: ObjectId) -> OpenArtifact:
        def attempt(head: Generation) -> OpenArtifact:
            record = self.index.object(head, id)
            if not record or not record.is_manifest:
                raise Miss(f"there is no artifact {short(id)}")
            return self._open(head, id, None)

        try:
            return self.index.consistently(attempt)
        except Corrupt as error:
            raise Miss(
                f"cannot open {short(id)}: {error.reason}", gone=True, advice=error.advice
            ) from None

    def _open(self, head: Generation, id: ObjectId, ref: RefRecord | None) -> OpenArtifact:
        index = self.index
        if index.backend.folder and not head.is_packed:
            manifest = index.manifest(head, id, ref)
            return MappedArtifact(self, index, head, manifest, lambda: self.open_id(id))
        assert self._workspace
        store = self._workspace()
        manifest = store.objects.manifest_if_any(id) or index.manifest(head, id, ref)
        return FetchedArtifact(self, index, head, manifest, store, for_refs=self._for_refs)

    def ref(self, address: Address) -> Ref | None:
        return self.index.consistently(lambda head: self.index.current(head, address))

    def is_whole(self, ref: Ref) -> bool:
        try:
            if self._workspace:  # an earlier download may have found a member damaged
                self.open_id(ref.id).close()
        except Miss:
            return False
        return has_members(self.index, ref.id)

    def refs(self, prefix: str = "", *, exact: bool = False) -> Iterator[Ref]:
        return self.index.refs(prefix + "\0" if exact else prefix)

    def ids(self, prefix: str) -> list[ObjectId]:
        def listed(head: Generation) -> list[ObjectId]:
            items = self.index.trees.items(head.objects, prefix)
            return [
                ObjectId(id) for id, value in items if ObjectRecord.parse(value, id).is_manifest
            ]

        return self.index.consistently(listed)

    # Writing

    def require_writable(self, action: str) -> None:
        return None  # only an attempt to write can tell

    def commit(self, changes: Sequence[Change], supply: Supply) -> Transfer:
        from . import nearby, write

        memos = nearby.Memos(self._workspace) if self._workspace else None
        return write.commit(self.index, changes, supply, memos)

    def open_committed(self, manifest: Manifest) -> OpenArtifact:
        return self.open_id(manifest.id)

    def build_lock(self, address: Address, timeout: float | None) -> AbstractContextManager[None]:
        from . import build_lock

        def is_built() -> bool:
            with suppress(Miss):
                self.open(address).close()
                return True
            return False

        self.index.create()
        return build_lock.held(self.index.backend, address, is_built, self._claim_timeout, timeout)

    def history(self, address: Address) -> NoReturn:
        raise self._not_offered("history")

    def rollback(self, address: Address) -> NoReturn:
        raise self._not_offered("rollback")

    def set_pinned(self, address: Address, pinned: bool) -> NoReturn:
        raise self._not_offered("pin" if pinned else "unpin")

    def _not_offered(self, feature: str) -> Unsupported:
        return Unsupported(
            f"{feature} is not offered by {self.location}, a root shared between hosts, which "
            "keeps no history, pins or last use",
            advice="use a store on a local disk, with push_to",
        )

    # Maintenance

    def collect(self, policy: Policy, *, dry_run: bool) -> GcReport:
        from .prune import prune

        if policy.max_size is not None or policy.older_than is not None:
            raise self._not_offered("gc with max_size or older_than")
        if not dry_run:
            self.require_writable("collect garbage")
        return prune(self.index, policy.keep_history, dry_run=dry_run)

    def verify(self, *, repair: bool) -> VerifyReport:
        from .verify import verify

        if repair:
            self.require_writable("repair")
        return verify(Index(self.location), repair=repair)  # a new index has nothing cached

    def findings(self) -> list[Finding]:
        from ..core.doctor import check_mirror

        return [check_mirror(self)]
