"""The first half of gc decides which rows go, and marks what the others need. It writes nothing."""

import math
import struct
from array import array
from bisect import bisect_left
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from ... import events
from ...errors import Corrupt
from ...model.calls import SUPERSEDED, CallDescription, mark_of, obsolete, refreshed_at, superseded
from ...model.policy import Policy
from ...model.records import RefKind, owner_of, pins_of
from ...model.refs import Ref
from ...model.units import format_size
from ...posix.interrupts import checkpoint
from ..reftable import rows
from ..store import LocalStore
from .appraisal import Appraiser
from .marking import Marks

_REMEMBER_GONE = 30 * 86400.0
_FEW_GONE = 500
_RANK = struct.Struct(">?dH")  # as bytes, positive doubles sort by value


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
        self._batches: list[Ref] = []
        self._superseded: set[str] = set()
        self._results = 0
        self._appraiser = Appraiser(store, self._now)
        self._is_choosing = policy.max_size is not None or policy.older_code
        """Whether refs are compared with each other, for which each one's description is read."""

    def plan(self) -> Plan:
        events.begin("marking", unit="refs")
        self._marks.leases()
        self._survey()
        self._refs()
        self._keep_refreshed()
        self._history()
        self._attested.freeze()
        gone: list[tuple[float, Doomed]] = []
        for key, value in self._store.table.rows(self._store.lock_timeout):
            if key.startswith(rows.ATTESTATION) and key not in self._attested:
                self._plan.doomed.append(Doomed(key, value))
                continue
            self._plan.row_bytes += len(key) + len(value) + 6
            if key.startswith(rows.GONE):
                when, _ = rows.unpack_gone(value)
                if self._now - when > _REMEMBER_GONE:
                    self._plan.doomed.append(Doomed(key, value))
                elif self._policy.is_automatic:
                    gone.append((when, Doomed(key, value)))
        # A store that evicts all day would fill its size with these.
        self._plan.doomed += [row for _, row in sorted(gone)[: -max(_FEW_GONE, self._results)]]
        self._marks.claims()
        return self._plan

    def _survey(self) -> None:
        """Find the pins, which keep the rows of their versions and refs, and what is replaced."""
        store = self._store
        for key, value in store.table.rows(store.lock_timeout, rows.REF):
            kind = RefKind.of(rows.unpack(value).name) if b"/." in value else RefKind.ORDINARY
            self._results += kind.has_results
            if kind is RefKind.PIN:
                self._pins.append(rows.unpack(value).name)
            elif kind is RefKind.BATCH:
                ref = self._described(key, value)
                self._batches.append(replace(ref, used=self._appraiser.last_use(ref)))
            elif kind is RefKind.ORDINARY and self._is_choosing:
                self._appraiser.survey(ref := self._described(key, value), ref.name)
        self._pins.sort()
        self._superseded = superseded(self._batches)
        self._obsolete = obsolete(self._batches, self._now - self._policy.keep_history)

    def _described(self, key: bytes, value: bytes) -> Ref:
        with self._store.reading() as txn:
            return rows.described(txn, key, value)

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
            if (kind := RefKind.of(ref.name)) is RefKind.RECORD:
                self._plan.has_records = True
            elif not (kind.has_results and self._may_go(ref)) or self._is_held(
                ref := self._described(key, value)
            ):
                self._keep(ref)
            elif why := self._why_not_kept(ref):
                self._evict(key, value, why)
            elif policy.max_size is None or not self._is_expendable(ref):
                self._keep(ref)
            else:
                contenders.append(_ranked(self._is_replaced(ref), self._idleness(ref), key, value))
        for key, value in self._over_budget(contenders):
            limit = "" if policy.is_automatic else f"={format_size(policy.max_size or 0)}"
            self._evict(key, value, f"least worth keeping, over max_size{limit}")

    def _may_go(self, ref: Ref) -> bool:
        """Rule out most refs of a plain gc, with no further read."""
        return (
            self._is_choosing
            or self._policy.older_than is not None
            or ref.key in self._obsolete
            or owner_of(ref.name) in self._appraiser.expiring
        )

    def _is_held(self, ref: Ref) -> bool:
        """Say whether it is pinned or open, or is a batch of a map that is running."""
        if ref.pinned or self._has_pin(ref):
            return True
        call, is_leased = CallDescription.parse(ref.text), self._marks.probe.artifact
        return is_leased(ref.id) or bool(call and call.lease and is_leased(call.lease))

    def _why_not_kept(self, ref: Ref) -> str:
        """Say why a ref goes however much room there is, if it does."""
        policy, appraiser, name = self._policy, self._appraiser, owner_of(ref.name)
        if ref.key in self._obsolete:
            return SUPERSEDED
        if appraiser.has_expired(ref, name) and self._is_expendable(ref, has_expired=True):
            return "older than its max_age"
        if policy.older_code and appraiser.is_of_older_code(ref, name):
            return "replaced by a result of newer code"
        if (
            policy.older_than is not None
            and self._now - appraiser.last_use(ref) >= policy.older_than
        ):
            return f"unused for longer than older_than={policy.older_than:g}s"
        return ""

    def _is_expendable(self, ref: Ref, *, has_expired: bool = False) -> bool:
        policy, appraiser = self._policy, self._appraiser
        if not (policy.is_automatic or has_expired):
            return True
        is_a_shield = policy.has_mirrors and not has_expired and appraiser.is_refreshed(ref)
        return not is_a_shield and appraiser.can_be_rebuilt(ref, may_use_the_network=has_expired)

    def _is_replaced(self, ref: Ref) -> bool:
        is_of_older_code = self._appraiser.is_of_older_code
        return mark_of(ref.key) in self._superseded or is_of_older_code(ref, owner_of(ref.name))

    def _idleness(self, ref: Ref) -> float:
        return max(0, self._appraiser.idleness(ref))

    def _keep_refreshed(self) -> None:
        """Keep a refreshed batch for as long as one that it outranks, which would hit again."""
        going = {ref.key for ref in self._batches if rows.slot(ref.name, ref.key) in self._evicted}
        oldest: dict[str, float] = {}
        for ref in sorted(self._batches, key=refreshed_at):
            if not (call := CallDescription.parse(ref.text)):
                continue
            is_needed = call.refreshed > oldest.get(of := call.shared.key, math.inf)
            if ref.key in going and is_needed and ref.key not in self._obsolete:
                self._spare(ref)
            elif ref.key not in going:
                oldest.setdefault(of, call.refreshed)

    def _spare(self, batch: Ref) -> None:
        slots = {rows.slot(name, batch.key) for name in (batch.name, owner_of(batch.name))}
        self._evicted -= slots
        self._plan.doomed[:] = (it for it in self._plan.doomed if it.key[1:] not in slots)
        self._keep(batch)

    def _history(self) -> None:
        """Keep recent overwritten versions, as far as the current ones have left room."""
        policy, contenders = self._policy, []
        for key, value in self._store.table.rows(self._store.lock_timeout, rows.HISTORY):
            old = self._described(key, value)
            is_old = max(0, self._now - old.used) >= policy.keep_history
            is_old |= self._appraiser.has_expired(old, old.name)
            is_kept = self._has_pin(old, old.id) or (
                policy.is_automatic and not CallDescription.parse(old.text)
            )
            if rows.slot_of(key) in self._evicted or (is_old and not is_kept):
                self._plan.doomed.append(Doomed(key, value))
                continue
            self._attested.add(rows.attestation_key(old))
            if is_kept or policy.max_size is None or not self._is_expendable(old):
                self._marks.artifact_if_whole(old.id)
            else:
                contenders.append(_ranked(False, max(0, self._now - old.used), key, value))
        self._plan.doomed += [Doomed(*row) for row in self._over_budget(contenders)]

    def _over_budget(self, contenders: list[bytes]) -> list[tuple[bytes, bytes]]:
        """Keep the most valuable that fit; return the rest, the least valuable first."""
        contenders.sort(reverse=True)
        rest = []
        while contenders:
            checkpoint()
            key, value = _unranked(contenders.pop())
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
                share = self._share * key.startswith(rows.REF)
                if cost + share and self._marks.size + cost + share > (self._policy.max_size or 0):
                    rest.append((key, value))
                else:
                    self._marks.artifact(ref.id, manifest)
                    self._marks.size += share
        return rest[::-1]

    @property
    def _share(self) -> int:
        """What each ref costs besides its objects' bytes. For a small result, that is most."""
        return self._policy.overhead // max(1, self._results)

    def _keep(self, ref: Ref) -> None:
        self._marks.size += self._share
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


def _ranked(is_replaced: bool, idleness: float, key: bytes, value: bytes) -> bytes:
    """Pack a row into bytes that sort the most valuable first. Tuples would take more room."""
    return _RANK.pack(is_replaced, idleness, len(key)) + key + value


def _unranked(packed: bytes) -> tuple[bytes, bytes]:
    *_, key_size = _RANK.unpack_from(packed)
    middle = _RANK.size + key_size
    return packed[_RANK.size : middle], packed[middle:]
