"""pandas objects by what they are, whatever their blocks, chunks and caches."""

import sys
from typing import Any

from .rules import ancestry


def parts_of(value: Any) -> list[Any] | None:
    """Return the plainer values that define a pandas object, or None for any other value."""
    kind: type = type(value)
    bases = {name for package, name in ancestry(kind) if package == "pandas"}
    if bases & {"DataFrame", "Series"}:
        own = {name: getattr(value, name, None) for name in value._metadata}
        shared = [value.index, value.attrs, own]
        if "Series" in bases:
            return [*shared, _column(value)]
        return [*shared, value.columns, [_column(column) for _, column in value.items()]]
    if "RangeIndex" in bases:
        return [value.name, range(value.start, value.stop, value.step)]
    if "MultiIndex" in bases:
        return [list(value.names), list(value.levels), list(value.codes)]
    if "Index" in bases:
        return [value.name, getattr(value, "freqstr", None), _column(value)]
    if "CategoricalDtype" in bases:
        return [value.categories, value.ordered]
    if "ExtensionDtype" in bases:
        return [repr(value)]
    if "Categorical" in bases:
        return [value.dtype, value.codes]
    if "ExtensionArray" in bases:
        return [value.dtype, value.asi8 if hasattr(value, "asi8") else _items(value)]
    return None


def _column(column: Any) -> Any:
    if not isinstance(column.dtype, sys.modules["numpy"].dtype):
        return column.array
    return column.tolist() if column.dtype == object else column.to_numpy()


def _items(array: Any) -> list[Any]:
    """Set the missing items apart, so that the rest can be hashed in bulk."""
    missing = sys.modules["numpy"].asarray(array.isna())
    return [missing, array[~missing].tolist()]
