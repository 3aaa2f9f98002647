"""One call of a cached function, as a `Job`: find its variant, or build one and note its facts."""

import os
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from ..core.artifact import Artifact
from ..core.content import Content, Copy, content_of
from ..core.describe import Description
from ..core.publisher import Publisher
from ..core.resolver import Resolver
from ..errors import Error, InvalidInput, Miss, Unavailable, storage_errors
from ..local.repository import TOUCH_EVERY
from ..model.decoding import text_of
from ..model.manifest import Manifest
from ..model.refs import Ref
from ..posix.interrupts import calling_out
from . import structure, trace
from .answers import BY_STAT, UNREADABLE, Answers, path_in, pattern_in, subject_of
from .explain import Explanation, explain_miss
from .explain import explain as explain_address
from .findings import Findings
from .function import Function
from .keys import Key
from .project import ABSENT, name_of
from .variants import NOTHING_TRACED, TRACED, Traced, fields_of, record_address, records_in

_CHANGED = "changed during the build"
_FROM_THE_RELEASE = "its result was stored by casstore 0.1.0, which noted no dependencies"
_MEND = "name what it depends on in depends=[...], or leave it out with ignore=[...]"
_ADVICE = {
    _FROM_THE_RELEASE: "if it is still right, call accept() on the function; if not, remove the ref"
}
_NOT_IDENTITY = ("@code", "@depends", "@ignore", "@wrappers", TRACED)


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
        self.description = self._key.description
        """That of the variant that was last found or built; before that, the call's own."""
        self.address = self.description.address(function.name)
        self._traced = NOTHING_TRACED
        self._unseen: list[str] = []
        self._notes: list[str] = []
        self._outdated: Ref | None = None

    # Looking

    def look(self, *, using: bool = True) -> Artifact | Miss:
        """Find the variant that fits now: at home if possible, so that a hit needs no mirror."""
        resolver = self._resolver
        self._answers = Answers(self._function.project, resolver.memos())
        with storage_errors("look up a ref"):
            found = self._look_in(resolver.alone() if resolver.mirrors else resolver, using)
            return (
                self._look_in(resolver, using)
                if isinstance(found, Miss) and resolver.mirrors
                else found
            )

    def _look_in(self, resolver: Resolver, using: bool) -> Artifact | Miss:
        found = self._open(resolver, self._key.description, NOTHING_TRACED, using)
        if isinstance(found, Artifact):
            return found
        nearly: dict[str, tuple[Traced, list[str]]] = {}
        for ref, repository in records_in(resolver.repositories, self.address):
            traced = Traced.parse(fields_of(ref.text))
            if traced is None or (excused := self._excused(traced)) is None:
                continue
            if using and repository is resolver.home and time.time() - ref.used > TOUCH_EVERY:
                resolver.alone().find(ref.address, touch=True)  # so that it ages with its variant
            if excused:
                nearly[ref.key] = traced, excused
            elif isinstance(
                found := self._open(resolver, self._key.variant(traced), traced, using), Artifact
            ):
                return found
        artifact = self._nearly_fitting(resolver, list(nearly.values()), using)
        if artifact is None:
            artifact = self._from_the_release(resolver, using)
        return found if artifact is None else artifact

    def _open(
        self, resolver: Resolver, description: Description, traced: Traced, using: bool
    ) -> Artifact | Miss:
        address = (
            self.address
            if description is self._key.description
            else description.address(self.address.name)
        )
        found = resolver.find(address, touch=using)
        if isinstance(found, Miss):
            return found
        self.description, self._traced = description, traced
        self._unseen, self._notes = list(traced.unseen), []
        return Artifact(self._resolver, found, address)

    def _excused(self, traced: Traced) -> list[str] | None:
        """Return the questions whose answers differ excusably now, or None if any other does."""
        excused, questions = [], traced.questions
        for question in questions:
            if (now := self._answers[question]) != traced.answers[question]:
                kind, _, subject = question.partition(" ")
                # People delete raw data, or never copy it. Unless the code asks, that is no input.
                may_be_absent = (
                    kind in ("file", "glob", "list", "library")
                    and f"exists {subject}" not in traced.answers
                )
                is_gone = (
                    now == ABSENT
                    and may_be_absent
                    and traced.answers[question] != _CHANGED
                    and not self._key.walk.catches_errors
                )
                if not (is_gone or (kind == "library" and self._libraries == "warn")):
                    return None
                excused.append(question)
        if traced.code and self._code_facts(traced.code)[0] != {
            n: a for n, a in traced.answers.items() if n not in questions
        }:
            return None
        return excused

    def _code_facts(self, questions: list[str]) -> tuple[dict[str, str], list[str]]:
        """Return the facts that these questions add to the walk's, and what they cannot check."""
        walk, known = self._key.walked(questions), self._key.walk
        added = {name: answer for name, answer in walk.facts.items() if name not in known.facts}
        # These were not looked at before the build, so what they were then is not known.
        changing = [name for name in added if name.removeprefix("value ") in walk.written]
        unseen = [each for each in walk.unseen if each not in known.unseen]
        unseen += [f"it reads and also changes {name.removeprefix('value ')}" for name in changing]
        return {name: answer for name, answer in added.items() if name not in changing}, unseen

    def _nearly_fitting(
        self, resolver: Resolver, candidates: list[tuple[Traced, list[str]]], using: bool
    ) -> Artifact | None:
        """Open a variant whose libraries differ, or the only one whose files may all be absent."""
        opened = [
            (traced, excused, found)
            for traced, excused in candidates
            if isinstance(
                found := self._open(resolver, self._key.variant(traced), traced, False), Artifact
            )
        ]
        for traced, excused, found in opened:
            absent = [each for each in excused if self._answers[each] == ABSENT]
            if not absent or all(other == found for _, _, other in opened):
                self._open(resolver, self._key.variant(traced), traced, using)
                self._unseen += [f"{subject_of(each)}, which it used, is absent" for each in absent]
                self._notes += [
                    f"{subject_of(each)}: {traced.answers[each]} → {self._answers[each]}, "
                    "which libraries='warn' allows"
                    for each in excused
                    if each not in absent
                ]
                return found
        self.description, self._traced, self._unseen = self._key.description, NOTHING_TRACED, []
        return None

    def _from_the_release(self, resolver: Resolver, using: bool) -> Artifact | None:
        """Open an entry that has no facts. Its first use notes today's, so that an edit misses."""
        if (legacy := self._key.legacy()) is None:
            return None
        address = legacy.address(self.address.name)
        if isinstance(found := resolver.find(address, touch=using), Miss):
            return None
        home = self._resolver.alone()
        note = next((ref for ref, _ in records_in(home.repositories, address)), None)
        if self._function.options.strict or (note and self._text_like(note) != note.text):
            self._outdated = note or Ref(
                *address.identity, found.manifest.id, 0, 0, 0, text=address.text
            )
            return None
        if using and note:
            home.find(note.address, touch=True)
        elif using:
            with suppress(Error), Publisher(home) as publisher:  # the store may be read-only
                text = self._key.variant(self._traced_by(self._findings(), None)).text
                publisher.add(record_address(*address.identity, text), None, self._content({}))
                publisher.commit()
        self.description, self._traced, self._unseen = legacy, NOTHING_TRACED, [_FROM_THE_RELEASE]
        return Artifact(self._resolver, found, address)

    def _text_like(self, ref: Ref) -> str:
        """Return this call's description, with today's answers to the questions of another's."""
        fields = fields_of(ref.text)
        if "@depends" not in fields and (legacy := self._key.legacy()):
            return legacy.text
        if not (traced := Traced.parse(fields.get(TRACED))):
            return self.address.text
        if _identity(fields) == _identity(fields_of(self.address.text)):  # else they are not ours
            traced = self._answered(traced.questions, traced.code, traced.unseen)
        return self._key.variant(traced).text

    def _answered(self, questions: Iterable[str], code: list[str], unseen: Iterable[str]) -> Traced:
        facts, more = self._code_facts(code) if code else ({}, [])
        return Traced(
            {**facts, **{each: self._answers[each] for each in questions}},
            code,
            sorted({*unseen, *more}),
        )

    # Explaining

    @property
    def unseen(self) -> list[str]:
        return list(dict.fromkeys([*self._key.unseen, *self._unseen]))

    def why(self, miss: Miss) -> str:
        return self._explained(miss).reason

    def explain(self) -> Explanation:
        found = self.look(using=False)
        if isinstance(found, Miss):
            return self._explained(found)
        with found:
            coarse = [
                subject_of(name)
                for name, answer in self._traced.answers.items()
                if answer.endswith(BY_STAT)
            ]
            notes = [
                *self._notes,
                *(f"{name} is checked by size and time alone" for name in coarse),
            ]
            explanation = explain_address(
                self._resolver, self.description.address(self.address.name)
            )
        return replace(
            explanation, reason="; ".join([explanation.reason, *notes]), unseen=tuple(self.unseen)
        )

    def _explained(self, miss: Miss) -> Explanation:
        with storage_errors(f"look up {self.address}"):
            found = explain_miss(
                self._resolver, self.address, miss, self._text_like, self._outdated
            )
        if self._outdated and self._function.options.strict:
            found = replace(
                found, reason=f"{self.address} misses: {_FROM_THE_RELEASE}, and it is strict"
            )
        return replace(found, unseen=tuple(self._key.unseen))

    def predicted(self) -> Description:
        """Return the description that hits, or else the one that a build will probably get."""
        with suppress(Unavailable):
            if isinstance(self.look(using=False), Artifact):
                return self.description
        return self._key.variant(self._traced_by(self._findings(), None))

    def report(self) -> None:
        """Say what could not be checked, or under `strict` refuse it."""
        function = self._function
        for note in self._notes:
            function.warn(note)
        for what in self.unseen:
            reason, advice = f"a hit cannot be checked in full: {what}", _ADVICE.get(what, _MEND)
            if function.options.strict:
                raise InvalidInput(f"{function.name} is strict, and {reason}", advice=advice)
            function.warn(f"{reason}; {advice}")

    def credit(self) -> None:
        """Make this call's facts those of the builds that it is a part of, also if it hit."""
        project, entry = self._function.project, self._function.entry
        for outer in trace.listeners():
            outer.unseen.update(self._unseen)
            for question in self._traced.questions:
                kind, _, subject = question.partition(" ")
                locate = pattern_in if kind in ("glob", "list") else path_in
                outer.questions.add(f"{kind} {locate(project, subject)}")
            for each in self._key.values.inputs:
                outer.note_input(str(each.file))
            outer.asked |= {_absolute(question, project.module) for question in self._traced.code}
            outer.started[entry.__code__] = name_of(entry.__globals__)

    # Building

    def _findings(self) -> Findings:
        key, function = self._key, self._function
        return Findings(function.project, key.walk, key.values, function.ignore, key.covered)

    def _traced_by(self, findings: Findings, seen: trace.Trace | None) -> Traced:
        code = findings.code_questions(seen)
        questions, moved = findings.questions(seen, self._key.walked(code))
        traced = self._answered(sorted(questions), code, findings.unseen)
        doubtful = [each for each in questions if traced.answers[each] in (UNREADABLE, "unknown")]
        unseen = [f"{subject_of(each)} is {traced.answers[each]}" for each in doubtful]
        answers = {**traced.answers, **dict.fromkeys(moved & questions, _CHANGED)}
        if not any(name not in questions for name in answers):
            code = []  # they led nowhere new
        return Traced(answers, code, sorted({*traced.unseen, *unseen}))

    def _content(self, members: dict[str, Any], parts: object = None) -> Content:
        return content_of(members, None, self._resolver.writes_to, parts)

    def _made(self) -> Content:
        return self._content(*structure.split(calling_out(self._run), self._function.classes()))

    def measure(self) -> Manifest:
        content = self._made()
        self._key.changed_state()
        with storage_errors("hash the rebuilt members"):
            return content.manifest(None)

    @contextmanager
    def built(self) -> Iterator[Callable[[], Artifact]]:
        function, findings, environ = self._function, self._findings(), dict(os.environ)
        self._key.description.check_sources()  # the wait for the lock may have been long
        try:
            with trace.tracing(function.project) as seen:
                content = self._made()
        finally:
            changed = self._key.changed_state()
        findings.unseen.update(f"it reads and also changes {name}" for name in changed)
        self._answers = Answers(function.project, self._resolver.memos(), environ)
        with storage_errors("check what a build has read"):
            traced = self._traced_by(findings, seen)
        # Tolerant: a mirror that went away during the build must not cost the build.
        with Publisher(self._resolver, tolerant=True) as publisher:
            yield partial(self._publish, publisher, content, traced)

    def _publish(self, publisher: Publisher, content: Content, traced: Traced) -> Artifact:
        name, description = self.address.name, self._key.variant(traced)
        changed = [
            subject_of(each) for each, answer in traced.answers.items() if answer == _CHANGED
        ]
        beside = (
            []
            if traced.is_empty
            else [(record_address(*self.address.identity, traced.text), self._content({}))]
        )
        artifact = publisher.publish(
            name, description, content, overwrite=bool(changed), beside=beside
        )
        self.description, self._traced, self._unseen = description, traced, list(traced.unseen)
        self._notes = [
            f"{path} {_CHANGED}, so this result will not be used again" for path in changed
        ]
        return artifact

    def accept(self) -> Artifact:
        """Store this call's newest result under today's facts, and return it."""
        if isinstance(found := self.look(), Artifact) and _FROM_THE_RELEASE not in self._unseen:
            return found
        resolver, legacy = self._resolver, self._key.legacy()
        ours = [_identity(fields_of(each.text)) for each in (self._key.description, legacy) if each]
        with storage_errors(f"look up {self.address}"):
            refs = [
                ref
                for ref in resolver.refs(self.address.name, exact=True)
                if _identity(fields_of(ref.text)) in ours
            ]
            for ref in sorted(refs, key=lambda ref: -ref.created):
                old = Traced.parse(fields_of(ref.text).get(TRACED)) or NOTHING_TRACED
                if not isinstance(opened := resolver.find(ref.address), Miss):
                    break
            else:
                raise Miss(f"{self.address} has no result to accept", advice="call it to build one")
            predicted = self._traced_by(self._findings(), None)
            now = self._answered(
                {*old.questions, *predicted.questions},
                sorted({*old.code, *predicted.code}),
                old.unseen,
            )
            # A mirror's questions may be about private files, so their answers must not go back.
            kept = [
                each
                for each in old.questions
                if now.answers[each] == ABSENT
                or (
                    opened.repository is not resolver.home
                    and each not in predicted.answers
                    and not each.startswith("library ")
                )
            ]
            now.answers.update({each: old.answers[each] for each in kept})
        with Publisher(resolver) as publisher:
            return self._publish(publisher, Copy(Artifact(resolver, opened)), now)


def _identity(fields: dict[str, object]) -> str:
    """Return what tells one call from another: its arguments, and its closure's data."""
    kept = {name: value for name, value in fields.items() if name not in _NOT_IDENTITY}
    if isinstance(closure := kept.get("@closure"), dict):
        kept["@closure"] = {
            name: answer for name, answer in closure.items() if " #" not in str(answer)
        }
    return text_of(kept)


def _absolute(question: str, module: str) -> tuple[str, str, str]:
    kind, _, subject = question.partition(" ")
    name, colon, member = subject.partition(":")
    return kind, name or module, colon + member
