"""This record is the value in a mirror's tree of refs. Unknown trailing fields are ignored."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...errors import InvalidInput
from ...model.ids import Key, ObjectId, is_id
from ...model.names import check_ref_name
from ...model.refs import Address, Ref, key_of
from ..blobs import malformed
from ..places import ObjectRecord, is_size

INLINE_DESCRIPTION = 512
"""A longer description is an object of its own, whose hash is the key."""


def is_time(value: object) -> bool:
    return isinstance(value, int | float) and 0 <= value < 2**37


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


class RefRecord(NamedTuple):
    id: ObjectId
    size: int
    created: float
    text: str | None
    manifest: ObjectRecord
    """This copy saves a look-up. If it is stale, the tree of objects decides."""

    def dump(self) -> list[Any]:
        return [*self[:4], self.manifest.token, self.manifest.size, *self.manifest.more]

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
                return cls(id, size, created, text, manifest)
        raise malformed("ref")

    def ref(self, address: Address) -> Ref:
        name, key, text = address
        return Ref(name, key, self.id, self.size, self.created, self.created, text=text)
