"""The code and the values of this process, as one cached function finds them."""

from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from ..local.store import LocalStore
from .code.places import Guards, Place
from .code.project import Project
from .dependencies import CHANGED, Dependencies
from .fillings import Filling, fillings
from .reader import UNLOADED, Reader
from .reading import Reading

_READINGS, _VARIANTS = 20_000, 64


class _Verified(NamedTuple):
    """Some facts have held, and do so for as long as these guards and these answers do."""

    guards: Guards
    mutable: list[tuple[str, str]]


class Program:
    """What a cached function remembers between its calls, so that a hit reads almost nothing."""

    def __init__(
        self, project: Project, entry: FunctionType, closure: Callable[[], dict[str, Any]]
    ) -> None:
        self.project, self.entry, self.closure = project, entry, closure
        self.readings: dict[str, Reading] = {}
        self.verified: dict[str, _Verified] = {}
        self.changes: dict[str, Filling] = {}
        """What its builds did to variables that only it may take for unchanged, as to a counter."""

    def was_filled(self, question: str) -> bool:
        return bool(fillings or self.changes) and (
            question in self.changes or self.shared(question) in fillings
        )

    def shared(self, question: str) -> str:
        """Spell out the function's own module in a question, as another function would ask it."""
        kind, place = Place.parse(question)
        return (
            question if place.module else place._replace(module=self.project.module).question(kind)
        )


class Moment:
    """The program at one time. A value that can change in place is described once in it."""

    def __init__(self, program: Program, store: LocalStore | None) -> None:
        self.program, self.project = program, program.project
        self.reader = Reader(program.project, store, program.entry, program.closure)
        self._checked: dict[str, Reading] = {}

    def next(self) -> "Moment":
        return Moment(self.program, self.reader.store)

    def read(self, question: str) -> Reading:
        readings = self.program.readings
        reading = (checked := self._checked.get(question)) or readings.get(question)
        if not (
            reading
            and reading.guards.hold()
            and (checked or not reading.is_mutable or reading.check())
        ):
            if len(readings) >= _READINGS:
                readings.clear()
            reading = readings[question] = self.reader.read(question)
        self._checked[question] = reading
        return reading

    def filling(self, question: str) -> Filling | None:
        """Return what builds have done to a variable, if nothing else has changed it since."""
        if not self.program.was_filled(question):
            return None
        now = self.read(question)
        for found in (
            self.program.changes.get(question),
            fillings.get(self.program.shared(question)),
        ):
            if found and found.value == id(now.value) and found.after in (None, now.identity):
                return found
        return None

    def answer(self, question: str, then: str | None = None) -> str:
        """Return the answer as it was before this process's builds, or `then` if that holds."""
        reading = self.read(question)
        filling = self.filling(question)
        if filling and then in (None, filling.before):
            return filling.before
        if then is not None and then != CHANGED and reading.holds(then):
            return then
        return filling.before if filling else reading.answer

    def answers(self, traced: Dependencies) -> dict[str, str]:
        """Return today's answers to a build's questions about code."""
        imported = _imported(code := traced.code)
        return {each: self._answer(each, then, imported) for each, then in code.items()}

    def holds(self, facts: str, traced: Dependencies) -> bool:
        """Say whether a build's facts about code hold. `facts` is their text."""
        verified = self.program.verified
        if (known := verified.get(facts)) and known.guards.hold():
            for question, answer in known.mutable:
                if self.read(question).identity != answer:
                    break
            else:
                return True
        imported = _imported(code := traced.code)
        if self.project.is_a_copy:  # its values give its functions their names back
            for question in code:
                if question.startswith("value "):
                    self.answer(question)
        if any(self._answer(each, then, imported) != then for each, then in code.items()):
            return False
        if len(verified) >= _VARIANTS:
            verified.clear()
        known = _Verified(Guards(), [])
        for reading in map(self._checked.__getitem__, code):
            known.guards.update(reading.guards)
            if reading.is_mutable:
                known.mutable.append((reading.question, reading.identity))
        verified[facts] = known
        return True

    def _answer(self, question: str, then: str, imported: set[str]) -> str:
        """A module that is not loaded has the values that its statements make, which are facts."""
        answer = self.answer(question, then)
        is_excused = answer == UNLOADED and Place.parse(question)[1].module in imported
        return then if is_excused and then != CHANGED else answer


def _imported(code: dict[str, str]) -> set[str]:
    return {Place.parse(each)[1].module for each in code if each.startswith("import ")}
