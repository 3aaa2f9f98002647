"""pandas objects by what they are, whatever their blocks, chunks and caches."""

from datetime import tzinfo
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from pandas import arrays
from pandas.tseries.frequencies import to_offset

from ...errors import InvalidInput
from .form import Form

_MASKED = {"b": arrays.BooleanArray, "f": arrays.FloatingArray}
_INDEXES = (
    pd.Index, pd.CategoricalIndex, pd.DatetimeIndex, pd.TimedeltaIndex, pd.PeriodIndex,
    pd.IntervalIndex,
)  # fmt: skip
_VALUES: Any = np.ndarray | pd.api.extensions.ExtensionArray
_SETTINGS = pd.Index, dict, bool


def _values(column: Any) -> Any:
    """Return the numpy array or extension array behind a series or an index."""
    return column.to_numpy() if isinstance(column.dtype, np.dtype) else column.array


def _settings(value: Any) -> list[Any]:
    return [value.index, value.attrs, value.flags.allows_duplicate_labels]


def _settled(value: Any, index: Any, attrs: dict[Any, Any], allows_duplicates: bool) -> Any:
    value.index, value.attrs = index, attrs
    value.flags.allows_duplicate_labels = allows_duplicates
    return value


def _series(name: Any, values: Any, *settings: Any) -> Any:
    return _settled(pd.Series(values, dtype=values.dtype, name=name, copy=False), *settings)


def _split_frame(frame: Any) -> list[Any]:
    return [frame.columns, [_values(column) for _, column in frame.items()], *_settings(frame)]


def _frame(labels: Any, columns: list[Any], index: Any, *settings: Any) -> Any:
    if any(len(each) != len(index) for each in columns):  # pandas would pad the short ones
        raise ValueError("its columns differ in length")
    series = {at: pd.Series(each, dtype=each.dtype, copy=False) for at, each in enumerate(columns)}
    frame = pd.DataFrame(series, None if series else index, copy=False)
    frame.columns = labels
    return _settled(frame, index, *settings)


def _split_index(index: Any) -> list[Any]:
    frequency = None if isinstance(index, pd.PeriodIndex) else getattr(index, "freq", None)
    if frequency and to_offset(frequency.freqstr) != frequency:
        raise InvalidInput("its frequency has no name", advice="set the index's freq to None")
    return [index.name, _values(index), frequency and frequency.freqstr]


def _index(name: Any, values: Any, frequency: str | None) -> Any:
    index = pd.Index(values, values.dtype, False, name, tupleize_cols=False)
    return type(index)(index, freq=frequency) if frequency else index


def _levels(levels: list[Any], codes: list[Any], names: list[Any]) -> Any:
    """pandas' own check would take memory for each item of a level that is a range."""
    for level, picks in zip(levels, codes, strict=True):
        is_sound = picks.dtype.kind == "i" and picks.shape == (len(codes[0]),)
        if not is_sound or ((picks < -1) | (picks >= len(level))).any():
            raise ValueError("its codes do not fit its levels")
    return pd.MultiIndex(levels, codes, names=names, verify_integrity=False)


def _split_masked(array: Any) -> list[Any]:
    return [array.to_numpy(array.dtype.numpy_dtype, na_value=array.dtype.type(0)), array.isna()]


def _masked(data: Any, mask: Any) -> Any:
    return _MASKED.get(data.dtype.kind, arrays.IntegerArray)(data, mask)


def _split_strings(array: Any) -> list[Any]:
    dtype = array.dtype
    items = array.__arrow_array__() if dtype.storage != "python" else np.asarray(array, object)
    return [dtype.storage, dtype.na_value is pd.NA, items]


def _strings(storage: str, has_na: bool, items: Any) -> Any:
    # pandas 2.2 has no `na_value`, and spells that choice in `storage`.
    is_default = has_na or storage == "pyarrow_numpy"
    dtype = pd.StringDtype(storage) if is_default else pd.StringDtype(storage, np.nan)
    if storage == "python":
        return pd.array(items, dtype)
    if "string" not in str(items.type):
        raise ValueError("it holds no strings")
    return dtype.__from_arrow__(items)


def _times(times: Any, zone: Any) -> Any:
    array = pd.array(times, copy=False)
    return array if zone is None else array.tz_localize("UTC").tz_convert(zone)


def _timestamp(time: Any, zone: Any) -> Any:
    stamp = pd.Timestamp(time)
    return stamp if zone is None else stamp.tz_localize("UTC").tz_convert(zone)


