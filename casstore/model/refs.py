"""This module says how a ref is addressed, what it holds, and when it may move."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, NamedTuple

from blake3 import blake3

from ..errors import SPELLING, Conflict, Miss
from ..public import public
from .attestation import NOTHING, Attestation
from .ids import Key, ObjectId, short

if TYPE_CHECKING:
    from .manifest import Manifest

KEY_PREFIX = b"casstore description 1\n"
"""A key hashes this line and then the canonical text, so that it names the encoding too."""

NO_DESCRIPTION = "null"


def key_of(text: str) -> Key:
    return Key(blake3(KEY_PREFIX + text.encode()).hexdigest())


PLAIN_KEY = key_of(NO_DESCRIPTION)


def label(name: str, key: str) -> str:
    """Return the text that names a ref in messages and on the command line."""
    return name if key == PLAIN_KEY else f"{name}@{short(key)}"


@public
class Address(NamedTuple):
    """An address is a name and a description, which it holds as a key and as canonical text."""

    name: str
    key: Key = PLAIN_KEY
    text: str = NO_DESCRIPTION

    def __str__(self) -> str:
        return label(self.name, self.key)

    @property
    def identity(self) -> tuple[str, Key]:
        """The name and the key are all that tells one ref from another."""
        return self.name, self.key

    @property
    def description(self) -> Any:
        from .decoding import decode

        return decode(self.text)


@public
@dataclass(frozen=True, slots=True)
class Ref:
    """This is one version of a ref. Times are Unix times, and `size` is the members' bytes."""

    name: str
    key: Key
    id: ObjectId
    size: int
    created: float
    used: float
    pinned: bool = False
    damage: str | None = None
    """Repair sets this on a ref that has lost objects and awaits its rebuild."""
    text: str = field(default=NO_DESCRIPTION, repr=False)

    def __str__(self) -> str:
        return label(self.name, self.key)

    @property
    def address(self) -> Address:
        return Address(self.name, self.key, self.text)

    @property
    def description(self) -> Any:
        """This is a fresh copy of the description, which encodes to the same key again."""
        return self.address.description

    def is_version(self, other: "Ref | None") -> bool:
        return other is not None and (self.id, self.created) == (other.id, other.created)


class Version(NamedTuple):
    ref: Ref
    attestation: Attestation
    is_current: bool


Sign = Callable[[bytes], str]


class Change(NamedTuple):
    """A change asks to point a ref at `manifest`, or, without one, to remove the ref."""

    address: Address
    manifest: "Manifest | None"
    overwrite: bool = False
    expect: ObjectId | None = None
    broken: Ref | None = None
    """The caller found this version damaged, so it may be replaced. A later one may not."""
    inherited: ObjectId | None = None
    """A mirror offers this artifact under the ref. It counts if there is no whole one here."""
    attestation: Attestation = NOTHING
    """This is written with the new version."""
    sign: Sign | None = None
    """This signs the attestation, in the place of any signature that it has."""

    def attested(self, not_before: float = 0.0) -> Attestation:
        if not self.sign or not self.manifest:
            return self.attestation
        signing = self.attestation._replace(signed=max(time.time(), not_before))
        message = signing.message(*self.address.identity, self.manifest.id)
        return signing._replace(signature=self.sign(message))

    def moves(self, current: Ref | None) -> bool:
        """Say whether anything must be written on top of `current`, or raise if it may not be.

        Stores and mirrors both decide by this, at the moment that they commit.

            the ref is         same content  other content  with `overwrite`     with `expect`
            missing            write         write          write                Conflict
            damaged            write         write          write                write (*)
            whole              nothing       Conflict       write if it differs  the same (*)
            only in a mirror   nothing       Conflict       write if it differs  the same (*)

        (*) If the ref has the expected id. Otherwise it is a `Conflict`, even with `overwrite`.

        A ref is damaged if it is the version in `broken`. It is only in a mirror if it is missing
        or damaged here, and `inherited` is set. A removal always writes, unless the ref is missing,
        which is a `Miss`.
        """
        if self.manifest is None:
            if current is None:
                raise Miss(f"there is no ref {self.address} to remove")
            return True
        whole = current is not None and not current.is_version(self.broken)
        found = current.id if current and (whole or not self.inherited) else self.inherited
        self.require_expected(found)
        if found is None or not (whole or self.inherited):
            return True
        if found != self.manifest.id and not self.overwrite and self.expect is None:
            raise self.conflict(found)
        return found != self.manifest.id

    def require_expected(self, found: ObjectId | None) -> None:
        """Raise `Conflict` unless the ref has the expected id, even if the content is equal.

        Of two writers that both count from 5 to 6, one must hear that it lost.
        """
        if self.expect is not None and found != self.expect:
            state = f"points to {short(found)}" if found else "does not exist"
            raise Conflict(
                f"{self.address} {state}, but {short(self.expect)} was expected",
                found,
                advice="read it again and retry",
            )

    def conflict(self, found: ObjectId, detail: str = "") -> Conflict:
        return Conflict(
            f"{self.address} already points to {short(found)}{detail}",
            found,
            advice=f"pass {SPELLING['overwrite']} to replace it",
        )
