"""The facts about one call as they are now."""

from collections.abc import Mapping

from ..core.resolver import Resolver
from ..deps.dependencies import Dependencies
from ..deps.kinds import Answers, Dependency
from ..deps.program import Moment
from ..model.calls import CallDescription, fields_of
from .subject import Subject


class CurrentState:
    """The state of a call's dependencies at one look-up. A command has no `code`."""

    def __init__(
        self,
        resolver: Resolver,
        call: Subject,
        code: Moment | None,
        generators: Mapping[str, str] | None = None,
    ) -> None:
        self._call, self.code = call, code
        self.answers = Answers(
            call.project,
            call.store,
            resolver=resolver,
            ignore=call.reuse.ignore,
            generators=generators,
        )

    def answered(self, traced: Dependencies) -> Dependencies:
        """Return today's answers to a build's questions. No server is asked for that."""
        now, world = self.answers, traced.effects
        for question in traced.questions:
            it, then = Dependency.of(question), traced.answers[question]
            is_as_it_was = (it.is_remote and question not in now.known) or it.holds(then, now)
            world[question] = then if is_as_it_was else now[question]
        code = self.code.answers(traced) if self.code else traced.code
        return traced._replace(answers=code | world)

    def text_like(self, other: str) -> str:
        """Return this call's description, with today's answers to the questions in another."""
        call, theirs = self._call, CallDescription.parse(other)
        if not theirs or not (traced := Dependencies.of(theirs.facts)):
            return call.description.text
        if theirs.identity == CallDescription(fields_of(call.description.text)).identity:
            traced = self.answered(traced)  # they are ours
        return call.variant(traced.text).text
