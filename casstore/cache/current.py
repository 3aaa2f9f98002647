"""The facts about one call as they are now."""

import os
from collections.abc import Iterable, Mapping

from ..deps.dependencies import Dependencies
from ..deps.kinds import UNREADABLE, Answers, Dependency, Library
from ..deps.trace.collector import DependencyCollector
from ..deps.trace.trace import Trace
from ..deps.unseen import allowed_by, changing
from ..model.calls import CallDescription, fields_of
from .keys import Key

CHANGED = "changed after it was read"
"""The answer for a file that a build may have seen in two states. No look-up ever gives it."""


class CurrentState:
    """The state of a call's dependencies at one time, such as a look-up or the end of a build."""

    def __init__(self, key: Key, environ: Mapping[str, str] = os.environ) -> None:
        self._key = key
        self.answers = Answers(key.function.project, key.store, environ)

    def code_facts(self, questions: list[str]) -> tuple[dict[str, str], list[str]]:
        """Return the facts that these questions add to the walk's, and what they cannot check."""
        if not questions:
            return {}, []
        walk, known = self._key.walked(questions), self._key.walk
        facts = {name: answer for name, answer in walk.facts.items() if name not in known.facts}
        unseen = [each for each in walk.unseen if each not in known.unseen]
        # These were not looked at before the build, so what they were then is not known.
        for name in sorted(walk.written):
            if facts.pop(f"value {name}", None):
                unseen.append(changing(name))
        return facts, unseen

    def answered(
        self, questions: Iterable[str], code: list[str], unseen: Iterable[str]
    ) -> Dependencies:
        facts, more = self.code_facts(code)
        answers = {each: self.answers[each] for each in questions}
        return Dependencies(facts | answers, code, sorted({*unseen, *more}))

    def traced(self, collector: DependencyCollector, trace: Trace | None) -> Dependencies:
        """Return the facts of a build that has just ended."""
        code: list[str] = []
        walk = self._key.walk
        while more := collector.code_questions(trace, walk).difference(code):
            walk = self._key.walked(code := sorted({*code, *more}))
        questions, moved = collector.questions(trace, walk)
        answers, _, unseen = self.answered(sorted(questions), code, collector.unseen)
        for each in questions:
            if answers[each] in (UNREADABLE, "unknown"):
                it = Dependency.of(each)
                entry = f"{'library' if type(it) is Library else 'file'}:{it.subject}"
                unseen.append(allowed_by(entry, f"{it.subject} is {answers[each]}"))
        if answers.keys() == questions:
            code = []  # they led nowhere new
        return Dependencies(
            answers | dict.fromkeys(moved & questions, CHANGED), code, sorted(unseen)
        )

    def predicted(self) -> Dependencies:
        """Return as much as can be told, without a build, of the facts that one would have."""
        return self.traced(self._key.collector(), None)

    def text_like(self, other: str) -> str:
        """Return this call's description, with today's answers to the questions in another."""
        key, theirs = self._key, CallDescription.parse(other)
        if not theirs or not (traced := Dependencies.of(theirs.facts)):
            return key.description.text
        if theirs.identity == CallDescription(fields_of(key.description.text)).identity:
            traced = self.answered(traced.questions, traced.code, traced.unseen)  # they are ours
        return key.variant(traced.text).text
