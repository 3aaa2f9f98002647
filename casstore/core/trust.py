"""With `trust`, a mirror's ref counts only if an allowed key has signed that very version."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

from ..errors import Miss
from ..local.layout import SEEN
from ..local.objects import read_file
from ..local.store import LocalStore
from ..model.attestation import Attestation
from ..model.ids import object_id, short
from ..model.refs import Ref, Sign
from ..model.units import format_time
from ..public import public


@public
@dataclass(frozen=True)
class Signature:
    """`ssh-keygen -Y verify -n casstore` takes `text` as its signature file and `message` as input.

    `fingerprint` is None if the signature is not of this version, and `signer` unless `trust`
    allows its key at `time`.
    """

    message: str
    text: str
    time: float
    fingerprint: str | None
    signer: str | None


def signature_of(ref: Ref, attestation: Attestation, allowed: str | None) -> Signature | None:
    if not attestation.signature:
        return None
    from ..signatures import sshsig
    from ..signatures.allowed import who_has

    message = attestation.message(ref.name, ref.key, ref.id)
    key = sshsig.signing_key(attestation.signature, message)
    return Signature(
        message.decode(),
        sshsig.armoured(attestation.signature),
        attestation.signed,
        sshsig.fingerprint(key) if key else None,
        who_has(allowed, key, attestation.signed) if key and allowed else None,
    )


def is_signed_with(sign: Sign, ref: Ref, attestation: Attestation) -> bool:
    """Say whether a version was signed by the key that `sign` uses."""
    from ..signatures.sshsig import signing_key

    message = attestation.message(ref.name, ref.key, ref.id)
    return signing_key(attestation.signature, message) == signing_key(sign(b""), b"")


class Untrusted(Miss):
    """The ref is there, and does not count. It is `broken`, so a writer may replace it."""

    is_untrusted = True

    def __reduce__(self) -> tuple[object, ...]:
        return Miss, self.args, vars(self)  # a pickle names public classes only


@dataclass(frozen=True)
class Trust:
    """`workspace` returns the store that remembers the newest version seen of each ref."""

    allowed: str
    workspace: Callable[[], LocalStore]

    def objection(self, ref: Ref, attestation: Attestation) -> str | None:
        """Say why a version's signature does not count, whatever other versions there are."""
        if not (signature := signature_of(ref, attestation, self.allowed)):
            return "it is not signed"
        if not signature.fingerprint:
            return "its signature does not match: it was altered, or moved from another name"
        if not signature.signer:
            return (
                f"it is signed by {signature.fingerprint}, which {self.allowed} does not allow "
                f"for a signature of {format_time(signature.time)}"
            )
        return None

    def admit(self, ref: Ref, attestation: Attestation) -> None:
        """Raise `Untrusted` unless this may be a ref's current version."""
        if why := self.objection(ref, attestation) or self._replayed(ref, attestation.signed):
            raise Untrusted(f"{ref} is not trusted: {why}", ref)

    def admits(self, ref: Ref, attestation: Attestation) -> bool:
        with suppress(Untrusted):
            self.admit(ref, attestation)
            return True
        return False

    def _replayed(self, ref: Ref, signed: float) -> str | None:
        """Note a version as seen, or say that a newer one was."""
        store, name = self.workspace(), object_id(f"{ref.name}\0{ref.key}".encode())

        def newest() -> tuple[float, str]:
            with suppress(FileNotFoundError, ValueError):
                time, id = read_file(f"{store.root}/{SEEN}/{name}", 200).decode().split()
                return float(time), id
            return 0.0, ""

        if newest()[0] < signed:
            with store.locks.hold(f"seen {name}", f"checking {ref}"):
                if newest()[0] < signed:
                    store.note(SEEN, name, f"{signed!r} {ref.id}".encode())
        time, id = newest()
        if time > signed and id != ref.id:
            return (
                f"it is older than {short(id)}, signed on {format_time(time)}, which was seen here "
                "before; a signer can publish it again"
            )
        return None
