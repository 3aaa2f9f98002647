"""Removing a ref also removes whatever would let a look-up still find its content."""

from collections import defaultdict
from collections.abc import Callable, Collection
from contextlib import suppress
from itertools import chain
from typing import TYPE_CHECKING

from ..errors import Miss
from ..local.staging import Staging, Supply
from ..model.calls import CallDescription, companions, is_map, mark_of
from ..model.provenance import Provenance
from ..model.records import RefKind, owner_of
from ..model.refs import Address, Change, Ref, Version
from .batches.items import items_at
from .batches.listing import Listing
from .repository import Readable, Repository
from .resolver import Resolver

if TYPE_CHECKING:
    from .batches.table import Table

_Item = tuple[bytes, str]
"""A row's key and facts."""


def clear(home: Repository, name: str, function: str, code: str) -> None:
    """Remove a function's results, records and batches in one commit, but for the pinned ones.

    Another function of the same name keeps its own, unless it has the same `code`.
    """

    def is_its_own(version: Version) -> bool:
        call, made = CallDescription.parse(version.ref.text), version.attestation.provenance
        found = Provenance.parse(made)
        return call is not None and (call.code == code or not found or found.is_by(function))

    single = (each for each in home.versions(name) if each.ref.name == name)
    batches = home.versions(RefKind.BATCH.name_for(name, ""))
    every = chain(single, (each for each in batches if RefKind.of(each.ref.name) is RefKind.BATCH))
    refs = [each.ref for each in every if each.is_current and is_its_own(each)]
    pinned = (ref.address for ref in refs if ref.pinned)
    kept = {each.identity for address in pinned for each in (address, *companions(address))}
    going = {
        each.identity: each for ref in refs for each in (ref.address, *companions(ref.address))
    }
    if changes := [
        Change(it, None) for key, it in going.items() if key not in kept and home.ref(it)
    ]:
        home.require_writable(f"clear {name}")
        try:
            home.commit(changes, Supply())
        except Miss:  # another process has removed one of them
            clear(home, name, function, code)


def going_with(repository: Readable, address: Address) -> list[Address]:
    """Return a ref's companions in a repository, and of a map the batches that were built for it.

    Another map keeps its own copy of an item.
    """
    found = [each for each in companions(address) if repository.ref(each)]
    if found and (call := CallDescription.parse(address.text)) and call.is_map:
        others = repository.refs(found[0].name, exact=True)
        built = [ref for ref in others if _was_built(ref)]
        if call.supersedes:
            return found + [ref.address for ref in built if mark_of(ref.key) in call.supersedes]
        with suppress(Miss):
            ours = _objects(repository, found[0])
            return found + [
                ref.address for ref in built if _objects(repository, ref.address) <= ours
            ]
    return found


def _was_built(batch: Ref) -> bool:
    call = CallDescription.parse(batch.text)
    return call is not None and not (call.is_map or call.is_rest)


def _objects(repository: Readable, batch: Address) -> set[str]:
    return {entry.id for entry in repository.open(batch).manifest.members if "/" in entry.name}


def orphans(repository: Readable, removed: Collection[Address]) -> list[Address]:
    """Return the rests that these removals leave without any map of the same calls."""
    maps, found = [each for each in removed if is_map(each.text)], []
    keys, shared = {each.key for each in maps}, {_call(each).shared.text for each in maps}
    for name in {batch.name for each in maps for batch in companions(each)}:
        left = [ref for ref in repository.refs(name, exact=True) if ref.key not in keys]
        ended = shared - {_call(ref).shared.text for ref in left if is_map(ref.text)}
        found += [r.address for r in left if _call(r).is_rest and _call(r).shared.text in ended]
    return found


def _call(ref: Ref | Address) -> CallDescription:
    return CallDescription.parse(ref.text) or CallDescription({})


def without_items(
    home: Resolver, removed: Collection[Address], staging: Callable[[], Staging]
) -> list[Change]:
    """Return the changes that replace each batch that has a removed item with one that lacks it.

    A superseded batch needs no replacement, since a current one has its other items.
    """
    changes = [Change(each, None) for each in orphans(home.home, removed)]
    gone = {each.key for each in removed} | {each.address.key for each in changes}
    unwanted = _unwanted(home, removed)
    for name in {batch.name for batch in unwanted}:
        from .batches.gathering import batch_of
        from .batches.table import table_at

        listing = Listing(ref for ref in home.home.refs(name, exact=True) if ref.key not in gone)
        current = {ref.key for ref in listing.current()}
        for ref in (ref for ref in listing.refs.values() if ref.address in unwanted):
            table, items = table_at(home, ref), unwanted[ref.address]
            is_kept = [each not in items for each in _items(table)]
            if table and all(is_kept):
                continue
            changes.append(Change(ref.address, None))
            if is_map(ref.text) and home.home.ref(own := ref.address._replace(name=owner_of(name))):
                changes.append(Change(own, None))
            if table and ref.key in current and any(is_kept):
                more = {"leftover": mark_of(ref.key)} if _call(ref).is_rest else {}
                change = batch_of(table.select(is_kept), ref, staging(), **more)
                changes.append(change._replace(sign=home.signer()))
    return changes


def _unwanted(home: Resolver, removed: Collection[Address]) -> dict[Address, set[_Item]]:
    """Return the items that each batch must lose. A rest loses those of a removed map."""
    found = defaultdict[Address, set[_Item]](set)
    for address in removed:
        for item in items_at(home, address, every=True):
            found[item.batch.address].add((item.batch_index.keys.item(item.position), item.facts))
        is_whole = RefKind.of(address.name) is RefKind.BATCH and is_map(address.text)
        if is_whole and (whole := home.home.ref(address)):
            from .batches.table import table_at

            batches = home.home.refs(address.name, exact=True)
            if rests := [ref.address for ref in batches if _call(ref).is_rest]:
                items = _items(table_at(home, whole))
                for rest in rests:
                    found[rest].update(items)
    return found


def _items(table: "Table | None") -> list[_Item]:
    if table is None:
        return []
    return [(key, table.facts[facts]) for key, facts in table.rows[["key", "facts"]].tolist()]
