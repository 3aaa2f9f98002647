"""The facts about a call that only its build can show."""

from typing import NamedTuple

from ..model.canonical import encode
from .kinds import KINDS
from .walk import CODE_QUESTIONS


class Traced(NamedTuple):
    """The `@traced` field of a result's description, and the whole of its record's."""

    answers: dict[str, str]
    """For each question, its answer; and for the code that `code` names, its facts."""
    code: list[str]
    """The questions for a `Walk`."""
    unseen: list[str]

    @property
    def text(self) -> str:
        return encode(self._asdict())

    @property
    def is_empty(self) -> bool:
        return not any(self)

    @property
    def questions(self) -> list[str]:
        return [name for name in self.answers if name.partition(" ")[0] in KINDS]

    @classmethod
    def parse(cls, fields: object) -> "Traced | None":
        """Read untrusted JSON, and return None unless it is well formed."""
        match fields:
            case {"answers": dict(answers), "code": list(code), "unseen": list(unseen)}:
                texts = [*answers, *answers.values(), *code, *unseen]
                if (
                    all(isinstance(text, str) and text.isprintable() for text in texts)
                    and all(" " in name and name[0] != "$" for name in (*answers, *code))
                    and all(question.partition(" ")[0] in CODE_QUESTIONS for question in code)
                ):
                    return cls(answers, code, unseen)
        return None


NOTHING_TRACED = Traced({}, [], [])
