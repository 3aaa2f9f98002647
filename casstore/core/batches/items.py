"""Finds one call's results among the batches: for a single call, `get`, `pin` and the like."""

import glob
from collections.abc import Iterator
from contextlib import suppress
from typing import TYPE_CHECKING, NamedTuple

from ...errors import Corrupt, Miss
from ...local.layout import MEMOS
from ...model.calls import CallDescription, fields_of, mark_of, refreshed_at
from ...model.ids import ObjectId
from ...model.records import RefKind
from ...model.refs import Address, Ref
from ..artifact import Artifact
from ..resolver import Resolver
from .listing import Bookmarks, Listing, batches, new_batches, rank

if TYPE_CHECKING:
    from .table import BatchIndex

_FEW = 8  # batches, which are listed again sooner than their news is read
_REMEMBERED = 64  # listings
_EXPLAINED = 200  # batches


class Item(NamedTuple):
    """A result in a batch."""

    batch: Ref
    batch_index: "BatchIndex"
    position: int

    @property
    def facts(self) -> str:
        """The text of its `@traced` field, or nothing."""
        return self.batch_index.facts[int(self.batch_index.rows["facts"][self.position])]

    @property
    def built(self) -> float:
        return float(self.batch_index.rows["built"][self.position])

    def is_refreshed(self, since: float) -> bool:
        return refreshed_at(self.batch) >= since and self.built >= int(since)

    def open(self, resolver: Resolver, address: Address, *, touch: bool = True) -> Artifact | Miss:
        from .reader import OpenItem

        if isinstance(opened := resolver.find(self.batch.address, touch=touch), Miss):
            return opened
        try:
            batch = Artifact(resolver, opened, self.batch.address)
            item = OpenItem.of(batch, self.batch_index, self.position)
        except Corrupt as error:
            return Miss(f"{address} is damaged: {error.reason}")
        return Artifact(resolver, item, address, (self.batch.address, self.batch.id))

    def as_ref(self, address: Address) -> Ref:
        """Return the ref that it would have, if it had one of its own."""
        id = ObjectId(bytes(self.batch_index.rows["id"][self.position]).hex())
        return Ref(
            address.name, address.key, id, 0, self.batch.created, self.batch.used, text=address.text
        )


def short_key(key: str) -> bytes:
    return bytes.fromhex(key[:32])


def note_key(resolver: Resolver, result: str, call: str) -> None:
    """An index has only the key of an item's call. Remember it for one whose own key is shown."""
    if (store := resolver.memos()) and store.writable:
        with suppress(OSError):
            store.note(MEMOS, f"{result}.{call[:32]}.item", b"")


def call_keys(resolver: Resolver, prefix: str) -> tuple[str, ...]:
    """Return how the call's key may start, for an item whose own key starts with a prefix."""
    pattern = f"{glob.escape(prefix)}*.item"
    names = (
        glob.glob(pattern, root_dir=f"{store.root}/{MEMOS}") if (store := resolver.memos()) else ()
    )
    return prefix[:32], *(name.split(".")[1] for name in names)


def items_of(
    resolver: Resolver, call: Address, name: str, *, every: bool = False
) -> Iterator[Item]:
    """Yield each item that a call has been, whatever its facts. `name` is that of its batches.

    With `every`, also yield its copies in batches that are superseded.
    """
    listing, current = _listing(resolver, name)
    if not listing.refs or not (described := CallDescription.parse(call.text)):
        return
    from .table import index_at

    refs = sorted(listing.refs.values(), key=rank) if every else current
    refs = [ref for ref in refs if _may_hold(ref, described)]
    for batch, index in listing.read(refs, lambda ref: index_at(resolver, ref)):
        for position in index.positions(short_key(call.key)):
            yield Item(batch, index, position)


def items_at(resolver: Resolver, result: Address, *, every: bool = False) -> Iterator[Item]:
    """Yield the items that have this description, with its facts."""
    if (described := CallDescription.parse(result.text)) and not described.is_batch:
        call, name = described.with_facts(""), described.batches_name(result.name)
        found = items_of(resolver, call.address(result.name), name, every=every)
        yield from (item for item in found if item.facts == described.facts)


def open_item(resolver: Resolver, result: Address) -> Artifact | None:
    opened = (item.open(resolver, result) for item in items_at(resolver, result))
    return next((each for each in opened if isinstance(each, Artifact)), None)


def batches_of(resolver: Resolver, name: str) -> list[Ref]:
    """Return the current batches of a function, under any code, the newest first."""
    listing = Listing(batches(resolver, RefKind.BATCH.name_for(name, ""), exact=False))
    return sorted(listing.current(), key=lambda ref: -ref.created)


def earlier(resolver: Resolver, call: Address) -> Iterator[tuple[Ref, Item]]:
    """Yield this item's results under any code and other arguments, as refs, the newest first."""
    ours = CallDescription(fields_of(call.text))
    for batch in batches_of(resolver, call.name)[:_EXPLAINED]:
        from .table import index_at  # with numpy, which a function that has no batch may not need

        if index := index_at(resolver, batch):
            theirs = CallDescription(fields_of(batch.text)).shared
            described = CallDescription({**ours.arguments, **theirs.fields})
            for position in index.positions(short_key(described.key)):
                item = Item(batch, index, position)
                yield item.as_ref(described.with_facts(item.facts).address(call.name)), item


def _may_hold(batch: Ref, call: CallDescription) -> bool:
    return (theirs := CallDescription.parse(batch.text)) is not None and theirs.may_hold(
        call.fields
    )


class _Remembered(NamedTuple):
    listing: Listing
    current: list[Ref]
    bookmarks: Bookmarks


_listings: dict[tuple[str, ...], _Remembered] = {}


def _listing(resolver: Resolver, name: str) -> tuple[Listing, list[Ref]]:
    """Return the batches of a name, and the current ones. List them anew only if need be."""
    place = name, *(each.location for each in resolver.repositories)
    if known := _listings.pop(place, None):
        before = dict(known.bookmarks)
        news = new_batches(resolver, name, known.bookmarks)
        is_untouched = known.bookmarks == before and not news
        if before and (is_untouched or _still_holds(resolver, known, news)):
            _listings[place] = known
            return known.listing, known.current
        bookmarks = Bookmarks()
        listing = Listing(new_batches(resolver, name, bookmarks))
    else:  # bookmarks cost a little, and most functions have no batch
        bookmarks, listing = {}, Listing(batches(resolver, name))
    current = listing.current()
    if current:
        if len(_listings) >= _REMEMBERED:
            _listings.clear()
        _listings[place] = _Remembered(listing, current, bookmarks)
    return listing, current


def _still_holds(resolver: Resolver, known: _Remembered, news: list[Ref]) -> bool:
    """A removal is no news. It matters only if it takes a batch that is current."""
    return (
        len(known.current) <= _FEW < len(known.listing.refs)
        and all(mark_of(ref.key) in known.listing.refs for ref in news)
        and all(_exists(resolver, ref) for ref in known.current)
    )


def _exists(resolver: Resolver, batch: Ref) -> bool:
    with suppress(Corrupt):
        return any(each.ref(batch.address) for each in resolver.repositories)
    return False
