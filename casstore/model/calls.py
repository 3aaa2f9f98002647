"""The description of a cached call, and of a batch of calls, as a typed value.

Besides a field for each argument, whose name cannot start with `@`, it has:

    @code         the hash of the function's syntax tree
    @depends      the values that `depends` names; `@closure` has those of its closure
    @traced       the facts that its build showed
    @observed     says that those are of the code that ran. A result without it is only accepted
    @batched      says that it is one item, in a list, of a function that takes many at once
    @version, @returns

A look-up cannot know `@traced` in advance. So beside such a result goes a *record*: an empty
artifact whose description is that field alone, under a name that holds the key of the rest.

A batch has the fields that its items share, and its own id as `@batch`. A finished map also has:

    @map, @items  the id of its results, and their count
    @first        a hash of its first item, by which gc knows it again under other code
    @supersedes   the batches that need not be read beside it, by the starts of their keys
    @rest         the batch that has the items of those which this map lacks

`@leftover` marks such a rest, and `@recorded` says whether a lock file may name a batch.
`@for` is a hash of the items of the map that a worker has built a batch for. `@of` is the same, in
such a batch or in that map, if some of its results are unseen.
`@refreshed` is when its items were built to replace all earlier ones, in microseconds.
"""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ..errors import InvalidInput
from .ids import Key, is_hex
from .jsonvalue import compact_unsorted
from .records import RefKind
from .refs import Address, Ref, key_of

TRACED, OBSERVED, BATCHED = "@traced", "@observed", "@batched"
SUPERSEDED = "superseded by a later map, which has its items"

REFRESHED = "refreshed"
"""The field of a result's `meta` that has the time of its build, if that was a refresh."""

ORDER = "@order"
"""In a call's dict or object, this lists the other fields, if their order is not the sorted one."""

Fields = Mapping[str, Any]
"""The fields of a description, as JSON."""

OF_A_BATCH = (
    *("@batch", "@map", "@items", "@supersedes", "@rest", "@first"),
    *("@recorded", "@leftover", "@for", "@of", "@refreshed"),
)
_FACTS = ("@code", "@depends", "@ignore", OBSERVED, TRACED)
_PRIVATE = re.compile(r'"output (?:[^"\\]|\\.)*":"#[0-9a-f]{64} [0-7][0-3][0-3]"')
_MARK = 16  # digits of a key


@dataclass(frozen=True)
class CallDescription:
    """A stored description that is a call's. It may come from a mirror, so any field may be odd."""

    fields: Fields

    @staticmethod
    def parse(text: str) -> "CallDescription | None":
        """Return None for a description that a user has written."""
        return _parsed(text) if '"@depends":' in text else None

    @property
    def text(self) -> str:
        return text_of_fields(self.fields)

    @property
    def key(self) -> Key:
        return key_of(self.text)

    def address(self, name: str) -> Address:
        return Address(name, key_of(text := self.text), text)

    @property
    def arguments(self) -> Fields:
        return {name: each for name, each in self.fields.items() if not name.startswith("@")}

    @property
    def facts(self) -> str:
        """The text of `@traced`, or nothing."""
        return compact_unsorted(self.fields[TRACED]) if TRACED in self.fields else ""

    def with_facts(self, facts: str) -> "CallDescription":
        rest = self.without(TRACED)
        return CallDescription({**rest.fields, TRACED: fields_of(facts)}) if facts else rest

    def without(self, *names: str) -> "CallDescription":
        return CallDescription({k: each for k, each in self.fields.items() if k not in names})

    @property
    def code(self) -> str:
        """The hash of the function's code, or a word for a command."""
        code = self.fields.get("@code")
        return str(code.get("$code") if isinstance(code, dict) else code)

    @property
    def is_observed(self) -> bool:
        return OBSERVED in self.fields

    @property
    def identity(self) -> str:
        """What tells one call from another through any edit: its arguments and closure's data."""
        kept = dict(self.without(*_FACTS).fields)
        if isinstance(closure := kept.get("@closure"), dict):
            kept["@closure"] = {k: str(each).partition(" #")[0] for k, each in closure.items()}
        return compact_unsorted(kept)

    # Batches

    @property
    def is_batch(self) -> bool:
        return "@batch" in self.fields

    @property
    def is_map(self) -> bool:
        return "@map" in self.fields

    @property
    def is_rest(self) -> bool:
        return "@leftover" in self.fields

    @property
    def refreshed(self) -> float:
        """When a batch's items were built to replace all earlier ones, or else 0."""
        mark = self.fields.get("@refreshed")
        return mark / 1e6 if type(mark) is int and 0 < mark < 2**53 else 0

    def as_batch(self, id: str, *, refreshed: float = 0, **more: object) -> "CallDescription":
        """Add a batch's own fields. With its artifact's id there, no two batches ever conflict."""
        more |= {"refreshed": round(refreshed * 1e6)} if refreshed else {}
        own = {f"@{name}": each for name, each in {**more, "batch": id}.items()}
        return CallDescription({**self.fields, **own})

    @property
    def lease(self) -> str | None:
        """The id on which the map that a worker's batch is for has a lease, while it runs."""
        digits = self.fields.get("@for")
        return digits if isinstance(digits, str) and is_hex(digits) and len(digits) == 16 else None

    @property
    def shared(self) -> "CallDescription":
        """The part of a batch's description that each of its items has too."""
        return self.without(*OF_A_BATCH)

    def may_hold(self, call: Fields) -> bool:
        """Say whether a batch's items differ from a call in nothing but the item."""
        differing = (k for k, each in self.fields.items() if call.get(k) != each)
        # A push may have hashed a credential that the items' keys were made of.
        return all(k in OF_A_BATCH or "'$hash'" in str(self.fields[k]) for k in differing)

    def batches_name(self, owner: str) -> str:
        """Return the name of the batches that may hold this call."""
        code = {name: self.fields[name] for name in ("@code", "@depends") if name in self.fields}
        return RefKind.BATCH.name_for(owner, key_of(compact_unsorted(code)))

    @property
    def supersedes(self) -> list[str]:
        marks = self.fields.get("@supersedes")
        return [each for each in marks if isinstance(each, str)] if isinstance(marks, list) else []

    @property
    def is_disposable(self) -> bool:
        """Whether gc may drop a batch that is superseded. A lock file needs one that it names."""
        return self.fields.get("@recorded") is False


