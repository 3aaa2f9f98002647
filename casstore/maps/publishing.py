"""Publishes a finished map as one ref, which stands in for the batches that it comes from."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from ..core.artifact import Artifact
from ..core.batches.gathering import gathered, stage_lacking
from ..core.batches.table import Table
from ..core.provenance.recorder import ProvenanceRecorder
from ..core.publisher import supply_from
from ..core.repository import Repository, commit
from ..core.unstored import REFUSALS
from ..errors import Corrupt, Miss, Unavailable, storage_errors
from ..local.staging import Staging
from ..model.attestation import Attestation
from ..model.calls import CallDescription, companions, fields_of, mark_of, refreshed_at
from ..model.manifest import Manifest
from ..model.refs import Address, Change, Ref, key_of
from ..posix.interrupts import uninterrupted
from .index import Index
from .results import id_of
from .work import Work

_MOST = 0.75  # of an earlier map's items; a map that has so many is its next version
_FULL_REST = 128  # rows, or as many as the map has; a rest that grew for ever would never age
_FEW = 4  # batches; to spare a look-up no more than these, a map is not published again


class _Earlier(NamedTuple):
    """A batch that a map can supersede, and those of its items that the map lacks."""

    ref: Ref
    rest: Table


@uninterrupted
def published(
    work: Work, index: Index, table: Table, items: Sequence[Any], *, has_barred: bool
) -> Artifact | None:
    """Return the map's own ref. It goes only where its items are, so that none must travel.

    A lock file needs the map to have a ref, so for that they are brought together at home. The
    items are stored already, so nothing is lost if the ref is refused. One that `has_barred` items
    is always published, which says that no later run is to resume it.
    """
    resolver, places = work.resolver, table.places()
    if not places:
        return None
    targets: list[Repository] = [resolver.home] if places == {resolver.root} else []
    if resolver.push_to and places <= {resolver.root, resolver.push_to.location}:
        targets.insert(0, resolver.push_to)
    if (work.settings.record or has_barred) and not targets:
        targets = [resolver.home]
    existing = None
    with suppress(*REFUSALS, Unavailable), storage_errors(f"publish the map of {work.name}"):
        existing = _existing(work, index, table)
        earlier = _earlier(work, index, targets[-1].location) if targets else []
        if targets and (existing is None or has_barred or len(earlier) > _FEW):
            resolver.home.require_writable("publish a map")
            more: dict[str, Any] = {"of": index.attempt.of} if has_barred else {}
            more["first"] = work.sample(items)
            more["refreshed"] = max(map(refreshed_at, index.used), default=0)
            address = _publish(work, targets, table, earlier, items, more)
            if not isinstance(opened := resolver.find(address), Miss):  # gc may have come first
                return Artifact(resolver, opened, address)
    return existing


def _existing(work: Work, index: Index, table: Table) -> Artifact | None:
    """Open a map that has the same results for the same calls."""
    resolver, id = work.resolver, id_of(table)
    for ref in sorted(index.listing.refs.values(), key=lambda ref: -ref.created):
        call = CallDescription.parse(ref.text) if id in ref.text else None
        if (
            not call
            or call.fields.get("@map") != id
            or (work.settings.record and call.is_disposable)
        ):
            continue
        address = ref.address._replace(name=work.name)
        if not isinstance(opened := resolver.find(address, touch=True), Miss):
            with suppress(Corrupt):
                artifact = Artifact(resolver, opened, address)
                if np.array_equal(Table.of(artifact).rows["key"], table.rows["key"]):
                    resolver.alone().find(ref.address, touch=True)  # gc judges its age by this
                    return artifact
    return None


def _earlier(work: Work, index: Index, location: str) -> list[_Earlier]:
    """Return the batches that the map has all of, and the earlier maps that it has most of.

    What it lacks of a worker's batch may have lost to another's, so such a batch stays current.
    """
    name, fields = next(iter(work.families.items()))
    found = []
    for ref, table in index.read.values():
        call = CallDescription.parse(ref.text)
        if not call or ref.name != name or call.shared.fields != fields:
            continue
        is_lacking = ~index.has_rows(table)
        has_room = call.is_rest and is_lacking.sum() < max(_FULL_REST, len(index.keys))
        is_next = has_room or (call.is_map and is_lacking.mean() <= 1 - _MOST)
        if not is_lacking.any() or (is_next and table.places() == {location}):
            found.append(_Earlier(ref, table.select(is_lacking)))
    # The rest of other maps is rewritten only to take more.
    is_growing = any(len(rest.rows) and not _is_rest(ref) for ref, rest in found)
    return [each for each in found if is_growing or not len(each.rest.rows)]


def _is_rest(ref: Ref) -> bool:
    return (call := CallDescription.parse(ref.text)) is not None and call.is_rest


def _publish(
    work: Work,
    targets: list[Repository],
    table: Table,
    earlier: list[_Earlier],
    items: Any,
    more: dict[str, Any],
) -> Address:
    """Commit the map, and the rest of what it supersedes. Each target gets what it lacks."""
    resolver = work.resolver
    name, fields = next(iter(work.families.items()))
    shared, workspace = CallDescription(fields), resolver.workspace()
    more |= {
        "items": len(table.rows),
        "map": id_of(table),
        "recorded": bool(work.settings.record),
    }
    more["supersedes"] = sorted(mark_of(each.ref.key) for each in earlier)
    batches: list[tuple[Table, Manifest]] = []
    changes: list[Change] = []

    def add(
        rows: Table, manifest: Manifest, address: Address, recorder: ProvenanceRecorder
    ) -> None:
        staging.add_bytes(manifest.data)
        batches.append((rows, manifest))
        attestation = Attestation(recorder.text() if work.settings.provenance else "")
        for each in (address, *companions(address)):
            changes.append(Change(each, manifest, attestation=attestation, sign=resolver.signer()))

    with Staging(workspace) as staging:
        rest = Table.joined([each.rest for each in earlier], newest=work.max_age is not None)
        if len(rest.rows):
            manifest = gathered(rest, staging)
            # It names its sources, or it could be an equal rest that one of those supersedes.
            sources = mark_of(key_of(str(more["supersedes"])))
            when = max(refreshed_at(each.ref) for each in earlier if len(each.rest.rows))
            call = shared.as_batch(manifest.id, leftover=sources, recorded=False, refreshed=when)
            add(rest, manifest, address := call.address(name), _provenance_of(work, rest, ()))
            more["rest"] = mark_of(address.key)
        manifest = gathered(table, staging)
        address = shared.as_batch(manifest.id, **more).address(work.name)
        add(table, manifest, address, _provenance_of(work, table, items))
        holders = {holder for rows, _ in batches for holder, _ in rows.holders.values()}
        for target in targets:
            for rows, manifest in batches if target.location == workspace.root else ():
                stage_lacking(manifest, rows, staging)
            commit(target, changes, supply_from([each._opened for each in holders], staging))
    return address


def _provenance_of(work: Work, table: Table, items: Any) -> ProvenanceRecorder:
    """A map is made of its own items, and of what was read in building them or equal ones."""
    recorder = work.recorder()
    recorder.add_item_parents(items)
    recorder.seconds = 0.0
    for holder, share in _shares(table).items() if work.settings.provenance else ():
        if (provenance := holder.provenance) and (found := holder._version()):
            of_items = fields_of(found[0].attestation.provenance).get("items")
            of_items = of_items if isinstance(of_items, list) else []
            recorder.seconds += (provenance.seconds or 0) * min(1, share)
            recorder.parents.update(each for each in provenance.parents if [*each] not in of_items)
            recorder.inputs.update(provenance.inputs)
    return recorder


def _shares(table: Table) -> dict[Artifact, float]:
    """Return the artifacts that the rows come from, each with the share of it that they are."""
    shares: dict[Artifact, float] = {}
    for id, count in table.counts().items():
        if id in table.holders:
            batch, _ = table.holders[id]
            index = batch.manifest.find("index")
            rows = index.attributes["shape"][0] if index else count
            shares[batch] = shares.get(batch, 0) + count / rows
    for holder, _ in table.holders.values() if table.loose else ():
        if not (holder.manifest.find("lists") and holder.manifest.find("index")):  # a single call's
            shares[holder] = 1
    return shares
