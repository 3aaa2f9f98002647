"""Why a look-up misses."""

import heapq
from contextlib import suppress
from dataclasses import dataclass

from ..core.resolver import Resolver
from ..errors import Miss, Unavailable
from ..model.difference import Difference, compare
from ..model.ids import short
from ..model.refs import Address, Ref
from ..public import public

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
    """`str()` gives a line, and one more for each further neighbour."""

    name: str
    key: str
    hit: bool
    reason: str
    nearest: tuple[Neighbour, ...] = ()

    def __str__(self) -> str:
        return "\n".join([self.reason, *(f"  against {n.ref}: {n}" for n in self.nearest[1:])])


def explain(resolver: Resolver, address: Address) -> Explanation:
    found = resolver.find(address)
    if isinstance(found, Miss):
        return explain_miss(resolver, address, found)
    found.close()
    reason = f"{address} hits {short(found.manifest.id)} in {found.repository.location}"
    return Explanation(address.name, address.key, True, reason)


def explain_miss(resolver: Resolver, address: Address, miss: Miss) -> Explanation:
    nearest = () if miss.broken or miss.gone else _nearest(resolver, address)
    if nearest:
        reason = f"{address} misses: {nearest[0]} (against {nearest[0].ref})"
        if miss.elsewhere:
            reason += f"; {miss.elsewhere}"
    elif not (miss.broken or miss.gone or miss.elsewhere):
        reason = f"{address} misses: nothing has been published under that name"
    else:
        reason = str(miss)
    return Explanation(address.name, address.key, False, reason, nearest)


def _nearest(resolver: Resolver, address: Address) -> tuple[Neighbour, ...]:
    """Fewest differences first, and among those the most recently used."""
    found: dict[str, Neighbour] = {}
    for repository in resolver.repositories:
        with suppress(Unavailable):  # the look-up has reported it
            for ref in repository.refs(address.name, exact=True):
                if ref.key != address.key and ref.key not in found:
                    differences = tuple(compare(ref.text, address.text))
                    found[ref.key] = Neighbour(ref, repository.location, differences)
    ranked = heapq.nsmallest(_NEAREST, found.values(), lambda n: (len(n.differences), -n.ref.used))
    return tuple(ranked)
