"""These functions remove many of a mirror's refs in one commit: by name, by age or by size."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import NamedTuple

from ...errors import Corrupt
from ...model.calls import SUPERSEDED, companions, obsolete
from ...model.ids import Key, ObjectId
from ...model.policy import Policy
from ...model.provenance import rebuild_seconds
from ...model.records import RefKind
from ...model.refs import Ref
from ...model.reports import Evicted
from ...model.units import format_size
from ..index import Edit, Index
from ..index.generation import Generation
from ..index.ref_record import RefRecord, ref_key


class Listed(NamedTuple):
    ref: Ref
    record: RefRecord


class Removal(NamedTuple):
    refs: list[tuple[Listed, str]]
    """Each comes with the reason."""
    identities: set[tuple[str, Key]]
    """These are their names and keys, and those of the records that lead to them."""

    def evicted(self) -> list[Evicted]:
        return [
            Evicted(ref.name, ref.key, ref.id, ref.size, why, rebuild_seconds(record.attestation))
            for (ref, record), why in self.refs
        ]


Choose = Callable[[Generation, list[Listed], list[Listed]], Iterable[tuple[Listed, str]]]
"""This gets the refs that may go and those that must stay, and says which go, and why."""


def remove(index: Index, prefix: str, choose: Choose, *, dry_run: bool) -> Removal:
    """The choice is made again if the commit loses a race, so no new version or pin is removed."""
    removal = Removal([], set())

    def edit_for(head: Generation) -> Edit | None:
        nonlocal removal
        every = [Listed(index.as_ref(head, *e), e[2]) for e in index.records(head, prefix)]
        keys = {each.ref.address.identity: ref_key(each.ref.address) for each in every}
        pinned = [
            each for each in every if each.ref.pinned or RefKind.of(each.ref.name) is RefKind.PIN
        ]
        needed = _with_companions(pinned)
        free = [
            each
            for each in every
            if each.ref.address.identity not in needed and RefKind.of(each.ref.name).has_results
        ]
        chosen = list(choose(head, free, pinned))
        removal = Removal(chosen, _with_companions(each for each, _ in chosen) & keys.keys())
        return Edit(dict.fromkeys(keys[each] for each in removal.identities)) if chosen else None

    if dry_run or not index.head().number:
        index.consistently(edit_for)
    else:
        index.commit(edit_for)
    return removal


def _with_companions(listed: Iterable[Listed]) -> set[tuple[str, Key]]:
    return {each.identity for ref, _ in listed for each in (ref.address, *companions(ref.address))}


def drop_superseded(index: Index, policy: Policy, *, dry_run: bool) -> Removal:
    def choose(_: object, free: list[Listed], kept: list[Listed]) -> list[tuple[Listed, str]]:
        batches = [ref for ref, _ in (*free, *kept) if RefKind.of(ref.name) is RefKind.BATCH]
        keys = obsolete(batches, time.time() - policy.keep_history)
        return [(each, SUPERSEDED) for each in free if each.ref.key in keys]

    return remove(index, "", choose, dry_run=dry_run)


def evict(index: Index, policy: Policy, *, dry_run: bool) -> tuple[Removal, bool]:
    """Remove the oldest refs, as a mirror knows no last use. Also say whether history has room."""
    has_room = True

    def choose(
        head: Generation, free: list[Listed], kept: list[Listed]
    ) -> list[tuple[Listed, str]]:
        nonlocal has_room
        age, limit, now = policy.older_than, policy.max_size, time.time()
        chosen, young = [], []
        for each in sorted(free, key=lambda each: -each.ref.created):
            if age is not None and now - each.ref.created >= age:
                chosen.append((each, f"published longer ago than older_than={age:g}s"))
            else:
                young.append(each)
        if limit is not None:
            budget = _Budget(index, head, limit)
            for each in kept:
                budget.add(each.ref.id, regardless=True)
            why = f"the oldest, over max_size={format_size(limit)}"
            chosen += [(each, why) for each in young if not budget.add(each.ref.id)]
            older = (old for each in (*kept, *young) for old in each.record.older)
            recent = [old.id for old in older if now - old.replaced < policy.keep_history]
            has_room = all(map(budget.add, recent))
        # A map's copy among the batches goes with it, and is not reported twice.
        copies = _with_companions(
            each for each, _ in chosen if not RefKind.of(each.ref.name).is_hidden
        )
        return [
            (each, why)
            for each, why in reversed(chosen)
            if not RefKind.of(each.ref.name).is_hidden or each.ref.address.identity not in copies
        ]

    removal = remove(index, "", choose, dry_run=dry_run)
    return removal, has_room


class _Budget:
    def __init__(self, index: Index, head: Generation, size: int) -> None:
        self._index, self._head, self._left = index, head, size
        self._counted: set[ObjectId] = set()

    def add(self, id: ObjectId, *, regardless: bool = False) -> bool:
        """Count an artifact if there is room or it costs nothing, and say whether it stays."""
        sizes: dict[ObjectId, int] = {}
        with suppress(Corrupt):
            sizes = self._index.manifest(self._head, id).objects()
        cost = sum(size for each, size in sizes.items() if each not in self._counted)
        self._left -= cost
        if cost and self._left < 0 and not regardless:
            return False
        self._counted.update(sizes)
        return True
