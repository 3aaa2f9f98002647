"""Every look-up that a caller makes passes through here, for lock files and for lineage."""

import os
from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import lru_cache
from typing import TYPE_CHECKING

from ..core.artifact import Artifact
from ..core.describe import Description
from ..core.provenance import recorder
from ..core.resolver import Resolver
from ..errors import Conflict, Corrupt, Miss, Unavailable, storage_errors
from ..model.calls import CallDescription
from ..model.ids import Key, short
from ..model.refs import NO_DESCRIPTION, Address

if TYPE_CHECKING:
    from .lockfile import Locked

_ABOUT = 120  # characters


def note_use(
    resolver: Resolver,
    artifact: Artifact,
    call: Callable[[], str] = str,
    failed: Iterable[int] = (),
) -> Artifact:
    """`call` gives the hash of a cached call's arguments, and `failed` the gaps in a map.

    What a build uses belongs to its lineage, and not to the lock file, which would otherwise differ
    between a run that builds and one that hits.
    """
    settings, address = resolver.settings, artifact._address
    if recorder.current.get():
        artifact._note_use()
    elif settings.record and address and settings.record != settings.lock:
        from ..core.publisher import give_own_ref
        from ..core.unstored import REFUSALS
        from .lockfile import Locked
        from .recording import record

        stored, id = artifact._origin
        if stored and id != artifact.id and _is_disposable(stored):
            with suppress(*REFUSALS, Conflict, Unavailable):  # then its batch must do
                give_own_ref(resolver, artifact)
                stored = None
        batch = f"{stored.name} {stored.key} {id}" if stored and id != artifact.id else ""
        entry = Locked(
            address.name, about(address), artifact.manifest.id, address.key, call(), batch
        )
        entry = entry._replace(failed=" ".join(map(str, failed)))
        record(settings.record, entry, settings.lock_timeout)
    return artifact


def _is_disposable(batch: Address) -> bool:
    return (call := CallDescription.parse(batch.text)) is not None and call.is_disposable


def about(address: Address) -> str:
    from ..model.difference import arguments

    text = "" if address.text == NO_DESCRIPTION else arguments(address.text)
    return text if len(text) <= _ABOUT else text[: _ABOUT - 3] + "..."


def open_locked(
    resolver: Resolver, address: Address, call: str = "", today: Callable[[], Key] | None = None
) -> Artifact:
    """Open what the lock file gives for a ref, or for the cached call with these arguments.

    If one run had several results of that call, `today` gives the key that it would have now.
    """
    lock = str(resolver.settings.lock)
    with storage_errors(f"look up {address} in {lock}"):
        found = lines_for(lock, address.name, call or address.key)
        if len({each.id for each in found}) > 1 and today:
            key = today()
            found = [each for each in found if each.key == key] or found
        if not found:
            described = f" ({about(address)})" if about(address) else ""
            raise Miss(
                f"{address.name}{described} is not in the lock file {lock}",
                advice="record the run again, or go on without the lock",
            )
        if len(ids := sorted({short(each.id) for each in found})) > 1:
            raise Miss(
                f"{lock} has {len(ids)} versions of {found[0]}: {', '.join(ids)}",
                advice="delete the lines of those that are not wanted",
            )
        return _opened(resolver, found[0], address._replace(key=found[0].key), lock)


def open_described(resolver: Resolver, name: str, description: Description) -> Artifact:
    """Open what the lock file gives for a description, under whichever of its keys it has."""
    addresses, lock = description.addresses(name), str(resolver.settings.lock)
    with storage_errors(f"look up {name} in {lock}"):
        listed = [each for each in addresses if lines_for(lock, name, each.key)]
    return open_locked(resolver, (listed or addresses)[0])


def lines_for(lock: str, name: str, call_or_key: str) -> "list[Locked]":
    status = os.stat(lock)
    slots = _by_slot(lock, (status.st_ino, status.st_size, status.st_ctime_ns))
    return slots.get((name, call_or_key), [])


@lru_cache(maxsize=8)
def _by_slot(lock: str, version: object) -> "dict[tuple[str, str], list[Locked]]":
    from . import lockfile

    slots: dict[tuple[str, str], list[Locked]] = {}
    for entry in lockfile.read(lock):
        for slot in {entry.slot, (entry.name, entry.key)}:
            slots.setdefault(slot, []).append(entry)
    return slots


def _opened(resolver: Resolver, entry: "Locked", address: Address, lock: str) -> Artifact:
    name, key, id = entry.stored
    try:
        opened = resolver.open_id(id)
    except Miss as miss:
        places = ", ".join(each.location for each in resolver.repositories)
        raise Miss(
            f"{lock} gives {short(entry.id)} for {entry}, and that is gone from {places}: "
            f"{miss.reason}",
            gone=True,
            advice="add a mirror that has it; `mirror pin --lock` keeps a run's versions",
        ) from None
    if not entry.batch:
        return Artifact(resolver, opened, address)
    from ..core.batches.reader import OpenItem
    from ..core.batches.table import Table

    batch = Address(name, key)
    with suppress(Corrupt):
        table = Table.of(Artifact(resolver, opened, batch))
        for row in table.rows.tolist():
            if bytes(row[1]).hex() == entry.id:
                return Artifact(resolver, OpenItem(table, row), address, (batch, id))
    raise Miss(f"{lock} gives {short(entry.id)} for {entry}, which its batch does not hold")
