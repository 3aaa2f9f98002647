"""Provenance says how one version of a ref came to be. It is no part of any key or id."""

import json
import re
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from ..public import public
from .attestation import Attestation, is_time
from .ids import is_id
from .refs import label

BUILDS = ("cached", "map", "get_or_build", "run")
"""These ways of publishing run the work themselves, so their time is what a rebuild would cost."""

_SCRIPT = re.compile(r"^__(mp_)?main__\.")


@public
class Parent(NamedTuple):
    """This is an artifact that a build read. Name and key are empty if it was opened by its id."""

    name: str
    key: str
    id: str

    def __str__(self) -> str:
        return label(self.name, self.key) if self.name else self.id[:12]


@public
@dataclass(frozen=True)
class Provenance:
    """A field is None where nothing was recorded. Unless it is signed, it is its writer's word."""

    how: str | None = None
    """This names the call that published it, such as `cached`, `run` or `ingest`."""
    user: str | None = None
    host: str | None = None
    time: float | None = None
    seconds: float | None = None
    function: str | None = None
    command: str | None = None
    commit: str | None = None
    dirty: bool | None = None
    libraries: dict[str, str] = field(default_factory=dict)
    inputs: tuple[str, ...] = ()
    parents: tuple[Parent, ...] = ()

    def is_by(self, function: str | None) -> bool:
        """Say whether the function of this full name may have built it, perhaps as a script."""
        if not (self.function and function):
            return True
        first, second = sorted(_SCRIPT.sub(".", each) for each in (self.function, function))
        return first == second or (first[0] == "." != second[0] and second.endswith(first))

    @classmethod
    def parse(cls, text: str) -> Self | None:
        """Read untrusted text. A field of the wrong type counts as not recorded."""
        fields: object = None
        with suppress(ValueError, RecursionError):
            fields = json.loads(text)
        if not isinstance(fields, dict):
            return None

        def typed(name: str, kind: type) -> Any:
            return value if type(value := fields.get(name)) is kind else kind()

        return cls(
            **{name: typed(name, str) or None for name in _TEXTS},
            **{name: fields[name] for name in ("time", "seconds") if is_time(fields.get(name))},
            dirty=typed("dirty", bool) if "dirty" in fields else None,
            libraries={k: v for k, v in typed("libraries", dict).items() if isinstance(v, str)},
            inputs=tuple(each for each in typed("inputs", list) if isinstance(each, str)),
            parents=tuple(Parent(*each) for each in typed("parents", list) if _is_parent(each)),
        )


def rebuild_seconds(attestation: Attestation) -> float | None:
    provenance = Provenance.parse(attestation.provenance)
    return provenance.seconds if provenance and provenance.how in BUILDS else None


_TEXTS = ("how", "user", "host", "function", "command", "commit")


def _is_parent(value: object) -> bool:
    match value:
        case [str(name), str(key), id]:
            return is_id(id) and (is_id(key) or not name) and name.isprintable()
    return False
