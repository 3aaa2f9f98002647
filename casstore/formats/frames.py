"""A pandas frame is stored as an Arrow table if that gives it back exactly, else in a bundle."""

import json
import warnings
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from ..errors import InvalidInput
from . import memory_maps, tables
from .codecs import Encoded, Pages
from .compare import has_payloads, same

_SAMPLE = 2  # rows
_WIDE = 50  # columns; with a block for each, pandas is slow, and past 100 it warns
# Arrow forgets that a frame's columns were a `RangeIndex`. Saying so in an attribute leaves the
# member's bytes alone, on which the keys of descriptions rest.
_NUMBERED = "numbered"


class PandasCodec:
    """`encode` may lose detail. It is frozen, because the keys of descriptions rest on it."""

    kind = "pandas"

    def accepts(self, value: object) -> bool:
        return isinstance(value, pd.DataFrame)

    def encode(self, value: Any) -> Encoded:
        return tables.encode(_table_of(value))

    def decode(self, path: str, size: int, attributes: dict[str, Any]) -> Any:
        return over(memory_maps.read_only(path, size), attributes)


def over(pages: Pages, attributes: dict[str, Any]) -> Any:
    return _frame_of(tables.over(pages), attributes)


def writable_over(pages: Pages, attributes: dict[str, Any]) -> Any:
    """Arrow marks the columns that it maps as read-only, though these `pages` are private."""
    frame, whole = over(pages, attributes), np.frombuffer(pages, np.uint8)
    if sum(isinstance(each.values, np.ndarray) for each in frame._mgr.blocks) > _WIDE:
        frame = frame.copy()  # which joins its blocks
    for block in frame._mgr.blocks:
        if not isinstance(values := block.values, np.ndarray):
            inner = [getattr(values, name, None) for name in ("_ndarray", "_data", "_mask")]
            if any(isinstance(each, np.ndarray) and not each.flags.writeable for each in inner):
                block.values = values.copy()
        elif not values.flags.writeable:
            offset = values.ctypes.data - whole.ctypes.data
            block.values = (
                np.ndarray(values.shape, values.dtype, pages, offset, values.strides)
                if values.size and 0 <= offset < len(whole)
                else values.copy()
            )
    return frame


def as_arrow(frame: Any) -> Encoded | None:
    """Return a frame as Arrow, or None unless it is proven to come back the same."""
    # Arrow cannot change a number, so for those a few rows show all that could go wrong.
    is_numeric = all(isinstance(each, np.dtype) and each.kind in "biuf" for each in frame.dtypes)
    is_plain = is_numeric and isinstance(frame.index, pd.RangeIndex)
    with suppress(Exception), warnings.catch_warnings(action="ignore"):
        if any(has_payloads(block.values) for block in frame._mgr.blocks):
            return None  # Arrow would have a null for each
        table = _table_of(frame)
        tables.require_readable(table)
        sample = frame.iloc[:_SAMPLE] if is_plain and len(frame) > _SAMPLE else frame
        write, attributes = tables.encode(table)
        if frame.columns.identical(pd.RangeIndex(frame.shape[1], name=frame.columns.name)):
            attributes[_NUMBERED] = True
        stored = table if sample is frame else _table_of(sample)
        if not len(table):  # a stream of no rows has no dictionaries, and so no categories
            write((stream := bytearray()).extend)
            stored = tables.over(bytes(stream))
        if same(sample, _frame_of(stored, attributes)):
            return Encoded(write, attributes)
    return None


def why_unreadable(path: str, size: int) -> str | None:
    """Say why pandas cannot read a frame. Only `as_arrow` proves that it can."""
    try:
        with warnings.catch_warnings(action="ignore"):
            _frame_of(tables.over(memory_maps.read_only(path, size)).slice(0, _SAMPLE), {})
    except (OSError, MemoryError):
        raise
    except Exception as error:
        return str(error)
    return None


def _table_of(frame: Any) -> Any:
    if "mixed" in frame.columns.inferred_type and frame.columns.nlevels == 1:
        raise InvalidInput(
            "Arrow would turn its mixed column names into strings", advice="rename them"
        )
    try:
        table = pa.Table.from_pandas(frame, nthreads=1)
        _require_one_type(frame, table)
        return _without_versions(table)
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise InvalidInput(
            f"the frame has no Arrow form ({error})", advice="convert that column"
        ) from None


def _frame_of(table: Any, attributes: dict[str, Any]) -> Any:
    # One block a column lets numeric columns without nulls stay in the map.
    frame = table.to_pandas(split_blocks=True, use_threads=False, integer_object_nulls=True)
    if attributes.get(_NUMBERED):
        frame.columns = pd.RangeIndex(frame.shape[1], name=frame.columns.name)
    return frame


def _without_versions(table: Any) -> Any:
    """Drop the library versions from the schema, so that an upgrade changes no id."""
    fields = json.loads(table.schema.metadata[b"pandas"])
    kept = {
        name: value for name, value in fields.items() if name not in ("creator", "pandas_version")
    }
    return table.replace_schema_metadata({"pandas": json.dumps(kept, sort_keys=True)})


def _require_one_type(frame: Any, table: Any) -> None:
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
