"""This record is the value in a mirror's tree of refs. Unknown trailing fields are ignored."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

from ...errors import InvalidInput
from ...model.attestation import Attestation, is_time
from ...model.ids import Key, ObjectId, is_id
from ...model.names import check_ref_name
from ...model.refs import Address, Ref, key_of
from ..blobs import malformed
from ..object_record import ObjectRecord, is_size

INLINE_DESCRIPTION = 512
"""A longer description is an object of its own, whose hash is the key."""
INLINE_PROVENANCE = 4096
"""So is a longer provenance."""

_HISTORY_BYTES = 32 << 10  # about 50 versions; a record must stay well within a node


def ref_key(address: Address) -> str:
    return f"{address.name}\0{address.key}"


def split_ref_key(text: str) -> tuple[str, Key]:
    name, _, key = text.partition("\0")
    try:
        if is_id(key):
            return check_ref_name(name), Key(key)
    except InvalidInput:
        pass
    raise malformed("ref name")


class Older(NamedTuple):
    id: ObjectId
    size: int
    created: float
    replaced: float
    attestation: Attestation

    @classmethod
    def parse(cls, value: object) -> Older | None:
        match value:
            case [str(id), int(size), float(created), float(replaced), attestation, *_]:
                if is_id(id) and is_size(size) and is_time(created) and is_time(replaced):
                    return cls(
                        ObjectId(id), size, created, replaced, Attestation.parse(attestation)
                    )
        return None


class RefRecord(NamedTuple):
    id: ObjectId
    size: int
    created: float
    text: str | None
    manifest: ObjectRecord
    """This copy saves a look-up. If it is stale, the tree of objects decides."""
    more: Mapping[str, Any] = {}
    """This has the `attestation`, and the `older` versions, as JSON that is not yet checked."""

    def dump(self) -> list[Any]:
        more = {**self.more, **next(iter(self.manifest.more), {})}
        return [*self[:4], self.manifest.token, self.manifest.size, *([more] if more else [])]

    @property
    def attestation(self) -> Attestation:
        return Attestation.parse(self.more.get("attestation"))

    @property
    def older(self) -> list[Older]:
        """These are the versions that were overwritten, newest first."""
        listed = self.more.get("older")
        return list(filter(None, map(Older.parse, listed))) if isinstance(listed, list) else []

    def with_attestation(self, attestation: Attestation) -> RefRecord:
        if len(attestation.provenance) > INLINE_PROVENANCE:
            attestation = attestation._replace(provenance="", apart=attestation.digest)
        fields = {**self.more, "attestation": attestation.dump()}
        return self._replace(more={name: value for name, value in fields.items() if value})

    def after(self, old: RefRecord) -> RefRecord:
        """Return this record with the one that it replaces as the newest of its older versions."""
        replaced = Older(old.id, old.size, old.created, self.created, old.attestation)
        older, room = [], _HISTORY_BYTES
        for each in (replaced, *old.older):
            dumped = [*each[:4], each.attestation.dump()]
            if (room := room - len(json.dumps(dumped))) < 0:
                break
            older.append(dumped)
        return self._replace(more={**self.more, "older": older})

    def without_older(self) -> RefRecord:
        return self._replace(more={k: v for k, v in self.more.items() if k != "older"})

    def texts_apart(self, key: str) -> list[ObjectId]:
        """Return the objects that hold a description or a provenance too long for this record."""
        attestations = [self.attestation, *(each.attestation for each in self.older)]
        apart = [each.apart for each in attestations]
        return [ObjectId(id) for id in ("" if self.text else key, *apart) if id]

    @classmethod
    def parse(cls, value: Any, key: str) -> RefRecord:
        if isinstance(value, list) and len(value) >= 6:
            id, size, created, text, token, manifest_size, *more = value
            if (
                is_id(id)
                and is_size(size)
                and is_time(created)
                and (
                    text is None
                    or (isinstance(text, str) and text.isascii() and key_of(text) == key)
                )
            ):
                manifest = ObjectRecord.parse([token, manifest_size, True, *more], id)
                fields = more[0] if more and isinstance(more[0], dict) else {}
                rest = {k: v for k, v in fields.items() if k not in ("frame", "recipe")}
                return cls(id, size, created, text, manifest, rest)
        raise malformed("ref")

    def ref(self, address: Address) -> Ref:
        name, key, text = address
        return Ref(name, key, self.id, self.size, self.created, self.created, text=text)
