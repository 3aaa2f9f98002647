"""What the job of a function's call and that of a command have in common: they have variants."""

import math
import time
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from itertools import islice

from ..core import refreshes
from ..core.artifact import Artifact
from ..core.batches import items
from ..core.content import EMPTY, Content
from ..core.describe import Description
from ..core.provenance.recorder import ProvenanceRecorder
from ..core.publisher import Publisher
from ..core.resolver import Resolver
from ..deps import generators, unseen
from ..deps.dependencies import CHANGED, Dependencies
from ..deps.kinds import ABSENT, Answers, Dependency
from ..deps.kinds.files import BY_STAT, Local
from ..deps.kinds.process import Library
from ..deps.kinds.refs import LastRefresh
from ..deps.libraries import PYTHON
from ..deps.program import Moment
from ..deps.trace import trace
from ..deps.trace.passing import pass_on, tell_the_parent
from ..deps.world import tap
from ..errors import Conflict, Corrupt, InvalidInput, Miss, storage_errors
from ..formats.registry import Ready
from ..model.calls import REFRESHED, companions
from ..model.facts import subject_of
from ..model.file import File
from ..model.ids import ObjectId
from . import effects, refreshing
from .account import Account
from .current import CurrentState
from .explain import Explanation, explain_hit, explain_locked, explain_miss
from .judge import Variant
from .lookup import BUILT, Lookup
from .subject import Subject, code_in
from .vouching import Vouchers


