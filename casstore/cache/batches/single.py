"""One call's result among the batches: for a single call, and for `get`, `pin` and `remove`."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, NamedTuple

from ...core.artifact import Artifact
from ...core.resolver import Resolver
from ...model.decoding import text_of
from ...model.records import (
    ITEMS,
    MAP,
    TRACED,
    batches_name,
    fields_of,
    record_name,
    text_of_fields,
)
from ...model.refs import Address, Ref, key_of
from .listing import batches

if TYPE_CHECKING:
    from ...core.batches.reader import OpenItem
    from ...core.batches.table import Table

_OF_THE_BATCH = (MAP, "@batch", "@items")
_EXPLAINED = 200  # batches


class Found(NamedTuple):
    batch: Ref
    table: "Table"
    position: int

    @property
    def facts(self) -> str:
        """The text of its `@traced` field, or nothing."""
        return self.table.facts[int(self.table.rows["facts"][self.position])]

    @property
    def built(self) -> float:
        return float(self.table.rows["built"][self.position])

    def open(self) -> "OpenItem":
        from ...core.batches.reader import OpenItem

        return OpenItem(self.table, self.table.rows[self.position].item())

    def artifact(self, resolver: Resolver, address: Address) -> Artifact:
        return Artifact(resolver, self.open(), address, (self.batch.address, self.batch.id))


def short_key(key: str) -> bytes:
    return bytes.fromhex(key[:32])


def variants(resolver: Resolver, call: Address) -> Iterator[Found]:
    """Yield each item that this call has been, whatever its facts, the first committed first."""
    for batch in batches(resolver, [batches_name(call.name, fields_of(call.text))]):
        yield from _in(resolver, batch, call.key)


def described(resolver: Resolver, result: Address) -> Iterator[Found]:
    """Yield the items that have this description, with its facts."""
    if '"@depends":' in result.text and "@depends" in (fields := fields_of(result.text)):
        facts = text_of(fields.pop(TRACED)) if TRACED in fields else ""
        call = Address(result.name, key_of(text := text_of(fields)), text)
        yield from (found for found in variants(resolver, call) if found.facts == facts)


def batches_of(resolver: Resolver, call: Address) -> list[Ref]:
    """Return the batches of a call's function, under any code."""
    prefix = record_name(call.name, call.key, ITEMS).rpartition("/")[0] + "/"
    return batches(resolver, [prefix], exact=False)


def earlier(resolver: Resolver, call: Address) -> Iterator[tuple[Ref, Found]]:
    """Yield this item's results under any code and other arguments, as refs, the newest first."""
    arguments = {name: each for name, each in fields_of(call.text).items() if name[0] != "@"}
    for batch in batches_of(resolver, call)[: -_EXPLAINED - 1 : -1]:
        theirs = {k: v for k, v in fields_of(batch.text).items() if k not in _OF_THE_BATCH}
        for found in _in(resolver, batch, key_of(text_of_fields(fields := arguments | theirs))):
            text = text_of_fields(
                fields | ({TRACED: fields_of(found.facts)} if found.facts else {})
            )
            yield Ref(call.name, key_of(text), batch.id, 0, batch.created, 0, text=text), found


def _in(resolver: Resolver, batch: Ref, key: str) -> Iterator[Found]:
    from .index import table_at

    if table := table_at(resolver, batch):
        for position in (table.rows["key"] == short_key(key)).nonzero()[0].tolist():
            yield Found(batch, table, position)
