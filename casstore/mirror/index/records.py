"""These records are the values in a mirror's two trees. Unknown trailing fields are ignored."""

from __future__ import annotations

from typing import Any, NamedTuple

from ...errors import Corrupt, InvalidInput
from ...model.ids import Key, ObjectId, is_id
from ...model.names import check_ref_name
from ...model.refs import Address, Ref, key_of
from ..blobs import is_token

INLINE_DESCRIPTION = 512
"""A longer description is an object of its own, whose hash is the key."""


def _malformed(what: str) -> Corrupt:
    return Corrupt(f"a mirror's index has a malformed {what}", advice="do not trust that mirror")


def is_size(value: object) -> bool:
    return type(value) is int and 0 <= value < 2**63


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
    raise _malformed("ref name")


class RefRecord(NamedTuple):
    id: ObjectId
    size: int
    created: float
    text: str | None
    manifest_token: str
    """This and `manifest_size` save a look-up. If they are stale, the tree of objects decides."""
    manifest_size: int

    @classmethod
    def parse(cls, value: Any, key: str) -> RefRecord:
        if isinstance(value, list) and len(value) >= len(cls._fields):
            record = cls(*value[: len(cls._fields)])
            text = record.text
            if (
                is_id(record.id)
                and is_size(record.size)
                and is_time(record.created)
                and (
                    text is None
                    or (isinstance(text, str) and text.isascii() and key_of(text) == key)
                )
                and is_token(record.manifest_token)
                and is_size(record.manifest_size)
            ):
                return record
        raise _malformed("ref")

    def ref(self, address: Address) -> Ref:
        name, key, text = address
        return Ref(name, key, self.id, self.size, self.created, self.created, text=text)


class ObjectRecord(NamedTuple):
    token: str
    size: int
    is_manifest: bool

    @classmethod
    def parse(cls, value: Any, id: str) -> ObjectRecord:
        if isinstance(value, list) and len(value) >= len(cls._fields):
            token, size, is_manifest, *_ = value
            if is_id(id) and is_token(token) and is_size(size):
                return cls(token, size, bool(is_manifest))
        raise _malformed("object")
