"""What a look-up needs to know of a call, be it a function's or a command's."""

import os
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import lru_cache

from ..config.settings import Settings
from ..core.describe import Description
from ..deps import unseen
from ..deps.arguments.text import record
from ..deps.code.project import ROOT, Project
from ..errors import SPELLING, InvalidInput
from ..events import log
from ..local.store import LocalStore
from ..model.calls import TRACED
from ..model.records import RefKind
from ..model.refs import Address, key_of
from ..sources.inputs import InputCheck

_CALLS = 1024


@dataclass
class Reuse:
    """What the user has said about reusing a name's results, and what this process remembers."""

    name: str
    ignore: list[str]
    max_age: float | None
    strict: bool = False
    last_facts: dict[str, str] = field(default_factory=dict)
    """By the key of a call, the facts of its last variant. Under "" are those of any call."""
    _warned: set[str] = field(default_factory=set)
    _adopted: tuple[str, ...] = ()

    def adopt(self, settings: Settings, project: Project) -> None:
        """Add the project-wide entries to `ignore`. A store may open only at the first call."""
        if settings.ignore != self._adopted:
            self.ignore += [_portable(it, settings.ignore_from, project) for it in settings.ignore]
            self._adopted = settings.ignore

    def barred(self, said: Iterable[str]) -> tuple[str, ...]:
        """Return what is unseen, and has not been allowed."""
        return tuple(unseen.not_allowed(said, self.ignore, self.max_age)) if said else ()

    def report(self, barred: Iterable[str], notes: Iterable[str] = ()) -> None:
        for note in notes:
            self.warn(note)
        for what in barred:
            if self.strict:
                raise InvalidInput(f"{self.name} is strict, and {what}")
            self.warn(f"its result is not reused, since {_as_spelt(what)}", unseen.remedy(what))

    def remember(self, key: str, facts: str) -> None:
        if len(self.last_facts) >= _CALLS:
            self.last_facts.clear()
        self.last_facts[key] = self.last_facts[""] = facts

    def warn(self, message: str, topic: str = "") -> None:
        """Say something once in a process, or one thing about a `topic`."""
        if (topic := topic or message) not in self._warned:
            self._warned.add(topic)
            log.warning("%s: %s", self.name, message)


class Subject:
    """A call's description without its facts. `model/calls.py` has the `fields`."""

    reuse: Reuse
    project: Project
    store: LocalStore | None
    fields: dict[str, str]
    address: Address
    inputs: tuple[InputCheck, ...]
    unseen: list[str]

    def texts(self) -> Iterable[str]:
        """Return the strings that the call itself has, among which may be hosts."""
        raise NotImplementedError

    @property
    def description(self) -> Description:
        return Description(self.address.text, self.inputs)

    def address_with(self, facts: str) -> Address:
        """Return the address of the variant whose `@traced` field has this text."""
        return _with_facts(self.reuse.name, facts, *self.fields.items())

    def variant(self, facts: str) -> Description:
        return Description(self.address_with(facts).text, self.inputs)

    @property
    def batches_name(self) -> str:
        code = record({name: self.fields[name] for name in ("@code", "@depends")})
        return RefKind.BATCH.name_for(self.reuse.name, key_of(code))


def _portable(entry: str, folder: str, project: Project) -> str:
    """Spell a path that starts at `folder` as every clone does, since each entry is a fact."""
    kind, _, path = entry.partition(":")
    if kind not in ("file", "output") or path.startswith(("/", "~")):
        return entry
    start = os.path.realpath(project.root)
    return f"{kind}:{ROOT}/{os.path.relpath(os.path.join(folder, path), start)}"


def _as_spelt(what: str) -> str:
    """The command line has flags for what allows it."""
    if "ignore" not in SPELLING:
        return what
    what = what.replace("max_age='1d'", f"{SPELLING['max_age']} 1d")
    return re.sub(r"ignore=\['(.*)'\]\)$", rf"{SPELLING['ignore']} \1)", what)


def code_in(fields: dict[str, str]) -> str:
    """Return what `CallDescription.code` would, with nothing parsed."""
    return fields["@code"].removeprefix('{"$code":"').removesuffix('"}')


def address_of(name: str, fields: dict[str, str]) -> Address:
    return Address(name, key_of(text := record(fields)), text)


@lru_cache(maxsize=256)  # a program makes the same few calls again and again
def _with_facts(name: str, facts: str, *fields: tuple[str, str]) -> Address:
    return address_of(name, {**dict(fields), TRACED: facts})
