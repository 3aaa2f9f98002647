"""Hugging Face datasets, as Arrow tables."""

import json
import os
from typing import Any

import datasets
import pyarrow as pa
from datasets.features.features import _FEATURE_TYPES
from datasets.table import InMemoryTable
from datasets.utils.py_utils import asdict

from ...errors import InvalidInput
from .form import Form

_FORMATS = {None, "python", "arrow", "numpy", "pandas", "polars", "torch", "tensorflow", "jax"}


def _split(dataset: Any) -> list[Any]:
    layout = dataset.format
    if layout["type"] not in _FORMATS or dataset.list_indexes():
        raise InvalidInput(
            "it has a transform or a search index", advice="add that after the cached call"
        )
    # A selection or a shuffle is only a list of rows, which this applies.
    table = dataset.with_format("arrow")[:].replace_schema_metadata()
    info = json.dumps(asdict(dataset.info))
    # The features' text is a part too, so that the proof of a round trip does not rest on `asdict`.
    return [table, info, dataset.split, layout, repr(dataset.features)]


def _known(fields: dict[str, Any]) -> dict[str, Any]:
    """`datasets` would look any other type's name up among its own globals."""
    if isinstance(name := fields.get("_type"), str) and name not in _FEATURE_TYPES:
        raise ValueError(f"it has a feature of the unknown type {name!r}")
    return fields


def _join(table: Any, info: str, split: Any, layout: dict[str, Any], _: str) -> Any:
    if layout["type"] not in _FORMATS:
        raise ValueError(f"it has the unknown format {layout['type']!r}")
    dataset = datasets.Dataset(
        InMemoryTable(table.replace_schema_metadata()),
        datasets.DatasetInfo.from_dict(json.loads(info, object_hook=_known)),
        split,
        fingerprint=os.urandom(8).hex(),  # it would otherwise hash every row
    )
    if layout != dataset.format:
        options = {name: layout[name] for name in ("type", "columns", "output_all_columns")}
        dataset.set_format(**options, **layout["format_kwargs"])
    return dataset


FORMS = [
    Form("name", (datasets.NamedSplit,), lambda name: [str(name)], datasets.NamedSplit, (str,)),
    Form(
        "dataset",
        (datasets.Dataset,),
        _split,
        _join,
        (pa.Table, str, str | datasets.NamedSplit | None, dict, str),
    ),
    Form(
        "splits",
        (datasets.DatasetDict,),
        lambda splits: [dict(splits)],
        datasets.DatasetDict,
        (dict[object, datasets.Dataset],),
    ),
]
