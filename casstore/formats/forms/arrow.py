"""Arrow's values. Each is stored as a table, and defined apart from its chunks and buffers."""

from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from .. import tables
from .form import Form

_is = pa.types


def _contents(table: Any) -> list[Any]:
    """The schema is serialized, because its text cuts long types and metadata short."""
    return [len(table), table.schema.serialize().to_pybytes(), [*map(_column, table.columns)]]


def _column(column: Any) -> list[Any]:
    try:
        return _items(_in_one_piece(column)) if len(column) else []
    except (
        KeyError,
        pa.ArrowNotImplementedError,
    ):  # such as months, which pyarrow has no class for
        stream = bytearray()
        tables.encode(pa.table({"": column})).write(stream.extend)
        return [stream]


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
        # Not `view`, which gives a nested array of nulls the wrong length.
        lists, buffers = pa.list_(kind.field(0)), array.buffers()[:2]
        return _items(
            pa.Array.from_buffers(lists, len(array), buffers, -1, array.offset, [array.values])
        )
    if hasattr(array, "value_lengths") and hasattr(array, "flatten"):
        return [_items(array.value_lengths()), _items(array.flatten())]
    if _is.is_union(kind):
        return _choices(array)
    if _is.is_run_end_encoded(kind):
        return _runs(array)
    if _is.is_null(kind):
        return [len(array)]
    if _is.is_boolean(kind):
        return _items(array.cast(pa.uint8()))
    if _is.is_primitive(kind) or _is_fixed_bytes(kind):
        valid, width = array.drop_null(), kind.bit_width // 8
        return [_nulls(array), _bytes(valid, 1, valid.offset * width, len(valid) * width)]
    if str(kind).removeprefix("large_").removesuffix("_view") in ("string", "binary"):
        valid = array.cast(pa.large_binary()).drop_null()
        lengths = pc.binary_length(valid).to_numpy()
        start = pa.Array.from_buffers(pa.int64(), 1, [None, valid.buffers()[1]], 0, valid.offset)
        data = _bytes(valid, 2, start[0].as_py() if len(valid) else 0, int(lengths.sum()))
        return [_nulls(array), lengths, data]
    raise pa.ArrowNotImplementedError(f"the type {kind} is new")


def _choices(union: Any) -> list[Any]:
    """Return which field each item of a union has, and the items of each field."""
    codes = _bytes(union, 1, union.offset, len(union))
    places = np.arange(len(union))
    if union.type.mode == "dense":
        places = _bytes(union, 2, 4 * union.offset, 4 * len(union)).view(np.int32)
    fields = enumerate(union.type.type_codes)
    return [codes, *(_items(union.field(at).take(places[codes == code])) for at, code in fields)]


def _runs(array: Any) -> list[Any]:
    places = np.arange(array.offset, array.offset + len(array))
    return _items(array.values.take(np.searchsorted(array.run_ends.to_numpy(), places, "right")))


def _is_fixed_bytes(kind: Any) -> bool:
    return bool(_is.is_decimal(kind) or _is.is_fixed_size_binary(kind))


def _nulls(array: Any) -> Any:
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else len(array)


def _bytes(array: Any, buffer: int, start: int, size: int) -> Any:
    return np.frombuffer(array.buffers()[buffer] if size else b"", np.uint8, size, size and start)


def _first_batch(table: Any) -> Any:
    batches = table.to_batches()
    return batches[0] if batches else pa.RecordBatch.from_pylist([], table.schema)


FORMS = [
    Form("table", (pa.Table,), _contents, None, ()),
    Form(
        "batch",
        (pa.RecordBatch,),
        lambda batch: [pa.Table.from_batches([batch])],
        _first_batch,
        (pa.Table,),
    ),
    Form(
        "chunks",
        (pa.ChunkedArray,),
        lambda each: [pa.table({"": each})],
        lambda t: t[0],
        (pa.Table,),
    ),
    Form(
        "array",
        (pa.Array,),
        lambda array: [pa.table({"": array})],
        lambda table: table[0].chunk(0) if len(table) else pa.nulls(0, table[0].type),
        (pa.Table,),
        takes_subclasses=True,
    ),
    Form(
        "schema",
        (pa.Schema,),
        lambda each: [pa.Table.from_batches([], each)],
        lambda table: table.schema,
        (pa.Table,),
    ),
]
