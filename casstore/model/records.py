"""The kinds of hidden ref, and their names.

    NAME/.facts/KEY    the records of one call, where KEY is that of the call without its facts
    NAME/.items/KEY    the batches that maps have built, where KEY is that of the function's code
    NAME/.pins/KEY     a pin, where KEY has digits of the ref's key, the version's id and its holder
    NAME/.noted/KEY    a note, such as of when the name was last refreshed

They are ordinary refs in all but name, so concurrent writers lose none. Like dotfiles, they are
listed only if asked for. Each name starts with its owner's, so a push by prefix takes it along.
"""

import enum
import re
from collections.abc import Iterator

from .names import MAX_REF_NAME
from .refs import Ref, key_of

BY_NAME = "0" * 8
"""The holder of a pin that no lock file asked for."""

_KEY_DIGITS = 32
_ENDING = re.compile(rf"(/\.(?:facts|noted|items|pins)/)[0-9a-f]{{{_KEY_DIGITS}}}$")


class RefKind(enum.Enum):
    """What a ref is for, which its name says."""

    ORDINARY = ""
    RECORD = "/.facts/"
    BATCH = "/.items/"
    PIN = "/.pins/"
    NOTE = "/.noted/"

    @staticmethod
    def of(name: str) -> "RefKind":
        """Only the end counts, since the name of a batch's pin begins with that of the batch."""
        ending = _ENDING.search(name) if "/." in name else None
        return RefKind(ending[1]) if ending else RefKind.ORDINARY

    @property
    def is_hidden(self) -> bool:
        return self is not RefKind.ORDINARY

    @property
    def has_results(self) -> bool:
        """Whether it has content of its own, which gc evicts, or only leads to another's."""
        return self in (RefKind.ORDINARY, RefKind.BATCH)

    @property
    def is_copied(self) -> bool:
        """A note or a pin speaks only for the repository that it is in."""
        return self not in (RefKind.PIN, RefKind.NOTE)

    def name_for(self, owner: str, key: str) -> str:
        """Return the name of such a ref. With fewer digits, it is a prefix of all that match."""
        room = MAX_REF_NAME - len(self.value) - _KEY_DIGITS
        return f"{owner.encode()[:room].decode(errors='ignore')}{self.value}{key[:_KEY_DIGITS]}"


def owner_of(name: str) -> str:
    """Return the name that a hidden ref belongs to, and any other name as it is."""
    return _ENDING.sub("", name)


def pins_of(name: str, key: str, id: str = "", holder: str = "") -> str:
    """Return the name of a pin. With fewer arguments, it is a prefix of all that match them."""
    if not RefKind.PIN.name_for(name, "").startswith(name + RefKind.PIN.value):
        key = key_of(name + key)  # names that were cut may be alike
    return RefKind.PIN.name_for(name, key[:12] + id[:12] + holder[: len(BY_NAME)])


def listed(refs: Iterator[Ref], prefix: str) -> Iterator[Ref]:
    """Leave the hidden refs out of a listing, unless its prefix asks for them."""
    if any(kind.is_hidden and kind.value in prefix for kind in RefKind):
        return refs
    return (ref for ref in refs if not RefKind.of(ref.name).is_hidden)
