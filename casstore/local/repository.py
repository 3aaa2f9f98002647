"""This makes a store a `Repository`, which opens artifacts, commits changes and moves refs."""

from __future__ import annotations

import os
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, nullcontext, suppress
from dataclasses import replace
from typing import TYPE_CHECKING

from ..errors import Conflict, Corrupt, Error, Miss
from ..model.ids import Key, ObjectId, short
from ..model.policy import Policy
from ..model.records import BY_NAME, pins_of
from ..model.refs import Address, Change, Ref, Version
from ..model.units import format_time
from ..posix import disk
from .layout import require_present
from .leases import Lease
from .reftable import journal, rows
from .reftable.table import Txn
from .store import LocalStore

if TYPE_CHECKING:  # listing refs needs none of these, and should start quickly
    from ..model.manifest import Entry, Manifest
    from ..model.reports import Finding, GcReport, Transfer, VerifyReport
    from .staging import Staging, Supply

TOUCH_EVERY = 3600.0
"""Last use is committed at most this often. In between, it is only in the log of uses."""

_BATCH_BYTES = 4 << 20


class LeasedArtifact:
    """This open artifact is in a store, where its lease keeps gc away."""

    __slots__ = ("_lease", "manifest", "path_of", "provenance", "repository")
    remote = None

    def __init__(
        self, repository: LocalRepository, manifest: Manifest, lease: Lease, *, checked: bool = True
    ) -> None:
        """Unless the members are `checked` already, each is checked when it is located."""
        self.repository, self.manifest, self._lease = repository, manifest, lease
        self.provenance = b""
        self.path_of = repository._store.objects.path if checked else None

    def locate(self, entries: Sequence[Entry]) -> list[str]:
        if not self.path_of:
            return self.repository._store.objects.locate(entries)
        return [self.path_of(entry.id) for entry in entries]

    def is_whole(self) -> bool:
        try:
            self.locate(() if self.path_of else self.manifest.members)
        except Corrupt:
            return False
        return True

    def close(self) -> None:
        self._lease.release()


