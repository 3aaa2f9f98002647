"""The look-up: of the results that a call has had, it chooses the one whose facts hold now.

Each such result is a *variant*. It is a ref of its own, which a record leads to, or an item in a
batch. Single calls and maps have one `Judge`, and choose by one rule:

    1. the first whose facts all hold, or differ only in libraries where that is allowed
    2. else one whose files are absent, if that is allowed and all such have the same result
"""

import math
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import partial
from typing import NamedTuple

from ..core.artifact import Artifact
from ..core.batches.items import Item, items_of, short_key
from ..core.moment import one_moment
from ..core.repository import OpenArtifact
from ..core.resolver import Resolver
from ..deps import unseen
from ..deps.generators import State
from ..errors import Corrupt, Miss, Unavailable, is_handlers, storage_errors
from ..model.calls import REFRESHED
from ..model.records import RefKind
from ..model.refs import Address, Ref
from . import effects
from .current import CurrentState
from .judge import Judge, Match, Offer, Variant
from .subject import Subject

BUILT = "built"
"""The field of `meta` that has the time of the build, where that may come to matter."""


class Hit(NamedTuple):
    artifact: Artifact
    variant: Variant


class _Candidate(NamedTuple):
    facts: str
    """The text of its `@traced` field."""
    open: Callable[[Address], Artifact | Miss]


def is_decided(match: Match, results: Collection[object]) -> bool:
    """Say whether the best match may be used. Absent files cannot say which result is right."""
    return match < Match.DOUBTFUL or (match is Match.DOUBTFUL and len(results) == 1)


