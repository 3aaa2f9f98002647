"""xarray's arrays and datasets. Lazy data is loaded."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr
from xarray.indexes import PandasIndex, PandasMultiIndex

from ...errors import InvalidInput
from .form import Form

_DATA = np.ndarray | pd.api.extensions.ExtensionArray
_COORDINATES: Any = (
    dict[object, xr.Variable],
    dict[object, pd.Index],
    dict[object, list[tuple[object, ...] | np.dtype | dict[object, object] | None]],
)


def _split_variable(variable: Any) -> list[Any]:
    data = np.asarray(variable.values) if isinstance(variable.dtype, np.dtype) else variable.data
    return [variable.dims, data, variable.attrs, variable.encoding]


def _variable(dimensions: Any, data: Any, attrs: Any, encoding: Any) -> Any:
    """The fast path leaves an array of objects as it is, and only an index keeps a time zone."""
    data = pd.Index(data) if isinstance(data.dtype, pd.DatetimeTZDtype) else data
    return xr.Variable(dimensions, data, attrs, encoding, fastpath=isinstance(data, np.ndarray))


def _split_coordinates(value: Any) -> list[Any]:
    """Return the coordinates that have no index, the indexes, and what those know of the rest."""
    variables, indexed = value.coords.variables, value.xindexes
    if odd := {type(each) for each in indexed.values()} - {PandasIndex, PandasMultiIndex}:
        raise InvalidInput(f"it has a {odd.pop().__name__}", advice="use drop_indexes()")
    plain = {
        name: each.to_base_variable() for name, each in variables.items() if name not in indexed
    }
    labels = {index.index.name: index.index for index in indexed.get_unique()}
    details = {
        name: [each.dims, _numpy_dtype(each), each.attrs, each.encoding] if name in indexed else []
        for name, each in variables.items()
    }
    return [plain, labels, details]


def _numpy_dtype(variable: Any) -> Any:
    """An index of strings holds objects, so its coordinate's dtype must be kept beside it."""
    dtype = variable.dtype
    return dtype if isinstance(dtype, np.dtype) else None


def _coordinates(plain: dict[Any, Any], labels: dict[Any, Any], details: dict[Any, Any]) -> Any:
    variables, indexes = dict(plain), {}
    for name, items in labels.items():
        [dimension], dtype = details[name][:2]
        if not isinstance(dimension, str):  # xarray would iterate over anything else
            raise ValueError("a dimension is not named by a string")
        if isinstance(items, pd.MultiIndex):
            dtypes = {level: details[level][1] or items.dtypes[level] for level in items.names}
            index = PandasMultiIndex(items, dimension, dtypes)
        else:
            index = PandasIndex(items.rename(name), dimension, dtype)
        for each, variable in index.create_variables().items():
            variable.attrs, variable.encoding = details[each][2:]
            variables[each], indexes[each] = variable, index
    return xr.Coordinates({name: variables[name] for name in details}, indexes)


def _array(name: Any, variable: Any, *coordinates: Any) -> Any:
    array = xr.DataArray(variable, _coordinates(*coordinates), name=name, attrs=variable.attrs)
    array.encoding = variable.encoding
    return array


def _split_dataset(dataset: Any) -> list[Any]:
    variables = {name: each.variable for name, each in dataset.data_vars.items()}
    return [variables, dataset.attrs, dataset.encoding, *_split_coordinates(dataset)]


def _dataset(variables: Any, attrs: Any, encoding: Any, *coordinates: Any) -> Any:
    dataset = xr.Dataset(variables, _coordinates(*coordinates), attrs)
    dataset.encoding = encoding
    return dataset


FORMS = [
    Form("variable", (xr.Variable,), _split_variable, _variable, (tuple, _DATA, dict, dict)),
    Form(
        "array",
        (xr.DataArray,),
        lambda array: [array.name, array.variable.to_base_variable(), *_split_coordinates(array)],
        _array,
        (object, xr.Variable, *_COORDINATES),
    ),
    Form(
        "dataset",
        (xr.Dataset,),
        _split_dataset,
        _dataset,
        (dict[object, xr.Variable], dict, dict, *_COORDINATES),
    ),
]
