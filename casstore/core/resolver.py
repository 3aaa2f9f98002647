"""The places that one `Store` looks in, in order, and the places it writes to."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from ..errors import REPAIR, SPELLING, Corrupt, Miss, ReadOnly, Unavailable
from ..events import log

if TYPE_CHECKING:
    from ..local.store import LocalStore
    from ..model.ids import ObjectId
    from ..model.manifest import Entry
    from ..model.refs import Address, Ref
    from .repository import OpenArtifact, Repository, Shared


@dataclass(frozen=True)
class Resolver:
    root: str
    own: LocalStore | None
    """Holds this user's refs. None if the root is shared, or is absent and read-only."""
    shared: Shared | None
    """Holds the refs instead, when the root is on a network filesystem."""
    mirrors: Sequence[Repository]
    push_to: Shared | None
    workspace: Callable[[], LocalStore]
    """A writable store for staging, downloads and views: `own`, or a scratch one."""
    readonly: bool
    rehash: bool
    build_if_unavailable: bool
    reopen: tuple[Callable[..., Any], tuple[Any, ...]]
    """What an unpickled artifact calls, with its id and address appended to the arguments."""

    @property
    def home(self) -> Repository | None:
        return self.own or self.shared

    @property
    def repositories(self) -> list[Repository]:
        return [self.home, *self.mirrors] if self.home else [*self.mirrors]

    def alone(self) -> Resolver:
        return replace(self, mirrors=(), push_to=None)

    def only(self, mirror: Shared) -> Resolver:
        return replace(self.alone(), own=None, shared=mirror)

    def memo_store(self) -> LocalStore | None:
        """Where the hashes of source files are remembered."""
        return self.workspace() if self.shared and not self.readonly else self.own

    def require_writable(self, action: str) -> None:
        if self.own:
            self.own.require_writable(action)
        elif self.readonly:
            raise ReadOnly(f"cannot {action}: {self.root} was opened with {SPELLING['readonly']}")

    def open(self, address: Address, *, touch: bool = False) -> OpenArtifact:
        """The first whole artifact. An unreachable mirror is `Unavailable`, never a `Miss`."""
        if self.own and not self.mirrors:
            return self.own.open(address, touch=touch)
        return self._first(lambda each: each.open(address, touch=touch), f"ref {address}")

    def open_id(self, id: ObjectId) -> OpenArtifact:
        return self._first(lambda each: each.open_id(id), f"artifact {id}")

    def find(
        self, address: Address, *, touch: bool = False, tolerant: bool = False
    ) -> OpenArtifact | Miss:
        """For a writer: what is there, or why nothing counts as being there."""

        if self.own and not self.mirrors and not self.rehash:
            try:
                return self.own.open(address, touch=touch)
            except Miss as miss:
                return miss.with_traceback(None)

        def whole(repository: Repository) -> OpenArtifact:
            opened = repository.open(address, touch=touch)
            if self.rehash:
                _require_intact(opened, address)
            return opened

        try:
            return self._first(whole, f"ref {address}", tolerant or self.build_if_unavailable)
        except Miss as miss:
            return miss.with_traceback(None)

    def refs(self, prefix: str, *, exact: bool = False) -> Iterator[Ref]:
        """By name. Where several repositories have a ref, the first one's shows."""
        listings = [each.refs(prefix, exact=exact) for each in self.repositories]
        if len(listings) == 1:
            yield from listings[0]
            return
        import heapq

        last = None
        for ref in heapq.merge(*listings, key=lambda ref: (ref.name, ref.key)):
            if (ref.name, ref.key) != last:
                last = ref.name, ref.key
                yield ref

    def copies(self, opened: OpenArtifact) -> Iterator[OpenArtifact]:
        """The same artifact in the other repositories, for when a member is damaged."""
        for repository in self.repositories:
            if repository.location != opened.repository.location:
                try:
                    yield repository.open_id(opened.manifest.id)
                except (Miss, Unavailable, Corrupt):
                    continue

    def _first(
        self, attempt: Callable[[Repository], OpenArtifact], what: str, tolerant: bool = False
    ) -> OpenArtifact:
        home = self.home
        misses: list[tuple[Repository, Miss]] = []
        unreachable: list[Unavailable | Corrupt] = []
        found = None
        for repository in self.repositories:
            try:
                found = attempt(repository)
                lost = next((miss.broken for where, miss in misses if where is home), None)
                if not lost or lost.id == found.manifest.id or repository is self.push_to:
                    break
                found.close()  # another version cannot stand in for our damaged one
                found = None
            except Miss as miss:
                misses.append((repository, miss.with_traceback(None)))
            except (Unavailable, Corrupt) as error:
                if repository is home:
                    raise
                unreachable.append(error)
        if unreachable and not (found or tolerant):
            raise type(unreachable[0])(
                f"{unreachable[0]}; that mirror may hold the {what}",
                advice=f"try again, or go on without it with {SPELLING['if_unavailable']}",
            )
        for problem in unreachable:
            log().warning("going on without a mirror: %s", problem)
        if found:
            return found
        ours = next((miss for where, miss in misses if where is home), Miss(f"there is no {what}"))
        elsewhere = [
            f"in {where.location}, {miss}"
            for where, miss in misses
            if where is not home and (miss.broken or miss.gone)
        ]
        combined = Miss(
            "; ".join([ours.reason, *elsewhere]), ours.broken, ours.gone, advice=ours.advice
        )
        combined.elsewhere = "; ".join(elsewhere)
        raise combined


def rehash(entries: Sequence[Entry], paths: Sequence[str]) -> None:
    from ..local.hashing import hash_file

    for entry, path in zip(entries, paths, strict=True):
        if hash_file(path)[0] != entry.id:
            raise Corrupt(
                f"the member {entry.name!r} does not match its hash ({path})", advice=REPAIR
            )


def _require_intact(opened: OpenArtifact, address: Address) -> None:
    members = opened.manifest.members
    try:
        rehash(members, opened.locate(members))
    except Corrupt as error:
        opened.close()
        refs = opened.repository.refs(address.name, exact=True)
        same = (ref for ref in refs if (ref.key, ref.id) == (address.key, opened.manifest.id))
        raise Miss(
            f"{address} is damaged: {error.reason}", next(same, None), advice=error.advice
        ) from None
