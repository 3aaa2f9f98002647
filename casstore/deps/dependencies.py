"""The facts about a call that only its build can show."""

from functools import lru_cache
from typing import NamedTuple

from ..model.calls import fields_of
from ..model.canonical import encode
from .kinds import Dependency
from .walk import CODE_QUESTIONS


class Dependencies(NamedTuple):
    """The `@traced` field of a result's description, and the whole of its record's."""

    answers: dict[str, str]
    """For each question, its answer; and for the code that `code` names, its facts."""
    code: list[str]
    """The questions for a `Walk`."""
    unseen: list[str]

    @property
    def text(self) -> str:
        """Its canonical text, or nothing if it is empty."""
        return encode(self._asdict()) if any(self) else ""

    @property
    def questions(self) -> list[str]:
        return [name for name in self.answers if Dependency.of(name).kind]

    @staticmethod
    @lru_cache(maxsize=256)
    def of(text: str) -> "Dependencies | None":
        """Read an untrusted text, and return None unless it is well formed. Do not change it."""
        if not text:
            return NOTHING_TRACED
        match fields_of(text):
            case {"answers": dict(answers), "code": list(code), "unseen": list(unseen)}:
                texts = [*answers, *answers.values(), *code, *unseen]
                if (
                    all(isinstance(text, str) and text.isprintable() for text in texts)
                    and all(" " in name and name[0] != "$" for name in (*answers, *code))
                    and all(question.partition(" ")[0] in CODE_QUESTIONS for question in code)
                ):
                    return Dependencies(answers, code, unseen)
        return None


NOTHING_TRACED = Dependencies({}, [], [])
