"""polars frames and series, as Arrow tables."""

from typing import Any

import polars as pl

from ...errors import InvalidInput
from .form import Form


def _split(frame: Any) -> list[Any]:
    """The types are a part too, so that the proof of a round trip covers them."""
    if "Object" in map(str, frame.dtypes):
        raise InvalidInput("it has a column of Python objects", advice="convert that column")
    return [frame.to_arrow(), [str(each) for each in frame.dtypes], frame.columns]


def _frame(table: Any, types: list[str], names: list[str]) -> Any:
    frame = pl.from_arrow(table, rechunk=False)
    frame.columns = names  # an empty name would become `column_0`
    return frame


FORMS = [
    Form("frame", (pl.DataFrame,), _split, _frame),
    Form(
        "series",
        (pl.Series,),
        lambda series: _split(series.to_frame()),
        lambda *parts: _frame(*parts).to_series(),
    ),
]
