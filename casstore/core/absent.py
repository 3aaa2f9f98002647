"""A read-only `Store` whose root does not exist gets this as its home, and reads its mirrors."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, NoReturn

from ..errors import Miss, ReadOnly, opened_readonly, store_is_gone
from ..model.ids import ObjectId, short
from ..model.refs import Address, Ref, Version

if TYPE_CHECKING:
    from ..model.reports import Finding


class Absent:
    """This repository has no refs, and refuses every write."""

    is_remote = False

    def __init__(self, root: str) -> None:
        self.location = root

    def open(self, address: Address, *_: object, **__: object) -> NoReturn:
        raise Miss(f"there is no ref {address}")

    history = rollback = set_pinned = open

    def open_id(self, id: ObjectId, *, again: bool = False) -> NoReturn:
        raise Miss(f"there is no artifact {short(id)}")

    def refs(self, prefix: str = "", *, exact: bool = False) -> Iterator[Ref]:
        return iter(())

    def news(self, name: str, since: object = None) -> tuple[list[Ref], None]:
        return [], None

    def versions(self, prefix: str = "", key: str | None = None) -> Iterator[Version]:
        return iter(())

    def ids(self, prefix: str) -> list[ObjectId]:
        return []

    def ref(self, address: Address) -> None:
        return None

    def require_writable(self, action: str) -> NoReturn:
        raise opened_readonly(action, self.location)

    def _needs_a_store(self, *_: object, **__: object) -> NoReturn:
        raise ReadOnly(f"this needs a store, and there is none in {self.location}")

    is_whole = commit = open_committed = build_lock = collect = verify = _needs_a_store

    def findings(self) -> list[Finding]:
        from ..local.doctor import check_filesystem

        return [check_filesystem(self.location)]

    def close(self) -> None:
        return None


class Deleted(Absent):
    """This stands for a store that was deleted while it was open, and cannot be made again."""

    def require_writable(self, action: str) -> NoReturn:
        raise store_is_gone(self.location, advice="")
