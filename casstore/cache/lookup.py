"""Finds, among the results that a call has had, the one whose facts hold now.

Each result of a call is a *variant*. In order of preference:

    1. the variant that needs no facts beyond the call's description
    2. one whose record's questions all have the same answers today
    3. an item that a map has built, likewise
    4. one that differs only in files that are absent, or in libraries where that is allowed
"""

import time
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..core.artifact import Artifact
from ..core.describe import Description
from ..core.repository import OpenArtifact, Readable
from ..core.resolver import Resolver
from ..deps.code.project import ABSENT
from ..deps.dependencies import NOTHING_TRACED, Traced
from ..deps.kinds import subject_of
from ..deps.unseen import allowed_by
from ..errors import Miss, Unavailable, storage_errors
from ..local.repository import TOUCH_EVERY
from ..model.records import fields_of, record_name
from ..model.refs import Address, Ref
from .batches import single
from .keys import Key
from .survey import CHANGED, Survey

BUILT = "built"
"""The field of `meta` that has the time of the build, under `max_age`."""

_MAY_BE_ABSENT = ("file", "glob", "list", "library")


class Variant(NamedTuple):
    description: Description
    traced: Traced = NOTHING_TRACED
    unseen: tuple[str, ...] = ()
    """What this use of it cannot check, besides what its build could not."""
    notes: tuple[str, ...] = ()
    """What else the user should hear once."""


class Hit(NamedTuple):
    artifact: Artifact
    variant: Variant


