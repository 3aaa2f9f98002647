"""Arrow tables are stored as Arrow IPC streams, which are read in place."""

import io
from typing import Any

import pyarrow as pa

from ..errors import InvalidInput
from . import memory_maps, soundness
from .codecs import Emit, Encoded, Pages

# Pinned, so that neither a newer default nor an ARROW_* variable changes an id.
_OPTIONS = pa.ipc.IpcWriteOptions(metadata_version=pa.ipc.MetadataVersion.V5)


class _Sink(io.RawIOBase):
    def __init__(self, emit: Emit) -> None:
        self._emit = emit

    def writable(self) -> bool:
        return True

    def write(self, data: Any) -> int:
        view = memoryview(data)
        if view.nbytes:
            self._emit(view.cast("B"))
        return view.nbytes


def encode(table: Any) -> Encoded:
    def write(emit: Emit) -> None:
        with pa.ipc.new_stream(_Sink(emit), table.schema, options=_OPTIONS) as stream:
            stream.write_table(table)

    return Encoded(write, {"rows": table.num_rows})


def over(pages: Pages) -> Any:
    try:
        soundness.require_uncompressed(buffer := pa.py_buffer(pages))
        table = pa.ipc.open_stream(buffer).read_all()
        soundness.require_in_bounds(table)
    except (pa.ArrowException, OSError) as error:
        raise ValueError(error) from None
    return table


def compacted(table: Any) -> Any:
    """A few rows of views would be written with all the text that they are views into."""
    if not isinstance(table, pa.Table):
        return table
    for position, field in enumerate(table.schema):
        if (plain := _without_views(field.type)) != field.type:
            column = table.column(position).cast(plain).cast(field.type)
            if column.get_total_buffer_size() < table.column(position).get_total_buffer_size():
                table = table.set_column(position, field, column)
    return table


def _without_views(kind: Any) -> Any:
    def inner(field: Any) -> Any:
        return field.with_type(_without_views(field.type))

    if str(kind) in ("string_view", "binary_view"):
        return pa.large_string() if str(kind) == "string_view" else pa.large_binary()
    if pa.types.is_struct(kind):
        return pa.struct(list(map(inner, kind)))
    if pa.types.is_list(kind) or pa.types.is_large_list(kind):
        return (pa.list_ if pa.types.is_list(kind) else pa.large_list)(inner(kind.value_field))
    return kind


def require_readable(table: Any) -> None:
    """Arrow's own format keeps every value, but not every type, and it writes invalid tables."""
    try:
        soundness.require_in_bounds(table)
        is_same = pa.ipc.read_schema(table.schema.serialize()).equals(table.schema)
    except (pa.ArrowException, OSError) as error:
        raise InvalidInput(f"the table could not be read again ({error})") from None
    if not is_same:
        raise InvalidInput(
            "a column's type would change", advice="register its extension type with pyarrow"
        )


class ArrowCodec:
    kind = "arrow"

    def accepts(self, value: object) -> bool:
        return isinstance(value, pa.Table | pa.RecordBatch)

    def encode(self, value: Any) -> Encoded:
        return encode(value if isinstance(value, pa.Table) else pa.Table.from_batches([value]))

    def decode(self, path: str, size: int, attributes: dict[str, Any]) -> Any:
        return over(memory_maps.read_only(path, size))

    def over(self, pages: Pages, attributes: dict[str, Any]) -> Any:
        return over(pages)
