"""Lists batches. Most functions have none, so this imports nothing heavy."""

from collections.abc import Callable, Iterable

from ...core.repository import Readable
from ...core.resolver import Resolver
from ...errors import Unavailable
from ...model.records import is_pin
from ...model.refs import Ref

Bookmarks = dict[tuple[str, str], object]
"""This says how far the batches of each name have been listed, in each location."""


def batches(resolver: Resolver, names: Iterable[str], *, exact: bool = True) -> list[Ref]:
    """Return the batches of these names, in the order in which they were first committed."""
    return _merged(resolver, names, lambda repository, name: repository.refs(name, exact=exact))


def new_batches(resolver: Resolver, names: Iterable[str], bookmarks: Bookmarks) -> list[Ref]:
    """Like `batches`, but leave out most that are older than the bookmarks, and move those on.

    A map asks after each task, so a whole listing would cost it the square of its length.
    """

    def news(repository: Readable, name: str) -> list[Ref]:
        place = repository.location, name
        refs, bookmarks[place] = repository.news(name, bookmarks.get(place))
        return refs

    return _merged(resolver, names, news)


def in_order(refs: Iterable[Ref]) -> list[Ref]:
    return sorted(refs, key=lambda ref: (ref.created, ref.key))


def _merged(
    resolver: Resolver, names: Iterable[str], listed: Callable[[Readable, str], Iterable[Ref]]
) -> list[Ref]:
    found: dict[tuple[str, str], Ref] = {}
    for name in names:
        for repository in resolver.repositories:
            try:
                for ref in listed(repository, name):
                    if is_pin(ref.name):
                        continue
                    if ref.created < found.setdefault(ref.address.identity, ref).created:
                        found[ref.address.identity] = ref
            except Unavailable:
                if not resolver.build_if_unavailable:
                    raise
    return in_order(found.values())
