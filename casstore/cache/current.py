"""The facts about one call as they are now."""

from ..deps.dependencies import Dependencies
from ..deps.kinds import Answers
from ..deps.program import Moment
from ..model.calls import CallDescription, fields_of
from .keys import Key


class CurrentState:
    """The state of a call's dependencies at one look-up."""

    def __init__(self, key: Key, code: Moment) -> None:
        self._key, self.code = key, code
        self.answers = Answers(key.function.project, key.store)

    def answered(self, traced: Dependencies) -> Dependencies:
        """Return today's answers to a build's questions."""
        world = {each: self.answers[each] for each in traced.questions}
        return traced._replace(answers=self.code.answers(traced) | world)

    def text_like(self, other: str) -> str:
        """Return this call's description, with today's answers to the questions in another."""
        key, theirs = self._key, CallDescription.parse(other)
        if not theirs or not (traced := Dependencies.of(theirs.facts)):
            return key.description.text
        if theirs.identity == CallDescription(fields_of(key.description.text)).identity:
            traced = self.answered(traced)  # they are ours
        return key.variant(traced.text).text
