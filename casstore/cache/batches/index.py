"""Finds items in batches. Where several have one item, the first to have been committed wins."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from functools import lru_cache
from typing import Any

import numpy as np

from ...core.artifact import Artifact
from ...core.batches.table import ROW, Table
from ...core.resolver import Resolver
from ...errors import Corrupt, Miss
from ...events import log
from ...model.manifest import Manifest
from ...model.refs import Ref
from .listing import Bookmarks, in_order, new_batches

Judge = Callable[[str, str], bool | None]
"""Given batches' name and an item's facts: True if they hold, False if not, None if nearly."""

_NEVER = np.inf
_DOUBTFUL = 1e18  # added to the rank of an item whose facts only nearly hold
_NOTHING = np.void(bytes.fromhex(Manifest.of([]).id))  # from a command that wrote nothing


class Index:
    """`keys` are unique and sorted. `table` has a row for each, which counts once it `has` it."""

    def __init__(
        self, resolver: Resolver, keys: Any, judge: Judge, max_age: float | None = None
    ) -> None:
        self._resolver, self.keys, self._judge, self._max_age = resolver, keys, judge, max_age
        self.table = Table(np.zeros(len(keys), ROW))
        self.seen: set[str] = set()
        """The keys of the batches that have been read."""
        self.used: list[Ref] = []
        self.bookmarks: Bookmarks = {}
        self._listed: dict[str, Ref] = {}
        self._rank = np.full(len(keys), _NEVER)
        self._is_ambiguous = np.zeros(len(keys), bool)

    def has(self, positions: Any = ...) -> Any:
        """Say which of these keys have been found."""
        rank = self._rank[positions]
        return (rank < _DOUBTFUL) | ((rank < _NEVER) & ~self._is_ambiguous[positions])

    def refresh(
        self, names: list[str], *, mirrors: bool = True, ours: Collection[str] = ()
    ) -> None:
        """Read the batches that are new. Those in `ours` were just built, and need no judging."""
        resolver = self._resolver if mirrors else self._resolver.alone()
        listed, new = self._listed, new_batches(resolver, names, self.bookmarks)
        for ref in new:
            if ref.created < listed.setdefault(ref.key, ref).created:
                listed[ref.key] = ref
        keys = {*(ref.key for ref in new), *ours}  # an earlier refresh may have listed ours
        for ref in in_order(listed[key] for key in keys if key in listed):
            if ref.key not in self.seen or ref.key in ours:
                self.seen.add(ref.key)
                if table := table_at(resolver, ref):
                    self._read(ref, table, is_ours=ref.key in ours)

    def add(self, table: Table) -> None:
        """Take results that are known to hold."""
        self._take(table, table.rows, np.searchsorted(self.keys, table.rows["key"]), -1.0)

    def _read(self, ref: Ref, table: Table, *, is_ours: bool) -> None:
        keys = table.rows["key"]
        positions = np.searchsorted(self.keys, keys).clip(max=len(self.keys) - 1)
        is_wanted = (self.keys[positions] == keys) & (self._rank[positions] > ref.created)
        if not is_ours:
            is_wanted &= table.rows["id"] != _NOTHING
        if self._max_age is not None and not is_ours:
            is_wanted &= table.rows["built"] > time.time() - self._max_age
        rows, positions = table.rows[is_wanted], positions[is_wanted]
        ranks = np.full(len(table.facts), _NEVER)
        for number in np.unique(rows["facts"]).tolist():
            verdict = is_ours or self._judge(ref.name, table.facts[number])
            if verdict is not False:
                ranks[number] = ref.created + (0 if verdict else _DOUBTFUL)
        rank = ranks[rows["facts"]]
        # Absent files cannot say which of two results is right.
        both_doubtful = (rank < _NEVER) & (self._rank[positions] < _NEVER)
        differs = rows["id"] != self.table.rows["id"][positions]
        self._is_ambiguous[positions[both_doubtful & differs]] = True
        if (is_better := rank < self._rank[positions]).any():
            self._take(table, rows[is_better], positions[is_better], rank[is_better])
            self.used.append(ref)

    def _take(self, table: Table, rows: Any, positions: Any, rank: Any) -> None:
        self.table.take(table, positions, rows)
        self._rank[positions] = rank


def table_at(resolver: Resolver, ref: Ref) -> Table | None:
    """Open a batch, unless it is damaged, so that its items must be built again."""
    if not isinstance(opened := resolver.find(ref.address), Miss):
        with suppress(Corrupt):
            return Table.of(Artifact(resolver, opened, ref.address))
    elif "is not trusted" in opened.reason:
        _warn_once(opened.elsewhere or opened.reason)
    return None


@lru_cache(maxsize=1024)
def _warn_once(message: str) -> None:
    log.warning("%s", message)
