"""Arrow's values. Each is stored as a table, and defined apart from its chunks and buffers."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from .form import Form

_is = pa.types


def _contents(table: Any) -> list[Any]:
    columns = [_items(_in_one_piece(column)) for column in table.columns]
    schema = table.schema
    return [len(table), schema.to_string(truncate_metadata=False), schema.metadata, columns]


def _in_one_piece(column: Any) -> Any:
    """Join a column's chunks, which for over 2 GiB of text takes wider offsets."""
    if _is.is_string(column.type) or _is.is_binary(column.type):
        column = column.cast(pa.large_binary())
    if column.num_chunks == 1:
        return column.chunk(0)
    try:
        return column.combine_chunks()
    except (pa.ArrowInvalid, pa.ArrowNotImplementedError):
        return column


def _items(array: Any) -> list[Any]:
    """Return what an array holds, without its offset, or whatever lies under its nulls."""
    kind = array.type
    if isinstance(array, pa.ChunkedArray):
        return [_items(chunk) for chunk in array.chunks]
    if isinstance(kind, pa.BaseExtensionType):
        return _items(array.storage)
    if _is.is_dictionary(kind):
        return [_items(array.indices), _items(array.dictionary)]
    if _is.is_struct(kind):
        return [_nulls(array), *map(_items, array.flatten())]
    if _is.is_map(kind):
        return _items(array.view(pa.list_(kind.field(0))))
    if hasattr(array, "value_lengths") and hasattr(array, "flatten"):
        return [_items(array.value_lengths()), _items(array.flatten())]
    if _is.is_boolean(kind):
        return _items(array.cast(pa.uint8()))
    if (_is.is_primitive(kind) and not _is.is_null(kind)) or _is_fixed_bytes(kind):
        valid, width = array.drop_null(), kind.bit_width // 8
        return [_nulls(array), _bytes(valid, 1, valid.offset * width, len(valid) * width)]
    if str(kind) in ("string", "binary", "large_string", "large_binary"):
        valid = array.drop_null().cast(pa.large_binary())
        lengths = pc.binary_length(valid).to_numpy()
        start = pa.Array.from_buffers(pa.int64(), 1, [None, valid.buffers()[1]], 0, valid.offset)
        data = _bytes(valid, 2, start[0].as_py() if len(valid) else 0, int(lengths.sum()))
        return [_nulls(array), lengths, data]
    return [ascii(each.as_py()) for each in array]  # unions, runs, views and nulls


def _is_fixed_bytes(kind: Any) -> bool:
    return bool(_is.is_decimal(kind) or _is.is_fixed_size_binary(kind))


def _nulls(array: Any) -> Any:
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else len(array)


def _bytes(array: Any, buffer: int, start: int, size: int) -> Any:
    import numpy as np

    return np.frombuffer(array.buffers()[buffer] if size else b"", np.uint8, size, size and start)


def _first_batch(table: Any) -> Any:
    batches = table.to_batches()
    return batches[0] if batches else pa.RecordBatch.from_pylist([], table.schema)


FORMS = [
    Form("table", (pa.Table,), _contents, None),
    Form("batch", (pa.RecordBatch,), lambda batch: [pa.Table.from_batches([batch])], _first_batch),
    Form("chunks", (pa.ChunkedArray,), lambda each: [pa.table({"": each})], lambda t: t[0]),
    Form(
        "array",
        (pa.Array,),
        lambda array: [pa.table({"": array})],
        lambda table: table[0].chunk(0) if len(table) else pa.nulls(0, table[0].type),
        takes_subclasses=True,
    ),
    Form("schema", (pa.Schema,), lambda each: [each.empty_table()], lambda table: table.schema),
]
