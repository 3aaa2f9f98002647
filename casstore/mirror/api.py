"""`Mirror` looks after a mirror, or writes to it from a cluster, without a store."""

from __future__ import annotations

import os
import shutil
import time
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from ..config.locations import is_url, location, lock_or_name
from ..config.settings import authorship
from ..core.repository import commit
from ..core.resolver import signer_for
from ..core.versions import log_of
from ..deps.world.tap import muted
from ..errors import InvalidInput, Miss, storage_errors
from ..local.staging import Supply
from ..model.names import Glob, check_prefix
from ..model.records import RefKind, listed, owner_of
from ..model.refs import Address, Change, Ref
from ..model.reports import GcReport, Transfer, Usage, VerifyReport
from ..model.units import Age, parse_age
from ..posix.interrupts import uninterrupted_items, uninterrupted_methods
from ..public import public
from .index import Index
from .repository import MirrorRepository

if TYPE_CHECKING:  # only a writer pays for importing it
    from ..core.describe import Description
    from .upload import Upload

Place = str | os.PathLike[str]


def _frozen(description: object) -> Description:
    from ..core.describe import freeze

    return freeze(description)


@public
@uninterrupted_methods
class Mirror:
    """A mirror is a folder, an `s3://`, `gs://` or `az://` URL, or for reading, `http(s)://`.

    `sign_with` and `provenance` are as for a `Store`, and apply to uploads.
    """

    def __init__(
        self, url: Place, *, sign_with: Place | None = None, provenance: bool | None = None
    ) -> None:
        self.url = location(url)
        self._authorship = location(sign_with) if sign_with else sign_with, provenance
        self._repository = MirrorRepository(self.url)

    def __repr__(self) -> str:
        return f"Mirror({self.url!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Mirror, (self.url,), {"_authorship": self._authorship}

    def create(self, packed: bool | None = None) -> Self:
        """Make an empty mirror, to choose its layout. If it exists so, nothing changes.

        By default it is packed in a bucket and plain in a folder, as a first push makes it.
        """
        from .upkeep.upgrade import create

        with storage_errors(f"create {self.url}"):
            create(Index(self.url, may_be_new=True), packed)
        return self

    def upgrade(self, packed: bool | None = None) -> Transfer:
        """Give a mirror the layout of `create`, in place. If it is stopped, call it again."""
        from .upkeep.upgrade import upgrade

        with storage_errors(f"upgrade {self.url}"):
            return upgrade(self._repository.index, packed)

    def refs(self, prefix: str = "") -> list[Ref]:
        return list(self.iter_refs(prefix))

    def iter_refs(self, prefix: str = "", *, exact: bool = False) -> Iterator[Ref]:
        """Yield what `refs` lists, in constant memory. With `exact`, `prefix` is the whole name."""
        check_prefix(prefix)
        with storage_errors(f"read {self.url}"):
            yield from uninterrupted_items(
                listed(self._repository.refs(prefix, exact=exact), prefix)
            )

    def _address(self, name: str, description: object) -> Address:
        return _frozen(description).address_in([self._repository], name)

    def remove(self, name: str, description: object = None) -> None:
        """Unpublish a ref. Its files stay until `prune`."""
        with storage_errors(f"write to {self.url}"):
            addresses = _frozen(description).addresses(name)
            from ..core.removal import going_with, orphans

            found = [*filter(self._repository.ref, addresses)] or addresses[:1]
            hidden = [each for address in found for each in going_with(self._repository, address)]
            hidden += orphans(self._repository, found)
            changes = [Change(each, None) for each in (*found, *hidden)]
            commit(self._repository, changes, Supply())

    def expire(
        self, glob: str = "*", *, older_than: Age | None = None, dry_run: bool = False
    ) -> list[Ref]:
        """Unpublish, together, the refs whose names match and that are not pinned. Return them."""
        from .upkeep.expiry import Listed, remove

        pattern, age = Glob(glob), parse_age(0 if older_than is None else older_than)

        def choose(_: object, free: list[Listed], kept: object) -> list[tuple[Listed, str]]:
            old = [each for each in free if not age or time.time() - each.ref.created >= age]
            return [(each, "") for each in old if pattern.matches(owner_of(each.ref.name))]

        with storage_errors(f"write to {self.url}"):
            removal = remove(self._repository.index, pattern.prefix, choose, dry_run=dry_run)
        # A map speaks for its batches, but an interrupted one has left nothing else to report.
        names = {each.ref.name for each, _ in removal.refs}
        return [
            ref
            for (ref, _), _ in removal.refs
            if not RefKind.of(ref.name).is_hidden or owner_of(ref.name) not in names
        ]

    def history(self, name: str, description: object = None) -> list[Ref]:
        """List a ref's versions, newest first. One that was pruned has that as its `damage`."""
        with storage_errors(f"read {self.url}"):
            address = self._address(name, description)
            if versions := log_of(self._repository, *address.identity):
                return [version.ref for version in versions]
        raise Miss(f"there is no ref {address} in {self.url}")

    def pin(
        self, name: str | None = None, description: object = None, *, lock: Place | None = None
    ) -> None:
        """Keep a ref's current version, or those in a lock file, through overwrites and prunes."""
        from ..lockfiles.keeping import versions_in

        with storage_errors(f"write to {self.url}"):
            if path := lock_or_name(lock, name):
                self._repository.pin_versions(*versions_in(path))
            else:
                self._repository.set_pinned(self._address(str(name), description), True)

    def unpin(
        self, name: str | None = None, description: object = None, *, lock: Place | None = None
    ) -> None:
        """Release all of a ref's pinned versions, or those in a lock file."""
        from ..lockfiles.keeping import unpin_locked

        with storage_errors(f"write to {self.url}"):
            if path := lock_or_name(lock, name):
                unpin_locked(self._repository, path)
            else:
                self._repository.set_pinned(self._address(str(name), description), False)

    def usage(self, prefix: str = "") -> Usage:
        """Measure each name, before compression. Over HTTP, which cannot list, the total is 0."""
        from ..core.usage import usage

        check_prefix(prefix)
        repository, total = self._repository, 0
        with storage_errors(f"read {self.url}"):
            versions = list(repository.versions(prefix))
            if not self.url.startswith(("http://", "https://")):
                total = sum(file.size for file in repository.index.backend.list("objects"))
            free = 0 if is_url(self.url) else shutil.disk_usage(self.url).free
            return usage(versions, lambda ref: repository.manifest(ref.id), total, free)

    def upload(self, *, expires: Age = "24h") -> Upload:
        """Begin an artifact that workers write. The mirror is created if there is none."""
        from .upload import Upload
        from .write.commit import open_upload

        if (seconds := parse_age(expires)) > parse_age("1y"):
            raise InvalidInput(f"expires={expires!r} is over the limit of a year")
        sign_with, provenance = muted(authorship)(*self._authorship)
        signer_for(sign_with)  # a key that cannot sign must fail before the work
        with storage_errors(f"write to {self.url}"):
            token = open_upload(self._repository.index, seconds)
        return Upload(self.url, token, sign_with, provenance)

    def prune(self, *, grace: Age = "7d", dry_run: bool = False) -> GcReport:
        """Condemn what no ref needs, and delete what was condemned at least `grace` ago."""
        from .upkeep.prune import Keeping, prune

        with storage_errors(f"prune {self.url}"):
            return prune(self._repository.index, parse_age(grace), Keeping(), dry_run=dry_run)

    def verify(self, *, repair: bool = False) -> VerifyReport:
        """Rehash every object. `repair` removes damaged ones, which the next push replaces."""
        with storage_errors(f"verify {self.url}"):
            return self._repository.verify(repair=repair)