def _intervals(left: Any, right: Any, closed: str) -> Any:
    if isinstance(left, pd.RangeIndex) or isinstance(right, pd.RangeIndex):
        raise ValueError("its ends are ranges")  # which pandas would spell out
    return arrays.IntervalArray.from_arrays(left, right, closed)


def _sparse(items: Any, fill: Any, kind: str) -> Any:
    if not pd.api.types.is_scalar(fill):
        raise ValueError("its fill value is not a scalar")
    return arrays.SparseArray(items, fill_value=fill, kind=kind, dtype=items.dtype)


FORMS = [
    Form("frame", (pd.DataFrame,), _split_frame, _frame, (pd.Index, list[_VALUES], *_SETTINGS)),
    Form(
        "series",
        (pd.Series,),
        lambda each: [each.name, _values(each), *_settings(each)],
        _series,
        (object, _VALUES, *_SETTINGS),
    ),
    Form("index", _INDEXES, _split_index, _index, (object, _VALUES, str | None)),
    Form(
        "range",
        (pd.RangeIndex,),
        lambda index: [index.start, index.stop, index.step, index.name],
        lambda start, stop, step, name: pd.RangeIndex(start, stop, step, name=name),
        (int, int, int, object),
    ),
    Form(
        "levels",
        (pd.MultiIndex,),
        lambda index: [list(index.levels), list(index.codes), list(index.names)],
        _levels,
        (list[pd.Index], list[np.ndarray], list),
    ),
    Form(
        "categories",
        (pd.CategoricalDtype,),
        lambda dtype: [dtype.categories, dtype.ordered],
        pd.CategoricalDtype,
        (pd.Index | None, bool | None),
    ),
    Form(
        "categorical",
        (pd.Categorical,),
        lambda array: [array.codes, array.dtype],
        lambda codes, dtype: pd.Categorical.from_codes(codes, dtype=dtype),
        (np.ndarray, pd.CategoricalDtype),
    ),
    Form(
        "masked",
        (arrays.IntegerArray, *_MASKED.values()),
        _split_masked,
        _masked,
        (np.ndarray, np.ndarray),
    ),
    Form(
        "strings",
        (arrays.StringArray, arrays.ArrowStringArray),
        _split_strings,
        _strings,
        (str, bool, np.ndarray | pa.ChunkedArray),
        takes_subclasses=True,
    ),
    Form(
        "arrow",
        (arrays.ArrowExtensionArray,),
        lambda array: [array.__arrow_array__()],
        arrays.ArrowExtensionArray,
        (pa.ChunkedArray,),
    ),
    Form(
        "times",
        (arrays.DatetimeArray,),
        lambda array: [array.asi8.view(f"M8[{array.unit}]"), array.tz],
        _times,
        (np.ndarray, tzinfo | None),
    ),
    Form(
        "durations",
        (arrays.TimedeltaArray,),
        lambda array: [array.to_numpy()],
        pd.array,
        (np.ndarray,),
    ),
    Form(
        "periods",
        (arrays.PeriodArray,),
        lambda array: [array.asi8, str(array.dtype)],
        lambda ordinals, name: arrays.PeriodArray(ordinals, dtype=pd.PeriodDtype(name)),
        (np.ndarray, str),
    ),
    Form(
        "intervals",
        (arrays.IntervalArray,),
        lambda array: [array.left, array.right, array.closed],
        _intervals,
        (pd.Index, pd.Index, str),
    ),
    Form(
        "sparse",
        (arrays.SparseArray,),
        lambda array: [np.asarray(array, array.dtype.subtype), array.fill_value, array.kind],
        _sparse,
        (np.ndarray, object, str),
    ),
    Form(
        "timestamp",
        (pd.Timestamp,),
        lambda each: [each.asm8, each.tz],
        _timestamp,
        (np.datetime64, tzinfo | None),
    ),
    Form("duration", (pd.Timedelta,), lambda each: [each.asm8], pd.Timedelta, (np.timedelta64,)),
    Form(
        "period",
        (pd.Period,),
        lambda each: [each.ordinal, each.freqstr],
        lambda ordinal, frequency: pd.Period(ordinal=ordinal, freq=frequency),
        (int, str),
    ),
    Form(
        "interval",
        (pd.Interval,),
        lambda each: [each.left, each.right, each.closed],
        pd.Interval,
        (object, object, str),
    ),
    Form("na", (type(pd.NA),), lambda _: [], lambda: pd.NA, ()),
    Form("nat", (type(pd.NaT),), lambda _: [], lambda: pd.NaT, ()),
]
