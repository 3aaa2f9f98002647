"""Why a look-up misses."""

import heapq
import html
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from typing import Any

from ..core.repository import OpenArtifact
from ..core.resolver import Resolver
from ..errors import Miss, Unavailable
from ..model.difference import Difference, compare, distance
from ..model.ids import short
from ..model.records import is_map
from ..model.refs import Address, Ref
from ..public import public
from .batches import single

_NEAREST = 3
_SHOWN = 6


@public
@dataclass(frozen=True)
class Neighbour:
    """A ref of the same name, and how its description differs from the one asked for."""

    ref: Ref
    location: str
    differences: tuple[Difference, ...]

    def __str__(self) -> str:
        more = len(self.differences) - _SHOWN
        return "; ".join(map(str, self.differences[:_SHOWN])) + (
            f"; {more} more" if more > 0 else ""
        )


@public
@dataclass(frozen=True)
class Explanation:
    """`str()` gives a line, and one more for each further neighbour and for all that is unseen."""

    name: str
    key: str
    hit: bool
    reason: str
    nearest: tuple[Neighbour, ...] = ()
    unseen: tuple[str, ...] = ()
    """What a hit of a cached call cannot check."""

    def __str__(self) -> str:
        others = [f"  against {each.ref}: {each}" for each in self.nearest[1:]]
        return "\n".join([self.reason, *others, *(f"  unseen: {what}" for what in self.unseen)])

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(str(self))

    def _repr_html_(self) -> str:
        return f'<pre style="white-space:pre-wrap">{html.escape(str(self))}</pre>'


def explain(resolver: Resolver, address: Address) -> Explanation:
    found = resolver.find(address)
    if isinstance(found, Miss):
        if not (item := next(single.described(resolver, address), None)):
            return explain_miss(resolver, address, found)
        found = item.open()
    with closing(found):
        return explain_hit(address, found)


def explain_hit(address: Address, found: OpenArtifact) -> Explanation:
    reason = f"{address} hits {short(found.manifest.id)} in {found.repository.location}"
    return Explanation(address.name, address.key, True, reason)


def explain_miss(
    resolver: Resolver,
    address: Address,
    miss: Miss,
    text_like: Callable[[str], str] | None = None,
    outdated: Ref | None = None,
    items: Sequence[Ref] = (),
) -> Explanation:
    """`text_like` gives the description to compare a ref's with, where that depends on the ref.

    `outdated` is the ref to compare with, if that is known. `items` stand for results in batches.
    """
    if outdated:
        refs = [(outdated, resolver.root)]
    else:
        refs = [] if miss.broken or miss.gone else _nearest(resolver, address, items)
    nearest = tuple(
        Neighbour(
            ref,
            location,
            tuple(compare(ref.text, text_like(ref.text) if text_like else address.text)),
        )
        for ref, location in refs
    )
    if nearest:
        reason = f"{address} misses: {nearest[0]} (against {nearest[0].ref})"
        if miss.elsewhere:
            reason += f"; {miss.elsewhere}"
    elif not (miss.broken or miss.gone or miss.elsewhere):
        reason = f"{address} misses: nothing has been published under that name"
    else:
        reason = str(miss)
    return Explanation(address.name, address.key, False, reason, nearest)


def _nearest(resolver: Resolver, address: Address, items: Sequence[Ref]) -> list[tuple[Ref, str]]:
    """Return the refs with the fewest differences, and among those the most recently used."""
    found = {ref.key: (ref, resolver.root) for ref in items}
    for repository in resolver.repositories:
        with suppress(Unavailable):  # the look-up has reported it
            for ref in repository.refs(address.name, exact=True):
                if not is_map(ref.address) or is_map(address):
                    found.setdefault(ref.key, (ref, repository.location))
    found.pop(address.key, None)
    return heapq.nsmallest(
        _NEAREST, found.values(), lambda each: (distance(each[0].text, address.text), -each[0].used)
    )
