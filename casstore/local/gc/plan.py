"""The first half of gc decides which rows go, and marks what the others need. It writes nothing."""

import struct
from array import array
from bisect import bisect_left
from dataclasses import dataclass, field
from typing import NamedTuple

from ... import events
from ...errors import Corrupt
from ...model.calls import SUPERSEDED, obsolete
from ...model.policy import Policy
from ...model.records import RefKind, pins_of
from ...model.refs import Ref
from ...model.units import format_size
from ...posix.interrupts import checkpoint
from ..reftable import rows
from ..store import LocalStore
from .marking import Marks

_REMEMBER_GONE = 30 * 86400.0
_RANK = struct.Struct(">dH")  # as bytes, positive doubles sort by value


class Doomed(NamedTuple):
    """This row is to be deleted if it still has this value. `why` is set only for a ref."""

    key: bytes
    value: bytes
    why: str = ""


@dataclass
class Plan:
    marks: Marks
    doomed: list[Doomed] = field(default_factory=list)
    row_bytes: int = 0
    has_records: bool = False
    """Records go with their results, so they are marked once the doomed rows are gone."""


class _Hashes:
    """This is a set of keys in an eighth of the memory. A false yes only leaves a row for later."""

    def __init__(self) -> None:
        self._buckets = [array("q") for _ in range(64)]

    def add(self, key: bytes) -> None:
        self._buckets[hash(key) % 64].append(hash(key))

    def freeze(self) -> None:
        for bucket in self._buckets:
            bucket[:] = array("q", sorted(bucket))

    def __contains__(self, key: bytes) -> bool:
        bucket = self._buckets[hash(key) % 64]
        return (at := bisect_left(bucket, hash(key))) < len(bucket) and bucket[at] == hash(key)


class Planner:
    def __init__(self, store: LocalStore, policy: Policy) -> None:
        self._store, self._policy = store, policy
        self._now = store.clock()
        self._plan = Plan(Marks(store))
        self._marks = self._plan.marks
        self._evicted: set[bytes] = set()
        self._attested = _Hashes()
        self._pins: list[str] = []
        self._obsolete: set[str] = set()

    def plan(self) -> Plan:
        events.begin("marking", unit="refs")
        self._marks.leases()
        self._survey_hidden()
        self._refs()
        self._history()
        self._attested.freeze()
        for key, value in self._store.table.rows(self._store.lock_timeout):
            if key.startswith(rows.ATTESTATION) and key not in self._attested:
                self._plan.doomed.append(Doomed(key, value))
                continue
            self._plan.row_bytes += len(key) + len(value) + 6
            if key.startswith(rows.GONE):
                when, _ = rows.unpack_gone(value)
                if self._now - when > _REMEMBER_GONE:
                    self._plan.doomed.append(Doomed(key, value))
        self._marks.claims()
        return self._plan

    def _survey_hidden(self) -> None:
        """Find the pins, which keep the rows of their versions and refs, and the old batches."""
        store, batches = self._store, []
        for key, value in store.table.rows(store.lock_timeout, rows.REF):
            kind = RefKind.of(rows.unpack(value).name) if b"/." in value else RefKind.ORDINARY
            if kind is RefKind.PIN:
                self._pins.append(rows.unpack(value).name)
            elif kind is RefKind.BATCH:
                with store.reading() as txn:
                    batches += [rows.described(txn, key, value)] if txn.get(key) else []
        self._pins.sort()
        self._obsolete = obsolete(batches, self._now - self._policy.keep_history)

    def _has_pin(self, ref: Ref, id: str = "") -> bool:
        """Say whether this version of a ref is pinned, or without an id, whether any is."""
        if not self._pins:
            return False
        at = bisect_left(self._pins, prefix := pins_of(ref.name, ref.key, id))
        return at < len(self._pins) and self._pins[at].startswith(prefix)

    def _refs(self) -> None:
        store, policy, contenders = self._store, self._policy, []
        refs = store.table.rows(store.lock_timeout, rows.REF)
        for key, value in store.objects.reading_ahead(refs, rows.id_of):
            events.advance(1)
            ref = rows.unpack(value)
            self._attested.add(rows.attestation_key(ref))
            stale = policy.older_than is not None and self._now - ref.used >= policy.older_than
            if (kind := RefKind.of(ref.name)) is RefKind.RECORD:
                self._plan.has_records = True
            elif (
                ref.pinned
                or self._has_pin(ref)
                or not kind.has_results
                or not (stale or policy.max_size is not None or ref.key in self._obsolete)
                or self._marks.probe.artifact(ref.id)
            ):
                self._keep(ref)
            elif ref.key in self._obsolete:
                self._evict(key, value, SUPERSEDED)
            elif stale:
                self._evict(key, value, f"unused for longer than older_than={policy.older_than:g}s")
            else:
                contenders.append(_ranked(ref, key, value))
        for key, value in self._over_budget(contenders):
            limit = format_size(policy.max_size or 0)
            self._evict(key, value, f"least recently used, over max_size={limit}")

    def _history(self) -> None:
        """Keep recent overwritten versions, as far as the current ones have left room."""
        contenders = []
        for key, value in self._store.table.rows(self._store.lock_timeout, rows.HISTORY):
            old = rows.unpack(value)
            is_old = max(0, self._now - old.used) >= self._policy.keep_history
            is_pinned = self._has_pin(old, old.id)
            if rows.slot_of(key) in self._evicted or (is_old and not is_pinned):
                self._plan.doomed.append(Doomed(key, value))
                continue
            self._attested.add(rows.attestation_key(old))
            if is_pinned or self._policy.max_size is None:
                self._marks.artifact_if_whole(old.id)
            else:
                contenders.append(_ranked(old, key, value))
        self._plan.doomed += [Doomed(*row) for row in self._over_budget(contenders)]

    def _over_budget(self, contenders: list[bytes]) -> list[tuple[bytes, bytes]]:
        """Keep the most recently used for as long as they fit; return the rest, oldest first."""
        contenders.sort()
        while contenders:
            checkpoint()
            key, value = _unranked(contenders[-1])
            ref = rows.unpack(value)
            try:
                manifest = self._store.objects.manifest(ref.id)
            except Corrupt:
                if key.startswith(rows.REF):
                    self._keep(ref)
                else:
                    self._marks.artifact_if_whole(ref.id)
            else:
                cost = self._marks.cost(manifest)
                if cost and self._marks.size + cost > (self._policy.max_size or 0):
                    break
                self._marks.artifact(ref.id, manifest)
            contenders.pop()
        return [_unranked(contender) for contender in contenders]

    def _keep(self, ref: Ref) -> None:
        try:
            self._marks.artifact(ref.id)
        except Corrupt as error:
            if not ref.damage:
                raise Corrupt(
                    f"gc deletes nothing, because it cannot tell what {ref} needs: {error.reason}",
                    advice="rebuild or remove that ref, or run `casstore verify --repair`",
                ) from None

    def _evict(self, key: bytes, value: bytes, why: str) -> None:
        self._evicted.add(rows.slot_of(key))
        self._plan.doomed.append(Doomed(key, value, why))


def _ranked(ref: Ref, key: bytes, value: bytes) -> bytes:
    """Pack a row into bytes that sort by last use. Tuples would take several times the memory."""
    return _RANK.pack(ref.used, len(key)) + key + value


def _unranked(packed: bytes) -> tuple[bytes, bytes]:
    _, key_size = _RANK.unpack_from(packed)
    middle = _RANK.size + key_size
    return packed[_RANK.size : middle], packed[middle:]
