"""Lists batches, and says which of them need be read. Most functions have none, so this is light.

A finished map has all the items of the batches that it was gathered from, and says that it
*supersedes* them. So a look-up reads a few batches, however many runs have gone before.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from ...errors import Unavailable
from ...model.calls import CallDescription, mark_of, refreshed_at, supersessions
from ...model.records import RefKind
from ...model.refs import Ref
from ..repository import Readable
from ..resolver import Resolver

T = TypeVar("T")

Bookmarks = dict[tuple[str, str], object]
"""How far the batches of each name have been listed, in each location."""


class Listing:
    """The batches that have been listed so far. Of a batch in several places, the first counts."""

    def __init__(self, refs: Iterable[Ref] = ()) -> None:
        self.refs: dict[str, Ref] = {}
        """By their marks."""
        self._supersessions: dict[str, list[str]] = {}
        self._superseded: Counter[str] = Counter()
        self.add(refs)

    def add(self, refs: Iterable[Ref]) -> None:
        must_count = False
        for ref in refs:
            known = self.refs.get(mark := mark_of(ref.key))
            if not known or ref.created < known.created:
                self.refs[mark] = ref
            must_count |= not known and _is_settled(ref)
        if must_count:
            self._supersessions = supersessions(self.refs.values())
            self._superseded = Counter(m for marks in self._supersessions.values() for m in marks)

    def current(self, among: Iterable[Ref] | None = None) -> list[Ref]:
        """Return those that no other supersedes, in the order in which their items count."""
        marks = self.refs if among is None else {mark_of(ref.key) for ref in among}
        return sorted((self.refs[mark] for mark in marks if not self._superseded[mark]), key=rank)

    def read(self, refs: list[Ref], read: Callable[[Ref], T | None]) -> Iterator[tuple[Ref, T]]:
        """Read these batches. For one that cannot be read, those that it supersedes stand in."""
        queue, released = list(refs), Counter[str]()
        for ref in queue:
            if (found := read(ref)) is not None:
                yield ref, found
                continue
            for mark in self._supersessions.get(mark_of(ref.key), ()):
                released[mark] += 1
                if released[mark] == self._superseded[mark] and mark in self.refs:
                    queue.append(self.refs[mark])


def rank(ref: Ref) -> float:
    """Where several batches have an item, the lowest rank wins, so that all jobs agree.

    That is the first to have been committed. A batch that stands in for others has their winners,
    and so comes before every batch that a worker has written. Before all these comes the latest
    refresh.
    """
    if refreshed := refreshed_at(ref):
        return -refreshed
    return ref.created / 1e12 if _is_settled(ref) else ref.created


def _is_settled(ref: Ref) -> bool:
    call = CallDescription.parse(ref.text)
    return call is not None and bool(call.supersedes or call.is_rest)


def batches(resolver: Resolver, name: str, *, exact: bool = True) -> list[Ref]:
    """Return the batches of a name, or under a prefix, from every repository."""
    return _merged(resolver, lambda repository: repository.refs(name, exact=exact))


def new_batches(resolver: Resolver, name: str, bookmarks: Bookmarks) -> list[Ref]:
    """Like `batches`, but leave out most that are older than the bookmarks, and move those on.

    A map asks after each task, so a whole listing would cost it the square of its length.
    """

    def news(repository: Readable) -> list[Ref]:
        place = repository.location, name
        refs, bookmarks[place] = repository.news(name, bookmarks.get(place))
        return refs

    return _merged(resolver, news)


def _merged(resolver: Resolver, listed: Callable[[Readable], Iterable[Ref]]) -> list[Ref]:
    found: list[Ref] = []
    for repository in resolver.repositories:
        try:
            found += (ref for ref in listed(repository) if RefKind.of(ref.name) is RefKind.BATCH)
        except Unavailable:
            if not resolver.build_if_unavailable:
                raise
    return found
