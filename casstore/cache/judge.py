"""Judges whether a result may be used for a call, by its facts. The cheap steps come first.

1. its facts about this host and the code hold
2. nothing about it is unseen, or the user has allowed that
3. whoever supplied it may have a server asked, and that server's answers hold
4. its effects are in place, or whoever supplied it may have them brought about
"""

import enum
import re
from collections.abc import Callable, Iterable
from functools import cache, lru_cache
from os.path import abspath
from pathlib import Path
from typing import NamedTuple

from ..config.settings import is_not_building
from ..core.artifact import Artifact
from ..core.resolver import Resolver
from ..deps.dependencies import CHANGED, NOTHING_TRACED, Dependencies
from ..deps.kinds import ABSENT, Dependency
from ..deps.kinds.effects import AS_IT_WAS
from ..deps.kinds.files import Existence, FileContent, Local
from ..deps.kinds.process import Library
from ..deps.kinds.remote import RemoteFile
from ..deps.unseen import allowed_by
from ..model.facts import subject_of
from ..posix import threads
from . import effects
from .current import CurrentState
from .subject import Subject
from .vouching import Vouchers

_TRUST = "to trust its source, sign it and set `trust`, or name its mirror in `vouch`"


class Match(enum.IntEnum):
    """How well a variant's facts hold. The lower is preferred."""

    EXACT = 0
    EXCUSED = 1
    """A library has another version, which the store's settings allow."""
    DOUBTFUL = 2
    """A file that it read is absent, which has been allowed."""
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


class Offer(NamedTuple):
    """A variant whose facts about this host hold, and where it lies."""

    variant: Variant
    key: bytes | None
    """The start of its call's key, unless several items share its facts."""
    artifact: Artifact
    """The result, or the batch that it is in."""


Fact = tuple[str, str, Dependency]
"""A question, the answer that the build got, and the question's meaning."""


class Judge:
    def __init__(self, resolver: Resolver, call: Subject, current: CurrentState) -> None:
        self._resolver, self._call, self.current = resolver, call, current
        self.vouchers = Vouchers(resolver, call.reuse.name)

    def at_hand(self, facts: str) -> Variant | None:
        """Return the variant with these facts, if those that need no server hold."""
        if (traced := Dependencies.of(facts)) is None:
            return None
        variant = self._compared(Variant(traced), _at_hand(facts))
        code = self.current.code
        return (
            variant
            if variant and (code.holds(facts, traced) if code else not traced.code)
            else None
        )

    def barred(self, variant: Variant) -> tuple[str, ...]:
        """Return what keeps a variant from being reused."""
        if not (variant.traced.unseen or self._call.unseen):
            return ()
        return self._call.reuse.barred([*self._call.unseen, *variant.traced.unseen])

    def admitted(self, offers: list[Offer]) -> list[Variant | str | None]:
        """Return for each its variant, or why its supplier may not supply it, or else None."""
        if not any(each.variant.traced.needs_vouching for each in offers):
            return [each.variant for each in offers]
        vouched = [cache(self._voucher_of(each)) for each in offers]
        refusals = list(map(self._refusal_to_ask, offers, vouched))
        asked = {
            question
            for offer, refusal in zip(offers, refusals, strict=True)
            for question, _, _ in (() if refusal else _remote(offer.variant.traced))
        }
        threads.every(self.current.answers.__getitem__, asked - self.current.answers.known.keys())
        return [
            refusal or self._completed(offer, is_vouched)
            for refusal, offer, is_vouched in zip(refusals, offers, vouched, strict=True)
        ]

    def _voucher_of(self, offer: Offer) -> Callable[[], bool]:
        return lambda: self.vouchers.vouches_for(offer.variant.traced, offer.key, offer.artifact)

    def _refusal_to_ask(self, offer: Offer, is_vouched: Callable[[], bool]) -> str | None:
        places = {it for *_, each in _remote(offer.variant.traced) for it in each.places}
        if not places or is_vouched():
            return None
        text = "\n".join(self._call.texts())
        for place in sorted(places):
            if not re.search(rf"(?<![\w.-]){re.escape(place)}(?![\w-]|[.:]\w)", text):
                return f"it is a stranger's, and would have {place} asked; {_TRUST}"
        return None

    def _completed(self, offer: Offer, is_vouched: Callable[[], bool]) -> Variant | str | None:
        traced, now = offer.variant.traced, self.current.answers
        if not (variant := self._compared(offer.variant, _remote(traced))):
            return None
        if AS_IT_WAS in (due := effects.due(traced.effects, now)).values():
            return None  # a map has not kept the state that a single call must leave
        if due and not self._resolver.settings.pickle and effects.pickles_in(due):
            return "it is a pickle, and pickle=False"
        if due and not is_vouched():
            it = Dependency.of(max(due))
            return f"it is a stranger's, and would {it.verb.format(it.subject)}; {_TRUST}"
        return variant

    def _compared(self, variant: Variant, facts: Iterable[Fact]) -> Variant | None:
        now = self.current.answers
        for question, then, each in facts:
            if each.holds(then, now):
                continue
            if now[question] == ABSENT and self._may_lack(each, variant.traced):
                what = allowed_by(
                    "unseen:absent", f"{subject_of(question)}, which it used, is absent"
                )
                variant = variant._replace(unseen=(*variant.unseen, what))
            elif type(each) is Library and self._resolver.settings.libraries == "warn":
                note = f"{each.subject}: {then} → {now[question]}, which libraries='warn' allows"
                variant = variant._replace(notes=(*variant.notes, note))
            elif then == CHANGED or not self._is_ignored(each):
                return None
        return variant

    def _is_ignored(self, it: Dependency) -> bool:
        """An entry that was added since the build keeps its result."""
        ignore, now = self._call.reuse.ignore, self.current.answers
        if f"{it.kind}:{it.subject}" in ignore:
            return True
        if type(it) is not FileContent:
            return False
        paths = (Local(each.partition(":")[2]) for each in ignore if each.startswith("file:"))
        whole = Path(abspath(it.path(now)))
        return any(whole.is_relative_to(abspath(each.path(now))) for each in paths)

    def _may_lack(self, absent: Dependency, traced: Dependencies) -> bool:
        """People delete raw data, or never copy it, and may say that this changes nothing."""
        settings = self._resolver.settings
        if type(absent) is Library and settings.libraries == "warn":
            return True
        if not absent.may_be_absent or traced.answers[absent.question] == CHANGED:
            return False
        asks = Existence(absent.subject).question in traced.answers or traced.catches
        return not asks and (
            "unseen:absent" in self._call.reuse.ignore or is_not_building(settings)
        )


@lru_cache(maxsize=256)
def _at_hand(facts: str) -> list[Fact]:
    """Return the facts about this host. Those that may need a file hashed come last."""
    answers = (Dependencies.of(facts) or NOTHING_TRACED).answers
    every = [(name, then, Dependency.of(name)) for name, then in answers.items()]
    local = [
        each for each in every if each[2].kind and not (each[2].is_remote or each[2].is_an_effect)
    ]
    return sorted(local, key=lambda each: isinstance(each[2], Local))


def _remote(traced: Dependencies) -> list[tuple[str, str, RemoteFile]]:
    every = ((name, then, Dependency.of(name)) for name, then in traced.answers.items())
    return [(name, then, each) for name, then, each in every if isinstance(each, RemoteFile)]
