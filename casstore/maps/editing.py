"""Publishes a table as a batch of its own, over the objects that other batches have."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from ..cache.batches.single import Found
from ..core.batches.reader import Reader
from ..core.batches.table import Table, manifest_of
from ..core.making import Making
from ..core.publisher import supply_from
from ..core.repository import Repository, commit
from ..core.resolver import Resolver
from ..errors import Miss
from ..local.staging import Staging
from ..model.attestation import Attestation
from ..model.records import MAP, batches_name, fields_of, record_of
from ..model.refs import Address, Change
from .writer import Fields, batch_description


def publish(
    resolver: Resolver,
    targets: Sequence[Repository],
    name: str,
    fields: Fields,
    table: Table,
    more: Mapping[str, object],
    making: Making,
    instead_of: Sequence[Address] = (),
) -> Address:
    """Each target gets the objects that it lacks. `more` adds `@` fields to the description."""
    workspace, sizes = resolver.workspace(), Reader(table).sizes()
    with Staging(workspace) as staging:
        for id in sizes.keys() & table.loose.keys():
            staging.add_bytes(table.loose[id])
        manifest = manifest_of(table, sizes, staging)
        staging.add_bytes(manifest.data)
        address = batch_description(fields, manifest, **more).address(name)
        attestation = Attestation(making.text() if resolver.settings.provenance else "")
        changes = [
            Change(each, manifest, attestation=attestation, sign=resolver.signer())
            for each in (address, record_of(address))
            if each
        ]
        changes += [Change(each, None) for each in instead_of]
        holders = {table.holders[id][0] for id in sizes if id in table.holders}
        for target in targets:
            if target.location == workspace.root:
                for id in staging.lacking(sizes):
                    with open(Reader(table).locate(id), "rb") as file:
                        staging.add_file(file.fileno(), sizes[id])
            commit(target, changes, supply_from([each._opened for each in holders], staging))
    return address


def remove(resolver: Resolver, name: str, items: Sequence[Found]) -> None:
    """Replace each of the home's batches that has one of these items with one that lacks it."""
    for batch in {each.batch: each for each in items}.values():
        kept = batch.table.rows["key"] != batch.table.rows["key"][batch.position]
        fields = {k: v for k, v in fields_of(batch.batch.text).items() if k not in (MAP, "@items")}
        with suppress(Miss):  # someone else has removed it meanwhile
            old, home = [batch.batch.address], resolver.home
            if kept.any():
                rest = batch.table.select(kept)
                own_name = batches_name(name, fields)
                publish(resolver, [home], own_name, fields, rest, {}, Making("remove"), old)
            else:
                commit(home, [Change(old[0], None)], supply_from([]))