class TracedJob:
    """`code` has the program's code and values, unless the call is a command's."""

    _is_from_a_batch = False

    def __init__(
        self, resolver: Resolver, call: Subject, code: Moment | None, began: float | None = None
    ) -> None:
        reuse, began = call.reuse, began or time.monotonic()
        self.account = Account(resolver, reuse.name, began, code_in(call.fields), reuse.max_age)
        self.resolver, self._call, self._code, self.address = resolver, call, code, call.address
        self._variant = Variant()
        """The one that was last found or built."""
        self._since = math.inf
        """When it first missed."""
        self._states: Mapping[str, generators.State] = {}
        self._locked: effects.Effects = {}
        self.refreshing = refreshes.asked_since(call.reuse.name)
        """If it is to be built again: since when."""

    # Looking

    def look(self, *, using: bool = True) -> Artifact | Miss:
        began, current = time.time(), CurrentState(self.resolver, self._call, self._code)
        self._lookup = Lookup(
            self.resolver,
            self._call,
            current,
            using=using,
            since=self._since,
            refreshing=self.refreshing,
        )
        if isinstance(found := self._lookup.find(), Miss):
            self._since = min(self._since, began)
            return found
        self._variant, self._states = found.variant, self._lookup.states
        if not using and (own := found.artifact._address) and found.artifact._origin[0] != own:
            items.note_key(self.resolver, own.key, self.address.key)
        return found.artifact

    def open_locked(self) -> Artifact:
        raise NotImplementedError

    def locked(self) -> Artifact:
        """A lock file vouches for what it names."""
        if self.refreshing:
            raise InvalidInput(
                f"{self.address.name} cannot be refreshed while a lock file is followed",
                advice="go on without the lock",
            )
        artifact, now = self.open_locked(), self._answers()
        self._locked = effects.listed_in(artifact)
        if due := effects.due(self._locked, now):
            if obstacle := effects.obstacle(due, artifact):
                raise Corrupt(f"the lock file's {self.address.name} cannot be used: {obstacle}")
            with storage_errors(f"put back the outputs of {self.address.name}"):
                self._states = effects.states_in(due, artifact)
                effects.restore_files(due, artifact, now)
        return artifact

    @property
    def pickles(self) -> Collection[ObjectId]:
        """What may be unpickled of the result that was found or built."""
        traced = self._variant.traced
        if not (self.resolver.settings.pickle and (self._locked or traced.needs_vouching)):
            return ()
        return effects.pickles_in(self._locked or traced.effects)

    def _answers(self) -> Answers:
        return Answers(self._call.project, self._call.store)

    def conclude(self, variant: Variant | None = None) -> None:
        """Report, and make this call's facts those of the builds that it is a part of."""
        self._variant = variant or self._variant
        for name, state in self._states.items():
            generators.restore(name, state)
        self.report()
        if trace.is_open() or tap.is_inherited():
            self.pass_on(self._variant.traced, self._unseen)

    def pass_on(
        self, traced: Dependencies, said: Iterable[str] = (), more: Iterable[File] = ()
    ) -> None:
        """Give facts to the builds that have made this call. They need those of a failure too."""
        files, reuse = [*(each.file for each in self._call.inputs), *more], self._call.reuse
        for outer in trace.listeners():
            outer.unseen.update(said)
            if reuse.max_age is not None and (outer.max_age or math.inf) > reuse.max_age:
                outer.unseen.add(unseen.expiring(reuse.name))
            pass_on(traced, files, self._answers(), self._code, outer)
            if (it := LastRefresh(reuse.name)) not in outer.questions:
                now = Answers(self._call.project, None, resolver=self.resolver)
                outer.questions[it] = now[it.question] if outer.root == self.resolver.root else None
        if tap.is_inherited() and not trace.listeners():
            is_unseen = bool(said) or (reuse.max_age or math.inf) < math.inf
            tell_the_parent(traced, files, self._call.project, is_unseen=is_unseen)

    # Explaining

    @property
    def _unseen(self) -> tuple[str, ...]:
        variant = self._variant
        return self._call.reuse.barred(
            [*self._call.unseen, *variant.traced.unseen, *variant.unseen]
        )

    def report(self) -> None:
        """Say what could not be checked, or under `strict` refuse it."""
        reuse, variant = self._call.reuse, self._variant
        if variant.notes or variant.unseen or variant.traced.unseen or self._call.unseen:
            absent = reuse.barred(variant.unseen)  # in no-build mode, it has been used all the same
            notes = (*variant.notes, *(() if reuse.strict else absent))
            reuse.report(
                (each for each in self._unseen if reuse.strict or each not in absent), notes
            )

    def explain(self) -> Explanation:
        if self.resolver.settings.lock:
            return explain_locked(self.address, self.open_locked)
        if isinstance(found := self.look(using=False), Miss):
            self._variant = self._lookup.spent or self._variant
            return self.why(found, self.resolver)
        with found:
            hit = explain_hit(found._address or self.address, found._opened)
        coarse = [
            f"{subject_of(question)} is checked by size and time alone"
            for question, answer in self._variant.traced.answers.items()
            if answer.endswith(BY_STAT)
        ]
        reason = "; ".join([hit.reason, *self._variant.notes, *coarse])
        return replace(hit, reason=reason, unseen=self._unseen)

    def why(self, miss: Miss, resolver: Resolver) -> Explanation:
        text_like, checks = self._lookup.current.text_like, self._call.inputs
        with storage_errors(f"look up {self.address}"):
            earlier = [ref for ref, _ in islice(items.earlier(resolver, self.address), 8)]
            found = explain_miss(resolver, self.address, miss, text_like, earlier, checks)
        reason = found.reason
        if not (found.nearest or miss.gone) and items.batches_of(resolver, self.address.name):
            reason = f"{self.address} misses: the item is new, or its content has changed"
        return replace(found, reason=reason, unseen=self._unseen)

    # Publishing

    def note_facts(self, recorder: ProvenanceRecorder, traced: Dependencies) -> None:
        """Add the files and libraries that a build was seen to use to its provenance."""
        for question, answer in traced.answers.items():
            each = Dependency.of(question)
            if type(each) is Library and answer != ABSENT and each.subject != PYTHON:
                recorder.libraries[each.subject] = answer
            elif answer != ABSENT and isinstance(each, Local):
                recorder.add_inputs(each.inputs(answer, self._call.project))

    def _vouched(self, traced: Dependencies) -> Dependencies:
        vouchers, own = Vouchers(self.resolver, self.address.name), LastRefresh(self.address.name)
        if self.refreshing and own.question in traced.answers:  # it has called itself
            traced = traced.with_answers({own.question: f"#{refreshes.stamp(self.refreshing)}"})
        return vouchers.added_to(traced, items.short_key(self.address.key))

    def _effects(self, traced: Dependencies, states: Mapping[str, bytes]) -> dict[str, Ready]:
        if not traced.needs_vouching:
            return {}
        is_private = effects.is_private(self.resolver)
        return effects.members_for(traced, states, self._answers(), keeps_private=is_private)

    def _meta(self, traced: Dependencies) -> dict[str, float] | None:
        """A ref's own time would not move if a rebuild gave the same bytes, and moves on a pull."""
        if self.refreshing:
            return dict.fromkeys([BUILT, REFRESHED], time.time())
        reuse = self._call.reuse
        is_timed = reuse.max_age is not None or reuse.barred([*self._call.unseen, *traced.unseen])
        return {BUILT: time.time()} if is_timed else None

    def _publish(self, publisher: Publisher, content: Content, traced: Dependencies) -> Artifact:
        notes = tuple(
            f"{_why_not_again(question)}, so this result will not be used again"
            for question, answer in traced.answers.items()
            if answer == CHANGED
        )
        description, name = self._call.variant(facts := traced.text), self.address.name
        self.note_facts(publisher.recorder, traced)
        self._variant, self._states = Variant(traced, notes=notes), {}
        try:
            overwrite = bool(notes or self._lookup.spent or self._unseen or self.refreshing)
            artifact = publisher.publish(name, description, content, overwrite=overwrite)
        except Conflict:
            # The winner may have lost its record, and no look-up would then ever find it.
            for record in companions(description.address(name)):
                publisher.publish(record.name, Description(record.text), EMPTY).close()
            raise
        self._call.reuse.remember(self.address.key, facts)
        if self.refreshing:
            with storage_errors(f"refresh {self.address}"):
                self._prevail(artifact, facts)
        return artifact

    def _prevail(self, result: Artifact, facts: str) -> None:
        """See that no other result of this call is found in the place of a refreshed one."""
        with Publisher(self.resolver) as publisher:
            for rival in self._lookup.rivals(facts):
                publisher.remove(rival)
            publisher.commit()
        if not self._is_from_a_batch:
            refreshing.outrank_items(self.resolver, self._call, result, facts)
            refreshes.note(self.resolver, self.address.name, self.refreshing or 0)


def _why_not_again(question: str) -> str:
    if question.startswith("watched "):
        return f"casstore has not fully {question}"
    return f"{subject_of(question)} {CHANGED}"
