"""Writers that find the ref table busy share one commit, and so its three syncs.

A writer whose objects are durable, and who must wait, *offers* its refs in a file. Whoever gets the
lock next adds all offers to its own transaction, commits, and renames each file to say so.

    staging/<token>.<random>.offer  →  staging/<token>.<random>.taken

Only refs that do not exist are taken, so nobody decides on another's behalf what to replace. Any
other offer is left alone, and its writer commits for itself. So does one whose taker died before
the rename, and who then finds its refs in place. It cannot tell that from never having been taken,
so an overwrite is not offered: a second commit would undo whatever came after the first.
"""

import json
import os
import stat
from collections.abc import Callable, Sequence
from contextlib import closing, suppress
from functools import partial

from ..model.attestation import Attestation
from ..model.refs import Change, Ref
from ..posix import disk
from .objects import read_file
from .reftable import rows
from .reftable.table import Txn
from .staging import Staging, token_of
from .store import LocalStore

_OFFER, _TAKEN = ".offer", ".taken"
_OBJECTS, _BYTES = 64, 64 << 10  # in one offer, so that it is quick to take
_AT_ONCE = 128


class Taken(Exception):
    """Ends the wait for the lock: another writer has committed the offer."""


class Offer:
    """Call this whenever the lock is busy, and then `settle` it, or `withdraw` it."""

    def __init__(self, store: LocalStore, staging: Staging | None, changes: Sequence[Change]):
        self._store, self._changes = store, changes
        self._staging = staging if store.durable else None
        self._path = ""

    def __call__(self) -> None:
        if not self._staging:
            return
        self._staging.require_open()
        if self._path:
            if os.path.exists(self._path + _TAKEN):
                raise Taken
        elif data := _packed(self._changes):
            self._path = self._staging.own(f".{os.urandom(8).hex()}", _OFFER, _TAKEN)
            with suppress(OSError):  # we can still wait for our own turn
                modes = self._store.modes
                modes.write(self._path + _OFFER, data, modes.immutable, sync=False)
        else:
            self._staging = None

    def settle(self) -> None:
        """With the lock held, raise `Taken` or make sure that it never will be."""
        if self._path:
            self()
            self.withdraw()

    def withdraw(self) -> None:
        if self._path:
            with suppress(OSError):  # closing the staging tries again, and ends its lease
                os.unlink(self._path + _OFFER)


def _packed(changes: Sequence[Change]) -> bytes | None:
    listed, objects = [], 0
    for change in changes:
        manifest = change.manifest
        if not manifest or change.overwrite or change.expect or change.inherited:
            return None
        if (objects := objects + 1 + len(manifest.members)) > _OBJECTS:
            return None
        listed.append([*change.address, manifest.id, manifest.size, change.attestation.dump()])
    return data if len(data := json.dumps(listed).encode()) <= _BYTES else None


def take_all(store: LocalStore, txn: Txn, now: float, is_whole: Callable[[Ref], bool]) -> None:
    """Add the waiting writers' refs to a durable transaction."""
    for path in _live_offers(store):
        try:
            offered = _read(path + _OFFER, now)
            # gc cannot delete while we have the lock, and afterwards it hears of the commit.
            if any(rows.current(txn, ref.address) or not is_whole(ref) for ref, _ in offered):
                continue
        except (OSError, ValueError):  # it was withdrawn, or is still being written
            continue
        for ref, attestation in offered:
            rows.move(txn, ref, None, attestation, keep_old=False)
        txn.afterwards.append(partial(_acknowledge, path))


def _live_offers(store: LocalStore) -> list[str]:
    """A dead writer's offer could bring back a ref that has since been built and removed."""
    folder = f"{store.root}/staging"
    with suppress(OSError):  # their writers will see to them
        names = [name for name in os.listdir(folder) if name.endswith(_OFFER)]
        # In a sticky folder, another user's offer could be committed but never marked.
        if names and not os.stat(folder).st_mode & stat.S_ISVTX:
            with closing(store.probe()) as probe:
                live = [n for n in names if (token := token_of(n)) and probe.staging(token)]
            return [f"{folder}/{name.removesuffix(_OFFER)}" for name in live[:_AT_ONCE]]
    return []


def _read(path: str, now: float) -> list[tuple[Ref, Attestation]]:
    return [
        (Ref(name, key, id, size, now, now, text=text), Attestation.parse(attestation))
        for name, key, text, id, size, attestation in json.loads(read_file(path, _BYTES))
    ]


def _acknowledge(path: str) -> None:
    with suppress(OSError):
        disk.rename(path + _OFFER, path + _TAKEN)