class LocalRepository:
    """`max_size` is the configured size that gc evicts down to when it is given none."""

    is_remote = False

    def __init__(self, store: LocalStore, max_size: int | None = None) -> None:
        self._store, self._max_size = store, max_size
        self.location = store.root

    def close(self) -> None:
        self._store.table.close()

    # Reading

    def open(self, address: Address, *, touch: bool = False) -> LeasedArtifact:
        with self._store.reading() as txn:
            row = txn.get(rows.REF + (at := rows.slot(address.name, address.key)))
            if row is None:
                raise self._absent(txn, address)
            id, used, was_damaged = rows.glance(row)
            attestation = rows.attestation_beside(txn, at, row) if touch else None
            lease = self._store.leases.on_artifact(id)  # under the lock, so gc cannot come first
        try:
            opened = self._checked(id, lease)
        except Corrupt as error:
            ref = rows.unpack(row, address.text)
            raise Miss(f"{address} is damaged: {ref.damage or error}", ref) from None
        if touch:
            opened.provenance, store = attestation or b"", self._store
            store.note_use(address.name, address.key)
            if (was_damaged or store.clock() - used >= TOUCH_EVERY) and store.writable:
                self._touch(rows.unpack(row, address.text))
        return opened

    def open_id(self, id: ObjectId, *, again: bool = False) -> LeasedArtifact:
        from ..model.skimming import LONG

        lease = self._store.leases.on_artifact(id)
        self._store.let_gc_notice()
        try:
            if (manifest := self._store.objects.manifest_if_any(id, skim=True)) is None:
                raise Miss(f"there is no artifact {short(id)}")
            is_due = not again or len(manifest.data) < LONG
            checked = is_due and self._store.objects.check(manifest)
            return LeasedArtifact(self, manifest, lease, checked=checked)
        except (Corrupt, Miss) as error:
            lease.release()
            raise Miss(f"cannot open {short(id)} in {self.location}: {error.reason}") from None

    def _checked(self, id: ObjectId, lease: Lease) -> LeasedArtifact:
        try:
            manifest = self._store.objects.manifest(id, skim=True)
            checked = self._store.objects.check(manifest)
        except BaseException:
            lease.release()
            raise
        return LeasedArtifact(self, manifest, lease, checked=checked)

    def _absent(self, txn: Txn, address: Address) -> Miss:
        if gone := txn.get(rows.GONE + rows.slot(address.name, address.key)):
            when, why = rows.unpack_gone(gone)
            return Miss(f"{address} was {why} on {format_time(when)}", gone=True)
        return Miss(f"there is no ref {address}")

    def _touch(self, ref: Ref) -> None:
        """Record a use, if that can be done at once. A hit never fails or waits long for it."""
        with (
            suppress(Error, OSError),
            self._store.table.writing(0.05, self._store.modes, durable=self._store.durable) as txn,
        ):
            found = rows.current(txn, ref.address)
            if found and found == ref:
                rows.update(txn, replace(found, used=self._store.clock(), damage=None))

    def ref(self, address: Address) -> Ref | None:
        with self._store.reading() as txn:
            return rows.current(txn, address)

    def is_whole(self, ref: Ref) -> bool:
        try:
            self._store.objects.check(self._store.objects.manifest(ref.id))
        except Corrupt:
            return False
        return True

    def refs(self, prefix: str = "", *, exact: bool = False) -> Iterator[Ref]:
        start, after = rows.REF + rows.name_prefix(prefix + "\0" if exact else prefix), b""
        while batch := self._batch(start, after):
            for after, ref in batch:  # noqa: B007
                if ref.name == prefix or (not exact and ref.name.startswith(prefix)):
                    yield ref

    def _batch(self, start: bytes, after: bytes) -> list[tuple[bytes, Ref]]:
        """Read as many refs, with their rows' keys, as one short transaction can."""
        batch, size = [], 0
        with self._store.reading() as txn:
            for key, value in txn.batch(start, after):
                batch.append((key, ref := rows.with_pin(txn, rows.described(txn, key, value))))
                if (size := size + len(ref.text)) > _BATCH_BYTES:
                    break
        return batch

    def news(self, name: str, since: object = None) -> tuple[list[Ref], object]:
        """The bookmark is a position in the journal, which tells what rows to look at.

        It names the table's file too: another host's, or a rebuilt one, counts its own commits.
        """
        table, start = self._store.table, rows.REF + rows.name_prefix(name + "\0")
        with self._store.reading() as txn:
            file = os.stat(table.path)
            now = (os.uname().nodename, file.st_dev, file.st_ino), table.position(txn)
        if since == now:
            return [], now
        if isinstance(since, tuple) and since[0] == now[0]:
            with suppress(journal.Gap):  # it was compacted
                edits = journal.edits_between(table.journal, since[1], now[1])
                refs = map(self._ref_in, sorted({key for key, _ in edits if key.startswith(start)}))
                return [ref for ref in refs if ref and ref.name == name], now
        return list(self.refs(name, exact=True)), now

    def _ref_in(self, key: bytes) -> Ref | None:
        with self._store.reading() as txn:
            value = txn.get(key)
            return rows.described(txn, key, value) if value else None

    def ids(self, prefix: str) -> list[ObjectId]:
        objects = self._store.objects
        return [id for id in objects.ids(prefix) if objects.manifest_if_any(id)]

    def history(self, address: Address) -> list[Ref]:
        with self._store.reading() as txn:
            pins = rows.pins(txn, pins_of(*address.identity))
            ref = rows.current(txn, address) if pins else self._existing(txn, address)
            listed = self._versions(txn, ref) if ref else []
        only_pinned = {pin.id: pin for pin in pins if all(pin.id != each.id for each in listed)}
        return listed + [
            replace(pin, name=address.name, key=address.key, text=address.text, pinned=True)
            for pin in sorted(only_pinned.values(), key=lambda pin: -pin.created)
        ]

    def _versions(self, txn: Txn, current: Ref) -> list[Ref]:
        """Return a ref's current version, and then the overwritten ones, newest first."""
        older = reversed(rows.history(txn, rows.slot(current.name, current.key)))
        refs = [current, *(rows.unpack(value, current.text) for _, value in older)]
        return [rows.with_pin(txn, ref) for ref in refs]

    def versions(self, prefix: str = "", key: str | None = None) -> Iterator[Version]:
        for listed in [Address(prefix, Key(key))] if key else self.refs(prefix):
            with self._store.reading() as txn:
                at = rows.slot(listed.name, listed.key)
                row = txn.get(rows.REF + at)
                refs = self._versions(txn, rows.unpack(row, rows.text(txn, at))) if row else []
                found = [Version(r, rows.attestation(txn, r), r is refs[0]) for r in refs]
            yield from found

    def _existing(self, txn: Txn, address: Address) -> Ref:
        if ref := rows.current(txn, address):
            return ref
        raise self._absent(txn, address)

    # Writing

    def require_writable(self, action: str) -> None:
        self._store.require_writable(action)

    def commit(self, changes: Sequence[Change], supply: Supply) -> Transfer:
        from ..model.reports import Transfer

        store, installed = self._store, []
        manifests = [change.manifest for change in changes if change.manifest]
        if supply.staging:
            needed = {id: size for each in manifests for id, size in each.objects().items()}
            installed = [needed[id] for id in supply.staging.install(needed)]
        else:
            with store.reading() as txn:
                moves = [change.moves(rows.current(txn, change.address)) for change in changes]
            if store.durable and store.writable:
                # A killed writer may have healed one of these refs, and not synced its object.
                for folder in store.objects.folders_of(manifests):
                    disk.sync_path(folder)
            if not any(moves):
                return Transfer(0, len(changes), 0, 0)
            store.require_writable(f"change {changes[0].address}")
        changes = [c._replace(attestation=c.attested()) if c.sign else c for c in changes]
        moved = self._write(changes, supply.staging)
        if manifests and moved:
            # At most a block more for each file, and two copies of each row in half-empty pages.
            texts = sum(
                len(each.address.text) + len(each.attestation.provenance) for each in changes
            )
            store.grew(sum(installed) + 4096 * len(installed) + 4 * texts + 1024 * len(changes))
        return Transfer(moved, len(changes) - moved, len(installed), sum(installed))

    def _write(self, changes: Sequence[Change], staging: Staging | None) -> int:
        """Commit the changes, or have another writer do so, and return how many refs have moved."""
        from . import offers

        store, adds = self._store, any(change.manifest for change in changes)
        offer = offers.Offer(store, staging, changes)
        try:
            with store.writing(freeing=not adds, if_busy=offer) as txn:
                offer.settle()
                if staging:
                    staging.require_open()  # only its claims have kept gc away until now
                now = store.clock()
                moved = sum(self._apply(txn, change, now) for change in changes)
                if moved and adds and store.durable:
                    offers.take_all(store, txn, now, self.is_whole)
        except offers.Taken:
            return len(changes)
        except BaseException:
            offer.withdraw()
            raise
        return moved

    def _apply(self, txn: Txn, change: Change, now: float) -> bool:
        (name, key, text), manifest = change.address, change.manifest
        old = rows.current(txn, change.address)
        if not change.moves(old):
            return False
        if manifest is None:
            rows.remove(txn, rows.slot(name, key), now, f"removed by uid {os.geteuid()}")
        else:
            new = Ref(name, key, manifest.id, manifest.size, now, now, text=text)
            is_damaged = old is not None and old.is_version(change.broken)
            rows.move(txn, new, old, change.attestation, keep_old=not is_damaged)
        return True

    def open_committed(self, manifest: Manifest) -> LeasedArtifact:
        lease = self._store.leases.on_artifact(manifest.id)
        self._store.let_gc_notice()
        return LeasedArtifact(self, manifest, lease)

    def build_lock(self, address: Address, timeout: float | None) -> AbstractContextManager[None]:
        return nullcontext()  # no other host uses a store

    def set_pinned(self, address: Address, pinned: bool) -> None:
        """Pin the current version, or release every version that no lock file holds."""

        with self._store.reading() as txn:
            held = self._held(txn, address)
            ref = self._existing(txn, address) if pinned or not held else None
        if (ref and ref.id in held) if pinned else not held:
            return
        self.require_writable(f"{'pin' if pinned else 'unpin'} {address}")
        with self._store.writing(freeing=True) as txn:  # unpinning is a step towards free space
            if pinned:
                return rows.pin(txn, self._existing(txn, address))
            if (ref := rows.current(txn, address)) and ref.pinned:
                rows.update(txn, replace(ref, pinned=False))
            for pin in self._named_pins(txn, address):
                rows.remove(txn, rows.slot(pin.name, pin.key), self._store.clock(), "unpinned")

    def _named_pins(self, txn: Txn, address: Address) -> list[Ref]:
        pins = rows.pins(txn, pins_of(*address.identity))
        return [pin for pin in pins if pin.name.endswith(BY_NAME)]

    def _held(self, txn: Txn, address: Address) -> set[ObjectId]:
        """Return the ids of the versions that were pinned by this ref's name."""
        ids = {pin.id for pin in self._named_pins(txn, address)}
        return ids | {ref.id} if (ref := rows.current(txn, address)) and ref.pinned else ids

    def rollback(self, address: Address) -> LeasedArtifact:
        self.require_writable(f"roll back {address}")
        with self._store.reading() as txn:
            current, *older = self._versions(txn, self._existing(txn, address))
        if not older:
            raise Miss(f"{address} has no earlier version; gc keeps them for keep_history")
        opened = self.open_id(older[0].id)
        with self._store.writing() as txn:
            found = self._existing(txn, address)
            if not found.is_version(current):
                raise Conflict(
                    f"{address} moved during the rollback", found.id, advice="look again and retry"
                )
            now = self._store.clock()
            restored = replace(older[0], created=now, used=now, pinned=False, damage=None)
            rows.move(txn, restored, found, rows.attestation(txn, older[0]), keep_old=True)
        return opened

    # Maintenance, which is imported when it is used

    def collect(self, policy: Policy, *, dry_run: bool) -> GcReport:
        from .gc.collect import collect

        require_present(self.location)
        if policy.max_size is None:
            policy = policy._replace(max_size=self._max_size)
        return collect(self._store, policy, dry_run=dry_run)

    def verify(self, *, repair: bool) -> VerifyReport:
        from .verify import verify

        require_present(self.location)
        return verify(self._store, mend=repair)

    def findings(self) -> list[Finding]:
        from .doctor import check_filesystem, check_store

        return [check_filesystem(self.location), *check_store(self._store)]
