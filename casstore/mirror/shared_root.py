"""A shared root is a folder mirror that serves as the home of `Store`s on several hosts."""

import os
from collections.abc import Callable
from functools import partial

from ..config.settings import Settings
from ..core.resolver import signer_for, trust_for
from ..errors import Unsupported, opened_readonly
from ..local import layout
from ..local.repository import LocalRepository
from ..local.store import LocalStore
from ..model.formatfile import FORMAT_FILE
from ..model.policy import Policy
from ..model.reports import Finding, GcReport, VerifyReport
from ..posix import filesystems
from .index import reserve
from .repository import MirrorRepository


class SharedRoot(MirrorRepository):
    """This home also looks after the scratch store, in which this host stages and locks."""

    def __init__(self, settings: Settings, scratch: Callable[[], LocalStore]) -> None:
        root = settings.root
        super().__init__(
            root,
            scratch,
            may_be_new=True,
            claim_timeout=settings.claim_timeout,
            signer=partial(signer_for, settings.sign_with),
            trust=trust_for(settings, scratch),
        )
        self._scratch, self._readonly = scratch, settings.readonly
        if (
            not settings.readonly
            and not os.path.lexists(f"{root}/{FORMAT_FILE}")
            and not layout.apparent_kind(root)
        ):
            self.index.create()

    def require_writable(self, action: str) -> None:
        if self._readonly:
            raise opened_readonly(action, self.location)

    def _keep_reserve(self) -> None:
        reserve.fill(self.location)  # always, as a home folder's quota does not show as free space

    def collect(self, policy: Policy, *, dry_run: bool) -> GcReport:
        layout.require_present(self.location)
        if policy.older_code:
            raise Unsupported(
                "a shared root records no use, so it cannot tell which code is the older",
                advice="evict by age or by size",
            )
        pruned = super().collect(policy, dry_run=dry_run)
        return pruned + LocalRepository(self._scratch()).collect(Policy(0), dry_run=dry_run)

    def verify(self, *, repair: bool) -> VerifyReport:
        layout.require_present(self.location)
        return super().verify(repair=repair)

    def findings(self) -> list[Finding]:
        from ..local.doctor import check_store

        kind = filesystems.type_of(self.location)
        detail = f"{self.location} is on {kind}, used as a folder shared between hosts"
        scratch = [] if self._readonly else check_store(self._scratch())
        return [Finding("filesystem", True, detail), *scratch, *super().findings()]
