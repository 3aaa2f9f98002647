"""Object ids and keys are both hashes, with distinct types so that they cannot be swapped."""

from typing import NewType

from blake3 import blake3

ObjectId = NewType("ObjectId", str)
"""An object's id is its BLAKE3 hash, as 64 hex digits. An artifact's id is its manifest's."""

Key = NewType("Key", str)
"""A key is the hash of a description, as 64 hex digits."""


def object_id(data: bytes | memoryview) -> ObjectId:
    return ObjectId(blake3(data).hexdigest())


def is_hex(text: object) -> bool:
    return isinstance(text, str) and not text.strip("0123456789abcdef")


def is_id(text: object) -> bool:
    return isinstance(text, str) and len(text) == 64 and is_hex(text)


def short(digest: str) -> str:
    return digest[:8]
