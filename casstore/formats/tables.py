"""Arrow tables and pandas frames are stored as Arrow IPC streams, which are read in place."""

import io
import json
from typing import Any

import pyarrow as pa

from ..errors import InvalidInput
from . import mapping
from .codec import Emit, Encoded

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


def _encode(table: Any) -> Encoded:
    def write(emit: Emit) -> None:
        with pa.ipc.new_stream(_Sink(emit), table.schema, options=_OPTIONS) as stream:
            stream.write_table(table)

    return Encoded(write, {"rows": table.num_rows})


def _read(path: str, size: int) -> Any:
    pages = pa.py_buffer(mapping.read_only(path, size))
    try:
        table = pa.ipc.open_stream(pages).read_all()
        table.validate()
    except (pa.ArrowException, OSError) as error:
        raise ValueError(error) from None
    return table


class ArrowCodec:
    kind = "arrow"

    def accepts(self, value: object) -> bool:
        return isinstance(value, pa.Table | pa.RecordBatch)

    def encode(self, value: Any) -> Encoded:
        return _encode(value if isinstance(value, pa.Table) else pa.Table.from_batches([value]))

    def decode(self, path: str, size: int, attributes: dict[str, Any]) -> Any:
        return _read(path, size)


class PandasCodec:
    kind = "pandas"

    def __init__(self) -> None:
        import pandas

        self._frame = pandas.DataFrame

    def accepts(self, value: object) -> bool:
        return isinstance(value, self._frame)

    def encode(self, value: Any) -> Encoded:
        if "mixed" in value.columns.inferred_type and value.columns.nlevels == 1:
            raise InvalidInput(
                "Arrow would turn its mixed column names into strings", advice="rename them"
            )
        try:
            table = pa.Table.from_pandas(value, nthreads=1)
            _require_faithful(value, table)
            return _encode(_without_versions(table))
        except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
            raise InvalidInput(
                f"the frame has no Arrow form ({error})", advice="convert that column"
            ) from None

    def decode(self, path: str, size: int, attributes: dict[str, Any]) -> Any:
        # One block a column lets numeric columns without nulls stay in the map.
        return _read(path, size).to_pandas(
            split_blocks=True, use_threads=False, integer_object_nulls=True
        )


def _without_versions(table: Any) -> Any:
    """Drop the library versions from the schema, so that an upgrade changes no id."""
    fields = json.loads(table.schema.metadata[b"pandas"])
    kept = {
        name: value for name, value in fields.items() if name not in ("creator", "pandas_version")
    }
    return table.replace_schema_metadata({"pandas": json.dumps(kept, sort_keys=True)})


def _require_faithful(frame: Any, table: Any) -> None:
    """Raise if Arrow changed any value, as it does to give a column of objects one type."""
    if frame.columns.inferred_type == "boolean":
        raise ValueError("its column names are booleans")
    for (name, column), stored in zip(frame.items(), table.columns, strict=False):
        if column.dtype == object:
            items = column.dropna().tolist()
            kinds = {str if isinstance(item, str) else type(item) for item in items}
            if len(kinds) > 1 or (
                kinds & {dict, set, tuple} and stored.drop_null().to_pylist() != items
            ):
                raise ValueError(f"the values in {name!r} would change")
