"""The facts about a call that only its build can show."""

from functools import lru_cache
from typing import NamedTuple

from ..model.calls import fields_of
from ..model.canonical import encode
from .kinds import Dependency

CHANGED = "changed after it was read"
"""The answer for what a build may have seen in two states. No look-up ever gives it."""


class Dependencies(NamedTuple):
    """The `@traced` field of a result's description, and the whole of its record's."""

    answers: dict[str, str]
    """For each question, the answer that the build got."""
    unseen: list[str]
    catches: bool = False
    """Whether the code catches errors, so that it may do without a file that it has read."""
    vouchers: tuple[str, ...] = ()
    """Keyed hashes of all the rest, by which its builder knows it again. See `vouching.py`."""

    @property
    def text(self) -> str:
        fields = self._asdict()
        return encode({k: each for k, each in fields.items() if each or k != "vouchers"})

    def with_answers(self, more: dict[str, str]) -> "Dependencies":
        return self._replace(answers=self.answers | more) if more else self

    @property
    def questions(self) -> list[str]:
        """Those about the world outside the code."""
        return [k for k in self.answers if (it := Dependency.of(k)).kind and not it.is_an_effect]

    @property
    def effects(self) -> dict[str, str]:
        return {k: each for k, each in self.answers.items() if Dependency.of(k).is_an_effect}

    @property
    def needs_vouching(self) -> bool:
        """Whether a hit may write a file, set a generator, unpickle or ask a server."""
        return _needs_vouching(*self.answers)

    @property
    def code(self) -> dict[str, str]:
        """The other questions, with their answers."""
        return {name: each for name, each in self.answers.items() if not Dependency.of(name).kind}

    @staticmethod
    @lru_cache(maxsize=256)
    def of(text: str) -> "Dependencies | None":
        """Read an untrusted text, and return None unless it is well formed. Do not change it."""
        match fields := fields_of(text):
            case {"answers": dict(answers), "unseen": list(unseen)}:
                texts = [*answers, *answers.values(), *unseen]
                if all(isinstance(text, str) and text.isprintable() for text in texts) and all(
                    " " in name and name[0] != "$" for name in answers
                ):
                    given = fields.get("vouchers")
                    vouchers = tuple(map(str, given)) if isinstance(given, list) else ()
                    return Dependencies(
                        answers, unseen, fields.get("catches") is not False, vouchers
                    )
        return None


@lru_cache(maxsize=256)  # each hit asks
def _needs_vouching(*questions: str) -> bool:
    return any(each.is_an_effect or each.is_remote for each in map(Dependency.of, questions))


NOTHING_TRACED = Dependencies({}, [])
