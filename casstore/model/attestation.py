"""An attestation is what a repository keeps beside each version of a ref."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from .ids import is_id, object_id


def is_time(value: object) -> bool:
    """Say whether an untrusted value can be a time or a duration."""
    return isinstance(value, int | float) and 0 <= value < 2**37


class Attestation(NamedTuple):
    """This has a version's provenance as JSON, and its signature. Either may be empty."""

    provenance: str = ""
    signed: float = 0.0
    """This is when it was signed."""
    signature: str = ""
    apart: str = ""
    """This is the hash of a provenance that is not at hand, as a mirror keeps a long one apart."""

    @property
    def digest(self) -> str:
        return self.apart or object_id(self.provenance.encode())

    def message(self, name: str, key: str, id: str) -> bytes:
        """Return what the signature is of. A name holds no newline."""
        lines = f"name {name}\nkey {key}\nid {id}\ntime {self.signed!r}\nprovenance {self.digest}"
        return f"casstore ref 1\n{lines}\n".encode()

    def dump(self) -> dict[str, Any]:
        return {name: value for name, value in zip(self._fields, self, strict=True) if value}

    @classmethod
    def parse(cls, fields: object) -> Attestation:
        """Read untrusted fields. What is malformed attests nothing."""
        if isinstance(fields, Mapping):
            provenance, signed, signature, apart = (fields.get(name, "") for name in cls._fields)
            is_text = all(
                isinstance(each, str) and each.isascii() for each in (provenance, signature)
            )
            if is_text and (apart == "" or is_id(apart)):
                text = "" if apart else provenance
                return cls(text, float(signed) if is_time(signed) else 0.0, signature, apart)
        return cls()


NOTHING = Attestation()
