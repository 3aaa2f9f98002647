"""A dataset as an artifact: an Arrow member for each block, and a JSON member that lists them."""

from typing import Any, TypedDict

import pyarrow as pa

import casstore

BLOCKS = "blocks.json"
SCHEMA = "schema.arrow"  # an empty table; absent if the blocks disagree

_PICKLED = "ray.data.arrow_pickled_object"


class Block(TypedDict):
    member: str
    rows: int
    bytes: int


def block_member(number: int) -> str:
    return f"block-{number:06d}.arrow"


def refuse_pickles(schema: Any) -> None:
    """Ray pickles values that Arrow has no type for, and reading a mirror must not run its code."""
    if columns := [field.name for field in schema if _holds_pickles(field.type)]:
        raise casstore.InvalidInput(
            f"the columns {columns} hold pickled Python objects, which casstore neither writes "
            "nor reads",
            advice="convert them to numbers, strings, bytes, lists, dicts or arrays",
        )


def _holds_pickles(kind: Any) -> bool:
    if isinstance(kind, pa.BaseExtensionType):
        return kind.extension_name == _PICKLED or _holds_pickles(kind.storage_type)
    if isinstance(kind, pa.DictionaryType):
        return _holds_pickles(kind.value_type)
    return any(_holds_pickles(kind.field(index).type) for index in range(kind.num_fields))
