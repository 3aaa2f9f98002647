"""Finds many items at once. The look-up judges their facts, and `rank` orders equal ones."""

import time
from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import partial
from typing import Any

import numpy as np

from ..cache import effects
from ..cache.judge import Judge, Match, Offer, Variant
from ..cache.lookup import is_decided
from ..core.batches.listing import Bookmarks, Listing, new_batches, rank
from ..core.batches.table import ROW, Table, table_at
from ..model.calls import CallDescription, mark_of, refreshed_at
from ..model.refs import Ref
from .effects import opened
from .work import Attempt, Work


class Index:
    """`keys` are unique and sorted. `table` has a row for each, which counts once it `has` it."""

    def __init__(self, work: Work, keys: Any, attempt: Attempt) -> None:
        self._resolver, self._judge_of, self._max_age = work.resolver, work.judge_of, work.max_age
        self.keys, self.attempt = keys, attempt
        self.table = Table(np.zeros(len(keys), ROW))
        self.listing, self.bookmarks = Listing(), Bookmarks()
        self.seen: set[str] = set()
        """The keys of the batches that need not be read."""
        self.read: dict[str, tuple[Ref, Table]] = {}
        """Those that the map may supersede. To hold any other open would keep it from eviction."""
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
            call = CallDescription.parse(ref.text)
            if (call and call.is_rest) or self._positions(table.rows["key"])[1].any():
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
        if self._max_age is not None and not is_ours:
            is_wanted &= table.rows["built"] > time.time() - self._max_age
        if since := self.attempt.refreshing:
            is_wanted &= is_ours or (refreshed_at(ref) >= since) & (
                table.rows["built"] >= int(since)
            )
        rows, positions = table.rows[is_wanted], positions[is_wanted]
        matches = np.full(len(table.facts), Match.EXACT if is_ours else Match.NO, np.int8)
        for number, match in () if is_ours else self._judged(ref, table, rows):
            matches[number] = match
        is_used = False
        for match in (Match.EXACT, Match.EXCUSED, Match.DOUBTFUL):
            if (is_such := matches[rows["facts"]] == match).any():
                is_used |= self._offer(table, rows[is_such], positions[is_such], match, rank(ref))
        self.used += [ref] * is_used

    def _judged(self, ref: Ref, table: Table, rows: Any) -> Iterator[tuple[int, Match]]:
        """Yield the numbers of those facts of some rows that hold, and how well they do."""
        judge, offers = self._judge_of(ref.name), {}
        found = np.unique(rows["facts"], return_index=True, return_counts=True)
        for number, first, count in zip(*(each.tolist() for each in found), strict=True):
            variant = judge.at_hand(table.facts[number])
            if variant and (not judge.barred(variant) or self._is_of_this_attempt(ref)):
                batch, _ = next(iter(table.holders.values()))
                key = bytes(rows["key"][first]) if count == 1 else None
                offers[number, first] = Offer(variant, key, batch)
        admitted = judge.admitted(list(offers.values()))
        for (number, first), each in zip(offers, admitted, strict=True):
            if isinstance(each, Variant) and not self._is_blocked(judge, each, table, rows[first]):
                yield number, each.match

    def _is_blocked(self, judge: Judge, variant: Variant, table: Table, row: Any) -> bool:
        due = variant.traced.needs_vouching and effects.due(
            variant.traced.effects, judge.current.answers
        )
        return bool(due and effects.obstacle(due, opened(self._resolver, table, row.item())))

    def _is_of_this_attempt(self, batch: Ref) -> bool:
        """Say whether a batch is of this very map, and of no earlier run that came to its end."""

        def is_of_it(ref: Ref, *, is_map: bool) -> bool:
            call = CallDescription.parse(ref.text)
            return bool(
                call and call.fields.get("@of") == self.attempt.of and call.is_map == is_map
            )

        if batch.created >= self.attempt.began:
            return is_of_it(batch, is_map=False) or is_of_it(batch, is_map=True)
        later = (each for each in self.listing.refs.values() if each.created >= batch.created)
        return is_of_it(batch, is_map=False) and not any(is_of_it(it, is_map=True) for it in later)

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
