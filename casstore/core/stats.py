"""Reads a store's log of uses: what each name's hits have saved, and why it was last built."""

from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from ..local import uses
from ..model.reports import NameStats
from .resolver import Resolver


class LastBuild(NamedTuple):
    time: float
    seconds: float
    reason: str
    """It is empty if the build was one of many quick ones, whose reasons are only sampled."""
    key: str
    """The start of its result's key."""


def _totals(resolver: Resolver) -> uses.Totals:
    return store.uses.read() if (store := resolver.memos()) else {}


def stats(resolver: Resolver, prefix: str, sizes: Mapping[str, int]) -> list[NameStats]:
    """Return those of each name that was called, the most time saved first."""
    totals, reasons = _totals(resolver), defaultdict[str, dict[str, float]](dict)
    for (kind, name, detail), rest in totals.items():
        if kind in (uses.HITS, uses.BUILDS, uses.BECAUSE) and name.startswith(prefix):
            reasons[name] |= {detail: rest[0]} if kind == uses.BECAUSE else {}

    def total(kind: str, name: str) -> float:
        return float(totals.get((kind, name, ""), [0])[0])

    found = [
        NameStats(
            name,
            int(total(uses.HITS, name)),
            int(total(uses.BUILDS, name)),
            total(uses.SAVED, name),
            sizes.get(name, 0),
            max(reversed(counts), key=counts.__getitem__, default=""),
        )
        for name, counts in reasons.items()
    ]
    return sorted(found, key=lambda each: (-each.seconds_saved, each.name))


def last_build(resolver: Resolver, name: str, key: str = "") -> LastBuild | None:
    """Return that of one result, or without a key that of any."""
    builds = (
        LastBuild._make((*rest, digits))
        for (kind, of, digits), rest in _totals(resolver).items()
        if (kind, of) == (uses.BUILT, name) and digits.startswith(key[: uses.DIGITS])
    )
    return max(builds, default=None)
