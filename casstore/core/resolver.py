"""A resolver holds the repositories behind one `Store`, and asks them in order."""

from __future__ import annotations

import heapq
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any

from ..config.settings import Settings
from ..errors import SPELLING, Corrupt, Miss, Unavailable
from ..events import log
from ..local.store import LocalStore
from ..model.ids import ObjectId, short
from ..model.refs import Address, Ref, Sign
from .repository import OpenArtifact, Readable, Repository, open_checked

if TYPE_CHECKING:
    from .trust import Trust


def trust_for(settings: Settings, workspace: Callable[[], LocalStore]) -> Trust | None:
    if not settings.trust:
        return None
    from .trust import Trust

    return Trust(settings.trust, workspace)


def signer_for(key: str | None) -> Sign | None:
    if not key:
        return None
    from ..signatures.keys import signer

    return signer(key)


@dataclass(frozen=True)
class Resolver:
    home: Repository
    """The home is the repository in the root. It is asked first and gets every write."""
    mirrors: Sequence[Readable]
    push_to: Repository | None
    """This is one of the mirrors, and gets every publish too."""
    workspace: Callable[[], LocalStore]
    """This returns the store for staging, downloads and views: the home, or a scratch one."""
    memos: Callable[[], LocalStore | None]
    """This returns the store that remembers the hashes of source files, if there is one."""
    shared: bool
    """This says whether several hosts use the root."""
    readonly: bool
    rehash: bool
    build_if_unavailable: bool
    reopen: tuple[Callable[..., Any], tuple[Any, ...]]
    """Unpickling an artifact calls this function, with its id and address after these arguments."""
    settings: Settings
    default: Callable[[], Resolver | None]
    """This opens the default store to read it, or returns None if that is this one."""

    @property
    def root(self) -> str:
        return self.home.location

    @property
    def repositories(self) -> list[Readable]:
        return [self.home, *self.mirrors]

    @property
    def checks_whole(self) -> bool:
        """A range is checked only against a list of chunks, which no signature or lock covers."""
        return bool(self.rehash or self.settings.trust or self.settings.lock)

    def is_checked(self, repository: Readable) -> bool:
        """Say whether a repository's refs need signatures. A store on one's own disk needs none."""
        return bool(self.settings.trust) and (self.shared or repository.location != self.root)

    def signer(self) -> Sign | None:
        return signer_for(self.settings.sign_with)

    def writes_to(self, folder: str) -> bool:
        """Say whether a folder is one that publishing changes, and so is no part of a source."""
        ours = [each.location for each in (self.home, self.push_to) if each]
        ours += [scratch.root] if (scratch := self.memos()) else []
        return any(os.path.isdir(place) and os.path.samefile(folder, place) for place in ours)

    def alone(self, home: Repository | None = None) -> Resolver:
        """Return a resolver that knows no mirrors, and has this home or another."""
        return replace(self, home=home or self.home, mirrors=(), push_to=None)

    def open(self, address: Address, *, touch: bool = False) -> OpenArtifact:
        """Open the first whole artifact. An unreachable mirror is `Unavailable`, not a `Miss`."""
        return self._first(lambda each: each.open(address, touch=touch), address)

    def open_id(self, id: ObjectId, *, again: bool = False) -> OpenArtifact:
        return self._first(lambda each: each.open_id(id, again=again), id)

    def find(
        self, address: Address, *, touch: bool = False, tolerant: bool = False
    ) -> OpenArtifact | Miss:
        """Open the artifact that a writer may rely on, or return the `Miss` that says why not.

        With `tolerant`, an unreachable mirror counts as empty.
        """

        def whole(repository: Readable) -> OpenArtifact:
            return open_checked(repository, address, touch=touch, rehash=self.rehash)

        try:
            return self._first(whole, address, tolerant or self.build_if_unavailable)
        except Miss as miss:
            return miss.with_traceback(None)

    def refs(self, prefix: str, *, exact: bool = False) -> Iterator[Ref]:
        """Yield the refs by name. Where several repositories have one, the first one's shows."""

        def order(ref: Ref) -> tuple[str, str]:
            return ref.name, ref.key

        listings = [each.refs(prefix, exact=exact) for each in self.repositories]
        if not self.mirrors:
            return listings[0]
        return (next(same) for _, same in groupby(heapq.merge(*listings, key=order), order))

    def copies(self, opened: OpenArtifact) -> Iterator[OpenArtifact]:
        """Yield the same artifact in the other repositories, for when a member is damaged."""
        for repository in self.repositories:
            if repository.location != opened.repository.location:
                with suppress(Miss, Unavailable, Corrupt):
                    yield repository.open_id(opened.manifest.id)

    def _first(
        self,
        attempt: Callable[[Readable], OpenArtifact],
        wanted: Address | ObjectId,
        tolerant: bool = False,
    ) -> OpenArtifact:
        try:
            return attempt(self.home)
        except Miss as miss:
            if not self.mirrors:
                raise
            ours = miss.with_traceback(None)
        found, elsewhere, is_untrusted = None, [], ours.is_untrusted
        unreachable: list[Unavailable | Corrupt] = []
        for mirror in self.mirrors:
            try:
                opened = attempt(mirror)
            except Miss as miss:
                is_untrusted |= miss.is_untrusted
                if miss.broken or miss.gone:
                    elsewhere.append(f"in {mirror.location}, {miss}")
            except (Unavailable, Corrupt) as error:
                unreachable.append(error)
            else:
                # Where our ref is damaged, a mirror with another version may be out of date. Only
                # the mirror that we push to is known not to be.
                if (
                    not ours.broken
                    or ours.broken.id == opened.manifest.id
                    or mirror is self.push_to
                ):
                    found = opened
                    break
                opened.close()
        if unreachable and not (found or tolerant):
            what = f"ref {wanted}" if isinstance(wanted, Address) else f"artifact {short(wanted)}"
            raise type(unreachable[0])(
                f"{unreachable[0]}; that mirror may hold the {what}",
                advice=f"try again, or go on without it with {SPELLING['if_unavailable']}",
            )
        for problem in unreachable:
            log.warning("going on without a mirror: %s", problem)
        if found:
            return found
        reason = "; ".join([ours.reason, *elsewhere])
        combined = Miss(reason, ours.broken, ours.gone, advice=ours.advice)
        combined.elsewhere, combined.is_untrusted = "; ".join(elsewhere), is_untrusted
        raise combined