class Lookup:
    """One call's look-up. With `using`, a hit puts its files back, and counts as a use.

    A caller that has been waiting `since` some time may use what was built meanwhile. One that is
    `refreshing` may use only what another refresh has built since that time.
    """

    def __init__(
        self,
        resolver: Resolver,
        call: Subject,
        current: CurrentState,
        *,
        using: bool,
        since: float = math.inf,
        refreshing: float | None = None,
    ) -> None:
        self._resolver, self._call, self._using, self._since = resolver, call, using, since
        self._max_age, self._refreshing, self.current = call.reuse.max_age, refreshing, current
        self.judge = Judge(resolver, call, current)
        self.spent: Variant | None = None
        """One whose facts hold, and that may not be used. A build is to replace it."""
        self.states: dict[str, State] = {}
        """The state in which the hit leaves each random generator."""

    def find(self) -> Hit | Miss:
        """Look at home first, so that a hit there needs no mirror."""
        resolver = self._resolver
        with storage_errors("look up a ref"):
            if not resolver.mirrors:
                return self._find_in(resolver)
            if isinstance(found := self._find_in(resolver.alone()), Hit):
                return found
            with one_moment():
                return self._find_in(resolver)

    def rivals(self, facts: str) -> list[Address]:
        """Return the call's refs at home whose facts hold, and are not these."""
        call = self._call.address
        records = self._resolver.home.refs(RefKind.RECORD.name_for(call.name, call.key), exact=True)
        holding = [it.text for it in records if it.text != facts and self.judge.at_hand(it.text)]
        return list(filter(self._resolver.home.ref, map(self._call.address_with, holding)))

    def _find_in(self, resolver: Resolver) -> Hit | Miss:
        miss: Miss | None = None
        inexact: list[Hit] = []
        for facts, open in self._candidates(resolver):
            if (variant := self.judge.at_hand(facts)) is None:
                continue
            found = self._admitted(variant, open(self._call.address_with(facts)))
            if isinstance(found, Hit) and found.variant.match is Match.EXACT:
                found = self._taken(found)
            if isinstance(found, Hit) and found.variant.match is Match.EXACT:
                self._call.reuse.remember(self._call.address.key, facts)
                return found
            if isinstance(found, Hit):
                inexact.append(found)
            elif found and (miss is None or found.broken or found.gone or found.elsewhere):
                miss = found  # it says what became of the result
        best = min(inexact, key=lambda hit: hit.variant.match, default=None)
        if best and is_decided(best.variant.match, {hit.artifact.id for hit in inexact}):
            return self._taken(best)
        return miss or self._absence(resolver)

    def _admitted(self, variant: Variant, found: Artifact | Miss) -> Hit | Miss | None:
        if isinstance(found, Miss):
            return found
        barred = self.judge.barred(variant)
        if barred and (unseen.has_effects(barred) or _built(found._opened) < self._since):
            return self._spend(variant, f"its result is not reused, since {barred[0]}")
        if not variant.traced.needs_vouching:
            return Hit(found, variant)
        [admitted] = self.judge.admitted([Offer(variant, short_key(self._call.address.key), found)])
        if isinstance(admitted, str):
            return self._spend(variant, admitted)
        return admitted and Hit(found, admitted)

    def _taken(self, hit: Hit) -> Hit | Miss:
        """Bring about a hit's effects, or else let the function itself meet the obstacle."""
        traced, now = hit.variant.traced, self.current.answers
        if not traced.needs_vouching or not (due := effects.due(traced.effects, now)):
            return hit
        if obstacle := effects.obstacle(due, hit.artifact):
            return self._spend(hit.variant, obstacle)
        try:
            if self._using:
                self.states = effects.states_in(due, hit.artifact)
                effects.restore_files(due, hit.artifact, now)
        except (OSError, Corrupt) as error:
            if is_handlers(error):
                raise
            return self._spend(hit.variant, f"its outputs cannot be put back ({error})")
        return hit

    def _spend(self, variant: Variant, why: str) -> Miss:
        self.spent = self.spent or variant
        return Miss(f"{self._call.address} misses: {why}", gone=True)

    def _absence(self, resolver: Resolver) -> Miss:
        """No variant holds. A mirror may be away, or the call's refs may not be trusted."""
        found = resolver.find(self._call.address)
        if isinstance(found, Miss):
            return found
        found.close()  # no build has published that, as it has no facts
        return Miss(f"there is no ref {self._call.address}")

    def _candidates(self, resolver: Resolver) -> Iterator[_Candidate]:
        """Yield the call's variants. The last hits' come first, which saves two listings."""
        call, last_facts = self._call.address, self._call.reuse.last_facts
        open_ref, tried = partial(self._open_ref, resolver), {"": None}
        for last in map(last_facts.get, (call.key, "")):
            if last and last not in tried:
                tried[last] = None
                yield _Candidate(last, open_ref)
        for repository in resolver.repositories:
            records: list[Ref] = []
            with suppress(Unavailable):  # the look-up of the call's own address has dealt with that
                records += repository.refs(RefKind.RECORD.name_for(call.name, call.key), exact=True)
            for record in sorted(records, key=lambda ref: -ref.created):
                if record.text not in tried:
                    tried[record.text] = None
                    yield _Candidate(record.text, open_ref)
        for item in items_of(resolver, call, self._call.batches_name):
            if self._refreshing and not item.is_refreshed(self._refreshing):
                continue
            if self._max_age is None or time.time() - item.built < self._max_age:
                yield _Candidate(item.facts, partial(self._open_item, item))

    def _open_item(self, item: Item, address: Address) -> Artifact | Miss:
        return item.open(self._resolver, address, touch=self._using)

    def _open_ref(self, resolver: Resolver, address: Address) -> Artifact | Miss:
        first = resolver.find(address, touch=self._using)
        found = self._unless_expired(first, address)
        for mirror in resolver.mirrors if found is not first else ():  # one may have a newer result
            if isinstance(found, Miss):
                with suppress(Miss, Unavailable):
                    found = self._unless_expired(mirror.open(address), address)
        return found if isinstance(found, Miss) else Artifact(self._resolver, found, address)

    def _unless_expired(self, found: OpenArtifact | Miss, address: Address) -> OpenArtifact | Miss:
        if isinstance(found, Miss):
            return found
        if self._refreshing and _built(found, REFRESHED) < self._refreshing:
            return self._spend(Variant(), "a refresh was asked for")
        if (max_age := self._max_age) is None:
            return found
        built = _built(found) or (ref.created if (ref := found.repository.ref(address)) else 0)
        if (age := time.time() - built) < max_age:
            return found
        self.spent = self.spent or Variant()
        ages = f"it is {age:,.1f} s old, and max_age is {max_age:,g} s"
        return Miss(f"{address} misses: it has expired ({ages})", gone=True)


def _built(opened: OpenArtifact, field: str = BUILT) -> float:
    meta = opened.manifest.meta
    return built if isinstance(meta, dict) and isinstance(built := meta.get(field), float) else 0
