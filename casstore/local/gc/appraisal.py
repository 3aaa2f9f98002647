"""Says what a ref is worth: whether it has expired, has been replaced, and can be built again."""

import glob
import json
import math
import os
from collections import defaultdict
from contextlib import suppress
from typing import Any

from ...errors import Corrupt
from ...model import facts
from ...model.calls import REFRESHED, TRACED, CallDescription, fields_of, refreshed_at
from ...model.ids import Key
from ...model.provenance import BUILDS, Provenance
from ...model.refs import Address, Ref, key_of
from .. import uses
from ..objects import read_file
from ..reftable import rows
from ..store import LocalStore

_AGES_AGREE = 30 * 86400.0
"""Of the `max_age`s that were asked for within so long of the latest, the longest counts."""
_BYTES_A_SECOND = 10 << 20
"""A result that is built at this speed ages as the clock goes, and a slower one more slowly."""
_UNREPEATABLE = ("unseen:network", "unseen:programs")  # such a program may have used the network
_OF_FILES = ("file ", "many ", "glob ", "list ", "ref ")


class Appraiser:
    """The refs that it is given have their descriptions."""

    def __init__(self, store: LocalStore, now: float) -> None:
        self._store, self._now = store, now
        totals = store.uses.read()
        self._used = {key[1:]: rest[0] for key, rest in totals.items() if key[0] == uses.USED}
        self._ages = _max_ages(totals)
        self.expiring = {name for name, _ in self._ages}
        """The names that have a `max_age`."""
        self._latest: dict[bytes, tuple[float, bytes]] = {}
        """For each call, the last use and the slot of the result that was used last."""

    def last_use(self, ref: Ref) -> float:
        """A ref's own time is written only hourly, since that takes a commit."""
        noted: float = self._used.get((ref.name, ref.key[: uses.DIGITS]), 0)
        return max(ref.used, min(noted, self._now))

    def has_expired(self, ref: Ref, name: str) -> bool:
        """`name` is its function's. A result was built no later than its ref was created."""
        if not (call := CallDescription.parse(ref.text)):
            return False
        return self._now - ref.created > self._ages.get((name, call.code[: uses.DIGITS]), math.inf)

    def idleness(self, ref: Ref) -> float:
        """Return the time since its last use, weighed by its size and its time to rebuild."""
        idle = self._now - self.last_use(ref)
        made = self._provenance(ref) if CallDescription.parse(ref.text) else None
        if not made or made.seconds is None:
            return idle
        # The floors keep the noise in small figures from outweighing the last use.
        return idle * (ref.size + (1 << 20)) / ((made.seconds + 0.1) * _BYTES_A_SECOND)

    def _provenance(self, ref: Ref) -> Provenance | None:
        with self._store.reading() as txn:
            attestation = rows.attestation(txn, ref)
        return Provenance.parse(attestation.provenance)

    # Older code

    def survey(self, ref: Ref, name: str) -> None:
        """Take note of a ref. All must be noted before any is asked about."""
        call = CallDescription.parse(ref.text)
        if call and (call.fields.get("@first") or not call.is_batch):
            entry = self.last_use(ref), rows.slot(ref.name, ref.key)
            known_by = _call(name, call)
            self._latest[known_by] = max(entry, self._latest.get(known_by, entry))

    def is_of_older_code(self, ref: Ref, name: str) -> bool:
        """Say whether a result of the same call, under edited code, has been used since."""
        call = CallDescription.parse(ref.text)
        if not call or not (latest := self._latest.get(_call(name, call))):
            return False
        if latest[0] <= self.last_use(ref):
            return False
        with self._store.reading() as txn:
            row = txn.get(key := rows.REF + latest[1])
            newer = row and rows.described(txn, key, row)
        if not newer or not (theirs := CallDescription.parse(newer.text)):
            return False
        ours, made = self._provenance(ref), self._provenance(newer)
        if _items(call) > _items(theirs) or (ours and made and not ours.is_by(made.function)):
            return False
        if any(call.fields.get(each) != theirs.fields.get(each) for each in ("@code", "@version")):
            return True
        changes = facts.changes(self._answers(ref, call), self._answers(newer, theirs))
        return any(change == "was edited" for _, change in changes)

    def _answers(self, ref: Ref, call: CallDescription) -> dict[str, str]:
        found = facts.take_facts(dict(call.fields))
        for traced in self._facts(ref, call) if call.is_batch else ():
            found |= facts.take_facts({TRACED: traced})
        return found

    def _facts(self, ref: Ref, call: CallDescription) -> list[Any]:
        """Return the `@traced` of a result, or of each item of a batch. None stands for unknown."""
        if not call.is_batch:
            return [call.fields.get(TRACED)]
        objects = self._store.objects
        with suppress(Corrupt, OSError, ValueError, LookupError, TypeError, RecursionError):
            if lists := objects.manifest(ref.id).find("lists"):
                texts = json.loads(read_file(objects.path(lists.id), lists.size))["facts"]
                return list(map(fields_of, texts))
        return [None]

    # What can be built again

    def can_be_rebuilt(self, ref: Ref, *, may_use_the_network: bool) -> bool:
        """Say whether it is a function's result, and its inputs are here."""
        if not (call := CallDescription.parse(ref.text)):
            return False
        made, questions, is_remote = self._provenance(ref), set[str](), False
        if not (call.is_observed or (call.is_batch and made and made.how == "run")):
            return False
        for traced in self._facts(ref, call):
            match traced:
                case {"answers": dict(answers), "unseen": list(unseen)}:
                    is_remote |= any(entry in str(unseen) for entry in _UNREPEATABLE)
                    questions.update(answers)
                case _:
                    return False
        is_remote |= any(each.startswith("url ") for each in questions)
        is_remote |= bool(made and any("://" in each for each in made.inputs))
        if is_remote and not may_use_the_network:
            return False
        if not made or made.how not in (*BUILDS, "run --each"):  # its inputs are not on record
            may_have_files = call.is_batch or '"$input"' in ref.text or '"$artifact"' in ref.text
            return not (may_have_files or any(each.startswith(_OF_FILES) for each in questions))
        with self._store.reading() as txn:
            more = fields_of(rows.attestation(txn, ref).provenance)
            of_items = {str(it) for each in ("items", "read items") for it in _list(more.get(each))}
            needed = [
                Address(name, Key(key))
                for name, key, id in made.parents
                if id in ref.text
                or f"ref {name}@{key}" in questions
                or str([name, key, id]) in of_items
            ]
            if not all(rows.current(txn, it) or rows.was_evicted(txn, it) for it in needed):
                return False
        samples = [os.path.lexists(str(each)) for each in _list(more.get("samples"))]
        is_emptied = bool(samples) and 2 * sum(samples) <= len(samples)
        return not is_emptied and all("://" in it or _is_there(it) for it in made.inputs)

    def is_refreshed(self, ref: Ref) -> bool:
        with suppress(Corrupt):
            meta = self._store.objects.manifest(ref.id).meta
            return bool(refreshed_at(ref)) or (isinstance(meta, dict) and REFRESHED in meta)
        return True


def _list(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


def _max_ages(totals: uses.Totals) -> dict[tuple[str, str], float]:
    """Return the finite ones, by name and code. A result has none, as it may be raised."""
    asked = defaultdict[tuple[str, str], list[tuple[float, float]]](list)
    for (kind, name, detail), (when, *_) in totals.items():
        if kind == uses.MAX_AGE:
            with suppress(ValueError):
                code, age = detail.split()
                asked[name, code].append((when, float(age)))
    ages = {
        key: max(age for when, age in each if when > max(each)[0] - _AGES_AGREE)
        for key, each in asked.items()
        if each
    }
    return {key: age for key, age in ages.items() if age < math.inf}


def _call(name: str, call: CallDescription) -> bytes:
    """Return what a call or a map is known by through any edit."""
    identity = call.shared.without("@version", "@returns").identity
    return bytes.fromhex(
        key_of(f"{name} {call.is_batch} {call.fields.get('@first')} {identity}")[:32]
    )


def _items(call: CallDescription) -> int:
    return number if type(number := call.fields.get("@items")) is int else 0


def _is_there(path: str) -> bool:
    """An input is a path or a pattern."""
    return os.path.exists(path) or any(True for _ in glob.iglob(path, recursive=True))