class Lookup:
    """`libraries` is the `Store`'s setting. Without `using`, it leaves the store as it is."""

    def __init__(self, resolver: Resolver, key: Key, libraries: str, *, using: bool) -> None:
        self._resolver, self._key, self._libraries, self._using = resolver, key, libraries, using
        self.survey = Survey(key)
        self._batched: dict[int, list[single.Found]] = {}
        self.expired = False
        """Whether a result was found that is older than `max_age`."""

    def find(self) -> Hit | Miss:
        """Look at home first, so that a hit there needs no mirror."""
        resolver = self._resolver
        with storage_errors("look up a ref"):
            if resolver.mirrors and isinstance(found := self._find_in(resolver.alone()), Hit):
                return found
            return self._find_in(resolver)

    def _find_in(self, resolver: Resolver) -> Hit | Miss:
        plain = self._open(resolver, Variant(self._key.description), self._using)
        if isinstance(plain, Hit):
            return plain
        nearly: dict[str, tuple[Traced, list[str]]] = {}
        for ref, repository in _refs_named(resolver, record_name(*self._key.address.identity)):
            traced = Traced.parse(fields_of(ref.text))
            if traced is None or (excused := self._excused(traced)) is None:
                continue
            if self._using and repository is resolver.home and time.time() - ref.used > TOUCH_EVERY:
                resolver.alone().find(ref.address, touch=True)  # so that it ages with its variant
            if excused:
                nearly[ref.key] = traced, excused
                continue
            found = self._open(resolver, Variant(self._key.variant(traced), traced), self._using)
            if isinstance(found, Hit):
                return found
            if found.broken or found.gone or found.elsewhere:
                plain = found  # it says what became of the result
        return (
            self._in_a_batch(resolver, nearly=False)
            or self._nearly_fitting(resolver, list(nearly.values()))
            or (None if nearly else self._in_a_batch(resolver, nearly=True))
            or plain
        )

    def fitting(self, traced: Traced) -> Variant | None:
        """Return the variant with these facts, if they hold now or differ excusably."""
        return (
            None if (excused := self._excused(traced)) is None else self._excusing(traced, excused)
        )

    def _in_a_batch(self, resolver: Resolver, *, nearly: bool) -> Hit | None:
        """Open the item that a map has built. With `nearly`, its files may be absent."""
        hits, max_age = [], self._key.function.options.max_age
        for item in self._items(resolver):
            traced = Traced.parse(fields_of(item.facts)) if item.facts else NOTHING_TRACED
            is_young = max_age is None or time.time() - item.built < max_age
            variant = self.fitting(traced) if traced is not None and is_young else None
            if variant and (nearly or not variant.unseen):
                address = variant.description.address(self._key.address.name)
                hits.append(Hit(item.artifact(self._resolver, address), variant))
                if self._using and time.time() - item.batch.used > TOUCH_EVERY:
                    resolver.alone().find(item.batch.address, touch=True)
                if not nearly:
                    break
        return hits[0] if len({hit.artifact.id for hit in hits}) == 1 else None

    def _items(self, resolver: Resolver) -> list[single.Found]:
        if (key := len(resolver.mirrors)) not in self._batched:
            self._batched[key] = list(single.variants(resolver, self._key.address))
        return self._batched[key]

    def _open(self, resolver: Resolver, variant: Variant, touch: bool) -> Hit | Miss:
        address = self._key.address
        if variant.description is not self._key.description:
            address = variant.description.address(address.name)
        found = self._unless_expired(resolver.find(address, touch=touch), address)
        for mirror in resolver.mirrors if self.expired else ():  # one may have a newer result
            if isinstance(found, Miss):
                with suppress(Miss, Unavailable):
                    found = self._unless_expired(mirror.open(address), address)
        if isinstance(found, Miss):
            return found
        return Hit(Artifact(self._resolver, found, address), variant)

    def _unless_expired(self, found: OpenArtifact | Miss, address: Address) -> OpenArtifact | Miss:
        if isinstance(found, Miss) or (max_age := self._key.function.options.max_age) is None:
            return found
        meta = found.manifest.meta
        if not isinstance(built := meta.get(BUILT) if isinstance(meta, dict) else None, float):
            built = ref.created if (ref := found.repository.ref(address)) else 0
        if (age := time.time() - built) < max_age:
            return found
        self.expired = True
        reason = f"{address} misses: it is {age:,.1f} s old, and max_age is {max_age:,g} s"
        return Miss(reason, gone=True)

    def _excused(self, traced: Traced) -> list[str] | None:
        """Return the questions whose answers differ excusably now, or None if any other does."""
        excused, code = [], dict(traced.answers)
        for question in traced.questions:
            if self.survey.answers[question] != code.pop(question):
                if not self._is_excusable(question, traced):
                    return None
                excused.append(question)
        return excused if self.survey.code_facts(traced.code)[0] == code else None

    def _is_excusable(self, question: str, traced: Traced) -> bool:
        kind, _, subject = question.partition(" ")
        if kind == "library" and self._libraries == "warn":
            return True
        # People delete raw data, or never copy it. That changes nothing unless the code asks.
        is_gone = kind in _MAY_BE_ABSENT and self.survey.answers[question] == ABSENT
        may_ask = f"exists {subject}" in traced.answers or self._key.walk.catches_errors
        return is_gone and not may_ask and traced.answers[question] != CHANGED

    def _nearly_fitting(
        self, resolver: Resolver, candidates: list[tuple[Traced, list[str]]]
    ) -> Hit | None:
        """Open a variant whose libraries differ, or the only one whose files may all be absent."""
        opened = [self._open(resolver, self._excusing(*each), False) for each in candidates]
        hits = [each for each in opened if isinstance(each, Hit)]
        all_agree = len({hit.artifact.id for hit in hits}) == 1
        for hit in hits:
            if all_agree or not hit.variant.unseen:
                self._open(resolver, hit.variant, self._using)
                return hit
        return None

    def _excusing(self, traced: Traced, excused: list[str]) -> Variant:
        unseen, notes = [], []
        for question in excused:
            subject, now = subject_of(question), self.survey.answers[question]
            if now == ABSENT:
                unseen.append(allowed_by("unseen:absent", f"{subject}, which it used, is absent"))
            else:
                then = traced.answers[question]
                notes.append(f"{subject}: {then} → {now}, which libraries='warn' allows")
        return Variant(self._key.variant(traced), traced, tuple(unseen), tuple(notes))


def _refs_named(resolver: Resolver, name: str) -> Iterator[tuple[Ref, Readable]]:
    """Yield each repository's refs of one name, the newest first."""
    for repository in resolver.repositories:
        with suppress(Unavailable):  # the look-up of the call's own address has dealt with that
            refs = sorted(repository.refs(name, exact=True), key=lambda ref: -ref.created)
            yield from ((ref, repository) for ref in refs)
