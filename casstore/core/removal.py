"""Removing a ref also removes whatever would let a look-up still find its content."""

from collections.abc import Callable
from contextlib import suppress

from ..errors import Miss
from ..local.staging import Staging
from ..model.calls import CallDescription, companions, mark_of
from ..model.refs import Address, Change, Ref
from .batches.items import items_at
from .repository import Readable
from .resolver import Resolver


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


def without_item(home: Resolver, item: Address, staging: Callable[[], Staging]) -> list[Change]:
    """Return the changes that replace each batch that has an item with one that lacks its bytes."""
    changes = []
    for found in {each.batch.key: each for each in items_at(home, item, every=True)}.values():
        from .batches.gathering import batch_of
        from .batches.table import table_at

        batch, call = found.batch.address, CallDescription.parse(found.batch.text)
        changes.append(Change(batch, None))
        if call and call.is_map and home.home.ref(whole := batch._replace(name=item.name)):
            changes.append(Change(whole, None))
        if table := table_at(home, found.batch):
            row = found.batch_index.rows[found.position]
            is_kept = (table.rows["key"] != row["key"]) | (table.rows["facts"] != row["facts"])
            if is_kept.any():
                changes.append(batch_of(table.select(is_kept), found.batch, staging()))
    return changes
