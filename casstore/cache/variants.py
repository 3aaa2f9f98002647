"""The variants of a call, and how a look-up finds the one that is right for now.

The walk's facts are in a call's description. What only a build can show, such as the files that it
read, is its `Traced` part. A result that has one is stored under the description plus `@traced`,
and beside it goes a *record*: an empty artifact whose description is the `Traced` alone, under a
name that holds the call's key. So a look-up lists just this call's records, answers their questions
now, and gets the variant whose answers fit. Each is an ordinary ref, so concurrent
writers lose none.
"""

import json
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ..core.repository import Readable
from ..errors import Unavailable
from ..model.canonical import encode
from ..model.decoding import text_of
from ..model.names import MAX_REF_NAME
from ..model.refs import Address, Ref, key_of
from .answers import KINDS

TRACED = "@traced"
CODE_QUESTIONS = ("code", "module", "data", "attribute")

_SUFFIX = "/facts/"
_KEY_DIGITS = 32


class Traced(NamedTuple):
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
                    and all(" " in name for name in (*answers, *code))
                    and all(question.partition(" ")[0] in CODE_QUESTIONS for question in code)
                ):
                    return cls(answers, code, unseen)
        return None


NOTHING_TRACED = Traced({}, [], [])


def fields_of(text: str) -> dict[str, object]:
    """Return the fields of a stored description, or none if it is not a call's."""
    with suppress(ValueError, RecursionError):
        if isinstance(fields := json.loads(text), dict):
            return fields
    return {}


def records_name(name: str, key: str) -> str:
    """Start with the function's name, so that a push or a pull by prefix takes the records too."""
    room = MAX_REF_NAME - len(_SUFFIX) - _KEY_DIGITS
    return name.encode()[:room].decode(errors="ignore") + _SUFFIX + key[:_KEY_DIGITS]


def records_in(repositories: list[Readable], call: Address) -> Iterator[tuple[Ref, Readable]]:
    """Yield a call's records, the newest of each repository first."""
    for repository in repositories:
        with suppress(Unavailable):  # the look-up of the call's own address has dealt with that
            refs = list(repository.refs(records_name(call.name, call.key), exact=True))
            yield from ((ref, repository) for ref in sorted(refs, key=lambda ref: -ref.created))


def record_of(variant: Address) -> Address | None:
    """Return the address of the record that leads to a variant, if it needs one."""
    fields = fields_of(variant.text) if TRACED in variant.text else {}
    if not (traced := Traced.parse(fields.pop(TRACED, None))):
        return None
    return record_address(variant.name, key_of(text_of(fields)), traced.text)


def record_address(name: str, key: str, text: str) -> Address:
    return Address(records_name(name, key), key_of(text), text)
