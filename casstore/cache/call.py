"""One call of a cached function, as a `Job`: find its result, or build one and note its facts."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ..core.artifact import Artifact
from ..core.content import Content, Copy, content_of
from ..core.describe import Description
from ..core.publisher import Publisher
from ..core.repository import OpenArtifact
from ..core.resolver import Resolver
from ..errors import InvalidInput, Miss, Unavailable, storage_errors
from ..model.manifest import Manifest
from ..model.records import TRACED, fields_of
from ..posix.interrupts import calling_out
from . import structure
from .explain import Explanation, explain, explain_miss
from .facts import trace
from .facts.answers import BY_STAT, path_in, pattern_in, subject_of
from .facts.traced import NOTHING_TRACED, Traced
from .function import Function
from .keys import Key
from .lookup import FROM_THE_RELEASE, Hit, Lookup, Variant
from .source.project import ABSENT, name_of
from .survey import CHANGED, Survey, identity_of

_MEND = "name what it depends on in depends=[...], or leave it out with ignore=[...]"
_ADVICE = {
    FROM_THE_RELEASE: "if it is still right, call accept() on the function; if not, remove the ref"
}


class Call:
    """`libraries` is the `Store`'s setting."""

    def __init__(
        self,
        resolver: Resolver,
        function: Function,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        libraries: str,
    ) -> None:
        self._resolver, self._function, self._libraries = resolver, function, libraries
        self._run = partial(function.target, *args, **kwargs)
        self._key = Key(function, function.bind(args, kwargs), resolver.memos())
        self.address = self._key.address
        self._variant = Variant(self._key.description)
        """The one that was last found or built."""

    # Looking

    def look(self, *, using: bool = True) -> Artifact | Miss:
        self._lookup = Lookup(self._resolver, self._key, self._libraries, using=using)
        if not isinstance(found := self._lookup.find(), Hit):
            return found
        self._variant = found.variant
        return found.artifact

    def describe(self) -> Description:
        """Return the description that hits, or else the one that a build will probably get."""
        with suppress(Unavailable):
            if isinstance(self.look(using=False), Artifact):
                return self._variant.description
        return self._key.variant(self._lookup.survey.predicted())

    def credit(self) -> None:
        """Make this call's facts those of the builds that it is a part of, also if it hit."""
        project, entry, variant = self._function.project, self._function.entry, self._variant
        for outer in trace.listeners():
            outer.unseen.update(variant.traced.unseen, variant.unseen)
            for question in variant.traced.questions:
                kind, _, subject = question.partition(" ")
                locate = pattern_in if kind in ("glob", "list") else path_in
                outer.questions.add(f"{kind} {locate(project, subject)}")
            for question in variant.traced.code:
                kind, _, subject = question.partition(" ")
                module, colon, member = subject.partition(":")
                outer.asked.add((kind, module or project.module, colon + member))
            for each in self._key.values.inputs:
                outer.note_input(str(each.file))
            outer.started[entry.__code__] = name_of(entry.__globals__)

    # Explaining

    @property
    def _unseen(self) -> tuple[str, ...]:
        variant = self._variant
        return tuple(dict.fromkeys([*self._key.unseen, *variant.traced.unseen, *variant.unseen]))

    def report(self) -> None:
        """Say what could not be checked, or under `strict` refuse it."""
        function = self._function
        for note in self._variant.notes:
            function.warn(note)
        for what in self._unseen:
            reason, advice = f"a hit cannot be checked in full: {what}", _ADVICE.get(what, _MEND)
            if function.options.strict:
                raise InvalidInput(f"{function.name} is strict, and {reason}", advice=advice)
            function.warn(f"{reason}; {advice}")

    def why(self, miss: Miss) -> str:
        return self._explained(miss).reason

    def explain(self) -> Explanation:
        if isinstance(found := self.look(using=False), Miss):
            return self._explained(found)
        with found:
            hit = explain(self._resolver, self._variant.description.address(self.address.name))
        coarse = [
            f"{subject_of(question)} is checked by size and time alone"
            for question, answer in self._variant.traced.answers.items()
            if answer.endswith(BY_STAT)
        ]
        reason = "; ".join([hit.reason, *self._variant.notes, *coarse])
        return replace(hit, reason=reason, unseen=self._unseen)

    def _explained(self, miss: Miss) -> Explanation:
        survey, outdated = self._lookup.survey, self._lookup.outdated
        with storage_errors(f"look up {self.address}"):
            found = explain_miss(self._resolver, self.address, miss, survey.text_like, outdated)
        reason = found.reason
        if outdated and self._function.options.strict:
            reason = f"{self.address} misses: {FROM_THE_RELEASE}, and it is strict"
        return replace(found, reason=reason, unseen=tuple(self._key.unseen))

    # Building

    def measure(self) -> Manifest:
        content = self._made()
        self._key.changed_state()
        with storage_errors("hash the rebuilt members"):
            return content.manifest(None)

    @contextmanager
    def built(self) -> Iterator[Callable[[], Artifact]]:
        key = self._key
        findings, environ = key.findings(), dict(os.environ)
        key.description.check_sources()  # the wait for the lock may have been long
        try:
            with trace.tracing(self._function.project) as seen:
                content = self._made()
        finally:
            changed = key.changed_state()
        findings.unseen.update(f"it reads and also changes {name}" for name in changed)
        with storage_errors("check what a build has read"):
            traced = Survey(key, environ).traced(findings, seen)
        # Tolerant: a mirror that went away during the build must not cost the build.
        with Publisher(self._resolver, tolerant=True) as publisher:
            yield partial(self._publish, publisher, content, traced)

    def _made(self) -> Content:
        members, parts = structure.split(calling_out(self._run), self._function.classes())
        return content_of(members, None, self._resolver.writes_to, parts)

    def _publish(self, publisher: Publisher, content: Content, traced: Traced) -> Artifact:
        notes = tuple(
            f"{subject_of(question)} {CHANGED}, so this result will not be used again"
            for question, answer in traced.answers.items()
            if answer == CHANGED
        )
        description = self._key.variant(traced)
        artifact = publisher.publish(self.address.name, description, content, overwrite=bool(notes))
        self._variant = Variant(description, traced, notes=notes)
        return artifact

    # Accepting

    def accept(self) -> Artifact:
        """Store this call's newest result under today's facts, and return it."""
        found = self.look()
        if isinstance(found, Artifact) and FROM_THE_RELEASE not in self._variant.unseen:
            return found
        survey = self._lookup.survey
        with storage_errors(f"look up {self.address}"):
            opened, old = self._newest()
            new = survey.predicted()
            code = sorted({*old.code, *new.code})
            traced = survey.answered({*old.questions, *new.questions}, code, old.unseen)
        is_foreign = opened.repository is not self._resolver.home
        for question in old.questions:
            # A mirror's questions may be about private files, so their answers must not go back.
            is_private = is_foreign and question not in new.answers
            if traced.answers[question] == ABSENT or (
                is_private and not question.startswith("library ")
            ):
                traced.answers[question] = old.answers[question]
        with Publisher(self._resolver) as publisher:
            return self._publish(publisher, Copy(Artifact(self._resolver, opened)), traced)

    def _newest(self) -> tuple[OpenArtifact, Traced]:
        """Open the newest result of this call, whatever its code and its facts were."""
        ours = {
            identity_of(each.text) for each in (self._key.description, self._key.legacy()) if each
        }
        named = self._resolver.refs(self.address.name, exact=True)
        refs = [ref for ref in named if identity_of(ref.text) in ours]
        for ref in sorted(refs, key=lambda ref: -ref.created):
            if not isinstance(opened := self._resolver.find(ref.address), Miss):
                return opened, Traced.parse(fields_of(ref.text).get(TRACED)) or NOTHING_TRACED
        raise Miss(f"{self.address} has no result to accept", advice="call it to build one")
