"""Finds many items at once. The look-up judges their facts, and `rank` orders equal ones."""

import time
from collections import defaultdict
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np

from ..cache.lookup import Match, is_decided
from ..core.batches.listing import Bookmarks, Listing, new_batches, rank
from ..core.batches.table import ROW, Table, table_at
from ..core.resolver import Resolver
from ..model.calls import mark_of
from ..model.manifest import Manifest
from ..model.refs import Ref

Judge = Callable[[str, str], Match]
"""Given the name of some batches and an item's facts, this says how well they hold."""

_NOTHING = np.void(bytes.fromhex(Manifest.of([]).id))  # from a command that wrote nothing


class Index:
    """`keys` are unique and sorted. `table` has a row for each, which counts once it `has` it."""

    def __init__(
        self, resolver: Resolver, keys: Any, judge: Judge, max_age: float | None = None
    ) -> None:
        self._resolver, self.keys, self._judge, self._max_age = resolver, keys, judge, max_age
        self.table = Table(np.zeros(len(keys), ROW))
        self.listing, self.bookmarks = Listing(), Bookmarks()
        self.seen: set[str] = set()
        """The keys of the batches that need not be read."""
        self.read: dict[str, tuple[Ref, Table]] = {}
        self.used: list[Ref] = []
        self._match = np.full(len(keys), Match.NO, np.int8)
        self._rank = np.zeros(len(keys))
        self._is_decided = np.zeros(len(keys), bool)
        self._results: defaultdict[int, set[bytes]] = defaultdict(set)
        """For each key that has no exact match, the ids of its other ones."""

    def has(self, positions: Any = ...) -> Any:
        """Say which of these keys have been found."""
        return self._is_decided[positions].copy()

    def has_rows(self, table: Table) -> Any:
        """Say of each of a table's rows whether its key has been found with the same facts."""
        positions, is_wanted = self._positions(table.rows["key"])
        numbers: dict[str, int] = {}
        ours, theirs = (
            np.array([numbers.setdefault(text, len(numbers)) for text in each.facts])
            for each in (self.table, table)
        )
        is_alike = ours[self.table.rows["facts"][positions]] == theirs[table.rows["facts"]]
        return is_wanted & self._is_decided[positions] & is_alike

    def refresh(
        self, names: list[str], *, mirrors: bool = True, ours: Collection[str] = ()
    ) -> None:
        """Read the batches that are new. Those in `ours` were just built, and need no judging."""
        resolver = self._resolver if mirrors else self._resolver.alone()
        new = [ref for name in names for ref in new_batches(resolver, name, self.bookmarks)]
        self.listing.add(new)
        built = [ref for key in ours if (ref := self.listing.refs.get(mark_of(key)))]
        unseen = [r for r in self.listing.current(new) if r.key not in self.seen and r not in built]
        for ref, table in self.listing.read(unseen + built, partial(table_at, resolver)):
            self.seen.add(ref.key)
            self.read[ref.key] = ref, table
            self._read(ref, table, is_ours=ref.key in ours)

    def add(self, table: Table) -> None:
        """Take results that are known to hold."""
        positions, _ = self._positions(table.rows["key"])
        self._take(table, table.rows, positions, Match.EXACT, -1.0)

    def _positions(self, keys: Any) -> tuple[Any, Any]:
        positions = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        return positions, self.keys[positions] == keys

    def _read(self, ref: Ref, table: Table, *, is_ours: bool) -> None:
        positions, is_wanted = self._positions(table.rows["key"])
        is_wanted &= (self._match[positions] > Match.EXACT) | (self._rank[positions] > rank(ref))
        if not is_ours:
            is_wanted &= table.rows["id"] != _NOTHING
        if self._max_age is not None and not is_ours:
            is_wanted &= table.rows["built"] > time.time() - self._max_age
        rows, positions = table.rows[is_wanted], positions[is_wanted]
        matches = np.full(len(table.facts), Match.NO, np.int8)
        for number in np.unique(rows["facts"]).tolist():
            matches[number] = Match.EXACT if is_ours else self._judge(ref.name, table.facts[number])
        is_used = False
        for match in (Match.EXACT, Match.EXCUSED, Match.DOUBTFUL):
            if (is_such := matches[rows["facts"]] == match).any():
                is_used |= self._offer(table, rows[is_such], positions[is_such], match, rank(ref))
        self.used += [ref] * is_used

    def _offer(self, table: Table, rows: Any, positions: Any, match: Match, rank: float) -> bool:
        known = self._match[positions]
        is_better = (match < known) | ((match == known) & (rank < self._rank[positions]))
        if is_better.any():
            self._take(table, rows[is_better], positions[is_better], match, rank)
        if match is not Match.EXACT:
            for position, id in zip(positions.tolist(), rows["id"].tolist(), strict=True):
                self._results[position].add(id)
                best = Match(self._match[position])
                self._is_decided[position] = is_decided(best, self._results[position])
        return bool(is_better.any())

    def _take(self, table: Table, rows: Any, positions: Any, match: Match, rank: float) -> None:
        self.table.take(table, positions, rows)
        self._match[positions], self._rank[positions] = match, rank
        self._is_decided[positions] = True
