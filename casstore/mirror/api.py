"""`Mirror` looks after a mirror, or writes to it from a cluster, without a store."""

from __future__ import annotations

import os
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any, Self

from ..config.locations import location
from ..core.repository import commit
from ..errors import InvalidInput, storage_errors
from ..local.supply import Supply
from ..model.names import check_prefix
from ..model.policy import Policy
from ..model.records import listed, record_of
from ..model.refs import Change, Ref
from ..model.reports import GcReport, Transfer, VerifyReport
from ..model.units import Age, parse_age
from ..posix.interrupts import uninterrupted_items, uninterrupted_methods
from ..public import public
from .index import Index
from .repository import MirrorRepository

if TYPE_CHECKING:  # only a writer pays for importing it
    from .upload import Upload


@public
@uninterrupted_methods
class Mirror:
    """A mirror is a folder, an `s3://bucket/prefix`, or, for reading only, an `http(s)://` URL."""

    def __init__(self, url: str | os.PathLike[str]) -> None:
        self.url = location(url)
        self._repository = MirrorRepository(self.url)

    def __repr__(self) -> str:
        return f"Mirror({self.url!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return Mirror, (self.url,)

    def create(self, packed: bool | None = None) -> Self:
        """Make a mirror that can send parts of objects, and which release 0.1.0 cannot use.

        By default it is packed in S3, and plain in a folder. If it exists so, nothing changes.
        """
        from .upgrade import create

        with storage_errors(f"create {self.url}"):
            create(Index(self.url, may_be_new=True), packed)
        return self

    def upgrade(self, packed: bool | None = None) -> Transfer:
        """Give a mirror the layout of `create`, in place. If it is stopped, call it again."""
        from .upgrade import upgrade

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

    def remove(self, name: str, description: object = None) -> None:
        """Unpublish a ref. Its files stay until `prune`."""
        from ..core.describe import freeze

        with storage_errors(f"write to {self.url}"):
            changes = [Change(address := freeze(description).address(name), None)]
            if (record := record_of(address)) and self._repository.ref(record):
                changes.append(Change(record, None))
            commit(self._repository, changes, Supply())

    def upload(self, *, expires: Age = "24h") -> Upload:
        """Begin an artifact that workers write. The mirror is created if there is none."""
        from .upload import Upload
        from .write import open_upload

        if (seconds := parse_age(expires)) > parse_age("1y"):
            raise InvalidInput(f"expires={expires!r} is over the limit of a year")
        with storage_errors(f"write to {self.url}"):
            return Upload(self.url, open_upload(self._repository.index, seconds))

    def prune(self, *, grace: Age = "7d", dry_run: bool = False) -> GcReport:
        """Condemn what no ref needs, and delete what was condemned at least `grace` ago."""
        with storage_errors(f"prune {self.url}"):
            return self._repository.collect(Policy(parse_age(grace)), dry_run=dry_run)

    def verify(self, *, repair: bool = False) -> VerifyReport:
        """Rehash every object. `repair` removes damaged ones, which the next push replaces."""
        with storage_errors(f"verify {self.url}"):
            return self._repository.verify(repair=repair)
