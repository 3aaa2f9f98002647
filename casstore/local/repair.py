"""`verify(repair=True)` makes these repairs. It holds the gc lock, and deletes no data."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import chain

from ..model.ids import ObjectId
from ..model.refs import PLAIN_KEY, Ref
from ..posix import disk
from .reftable import journal, rows
from .reftable.journal import Edit
from .reftable.table import TABLE, build
from .staging import Staging
from .store import LocalStore

QUARANTINE = "quarantine"
LOST = "lost+found/"


def _quarantined(store: LocalStore, name: str) -> str:
    folder = f"{store.root}/{QUARANTINE}"
    store.modes.ensure_folder(folder, via=f"{store.root}/staging")
    return f"{folder}/{name}.{os.urandom(4).hex()}"


def quarantine(store: LocalStore, id: ObjectId) -> bool:
    """Move a damaged object away, so that its refs miss and the next build replaces it."""
    path = store.objects.path(id)
    try:
        disk.rename(path, _quarantined(store, id))
        if store.durable:
            disk.sync_path(os.path.dirname(path))
    except OSError:
        return not os.path.lexists(path)
    return True


def mend_mode(store: LocalStore, path: str, mode: int) -> bool:
    with suppress(OSError):
        os.chown(path, -1, store.modes.group)
    with suppress(OSError):
        os.chmod(path, mode)
        return store.modes.problem(os.stat(path), mode) is None
    return False


def retire(store: LocalStore, key: bytes, value: bytes, damage: str) -> None:
    """Drop a broken earlier version. A broken ref keeps its pin and history, and gets a note."""
    with store.writing(freeing=True) as txn:
        if txn.get(key) == value:
            noted = rows.pack(replace(rows.unpack(value), damage=damage))
            txn.edits[key] = noted if key.startswith(rows.REF) else None


def rebuild_table(store: LocalStore) -> int | None:
    """Replace the table from the journal.

    If the journal has gaps too, every artifact that is left without a ref gets one under
    `lost+found/`, to keep it from gc; their number is returned.
    """
    table = store.table
    with Staging(store) as staging, table.lock.held(store.lock_timeout, exclusive=True):
        replay = journal.Replay(table.journal)
        replay.skim()
        lost = None if replay.whole else _nameless(store, replay)
        edits: Iterable[Edit] = journal.Replay(table.journal)
        path = staging.new_path()
        build(path, store.modes, chain(edits, lost or ()), replay.version, sync=store.durable)
        table.close()
        with suppress(OSError):
            disk.link_if_absent(table.path, _quarantined(store, TABLE))
        if os.path.isdir(table.path):
            disk.rename(table.path, _quarantined(store, TABLE))
        disk.rename(path, table.path)
        if store.durable:
            disk.sync_path(store.root)
    return None if lost is None else len(lost)


def _nameless(store: LocalStore, edits: Iterable[Edit]) -> list[Edit]:
    named = set({key: rows.artifact_in(key, value) for key, value in edits}.values())
    found: list[Edit] = []
    now = store.clock()
    for id in store.objects.ids():
        if id not in named and (manifest := store.objects.manifest_if_any(id)):
            ref = Ref(LOST + id, PLAIN_KEY, id, manifest.size, now, now)
            found.append((rows.REF + rows.slot(ref.name, ref.key), rows.pack(ref)))
    return found
