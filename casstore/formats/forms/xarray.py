"""xarray's arrays and datasets. Lazy data is loaded."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from .form import Form


def _split_variable(variable: Any) -> list[Any]:
    data = variable.values if isinstance(variable.dtype, np.dtype) else variable.data
    return [variable.dims, data, variable.attrs, variable.encoding]


def _split_coordinates(value: Any) -> list[Any]:
    """Return the plain coordinates, the stacked ones, and the indexes' types for the proof."""
    stacked = {
        name: index
        for name, index in value.indexes.items()
        if isinstance(index, pd.MultiIndex) and name in value.dims
    }
    levels = {level for name, index in stacked.items() for level in (name, *index.names)}
    plain = {
        n: each.to_base_variable() for n, each in value.coords.variables.items() if n not in levels
    }
    indexes = {str(name): type(index).__name__ for name, index in value.xindexes.items()}
    return [plain, stacked, sorted(indexes.items())]


def _coordinates(plain: dict[Any, Any], stacked: dict[Any, Any], _: object) -> Any:
    coordinates = xr.Coordinates(plain)
    for name, index in stacked.items():
        coordinates = coordinates.assign(xr.Coordinates.from_pandas_multiindex(index, name))
    return coordinates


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
    Form("variable", (xr.Variable,), _split_variable, xr.Variable),
    Form(
        "array",
        (xr.DataArray,),
        lambda array: [array.name, array.variable.to_base_variable(), *_split_coordinates(array)],
        _array,
    ),
    Form("dataset", (xr.Dataset,), _split_dataset, _dataset),
]
