"""Checks on untrusted Arrow data, which Arrow's compiled code would otherwise take on trust."""

import struct
from typing import Any

import pyarrow as pa

_is = pa.types

# The numbers of fields in the tables of Arrow's Message.fbs.
_HEADER, _CUSTOM_METADATA = 2, 4  # of a message
_DATA = 1  # of a dictionary batch
_COMPRESSION = 3  # of a record batch


def require_uncompressed(stream: Any) -> None:
    """Refuse a compressed stream. We write none, and one could unpack to any size."""
    for message in pa.ipc.MessageReader.open_stream(stream):
        if message.type == "schema":
            continue
        data = memoryview(message.metadata)  # the reader has verified its offsets
        root = struct.unpack_from("<I", data)[0]
        batch = _field(data, root, _HEADER)
        if batch and message.type == "dictionary":
            batch = _field(data, batch, _DATA)
        # Old streams declare their compression in the message's own metadata.
        if not batch or _field(data, batch, _COMPRESSION) or _field(data, root, _CUSTOM_METADATA):
            raise ValueError("it is compressed")


def _field(data: memoryview, table: int, number: int) -> int | None:
    """Return where a field of a flatbuffer's table points, or None if it is absent."""
    slots = table - struct.unpack_from("<i", data, table)[0]
    if (slot := 4 + 2 * number) >= struct.unpack_from("<H", data, slots)[0]:
        return None
    at = table + struct.unpack_from("<H", data, slots + slot)[0]
    return None if at == table else int(at + struct.unpack_from("<I", data, at)[0])


def require_in_bounds(table: Any) -> None:
    """Check every offset, index and count of nulls. It reads no number and no text."""
    table.validate()
    for column in table.columns:
        if (bare := _bare(column.type)) == column.type or not _can_be_viewed(column.type):
            column.validate(full=True)
        else:
            for chunk in column.chunks:
                chunk.view(bare).validate(full=True)


def _can_be_viewed(kind: Any) -> bool:
    """Arrow's `view` gives the wrong length to a nested array that has no bitmap of nulls."""
    if isinstance(kind, pa.BaseExtensionType):
        return _can_be_viewed(kind.storage_type)
    if _is.is_null(kind) or _is.is_union(kind) or _is.is_run_end_encoded(kind):
        return False
    return all(_can_be_viewed(kind.field(at).type) for at in range(kind.num_fields))


def _bare(kind: Any) -> Any:
    """Return a type of the same layout, but for which any bytes are a valid value.

    Real files hold decimals beyond their precision and dates with a time of day.
    """
    if isinstance(kind, pa.BaseExtensionType):
        bare = _bare(kind.storage_type)
        return kind if bare == kind.storage_type else bare  # Arrow 15 cannot view a tensor
    if _is.is_string(kind) or _is.is_large_string(kind):
        return pa.binary() if _is.is_string(kind) else pa.large_binary()
    if _is.is_decimal(kind) or _is.is_date(kind) or _is.is_time(kind):
        return pa.binary(kind.bit_width // 8)
    if _is.is_struct(kind):
        return pa.struct([(field.name, _bare(field.type)) for field in kind])
    if _is.is_list(kind) or _is.is_map(kind):
        return pa.list_(_bare(kind.field(0).type))
    if _is.is_large_list(kind):
        return pa.large_list(_bare(kind.value_type))
    if _is.is_fixed_size_list(kind):
        return pa.list_(_bare(kind.value_type), kind.list_size)
    return kind