@lru_cache(maxsize=4096)
def _parsed(text: str) -> CallDescription | None:
    return CallDescription(fields) if "@depends" in (fields := fields_of(text)) else None


def mark_of(key: str) -> str:
    """Return what stands for a batch in the description of a later one."""
    return key[:_MARK]


def refreshed_at(batch: Ref) -> float:
    call = CallDescription.parse(batch.text) if '"@refreshed":' in batch.text else None
    return call.refreshed if call else 0


def supersessions(batches: Iterable[Ref]) -> dict[str, list[str]]:
    """Return the marks that each of these batches supersedes, by its own mark.

    A map stands in for others only together with the batch that has the rest of their items, or
    with a later map that stands in for that batch.
    """
    calls = {
        mark_of(ref.key): CallDescription.parse(ref.text)
        for ref in sorted(batches, key=lambda ref: -ref.created)
    }
    found, covered = {}, set(calls)
    for mark, call in calls.items():
        if call and call.supersedes and str(call.fields.get("@rest", mark)) in covered:
            found[mark] = call.supersedes
            covered.update(call.supersedes)
    return found


def superseded(batches: Iterable[Ref]) -> set[str]:
    return {mark for marks in supersessions(batches).values() for mark in marks}


def obsolete(batches: Sequence[Ref], unused_since: float) -> set[str]:
    """Return the keys of the superseded batches that gc drops.

    A map is kept for a while, as an overwritten version is.
    """
    marks = superseded(batches)
    calls = ((ref, CallDescription.parse(ref.text)) for ref in batches if mark_of(ref.key) in marks)
    return {
        ref.key
        for ref, call in calls
        if call and call.is_disposable and not (call.is_map and ref.used > unused_since)
    }


def companions(address: Address) -> list[Address]:
    """Return the hidden refs through which a look-up finds a ref. They go wherever it goes.

    A call that has traced facts has a record. A map is a batch of all its items, and is found so.
    """
    if RefKind.of(address.name).is_hidden or not (call := CallDescription.parse(address.text)):
        return []
    if call.is_map:
        return [address._replace(name=call.batches_name(address.name))]
    if facts := call.facts:
        name = RefKind.RECORD.name_for(address.name, call.without(TRACED).key)
        return [Address(name, key_of(facts), facts)]
    return []


def has_a_private_output(text: str) -> bool:
    """Say whether a result, or its record, is of a build whose file only its owner may read."""
    return '"output ' in text and bool(_PRIVATE.search(text))


def is_map(text: str) -> bool:
    return '"@map":' in text and (call := CallDescription.parse(text)) is not None and call.is_map


def require_ordinary(address: Address) -> Address:
    """Refuse a ref that would be taken for a hidden one, or for the result of a cached call."""
    if RefKind.of(address.name).is_hidden:
        raise InvalidInput(
            f"the ref name {address.name!r} ends like those of casstore's own, hidden refs",
            advice="leave out the dot after the slash",
        )
    if call := CallDescription.parse(address.text):
        code = call.fields.get("@code")  # a caller's own dict cannot spell its tag
        if not (isinstance(code, dict) and "$code" in code):
            raise InvalidInput(
                "the description's field '@depends' is reserved for cached functions",
                advice="rename it",
            )
    return address


def fields_of(text: str) -> dict[str, Any]:
    """Return the fields of a stored description, or none if it is not a dict."""
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text), dict):
            return fields
    return {}


def text_of_fields(fields: Fields) -> str:
    """Return the description that has these fields, which are as `fields_of` gives them."""
    return compact_unsorted({name: fields[name] for name in sorted(fields, key=json.dumps)})
