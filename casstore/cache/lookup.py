"""The look-up: of the results that a call has had, it chooses the one whose facts hold now.

Each such result is a *variant*. It is a ref of its own, which a record leads to, or an item in a
batch. Single calls and maps judge a variant's facts here, and choose by one rule:

    1. the first whose facts all hold, or differ only in libraries where that is allowed
    2. else one whose files are absent, if all such variants have the same result
"""

import enum
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from functools import lru_cache, partial
from typing import NamedTuple

from ..core.artifact import Artifact
from ..core.batches.items import Item, items_of
from ..core.repository import OpenArtifact
from ..core.resolver import Resolver
from ..deps.dependencies import CHANGED, NOTHING_TRACED, Dependencies
from ..deps.kinds import Dependency, Existence, Library
from ..deps.libraries import ABSENT
from ..deps.program import Moment
from ..deps.unseen import allowed_by
from ..errors import Miss, Unavailable, storage_errors
from ..model.records import RefKind
from ..model.refs import Address, Ref
from .current import CurrentState
from .keys import Key

BUILT = "built"
"""The field of `meta` that has the time of the build, under `max_age`."""


class Match(enum.IntEnum):
    """How well a variant's facts hold. The lower is preferred."""

    EXACT = 0
    EXCUSED = 1
    """A library has another version, which the store's settings allow."""
    DOUBTFUL = 2
    """A file that it read is absent."""
    NO = 3


class Variant(NamedTuple):
    traced: Dependencies = NOTHING_TRACED
    unseen: tuple[str, ...] = ()
    """What this use of it cannot check, besides what its build could not."""
    notes: tuple[str, ...] = ()
    """What else the user should hear once."""

    @property
    def match(self) -> Match:
        return Match.DOUBTFUL if self.unseen else Match.EXCUSED if self.notes else Match.EXACT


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
    """One call's look-up. Without `using`, it leaves the store as it is."""

    def __init__(self, resolver: Resolver, key: Key, now: Moment, *, using: bool) -> None:
        self._resolver, self._key, self._using = resolver, key, using
        self._max_age = key.function.options.max_age
        self.current = CurrentState(key, now)
        self.expired = False
        """Whether a result was found that is older than `max_age`."""

    def find(self) -> Hit | Miss:
        """Look at home first, so that a hit there needs no mirror."""
        resolver = self._resolver
        with storage_errors("look up a ref"):
            if resolver.mirrors and isinstance(found := self._find_in(resolver.alone()), Hit):
                return found
            return self._find_in(resolver)

    def judge(self, facts: str) -> Variant | None:
        """Return the variant with these facts, if they hold now or differ excusably."""
        if (traced := Dependencies.of(facts)) is None:
            return None
        unseen, notes = [], []
        for question, then, each in _about_the_world(facts):
            if (now := self.current.answers[question]) == then:
                pass
            elif now == ABSENT and self._may_lack(each, traced):
                unseen.append(
                    allowed_by("unseen:absent", f"{each.subject}, which it used, is absent")
                )
            elif type(each) is Library and self._resolver.settings.libraries == "warn":
                notes.append(f"{each.subject}: {then} → {now}, which libraries='warn' allows")
            else:
                return None
        if not self.current.code.holds(facts, traced):
            return None
        return Variant(traced, tuple(unseen), tuple(notes))

    def _may_lack(self, absent: Dependency, traced: Dependencies) -> bool:
        """People delete raw data, or never copy it. That changes nothing unless the code asks."""
        if type(absent) is Library and self._resolver.settings.libraries == "warn":
            return True
        asks = Existence(absent.subject).question in traced.answers or traced.catches
        return absent.may_be_absent and not asks and traced.answers[absent.question] != CHANGED

    def _find_in(self, resolver: Resolver) -> Hit | Miss:
        miss: Miss | None = None
        inexact: list[Hit] = []
        for facts, open in self._candidates(resolver):
            if (variant := self.judge(facts)) is None:
                continue
            if isinstance(found := open(self._key.address_with(facts)), Artifact):
                if variant.match is Match.EXACT:
                    self._key.function.remember(self._key.address.key, facts)
                    return Hit(found, variant)
                inexact.append(Hit(found, variant))
            elif miss is None or found.broken or found.gone or found.elsewhere:
                miss = found  # it says what became of the result
        best = min(inexact, key=lambda hit: hit.variant.match, default=None)
        if best and is_decided(best.variant.match, {hit.artifact.id for hit in inexact}):
            return best
        return miss or self._absence(resolver)

    def _absence(self, resolver: Resolver) -> Miss:
        """No variant holds. A mirror may be away, or the call's refs may not be trusted."""
        found = resolver.find(self._key.address)
        if isinstance(found, Miss):
            return found
        found.close()  # no build has published that, as it has no facts
        return Miss(f"there is no ref {self._key.address}")

    def _candidates(self, resolver: Resolver) -> Iterator[_Candidate]:
        """Yield the call's variants. The last hits' come first, which saves two listings."""
        call, function = self._key.address, self._key.function
        open_ref, tried = partial(self._open_ref, resolver), {"": None}
        for last in map(function.last_facts.get, (call.key, "")):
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
        for item in items_of(resolver, call, self._key.batches_name):
            if self._max_age is None or time.time() - item.built < self._max_age:
                yield _Candidate(item.facts, partial(self._open_item, item))

    def _open_item(self, item: Item, address: Address) -> Artifact | Miss:
        return item.open(self._resolver, address, touch=self._using)

    def _open_ref(self, resolver: Resolver, address: Address) -> Artifact | Miss:
        found = self._unless_expired(resolver.find(address, touch=self._using), address)
        for mirror in resolver.mirrors if self.expired else ():  # one may have a newer result
            if isinstance(found, Miss):
                with suppress(Miss, Unavailable):
                    found = self._unless_expired(mirror.open(address), address)
        return found if isinstance(found, Miss) else Artifact(self._resolver, found, address)

    def _unless_expired(self, found: OpenArtifact | Miss, address: Address) -> OpenArtifact | Miss:
        if isinstance(found, Miss) or (max_age := self._max_age) is None:
            return found
        meta = found.manifest.meta
        if not isinstance(built := meta.get(BUILT) if isinstance(meta, dict) else None, float):
            built = ref.created if (ref := found.repository.ref(address)) else 0
        if (age := time.time() - built) < max_age:
            return found
        self.expired = True
        reason = f"{address} misses: it is {age:,.1f} s old, and max_age is {max_age:,g} s"
        return Miss(reason, gone=True)


@lru_cache(maxsize=256)
def _about_the_world(facts: str) -> list[tuple[str, str, Dependency]]:
    answers = (Dependencies.of(facts) or NOTHING_TRACED).answers
    return [
        (name, then, each) for name, then in answers.items() if (each := Dependency.of(name)).kind
    ]
