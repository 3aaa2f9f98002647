"""polars frames and series, as Arrow tables."""

from typing import Any

import polars as pl
import pyarrow as pa

from ...errors import InvalidInput
from .form import Form

_WIDE = "Int128", "UInt128"  # Arrow has no such types, so they are stored as text
_PARTS = pa.Table, list[str], list[str]


def _split(frame: Any) -> list[Any]:
    """The types are a part too, so that the proof of a round trip covers them."""
    if "Object" in map(str, frame.dtypes):
        raise InvalidInput("it has a column of Python objects", advice="convert that column")
    wide = [
        pl.nth(at).cast(pl.String) for at, each in enumerate(frame.dtypes) if str(each) in _WIDE
    ]
    return [
        (frame.with_columns(wide) if wide else frame).to_arrow(),
        [str(each) for each in frame.dtypes],
        frame.columns,
    ]


def _frame(table: Any, types: list[str], names: list[str]) -> Any:
    table.validate(full=True)  # polars trusts that text is UTF-8
    try:
        frame = pl.from_arrow(table, rechunk=False)
    except pl.exceptions.PanicException as error:  # which is no `Exception`
        raise ValueError(error) from None
    if wide := [
        pl.nth(at).cast(getattr(pl, name)) for at, name in enumerate(types) if name in _WIDE
    ]:
        frame = frame.with_columns(wide)
    frame.columns = names  # an empty name would become `column_0`
    return frame


FORMS = [
    Form("frame", (pl.DataFrame,), _split, _frame, _PARTS),
    Form(
        "series",
        (pl.Series,),
        lambda series: _split(series.to_frame()),
        lambda *parts: _frame(*parts).to_series(),
        _PARTS,
    ),
]
